"""A dataset's segments: the first build's, and one for each append.

Input rows are numbered through the segments, so an append changes no row's number.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array


class Stretch(NamedTuple):
    """Consecutive rows of one file.

    Attributes
    ----------
    input
        The file's number among the origin's inputs.
    row, rows
        The first of them in that file, and how many they are.
    start
        Where they start among the file rows that make up the segment.
    """

    input: int
    row: int
    rows: int
    start: int


class Period(NamedTuple):
    """The times of a file whose series should hold each once. `series` is a digest of its place."""

    input: int
    series: str
    first: int | float
    last: int | float
    step: int
    rounding: float


@dataclass(frozen=True)
class Segment:
    """What one build or append added.

    Attributes
    ----------
    inputs
        The numbers of its files among the origin's inputs, without bad ones that it skipped.
    first_row, rows
        The number of its first input row, and how many it has, whether or not they were written.
    shards
        How many shards it added to each split, after those of earlier segments.
    stretches
        Where its rows lie in the files, in order. Release 0.1.0 kept none.
    beside
        The same for further files that give other fields of those rows, such as their labels.
    width
        How many rows of a file make one input row, where a source joins several.
    split_cuts
        What a split by value decided for it. `planning/value_splits/rule.py` reads it.
    listed
        With lists of rows: a digest of what those say of its rows.
    tables
        By the number of each step that looks values up: its table's rows, and their digest.
    periods
        The times that its files hold, so that an append can tell of files that repeat them.
    """

    inputs: tuple[int, ...]
    first_row: int
    rows: int
    shards: dict[str, int]
    stretches: tuple[Stretch, ...] = ()
    beside: tuple[Stretch, ...] = ()
    width: int = 1
    split_cuts: dict[str, Any] = dataclasses.field(default_factory=dict)
    listed: str | None = None
    tables: dict[str, tuple[int, str]] = dataclasses.field(default_factory=dict)
    periods: tuple[Period, ...] = ()

    def number_of(self, input: int, row: int) -> int | None:
        """Return the number of the input row that a file's row is, or is a part of, if any."""
        for one in (*self.stretches, *self.beside):
            if one.input == input and one.row <= row < one.row + one.rows:
                return self.first_row + (one.start + row - one.row) // self.width
        return None


def next_row(segments: Sequence[Segment]) -> int:
    """Return the number of the first input row after some segments."""
    return segments[-1].first_row + segments[-1].rows if segments else 0


class Places:
    """Finds the file and the row in it that input rows come from."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._width = segments[0].width
        self.rows = next_row(segments)
        table = [
            (one.input, one.row, segment.first_row * self._width + one.start)
            for segment in segments
            for one in segment.stretches
        ]
        self._inputs, self._rows, self._starts = np.array(table, np.int64).reshape(-1, 3).T

    def of(self, numbers: Array) -> tuple[Array, Array]:
        """Return each row's file, by its number among the origin's inputs, and its row in that."""
        places = numbers.astype(np.int64) * self._width
        own = self._starts.searchsorted(places, "right") - 1
        return self._inputs[own], self._rows[own] + places - self._starts[own]
