"""Steps that compute from all the values of a row. Axes are a batch's: 0 is the rows."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Sparse,
    values_of,
    with_values,
    with_zeros,
)
from daskshard.core.declarations import Items, OneOrMore, declaration, tag
from daskshard.core.schema import ITEM_MARK, ROW_MARK, field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import (
    Changed,
    FieldStep,
    ValueStep,
    column_named,
    count,
    marks_of,
    missing_values,
    with_field,
)
from daskshard.steps.fields import Name


@declaration
class Derivation(FieldStep):
    """A step whose result is a new quantity, in the field's place or `into` a new one."""

    _: KW_ONLY
    into: Name | None = None

    @property
    def target(self) -> str:
        return self.into or self.field

    def store(self, batch: Batch, column: Column) -> Batch:
        marks = marks_of(batch, self.field)
        if self.target != self.field:
            keep = ROW_MARK in marks and isinstance(column, Ragged)  # it has no place for NaN
            return with_field(
                batch, self.target, column, {ROW_MARK: marks[ROW_MARK]} if keep else {}
            )
        stale = self.field + ITEM_MARK if ITEM_MARK in marks else None
        return {name: old for name, old in batch.items() if name != stale} | {self.field: column}


@declaration
class Reduce(Derivation):
    """One statistic over some axes of each row, in float64. Missing values are left out.

    Parameters
    ----------
    statistic
        ``mean``, ``min``, ``max``, ``sum``, or ``nonzero_share``, the share of the values that is
        not zero. Where there is no value, the sum is 0 and the others are NaN.
    axes
        The axes that go; by default, all of a row's.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> Reduce("a", "mean").apply({"a": np.array([[1, np.nan, 2]])}, {})
    {'a': array([1.5])}
    """

    statistic: Literal["mean", "min", "max", "sum", "nonzero_share"]
    axes: Annotated[Items[int], OneOrMore, pydantic.Field(min_length=1)] | None = None
    type: Literal["reduce"] = tag("reduce")

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        column = self.operand(batch, changed)
        every = _row_axes(column)
        axes = tuple(sorted({self.axis_of(column, axis) for axis in self.axes or every}))
        if axes != every:
            column = with_zeros(column)
        values = values_of(column)
        if self.statistic in ("min", "max"):
            extreme = np.fmin if self.statistic == "min" else np.fmax
            floats = values if values.dtype.kind == "f" else values.astype(np.float64)
            return self.store(batch, _extreme(extreme, with_values(column, floats), axes))
        # NumPy adds along the innermost axis in blocks, and widening as it goes would make those
        # depend on the neighbouring rows. Along other axes it adds in order, and needs no copy.
        dense = isinstance(column, np.ndarray)
        outer = dense and math.prod(values.shape[max(axes, default=0) + 1 :]) > 1
        values = np.ascontiguousarray(values, None if outer else np.float64)
        present = values == values
        if self.statistic == "nonzero_share":
            values = ((values != 0) & present).astype(np.float64)
        elif not present.all():
            values = np.where(present, values, values.dtype.type(0))
        with np.errstate(over="ignore", invalid="ignore"):
            total = _fold(np.add, with_values(column, values), axes, 0, np.float64)
            if self.statistic == "sum":
                return self.store(batch, total)
            most = math.prod(values.shape[axis] for axis in axes) if dense else 2**63
            flags = with_values(column, present.view(np.uint8))
            counts = values_of(_fold(np.add, flags, axes, 0, np.min_scalar_type(most)))
            result = values_of(total) / (counts + _zeros(column))
        # 0 / 0 sets NaN's sign bit on some processors only.
        return self.store(batch, with_values(total, np.where(np.isnan(result), np.nan, result)))


@declaration
class ArgMax(Derivation):
    """The index of the greatest value along an axis, as int64: one-hot rows become labels.

    Missing values are passed over. Of equal ones the first is taken, and the tie is counted.

    Parameters
    ----------
    axis
        Any but the rows and a ragged one.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> ArgMax("a").apply({"a": np.array([[0, 0, 1], [1, 0, 0]])}, {})
    {'a': array([2, 0])}
    """

    axis: int = -1
    type: Literal["arg_max"] = tag("arg_max")

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        column = with_zeros(column_named(batch, self.field))
        axis = self.axis_of(column, self.axis, ragged=False) - isinstance(column, Ragged)
        values, missing = self.numbers(column), missing_values(batch, self.field)
        present = values == values if missing is None else ~missing
        if not present.any(axis).all():
            raise DaskshardError(
                f"{self.field!r} has a row of missing values only, of which none is the greatest. "
                "Fill them, or filter out such rows."
            )
        least = values.min(initial=0, where=present)
        greatest = present & (
            values == values.max(axis, keepdims=True, initial=least, where=present)
        )
        ties = greatest.sum(axis) > 1
        count(changed, f"ties for the greatest of {self.field} given to the first", ties)
        return self.store(batch, with_values(column, greatest.argmax(axis).astype(np.int64)))


@declaration
class Gradient(Derivation):
    """`numpy.gradient` along an axis, with unit spacing, in float64.

    Parameters
    ----------
    axis
        Any but the rows and a ragged one.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> Gradient("a").apply({"a": np.array([[1, 2, 5]])}, {})
    {'a': array([[1., 2., 3.]])}
    """

    axis: int = -1
    type: Literal["gradient"] = tag("gradient")

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        column = with_zeros(self.operand(batch, changed))
        axis = self.axis_of(column, self.axis, ragged=False) - isinstance(column, Ragged)
        values = np.asarray(values_of(column), np.float64)
        if values.shape[axis] < 2:
            raise DaskshardError(
                f"{self.field!r} is {field_of(column)}, and a gradient needs two values along "
                f"axis {self.axis}. Choose another axis."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            return self.store(batch, with_values(column, np.gradient(values, axis=axis)))


@declaration
class AxisLength(Derivation):
    """The length of an axis in each row, as int64.

    Parameters
    ----------
    axis
        Any but the rows.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> AxisLength("a", 1, into="height").apply({"a": np.zeros((2, 7, 3))}, {})["height"]
    array([7, 7])
    """

    axis: int
    type: Literal["axis_length"] = tag("axis_length")

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        column = column_named(batch, self.field)
        axis = self.axis_of(column, self.axis)
        if isinstance(column, Ragged) and axis == 1:
            return self.store(batch, column.lengths)
        return self.store(batch, np.full(len(column), field_of(column).shape[axis - 1], np.int64))


@declaration
class ScaleRows(ValueStep):
    """Scale each row by its own finite extremes, in float64. NaN stays.

    Parameters
    ----------
    by
        ``maximum`` divides by the row's greatest value. A row with none above 0 stays as it is.
        ``range`` brings the row to 0..1. A constant row becomes zeros.

    Examples
    --------
    >>> ScaleRows("a", "range").apply({"a": np.array([[2, 3, 6], [5, 5, 5]])}, {})
    {'a': array([[0.  , 0.25, 1.  ],
           [0.  , 0.  , 0.  ]])}
    """

    by: Literal["maximum", "range"] = "maximum"
    type: Literal["scale_rows"] = tag("scale_rows")

    def transform(self, column: Column, changed: Changed) -> Column:
        if not (axes := _row_axes(column)):
            raise UsageError(
                f"{self.field!r} has one value a row, so scale_rows would erase it. "
                "Use scale_min_max or scale_by_maximum."
            )
        if self.by == "range":
            column = with_zeros(column)
        values = self.numbers(column).astype(np.float64)
        infinite = np.isinf(values)
        finite = with_values(
            column, np.where(infinite, np.nan, values) if infinite.any() else values
        )
        high = values_of(_extreme(np.fmax, finite, axes))
        if self.by == "range":
            low = np.nan_to_num(values_of(_extreme(np.fmin, finite, axes)))
            values -= _for_values(column, low)
            high = high - low
        values /= _for_values(column, np.where(high > 0, high, 1.0))
        return with_values(column, values)


def _row_axes(column: Column) -> tuple[int, ...]:
    return tuple(range(1, len(field_of(column).shape) + 1))


def _for_values(column: Column, by_row: Array) -> Array:
    """A number for each row, ready to broadcast against the stored values."""
    if not isinstance(column, np.ndarray):
        by_row = np.repeat(by_row, np.diff(column.offsets))
    return by_row.reshape(-1, *[1] * (values_of(column).ndim - 1))


def _zeros(column: Column) -> Array | int:
    """How many zeros each row has besides its stored values."""
    return math.prod(column.shape) - np.diff(column.offsets) if isinstance(column, Sparse) else 0


def _extreme(function: np.ufunc, column: Column, axes: tuple[int, ...]) -> Column:
    found = _fold(function, column, axes, np.nan, values_of(column).dtype)
    values = function(values_of(found).astype(np.float64), np.where(_zeros(column), 0.0, np.nan))
    return with_values(found, values + 0.0)  # of 0.0 and -0.0, either may win


def _fold(
    function: np.ufunc, column: Column, axes: tuple[int, ...], empty: float, dtype: Any
) -> Column:
    """Reduce the stored values over some axes; a sparse column's, over all of a row's."""
    if isinstance(column, np.ndarray):
        return np.asarray(function.reduce(column, axes, dtype, initial=empty))
    inner = tuple(axis - 1 for axis in axes if axis > 1) if isinstance(column, Ragged) else ()
    items = function.reduce(column.values, inner, dtype, initial=empty)
    if isinstance(column, Ragged) and 1 not in axes:
        return Ragged(items, column.offsets)
    rows, filled = (
        np.full((len(column), *items.shape[1:]), empty, dtype),
        np.diff(column.offsets) > 0,
    )
    rows[filled] = function.reduceat(items, column.offsets[:-1][filled])
    return rows
