"""Where the steps of joined series pass from the files of one split to those of another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError
from daskshard.sources.base import Input
from daskshard.sources.netcdf.series import Series, files_side_by_side


class Segment(NamedTuple):
    """Consecutive steps of one split, and a file whose name says which. No window leaves one."""

    steps: range
    named_by: File | None = None


def split_segments(series: Sequence[Series], input: Input) -> list[Segment]:
    """Cut the steps wherever the split of their files changes. Some files may be of none."""
    if input.files_apart:
        return _between_files(series)
    if not (splits := input.file_splits):
        return [Segment(range(series[0].steps))]
    # A series whose files are all alike, such as one long file, runs through every split.
    telling = [one for one in series if len({splits.get(h.file) for h in one.headers}) > 1]
    unnamed = (None, input.other_split)
    named = [one for one in series if splits.get(one.headers[0].file) not in unnamed]
    telling = telling or named or [series[0]]
    starts, numbers = files_side_by_side(telling)
    runs = []
    for start, own in zip(starts.tolist(), numbers.T.tolist(), strict=True):
        files = [one.headers[number].file for one, number in zip(telling, own, strict=True)]
        runs.append((start, _deciding(files, splits)))
    firsts = [next(group) for _, group in groupby(runs, lambda run: splits.get(run[1]))]
    stops = [start for start, _ in firsts[1:]] + [series[0].steps]
    return [
        Segment(range(start, stop), file) for (start, file), stop in zip(firsts, stops, strict=True)
    ]


def _between_files(series: Sequence[Series]) -> list[Segment]:
    """Cut the steps wherever all series of several files go on in another."""
    telling = [one for one in series if len(one.headers) > 1] or [series[0]]
    starts, numbers = files_side_by_side(telling)
    all_change = np.append(True, (np.diff(numbers) != 0).all(axis=0))
    edges = [*starts[all_change].tolist(), series[0].steps]
    return [
        Segment(range(start, stop), telling[0].headers[number].file)
        for (start, stop), number in zip(pairwise(edges), numbers[0, all_change], strict=True)
    ]


def _deciding(files: list[File], splits: dict[File, str]) -> File:
    """Return the file whose name gives the split of the steps that these files share."""
    first, *others = [file for file in files if file in splits] or files[:1]
    for other in others:
        if splits[other] != splits[first]:
            raise DaskshardError(
                f"{first} is in the split {splits[first]!r}, and {other} in {splits[other]!r}, but "
                "they are joined in the same rows. Write globs that fit one variable's files only.",
                file=other,
            )
    return first
