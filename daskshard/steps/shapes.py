"""Steps that rearrange the values within a row. Axes are a batch's: 0 is the rows."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Sparse,
    offsets_of,
    values_of,
    with_zeros,
)
from daskshard.core.declarations import Items, OneOrMore, declaration, tag
from daskshard.core.schema import ITEM_MARK, field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Changed, FieldStep, column_named, marks_of


class _Rearrangement(FieldStep):
    """A step that moves values, and their marks with them."""

    keeps_units = True

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        return {**batch, **{name: self.rearrange(batch[name]) for name in _moving(batch, self)}}

    @abstractmethod
    def rearrange(self, column: Column) -> Column: ...


def _moving(batch: Batch, step: FieldStep) -> list[str]:
    return [step.field, *[step.field + ITEM_MARK] * (ITEM_MARK in marks_of(batch, step.field))]


@declaration
class Transpose(_Rearrangement):
    """Reorder a field's axes, as `numpy.transpose` does a batch's: 0, the rows, stays first.

    Examples
    --------
    >>> Transpose("a", (0, 2, 1)).apply({"a": np.zeros((5, 2, 3))}, {})["a"].shape
    (5, 3, 2)
    """

    axes: Items[int]
    type: Literal["transpose"] = tag("transpose")

    def rearrange(self, column: Column) -> Column:
        field = field_of(column)
        fixed = (0, 1) if field.ragged else (0,)
        if (
            sorted(self.axes) != list(range(len(field.shape) + 1))
            or self.axes[: len(fixed)] != fixed
        ):
            raise UsageError(
                f"{self.field!r} is {field}, so its transpose must be an order of 0 to "
                f"{len(field.shape)} that starts with {', '.join(map(str, fixed))}, "
                f"not {list(self.axes)}."
            )
        inner = [axis - 1 for axis in self.axes[1:]]
        if isinstance(column, Ragged):
            return Ragged(column.values.transpose(inner), column.offsets)
        if not isinstance(column, Sparse):
            return column.transpose(self.axes)
        shape = tuple(column.shape[axis] for axis in inner)
        places = np.arange(math.prod(shape), dtype=column.cells.dtype).reshape(shape)
        moved = places.transpose(np.argsort(inner)).reshape(-1)
        return Sparse(column.values, moved.take(column.cells), column.offsets, shape)


@declaration
class Reshape(_Rearrangement):
    """Give each row another shape.

    Parameters
    ----------
    shape
        One row's shape, where one length may be -1. A ragged field's starts with -1.

    Examples
    --------
    >>> Reshape("a", (1, -1)).apply({"a": np.zeros((5, 2, 3))}, {})["a"].shape
    (5, 1, 6)
    """

    shape: Annotated[Items[int], OneOrMore]
    type: Literal["reshape"] = tag("reshape")

    def __post_init__(self) -> None:
        if self.shape.count(-1) > 1 or any(n < 1 and n != -1 for n in self.shape):
            raise UsageError(f"A shape has lengths above 0 and at most one -1: {list(self.shape)}.")

    def rearrange(self, column: Column) -> Column:
        field = field_of(column)
        size, given = math.prod(field.item_shape), abs(math.prod(self.shape))
        wrong = f"{self.field!r} is {field}, so its rows can't take the shape {list(self.shape)}."
        if isinstance(column, Ragged):
            if self.shape[:1] != (-1,):
                raise UsageError(f"{wrong} Start the shape with -1, for the ragged axis.")
            offsets, rest = np.divmod(column.offsets * size, given)
            if rest.any():
                raise DaskshardError(f"{wrong} Not every row has a multiple of {given} values.")
            return Ragged(column.values.reshape(offsets[-1], *self.shape[1:]), offsets)
        shape = tuple(size // given if length == -1 else length for length in self.shape)
        if math.prod(shape) != size:
            raise UsageError(f"{wrong} Give one that holds {size:,} values.")
        if isinstance(column, Sparse) and shape:
            return Sparse(column.values, column.cells, column.offsets, shape)
        return values_of(with_zeros(column)).reshape(len(column), *shape)


@declaration
class Select(_Rearrangement):
    """Keep some places along an axis, as `numpy.take` does.

    Parameters
    ----------
    indices
        A list, in the order wanted, or one number, which also removes the axis.
    axis
        Any but the rows and a ragged one.

    Examples
    --------
    >>> Select("a", [2, 0]).apply({"a": np.array([[10, 11, 12]])}, {})
    {'a': array([[12, 10]])}
    """

    indices: int | Annotated[Items[int], pydantic.Field(min_length=1)]
    axis: int = -1
    type: Literal["select"] = tag("select")

    def rearrange(self, column: Column) -> Column:
        axis = self.axis_of(column, self.axis, ragged=False)
        length = field_of(column).shape[axis - 1] or 0
        listed = (self.indices,) if isinstance(self.indices, int) else self.indices
        if outside := [index for index in listed if not -length <= index < length]:
            raise UsageError(
                f"{self.field!r} is {field_of(column)}, so axis {axis} has no index {outside[0]}. "
                f"Choose from 0 to {length - 1}."
            )
        if isinstance(column, Ragged):
            return Ragged(column.values.take(self.indices, axis - 1), column.offsets)
        if isinstance(column, Sparse):
            size = math.prod(column.shape)
            cells = np.asarray(np.arange(size).reshape(column.shape).take(self.indices, axis - 1))
            if cells.ndim and len({index % length for index in listed}) == len(listed):
                moved = np.full(size, -1)
                moved[cells.reshape(-1)] = np.arange(cells.size)
                kept = (moved := moved[column.cells]) >= 0
                new = moved[kept].astype(Sparse.cell_dtype(cells.shape))
                offsets = offsets_of(kept)[column.offsets]
                return Sparse(column.values[kept], new, offsets, cells.shape)
        return np.asarray(values_of(with_zeros(column)).take(self.indices, axis))


@declaration
class Trim(FieldStep):
    """Cut the padding off the end of each row (axis 1), which makes the field ragged.

    Parameters
    ----------
    length
        The field that holds each row's true length. Without it, trailing zeros are cut.

    Examples
    --------
    >>> Trim("a").apply({"a": np.array([[1, 0, 2, 0], [0, 0, 0, 0]])}, {})["a"].lengths
    array([3, 0])
    """

    length: str | None = None
    type: Literal["trim"] = tag("trim")
    keeps_units = True

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.field,) if self.length is None else (self.field, self.length)

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        self.axis_of(column_named(batch, self.field), 1)
        columns = {name: _ragged(batch[name]) for name in _moving(batch, self)}
        rows = columns[self.field]
        lengths = _unpadded(rows) if self.length is None else self._given(batch, self.length, rows)
        if np.array_equal(lengths, rows.lengths):
            return {**batch, **columns}
        offsets = offsets_of(lengths)
        items = np.repeat(rows.offsets[:-1] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return {**batch, **{n: Ragged(c.values[items], offsets) for n, c in columns.items()}}

    def _given(self, batch: Batch, name: str, rows: Ragged) -> Array:
        column = column_named(batch, name)
        field = field_of(column)
        if field.shape not in ((), (1,)) or field.numpy_dtype.kind not in "iuf":
            raise UsageError(f"trim needs one length a row, and {name!r} is {field}.")
        lengths = values_of(with_zeros(column)).reshape(len(column))
        fits = (lengths >= 0) & (lengths <= rows.lengths) & (lengths == np.floor(lengths))
        if not fits.all():
            raise DaskshardError(
                f"{name!r} is {lengths[~fits][0]} in a row where {self.field!r} has length "
                f"{rows.lengths[~fits][0]}. Correct it, or filter out such rows."
            )
        return lengths.astype(np.int64)


def _ragged(column: Column) -> Ragged:
    full = with_zeros(column)
    return full if isinstance(full, Ragged) else Ragged.from_dense(full)


def _unpadded(rows: Ragged) -> Array:
    """Each row's length up to its last item that isn't zero or empty text."""
    values = rows.values
    filled = (values != (b"" if values.dtype == object else 0)).any(tuple(range(1, values.ndim)))
    ends = np.append(0, np.flatnonzero(filled) + 1)
    last = ends[ends.searchsorted(rows.offsets[1:], "right") - 1]
    return np.asarray(np.maximum(last - rows.offsets[:-1], 0))
