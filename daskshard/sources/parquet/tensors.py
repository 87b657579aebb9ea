"""Many parquet columns as one tensor a row, decoded a few columns at a time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from daskshard.batch import Array, Column, Sparse
from daskshard.declarations import Count, Items, declaration
from daskshard.errors import UsageError
from daskshard.schema import Field

_BLOCK_BYTES = 2**20  # of decoded columns at a time: they are searched while still in the cache
_MOST_COLUMNS = 2**22
_NUMBER_BITS = 33


@declaration
class Tensor:
    """Columns of numbers that together make one field of floats. Nulls become NaN.

    Parameters
    ----------
    columns
        Names, in C order. A pair ``(first, last)`` stands for the columns named by those numbers
        and all between.
    shape
        The shape of a row; by default, flat.
    sparse
        Hold only the non-zero values in memory. It pays where over two thirds are zero.
    numbered
        How many columns with a number for a name every file must have.

    Examples
    --------
    >>> Tensor([(0, 3), "8", "9"], shape=(2, 3)).names()
    ['0', '1', '2', '3', '8', '9']
    """

    columns: Annotated[Items[str | tuple[int, int]], pydantic.Field(min_length=1)]
    shape: tuple[Count, ...] | None = None
    sparse: bool = dataclasses.field(default=False, kw_only=True)
    numbered: Count | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        counts = [
            1 if isinstance(entry, str) else entry[1] - entry[0] + 1 for entry in self.columns
        ]
        if min(counts) < 1 or sum(counts) > _MOST_COLUMNS:
            raise UsageError(f"Ranges must rise, and name at most {_MOST_COLUMNS:,} columns.")
        if self.shape is not None and math.prod(self.shape) != sum(counts):
            raise UsageError(f"{sum(counts):,} columns don't fill the shape {self.shape}.")

    def names(self) -> list[str]:
        return [
            str(name)
            for entry in self.columns
            for name in ([entry] if isinstance(entry, str) else range(entry[0], entry[1] + 1))
        ]


def read_tensor(
    read: Callable[[Sequence[str]], Any], names: Sequence[str], rows: int, field: Field
) -> Column:
    """Fold columns into a field; `read` gives a table of the named ones."""
    blocks = _blocks(read, names, rows, field.numpy_dtype)
    if field.sparse:
        return _sparse(blocks, rows, field.item_shape)
    dense = np.empty((rows, len(names)), field.numpy_dtype)
    for first, block in blocks:
        dense[:, first : first + len(block)] = block.T
    return dense.reshape(rows, *field.item_shape)


def _blocks(
    read: Callable[[Sequence[str]], Any], names: Sequence[str], rows: int, dtype: np.dtype[Any]
) -> Iterator[tuple[int, Array]]:
    """The number of a first column, and that and the next few as (columns, rows)."""
    type = pa.from_numpy_dtype(dtype)
    step = max(8, _BLOCK_BYTES // (rows * dtype.itemsize))
    for first in range(0, len(names), step):
        chosen = list(names[first : first + step])
        table = read(chosen)
        if table.schema.names != chosen:
            table = table.select(chosen)
        if table.schema.types != [type] * len(chosen):
            table = table.cast(pa.schema([(name, type) for name in chosen]))
        batch, *more = table.to_batches()
        if more:
            (batch,) = table.combine_chunks().to_batches()
        yield first, batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T


def _sparse(blocks: Iterator[tuple[int, Array]], rows: int, shape: tuple[int, ...]) -> Sparse:
    cell_dtype = Sparse.cell_dtype(shape)
    values, cells, keys, count = [], [], [], 0
    for first, block in blocks:
        flat = block.reshape(-1)
        places = np.flatnonzero(flat != 0)
        values.append(flat.take(places))
        column = places // rows
        cells.append((column + first).astype(cell_dtype))
        # Its row above its own number: sorting these is twice as fast as `argsort` of the rows.
        numbers = np.arange(count, count := count + len(places))
        keys.append((places - column * rows) << _NUMBER_BITS | numbers)
    order = np.concatenate(keys)
    order.sort()
    offsets = order.searchsorted(np.arange(rows + 1) << _NUMBER_BITS).astype(np.int64)
    order &= 2**_NUMBER_BITS - 1
    return Sparse(
        np.concatenate(values).take(order), np.concatenate(cells).take(order), offsets, shape
    )
