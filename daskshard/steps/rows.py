"""Steps that compute from all the values of a row. Axes are a batch's: 0 is the rows."""

from __future__ import annotations

import math
from abc import abstractmethod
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
    Unmasked,
    null_rows_of,
    unmasked,
    values_of,
    with_masks,
    with_values,
    with_zeros,
)
from daskshard.core.declarations import Items, OneOrMore, declaration, tag
from daskshard.core.missing import missing_values
from daskshard.core.schema import field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier, FieldStep, ValueStep, no_way_back
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named, with_field
from daskshard.steps.fields import Name


@declaration
class Derivation(FieldStep):
    """A step whose result is a new quantity, in the field's place or `into` a new one."""

    _: KW_ONLY
    into: Name | None = None
    rescales = False

    @property
    def target(self) -> str:
        return self.into or self.field

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        data, null_rows = self.derive(batch, changed), null_rows_of(batch[self.field])
        if self.target == self.field:
            return {**batch, self.field: with_masks(data, null_rows)}
        # A new field needs the mask only if it is ragged: a missing row has no place for NaN.
        column = with_masks(data, null_rows) if isinstance(data, Ragged) else data
        return with_field(batch, self.target, column)

    @abstractmethod
    def derive(self, batch: Batch, changed: Changed) -> Unmasked:
        """Return the new quantity."""

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        if earlier.rescaled(self.field):
            raise no_way_back(name, f"{self.type} made it from scaled values of {self.field!r}")
        return values


@declaration
class Reduce(Derivation):
    """Take a statistic over some axes of each row, in float64. Missing values are left out.

    Parameters
    ----------
    statistic
        ``mean``, ``min``, ``max``, ``sum``, or ``nonzero_share``, the share of the values that is
        not zero. Where there is no value, the sum is 0 and the others are NaN.
    axes
        The axes to reduce. By default, all axes of a row.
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

    def derive(self, batch: Batch, changed: Changed) -> Unmasked:
        column = self.operand(batch, changed)
        every = _row_axes(column)
        axes = tuple(sorted({self.axis_of(column, axis) for axis in self.axes or every}))
        if axes != every:
            column = with_zeros(column)
        if self.statistic not in ("min", "max"):
            return self._add_up(column, axes)
        values = values_of(column)
        floats = values if values.dtype.kind == "f" else values.astype(np.float64)
        extreme = np.fmin if self.statistic == "min" else np.fmax
        return _extreme(extreme, with_values(column, floats), axes)

    def _add_up(self, column: Unmasked, axes: tuple[int, ...]) -> Unmasked:
        """Return the sum, the mean or the non-zero share of the values that are present."""
        values = values_of(column)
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
                return total
            most = math.prod(values.shape[axis] for axis in axes) if dense else 2**63
            flags = with_values(column, present.view(np.uint8))
            counts = values_of(_fold(np.add, flags, axes, 0, np.min_scalar_type(most)))
            result = values_of(total) / (counts + _zeros(column))
        # 0 / 0 sets NaN's sign bit on some processors only.
        return with_values(total, np.where(np.isnan(result), np.nan, result))


@declaration
class ArgMax(Derivation):
    """Take the index of the greatest value along an axis, as int64: one-hot rows become labels.

    Missing values are passed over. Of equal ones the first is taken, and the tie is counted.

    Parameters
    ----------
    axis
        The axis to work along. It can't be 0, the rows, or a ragged axis.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> ArgMax("a").apply({"a": np.array([[0, 0, 1], [1, 0, 0]])}, {})
    {'a': array([2, 0])}
    """

    axis: int = -1
    type: Literal["arg_max"] = tag("arg_max")

    def derive(self, batch: Batch, changed: Changed) -> Unmasked:
        column = with_zeros(column_named(batch, self.field))
        axis = _stored_axis(column, self.axis_of(column, self.axis, ragged=False))
        values, missing = self.numbers(column), missing_values(batch[self.field])
        present = values == values if missing is None else ~missing
        if not present.any(axis).all():
            raise DaskshardError(
                f"{self.field!r} has a row of missing values only, of which none is the greatest. "
                "Fill them, or filter out such rows."
            )
        least = values.min(initial=0, where=present)
        maximum = values.max(axis, keepdims=True, initial=least, where=present)
        greatest = present & (values == maximum)
        ties = greatest.sum(axis) > 1
        count(changed, Change(ChangeKind.TIED, self.field), ties)
        return with_values(column, greatest.argmax(axis).astype(np.int64))


@declaration
class Gradient(Derivation):
    """Take `numpy.gradient` along an axis, with unit spacing, in float64.

    Parameters
    ----------
    axis
        The axis to work along. It can't be 0, the rows, or a ragged axis.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> Gradient("a").apply({"a": np.array([[1, 2, 5]])}, {})
    {'a': array([[1., 2., 3.]])}
    """

    axis: int = -1
    type: Literal["gradient"] = tag("gradient")
    keeps_value_count = True

    def derive(self, batch: Batch, changed: Changed) -> Unmasked:
        column = with_zeros(self.operand(batch, changed))
        axis = _stored_axis(column, self.axis_of(column, self.axis, ragged=False))
        values = np.asarray(values_of(column), np.float64)
        if values.shape[axis] < 2:
            raise DaskshardError(
                f"{self.field!r} is {field_of(column)}, and a gradient needs two values along "
                f"axis {self.axis}. Choose another axis."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            return with_values(column, np.gradient(values, axis=axis))


@declaration
class AxisLength(Derivation):
    """Take the length of an axis in each row, as int64.

    Parameters
    ----------
    axis
        The axis to measure. It can't be 0, the rows.
    into
        A new field for the result. Without it, the field is replaced.

    Examples
    --------
    >>> AxisLength("a", 1, into="height").apply({"a": np.zeros((2, 7, 3))}, {})["height"]
    array([7, 7])
    """

    axis: int
    type: Literal["axis_length"] = tag("axis_length")

    def derive(self, batch: Batch, changed: Changed) -> Unmasked:
        column = unmasked(column_named(batch, self.field))
        axis = self.axis_of(column, self.axis)
        if isinstance(column, Ragged) and axis == 1:
            return column.lengths
        return np.full(len(column), field_of(column).shape[axis - 1], np.int64)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return values  # no scaling changes a length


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

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        if not (axes := _row_axes(column)):
            raise UsageError(
                f"{self.field!r} has one value a row, so scale_rows would erase it. "
                "Use scale_min_max or scale_by_maximum."
            )
        if self.by == "range":
            column = with_zeros(column)
        values = self.numbers(column).astype(np.float64)
        infinite = np.isinf(values)
        finite_values = np.where(infinite, np.nan, values) if infinite.any() else values
        finite = with_values(column, finite_values)
        high = values_of(_extreme(np.fmax, finite, axes))
        if self.by == "range":
            low = np.nan_to_num(values_of(_extreme(np.fmin, finite, axes)))
            values -= _for_row_values(column, low)
            high = high - low
        values /= _for_row_values(column, np.where(high > 0, high, 1.0))
        return with_values(column, values)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        raise no_way_back(name, "scale_rows gave each row a scale of its own, which isn't stored")


def _stored_axis(column: Unmasked, axis: int) -> int:
    """Return an axis as the stored values have it: in a ragged column, the first two are one."""
    return axis - 1 if isinstance(column, Ragged) else axis


def _row_axes(column: Column) -> tuple[int, ...]:
    return tuple(range(1, len(field_of(column).shape) + 1))


def _for_row_values(column: Unmasked, by_row: Array) -> Array:
    """Return a number for each row, ready to broadcast against the stored values."""
    if not isinstance(column, np.ndarray):
        by_row = np.repeat(by_row, np.diff(column.offsets))
    return by_row.reshape(-1, *[1] * (values_of(column).ndim - 1))


def _zeros(column: Column) -> Array | int:
    """Return how many zeros each row has besides its stored values."""
    return math.prod(column.shape) - np.diff(column.offsets) if isinstance(column, Sparse) else 0


def _extreme(function: np.ufunc, column: Unmasked, axes: tuple[int, ...]) -> Unmasked:
    """Return `fmin` or `fmax` over some axes, with a sparse column's zeros, in float64."""
    found = _fold(function, column, axes, np.nan, values_of(column).dtype)
    values = function(values_of(found).astype(np.float64), np.where(_zeros(column), 0.0, np.nan))
    return with_values(found, values + 0.0)  # of 0.0 and -0.0, either may win


def _fold(
    function: np.ufunc, column: Unmasked, axes: tuple[int, ...], empty: float, dtype: Any
) -> Unmasked:
    """Reduce the stored values over some axes; a sparse column's, over all of a row's."""
    if isinstance(column, np.ndarray):
        return np.asarray(function.reduce(column, axes, dtype, initial=empty))
    inner = tuple(axis - 1 for axis in axes if axis > 1) if isinstance(column, Ragged) else ()
    items = function.reduce(column.values, inner, dtype, initial=empty)
    if isinstance(column, Ragged) and 1 not in axes:
        return Ragged(items, column.offsets)
    rows = np.full((len(column), *items.shape[1:]), empty, dtype)
    filled = np.diff(column.offsets) > 0
    rows[filled] = function.reduceat(items, column.offsets[:-1][filled])
    return rows
