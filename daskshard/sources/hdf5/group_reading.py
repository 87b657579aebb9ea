"""The values of groups that are rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Ragged, offsets_of, values_of
from daskshard.core.schema import Field, Schema, cast_exactly
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.datasets import reads_in_place
from daskshard.sources.hdf5.group_members import Member, lacking, open_for_field, open_row
from daskshard.sources.hdf5.opening import reading
from daskshard.sources.hdf5.values import StoredField, in_type, masked, missing_in, native

_SMALL_BYTES = 8192


class _Found(NamedTuple):
    """A field's values in each row, or the member that has them, and any flags of missing ones."""

    values: dict[str, Member | Array]
    missing: dict[str, Array]


def read_groups(
    parent: Any, rows: Sequence[str], schema: Schema, defaults: dict[str, Any], decode: bool
) -> Batch:
    """Return the named groups as rows."""
    found: dict[str, _Found] = {name: _Found({}, {}) for name in schema}
    # Group by group, since HDF5's cache holds the headers of only some hundreds.
    for row in rows:
        with reading(row):
            group = open_row(parent, row)
        for name, field in schema.items():
            with reading(f"{row}/{name}".lstrip("/")):
                member, (values, missing) = open_for_field(group, name), found[name]
                if member is None and name not in defaults:
                    raise lacking(row, group, name)
                if member is None:
                    values[row] = _default(name, defaults[name], field)
                elif _is_direct(member, name, field, decode):
                    values[row] = _read_if_small(member)
                else:
                    values[row], missing[row] = _converted(member, name, field, decode)
    return {name: _column(name, field, *found.pop(name)) for name, field in schema.items()}


def _read_if_small(member: Member) -> Member | Array:
    """Return a member's values, unless they take more memory than it does while it is open."""
    if member.shape is None or math.prod(member.shape) * member.dtype.itemsize > _SMALL_BYTES:
        return member
    if (values := np.empty(member.shape, member.dtype)).size:
        member.read_into(values)
    return values


def _column(
    name: str, field: Field, found: dict[str, Member | Array], missing: dict[str, Array]
) -> Column:
    """Return one field. The values of members that are still open are read straight into place."""
    lengths = [item.shape[0] if field.ragged and item.shape else 1 for item in found.values()]
    offsets = offsets_of(lengths)
    column = np.empty((offsets[-1], *field.item_shape), field.numpy_dtype)
    flags = np.zeros(column.shape, bool) if field.null_rows or field.null_items else None
    for (row, item), start, stop in zip(found.items(), offsets, offsets[1:], strict=False):
        where: Any = slice(start, stop) if field.ragged else (start, ...)
        place = column[where]
        if item.shape != place.shape:
            raise DaskshardError(f"{name!r} of {row!r} has the shape {item.shape}, unlike {field}.")
        if isinstance(item, np.ndarray):
            place[...] = item
        elif place.size:
            with reading(f"{row}/{name}".lstrip("/")):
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
