"""Finding where to cut lines of positions, in memory that doesn't grow with rows or keys.

A line is known as cells: ranges of positions, each with its number of rows. A pass over the rows
divides only the cells that a cut may fall into, until each of those holds one position. Counts are
integers, so the result is the same for any partitioning.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.statistics import Summary
from daskshard.planning.value_splits.positions import END

_PARTS_A_PASS = 2**16
_LEAST_PARTS = 8  # of each cell


class Line(NamedTuple):
    """Cells in rising order: the least and the greatest position in each, and its rows."""

    low: Array
    high: Array
    rows: Array

    @property
    def total(self) -> int:
        return int(self.rows.sum())

    def divisible(self, cells: Sequence[int] | range) -> list[int]:
        """Return those of some cells that hold several positions."""
        return [cell for cell in cells if self.low[cell] < self.high[cell]]


class Choice(NamedTuple):
    """Cuts in a line, as the cells that are known suggest.

    Attributes
    ----------
    ends
        The number of cells before each cut.
    shares
        The share of the line that should lie before each.
    unsure
        The cells that must be divided before the cuts are final.
    """

    ends: list[int]
    shares: list[float]
    unsure: list[int]


def count_edges(edge_lines: Array, edges: Array, lines: Array, positions: Array) -> Array:
    """Count the edges at or before each position, through all lines. The edges are in order."""
    if not (edge_lines.any() or lines.any()):
        return edges.searchsorted(positions, "right")
    # A line's number and a position don't fit in one integer, but a rank among the edges does.
    distinct = np.unique(edges)
    width = np.int64(len(distinct) + 1)
    keys = edge_lines.astype(np.int64) * width + distinct.searchsorted(edges, "right")
    ranks = distinct.searchsorted(positions, "right")
    return keys.searchsorted(lines.astype(np.int64) * width + ranks, "right")


@dataclass(frozen=True, eq=False)
class Tally(Summary):
    """The `parts` of a probe's cells that hold any rows, in rising order, as cells of their own."""

    parts: Array
    low: Array
    high: Array
    rows: Array

    @classmethod
    def of(cls, parts: Array, low: Array, high: Array, rows: Array | int) -> Tally:
        size = int(parts.max(initial=0)) + 1
        least, most = np.full(size, END, np.uint64), np.zeros(size, np.uint64)
        totals = np.zeros(size, np.int64)
        np.minimum.at(least, parts, low)
        np.maximum.at(most, parts, high)
        np.add.at(totals, parts, rows)
        filled = np.flatnonzero(totals)
        return cls(filled, least[filled], most[filled], totals[filled])

    def merge(self, other: Tally) -> Tally:
        return Tally.of(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True, eq=False)
class Probe:
    """The cells that one pass divides, in order: the line and the range of each."""

    lines: Array
    low: Array
    high: Array

    @property
    def parts(self) -> int:
        """How many equal parts each cell is divided into."""
        return max(_LEAST_PARTS, _PARTS_A_PASS // len(self.lines))

    def tally(self, lines: Array, positions: Array, rows: Array | None = None) -> Tally:
        """Count positions in the cells' parts. Each stands for one row, or for so many `rows`."""
        cells = count_edges(self.lines, self.low, lines, positions) - 1
        inside = (cells >= 0) & (self.lines[cells] == lines) & (positions <= self.high[cells])
        if not inside.all():
            cells, positions = cells[inside], positions[inside]
        widths = (self.high - self.low) // np.uint64(self.parts) + np.uint64(1)
        parts = cells * self.parts + ((positions - self.low[cells]) // widths[cells]).astype(
            np.int64
        )
        return Tally.of(parts, positions, positions, 1 if rows is None else rows[inside])


class Found(NamedTuple):
    """For each line: its cuts, as positions, and its rows in each stretch that those leave."""

    cuts: list[list[int]]
    rows: list[list[int]]


def find_cuts(
    count: int, tally: Callable[[Probe], Tally], choose: Callable[[list[Line]], list[Choice]]
) -> Found:
    """Divide `count` lines until `choose` is sure of its cuts. `tally` makes one pass."""
    whole = Line(np.zeros(1, np.uint64), np.full(1, END, np.uint64), np.zeros(1, np.int64))
    lines, unsure = [whole] * count, [[0]] * count
    while any(unsure):
        lines = _divided(lines, unsure, tally)
        choices = choose(lines)
        unsure = [sorted(set(choice.unsure)) for choice in choices]
    pairs = list(zip(lines, choices, strict=True))
    return Found(
        [_positions(line, choice) for line, choice in pairs],
        [np.diff(offsets_of(line.rows)[[0, *own.ends, -1]]).tolist() for line, own in pairs],
    )


def _divided(
    lines: list[Line], unsure: list[list[int]], tally: Callable[[Probe], Tally]
) -> list[Line]:
    """Return the lines with the parts of their `unsure` cells in the place of those."""
    opened = [(number, cells) for number, cells in enumerate(unsure) if cells]
    probe = Probe(
        np.concatenate([np.full(len(cells), number) for number, cells in opened]),
        np.concatenate([lines[number].low[cells] for number, cells in opened]),
        np.concatenate([lines[number].high[cells] for number, cells in opened]),
    )
    found, lines = tally(probe), list(lines)
    starts = probe.lines[found.parts // probe.parts].searchsorted(np.arange(len(lines) + 1))
    for number, cells in opened:
        own = slice(starts[number], starts[number + 1])
        pairs = zip(lines[number], (found.low, found.high, found.rows), strict=True)
        low, high, rows = (np.concatenate([np.delete(old, cells), new[own]]) for old, new in pairs)
        order = low.argsort()
        lines[number] = Line(low[order], high[order], rows[order])
    return lines


def _positions(line: Line, choice: Choice) -> list[int]:
    """Put each cut as near its share as the gap between two cells lets it, for later keys' sake."""
    cuts = []
    for end, share in zip(choice.ends, choice.shares, strict=True):
        least = int(line.high[end - 1]) + 1 if end else 0
        most = int(line.low[end]) if end < len(line.low) else END
        cuts.append(min(max(int(share * END), least), most))
    return cuts


def nearest(line: Line, targets: Sequence[float], shares: list[float]) -> Choice:
    """Cut a line where the rows before each cut come closest to its target."""
    before = offsets_of(line.rows)
    ends, unsure = [], []
    for target, cell in zip(
        targets, (before.searchsorted(targets, "right") - 1).tolist(), strict=True
    ):
        within = cell < len(line.rows) and before[cell] < target
        unsure += line.divisible([cell] if within else [])
        ends.append(cell + int(within and before[cell + 1] - target < target - before[cell]))
    return Choice(ends, shares, unsure)
