"""Batches as narrow Arrow tables, without copies.

A field is one column: of numbers if it has one number a row, and otherwise of each row's bytes.
That holds dense, ragged and sparse rows alike, and Dask and Arrow slice, join and reorder it
without knowing which. Sparse cells and null masks are columns beside it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Masked,
    Ragged,
    Sparse,
    Unmasked,
    values_of,
    with_zeros,
)
from daskshard.core.schema import DTYPES, TEXT, Field, Schema, empty_batch, field_of

# Endings for the names of those further columns. No field of a user's has one.
_CELLS, _NULL_ROWS, _NULL_ITEMS = "\0cells", "\0null rows", "\0null items"
_NUMBERS = {
    name: pa.from_numpy_dtype(np.dtype(name))
    for name in DTYPES
    if "int" in name or name in ("float32", "float64")
}


def to_table(batch: Batch, *, packed: bool = False) -> Any:
    """Return a table of the batch's rows, which `from_table` turns back.

    If it is `packed`, rows of one size have no offsets. Dask takes it only once it is `unpacked`.
    """
    arrays: dict[str, Any] = {}
    for name, column in batch.items():
        if isinstance(column, Masked):
            arrays |= _arrays(name, column.data, packed)
            if column.null_rows is not None:
                arrays |= _arrays(name + _NULL_ROWS, column.null_rows, packed)
            if column.null_items is not None:
                arrays |= _arrays(name + _NULL_ITEMS, column.null_items, packed)
        else:
            arrays |= _arrays(name, column, packed)
    return pa.table(arrays)


def unpacked(table: Any) -> Any:
    """Return a packed table with offsets for all rows of bytes."""
    columns = [
        column.cast(pa.large_binary()) if pa.types.is_fixed_size_binary(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def from_table(table: Any, schema: Schema) -> Batch:
    """Return the fields of `schema` from a table that `to_table` made, or any of its rows."""
    if not table.num_rows:
        return empty_batch(schema)
    return {name: _column(table, name, field) for name, field in schema.items()}


def gathered(parts: Iterable[tuple[Any, Array]], schema: Schema, rows: int) -> Any:
    """Return a table of so many `rows`: those at some places of each table, which is then let go.

    Rows of one size are copied straight into one array, which spares joining them later.
    """
    dense = {
        name: np.empty((rows, *field.item_shape), field.numpy_dtype)
        for name, field in schema.items()
        if field.fixed_size and not field.sparse
    }
    names = to_table(empty_batch(schema)).column_names
    others: dict[str, list[Any]] = {name: [] for name in names if name not in dense}
    start = 0
    for table, places in parts:
        own, start = slice(start, start + len(places)), start + len(places)
        for name, values in dense.items():
            # No place needs the clipping, but in its default mode `take` goes through a buffer.
            values_of(_data(table, name, schema[name])).take(places, 0, values[own], "clip")
        for name, chunks in others.items():
            chunks += table[name].take(places).chunks
    assert start == rows
    columns = {name: pa.chunked_array(chunks) for name, chunks in others.items()}
    for name, values in dense.items():
        columns |= _arrays(name, values)
    return unpacked(pa.table({name: columns[name] for name in names}))


def _is_number(field: Field) -> bool:
    return not (field.shape or field.sparse) and field.dtype in _NUMBERS


def _arrays(name: str, column: Unmasked, packed: bool = False) -> dict[str, Any]:
    field, values = field_of(column), values_of(column)
    if _is_number(field):
        # Not `pa.array`, which takes long to find out what it is given.
        buffers = [None, pa.py_buffer(np.ascontiguousarray(values, field.dtype))]
        return {name: pa.Array.from_buffers(_NUMBERS[field.dtype], len(values), buffers)}
    if packed and field.fixed_size and not field.sparse and 0 < field.item_bytes < 2**31:
        row = pa.binary(field.item_bytes)
        return {name: pa.Array.from_buffers(row, len(values), [None, _buffer_of(values)])}
    items = np.arange(len(column) + 1) if isinstance(column, np.ndarray) else column.offsets
    offsets = items * math.prod(values.shape[1:])
    if field.dtype == TEXT:
        texts = pa.array(values.reshape(-1), pa.large_binary())
        return {name: pa.LargeListArray.from_arrays(offsets, texts) if field.shape else texts}
    if isinstance(column, Sparse):
        return {name: _as_bytes(values, offsets), name + _CELLS: _as_bytes(column.cells, offsets)}
    return {name: _as_bytes(values, offsets)}


def _as_bytes(values: Array, offsets: Array) -> Any:
    buffers = [None, pa.py_buffer(offsets * values.itemsize), _buffer_of(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _buffer_of(values: Array) -> Any:
    return pa.py_buffer(np.ascontiguousarray(values).reshape(-1).view(np.uint8))


def _column(table: Any, name: str, field: Field) -> Column:
    data = _data(table, name, field)
    if not (field.null_rows or field.null_items):
        return data
    rows = items = None
    if field.null_rows:
        rows = values_of(_data(table, name + _NULL_ROWS, Field("bool")))
    if field.null_items:
        items = with_zeros(_data(table, name + _NULL_ITEMS, Field("bool", field.shape)))
    return Masked(data, rows, items)


def _data(table: Any, name: str, field: Field) -> Unmasked:
    array = _whole(table[name])
    if _is_number(field) or (field.dtype == TEXT and not field.shape):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if pa.types.is_fixed_size_binary(array.type):
        count, start = len(array) * math.prod(field.item_shape), array.offset * field.item_bytes
        values = np.frombuffer(array.buffers()[1] or b"", field.numpy_dtype, count, start)
        return values.reshape(len(array), *field.item_shape)
    if field.dtype == TEXT:
        values, offsets = array.flatten().to_numpy(zero_copy_only=False), array.offsets.to_numpy()
        offsets = offsets - offsets[0]
    else:
        values, offsets = _from_bytes(array, field.numpy_dtype)
    shape = field.item_shape
    if field.sparse:
        cells = _from_bytes(_whole(table[name + _CELLS]), Sparse.cell_dtype(shape))[0]
        return Sparse(values, cells, offsets, shape)
    if field.ragged:
        offsets = offsets // max(1, math.prod(shape))
        return Ragged(values.reshape(offsets[-1], *shape), offsets)
    return np.asarray(values.reshape(len(array), *shape))


def _whole(chunks: Any) -> Any:
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def _from_bytes(array: Any, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    _, offsets, content = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    values = np.frombuffer(content or b"", np.uint8)[ends[0] : ends[-1]].view(dtype)
    return values, (ends - ends[0]) // dtype.itemsize
