"""The way of a build's rows: what its tasks share, and the frame that they are written from."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.batch import Array, Batch, offsets_of, take
from daskshard.engine import frames
from daskshard.engine.staging import unstage
from daskshard.filters import AnyFilter
from daskshard.output.work import Work
from daskshard.planner import Outline
from daskshard.planning.permutation import permute
from daskshard.schema import Schema, empty_batch
from daskshard.sources.base import Piece, Source
from daskshard.splitting import LEFT_OUT
from daskshard.survey import changed_input, portable, read_piece

KEY = "\0key"
LEFT_OUT_CAUSE = "in no split"


@dataclass(frozen=True)
class Route:
    """What every task of a build needs to know. It doesn't grow with the input.

    A shuffle orders each split by a key: the place of a row's input number in one permutation.
    That order doesn't depend on pieces or filters. A split's keys are cut into `buckets` ranges of
    about a piece's size, which are staged in the first pass and sorted in the second.

    Attributes
    ----------
    attempt
        New for each build, so that Dask takes no task's result from an earlier one.
    early_schema
        The fields between the passes.
    split_rows
        Each split's rows before filters.
    """

    attempt: str
    work: Work
    source: Source
    schema: Schema
    filters: tuple[AnyFilter, ...]
    staged: bool
    early_schema: Schema
    pieces: int
    rows: int
    split_rows: tuple[int, ...]
    shuffle_seed: int | None
    buckets: tuple[int, ...]

    @classmethod
    def of(cls, outline: Outline, work: Work) -> Route:
        job, survey, counts = outline.job, outline.survey, outline.assignment.counts
        nbytes = sum(piece.nbytes for piece in survey.pieces)
        buckets = [min(n, n * nbytes // (survey.rows * job.piece_bytes) + 1) for n in counts]
        return cls(
            attempt=secrets.token_hex(8),
            work=work,
            source=portable(job.source),
            schema=survey.schema,
            filters=job.filters,
            staged=outline.staged,
            early_schema=outline.early_schema,
            pieces=len(survey.pieces),
            rows=survey.rows,
            split_rows=tuple(counts),
            shuffle_seed=job.seed if job.shuffle else None,
            buckets=tuple(buckets) if job.shuffle else (1,) * len(counts),
        )

    @property
    def shuffled(self) -> bool:
        return self.shuffle_seed is not None

    def __dask_tokenize__(self) -> str:
        return self.attempt

    def keep(self, batch: Batch, splits: Array) -> tuple[Array, dict[str, int]]:
        """Which rows stay, and how many go for each cause."""
        kept, dropped = splits != LEFT_OUT, {}
        dropped[LEFT_OUT_CAUSE] = len(kept) - int(kept.sum())
        for row_filter in self.filters:
            passed = row_filter.keep(batch)
            dropped[row_filter.cause] = dropped.get(row_filter.cause, 0) + int(
                (kept & ~passed).sum()
            )
            kept = kept & passed
        return kept, {cause: count for cause, count in dropped.items() if count}

    def keys(self, numbers: Array) -> Array:
        """What orders the input rows of these numbers within their splits."""
        return (
            permute(numbers, self.rows, "shuffle", self.shuffle_seed) if self.shuffled else numbers
        )

    def sections(self, splits: Array, keys: Array) -> Array:
        """The staged section of each row."""
        widths = -(-self.rows // np.array(self.buckets))
        return np.asarray(offsets_of(self.buckets)[splits] + keys // widths[splits])

    def split_of(self, section: int) -> int:
        return int(offsets_of(self.buckets).searchsorted(section, "right")) - 1


class Block(NamedTuple):
    """Consecutive rows of the output: one section, of one piece or, in a shuffle, of all."""

    section: int
    piece: int | None
    rows: int


def output_frame(route: Route, outline: Outline, blocks: Sequence[Block]) -> Any:
    """The kept rows, split after split, in their final order and indexed by their place in it."""
    starts = offsets_of([block.rows for block in blocks]).tolist()
    pieces = [None if route.staged else outline.survey.pieces[b.piece or 0] for b in blocks]
    return dd.from_map(
        _read_block,
        list(zip(blocks, pieces, starts, strict=False)),
        args=[route],
        meta=frames.empty_frame(route.early_schema),
        divisions=starts,
        label="gather-shuffled-rows" if route.shuffled else "read-rows",
        enforce_metadata=False,
    )


def _read_block(task: tuple[Block, Piece | None, int], route: Route) -> pd.DataFrame:
    (section, number, rows), piece, start = task
    if piece is not None:
        batch = read_piece(route.source, piece, route.schema)
        table = frames.to_table(take(batch, route.keep(batch, np.zeros(piece.rows, np.int8))[0]))
        if table.num_rows != rows:
            raise changed_input(piece.input)
        return frames.to_frame(table, start)
    schema = frames.to_table(empty_batch(route.early_schema)).schema
    if number is not None:
        return frames.to_frame(unstage(route.work.staged, [number], section, schema, rows), start)
    keyed = schema.append(pa.field(KEY, pa.int64()))
    table = unstage(route.work.staged, range(route.pieces), section, keyed, rows)
    return frames.to_frame(table.drop_columns(KEY).take(np.argsort(table[KEY].to_numpy())), start)
