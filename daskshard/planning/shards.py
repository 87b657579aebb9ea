"""The third stage: batches and shards, from a split's number of rows."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts, balanced, even, fill

SHARD_BYTES = 64 * 10**6


@dataclass(frozen=True)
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


def cut_shards(
    records: Cuts, per_shard: int | None, evenly: bool, rows: Array, nbytes: Array
) -> list[Cuts]:
    """Each shard's records. `rows` and `nbytes` are those of consecutive runs of the split."""
    count = len(records)
    if per_shard is not None:
        cuts = even(count, -(-count // per_shard)) if evenly else fill(count, per_shard)
        return [records.between(first, stop) for first, stop in cuts]
    shards = min(count, max(1, -(-int(nbytes.sum()) // SHARD_BYTES)))
    filled = rows > 0
    if np.ptp(nbytes[filled] / rows[filled]) == 0:
        return [records.between(first, stop) for first, stop in even(count, shards)]
    half = records.largest // 2  # so that a boundary moves to the nearest record's start
    inner = [records.part_at(row + half) for row in balanced(rows, nbytes, shards).tolist()]
    return [records.between(first, stop) for first, stop in pairwise(sorted({0, *inner, count}))]
