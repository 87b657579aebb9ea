"""The route that a build's rows take from the input to the shards.

Most builds make two passes. The first filters, counts and measures each piece, and the second
reads the kept rows in their final order, as blocks. A route says what lies between the two. It is
chosen once, by `choose_route`, and it doesn't grow with the input, since every task carries it.
The routes that keep rows on disk meanwhile are in `staged_routes`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of, row_count
from daskshard.core.schema import Field, Schema
from daskshard.core.wording import counted
from daskshard.planning.survey import Survey
from daskshard.sources.base import Piece, Source

# Columns of our own. No field of a user's has such a name.
ROW_NUMBER, _BREAK = "\0number", "\0break"
INTEGER, _FLAG = Field("int64"), Field("bool")

Counts: TypeAlias = "dict[tuple[int, int], int]"
"""The rows of each block, by its split and its number."""

Table: TypeAlias = Any
"""Rows as the engine carries them. A route only passes them on."""

Stage: TypeAlias = "Callable[[Batch, Array, int], None]"
"""Saves a piece's rows, sorted by their sections, in its bundle's file of so many sections."""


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

    names: Sequence[str]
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
        return (
            f"{self.sentence} The training rows are read {passes}, since some steps are fitted on "
            "the results of others."
        )

    @property
    def block_schema(self) -> Schema:
        """The fields of the rows that `read` gives."""
        schema = {**self.schema, _BREAK: _FLAG} if self.flags_breaks else self.schema
        return {**schema, ROW_NUMBER: INTEGER} if self.numbers_rows else schema

    def for_writers(
        self, batch: Batch, piece: Piece, places: Array, numbers: Array, splits: Array | None = None
    ) -> Batch:
        """Return the rows at some places of a piece, sorted by split, in the `block_schema`."""
        columns = {**self._flagged(batch, piece, places, splits), ROW_NUMBER: numbers}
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
        return np.asarray(batch[ROW_NUMBER]) if self.numbers_rows else None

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

    sentence = (
        "Rows are read twice: once to count them and take statistics, and once to write them."
    )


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


def tally(numbers: Array) -> dict[int, int]:
    """Count how often each of some small whole numbers comes, if it does."""
    counts = np.bincount(numbers)
    return {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}
