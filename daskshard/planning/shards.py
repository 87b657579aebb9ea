"""Cutting a split's rows into batches and shards."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.cuts import Cuts, balanced, best_batch_size, even, fill
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format.frames import FRAME_BYTES
from daskshard.format.layout import RECORD_LIMIT, RecordFormat
from daskshard.format.manifest import StoredSplit
from daskshard.job.job import Job

SHARD_BYTES = 64 * 10**6
_FEATURE_BYTES = 128  # at most, around each field's name and values in a record
_AROUND_A_FEATURE, _AROUND_A_TENSOR, _AROUND_AN_AXIS = 10, 8, 4  # bytes, usually
_FREE_FRAMING = 0.25  # of the values' bytes
_MOST_IN_MEMORY = 2  # times `SHARD_BYTES`


class RowSizes(NamedTuple):
    """The rows and the bytes of consecutive runs of a split."""

    rows: Array
    nbytes: Array

    @classmethod
    def uniform(cls, rows: int, nbytes: int) -> RowSizes:
        return cls(np.array([rows]), np.array([nbytes]))


@dataclass(frozen=True, slots=True)
class PlannedShard:
    name: str
    split: str
    records: Cuts


@dataclass(frozen=True)
class PlannedSplit:
    batch_size: int
    batches: Cuts
    shards: tuple[PlannedShard, ...]
    nbytes: int


def shard_starts(splits: dict[str, PlannedSplit]) -> Array:
    """Return each shard's first row, counted through all splits, and then the number of rows."""
    return offsets_of([shard.records.rows for split in splits.values() for shard in split.shards])


def plan_split(
    job: Job,
    name: str,
    sizes: RowSizes,
    format: RecordFormat,
    input: object,
    held: float,
    stored: StoredSplit | None = None,
) -> PlannedSplit:
    """Return a split's batches and shards. An error about their size names `input`.

    `held` is what a row takes in a writer's memory besides its values. In an append, the shards
    follow those that are `stored`.
    """
    layout, rows, nbytes = job.layout, int(sizes.rows.sum()), int(sizes.nbytes.sum())
    batch_size, first = (stored.batch_size, len(stored.shards)) if stored else (job.batches.size, 0)
    if not rows:
        return PlannedSplit(batch_size, Cuts(()), (), 0)
    if job.batches.optimize and not stored:
        batch_size = best_batch_size(rows, batch_size)[0]
    batches = fill(rows, batch_size, job.batches.tail_tol)
    records = batches if layout.records == "batches" else Cuts(((rows, 1),))
    _check_record_size(records.largest, nbytes / rows, format, input)
    framing = record_overhead(format, records.largest) * len(records) / rows
    weights = sizes.nbytes + sizes.rows * _further_bytes(nbytes / rows, framing, held)
    parts = cut_shards(records, layout.records_per_shard, layout.even, sizes.rows, weights)
    shards = tuple(
        PlannedShard(layout.name(name, index, first + len(parts)), name, part)
        for index, part in enumerate(parts, first)
    )
    return PlannedSplit(batch_size, batches, shards, nbytes)


def record_overhead(format: RecordFormat, rows: int) -> int:
    """Return about what a record of so many rows takes besides its fields' values."""
    total = FRAME_BYTES + 2
    for feature in format.features():
        total += len(feature.name.encode()) + _AROUND_A_FEATURE
        if feature.encoding == "tensor":
            total += _AROUND_A_TENSOR + _AROUND_AN_AXIS * len(feature.field.shape)
        if feature.lengths_of:
            total += rows * feature.field.item_bytes
    return total


def _further_bytes(values: float, framing: float, held: float) -> int:
    """Return what counts towards a row's share of a shard, besides its values.

    A little framing doesn't count, so that most datasets keep the shards that they always had.
    """
    on_disk = framing if framing > _FREE_FRAMING * values else 0
    return round(max(on_disk, (values + held) / _MOST_IN_MEMORY - values))


def _check_record_size(rows: int, row_bytes: float, format: RecordFormat, input: object) -> None:
    room = RECORD_LIMIT - sum(len(name.encode()) + _FEATURE_BYTES for name in format.fields)
    if rows * row_bytes > room:
        fits = int(room // row_bytes)
        fix = f"The largest batch size that fits is {fits:,}." if fits else "Make rows smaller."
        raise DaskshardError(
            f"{input}: a record of {rows:,} rows would take {size_text(rows * row_bytes)}, and "
            f"must stay under 2 GiB. {fix}"
        )


def cut_shards(
    records: Cuts, per_shard: int | None, evenly: bool, rows: Array, nbytes: Array
) -> list[Cuts]:
    """Return each shard's records. `rows` and `nbytes` are those of the split's `RowSizes`."""
    count = len(records)
    if per_shard is not None:
        cuts = even(count, -(-count // per_shard)) if evenly else fill(count, per_shard)
        return records.divided(cuts)
    shards = min(count, max(1, -(-int(nbytes.sum()) // SHARD_BYTES)))
    filled = rows > 0
    if np.ptp(nbytes[filled] / rows[filled]) == 0:
        return records.divided(even(count, shards))
    half = records.largest // 2  # so that a boundary moves to the nearest record's start
    inner = [records.part_at(row + half) for row in balanced(rows, nbytes, shards).tolist()]
    return records.divided(pairwise(sorted({0, *inner, count})))
