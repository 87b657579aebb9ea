"""The sections of the report that show values: each field's distribution, and the first rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from bokeh.embed import json_item

from daskshard.core.batch import Array
from daskshard.core.statistics.profile import Distribution
from daskshard.core.units import time_dtype
from daskshard.display import plots
from daskshard.display.captions import spread
from daskshard.display.markup import MOST_LINES, Markup, caption, table, tag
from daskshard.report.contents import Contents
from daskshard.report.field_table import channels_text
from daskshard.report.findings import Finding
from daskshard.report.pictures import is_drawn, picture

MOST_PLOTTED = 24
MOST_LISTED = 200
MOST_DRAWN = 6
_FIELDS_OF_A_FINDING = 4  # that are plotted before any others
_CELL_VALUES, _CELL_TEXT_BYTES = 8, 200
_AS_WIDE = "width: 0; min-width: 100%"  # as its card, which it mustn't widen


class PagePlots:
    """Collects a page's plots as JSON `items`, and gives each its place in the page."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def place(self, plot: Any) -> Markup:
        """Return the element that a plot will be drawn in."""
        self.items.append(json_item(plot))
        number = {"data-plot": str(len(self.items) - 1)}
        return tag("div", style=f"height: {plot.height}px", **number)

    def captioned(self, words: str, plot: Any | None) -> Markup:
        """Return a caption with the place of its plot, if it has one."""
        shown = [] if plot is None else [self.place(plot)]
        return tag("div", caption(words), *shown, kind="plot")


def split_label(place: int, name: str) -> Markup:
    """Return a split's name with a dot in the colour that plots give it."""
    color = plots.COLORS[place % len(plots.COLORS)]
    return tag("span", tag("span", kind="dot", style=f"background: {color}"), name, " ")


def fields_section(
    contents: Contents, findings: Sequence[Finding], page_plots: PagePlots
) -> Iterator[Markup]:
    """Yield a card of plots for each of the first fields, and a table of all."""
    training, fields = contents.splits[contents.training], contents.dataset.format.fields
    profiled = {**training.after, **training.before}
    names = list(profiled)
    yield tag("h2", "Fields")
    if len(profiled) > MOST_PLOTTED:
        flagged = [name for found in findings for name in found.fields[:_FIELDS_OF_A_FINDING]]
        names = [name for name in dict.fromkeys(flagged + names) if name in profiled][:MOST_PLOTTED]
        yield caption(f"{len(names)} of {len(profiled):,} are plotted, first those with findings.")
    if any(field.shape for field in fields.values()):
        yield caption("These plots pool all of a field's values: its channels, and any padding.")
    if len(contents.splits) > 1:
        compared = list(contents.splits)[: len(plots.COLORS)]
        yield caption(
            f"Histograms are of {contents.training}. Boxes give the median, the middle half and "
            "percentiles 5 to 95 of ",
            *(split_label(place, name) for place, name in enumerate(compared)),
        )
    yield tag("div", *(_field_card(contents, name, page_plots) for name in names), kind="cards")
    lines = (
        [name, field, spread(training.after[name], field.unit) if name in training.after else ""]
        for name, field in fields.items()
    )
    every = table(["field", "type of a row", "values"], lines, MOST_LISTED)
    yield tag("details", tag("summary", "All fields"), every)
    yield from itertools.islice(_channel_tables(contents), MOST_PLOTTED)


def _channel_tables(contents: Contents) -> Iterator[Markup]:
    """Yield what each step measured of named channels."""
    for statistics in contents.dataset.manifest.statistics:
        columns = {
            key: values
            for key, values in statistics.items()
            # Lists within lists are for several axes, which no table of channels can hold.
            if isinstance(values, list) and not any(isinstance(item, list) for item in values)
        }
        if "channels" in columns and len(columns) > 1:
            lines = zip(*(map(_statistic, values) for values in columns.values()), strict=False)
            title = f"Channels of {statistics.get('field')}, as they were measured for a step"
            yield tag("details", tag("summary", title), table(columns, lines, MOST_LISTED))


def _statistic(item: Any) -> str:
    value = item.get("value") if isinstance(item, dict) else item  # a percentile has an error too
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _field_card(contents: Contents, name: str, page_plots: PagePlots) -> Markup:
    training = contents.splits[contents.training]
    before, after = training.before.get(name), training.after.get(name)
    read, written = contents.input_fields.get(name), contents.dataset.format.fields.get(name)
    unit = written.unit if written else None

    def histogram(label: str, found: Distribution, color: str, unit: str | None) -> Markup:
        plot = plots.histogram(found, color, unit) if found.minimum != found.maximum else None
        return page_plots.captioned(label + spread(found, unit).replace(" · ", "\n", 1), plot)

    shown = []
    if before and not (after and _alike(before, after)):
        shown.append(histogram("as read: ", before, plots.GREY, read.unit if read else None))
    if after:
        shown.append(histogram("as written: " if shown else "", after, plots.BLUE, unit))
    by_split = [split.after.get(name) for split in contents.splits.values()][: len(plots.COLORS)]
    sampled = [found.quantiles for found in by_split if found and found.quantiles]
    if len(sampled) > 1 and len(set().union(*sampled)) > 1:
        shown.append(page_plots.captioned("by split", plots.boxes(by_split, unit)))
    heading = tag(
        "h3", tag("span", name), " ", tag("span", written or "input only", kind="caption")
    )
    return _card(contents, name, heading, shown)


def _card(contents: Contents, name: str, heading: Markup, shown: list[Markup]) -> Markup:
    """Return a field's plots, below its heading and the names of its channels."""
    names = contents.dataset.manifest.channels.get(name)
    named = [tag("p", channels_text(names), kind="caption", style=_AS_WIDE)] if names else []
    return tag("div", heading, *named, tag("div", *shown, kind="plots"), kind="card")


def _alike(one: Distribution, other: Distribution) -> bool:
    """Tell whether the exact numbers agree. The histograms come from two samples, and never do."""
    exact = ("count", "missing", "zeros", "minimum", "maximum")
    return all(getattr(one, name) == getattr(other, name) for name in exact)


def rows_section(contents: Contents, page_plots: PagePlots) -> Iterator[Markup]:
    """Yield the first rows: pictures of the first large fields, and a table of the others."""
    yield tag("h2", f"First rows of {contents.training}")
    if not contents.rows:
        yield caption("Not shown. ", contents.no_rows)
        return
    fields = contents.dataset.format.fields
    drawn = [name for name, field in fields.items() if is_drawn(field)][:MOST_DRAWN]
    for name in drawn:
        yield _pictures_card(contents, name, page_plots)
    if listed := [name for name in fields if name not in drawn]:
        count = len(contents.rows[listed[0]])
        lines = [
            [name, *(_cell(row, fields[name].unit) for row in _unpadded_rows(contents, name))]
            for name in listed[:MOST_LINES]
        ]
        yield table(["field", *(f"row {number}" for number in range(count))], lines)
        if rest := listed[MOST_LINES:]:
            yield caption(f"and {len(rest):,} more")


def _pictures_card(contents: Contents, name: str, page_plots: PagePlots) -> Markup:
    field, shown = contents.dataset.format.fields[name], []
    for number, row in enumerate(_unpadded_rows(contents, name)):
        plot, words = picture(row, field)
        title = f"row {number}: {words}" if words else f"row {number}"
        shown.append(page_plots.captioned(title, plot))
    heading = tag("h3", name, " ", tag("span", field, kind="caption"))
    return _card(contents, name, heading, shown)


def _unpadded_rows(contents: Contents, name: str) -> list[Array]:
    format, rows = contents.dataset.format, contents.rows[name]
    if not format.fields[name].ragged:
        return [rows[number, ...] for number in range(len(rows))]  # arrays, even of no axis
    lengths = contents.rows[format.length_name(name)]
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


def _cell(row: Array, unit: str | None) -> str:
    values = row.reshape(-1)[:_CELL_VALUES]
    if unit and time_dtype(unit) is not None and values.dtype == np.int64:
        words = [re.sub(r"\.0+$", "", str(value)) for value in values.view(unit)]
    elif values.dtype == object:
        words = [value[:_CELL_TEXT_BYTES].decode(errors="replace") for value in values]
    else:
        words = [f"{value:.5g}" if values.dtype.kind in "fc" else str(value) for value in values]
    if row.size > len(values):
        words.append("…")
    return ", ".join(words)
