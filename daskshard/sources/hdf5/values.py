"""HDF5's types as fields."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np

from daskshard.core.batch import (
    Array,
    Column,
    Masked,
    Ragged,
    offsets_of,
    unmasked,
    values_of,
    with_values,
)
from daskshard.core.schema import DTYPES, TEXT, Field, cast_exactly
from daskshard.core.units import enum_unit, time_dtype
from daskshard.errors import DaskshardError
from daskshard.sources.convert import NOT_A_TIME, filler_of, in_finer_unit, text_as_bytes, with_mask

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Unreadable:
    """Why something in a file can't be a field. If `fatal`, it isn't left out unasked either."""

    cause: str
    fix: str = "Leave it out of the fields."
    fatal: bool = False


NO_ROWS = Unreadable(
    "is a single value or empty, with no rows",
    'Leave it out of the fields. If each file is one row, read them as HDF5Groups(groups="/"), or '
    "{type: hdf5_groups, groups: /} in a job file.",
)


@dataclass(frozen=True)
class StoredField:
    """A field, and where in a dataset it lies.

    Attributes
    ----------
    keys
        Lead from the dataset's rows to the field: names of members, and numbers of columns.
    flipped
        Whether rows lie along the last axis, and the axes are reversed.
    decode
        Gives the values that the stored ones stand for.
    missing
        Tells which stored values stand for none.
    rather_float
        Whether these integers become floats, with NaN for missing ones, if that rounds none.
    """

    dataset: Any
    field: Field
    keys: Keys = ()
    flipped: bool = False
    decode: Callable[[Array], Array] | None = None
    missing: Callable[[Array], Array] | None = None
    rather_float: bool = False

    @property
    def row_axis(self) -> int:
        return -1 if self.flipped else 0

    @property
    def rows(self) -> int:
        return int(self.dataset.shape[self.row_axis])

    def column(self, rows: Array) -> Column:
        """Return the field's part of the dataset's rows, with a mask if values can be missing."""
        ragged = _ragged(rows, self.keys) if self.field.ragged else None
        raw = pick(rows, self.keys) if ragged is None else ragged.values
        values = native(self.decode(raw) if self.decode else raw)
        if (missing := self.missing(raw) if self.missing else None) is not None:
            values = np.where(missing, filler_of(values.dtype), values)
        data = values if ragged is None else Ragged(values, ragged.offsets)
        return data if missing is None else masked(data, missing)


Candidate: TypeAlias = "StoredField | Unreadable"


def type_fields(
    dtype: np.dtype[Any], shape: tuple[int | None, ...] = (), keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Field | Unreadable]]:
    """Yield the fields that rows of a type and shape make, each after the names that lead to it."""
    if dtype.subdtype:
        yield from type_fields(dtype.base, shape + dtype.shape, keys)
    elif dtype.names:
        for name in dtype.names:
            yield from type_fields(dtype[name], shape, (*keys, name))
    elif h5py.check_string_dtype(dtype) or dtype.kind == "V":
        yield keys, Field(TEXT, shape)
    elif (inner := h5py.check_vlen_dtype(dtype)) is not None:
        if shape:
            yield keys, Unreadable("is ragged below its first level")
        else:
            yield from type_fields(np.dtype(inner), (None,), keys)
    elif dtype.kind in "mM":
        yield keys, Field("int64", shape, dtype.name)
    elif (name := _name_of(dtype)) in DTYPES:
        numbers = h5py.check_enum_dtype(dtype)
        yield keys, Field(name, shape, enum_unit(numbers) if numbers else None)
    else:
        what = "references" if dtype.kind == "O" else dtype.name
        yield keys, Unreadable(f"holds {what}, which a field can't hold")


@functools.lru_cache(maxsize=256)
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy spells out anew each time, in Python


def name_problem(name: str) -> Unreadable | None:
    """Return why no field can have this name, or None if one can."""
    if name.encode(errors="replace").decode() == name:
        return None
    fix = "Rename it, or name the other fields."
    return Unreadable("has a name that isn't UTF-8", fix, fatal=True)


def dataset_fields(name: str, dataset: Any, flipped: bool = False) -> dict[str, Candidate]:
    """Return the fields of a dataset of rows, by name."""
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        return {name: Unreadable("has a type that NumPy lacks")}
    if problem := name_problem(name):
        return {name: problem}
    if not dataset.shape:
        return {name: NO_ROWS}
    row_shape = dataset.shape[-2::-1] if flipped else dataset.shape[1:]
    found: dict[str, Candidate] = {}
    for keys, field in type_fields(dtype, row_shape):
        full_name = ".".join((name, *keys))
        if isinstance(field, Unreadable):
            found[full_name] = field
        else:
            found[full_name] = stored_field(dataset, field, keys, flipped)
    return found


def stored_field(dataset: Any, field: Field, keys: Keys, flipped: bool = False) -> StoredField:
    """Return a field as its type alone describes it."""
    missing = None if time_dtype(field.unit) is None else is_no_time
    return StoredField(dataset, field, keys, flipped, missing=missing)


def value_dtype(dtype: np.dtype[Any], keys: Keys) -> np.dtype[Any]:
    """Return the stored type of single values in the member that `keys` lead to."""
    if not h5py.check_string_dtype(dtype := dtype.base) and h5py.check_vlen_dtype(dtype):
        return value_dtype(np.dtype(h5py.check_vlen_dtype(dtype)), keys)
    return value_dtype(dtype[str(keys[0])], keys[1:]) if keys else dtype


def masked(data: Array | Ragged, missing: Array) -> Masked:
    """Return a column with a flag for each of its values."""
    if isinstance(data, Ragged):
        return Masked(data, null_items=Ragged(missing, data.offsets))
    return with_mask(data, missing)


def missing_in(column: Column) -> Array:
    """Return the flags that `masked` was given, or a single False for any other column."""
    if not isinstance(column, Masked):
        return np.zeros((), bool)
    flags = column.null_items if column.null_rows is None else column.null_rows
    return flags.values if isinstance(flags, Ragged) else np.asarray(flags)


def in_type(name: str, column: Column, own: Field, shared: Field) -> Column:
    """Return times in the unit that all inputs share, and masked integers as its floats, if so."""
    values = values_of(column)
    if own.unit != shared.unit and time_dtype(own.unit) is not None:
        return with_values(column, in_finer_unit(name, values, str(own.unit), str(shared.unit)))
    if isinstance(column, Masked) and values.dtype.kind in "iu" and shared.numpy_dtype.kind == "f":
        floats = cast_exactly(name, values, shared)
        floats[missing_in(column)] = np.nan
        return with_values(unmasked(column), floats)
    if values.dtype.kind == "i" and shared.numpy_dtype.kind == "u" and (values < 0).any():
        raise DaskshardError(
            f"{name!r} holds {values.min()}, but is {shared.dtype} elsewhere in the input. "
            "Save it as one type everywhere."
        )
    return column


def is_no_time(values: Array) -> Array:
    return np.asarray(native(values) == NOT_A_TIME)


def pick(values: Array, keys: Keys) -> Array:
    """Return the member or column of some rows that `keys` lead to."""
    for key in keys:
        values = values[key] if isinstance(key, str) else values[:, key]
    return values


def native(values: Array) -> Array:
    """Return contiguous values in this machine's byte order, text as bytes and times as int64."""
    if values.dtype.kind in "SVOU":
        return text_as_bytes(values)
    if values.dtype.kind in "mM":
        return values.astype(np.int64)
    # By name, since h5py's dtypes carry metadata that Arrow and pickles don't expect.
    return np.asarray(values, name := _name_of(values.dtype), order="C").view(name)


def _ragged(stored: Array, keys: Keys) -> Ragged:
    """Return rows of variable length, with their values as they are stored."""
    while stored.dtype.names:
        stored, keys = stored[str(keys[0])], keys[1:]
    inner = np.dtype(h5py.check_vlen_dtype(stored.dtype))
    rows = [row for row in stored if len(row)]
    if not inner.isnative and not inner.names:
        # h5py leaves the bytes of such rows as they were stored, whatever dtype it gives them.
        rows = [row.view(inner) for row in rows]
    offsets = offsets_of([len(row) for row in stored])
    if not rows:
        rows = [np.zeros(0, inner)]
    return Ragged(pick(np.concatenate(rows), keys), offsets)
