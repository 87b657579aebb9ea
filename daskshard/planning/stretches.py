"""Where a survey's rows lie in the files, in the form that a manifest keeps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from daskshard.format.segments import Segment, Stretch
from daskshard.planning.survey import Survey
from daskshard.sources.base import Source


def with_stretches(
    segment: Segment, source: Source, survey: Survey, numbers: Mapping[str, int]
) -> Segment:
    """Return the segment with its rows. `numbers` has each file's number, by its location."""
    width = source.rows_joined or 1
    series: dict[int, list[list[int]]] = defaultdict(list)
    for piece, first in zip(survey.pieces, survey.starts.tolist(), strict=False):
        for side, parts in enumerate(source.file_rows(piece)):
            start = first * width
            for location, rows in parts:
                _extend(series[side], numbers[location], rows.start, len(rows), start)
                start += len(rows)
    own, *others = (list(map(Stretch._make, one)) for one in series.values())
    beside = tuple(stretch for other in others for stretch in other)
    return replace(segment, rows=survey.rows, stretches=tuple(own), beside=beside, width=width)


def _extend(stretches: list[list[int]], input: int, row: int, rows: int, start: int) -> None:
    """Add a stretch's values, as a part of the last if it continues that."""
    if stretches:
        last_input, last_row, last_rows, last_start = last = stretches[-1]
        if (last_input, last_row + last_rows, last_start + last_rows) == (input, row, start):
            last[2] += rows
            return
    stretches.append([input, row, rows, start])
