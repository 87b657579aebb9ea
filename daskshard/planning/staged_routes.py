"""The routes that keep rows on disk between the passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of
from daskshard.core.schema import Schema
from daskshard.core.storage.numbering import numbered
from daskshard.core.wording import counted, listing
from daskshard.planning.regrouping import Regrouping
from daskshard.planning.route import (
    INTEGER,
    ROW_NUMBER,
    Block,
    Counts,
    Route,
    Section,
    SortedRows,
    Stage,
    Store,
    Table,
    blocks_of_shards,
    tally,
)
from daskshard.planning.shuffle import Shuffle
from daskshard.planning.survey import Survey
from daskshard.sources.base import RowReader, Source

_KEY = "\0key"  # no field of a user's has such a name
_KEYS_AT_ONCE = 2**20
_MOST_REREADING = 0.3  # of all rows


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

    sentence = "Rows are read once, sorted by split into temporary files, and written from those."
    stages_rows = True

    def __str__(self) -> str:
        if self.wide is None:
            return super().__str__()
        return (
            f"{super().__str__()} The temporary files leave out {listing(self.wide.schema)}, "
            "which each shard reads straight from the input."
        )

    @property
    def block_schema(self) -> Schema:
        schema = super().block_schema
        if self.wide is None:
            return schema
        light = {name: f for name, f in schema.items() if name not in self.wide.schema}
        return {**light, ROW_NUMBER: INTEGER}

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
        edges = offsets_of([block.rows for block in blocks])
        firsts = edges.searchsorted(cuts[:-1], "right") - 1
        shared = np.diff(edges)[firsts][edges[firsts] < cuts[:-1]]
        if shared.sum() / self.parts > _MOST_REREADING * cuts[-1]:
            return blocks
        aligned = []
        for (start, stop), held in zip(
            pairwise(cuts.tolist()), blocks_of_shards(blocks, cuts), strict=True
        ):
            (first_row, first), within = held[0], tuple(block for _, block in held)
            aligned.append(
                first._replace(rows=stop - start, start=start - first_row, within=within)
            )
        return aligned

    def read(self, block: Block, store: Store) -> Table:
        sections = []
        # The engine joins a bundle's blocks into one, with the bundle's number.
        for own, wanted in block.staged_rows():
            for number, part in enumerate(self._parts(own.rows), own.split * self.parts):
                start, stop = max(wanted.start, part.start), min(wanted.stop, part.stop)
                if places := range(start - part.start, stop - part.start):
                    sections.append(Section([numbered(own.number)], number, len(part), places))
        return store.unstage(sections, self.block_schema)

    def complete(self, batch: Batch) -> Batch:
        if self.wide is not None:
            batch = batch | self.wide.take(np.asarray(batch[ROW_NUMBER]))
        return super().complete(batch)

    def _staged_columns(self, rows: SortedRows) -> Batch:
        return self.for_writers(rows.batch, rows.piece, rows.places, rows.numbers, rows.splits)


@dataclass(frozen=True, kw_only=True)
class Shuffled(Staged):
    """For a shuffle. `planning.shuffle` has its arithmetic, and `way` leads to the buckets."""

    shuffle: Shuffle
    way: Regrouping

    sentence = "Rows are read once, shuffled into temporary files, and written from those."
    task_name = "gather-shuffled-rows"

    @property
    def staged_schema(self) -> Schema:
        return {**self.block_schema, _KEY: INTEGER}

    def sort_keys(self, splits: Array, numbers: Array, all_rows: int) -> Array:
        return self.shuffle.keys(splits, numbers)

    def keep(self, piece: int, rows: SortedRows, stage: Stage) -> Counts:
        buckets = self.shuffle.bucket_of(rows.keys)
        stage(self._staged_columns(rows), self.way.sections_of(0, buckets), self.way.fan_outs[0])
        # A count for each piece and bucket would be too many, so the last further pass counts.
        return {} if self.way.passes else self.counts(tally(buckets))

    def read(self, block: Block, store: Store) -> Table:
        sections = [
            Section(*self.way.of_bucket(own.number), own.rows, wanted)
            for own, wanted in block.staged_rows()
        ]
        return store.unstage(sections, self.staged_schema, _KEY)

    def input_number(self, block: Block, place: int, store: Store) -> int:
        """Return the number in the input of a block's row. It is slow, and only for messages."""
        whole = Section(*self.way.of_bucket(block.number), block.rows, range(block.rows))
        staged = store.unstage([whole], self.staged_schema)
        key = np.sort(staged[_KEY].to_numpy())[place]
        for start in range(0, self.shuffle.rows, _KEYS_AT_ONCE):
            numbers = np.arange(start, min(start + _KEYS_AT_ONCE, self.shuffle.rows))
            found = self.shuffle.keys(np.full(len(numbers), block.split), numbers) == key
            if found.any():
                return start + int(found.argmax())
        raise AssertionError("Every key is that of an input row.")

    def buckets_of(self, staged: Batch) -> Array:
        return self.shuffle.bucket_of(np.asarray(staged[_KEY]))

    def counts(self, rows: dict[int, int]) -> Counts:
        """Return the rows of each block, given those of each bucket."""
        splits = self.shuffle.split_of(np.array(list(rows), np.int64)).tolist()
        return dict(zip(zip(splits, rows, strict=True), rows.values(), strict=True))

    def _staged_columns(self, rows: SortedRows) -> Batch:
        return {**super()._staged_columns(rows), _KEY: rows.keys}


class Regrouped(Shuffled):
    """For a shuffle of so many pieces that no bucket can afford a read from each of them."""

    sentence = (
        "Rows are read once, shuffled into temporary files, regrouped on disk because there are "
        "so many files, and then written."
    )

    def __str__(self) -> str:
        passes = counted(self.way.passes, "pass")
        return super().__str__() + (f" Regrouping takes {passes}." if self.way.passes > 1 else "")
