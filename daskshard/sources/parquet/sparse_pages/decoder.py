"""A sparse tensor straight from its columns' pages, without ever writing out their zeros.

This is quicker than Arrow for floats without nulls, as the common writers store them. Whatever else
it meets, sound or damaged, it leaves to Arrow.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.core.batch import Array, Column, Sparse, concat, offsets_of
from daskshard.core.schema import Field

LEAST_CELLS = 2**23  # in a piece: smaller ones rarely earn back the time that Numba takes to start

_BLOCK_CELLS = 2**21
_MOST_GAP = 2**16  # of unwanted bytes between chunks that are read together
_PAGE_BYTES = 24  # no page with its header is much smaller
_FLOATS = {"FLOAT": 4, "DOUBLE": 5}
_CODECS = {1: "snappy", 2: "gzip", 6: "zstd"}  # LZ4 wouldn't notice a lost end

logger = logging.getLogger(__name__)


def pays(cells: int) -> bool:
    """Tell whether a piece is worth it. Small local workers turn Numba off, to save memory."""
    return cells >= LEAST_CELLS and not os.environ.get("DASKSHARD_NO_NUMBA")


def read_sparse(
    stream: BinaryIO, footer: Any, groups: range, leaves: Sequence[int], field: Field
) -> Column | None:
    """Return whole row groups of the columns with these numbers, or None if Arrow must."""
    try:
        columns = map(pq.ParquetSchema(footer).column, leaves)
        types = np.array([(_FLOATS[c.physical_type], c.max_definition_level) for c in columns])
        from daskshard.sources.parquet.sparse_pages import kernels

        end = stream.seek(-8 - footer.serialized_size, os.SEEK_END)
        chunks = np.empty((len(groups), footer.num_columns, 5), np.int64)
        kernels.list_chunks(_bytes(stream.read()), groups.start, chunks)
        parts = []
        for group, own in zip(groups, chunks[:, leaves], strict=True):
            if group_rows := footer.row_group(group).num_rows:
                _check(own, types, group_rows, end)
                parts.append(_read_group(stream, own, types, group_rows, field))
        return concat(parts)
    except Exception:  # also where Numba fails to import, to compile or to keep its files
        logger.debug("Arrow reads these pages instead.", exc_info=True)
        return None


def _check(chunks: Array, types: Array, group_rows: int, end: int) -> None:
    """Raise unless a row group's chunks, as `list_chunks` gives them, fit the footer."""
    physical, codecs, counts, starts, ends = chunks.T
    alike = (physical == types[:, 0]) & (codecs == codecs[0]) & (counts == group_rows)
    if not (alike & (starts > 0) & (starts < ends) & (ends <= end)).all():
        raise ValueError("The chunks differ from each other, or from the rest of the footer.")


def _read_group(
    stream: BinaryIO, chunks: Array, types: Array, group_rows: int, field: Field
) -> Sparse:
    """Decode a row group's non-zero values, some columns at a time, and order them by row."""
    from daskshard.sources.parquet.sparse_pages import kernels

    _, codecs, _, starts, ends = chunks.T
    codec = pa.Codec(_CODECS[codecs[0]]) if codecs[0] else None
    step = min(max(1, _BLOCK_CELLS // group_rows), len(chunks))
    rows, values = np.empty(step * group_rows, np.uint32), np.empty(step * group_rows)
    found, counts = [], np.zeros(group_rows, np.int64)
    for block in _blocks(starts, ends, step):
        start = stream.seek(int(starts[block][0]))
        stored = stream.read(int(ends[block][-1]) - start)
        pages = np.empty((len(stored) // _PAGE_BYTES + step, len(kernels.FACTS)), np.int64)
        places = starts[block] - start, ends[block] - start
        pages = pages[: kernels.list_pages(_bytes(stored), *places, types[block], pages)]
        if pages[:, kernels.SIZE].sum(dtype=float) > 16 * group_rows * step + 64 * len(pages):
            raise ValueError("The pages claim more bytes than their values can take.")
        wanted = [kernels.START, kernels.STORED, kernels.SIZE, kernels.COMPRESSED]
        data = _bytes(b"".join(_unpacked(memoryview(stored), pages[:, wanted], codec)))
        column_ends = np.empty(len(types[block]), np.int64)
        kernels.decode_pages(data, pages, types[block], group_rows, rows, values, column_ends)
        count = column_ends[-1]
        found.append((rows[:count].copy(), values[:count].copy(), column_ends, block.start))
        counts += np.bincount(rows[:count], minlength=group_rows)
    offsets = offsets_of(counts)
    free = offsets.copy()  # each row's next place
    values, cells = np.empty(offsets[-1]), np.empty(offsets[-1], np.uint32)
    for part in found:
        kernels.place_by_row(*part, free, values, cells)
    shape = field.item_shape
    cells = cells.astype(Sparse.cell_dtype(shape), copy=False)
    return Sparse(values.astype(field.numpy_dtype, copy=False), cells, offsets, shape)


def _blocks(starts: Array, ends: Array, step: int) -> Iterator[slice]:
    """Yield up to `step` columns at a time, which follow each other in the file."""
    gaps, first = starts[1:] - ends[:-1], 0
    for stop in [*(np.flatnonzero((gaps < 0) | (gaps > _MOST_GAP)) + 1).tolist(), len(starts)]:
        yield from (slice(at, min(at + step, stop)) for at in range(first, stop, step))
        first = stop


def _unpacked(stored: memoryview, pages: Array, codec: Any) -> Iterator[Any]:
    """Yield each page's bytes, decompressed."""
    for start, length, size, compressed in pages.tolist():
        part = stored[start : start + length]
        if codec and compressed:
            yield codec.decompress(part, size)
        elif length == size:
            yield part
        else:
            raise ValueError("A page that isn't compressed has two sizes.")


def _bytes(content: bytes) -> Array:
    return np.frombuffer(content, np.uint8)
