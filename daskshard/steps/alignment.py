"""Laying columns of any kind side by side, value by value, and making a column of the result."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    null_rows_of,
    offsets_of,
    unmasked,
    values_of,
    with_masks,
    with_zeros,
)
from daskshard.core.missing import missing_values
from daskshard.core.schema import field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.arithmetic import Operand


class Aligned(NamedTuple):
    """An operand for each field, all of which broadcast to one `shape`.

    Attributes
    ----------
    offsets, null_rows
        Those of a ragged result, whose items lie along the first axis of `shape`.
    """

    operands: dict[str, Operand]
    shape: tuple[int, ...]
    offsets: Array | None = None
    null_rows: Array | None = None

    def column(self, values: Array, missing: Array | None) -> Column:
        """Return a result as rows, with the usual fillers where it is missing."""
        values = self._whole(values)
        if missing is not None:
            missing = self._whole(missing)
            filler = np.array(b"" if values.dtype == object else 0, values.dtype)
            values = np.where(missing, filler, values)
        if self.offsets is not None:
            items = None if missing is None else Ragged(missing, self.offsets)
            return with_masks(Ragged(values, self.offsets), self.null_rows, items)
        return (
            with_masks(values, missing) if values.ndim == 1 else with_masks(values, None, missing)
        )

    def _whole(self, values: Array) -> Array:
        return values if values.shape == self.shape else np.broadcast_to(values, self.shape).copy()


def align(columns: Batch, rows: int) -> Aligned:
    """Line columns up by their leading axes: each row's shape must be the start of the longest."""
    shapes = {name: _row_shape(column) for name, column in columns.items()}
    longest = max(shapes.values(), key=len, default=())
    for name, shape in shapes.items():
        if shape != longest[: len(shape)]:
            other = next(other for other in shapes if shapes[other] == longest)
            raise UsageError(
                f"{name!r} is {field_of(columns[name])} and {other!r} is "
                f"{field_of(columns[other])}, and neither shape is the start of the other. "
                "Reshape, Transpose or Pad one first."
            )
    item_shape = tuple(length for length in longest if length is not None)
    if None in longest:
        return _align_ragged(columns, item_shape)
    operands = {name: _operand(column, None, 1 + len(longest)) for name, column in columns.items()}
    return Aligned(operands, (rows, *item_shape))


def _row_shape(column: Column) -> tuple[int | None, ...]:
    return column.shape[1:] if isinstance(column, np.ndarray) else field_of(column).shape


def _operand(column: Column, items: Array | None, rank: int) -> Operand:
    """Return a column's values, or some `items` of them, with axes of length 1 up to a rank."""
    values, missing = values_of(with_zeros(column)), missing_values(column)
    if items is not None:
        values, missing = values[items], None if missing is None else missing[items]
    shape = values.shape + (1,) * (rank - values.ndim)
    return Operand(values.reshape(shape), None if missing is None else missing.reshape(shape))


def _align_ragged(columns: Batch, item_shape: tuple[int, ...]) -> Aligned:
    """A row that one ragged field lacks is missing in the result, whatever the others hold."""
    lengths = {
        name: data.lengths
        for name, column in columns.items()
        if isinstance(data := unmasked(column), Ragged)
    }
    masks = [mask for name in lengths if (mask := null_rows_of(columns[name])) is not None]
    null_rows = functools.reduce(np.logical_or, masks) if masks else None
    kept = lengths
    if null_rows is not None:
        kept = {name: np.where(null_rows, 0, own) for name, own in lengths.items()}
    first, shared = next(iter(kept.items()))
    operands = {}
    for name, column in columns.items():
        items = None
        if name not in kept:
            items = np.repeat(np.arange(len(shared)), shared)
        elif (unequal := kept[name] != shared).any():
            row = unequal.argmax()
            raise DaskshardError(
                f"a row's length is {shared[row]:,} in {first!r}, but {kept[name][row]:,} in "
                f"{name!r}. Combine only ragged fields of equal lengths."
            )
        elif null_rows is not None:
            items = np.repeat(~null_rows, lengths[name])
        operands[name] = _operand(column, items, 1 + len(item_shape))
    offsets = offsets_of(shared)
    return Aligned(operands, (int(offsets[-1]), *item_shape), offsets, null_rows)
