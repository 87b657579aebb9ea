"""Which bytes of a parquet file at a URL are fetched together. Arrow would ask for each in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from daskshard.core.storage.remote_file import MOST_FETCHED, Range


def chunk_ranges(footer: Any, groups: range, leaves: list[int]) -> list[Range]:
    """Return where the chunks of some leaves lie, in some row groups."""
    ranges = []
    for group in map(footer.row_group, groups):
        for chunk in map(group.column, leaves):
            start = chunk.data_page_offset
            start = min(start, chunk.dictionary_page_offset or start)
            ranges.append((start, start + chunk.total_compressed_size))
    return ranges


def together(
    turns: list[list[int]], ranges_of: Callable[[list[int]], list[Range]]
) -> Iterator[tuple[list[list[int]], list[Range]]]:
    """Yield as many turns of leaves at a time as can be fetched at once, with their ranges."""
    taken: list[list[int]] = []
    ranges: list[Range] = []
    total = 0
    for leaves in turns:
        own = ranges_of(leaves)
        size = sum(end - start for start, end in own)
        if taken and total + size > MOST_FETCHED:
            yield taken, ranges
            taken, ranges, total = [], [], 0
        taken.append(leaves)
        total += size
        if size <= MOST_FETCHED:  # larger chunks are read page by page, and only as far as needed
            ranges += own
    yield taken, ranges
