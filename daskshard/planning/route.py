"""The route that a build's rows take from the input to the shards.

Most builds make two passes. The first filters, counts and measures each piece, and the second
reads the kept rows in their final order, as blocks. A route says what lies between the two. It is
chosen once, by `choose_route`, and it doesn't grow with the input, since every task carries it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of, row_count, take
from daskshard.core.schema import Field, Schema
from daskshard.core.wording import counted, listing
from daskshard.planning.shuffle import Shuffle
from daskshard.planning.survey import Survey
from daskshard.sources.base import Piece, RowReader, Source

# Columns of our own. No field of a user's has such a name.
_KEY, _ROW_NUMBER, _BREAK = "\0key", "\0number", "\0break"
_INTEGER, _FLAG = Field("int64"), Field("bool")
_KEYS_AT_ONCE = 2**20
_MOST_REREADING = 0.3  # of all rows

Counts: TypeAlias = "dict[tuple[int, int], int]"
"""The rows of each block, by its split and its number."""

Table: TypeAlias = Any
"""Rows as the engine carries them. A route only passes them on."""

Stage: TypeAlias = "Callable[[Batch, Array, int], None]"
"""Does `Store.stage` for a piece, in the file that is named by the number of its bundle."""


class Block(NamedTuple):
    """Consecutive rows of the output: a split's part of one piece, or a shuffle's bucket.

    A shard's staged rows may be one block too. They begin `start` rows into the blocks `within`.
    """

    split: int
    number: int
    rows: int
    piece: Piece | None = None  # only where the rows come from the input again
    start: int = 0  # and then the input number of the piece's first row
    within: tuple[Block, ...] = ()

    def staged_rows(self) -> Iterator[tuple[Block, range]]:
        """Yield the blocks that its rows were staged in, and their places in each."""
        start = self.start
        for own in self.within or (self,):
            yield own, range(max(start, 0), min(start + self.rows, own.rows))
            start -= own.rows


class Section(NamedTuple):
    """A section of some staged files, its `rows`, and those of them that are `wanted`."""

    names: Iterable[str]
    number: int
    rows: int
    wanted: range


def blocks_of_shards(blocks: Sequence[Block], starts: Array) -> list[list[tuple[int, Block]]]:
    """Return the blocks that each shard has rows of, with the numbers of their first rows."""
    edges = offsets_of([block.rows for block in blocks])
    firsts, ends = edges.searchsorted(starts[:-1], "right") - 1, edges.searchsorted(starts[1:])
    placed = list(zip(edges.tolist(), blocks, strict=False))
    return [placed[first:end] for first, end in zip(firsts, ends, strict=True)]


class Store(Protocol):
    """What the engine does for a route, on a worker."""

    def read_kept(self, block: Block) -> Table:
        """Read a block's piece from the input, and return the rows that pass the filters."""

    def stage(self, name: str, batch: Batch, sections: Array, count: int) -> None:
        """Save rows, which are sorted by their `sections`, as a file of `count` sections."""

    def unstage(self, sections: Sequence[Section], schema: Schema, key: str | None = None) -> Table:
        """Join the wanted rows of sections.

        With `key`, sort each section by that column first, and leave it out of the result.
        """


@dataclass(frozen=True, kw_only=True)
class Route(ABC):
    """The way of a build's rows. `str` says it in plain sentences.

    Attributes
    ----------
    schema
        The fields of the rows that `complete` gives.
    steps_before
        How many of the steps those rows have been through already.
    further_fits
        Passes over the training rows for steps that are fitted on other fitted steps' results.
    flags_breaks
        Whether each row carries a flag to the writers, which says that rows of its piece are left
        out between it and the row before it in its block.
    numbers_rows
        Whether each row carries its number in the input to the writers.
    rows_at_once
        How many rows go through the steps together before they are written, if not a whole piece.
    """

    schema: Schema
    steps_before: int = 0
    further_fits: int = 0
    flags_breaks: bool = False
    numbers_rows: bool = False
    rows_at_once: int | None = None

    sentence: ClassVar[str]
    task_name: ClassVar[str] = "read-rows"
    has_first_pass: ClassVar[bool] = True
    stages_rows: ClassVar[bool] = False

    def __str__(self) -> str:
        if not self.further_fits:
            return self.sentence
        passes = counted(self.further_fits, "more time")
        return f"{self.sentence} The training rows are read {passes}, to fit steps in turn."

    @property
    def block_schema(self) -> Schema:
        """The fields of the rows that `read` gives."""
        schema = {**self.schema, _BREAK: _FLAG} if self.flags_breaks else self.schema
        return {**schema, _ROW_NUMBER: _INTEGER} if self.numbers_rows else schema

    def for_writers(
        self, batch: Batch, piece: Piece, places: Array, numbers: Array, splits: Array | None = None
    ) -> Batch:
        """Return the rows at some places of a piece, sorted by split, in the `block_schema`."""
        columns = {**self._flagged(batch, piece, places, splits), _ROW_NUMBER: numbers}
        return {name: columns[name] for name in self.block_schema}

    def _flagged(self, batch: Batch, piece: Piece, places: Array, splits: Array | None) -> Batch:
        if not self.flags_breaks:
            return batch
        flags = np.zeros(len(places), bool)
        flags[1:] = np.diff(places) != 1
        if piece.input.left_out:
            flags[1:] |= np.isin(piece.start + places[1:], piece.input.left_out)
        if splits is not None:
            flags[1:] &= splits[1:] == splits[:-1]
        return {**batch, _BREAK: flags}

    def break_flags(self, batch: Batch) -> Array:
        """Return a copy of the flags of rows that `read` gave."""
        return np.array(batch[_BREAK]) if self.flags_breaks else np.zeros(row_count(batch), bool)

    def row_numbers(self, batch: Batch) -> Array | None:
        """Return the input numbers of rows that `read` gave, if it `numbers_rows`."""
        return np.asarray(batch[_ROW_NUMBER]) if self.numbers_rows else None

    def sort_keys(self, splits: Array, numbers: Array, all_rows: int) -> Array:
        """Return keys that order rows for the output: ``split * all_rows + place in it``."""
        return splits.astype(np.int64) * all_rows + numbers

    def keep(self, piece: int, rows: SortedRows, stage: Stage) -> Counts:
        """In the first pass, save what the second needs of a piece, and count its blocks."""
        return {(split, piece): count for split, count in tally(rows.splits).items()}

    def divide(self, sections: Array, count: int) -> tuple[Array, int]:
        """Return the rows' sections in a file and their count, from those that were staged."""
        return sections, count

    def blocks(self, counts: Counts, survey: Survey) -> list[Block]:
        """Return the blocks in the order of the output."""
        return [Block(split, number, rows) for (split, number), rows in sorted(counts.items())]

    def align(
        self, blocks: Sequence[Block], cuts: Array, source: Source, survey: Survey
    ) -> Sequence[Block]:
        """Return the same rows in blocks that end at the shards' `cuts`, where that is free."""
        return blocks

    @abstractmethod
    def read(self, block: Block, store: Store) -> Table:
        """In the second pass, return a block's rows in their final order."""

    def complete(self, batch: Batch) -> Batch:
        """Return rows that `read` gave with all the fields of `schema`, and no other."""
        return {name: batch[name] for name in self.schema}


class SortedRows(NamedTuple):
    """A piece's kept rows in the order of their `keys`, with their splits and input numbers."""

    batch: Batch
    splits: Array
    numbers: Array
    keys: Array
    piece: Piece
    places: Array  # in the piece


class _FromInput(Route):
    """A route that stages nothing: the second pass reads its rows from the input."""

    def blocks(self, counts: Counts, survey: Survey) -> list[Block]:
        starts = survey.starts.tolist()
        return [
            block._replace(piece=survey.pieces[block.number], start=starts[block.number])
            for block in super().blocks(counts, survey)
        ]

    def read(self, block: Block, store: Store) -> Table:
        return store.read_kept(block)


class ReadTwice(_FromInput):
    """For dense rows in their own order, which are as soon read again as staged and read back."""

    sentence = "Rows are read twice: once to count and measure them, and once to write them."


class ReadOnce(_FromInput):
    """For a job with nothing to fit, filter or rearrange: headers stand in for the first pass."""

    sentence = "Rows are read once, and written in the order of the input."
    has_first_pass = False

    def align(
        self, blocks: Sequence[Block], cuts: Array, source: Source, survey: Survey
    ) -> list[Block]:
        aligned, start = [], 0
        for _, group in groupby(blocks, lambda block: survey.input_numbers[block.number]):
            own = list(group)
            stop = start + sum(block.rows for block in own)
            inner = cuts[cuts.searchsorted(start, "right") : cuts.searchsorted(stop)] - start
            pieces = source.recut([survey.pieces[block.number] for block in own], inner.tolist())
            firsts = (own[0].start + offsets_of([piece.rows for piece in pieces])).tolist()
            aligned += [
                own[0]._replace(rows=piece.rows, piece=piece, start=first)
                for piece, first in zip(pieces, firsts, strict=False)
            ]
            start = stop
        return aligned


@dataclass(frozen=True, kw_only=True)
class Staged(Route):
    """For rows that are divided among splits, or that are much cheaper to stage than to decode.

    Attributes
    ----------
    splits
        The number of splits.
    wide
        Reads the fields that stay in the input. Only the numbers of their rows are staged, which
        spares writing a copy of the input and reading it back.
    parts
        How many sections a block is cut into, so that a shard can read its own rows alone.
    """

    splits: int
    wide: RowReader | None = None
    parts: int = 1

    sentence = "Rows are read once, staged on disk by split, and written from there."
    stages_rows = True

    def __str__(self) -> str:
        if self.wide is None:
            return super().__str__()
        return (
            f"{super().__str__()} The values of {listing(self.wide.schema)} aren't staged: "
            "each shard reads its own from the input again."
        )

    @property
    def block_schema(self) -> Schema:
        schema = super().block_schema
        if self.wide is None:
            return schema
        light = {name: f for name, f in schema.items() if name not in self.wide.schema}
        return {**light, _ROW_NUMBER: _INTEGER}

    def keep(self, piece: int, rows: SortedRows, stage: Stage) -> Counts:
        stage(self._staged_columns(rows), rows.splits, self.splits)
        return super().keep(piece, rows, stage)

    def divide(self, sections: Array, count: int) -> tuple[Array, int]:
        if self.parts == 1:
            return sections, count
        rows = [len(part) for own in np.bincount(sections).tolist() for part in self._parts(own)]
        return np.repeat(np.arange(len(rows)), rows), count * self.parts

    def _parts(self, rows: int) -> list[range]:
        ends = (rows * number // self.parts for number in range(self.parts + 1))
        return [range(start, stop) for start, stop in pairwise(ends)]

    def align(
        self, blocks: Sequence[Block], cuts: Array, source: Source, survey: Survey
    ) -> Sequence[Block]:
        """Give each shard one block, unless the sections that shards share are too much to reread.

        Rows then go from the disk straight to their shard, and never travel between workers.
        """
        aligned = []
        for (start, stop), held in zip(
            pairwise(cuts.tolist()), blocks_of_shards(blocks, cuts), strict=True
        ):
            (first_row, first), within = held[0], tuple(block for _, block in held)
            aligned.append(
                first._replace(rows=stop - start, start=start - first_row, within=within)
            )
        reread = sum(block.within[0].rows for block in aligned if block.start) / self.parts
        return aligned if reread <= _MOST_REREADING * cuts[-1] else blocks

    def read(self, block: Block, store: Store) -> Table:
        sections = []
        # The engine joins a bundle's blocks into one, with the bundle's number.
        for own, wanted in block.staged_rows():
            for number, part in enumerate(self._parts(own.rows), own.split * self.parts):
                start, stop = max(wanted.start, part.start), min(wanted.stop, part.stop)
                if places := range(start - part.start, stop - part.start):
                    sections.append(Section([str(own.number)], number, len(part), places))
        return store.unstage(sections, self.block_schema)

    def complete(self, batch: Batch) -> Batch:
        if self.wide is not None:
            batch = batch | self.wide.take(np.asarray(batch[_ROW_NUMBER]))
        return super().complete(batch)

    def _staged_columns(self, rows: SortedRows) -> Batch:
        return self.for_writers(rows.batch, rows.piece, rows.places, rows.numbers, rows.splits)


@dataclass(frozen=True, kw_only=True)
class Shuffled(Staged):
    """For a shuffle. `planning.shuffle` has its arithmetic."""

    shuffle: Shuffle

    sentence = "Rows are read once, staged on disk in random buckets, and written bucket by bucket."
    task_name = "gather-shuffled-rows"

    @property
    def staged_schema(self) -> Schema:
        return {**self.block_schema, _KEY: _INTEGER}

    def sort_keys(self, splits: Array, numbers: Array, all_rows: int) -> Array:
        return self.shuffle.keys(splits, numbers)

    def keep(self, piece: int, rows: SortedRows, stage: Stage) -> Counts:
        buckets = self.shuffle.bucket_of(rows.keys)
        stage(self._staged_columns(rows), buckets, sum(self.shuffle.buckets))
        return self._counts(buckets)

    def read(self, block: Block, store: Store) -> Table:
        sections = [
            Section(*self._sections(own), own.rows, wanted) for own, wanted in block.staged_rows()
        ]
        return store.unstage(sections, self.staged_schema, _KEY)

    def input_number(self, block: Block, place: int, store: Store) -> int:
        """Return the number in the input of a block's row. It is slow, and only for messages."""
        whole = Section(*self._sections(block), block.rows, range(block.rows))
        staged = store.unstage([whole], self.staged_schema)
        key = np.sort(staged[_KEY].to_numpy())[place]
        for start in range(0, self.shuffle.rows, _KEYS_AT_ONCE):
            numbers = np.arange(start, min(start + _KEYS_AT_ONCE, self.shuffle.rows))
            found = self.shuffle.keys(np.full(len(numbers), block.split), numbers) == key
            if found.any():
                return start + int(found.argmax())
        raise AssertionError("Every key is that of an input row.")

    def _sections(self, block: Block) -> tuple[Iterable[str], int]:
        """Return the staged files that hold a block's rows, and their section in each."""
        return map(str, range(self.shuffle.pieces)), block.number

    def _staged_columns(self, rows: SortedRows) -> Batch:
        return {**super()._staged_columns(rows), _KEY: rows.keys}

    def _counts(self, buckets: Array) -> Counts:
        rows = tally(buckets)
        splits = self.shuffle.split_of(np.array(list(rows), np.int64)).tolist()
        return dict(zip(zip(splits, rows, strict=True), rows.values(), strict=True))


class Regrouping(NamedTuple):
    """One task of a regrouping: a coarse bucket of some pieces."""

    pieces: range
    coarse_bucket: int

    @property
    def name(self) -> str:
        return f"{self.pieces.start}-{self.coarse_bucket}"


class Regrouped(Shuffled):
    """For a shuffle of so many pieces that no bucket can afford a read from each of them."""

    sentence = (
        "Rows are read once, staged on disk in coarse random buckets, regrouped into smaller "
        "ones, and written bucket by bucket."
    )

    def keep(self, piece: int, rows: SortedRows, stage: Stage) -> Counts:
        coarse = self.shuffle.bucket_of(rows.keys) // self.shuffle.fan_out
        stage(self._staged_columns(rows), coarse, self.shuffle.coarse_buckets)
        return {}  # a count for each piece and bucket would be too many, so `regroup` counts

    def regroupings(self) -> list[Regrouping]:
        coarse_buckets = range(self.shuffle.coarse_buckets)
        return [Regrouping(run, n) for run in self.shuffle.piece_groups for n in coarse_buckets]

    def regroup(self, task: Regrouping, batch: Batch, store: Store) -> Counts:
        """Between the passes, stage the rows of a coarse bucket by bucket, and count them."""
        buckets, fan_out = self.shuffle.bucket_of(np.asarray(batch[_KEY])), self.shuffle.fan_out
        order = np.argsort(buckets, kind="stable")
        store.stage(task.name, take(batch, order), buckets[order] % fan_out, fan_out)
        return self._counts(buckets)

    def _sections(self, block: Block) -> tuple[Iterable[str], int]:
        coarse, section = divmod(block.number, self.shuffle.fan_out)
        return [Regrouping(run, coarse).name for run in self.shuffle.piece_groups], section


def tally(numbers: Array) -> dict[int, int]:
    """Count how often each of some small whole numbers comes, if it does."""
    counts = np.bincount(numbers)
    return {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}
