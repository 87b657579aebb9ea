"""Arithmetic on many rows, a block at a time, so that a chain of NumPy calls stays in the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from daskshard.core.batch import Array, portions

_BLOCK_VALUES = 2**16
_TILE_ROWS, _TILE_CHANNELS = 2**12, 32


def blocks_of(values: Array) -> list[Array]:
    """Cut an array into views of consecutive rows. The first is the longest, and may be empty."""
    rows = max(1, _BLOCK_VALUES // max(1, math.prod(values.shape[1:])))
    return [values[own] for own in portions(len(values), rows)]


def repeated(by_place: Array, block: Array) -> Array:
    """Return what broadcasts against a block in the block's shape. Slice it for a shorter one.

    NumPy would start its inner loop anew for each row, which is slow if rows are short.
    """
    spread = np.broadcast_to(by_place, block.shape)
    is_needless = by_place.size == 1 or block.size > _BLOCK_VALUES  # or too large to copy
    return spread if is_needless else np.ascontiguousarray(spread)


def join_channels(parts: Sequence[Array]) -> Array:
    """Return `np.concatenate(parts, axis=-1)`, without a pass over the result for each part."""
    first = parts[0]
    few_or_long = first.size <= _TILE_ROWS or first[0].size > _TILE_ROWS
    if few_or_long or any(part.shape[-1] != 1 for part in parts):
        return np.concatenate(parts, axis=-1)
    dtype = np.concatenate([part[:0] for part in parts], axis=-1).dtype
    joined = np.empty((*first.shape[:-1], len(parts)), dtype)
    for rows, channels in _tiles(first, len(parts)):
        tile = np.array([part[rows, ..., 0] for part in parts[channels]], dtype)
        joined[rows, ..., channels] = np.moveaxis(tile, 0, -1)
    return joined


def _tiles(part: Array, channels: int) -> Iterator[tuple[slice, slice]]:
    # An odd length, since rows a power of two apart would push each other out of the cache.
    for rows in portions(len(part), max(1, (_TILE_ROWS - 47) // part[0].size)):
        for own in portions(channels, _TILE_CHANNELS):
            yield rows, own
