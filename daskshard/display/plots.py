"""The Bokeh plots of the report and the dashboard.

No plot is given a user's text: Bokeh would take ``$$x$$`` in a title or label for TeX.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from bokeh.models import ColumnDataSource, CustomJSTickFormatter, HoverTool, NumeralTickFormatter
from bokeh.plotting import figure

from daskshard.core.batch import Array
from daskshard.core.dates import holds_dates
from daskshard.core.statistics.profile import Distribution
from daskshard.display.captions import number

COLORS = ("#2f6fb0", "#e08a1e", "#2a9d78", "#b5508f", "#7663c4", "#8c6d46", "#c8453b", "#56b4e9")
BLUE, GREY = COLORS[0], "#8795a5"
HEIGHT = 130
# Where a box's percentiles are among a distribution's quantiles, which lie 5% apart.
_BOX_QUANTILES = {"p5": 1, "p25": 5, "p50": 10, "p75": 15, "p95": 19}
_LETTERS = 30  # that fit along the narrowest plot
_WITH_PREFIX = """
const power = Math.max(0, Math.min(4, Math.floor(Math.log10(tick || 1) / 3)))
return +(tick / 1000 ** power).toFixed(2) + ["", " k", " M", " G", " T"][power]
"""


def _figure(height: int = HEIGHT, **options: Any) -> Any:
    """Return an empty plot in the style that all share."""
    plot = figure(
        height=height, sizing_mode="stretch_width", tools="", toolbar_location=None, **options
    )
    plot.outline_line_color = plot.xgrid.grid_line_color = None
    plot.ygrid.grid_line_color = "#edf1f5"
    plot.axis.axis_line_color = plot.axis.major_tick_line_color = "#c3ccd6"
    plot.axis.minor_tick_line_color = plot.yaxis.axis_line_color = None
    plot.axis.major_label_text_color = plot.axis.axis_label_text_color = "#5b6876"
    plot.axis.major_label_text_font_size = plot.axis.axis_label_text_font_size = "11px"
    plot.axis.axis_label_text_font_style = "normal"
    plot.xaxis.ticker.desired_num_ticks, plot.yaxis.ticker.desired_num_ticks = 4, 3
    plot.min_border_right = 20
    return plot


def ticks(low: float, high: float, whole: bool = False) -> dict[float, str]:
    """Return round values in a range with their labels, as many as fit without touching.

    Bokeh counts its ticks without a look at their labels, and so prints long ones over each other.

    Examples
    --------
    >>> list(ticks(2014.9, 2018.1).values()), list(ticks(-900, 250_000).values())
    (['2015', '2016', '2017', '2018'], ['0', '100,000', '200,000'])
    """
    span = high - low
    least = max(10.0 ** math.floor(math.log10(span / 10)), 1 if whole else 0)
    for step in (least * factor for factor in (1, 2, 5, 10, 20, 50, 100, 200)):
        places = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        labels = {place: number(float(f"{place:.9g}"), digits=9) for place in places}
        if max(map(len, labels.values()), default=0) + 2 <= _LETTERS * step / span:
            break
    return labels


@dataclass(frozen=True)
class _Axis:
    """An axis of values. Where Bokeh can't tick them, it runs from 0 to 1 and names its ends."""

    low: float
    high: float
    unit: str | None
    whole: bool

    @property
    def has_ticks(self) -> bool:
        """Whether Bokeh can tick the values: no times, and a span neither tiny nor huge."""
        if holds_dates(self.unit):
            return False
        span, size = self.high - self.low, max(abs(self.low), abs(self.high))
        return size * 1e-5 < span and 1e-30 < span < 1e30

    def place(self, values: Sequence[float] | Array) -> Array:
        """Return where values lie along the axis."""
        found = np.asarray(values, np.float64)
        if self.has_ticks:
            return found
        half = self.high / 2 - self.low / 2  # the whole span may overflow
        return (found / 2 - self.low / 2) / half if half else np.full_like(found, 0.5)

    def figure(self, **options: Any) -> Any:
        """Return an empty plot with this as its horizontal axis."""
        if self.has_ticks:
            margin = (self.high - self.low) / 50
            plot = _figure(x_range=(self.low - margin, self.high + margin), **options)
            labels = ticks(self.low - margin, self.high + margin, self.whole)
            plot.xaxis.ticker, plot.xaxis.major_label_overrides = list(labels), labels
            return plot
        plot = _figure(x_range=(-0.35, 1.35), **options)
        ends = {0: self.low, 1: self.high} if self.low < self.high else {0.5: self.low}
        plot.xaxis.ticker = list(ends)
        plot.xaxis.major_label_overrides = {
            place: number(value, self.unit, digits=9) for place, value in ends.items()
        }
        return plot


def _are_whole(values: Sequence[float] | Array) -> bool:
    """Tell whether values vary and are whole, so that no tick belongs between two of them."""
    return len(np.unique(values)) > 1 and bool((np.rint(values) == values).all())


def histogram(found: Distribution, color: str = BLUE, unit: str | None = None) -> Any:
    """Plot the share of values in each bin, on a log scale if one bin would hide the others."""
    axis = _Axis(found.minimum or 0.0, found.maximum or 0.0, unit, _are_whole(found.quantiles))
    shares = np.array(found.histogram or [0]) / max(sum(found.histogram), 1)
    along = np.linspace(0, 1, len(shares) + 1)
    edges = axis.low * (1 - along) + axis.high * along
    places = edges if axis.has_ticks else along
    if axis.low == axis.high:
        shares, edges, places = np.ones(1), edges[:2], np.array([0.47, 0.53])
    filled = np.flatnonzero(shares)
    log = len(filled) > 2 and shares.max() > 0.7
    floor = shares[filled].min() / 3 if log else 0
    top = 1 if log else 1.05 * (shares.max() or 1)
    plot = axis.figure(y_axis_type="log" if log else "linear", y_range=(floor, top))
    plot.yaxis.formatter = NumeralTickFormatter(format="0.[00]%")
    if log:
        plot.yaxis.ticker = [share for share in (0.001, 0.01, 0.1, 1) if share >= floor]
        plot.min_border_top = 10
    bins = {
        "left": places[filled],
        "right": places[filled + 1],
        "top": shares[filled],
        "span": [f"{number(edges[i], unit)} to {number(edges[i + 1], unit)}" for i in filled],
    }
    plot.quad(source=bins, bottom=floor, fill_color=color, line_color="white", line_width=0.5)
    plot.add_tools(HoverTool(tooltips="@span: @top{0.0[0]%}"))
    return plot


def boxes(splits: Sequence[Distribution | None], unit: str | None = None) -> Any:
    """Plot each split's median, middle half and percentiles 5 to 95, in the split's color."""
    drawn = {place: found for place, found in enumerate(splits) if found and found.quantiles}
    quantiles = np.array([found.quantiles for found in drawn.values()])
    percentiles = quantiles[:, list(_BOX_QUANTILES.values())]
    axis = _Axis(float(percentiles.min()), float(percentiles.max()), unit, _are_whole(quantiles))
    plot = axis.figure(y_range=(len(splits) - 0.3, -0.7))
    plot.yaxis.visible = plot.ygrid.visible = False
    plot.min_border_left = 20
    columns = dict(zip(_BOX_QUANTILES, axis.place(percentiles).T, strict=True))
    source = ColumnDataSource({**columns, "y": list(drawn), "color": [COLORS[n] for n in drawn]})
    plot.segment("p5", "y", "p95", "y", color="color", line_width=2, source=source)
    plot.hbar("y", 0.5, "p75", "p25", color="color", source=source)
    plot.scatter("p50", "y", size=7, fill_color="white", line_color="color", source=source)
    return plot


def shard_sizes(sizes: Sequence[Sequence[int]], most: int = 200) -> Any:
    """Plot each split's shards in order.

    Of more than `most`, a bar is the mean of several neighbours, and a line joins their extremes.
    """
    per_bar = math.ceil(sum(map(len, sizes)) / most)
    start = 0
    plot = _figure(170, x_axis_label="shard", y_axis_label="bytes")
    for place, own in enumerate(sizes):
        values, firsts = np.array(own, np.float64), np.arange(0, len(own), per_bar)
        counts = np.diff(firsts, append=len(own))
        middles = start + firsts + (counts - 1) / 2
        means = np.add.reduceat(values, firsts) / counts
        plot.vbar(middles, counts * 0.85, means, color=COLORS[place % len(COLORS)])
        if per_bar > 1:
            low, high = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
            plot.segment(middles, low, middles, high, color="#1c2733")
        start += len(own)
    plot.y_range.start, plot.xaxis.ticker.min_interval = 0, 1
    plot.yaxis.formatter = CustomJSTickFormatter(code=_WITH_PREFIX)
    return plot


def image(values: Array, aspect: float | None) -> Any:
    """Plot two axes of float32, with the first row on top."""
    rows, columns = values.shape
    plot = _figure(150, x_range=(0, columns), y_range=(rows, 0))
    if aspect and 0.3 < aspect < 1.8:  # square pixels, where they fit
        plot.sizing_mode, plot.width = "fixed", round(plot.height * aspect)
    plot.image([np.ascontiguousarray(values)], x=0, y=0, dw=columns, dh=rows, palette="Viridis256")
    plot.axis.visible = plot.grid.visible = False
    plot.min_border = plot.min_border_right = 2
    plot.add_tools(HoverTool(tooltips="@image"))
    return plot


def traces(channels: Array) -> Any:
    """Plot a line for each column of `channels`."""
    plot, places = _figure(150), np.arange(len(channels), dtype=np.int32)
    plot.xaxis.ticker.min_interval = 1
    for channel, color in zip(channels.T, COLORS, strict=False):
        plot.line(places, channel, color=color)
        if len(places) <= 32:
            plot.scatter(places, channel, color=color, size=4)
    return plot


def rate(source: Any, column: str, label: str) -> Any:
    """Plot a column of a growing source, over its `seconds`."""
    plot = _figure(150, x_axis_label="seconds", y_axis_label=label)
    plot.varea("seconds", 0, column, source=source, color=BLUE, alpha=0.12)
    plot.line("seconds", column, source=source, color=BLUE, line_width=2)
    plot.y_range.start, plot.x_range.range_padding = 0, 0
    plot.yaxis.formatter = CustomJSTickFormatter(code=_WITH_PREFIX)
    return plot
