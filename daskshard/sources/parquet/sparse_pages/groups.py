"""A row group's chunks of floats, from their bytes to rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Column, Sparse, offsets_of
from daskshard.core.schema import Field
from daskshard.core.storage.remote_file import fetched
from daskshard.sources.parquet.sparse_pages import headers, snappy
from daskshard.sources.parquet.sparse_pages.bytes import SLACK
from daskshard.sources.parquet.sparse_pages.headers import COMPRESSED, SIZE, START, STORED
from daskshard.sources.parquet.sparse_pages.values import (
    GROUP,
    count_by_row,
    decode_pages,
    place_by_row,
)

_BLOCK_CELLS = 2**21
_MOST_GAP = 2**16  # of unwanted bytes between chunks that are read together
_PAGE_BYTES = 24  # no page with its header is much smaller
_UNCOMPRESSED, _SNAPPY = 0, 1
_ARROWS_CODECS = {2: "gzip", 6: "zstd"}  # LZ4 wouldn't notice a lost end


def read_group(stream: BinaryIO, chunks: Array, types: Array, field: Field) -> Column:
    """Decode the chunks of `Footer.chunks`, some columns at a time, and order the values by row."""
    _, codecs, lengths, starts, ends = chunks.T
    group_rows = int(lengths[0])
    step = min(max(1, _BLOCK_CELLS // group_rows), len(chunks))
    rows, values = np.empty(step * group_rows, np.uint32), np.empty(step * group_rows)
    listed, counts = np.empty(group_rows + GROUP, np.int64), np.zeros(group_rows, np.int64)
    found = []
    for block, (stored, pages) in _stored_blocks(stream, starts, ends, types, step):
        if pages[:, SIZE].sum(dtype=float) > 16 * group_rows * step + 64 * len(pages):
            raise ValueError("The pages claim more bytes than their values can take.")
        data = _unpack(stored, pages, codecs[0])
        edges = np.zeros(len(types[block]) + 1, np.int64)
        decode_pages(data, pages, types[block], not field.sparse, listed, rows, values, edges[1:])
        own_rows, own_values = rows[: edges[-1]].copy(), values[: edges[-1]].copy()
        count_by_row(own_rows, counts)
        found.append((own_rows, own_values, edges[:-1].copy(), edges[1:], block.start))
    offsets = offsets_of(counts)
    free = offsets.copy()  # each row's next place
    values, cells = np.empty(offsets[-1]), np.empty(offsets[-1], np.uint32)
    for part in found:
        place_by_row(*part, free, values, cells)
    values, shape = values.astype(field.numpy_dtype, copy=False), field.item_shape
    if not field.sparse:
        return values.reshape(group_rows, *shape)
    return Sparse(values, cells.astype(Sparse.cell_dtype(shape), copy=False), offsets, shape)


def _stored_blocks(
    stream: BinaryIO, starts: Array, ends: Array, types: Array, step: int
) -> Iterator[tuple[slice, tuple[Array, Array]]]:
    """Yield each block of columns with its bytes and pages."""
    blocks = list(_blocks(starts, ends, step))
    with fetched(stream, ((starts[block.start], ends[block.stop - 1]) for block in blocks)):
        for block in blocks:
            yield block, _read_pages(stream, starts[block], ends[block], types[block])


def _blocks(starts: Array, ends: Array, step: int) -> Iterator[slice]:
    """Yield up to `step` columns at a time, which follow each other in the file."""
    gaps, first = starts[1:] - ends[:-1], 0
    for stop in [*(np.flatnonzero((gaps < 0) | (gaps > _MOST_GAP)) + 1).tolist(), len(starts)]:
        yield from (slice(at, min(at + step, stop)) for at in range(first, stop, step))
        first = stop


def _read_pages(stream: BinaryIO, starts: Array, ends: Array, types: Array) -> tuple[Array, Array]:
    """Return the bytes of chunks that follow each other, and the facts of their pages."""
    first = stream.seek(int(starts[0]))
    stored = np.frombuffer(stream.read(int(ends[-1]) - first), np.uint8)
    pages = np.empty((len(stored) // _PAGE_BYTES + len(starts), len(headers.FACTS)), np.int64)
    found = headers.room_for_fields()
    count = headers.list_pages(stored, found, starts - first, ends - first, types, pages)
    return stored, pages[:count]


def _unpack(stored: Array, pages: Array, codec: int) -> Array:
    """Return the stored bytes, and behind them the decompressed pages, whose `START` is moved."""
    packed = (pages[:, COMPRESSED] != 0) & (codec != _UNCOMPRESSED)
    if (pages[~packed, STORED] != pages[~packed, SIZE]).any():
        raise ValueError("A page that isn't compressed has two sizes.")
    starts, edges = pages[packed, START], len(stored) + offsets_of(pages[packed, SIZE])
    places = np.column_stack([starts, starts + pages[packed, STORED], edges[:-1], edges[1:]])
    data = np.empty(edges[-1] + SLACK, np.uint8)
    data[: len(stored)] = stored
    if codec == _SNAPPY:
        snappy.decompress(data, places)
    elif codec != _UNCOMPRESSED:
        decompress, view = pa.Codec(_ARROWS_CODECS[codec]).decompress, data.data
        for start, end, first, stop in places.tolist():
            view[first:stop] = decompress(view[start:end], stop - first, asbytes=True)
    pages[packed, START] = edges[:-1]
    return data
