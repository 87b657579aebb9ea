"""Steps that rearrange the values within a row. Axes are a batch's: 0 is the rows."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Sparse,
    Unmasked,
    null_items_of,
    null_rows_of,
    offsets_of,
    unmasked,
    values_of,
    with_data,
    with_masks,
    with_zeros,
)
from daskshard.core.declarations import Items, OneOrMore, declaration, tag
from daskshard.core.missing import complete_rows
from daskshard.core.schema import field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier, FieldStep, known_field
from daskshard.steps.changes import Changed
from daskshard.steps.columns import column_named


class _Rearrangement(FieldStep):
    """A step that moves values within their rows, and the mask of missing ones with them."""

    keeps_units = True
    moves_values = True
    rescales = False

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        if earlier.rescaled(name):
            return self.restore_in_old_places(values, earlier)
        return earlier.restore(name, values)

    @abstractmethod
    def restore_in_old_places(self, values: Array, earlier: Earlier) -> Array:
        """Put values where they were, since scales go by channel; restore and move them again."""


class _FixedRearrangement(_Rearrangement):
    """A rearrangement that follows from a field's shape alone, whatever its values."""

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        return {**batch, self.field: _moved(column_named(batch, self.field), self.rearrange)}

    @abstractmethod
    def rearrange(self, column: Unmasked) -> Unmasked:
        """Return a field's data, or its mask of items, with the values in their new places."""


def _moved(column: Column, move: Callable[[Unmasked], Unmasked]) -> Column:
    """Move a column's values, and its mask of items alike."""
    data, null_items = move(unmasked(column)), null_items_of(column)
    if null_items is not None:
        null_items = with_zeros(move(null_items))
    return with_masks(data, null_rows_of(column), null_items)


@declaration
class Transpose(_FixedRearrangement):
    """Reorder a field's axes, as `numpy.transpose` does a batch's: 0, the rows, stays first.

    Examples
    --------
    >>> Transpose("a", (0, 2, 1)).apply({"a": np.zeros((5, 2, 3))}, {})["a"].shape
    (5, 3, 2)
    """

    axes: Items[int]
    type: Literal["transpose"] = tag("transpose")
    keeps_value_count = True

    def rearrange(self, column: Unmasked) -> Unmasked:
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

    def restore_in_old_places(self, values: Array, earlier: Earlier) -> Array:
        if values.ndim != len(self.axes):
            raise UsageError(
                f"{self.field!r} has {len(self.axes)} axes with the rows, so it can't be restored "
                f"from the shape {values.shape}. Give values in the shape that a loader gives it."
            )
        as_it_was = values.transpose(np.argsort(self.axes).tolist())
        return earlier.restore(self.field, as_it_was).transpose(self.axes)


@declaration
class Reshape(_FixedRearrangement):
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
    keeps_value_count = True

    def __post_init__(self) -> None:
        if self.shape.count(-1) > 1 or any(n < 1 and n != -1 for n in self.shape):
            raise UsageError(f"A shape has lengths above 0 and at most one -1: {list(self.shape)}.")

    def rearrange(self, column: Unmasked) -> Unmasked:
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

    def restore_in_old_places(self, values: Array, earlier: Earlier) -> Array:
        field, rows = known_field(self.field, earlier), len(values)
        if not field.ragged:
            as_it_was = values.reshape(rows, *field.item_shape)
            return earlier.restore(self.field, as_it_was).reshape(values.shape)
        # Ragged rows come padded to any length, so they are padded further, to whole items.
        row_size, item_size = math.prod(values.shape[1:]), math.prod(field.item_shape)
        flat = np.pad(values.reshape(rows, row_size), ((0, 0), (0, -row_size % item_size)))
        as_it_was = flat.reshape(rows, flat.shape[1] // item_size, *field.item_shape)
        restored = earlier.restore(self.field, as_it_was).reshape(flat.shape)
        return restored[:, :row_size].reshape(values.shape)


@declaration
class Select(_FixedRearrangement):
    """Keep some places along an axis, as `numpy.take` does.

    Parameters
    ----------
    indices
        A list, in the order wanted, or one number, which also removes the axis.
    axis
        The axis to choose along. It can't be 0, the rows, or a ragged axis.

    Examples
    --------
    >>> Select("a", [2, 0]).apply({"a": np.array([[10, 11, 12]])}, {})
    {'a': array([[12, 10]])}
    """

    indices: int | Annotated[Items[int], pydantic.Field(min_length=1)]
    axis: int = -1
    type: Literal["select"] = tag("select")

    def rearrange(self, column: Unmasked) -> Unmasked:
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
            every_cell = np.arange(math.prod(column.shape)).reshape(column.shape)
            cells = np.asarray(every_cell.take(self.indices, axis - 1))
            repeats = len({index % length for index in listed}) < len(listed)
            if cells.ndim and not repeats:
                return _only_cells(column, cells)
        return np.asarray(values_of(with_zeros(column)).take(self.indices, axis))

    def restore_in_old_places(self, values: Array, earlier: Earlier) -> Array:
        field = known_field(self.field, earlier)
        leading = values.shape[:2] if field.ragged else values.shape[:1]
        as_it_was = np.zeros((*leading, *field.item_shape))
        axis = self.axis % as_it_was.ndim
        as_it_was[(slice(None),) * axis + (np.array(self.indices),)] = values
        return np.asarray(earlier.restore(self.field, as_it_was).take(self.indices, axis))


def _only_cells(column: Sparse, cells: Array) -> Sparse:
    """Return rows in the shape of `cells`, which lists different cells of the old rows."""
    new_cell = np.full(math.prod(column.shape), -1)
    new_cell[cells.reshape(-1)] = np.arange(cells.size)
    moved = new_cell[column.cells]
    kept = moved >= 0
    kept_cells = moved[kept].astype(Sparse.cell_dtype(cells.shape))
    return Sparse(column.values[kept], kept_cells, offsets_of(kept)[column.offsets], cells.shape)


@declaration
class Trim(_Rearrangement):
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

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.field,) if self.length is None else (self.field, self.length)

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        column = column_named(batch, self.field)
        self.axis_of(column, 1)
        rows = _ragged(column)
        lengths = _unpadded(rows) if self.length is None else self._given(batch, self.length, rows)
        column = with_data(column, rows)
        if np.array_equal(lengths, rows.lengths):
            return {**batch, self.field: _moved(column, _ragged)}
        offsets = offsets_of(lengths)
        items = np.repeat(rows.offsets[:-1] - offsets[:-1], lengths) + np.arange(offsets[-1])
        trimmed = _moved(column, lambda data: Ragged(_ragged(data).values[items], offsets))
        return {**batch, self.field: trimmed}

    def restore_in_old_places(self, values: Array, earlier: Earlier) -> Array:
        padding = [(0, 0)] * values.ndim
        if field := earlier.field(self.field):
            padding[1] = (0, max((field.shape[0] or 0) - values.shape[1], 0))
        return earlier.restore(self.field, np.pad(values, padding))[:, : values.shape[1]]

    def _given(self, batch: Batch, name: str, rows: Ragged) -> Array:
        """Return the lengths in a field, which must fit the rows."""
        column = column_named(batch, name)
        field = field_of(column)
        if field.shape not in ((), (1,)) or field.numpy_dtype.kind not in "iuf":
            raise UsageError(
                f"A trim step needs one length a row, and {name!r} is {field}. Choose another "
                "field."
            )
        lengths = values_of(with_zeros(column)).reshape(len(column))
        fits = (lengths >= 0) & (lengths <= rows.lengths) & (lengths == np.floor(lengths))
        if not fits.all():
            raise DaskshardError(
                f"{name!r} is {lengths[~fits][0]} in a row where {self.field!r} has length "
                f"{rows.lengths[~fits][0]}. Correct it, or filter out such rows."
            )
        if not (known := complete_rows(column)).all():
            has_values = (_unpadded(rows) > 0) & ~known
            if (null_rows := null_rows_of(batch[self.field])) is not None:
                has_values &= ~null_rows
            if has_values.any():
                raise DaskshardError(
                    f"{name!r} is missing in a row where {self.field!r} has values, so trim can't "
                    "tell how many are real. Fill it in, or filter out such rows."
                )
        return lengths.astype(np.int64)


def _ragged(column: Column) -> Ragged:
    full = with_zeros(column)
    return full if isinstance(full, Ragged) else Ragged.from_dense(full)


def _unpadded(rows: Ragged) -> Array:
    """Return each row's length up to its last item that isn't zero or empty text."""
    values = rows.values
    filled = (values != (b"" if values.dtype == object else 0)).any(tuple(range(1, values.ndim)))
    ends = np.append(0, np.flatnonzero(filled) + 1)
    last = ends[ends.searchsorted(rows.offsets[1:], "right") - 1]
    return np.asarray(np.maximum(last - rows.offsets[:-1], 0))
