"""The report's account of the rows: how many each cut drops, and how many it leaves."""

from __future__ import annotations

from daskshard.core.causes import cause_in_words
from daskshard.display import markup
from daskshard.display.markup import Markup, percent, table, unbroken
from daskshard.format.manifest import Manifest

_MOST_CUTS = 200


def cut_flow(manifest: Manifest) -> Markup:
    """Tabulate the cuts in their order. The first release kept only their counts."""

    def worded(cause: str) -> str:
        return f"that {cause_in_words(cause, manifest.origin.job)}"

    if not manifest.cut_flow:
        dropped = {worded(cause): rows for cause, rows in manifest.dropped.items()}
        return markup.causes(dropped, ("rows", "dropped"), manifest.rows_read)
    read = before = max(manifest.rows_read, 1)
    lines: list[list[object]] = [
        ["that were read", "", "", unbroken(f"{manifest.rows_read:,}"), markup.bar(1)]
    ]
    for cause, left in manifest.cut_flow.items():
        figures = f"{before - left:,}", percent(left / max(before, 1)), f"{left:,}"
        lines.append([worded(cause), *map(unbroken, figures), markup.bar(left / read)])
        before = left
    return table(["rows", "dropped", "share that passed", "left", ""], lines, _MOST_CUTS)
