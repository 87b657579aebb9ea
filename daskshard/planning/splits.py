"""Which split each input row is in, in a form that a task works out for its own piece."""

from __future__ import annotations

import fnmatch
import functools
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.causes import IN_NO_SPLIT
from daskshard.core.cuts import apportion, top_up
from daskshard.core.permutation import permute
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.segments import Segment, next_row
from daskshard.job.job import Job, Split
from daskshard.planning.listed_splits import ANY_NUMBER, digest_of, listed_rows
from daskshard.planning.survey import Survey
from daskshard.sources.base import Input, Piece

LEFT_OUT, LEFT_OUT_CAUSE = -1, IN_NO_SPLIT


@dataclass(frozen=True)
class Drawn:
    """Rows that start at `offset` in a pool of `ends[-1]`; a row's place there gives its split."""

    offset: int
    ends: tuple[int, ...]
    seed: tuple[object, ...] | None  # None keeps the rows' order


Labels = int | Drawn | Array
"""A piece's splits: one number for all its rows, a draw, or a number for each row."""


def label_rows(labels: Labels, rows: int) -> Array:
    """Return the split of each of a piece's rows, or `LEFT_OUT`."""
    if isinstance(labels, Drawn):
        places = np.arange(labels.offset, labels.offset + rows)
        if labels.seed is not None:
            places = permute(places, labels.ends[-1], "split", *labels.seed)
        splits = np.zeros(rows, np.int8)
        for end in labels.ends[:-1]:
            splits += places >= end
        return splits
    return np.full(rows, labels, np.int8)


def drawn_together(labels: Sequence[Labels], rows: Sequence[int]) -> list[Labels]:
    """Return the labels of consecutive pieces, with one draw made for all where they share a pool.

    A draw for a few rows takes as long as one for thousands.
    """
    first, edges = labels[0], offsets_of(rows).tolist()
    if len(labels) == 1 or not isinstance(first, Drawn):
        return list(labels)
    for own, edge in zip(labels, edges, strict=False):
        if not (
            isinstance(own, Drawn) and own == Drawn(first.offset + edge, first.ends, first.seed)
        ):
            return list(labels)
    splits = label_rows(first, edges[-1])
    return [splits[start:stop] for start, stop in pairwise(edges)]


@dataclass(frozen=True)
class Assignment:
    """Each piece's labels, and each split's rows before filters, or as a census found them.

    With `by_value`, the labels only say which rows a rule is to place. `drawn` and `listed` are
    a segment's.
    """

    labels: list[Labels]
    counts: list[int]
    by_value: bool = False
    drawn: tuple[int, ...] = ()
    listed: str | None = None

    def keeps_inputs_whole(self, survey: Survey) -> bool:
        """Tell whether every input lies whole in one split, or is left out."""
        if self.by_value or not all(isinstance(labels, int) for labels in self.labels):
            return False
        inputs = survey.input_numbers.tolist()
        return len(set(zip(inputs, self.labels, strict=True))) == len(set(inputs))


def assign_splits(
    job: Job, survey: Survey, earlier: Sequence[Segment] = (), again: Segment | None = None
) -> Assignment:
    """Share the input rows among the job's splits, after those of any `earlier` segments.

    Only the first segment must fill every split. `again` is the segment, if it is built already.
    """
    if job.split is None:
        return Assignment([0] * len(survey.pieces), [survey.rows])
    if job.split.where or job.split.by_file or (job.split.by, job.split.stratify) != (None, None):
        shares = list(job.split.fractions.values()) or [1.0] * len(job.split_names)
        guessed = [max(count, 1) for count in apportion(survey.rows, shares)]
        return Assignment([0] * len(survey.pieces), guessed, by_value=True)
    if job.split.rows:
        assignment = _listed(job.split, survey, earlier, again)
    else:
        assignment = _drawn(job.split, survey, job.seed, earlier)
    for name, count in zip(job.split_names, assignment.counts, strict=True):
        if not (count or earlier):
            raise DaskshardError(_why_empty(job.split, name, survey))
    return replace(assignment, by_value=job.split.balance is not None)


def _listed(
    split: Split, survey: Survey, earlier: Sequence[Segment], again: Segment | None
) -> Assignment:
    """Follow the splits' lists of row numbers."""
    first = next_row(earlier)
    built, limit = ([again], ANY_NUMBER) if again else (earlier, first + survey.rows)
    lists = listed_rows(split.rows, first, survey.rows, built, limit)
    if not (again or any(map(len, lists.values()))):
        raise DaskshardError(
            f"The splits' lists name no row of {listing(survey.inputs, 3)}. Add their numbers, "
            f"from {first:,} to {first + survey.rows - 1:,}, and append again."
        )
    labels: list[Any] = [LEFT_OUT] * len(survey.pieces)
    for number, name in enumerate(split.names):
        rows = lists[name]
        for index, own in enumerate(np.split(rows, rows.searchsorted(survey.starts[1:-1]))):
            if own.size:
                if isinstance(labels[index], int):
                    labels[index] = np.full(survey.pieces[index].rows, LEFT_OUT, np.int8)
                labels[index][own - survey.starts[index]] = number
    return Assignment(labels, [len(lists[name]) for name in split.names], listed=digest_of(lists))


def _drawn(split: Split, survey: Survey, seed: int, earlier: Sequence[Segment]) -> Assignment:
    """Give whole files to the splits that name them, and share the other rows by the fractions."""
    names = split.names
    labels: list[Labels] = [LEFT_OUT] * len(survey.pieces)
    counts = [0] * len(names)
    pools = defaultdict(list)  # the pieces whose rows are shared together
    split_of = functools.cache(functools.partial(_split_of_path, split))
    for index, piece in enumerate(survey.pieces):
        if split.files and (owner := split_of(naming_file(piece))) is not None:
            labels[index] = number = names.index(owner)
            counts[number] += piece.rows
        elif split.within and split.within not in piece.input.constants:
            raise UsageError(
                f"Split `within` needs a field from the paths, not {split.within!r}. To split by "
                "a field that is stored in the files, use `stratify`, `by` or `where`."
            )
        elif split.fractions:
            pools[piece.input.constants[split.within] if split.within else None].append(index)
    fractions, first_row = list(split.fractions.values()), next_row(earlier)
    drawn = list(earlier[-1].drawn if earlier else ()) or apportion(first_row, fractions)
    piece_rows = np.diff(survey.starts).tolist()
    for pool, indexes in enumerate(pools.values()):
        rows = sum(piece_rows[index] for index in indexes)
        shares = apportion(rows, fractions)
        if earlier and not split.within:  # or small appends would all be rounded one way
            shares = top_up(drawn, rows, fractions)
        if split.within:
            _give_each_one(shares, names.index("train") if "train" in split.fractions else 0)
        for number, share in enumerate(shares):
            counts[number] += share
            drawn[number] += share
        offset, ends = 0, tuple(np.cumsum(shares).tolist())
        key = (seed, pool, first_row) if first_row else (seed, pool)
        for index in indexes:
            labels[index] = Drawn(offset, ends, None if split.contiguous else key)
            offset += piece_rows[index]
    return Assignment(labels, counts, drawn=tuple(drawn))


def with_file_splits(split: Split | None, inputs: list[Input]) -> list[Input]:
    """Tell each input of several files which split takes each. The survey needs that."""
    if split and split.by_file:
        return [replace(input, files_apart=len(input.files) > 1) for input in inputs]
    if not (split and split.files):
        return inputs
    names = {posixpath.basename(file.path) for input in inputs for file in input.files}
    fit_all = (own for own, glob in split.files.items() if {*fnmatch.filter(names, glob)} == names)
    told, other_split = [], next(fit_all, None)
    for input in inputs:
        if len(input.files) > 1:
            owners = {one: own for one in input.files if (own := _split_of_path(split, one.path))}
            input = replace(input, file_splits=owners, other_split=other_split)
        told.append(input)
    return told


def naming_file(piece: Piece) -> str:
    """Return the path of the file that decides a piece's split, in a split of whole files."""
    return piece.named_by.path if piece.named_by else piece.input.versions()[0][0]


def _split_of_path(split: Split, path: str) -> str | None:
    """Return the first split whose glob fits a file's name, if any does."""
    name = posixpath.basename(path)
    return next((own for own, glob in split.files.items() if fnmatch.fnmatchcase(name, glob)), None)


def _why_empty(split: Split, name: str, survey: Survey) -> str:
    """Return the message for a split that has no row."""
    glob = split.files.get(name)
    if glob is None:
        taken = " The globs of the other splits take the rest." if split.files else ""
        return (
            f"Split {name!r} gets none of the {survey.rows:,} rows of {survey.inputs[0]}.{taken} "
            "Give it a larger fraction, or leave it out."
        )
    paths = [path for input in survey.inputs for path, _, _ in input.versions()]
    names = {path: posixpath.basename(redact(path)) for path in paths}
    fitting = [path for path in paths if fnmatch.fnmatchcase(posixpath.basename(path), glob)]
    start = f"Split {name!r} gets no rows: its glob {glob!r} fits"
    if not fitting:
        folders = (
            " A glob is matched against a file's name, without its folders." if "/" in glob else ""
        )
        return (
            f"{start} none of {listing(names.values(), 4)}.{folders} Correct it, or leave it out."
        )
    files, owners = listing(map(names.get, fitting), 4), [_split_of_path(split, p) for p in fitting]
    if name in owners:
        return f"{start} only {files}, which give no row of their own. Give it other files."
    return f"{start} only {files}, which {owners[0]!r} takes first. List {name!r} before that."


def _give_each_one(shares: list[int], training: int) -> None:
    """Move rows from the largest shares to empty ones. The training split is served first."""
    for number in sorted(range(len(shares)), key=lambda number: number != training):
        largest = shares.index(max(shares))
        if not shares[number] and (shares[largest] > 1 or number == training):
            shares[largest] -= 1
            shares[number] = 1
