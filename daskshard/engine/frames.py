"""Batches as narrow Arrow tables and pandas frames, without copies.

A field is one column: of numbers if it has one number a row, and otherwise of each row's bytes.
That holds dense, ragged and sparse rows alike, and Dask and Arrow slice, join and reorder it
without knowing which.
"""

from __future__ import annotations

import contextlib
import math
import secrets
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.core.batch import Array, Batch, Column, Ragged, Sparse, values_of
from daskshard.core.schema import TEXT, Field, Schema, empty_batch, field_of


@contextlib.contextmanager
def graph_options() -> Iterator[None]:
    """Keep Dask from turning our columns into strings, and from joining our partitions."""
    with dask.config.set({"dataframe.convert-string": False, "optimization.tune.active": False}):
        yield


class _Tasks(UserList[Any]):
    """A list with a name, which spares Dask the hashing of all its items."""

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__(items)
        self.name = secrets.token_hex(16)

    def __dask_tokenize__(self) -> str:
        return self.name


def from_tasks(
    read: Callable[[Any, Any], pd.DataFrame],
    tasks: Sequence[Any],
    shared: Any,
    schema: Schema,
    *,
    label: str,
    divisions: list[int] | None = None,
) -> Any:
    """A Dask dataframe with the partition `read(task, shared)` for each task."""
    return dd.from_map(
        read,
        _Tasks(tasks),
        args=[shared],
        meta=to_frame(to_table(empty_batch(schema))),
        divisions=divisions,
        label=label,
        enforce_metadata=False,
    )


def _cells_name(name: str) -> str:
    return f"{name}\0cells"


def _is_number(field: Field) -> bool:
    return not (field.shape or field.sparse) and (
        field.numpy_dtype.kind in "iu" or field.dtype in ("float32", "float64")
    )


def to_table(batch: Batch) -> Any:
    arrays = {}
    for name, column in batch.items():
        field, values = field_of(column), values_of(column)
        items = np.arange(len(column) + 1) if isinstance(column, np.ndarray) else column.offsets
        offsets = items * math.prod(values.shape[1:])
        if _is_number(field):
            arrays[name] = pa.array(values)
        elif field.dtype == TEXT:
            texts = pa.array(values.reshape(-1), pa.large_binary())
            arrays[name] = pa.LargeListArray.from_arrays(offsets, texts) if field.shape else texts
        else:
            arrays[name] = _as_bytes(values, offsets)
        if isinstance(column, Sparse):
            arrays[_cells_name(name)] = _as_bytes(column.cells, offsets)
    return pa.table(arrays)


def _as_bytes(values: Array, offsets: Array) -> Any:
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_table(table: Any, schema: Schema) -> Batch:
    if not table.num_rows:
        return empty_batch(schema)
    return {name: _column(table, name, field) for name, field in schema.items()}


def _column(table: Any, name: str, field: Field) -> Column:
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
        cells = _from_bytes(_whole(table[_cells_name(name)]), Sparse.cell_dtype(shape))[0]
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


def to_frame(table: Any, start: int = 0) -> pd.DataFrame:
    """A frame whose index counts rows from `start`."""
    columns = map(pd.arrays.ArrowExtensionArray, table.columns)
    index = pd.RangeIndex(start, start + table.num_rows)
    return pd.DataFrame(dict(zip(table.column_names, columns, strict=True)), index, copy=False)


def to_batch(frame: pd.DataFrame, schema: Schema) -> Batch:
    table = pa.table({name: column.array.__arrow_array__() for name, column in frame.items()})
    return from_table(table, schema)
