"""Telling the arrays that a reader has loaded from those that read only what is sliced."""

from __future__ import annotations

import mmap
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.core.batch import Array
from daskshard.sources.arrays.columns import Columns, guessed_row_bytes, loaded
from daskshard.sources.base import most_piece_rows

_LOADED = (list, tuple, range, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, pa.Array)
_MOST_CHUNK_BYTES = 256 * 2**20  # past it, chunks are decoded more than once
_SAMPLED_ROWS = 16
_MOST_MAPPED_BYTES = 16 * 2**20


def piece_rows(data: Any, columns: Columns, piece_bytes: int) -> int:
    """Return the rows of a piece, for each of which the reader is called.

    A piece is no smaller than what a call loads, so all calls together load no more than the file.
    """
    lazy = {name: array for name, array in columns.arrays.items() if _is_lazy(array)}
    if not lazy:
        return columns.rows
    eager = sum(guessed_row_bytes(one) for name, one in columns.arrays.items() if name not in lazy)
    row_bytes = max(1, eager + sum(map(_lazy_row_bytes, lazy.values())))
    size = max(piece_bytes, eager * columns.rows, _loaded_bytes(data))
    rows = max(1, min(size // row_bytes, most_piece_rows(size)))
    chunk = max(map(_chunk_rows, lazy.values()))
    if chunk <= rows:
        return rows - rows % chunk
    return max(rows, min(chunk, _MOST_CHUNK_BYTES // row_bytes))


def _is_lazy(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return _map_of(array) is not None
    # Tensors and Arrow's columns are in memory. xarray's arrays, which have `dims`, may not be.
    is_column = hasattr(array, "__arrow_c_stream__") and not hasattr(array, "dims")
    if is_column or hasattr(array, "__dlpack__") or isinstance(array, _LOADED):
        return False
    # Of any other library's array: two looks at a row that is in memory show the same memory.
    one, other = loaded(array[0:1]), loaded(array[0:1])
    return _map_of(one) is not None or not np.may_share_memory(one, other)


def _lazy_row_bytes(array: Any) -> int:
    """Return about the memory of a row. Only values tell that of texts and ragged rows."""
    by_type = getattr(getattr(array, "dtype", None), "kind", "O") != "O"
    return guessed_row_bytes(array if by_type else array[0:_SAMPLED_ROWS])


def _loaded_bytes(data: Any) -> int:
    """Return the size of a dict's arrays in memory, also of those that weren't asked for."""
    arrays = data.values() if isinstance(data, dict) else ()
    return sum(one.nbytes for one in arrays if isinstance(one, np.ndarray) and not _is_lazy(one))


def _chunk_rows(array: Any) -> int:
    """Return the rows that are stored together, as h5py and Zarr tell it."""
    chunks = getattr(array, "chunks", None)
    return max(1, chunks[0]) if isinstance(chunks, tuple) and isinstance(chunks[0], int) else 1


def _map_of(array: Any) -> mmap.mmap | None:
    """Return the memory map that an array is a view of, if any."""
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, mmap.mmap) else None


def loaded_rows(columns: Columns, start: int, stop: int) -> Columns:
    """Return some rows, which no later change of the file can reach."""
    rows = columns.between(start, stop)
    return replace(rows, arrays={name: _unmapped(array) for name, array in rows.arrays.items()})


def _unmapped(array: Any) -> Any:
    if (mapping := _map_of(array)) is None:
        return array
    # A map that can be written may hold the reader's own changes, which must not be let go.
    if np.ma.isMaskedArray(array) or not memoryview(mapping).readonly:
        return array.copy()
    target = np.empty(array.shape, array.dtype)
    _copy_in_parts(np.asarray(array), target, mapping)
    return target


def _copy_in_parts(view: Array, target: Array, mapping: mmap.mmap) -> None:
    """Copy, and let go of the pages: in Fortran order, a few rows lie all over the file."""
    spans = [(n - 1) * abs(stride) for n, stride in zip(view.shape, view.strides, strict=True)]
    if sum(spans) <= _MOST_MAPPED_BYTES or not view.size:
        target[...] = view
        mapping.madvise(mmap.MADV_DONTNEED)
        return
    axis = spans.index(max(spans))
    for halves in zip(np.array_split(view, 2, axis), np.array_split(target, 2, axis), strict=True):
        _copy_in_parts(*halves, mapping)
