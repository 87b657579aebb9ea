"""Where the rows of the output stop following one another in the input, for windows at load.

This finds the breaks between pieces. Those within a piece travel with its rows: see `Route`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.meaning.span import Span
from daskshard.core.spacing import are_usual, evened, usual_step
from daskshard.format.manifest import RowOrder
from daskshard.job.job import Job
from daskshard.planning.route import Block
from daskshard.planning.survey import Survey
from daskshard.sources.base import Input

# Coordinates that differ from one snapshot of a series to the next, by their standard names
_TIMES = ("time", "forecast_period", "forecast_reference_time")

Ends: TypeAlias = "dict[tuple[int, int], tuple[int, int]]"
"""The input numbers of each block's first and last row, by its split and its number."""


def row_order(job: Job, survey: Survey) -> RowOrder:
    """Return how a job's rows are ordered. Breaks are recorded only for the order of the input."""
    if job.shuffle:
        return "shuffled"
    split = job.split
    if split and len(split.fractions) > 1 and not (split.contiguous or split.by or split.by_file):
        return "drawn"
    lacking = (one.pieces for one in survey.descriptions if one.dropped and one.pieces)
    is_told = all(any(piece.input.left_out for piece in pieces) for pieces in lacking)
    return "input" if is_told else "unknown"


@dataclass(frozen=True)
class Breaks:
    """Rows of the output, counted through all splits, that don't continue the one before.

    Attributes
    ----------
    left_out
        Input rows before it are dropped, or in another split.
    new_series, new_files
        As in a `StoredSplit`.
    """

    left_out: Array
    new_series: Array
    new_files: Array


def within(rows: Array, start: int, stop: int) -> Array:
    """Return those of some rising rows that lie from `start` up to `stop`, counted from `start`."""
    return rows[rows.searchsorted(start) : rows.searchsorted(stop)] - start


def breaks_between(blocks: Sequence[Block], ends: Ends, job: Job, survey: Survey) -> Breaks:
    """Return the breaks at the starts of blocks, which are in the order of the output."""
    left_out, new_series, new_files = list[int](), list[int](), list[int]()
    if row_order(job, survey) == "input":
        other_series, other_files = _seams(_parts(job, survey))
        starts = offsets_of([block.rows for block in blocks]).tolist()
        for (before, block), row in zip(pairwise(blocks), starts[1:], strict=False):
            if block.split != before.split:
                continue
            if ends[block.split, block.number][0] != ends[before.split, before.number][1] + 1:
                left_out.append(row)
            elif block.number in other_series:
                new_series.append(row)
            elif block.number in other_files:
                new_files.append(row)
        left_out = sorted({*left_out, *_left_out_by_source(blocks, ends, survey)})
    return Breaks(*(np.array(rows, np.int64) for rows in (left_out, new_series, new_files)))


def _left_out_by_source(blocks: Sequence[Block], ends: Ends, survey: Survey) -> Iterator[int]:
    """Yield the rows of the output after rows that the source left out, as far as blocks show."""
    numbers, start = set[int](), 0
    for description in survey.descriptions:
        if description.pieces:
            for left_out, _ in groupby(piece.input.left_out for piece in description.pieces):
                numbers.update(start + row for row in left_out)
            start += description.pieces[-1].stop
        elif description.dropped:
            numbers.add(start)
    after, row, split = np.array(sorted(numbers), np.int64), 0, None
    for block in blocks:
        first, last = ends[block.split, block.number]
        # Where a block lacks other rows too, its own flags tell all but its start.
        stop = last + 1 if last + 1 - first == block.rows else first + 1
        places = within(after, first, stop).tolist()
        yield from (row + place for place in places if place or block.split == split)
        row, split = row + block.rows, block.split


class _Part(NamedTuple):
    """The pieces from one file, or from files side by side, and the times along their rows."""

    first_piece: int
    input: Input
    rows: int
    span: Span | None


def _parts(job: Job, survey: Survey) -> list[_Part]:
    # A source that makes rows of several steps has put each input's files in one line itself.
    in_one_line = bool(job.source.rows_joined)
    parts, number = [], 0
    for description in survey.descriptions:
        spans = {span.file: span for span in description.spans if span.track == "steps"}
        files = groupby(description.pieces, lambda piece: "" if in_one_line else str(piece.input))
        for name, group in files:
            pieces = list(group)
            rows = sum(piece.rows for piece in pieces)
            parts.append(_Part(number, pieces[0].input, rows, spans.get(name)))
            number += len(pieces)
    return parts


def _seams(parts: list[_Part]) -> tuple[set[int], set[int]]:
    """Return the pieces that start another series, and those that start a file which may."""
    edges = [0, *(n for n in range(1, len(parts)) if _apart(parts[n - 1], parts[n])), len(parts)]
    doubtful = {
        part.first_piece
        for start, stop in pairwise(edges)
        for part, goes_on in zip(parts[start + 1 : stop], _go_on(parts[start:stop]), strict=True)
        if not goes_on
    }
    return {parts[start].first_piece for start in edges[1:-1]}, doubtful


def _apart(one: _Part, other: _Part) -> bool:
    """Tell whether paths or coordinates say that two files are of different runs or places."""
    ours, theirs = one.input, other.input
    if (ours.constants, ours.null_constants) != (theirs.constants, theirs.null_constants):
        return True
    if one.span is None or other.span is None:
        return False
    times = {one.span.field, *_TIMES}
    place = {name: value for name, value in one.span.place if name not in times}
    return any(place.get(name, value) != value for name, value in other.span.place)


def _go_on(parts: list[_Part]) -> list[bool]:
    """Tell for each file but the first whether it starts one usual step after the one before."""
    spans = [part.span for part in parts if part.span]
    if len(parts) < 2 or len(spans) < len(parts) or len({span.unit for span in spans}) > 1:
        return [False] * (len(parts) - 1)
    unit, rounding = spans[0].unit, max(span.rounding for span in spans)
    rows = np.array([part.rows for part in parts])
    lengths = np.array([span.last - span.first for span in spans], np.float64)
    between = np.array([later.first - span.last for span, later in pairwise(spans)], np.float64)
    inner, between = evened(lengths / np.maximum(rows - 1, 1), unit), evened(between, unit)
    usual = usual_step(inner[rows > 1] if (rows > 1).any() else between, rounding)
    steady = (rows == 1) | are_usual(inner, usual, rounding)
    steady &= [span.rises for span in spans]
    goes_on = (usual > 0) & are_usual(between, usual, rounding) & steady[:-1] & steady[1:]
    return list(goes_on)
