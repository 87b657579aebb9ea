"""The report's account of the rows: how many each cut leaves, and each split's classes."""

from __future__ import annotations

from collections.abc import Iterator

from daskshard.display import markup
from daskshard.display.captions import effective_sizes
from daskshard.display.markup import Markup, caption, percent, table, tag, unbroken
from daskshard.format.manifest import Manifest

_MOST_CUTS = 200
_MOST_CLASSES = 50


def cut_flow(manifest: Manifest) -> Markup:
    """Tabulate the cuts in their order. The first release kept only their counts."""
    if not manifest.cut_flow:
        return markup.causes(manifest.dropped, ("cause", "rows"), manifest.rows_read)
    read = before = max(manifest.rows_read, 1)
    lines: list[list[object]] = [
        ["read", "", "", unbroken(f"{manifest.rows_read:,}"), markup.bar(1)]
    ]
    for cause, left in manifest.cut_flow.items():
        figures = f"{before - left:,}", percent(left / max(before, 1)), f"{left:,}"
        lines.append([cause, *map(unbroken, figures), markup.bar(left / read)])
        before = left
    return table(["cause", "rows", "pass", "left", ""], lines, _MOST_CUTS)


def classes_section(manifest: Manifest) -> Iterator[Markup]:
    """Yield a table for each field of classes, with a column for each split."""
    weights = effective_sizes(manifest.statistics)
    if manifest.classes or weights:
        yield tag("h2", "Classes")
    for name, splits in manifest.classes.items():
        labels = dict.fromkeys(label for counts in splits.values() for label in counts)
        totals = {split: max(sum(counts.values()), 1) for split, counts in splits.items()}
        lines = (
            [label, *(_share(own.get(label, 0), totals[split]) for split, own in splits.items())]
            for label in labels
        )
        yield table([name, *splits], lines, _MOST_CLASSES)
    for line in weights:
        yield caption(f"Weights {line}.")


def _share(rows: int, total: int) -> str:
    return f"{rows:,} ({percent(rows / total)})" if rows else "0"
