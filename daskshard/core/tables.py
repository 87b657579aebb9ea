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
from daskshard.core.schema import TEXT, Field, Schema, empty_batch, field_of

# Endings for the names of those further columns. No field of a user's has one.
_CELLS, _NULL_ROWS, _NULL_ITEMS = "\0cells", "\0null rows", "\0null items"


def to_table(batch: Batch) -> Any:
    """Return a table of the batch's rows, which `from_table` turns back."""
    arrays: dict[str, Any] = {}
    for name, column in batch.items():
        if isinstance(column, Masked):
            arrays |= _arrays(name, column.data)
            if column.null_rows is not None:
                arrays |= _arrays(name + _NULL_ROWS, column.null_rows)
            if column.null_items is not None:
                arrays |= _arrays(name + _NULL_ITEMS, column.null_items)
        else:
            arrays |= _arrays(name, column)
    return pa.table(arrays)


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
    return pa.table({name: columns[name] for name in names})


def _is_number(field: Field) -> bool:
    return not (field.shape or field.sparse) and (
        field.numpy_dtype.kind in "iu" or field.dtype in ("float32", "float64")
    )


def _arrays(name: str, column: Unmasked) -> dict[str, Any]:
    field, values = field_of(column), values_of(column)
    if _is_number(field):
        return {name: pa.array(values)}
    items = np.arange(len(column) + 1) if isinstance(column, np.ndarray) else column.offsets
    offsets = items * math.prod(values.shape[1:])
    if field.dtype == TEXT:
        texts = pa.array(values.reshape(-1), pa.large_binary())
        return {name: pa.LargeListArray.from_arrays(offsets, texts) if field.shape else texts}
    if isinstance(column, Sparse):
        return {name: _as_bytes(values, offsets), name + _CELLS: _as_bytes(column.cells, offsets)}
    return {name: _as_bytes(values, offsets)}


def _as_bytes(values: Array, offsets: Array) -> Any:
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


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
