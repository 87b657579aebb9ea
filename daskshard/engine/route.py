"""The way of a build's rows: what its tasks share, and the frame that they are written from."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskshard.core.batch import Array, Batch, offsets_of, take
from daskshard.core.schema import Field, Schema
from daskshard.engine import frames
from daskshard.engine.output.checkpoints import Work
from daskshard.engine.staging import DamagedStaging, unstage
from daskshard.filters import AnyFilter
from daskshard.planning.planner import Outline
from daskshard.planning.raw_rows import RawRows
from daskshard.planning.shuffle import KEY, Shuffle
from daskshard.planning.splits import LEFT_OUT
from daskshard.planning.survey import Survey, changed_input, portable, read_piece
from daskshard.sources.base import Piece, Source
from daskshard.steps.chains import unfitted

LEFT_OUT_CAUSE = "in no split"
_MOST_PIECES_A_BUCKET = 16  # the writers of all its shards wait for one task


@dataclass(frozen=True)
class Route:
    """What every task of a build needs to know. It doesn't grow with the input.

    Attributes
    ----------
    attempt
        New for each build, so that Dask takes no task's result from an earlier one.
    early_schema
        The fields between the passes, without those that are `raw`.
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
    raw: RawRows | None
    pieces: int
    rows: int
    split_rows: tuple[int, ...]
    shuffle: Shuffle | None

    @classmethod
    def of(cls, outline: Outline, work: Work) -> Route:
        job, survey, counts = outline.job, outline.survey, outline.assignment.counts
        size = _bucketed_bytes(outline) / job.piece_bytes
        shuffle = Shuffle.of(job.seed, len(survey.pieces), survey.rows, counts, size)
        return cls(
            attempt=secrets.token_hex(8),
            work=work,
            source=portable(job.source),
            schema=survey.schema,
            filters=tuple(job.filters),
            staged=outline.staged,
            early_schema=outline.raw.light_schema if outline.raw else outline.early_schema,
            raw=outline.raw,
            pieces=len(survey.pieces),
            rows=survey.rows,
            split_rows=tuple(counts),
            shuffle=shuffle if job.shuffle else None,
        )

    @property
    def staged_schema(self) -> Schema:
        return {**self.early_schema, KEY: Field("int64")} if self.shuffle else self.early_schema

    def __dask_tokenize__(self) -> str:
        return self.attempt

    def rows_in(self, frame: pd.DataFrame) -> Batch:
        """A partition of `output_frame`, with all its fields."""
        batch = frames.to_batch(frame, self.early_schema)
        return self.raw.fetch(batch) if self.raw else batch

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


def _bucketed_bytes(outline: Outline) -> float:
    """What a shuffle cuts into buckets. Where little is staged, fewer of them mean fewer reads."""
    whole = outline.survey.nbytes
    if sum(map(unfitted, outline.steps)) > 1:  # a further pass may summarize whole buckets
        return whole
    return max(outline.staged_bytes, whole / _MOST_PIECES_A_BUCKET)


class Block(NamedTuple):
    """Consecutive rows of the output: a split's part of one piece, or a shuffle's bucket."""

    split: int
    number: int
    rows: int


def output_frame(
    route: Route, outline: Outline, blocks: Sequence[Block], cuts: Array | None = None
) -> Any:
    """The kept rows, split after split, in their final order and indexed by their place in it.

    Where the source allows, partitions end at the shards' `cuts`, so that few rows have to travel.
    """
    parts: list[tuple[Block, Piece | None]]
    if cuts is not None and not outline.summarized:
        parts = list(_recut(route.source, outline.survey, blocks, cuts))
    else:
        parts = [(b, None if route.staged else outline.survey.pieces[b.number]) for b in blocks]
    starts = offsets_of([block.rows for block, _ in parts]).tolist()
    return frames.from_tasks(
        _read_block,
        [(*part, start) for part, start in zip(parts, starts, strict=False)],
        route,
        route.early_schema,
        divisions=starts,
        label="gather-shuffled-rows" if route.shuffle else "read-rows",
    )


def _recut(
    source: Source, survey: Survey, blocks: Sequence[Block], cuts: Array
) -> Iterator[tuple[Block, Piece]]:
    start = 0
    for _, group in groupby(blocks, lambda block: survey.input_numbers[block.number]):
        own = list(group)
        stop = start + sum(block.rows for block in own)
        inner = cuts[cuts.searchsorted(start, "right") : cuts.searchsorted(stop)] - start
        for piece in source.recut([survey.pieces[block.number] for block in own], inner.tolist()):
            yield own[0]._replace(rows=piece.rows), piece
        start = stop


def _read_block(task: tuple[Block, Piece | None, int], route: Route) -> pd.DataFrame:
    (split, number, rows), piece, start = task
    if piece is not None:
        batch = read_piece(route.source, piece, route.schema)
        table = frames.to_table(take(batch, route.keep(batch, np.zeros(piece.rows, np.int8))[0]))
        if table.num_rows != rows:
            raise changed_input(piece.input)
        return frames.to_frame(table, start)
    names, section = route.shuffle.places_of(number) if route.shuffle else ([str(number)], split)
    table = unstage(route.work.staged, names, section, route.staged_schema)
    if table.num_rows != rows:
        raise DamagedStaging(route.work.staged)
    if route.shuffle:
        table = table.drop_columns(KEY).take(np.argsort(table[KEY].to_numpy()))
    return frames.to_frame(table, start)
