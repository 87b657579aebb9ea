"""Checking the arguments of `load` that decide the batches."""

from __future__ import annotations

import numbers
from typing import Any

from daskshard.core.calls import shown
from daskshard.errors import UsageError
from daskshard.loading.orders import Request
from daskshard.transforms._numbers import whole_number


def checked_request(
    *,
    batch_size: Any,
    global_batch_size: Any,
    fraction: Any,
    shuffle: Any,
    seed: Any,
    rank: Any,
    world_size: Any,
    drop_remainder: Any,
) -> Request:
    """Return what a user asks for. Its `batch_size` is 0 where that is left to the dataset."""
    world_size = whole_number("world_size", world_size, 1)
    if world_size == 1 and isinstance(rank, int) and rank > 0:
        raise UsageError(f"rank must be 0 for one process, not {rank}. Give world_size too.")
    rank = whole_number("rank", rank, 0, world_size - 1)
    seed = whole_number("seed", seed, 0)
    size = _size(batch_size, global_batch_size, world_size)
    fraction = _fraction(fraction)
    return Request(
        batch_size=size,
        as_planned=not size and fraction == 1,
        shuffle=bool(shuffle),
        seed=seed,
        rank=rank,
        world_size=world_size,
        drop_remainder=bool(drop_remainder),
        fraction=fraction,
        shared_by=0 if global_batch_size is None else world_size,
    )


def _size(batch_size: Any, global_batch_size: Any, world_size: int) -> int:
    if global_batch_size is None:
        return 0 if batch_size is None else whole_number("batch_size", batch_size, 1)
    if batch_size is not None:
        raise UsageError(
            "Give batch_size, the rows of one rank's batch, or global_batch_size, the rows of all "
            "ranks' batches together, but not both."
        )
    size = whole_number("global_batch_size", global_batch_size, 1)
    if size < world_size:
        raise UsageError(
            f"global_batch_size={size} can't give each of {world_size} ranks a row. "
            "Choose a larger one, or fewer ranks."
        )
    return size


def _fraction(value: Any) -> float:
    if value is None:
        return 1.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise UsageError(
            f"fraction must be a number above 0 and at most 1, such as 0.1 for a tenth of the "
            f"rows, not {shown(value)}."
        )
    return float(value)
