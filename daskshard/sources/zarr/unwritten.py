"""Counting the chunks that were never written, which zarr reads as the array's fill value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from daskshard.core.storage.files import Folder
from daskshard.core.storage.stores import can_be_listed
from daskshard.sources.zarr.contents import map_requests
from daskshard.sources.zarr.library import ArrayFiles, chunk_key

_AT_ONCE = 4096  # files that are asked after, so that no list grows with the array
_NO_CHUNK = 2**64 - 1  # in a shard's index
_CHECKSUM_BYTES = 4


def count_unwritten(
    folder: Folder, array: Any, metadata: dict[str, Any], exact: bool
) -> tuple[int, int]:
    """Return how many of an array's chunks are absent, and how many it has.

    Only if `exact` does it count what takes a request for each file, and else finds none absent.
    """
    grid = _grid(array.shape, array.chunks)
    total, shards = math.prod(grid), getattr(array, "shards", None)
    if not exact and (shards or not can_be_listed(folder.url)):
        return 0, total
    listed = folder.files(follow_links=True) if can_be_listed(folder.url) and not shards else None

    def written(place: tuple[int, ...]) -> int:
        key = chunk_key(array, metadata, place)
        if not shards:
            return int(folder.find(key) is not None)
        counts = _grid(shards, array.chunks)
        index = _shard_index(folder, key, counts, metadata["codecs"][0]["configuration"])
        # A shard at the array's edge has room for chunks that lie beyond it.
        inside = (slice(end - n * count) for end, n, count in zip(grid, place, counts, strict=True))
        return int(np.count_nonzero(index[tuple(inside)] != _NO_CHUNK))

    places = itertools.product(*map(range, _grid(array.shape, shards or array.chunks)))
    if listed is not None:
        return sum(chunk_key(array, metadata, place) not in listed for place in places), total
    return total - sum(sum(map_requests(folder, written, some)) for some in _runs(places)), total


def _grid(shape: tuple[int, ...], block: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-length // (step or 1)) for length, step in zip(shape, block, strict=True))


def _runs(places: Iterator[tuple[int, ...]]) -> Iterator[list[tuple[int, ...]]]:
    while run := list(itertools.islice(places, _AT_ONCE)):
        yield run


def _shard_index(
    folder: Folder, key: str, counts: tuple[int, ...], sharding: dict[str, Any]
) -> np.ndarray[Any, Any]:
    """Return where each chunk starts in a shard, as the format's specification lays that out."""
    as_bytes, *checksums = sharding["index_codecs"]
    size = 16 * math.prod(counts) + _CHECKSUM_BYTES * len(checksums)
    start = 0 if sharding.get("index_location") == "start" else -size
    if (content := ArrayFiles(folder).fetch(key, start, size)) is None:
        return np.full(counts, _NO_CHUNK, np.uint64)
    order = ">" if as_bytes.get("configuration", {}).get("endian") == "big" else "<"
    return np.frombuffer(content, f"{order}u8", 2 * math.prod(counts))[::2].reshape(counts)
