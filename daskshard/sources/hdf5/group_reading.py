"""The values of groups that are rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Ragged, offsets_of, values_of
from daskshard.core.schema import Field, Schema, cast_exactly
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.datasets import reads_in_place
from daskshard.sources.hdf5.group_members import Member, lacking, open_for_field, open_row
from daskshard.sources.hdf5.opening import reading
from daskshard.sources.hdf5.values import StoredField, in_type, masked, missing_in, native


def read_groups(
    parent: Any, rows: Sequence[str], schema: Schema, defaults: dict[str, Any], decode: bool
) -> Batch:
    """Return the named groups as rows."""
    groups = {}
    for row in rows:
        with reading(row):
            groups[row] = open_row(parent, row)
    return {
        name: _read_field(groups, name, field, defaults, decode) for name, field in schema.items()
    }


def _read_field(
    groups: dict[str, Any], name: str, field: Field, defaults: dict[str, Any], decode: bool
) -> Column:
    """Return one field. Where types agree, each group's values are read straight into place."""
    found: dict[str, Member | Array] = {}
    missing: dict[str, Array] = {}
    for row, group in groups.items():
        with reading(f"{row}/{name}".lstrip("/")):
            member = open_for_field(group, name)
            if member is None and name not in defaults:
                raise lacking(row, group, name)
            if member is None:
                found[row] = _default(name, defaults[name], field)
            elif _is_direct(member, name, field, decode):
                found[row] = member
            else:
                found[row], missing[row] = _converted(member, name, field, decode)
    lengths = [item.shape[0] if field.ragged and item.shape else 1 for item in found.values()]
    offsets = offsets_of(lengths)
    column = np.empty((offsets[-1], *field.item_shape), field.numpy_dtype)
    flags = np.zeros(column.shape, bool) if field.null_rows or field.null_items else None
    for (row, item), start, stop in zip(found.items(), offsets, offsets[1:], strict=False):
        where: Any = slice(start, stop) if field.ragged else (start, ...)
        place = column[where]
        if item.shape != place.shape:
            raise DaskshardError(f"{name!r} of {row!r} has the shape {item.shape}, unlike {field}.")
        with reading(f"{row}/{name}".lstrip("/")):
            if isinstance(item, np.ndarray):
                place[...] = item
            elif place.size:
                item.read_into(place)
        if flags is not None and row in missing:
            flags[where] = missing[row]
    data = Ragged(column, offsets) if field.ragged else column
    return data if flags is None else masked(data, flags)


def _is_direct(member: Member, name: str, field: Field, decode: bool) -> bool:
    """Tell whether a member holds the field's own type of numbers, all of which stay."""
    if member.dtype != field.numpy_dtype or member.dtype.kind not in "iuf":
        return False
    if field.unit or field.null_rows or field.null_items:
        return False
    if member.dataset is None:
        return True
    if decode and _stored(member, name, decode).decode:
        return False
    return reads_in_place(member.name, member.dataset)


def _stored(member: Member, name: str, decode: bool) -> StoredField:
    stored = member.fields(decode)[name]
    if not isinstance(stored, StoredField):
        raise DaskshardError(f"{name!r} {stored.cause}. {stored.fix}")
    return stored


def _converted(member: Member, name: str, field: Field, decode: bool) -> tuple[Array, Array]:
    """Return a member's values in the field's type, and which of them are missing."""
    stored = _stored(member, name, decode)
    column = in_type(name, stored.column(member.values()[np.newaxis]), stored.field, field)
    values, missing = cast_exactly(name, values_of(column), field), missing_in(column)
    return values[0, ...], missing[0, ...] if missing.shape else missing


def _default(name: str, value: Any, field: Field) -> Array:
    """Return a default as one row of the field, which must hold it exactly."""
    if value == ():
        return np.zeros((0, *field.item_shape), field.numpy_dtype)
    given = native(np.asarray(value))
    with np.errstate(invalid="ignore"):
        held = given.astype(field.numpy_dtype)
    if field.shape or (field.numpy_dtype.kind in "iub" and held != given):
        raise DaskshardError(f"{name!r} is {field}, which can't hold its default {value!r}.")
    return held
