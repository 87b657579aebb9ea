"""Rows in memory: a batch maps each field's name to a column, rows first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = "slice | Array"

_MANY_ROWS, _CACHED_BYTES = 2**12, 2**22

_LONG_ROW = 256  # items, from which a slice for each row beats an index for each item


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Return where each of consecutive runs starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _select(offsets: Array, rows: Rows) -> tuple[Callable[[Array], Array], Array]:
    """Return a function that takes the items of some rows, and those rows' new offsets."""
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(len(offsets) - 1)
        items = slice(offsets[start], offsets[stop])
        return itemgetter(items), offsets[start : stop + 1] - offsets[start]
    starts, stops = offsets[:-1][rows], offsets[1:][rows]
    chosen = offsets_of(lengths := stops - starts)
    if chosen[-1] > _LONG_ROW * len(lengths):
        runs = list(map(slice, starts.tolist(), stops.tolist()))
        return lambda values: np.concatenate([values[run] for run in runs]), chosen
    return itemgetter(np.repeat(starts - chosen[:-1], lengths) + np.arange(chosen[-1])), chosen


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of unequal length: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def from_dense(cls, rows: Array) -> Ragged:
        count, length, *inner = rows.shape
        offsets = np.arange(count + 1, dtype=np.int64) * length
        return cls(rows.reshape(count * length, *inner), offsets)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Rows) -> Ragged:
        items_of, offsets = _select(self.offsets, rows)
        return Ragged(items_of(self.values), offsets)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Rows of one `shape` that are mostly zero.

    Row `i` holds `values[offsets[i]:offsets[i + 1]]` in the flat `cells` of the same range, in
    any order, and zero elsewhere.
    """

    values: Array
    cells: Array
    offsets: Array
    shape: tuple[int, ...]

    @staticmethod
    def cell_dtype(shape: Sequence[int]) -> np.dtype[Any]:
        """Return the narrowest dtype that numbers the cells of a row."""
        return np.dtype(np.uint16 if math.prod(shape) <= 2**16 else np.uint32)

    @classmethod
    def from_dense(cls, rows: Array) -> Sparse:
        shape = rows.shape[1:]
        size, flat = math.prod(shape), rows.reshape(-1)
        places = np.flatnonzero(flat != 0)
        offsets = np.searchsorted(places, np.arange(len(rows) + 1) * size).astype(np.int64)
        return cls(flat[places], (places % size).astype(cls.cell_dtype(shape)), offsets, shape)

    def places(self) -> Array:
        """Return each value's index in the flattened dense rows."""
        starts = np.arange(len(self)) * math.prod(self.shape)
        places = np.repeat(starts, np.diff(self.offsets))
        places += self.cells
        return places

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Rows) -> Sparse:
        items_of, offsets = _select(self.offsets, rows)
        return Sparse(items_of(self.values), items_of(self.cells), offsets, self.shape)


Unmasked: TypeAlias = "Array | Ragged | Sparse"


@dataclass(frozen=True, eq=False)
class Masked:
    """A column with missing values. In their places, `data` holds 0, empty text or NaN.

    Attributes
    ----------
    null_rows
        Whether each row is missing as a whole. A missing ragged row is empty.
    null_items
        Whether each value within the rows is missing, laid out like `data` with its zeros.
    """

    data: Unmasked
    null_rows: Array | None = None
    null_items: Array | Ragged | None = None

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: Rows) -> Masked:
        return Masked(
            self.data[rows],
            None if self.null_rows is None else self.null_rows[rows],
            None if self.null_items is None else self.null_items[rows],
        )


Column: TypeAlias = "Unmasked | Masked"
Batch: TypeAlias = "dict[str, Column]"


def unmasked(column: Column) -> Unmasked:
    """Return the column's data, with fillers where values are missing."""
    return column.data if isinstance(column, Masked) else column


def null_rows_of(column: Column) -> Array | None:
    """Return the column's mask of missing rows, or None if it has none."""
    return column.null_rows if isinstance(column, Masked) else None


def null_items_of(column: Column) -> Array | Ragged | None:
    """Return the column's mask of missing values within rows, or None if it has none."""
    return column.null_items if isinstance(column, Masked) else None


def with_masks(
    data: Unmasked, null_rows: Array | None = None, null_items: Array | Ragged | None = None
) -> Column:
    """Return data as a column, which is `Masked` only if there is a mask."""
    if null_rows is None and null_items is None:
        return data
    return Masked(data, null_rows, null_items)


def with_data(column: Column, data: Unmasked) -> Column:
    """Return the column's masks around other data of the same shape."""
    return with_masks(data, null_rows_of(column), null_items_of(column))


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take(batch: Batch, rows: Rows) -> Batch:
    """Return some rows of a batch, by a slice, a mask or their numbers."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
        return batch
    if isinstance(rows, slice) or len(rows) < _MANY_ROWS or not batch:
        return {name: column[rows] for name, column in batch.items()}
    # This checks the numbers, so that no column has to.
    numbers = np.arange(row_count(batch))[rows]
    return {name: _many_rows(column, numbers) for name, column in batch.items()}


def _many_rows(column: Column, numbers: Array) -> Column:
    if not (isinstance(column, np.ndarray) and column.flags.c_contiguous):
        return column[numbers]
    if column.nbytes <= _CACHED_BYTES and 2 * len(numbers) > len(column):
        column = column.copy()  # which brings it into the cache far sooner than random reads do
    return column.take(numbers, axis=0, mode="wrap")


def portions(rows: int, most: int | None) -> list[slice]:
    """Cut rows into parts of at most so many, if that is given. No rows make one empty part."""
    size = most or max(rows, 1)
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def concat(columns: Sequence[Any]) -> Column:
    """Join columns of one kind, row after row."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if isinstance(first, np.ndarray):
        return np.concatenate(columns)
    if isinstance(first, Masked):
        parts = zip(*((c.data, c.null_rows, c.null_items) for c in columns), strict=True)
        joined: list[Any] = [None if part[0] is None else concat(part) for part in parts]
        return Masked(*joined)
    values = np.concatenate([column.values for column in columns])
    offsets = offsets_of(np.concatenate([np.diff(column.offsets) for column in columns]))
    if isinstance(first, Ragged):
        return Ragged(values, offsets)
    cells = np.concatenate([column.cells for column in columns])
    return Sparse(values, cells, offsets, first.shape)


def values_of(column: Column) -> Array:
    """Return the stored values: all of them, but for a sparse column's zeros."""
    data = unmasked(column)
    return data if isinstance(data, np.ndarray) else data.values


def unstored_zeros(column: Column) -> int:
    """Return how many zeros the column has besides its stored values."""
    data = unmasked(column)
    return len(data) * math.prod(data.shape) - data.values.size if isinstance(data, Sparse) else 0


@overload
def with_values(column: Unmasked, values: Array) -> Unmasked: ...
@overload
def with_values(column: Masked, values: Array) -> Masked: ...
def with_values(column: Column, values: Array) -> Column:
    """Return the same rows, with any masks, around other stored values."""
    if isinstance(column, Masked):
        return replace(column, data=with_values(column.data, values))
    return values if isinstance(column, np.ndarray) else replace(column, values=values)


def with_zeros(column: Column) -> Array | Ragged:
    """Return the column's data with all its values stored, and without any masks."""
    column = unmasked(column)
    if not isinstance(column, Sparse):
        return column
    rows = np.zeros((len(column), *column.shape), column.values.dtype)
    rows.reshape(-1)[column.places()] = column.values
    return rows


def sum_by_row(column: Column, amounts: Array) -> Array:
    """Add up, for each row, whole numbers or flags that are laid out like the stored values."""
    column = unmasked(column)
    per_item = amounts.sum(axis=tuple(range(1, amounts.ndim)), dtype=np.int64)
    if isinstance(column, np.ndarray):
        return np.asarray(per_item)
    return np.diff(offsets_of(per_item)[column.offsets])


def row_bytes(batch: Batch) -> Array:
    """Return the size of each row's values with its zeros written out, and without its masks."""
    sizes = np.zeros(row_count(batch), np.int64)
    for column in map(unmasked, batch.values()):
        values = values_of(column)
        if values.dtype == object:
            lengths = np.fromiter(map(len, values.flat), np.int64, values.size)
            sizes += sum_by_row(column, lengths.reshape(values.shape) + 2)
        elif isinstance(column, Sparse):
            sizes += values.itemsize * math.prod(column.shape)
        else:
            items = column.lengths if isinstance(column, Ragged) else 1
            sizes += items * values.itemsize * math.prod(values.shape[1:])
    return sizes
