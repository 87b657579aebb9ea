"""Bringing a user's values to the type that a build read them in, without changing any."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import (
    Array,
    Column,
    Ragged,
    Sparse,
    Unmasked,
    null_items_of,
    null_rows_of,
    sum_by_row,
    values_of,
    with_masks,
    with_zeros,
)
from daskshard.core.schema import TEXT, Field, blank, field_of
from daskshard.core.units import finer_unit
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError
from daskshard.inference.raw import Given
from daskshard.inference.saved import Classes
from daskshard.steps.columns import beyond_floats

_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}")


class Misfit(NamedTuple):
    """The rows that a field's type can't hold, and a sentence on the first, with its fix."""

    rows: Array
    cause: str


def typed(
    name: str, given: Given, field: Field, classes: Classes | None = None
) -> tuple[Column, Misfit | None]:
    """Return rows in an input field's type. Where that can't hold some, the column is wider."""
    column = given.column
    if not len(column):
        return blank(field), None
    if _fits_as_it_is(given, field) and not classes:
        return _stored(values_of(column), field), None
    data, null_rows, items = _in_shape(name, column, field)
    values, missing = values_of(data), _missing(data, null_rows, items)
    if classes and field.dtype != TEXT:
        values = _numbered(name, values, missing, classes)
    if values.dtype.kind == "f" and field.numpy_dtype.kind not in "fc":
        missing = missing | np.isnan(values)
    if missing.all():  # so there is nothing that could be of another type
        values = np.zeros(values.shape, field.numpy_dtype)
    elif given.unit and given.unit != field.unit:
        values = _in_unit(name, np.where(missing, 0, values), given.unit, field)
    values, inexact = _in_dtype(name, values, missing, field)
    data = Ragged(values, data.offsets) if isinstance(data, Ragged) else values
    masks = _masks(data, null_rows, missing, field)
    return with_masks(_stored(data, field), *masks), _misfit(name, data, inexact, masks, field)


def _fits_as_it_is(given: Given, field: Field) -> bool:
    column = given.column
    return (
        isinstance(column, np.ndarray)
        and (column.dtype, column.shape[1:]) == (field.numpy_dtype, field.shape)
        and given.unit in (None, field.unit)
        and not (field.null_rows or field.null_items)
    )


def _stored(data: Array | Ragged, field: Field) -> Unmasked:
    """Lay values out as a source does, since their order in memory decides that of a sum."""
    if not isinstance(data, np.ndarray):
        return Ragged(np.ascontiguousarray(data.values), data.offsets)
    return Sparse.from_dense(data) if field.sparse else np.ascontiguousarray(data)


def _in_shape(name: str, column: Column, field: Field) -> tuple[Array | Ragged, Array, Array]:
    """Return the data as dense or as ragged as the field, its null rows, and its null values."""
    data, null_rows, null_items = with_zeros(column), null_rows_of(column), null_items_of(column)
    null_rows = np.zeros(len(data), bool) if null_rows is None else null_rows
    values = values_of(data)
    items = np.zeros(values.shape, bool) if null_items is None else values_of(null_items)
    found = field_of(data).shape
    if isinstance(data, Ragged):
        if not len(values):  # empty rows don't show the shape of their items
            empty = (0, *(length or 0 for length in field.shape[1:]))
            values, items, found = values.reshape(empty), items.reshape(empty), (0, *empty[1:])
        else:
            found = (None, *found[1:])
        if field.ragged and found[1:] == field.shape[1:]:
            return Ragged(values, data.offsets), null_rows, items
        lengths = data.lengths[~null_rows]
        if field.shape and not field.ragged and found[1:] == field.shape[1:]:
            if (lengths == field.shape[0]).all():
                return _dense(values, null_rows, field), null_rows, _dense(items, null_rows, field)
            found = (int(lengths[lengths != field.shape[0]][0]), *found[1:])
    elif found == field.shape:
        return data, null_rows, items
    elif field.ragged and found and found[1:] == field.shape[1:]:
        offsets = np.concatenate([[0], np.cumsum(~null_rows * data.shape[1])]).astype(np.int64)
        values, items = (Ragged.from_dense(own[~null_rows]).values for own in (data, items))
        return Ragged(values, offsets), null_rows, items
    raise DaskshardError(
        f"{name!r} has rows of {_shape_text(found)}, where the dataset's input had "
        f"{_shape_text(field.shape)}. Give it in that shape, with the rows first."
    )


def _dense(values: Array, null_rows: Array, field: Field) -> Array:
    rows = np.zeros((len(null_rows), *field.item_shape), values.dtype)
    rows[~null_rows] = values.reshape(np.count_nonzero(~null_rows), *field.item_shape)
    return rows


def _shape_text(shape: tuple[int | None, ...]) -> str:
    lengths = ", ".join("ragged" if length is None else str(length) for length in shape)
    return f"the shape ({lengths})" if shape else "one value"


def _missing(data: Array | Ragged, null_rows: Array, items: Array) -> Array:
    """Return a flag for each value, also for the fillers of a dense row that is null."""
    if isinstance(data, Ragged):
        return items
    return np.asarray(items | null_rows.reshape(-1, *[1] * (items.ndim - 1)))


def _numbered(name: str, values: Array, missing: Array, classes: Classes) -> Array:
    """Return the numbers of classes, which may be given by their names."""
    numbers, ranks, present = classes.by_name, classes.only_numbers, values[~missing].tolist()
    if values.dtype != object:
        if strays := ranks and [own for own in present if own == own and own not in ranks]:
            label, number = classes.numbering[0]
            raise DaskshardError(
                f"{name!r} holds {strays[0]}, which is none of its numbers, such as {number} for "
                f"{label!r}. Give those, or the names as text."
            )
        return values
    found = {}
    for text in dict.fromkeys(present):
        label = text.decode(errors="replace")
        if classes.own_numbers and _WHOLE_NUMBER.fullmatch(label):
            found[text] = int(label)
        elif text in numbers:
            found[text] = numbers[text]
        else:
            known = [own for own, _ in classes.numbering]
            fix = suggestion(label, known) if known else "Give a whole number."
            raise DaskshardError(f"The dataset has no number for {label!r:.60} in {name!r}. {fix}")
    result = np.zeros(values.shape, np.int64)
    result[~missing] = [found[text] for text in present]
    return result


def _in_unit(name: str, counts: Array, unit: str, field: Field) -> Array:
    """Return times as counts of the field's unit, which must hold each exactly."""
    if finer_unit(unit, field.unit) is None:
        raise DaskshardError(
            f"{name!r} holds {unit}, where the dataset's input had {field}. Give it as that."
        )
    times = counts.view(unit)
    converted = times.astype(str(field.unit))
    if (lost := converted.astype(unit) != times).any():
        raise DaskshardError(
            f"{name!r} holds {times[lost][0]}, which {field.unit}, its type in the dataset's "
            "input, can't hold. Round it to that first."
        )
    return converted.view(np.int64)


def _in_dtype(name: str, values: Array, missing: Array, field: Field) -> tuple[Array, Array]:
    """Return values in the field's dtype or else in their own, and those that forbid the first."""
    dtype, kinds = field.numpy_dtype, {values.dtype.kind, field.numpy_dtype.kind}
    if len(kinds) > 1 and ("O" in kinds or values.dtype.kind == "c"):
        own = "text" if values.dtype == object else values.dtype.name
        expected = "text" if field.dtype == TEXT else replace(field, shape=())
        raise DaskshardError(
            f"{name!r} holds {own}, where the dataset's input had {expected}. Give it as that."
        )
    if missing.any():
        values = np.where(missing, np.array(b"", object) if "O" in kinds else False, values)
    inexact = np.zeros(values.shape, bool)
    if values.dtype != dtype:
        _refuse_rounded(name, values, dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(dtype)
            back = cast.real if values.dtype.kind != "c" else cast
            inexact = (back.astype(values.dtype) != values) & (values == values)
            if kinds == {"i", "u"}:
                inexact |= (cast < 0) != (values < 0)
        values = _kept(name, values, inexact, field) if inexact.any() else cast
    if values.dtype.kind == "f" and missing.any():
        values = np.where(missing, values.dtype.type(np.nan), values)
    return values, inexact


def _refuse_rounded(name: str, values: Array, dtype: np.dtype[np.generic]) -> None:
    """Refuse floats that may be rounded integers, as pandas gives a column with nulls."""
    if values.dtype.kind == "f" and dtype.kind in "iu":
        large = np.isfinite(values) & (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))
        if large.any():
            raise DaskshardError(
                f"{name!r} holds {values[large][0]} as {values.dtype}, which may have rounded it. "
                'Give integers: pandas keeps them with dtype_backend="numpy_nullable".'
            )


def _kept(name: str, values: Array, inexact: Array, field: Field) -> Array:
    """Return values that the field's dtype can't hold in a type that steps treat alike."""
    kind = field.numpy_dtype.kind
    is_lost = kind in "fc" and beyond_floats(values).size
    if is_lost or kind == "b" or field.unit:
        raise DaskshardError(_not_held(name, values[inexact][0], field))
    if kind in "fc":
        return values.astype(np.float64 if kind == "f" else np.complex128)
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _not_held(name: str, value: np.generic, field: Field) -> str:
    fix = "Correct it, or leave out that row."
    if field.numpy_dtype.kind in "fc":
        fix = f'If it may be rounded, give it as .astype("{field.dtype}").'
    return (
        f"{name!r} holds {value}, which {field.dtype}, its type in the dataset's input, can't "
        f"hold. {fix}"
    )


def _masks(
    data: Array | Ragged, null_rows: Array, missing: Array, field: Field
) -> tuple[Array | None, Array | Ragged | None]:
    """Return the masks that the field has, and any others that these rows need."""
    is_float = values_of(data).dtype.kind == "f"  # for which NaN stands in
    if not field.shape:
        return missing if field.null_rows or (missing.any() and not is_float) else None, None
    if isinstance(data, np.ndarray):
        if field.null_rows and not field.null_items and not is_float and data.size:
            null_rows = np.asarray(missing.reshape(len(data), -1).all(axis=1))
        missing = missing & ~null_rows.reshape(-1, *[1] * len(field.shape))
    has_items = field.null_items or (missing.any() and not is_float)
    items = missing if isinstance(data, np.ndarray) else Ragged(missing, data.offsets)
    return null_rows if field.null_rows or null_rows.any() else None, items if has_items else None


def _misfit(
    name: str,
    data: Array | Ragged,
    inexact: Array,
    masks: tuple[Array | None, Array | Ragged | None],
    field: Field,
) -> Misfit | None:
    expected = (field.null_rows, field.null_items)
    new = [mask for mask, has in zip(masks, expected, strict=True) if mask is not None and not has]
    if not (new or inexact.any()):
        return None
    rows = sum_by_row(data, inexact) > 0
    for mask in new:
        rows |= sum_by_row(mask, values_of(mask)) > 0
    if inexact.any():
        return Misfit(rows, _not_held(name, values_of(data)[inexact][0], field))
    return Misfit(
        rows,
        f"{name!r} has a missing value, and had none in the dataset's input. Fill it in, or leave "
        "out that row.",
    )
