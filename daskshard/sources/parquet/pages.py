"""A sparse tensor straight from its columns' pages, without ever writing out their zeros.

This takes half of Arrow's time, for floats without nulls as the common writers store them. Whatever
else it meets, sound or damaged, it leaves to Arrow.
"""

from __future__ import annotations

import logging
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from daskshard.batch import Array, Column, Sparse, concat, offsets_of
from daskshard.schema import Field

LEAST_CELLS = 2**23  # in a piece: smaller ones rarely earn back Numba's start of half a second

_BLOCK_CELLS = 2**21
_MOST_GAP = 2**16  # of unwanted bytes between chunks that are read together
_PAGE_BYTES = 24  # no page with its header is much smaller
_WIDTHS = {"FLOAT": 4, "DOUBLE": 8}
_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}  # the others don't notice a lost end
# The last four come from a Numba that doesn't fit NumPy, or from its files on a full disk.
_FAILURES = (
    *(ValueError, LookupError, pa.ArrowException),
    *(ImportError, OSError, EOFError, pickle.UnpicklingError),
)

logger = logging.getLogger(__name__)


def read_sparse(
    stream: BinaryIO, footer: Any, groups: range, leaves: Sequence[int], field: Field
) -> Column | None:
    """Whole row groups of the columns with these numbers; None if Arrow has to read them."""
    try:
        columns = map(footer.schema.column, leaves)
        types = np.array([(_WIDTHS[c.physical_type], c.max_definition_level) for c in columns])
        filled = (group for group in map(footer.row_group, groups) if group.num_rows)
        return concat([_read_group(stream, group, leaves, types, field) for group in filled])
    except _FAILURES:
        logger.debug("Arrow reads these pages instead.", exc_info=True)
        return None


def _read_group(
    stream: BinaryIO, group: Any, leaves: Sequence[int], types: Array, field: Field
) -> Sparse:
    starts, ends, codec = _locate(group, leaves, stream.seek(0, 2))
    from daskshard.sources.parquet import kernels

    total = group.num_rows
    step = min(max(1, _BLOCK_CELLS // total), len(leaves))
    rows, values = np.empty(step * total, np.uint32), np.empty(step * total)
    found, counts = [], np.zeros(total, np.int64)
    for block in _blocks(starts, ends, step):
        start = stream.seek(int(starts[block][0]))
        stored = stream.read(int(ends[block][-1]) - start)
        data, pages = _unpack(stored, starts[block] - start, ends[block] - start, codec, total)
        column_ends = np.empty(len(types[block]), np.int64)
        kernels.decode_pages(data, pages, types[block], total, rows, values, column_ends)
        count = column_ends[-1]
        found.append((rows[:count].copy(), values[:count].copy(), column_ends, block.start))
        counts += np.bincount(rows[:count], minlength=total)
    offsets = offsets_of(counts)
    free, values, cells = offsets.copy(), np.empty(offsets[-1]), np.empty(offsets[-1], np.uint32)
    for part in found:
        kernels.place_by_row(*part, free, values, cells)
    shape = field.item_shape
    cells = cells.astype(Sparse.cell_dtype(shape), copy=False)
    return Sparse(values.astype(field.numpy_dtype, copy=False), cells, offsets, shape)


def _locate(group: Any, leaves: Sequence[int], file_size: int) -> tuple[Array, Array, Any]:
    """Where the columns' chunks start and end, and their one codec."""
    places, codecs = [], set()
    for chunk in map(group.column, leaves):
        data = chunk.data_page_offset
        start = min(chunk.dictionary_page_offset or data, data)
        places.append((start, start + chunk.total_compressed_size))
        codecs.add(chunk.compression)
    (codec,) = codecs
    if codec not in _CODECS or not all(0 < start < end < file_size for start, end in places):
        raise ValueError(codec)
    starts, ends = np.array(places).T
    return starts, ends, None if codec == "UNCOMPRESSED" else pa.Codec(codec)


def _blocks(starts: Array, ends: Array, step: int) -> Iterator[slice]:
    """Up to `step` columns at a time, which follow each other in the file."""
    gaps, first = starts[1:] - ends[:-1], 0
    for stop in [*(np.flatnonzero((gaps < 0) | (gaps > _MOST_GAP)) + 1).tolist(), len(starts)]:
        yield from (slice(at, min(at + step, stop)) for at in range(first, stop, step))
        first = stop


def _unpack(stored: bytes, starts: Array, ends: Array, codec: Any, rows: int) -> tuple[Any, Array]:
    """The pages of some chunks, back to back, and the facts of each."""
    from daskshard.sources.parquet import kernels

    pages = np.empty((len(stored) // _PAGE_BYTES + len(starts), len(kernels.FACTS)), np.int64)
    pages = pages[: kernels.list_pages(np.frombuffer(stored, np.uint8), starts, ends, pages)]
    if pages[:, kernels.SIZE].sum(dtype=float) > 16 * rows * len(starts) + 64 * len(pages):
        raise ValueError("The pages claim more bytes than their values can take.")
    view, parts = memoryview(stored), []
    wanted = [kernels.START, kernels.STORED, kernels.SIZE, kernels.COMPRESSED]
    for start, length, size, compressed in pages[:, wanted].tolist():
        part = view[start : start + length]
        if codec and compressed:
            part = codec.decompress(part, size)
        elif length != size:
            raise ValueError("A page that isn't compressed has two sizes.")
        parts.append(part)
    return np.frombuffer(b"".join(parts), np.uint8), pages
