"""HTML for the report and the dashboard. Users' text reaches a page through here only."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Mapping

from daskshard.core.wording import printable

MOST_LINES = 20
_LONGEST_TEXT = 600

STYLE = """
body, :host { font: 14px/1.45 system-ui, sans-serif; color: #1c2733; }
h1 { font-size: 24px; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin: 28px 0 8px; }
h3 { font-size: 14px; margin: 0; overflow-wrap: anywhere; }
.caption { color: #5b6876; font-size: 12px; font-weight: normal; margin: 2px 0; }
.tiles { display: flex; flex-wrap: wrap; gap: 10px; margin-top: 14px; }
.tile { flex: 1; background: #f1f5f9; border-radius: 6px; padding: 8px 14px; white-space: nowrap; }
.tile b { display: block; font-size: 20px; font-variant-numeric: tabular-nums; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th { color: #5b6876; font-weight: normal; text-align: left; }
td, th { padding: 4px 12px 4px 0; border-bottom: 1px solid #e5eaf0; }
td { overflow-wrap: anywhere; font-variant-numeric: tabular-nums; }
.bar { background: #e5eaf0; border-radius: 3px; height: 10px; min-width: 120px; }
.bar div { background: #2f6fb0; border-radius: 3px; height: 10px; }
"""


class Markup(str):
    """HTML that is safe as it is."""


def text(value: object) -> Markup:
    """Escape a value, and shorten it if it is long. `Markup` passes as it is."""
    if isinstance(value, Markup):
        return value
    words = printable(value)
    if len(words) > _LONGEST_TEXT:
        words = words[:_LONGEST_TEXT] + "…"
    return Markup(html.escape(words))


def tag(name: str, *content: object, **attributes: str) -> Markup:
    """Return an element, with its content and attributes escaped. `kind` is its class."""
    given = "".join(
        f' {"class" if key == "kind" else key}="{html.escape(value)}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{given}>{''.join(map(text, content))}</{name}>")


def caption(*content: object) -> Markup:
    """Return a paragraph in small grey type."""
    return tag("p", *content, kind="caption")


def unbroken(word: object) -> Markup:
    """Return a figure or a word that a narrow cell mustn't break."""
    return tag("span", word, style="white-space: nowrap")


def tiles(values: Mapping[str, str]) -> Markup:
    """Return a row of large figures, each above its name."""
    shown = (
        tag("div", tag("b", value), caption(name), kind="tile") for name, value in values.items()
    )
    return tag("div", *shown, kind="tiles")


def bar(share: float) -> Markup:
    """Return a bar that is filled to a share from 0 to 1."""
    return tag("div", tag("div", style=f"width: {min(share, 1):.1%}"), kind="bar")


def table(head: Iterable[str], rows: Iterable[Iterable[object]], most: int = MOST_LINES) -> Markup:
    """Return a table of the first `most` rows, with a count of the rest."""
    every = list(rows)
    heading = tag("tr", *(tag("th", name) for name in head))
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in every[:most]]
    parts = [tag("table", heading, *lines)]
    if len(every) > most:
        parts.append(caption(f"and {len(every) - most:,} more"))
    return tag("div", *parts)


def causes(counts: Mapping[str, int], head: tuple[str, str], whole: int = 0) -> Markup:
    """Tabulate counts, largest first, with bars of their share of `whole` or of the largest."""
    ranked = [(cause, count) for cause, count in Counter(counts).most_common() if count]
    if not ranked:
        return caption("None.")
    full_bar = whole or max(counts.values())
    rows = ((cause, f"{count:,}", bar(count / full_bar)) for cause, count in ranked)
    return table([*head, ""], rows)


def percent(share: float) -> str:
    """Write a share in percent, but never as 0% or 100% if it is only nearly so."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
