"""Many parquet columns as one tensor a row, decoded a few columns at a time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from daskshard.core.batch import Column, Sparse
from daskshard.core.declarations import Count, Items, declaration
from daskshard.core.schema import Field
from daskshard.errors import DaskshardError, UsageError

_BLOCK_BYTES = 2**20  # of decoded columns at a time: they are searched while still in the cache
_MOST_COLUMNS = 2**22
_NUMBER_BITS = 33  # of a sort key, for a value's own number; its row takes the rest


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
            raise UsageError(
                f"A range of columns must start with its lower number, and a tensor can have at "
                f"most {_MOST_COLUMNS:,} columns."
            )
        if self.shape is not None and math.prod(self.shape) != sum(counts):
            raise UsageError(f"{sum(counts):,} columns don't fill the shape {self.shape}.")

    def names(self) -> list[str]:
        """Return the name of every column, in order."""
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
        return _sparse((column for block in blocks for column in block.columns), rows, field)
    dense, done = np.empty((rows, len(names)), field.numpy_dtype), 0
    for block in blocks:
        values = block.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        dense[:, done : done + block.num_columns] = values
        done += block.num_columns
    return dense.reshape(rows, *field.item_shape)


def _blocks(
    read: Callable[[Sequence[str]], Any], names: Sequence[str], rows: int, dtype: np.dtype[Any]
) -> Iterator[Any]:
    """Yield Arrow batches of a few columns each, in order and of one type."""
    type = pa.from_numpy_dtype(dtype)
    step = max(8, _BLOCK_BYTES // (rows * dtype.itemsize))
    for first in range(0, len(names), step):
        chosen = list(names[first : first + step])
        table = read(chosen)
        if table.schema.names != chosen:
            table = table.select(chosen)
        if table.schema.types != [type] * len(chosen):
            table = pa.table([_as_floats(table, n, type) for n in range(len(chosen))], chosen)
        batch, *more = table.to_batches()
        yield table.combine_chunks().to_batches()[0] if more else batch


def _as_floats(table: Any, number: int, type: Any) -> Any:
    try:
        return table.column(number).cast(type)
    except pa.ArrowInvalid:
        raise DaskshardError(
            f"{table.field(number).name!r} holds integers past 2^53, which a Tensor's floats may "
            "round. Read it as a field of its own."
        ) from None


def _sparse(columns: Iterator[Any], rows: int, field: Field) -> Sparse:
    """Find each column's non-zero values where Arrow put them, and then order them by row."""
    values, places = [np.empty(0, field.numpy_dtype)], [np.empty(0, np.int64)]
    counts = []
    for column in columns:
        dense = column.to_numpy(zero_copy_only=False)  # a copy only to turn nulls into NaN
        (found,) = (dense != 0).nonzero()
        counts.append(len(found))
        if len(found):
            values.append(dense.take(found))
            places.append(found)
    cells = np.arange(len(counts), dtype=Sparse.cell_dtype(field.item_shape)).repeat(counts)
    # A value's row above its own number: sorting these is quicker than `argsort` of the rows.
    order = np.concatenate(places, dtype=np.int64)
    del places
    order <<= _NUMBER_BITS
    order |= np.arange(len(order))
    order.sort()
    offsets = order.searchsorted(np.arange(rows + 1) << _NUMBER_BITS).astype(np.int64)
    order &= 2**_NUMBER_BITS - 1
    return Sparse(np.concatenate(values).take(order), cells.take(order), offsets, field.item_shape)
