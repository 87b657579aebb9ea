"""What a Smart Pixels input holds, as told from its files' names and columns."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.recipes._common import Paths
from daskshard.sources import Parquet, Tensor
from daskshard.sources.bad_files import unless_bad
from daskshard.sources.base import Input
from daskshard.sources.parquet.file import open_parquet
from daskshard.sources.parquet.pairs import folder_of, warn_of_guess

SENSORS = ((16, 16), (13, 21), (48, 192))
SLICES = (20, 101)
_PAIRS = ("recon3D", "labels")


def find_files(paths: Paths, count: int | None, from_end: bool) -> tuple[Parquet, list[Input]]:
    """Return a source for the form that the input has, and its files."""
    source = Parquet(paths, order="text")
    inputs = source.locate()[0]
    files = [input.files[0] for input in inputs]
    names = [posixpath.basename(file.path) for file in files]
    if any(name.startswith("part.") and name.endswith(".parquet") for name in names):
        source = replace(source, pattern="part.*.parquet")
        inputs = source.locate()[0]
    elif any(name.startswith(_PAIRS[0]) for name in names):
        source, inputs = _find_pairs(source, files)
    if count is not None:
        if count < 1:
            raise UsageError(f"file_count must be at least 1, not {count}.")
        inputs = inputs[-count:] if from_end else inputs[:count]
        # A partner in another folder is named too, since the user's choice of it must hold.
        chosen = [
            file.path
            for input in inputs
            for file in input.files
            if file is input.files[0] or folder_of(file) != folder_of(input.files[0])
        ]
        source = replace(source, paths=chosen)
    return source, inputs


def _find_pairs(given: Parquet, files: Sequence[File]) -> tuple[Parquet, list[Input]]:
    """Return a source of the pairs among the `files` that lie at any depth, and its inputs."""
    paths = [folder for path in given.paths for folder in _pair_folders(path, files)]
    source = replace(given, paths=paths, pattern="*", partner=_PAIRS)
    inputs = source.locate()[0]
    if source.paths != given.paths:  # so the source takes all its folders for the user's choice
        for folder, other in dict.fromkeys(tuple(map(folder_of, one.files)) for one in inputs):
            for warning in warn_of_guess(given.paths, folder, other, *_PAIRS):
                warn(warning)
    named = set(paths)
    globbed = {folder_of(one.files[0]) for one in inputs if one.files[0].path not in named} - named
    if len(globbed) > len(paths):
        warn(
            f"The pairs of {len(globbed)} folders are merged: "
            f"{listing(map(redact, sorted(globbed)), 4)}. If that is meant, name each."
        )
    return source, inputs


def _pair_folders(path: str, files: Sequence[File]) -> list[str]:
    """Return a path or, for a folder without files of pairs, the nearest below it with some."""
    below = [file for file in files if file.path.startswith(f"{path}/")]
    pixels, labels = (
        {folder_of(file) for file in below if posixpath.basename(file.path).startswith(kind)}
        for kind in _PAIRS
    )
    if path in pixels | labels or not pixels | labels:
        return [path]
    pixels, labels = _outermost(pixels, pixels), _outermost(labels, pixels | labels)
    if len(pixels) > 1:
        sets = listing((folder[len(path) + 1 :] for folder in sorted(pixels)), 4)
        raise DaskshardError(
            f"{redact(path)} holds {len(pixels)} sets of pairs: {sets}. Give the folder of one, "
            "or of each that is to be merged."
        )
    folders = [*pixels, *sorted(labels - pixels)]
    if others := [file for file in below if not _is_below(file.path, folders)]:
        warn(f"Skipped files of no pair: {listing(others, 4)}.")
    return folders


def _outermost(folders: set[str], among: set[str]) -> set[str]:
    """Leave out subfolders, but not one with its parent's name: either may be the one meant."""
    return {
        folder
        for folder in folders
        if not _is_below(folder, among) or len(set(folder.split("/")[-2:])) == 1
    }


def _is_below(path: str, folders: Iterable[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)


def first_with_rows(inputs: list[Input]) -> tuple[Input, set[str]]:
    """Return the first good input that has rows, or else the very first, and its columns."""
    for input in inputs:
        with unless_bad():
            columns, rows = _columns_and_rows(input)
            if rows:
                return input, columns
    return inputs[0], _columns_and_rows(inputs[0])[0]


def _columns_and_rows(input: Input) -> tuple[set[str], int]:
    columns, rows = set[str](), 0
    for file in input.files:
        with open_parquet(file) as parquet:
            columns.update(parquet.names)
            rows += parquet.rows
    return columns, rows


def pixel_tensor(
    where: Input, count: int, sensor: tuple[int, int] | None, slices: Sequence[int] | None
) -> Tensor:
    """Declare the chosen time slices of `count` pixel columns as (slices, height, width)."""
    height, width = _sensor_shape(where, count, sensor)
    size = height * width
    available = count // size
    slices = range(min(SLICES[0], available)) if slices is None else list(map(int, slices))
    if not slices or min(slices) < 0 or max(slices) >= available:
        raise DaskshardError(
            f"{where} has time slices 0 to {available - 1}, and {list(slices)} were asked for. "
            "Choose among those."
        )
    ranges: list[tuple[int, int]] = []
    for number in slices:
        first, last = number * size, (number + 1) * size - 1
        if ranges and ranges[-1][1] + 1 == first:
            first = ranges.pop()[0]
        ranges.append((first, last))
    return Tensor(ranges, (len(slices), height, width), sparse=True, numbered=count)


def _sensor_shape(where: Input, count: int, sensor: tuple[int, int] | None) -> tuple[int, int]:
    """Return the given sensor if `count` pixel columns fit it, or by default the known one."""
    found = f"{where} has {count:,} pixel columns"
    if not count:
        advice = "Is it a Smart Pixels file?"
        if posixpath.basename(where.files[0].path).startswith(_PAIRS[1]):
            advice = f"Give the {_PAIRS[0]} files too, or the folder that holds both kinds."
        raise DaskshardError(f"{found}, which are named 0, 1, ... {advice}")
    known = next(((h, w) for h, w in SENSORS for n in SLICES if h * w * n == count), None)
    if sensor is None:
        sensor = known
    if sensor is None:
        raise DaskshardError(f"{found}, which fit no known sensor. Give one, as in --sensor 13x21.")
    height, width = map(int, sensor)
    size = height * width
    if min(height, width) < 1 or count % size or (known and count // size not in SLICES):
        fix = f"They fit --sensor {known[0]}x{known[1]}." if known else "Check the sensor."
        raise DaskshardError(f"{found}, which aren't slices of a {height}x{width} sensor. {fix}")
    return height, width
