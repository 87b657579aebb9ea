"""HDF5's types as fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np

from daskshard.core.batch import Array, Column, Ragged, offsets_of
from daskshard.core.schema import DTYPES, TEXT, Field
from daskshard.core.units import enum_unit, time_dtype
from daskshard.sources.convert import NOT_A_TIME, filler_of, text_as_bytes, with_mask

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Unreadable:
    """Why something in a file can't be a field. If `fatal`, it isn't left out unasked either."""

    cause: str
    fix: str = "Leave it out of the fields."
    fatal: bool = False


NO_ROWS = Unreadable("is a single value or empty, with no rows")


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
    """

    dataset: Any
    field: Field
    keys: Keys = ()
    flipped: bool = False
    decode: Callable[[Array], Array] | None = None
    missing: Callable[[Array], Array] | None = None

    @property
    def row_axis(self) -> int:
        return -1 if self.flipped else 0

    @property
    def rows(self) -> int:
        return int(self.dataset.shape[self.row_axis])

    def column(self, rows: Array) -> Column:
        """Return the field's part of the dataset's rows, with a mask if values can be missing."""
        if self.field.ragged:
            return _ragged(rows, self.keys, self.field)
        raw = pick(rows, self.keys)
        values = native(self.decode(raw) if self.decode else raw)
        if self.missing is None:
            return values
        missing = self.missing(raw)
        return with_mask(np.where(missing, filler_of(values.dtype), values), missing)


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
    elif dtype.name in DTYPES:
        numbers = h5py.check_enum_dtype(dtype)
        yield keys, Field(dtype.name, shape, enum_unit(numbers) if numbers else None)
    else:
        what = "references" if dtype.kind == "O" else dtype.name
        yield keys, Unreadable(f"holds {what}, which no tensor can")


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
            missing = None if time_dtype(field.unit) is None else is_no_time
            found[full_name] = StoredField(dataset, field, keys, flipped, missing=missing)
    return found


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
    return np.asarray(values, values.dtype.name, order="C").view(values.dtype.name)


def _ragged(stored: Array, keys: Keys, field: Field) -> Ragged:
    while stored.dtype.names:
        stored, keys = stored[str(keys[0])], keys[1:]
    inner = np.dtype(h5py.check_vlen_dtype(stored.dtype))
    rows = [row for row in stored if len(row)]
    if not inner.isnative and not inner.names:
        # h5py leaves the bytes of such rows as they were stored, whatever dtype it gives them.
        rows = [row.view(inner) for row in rows]
    offsets = offsets_of([len(row) for row in stored])
    if not rows:
        return Ragged(np.zeros((0, *field.item_shape), field.numpy_dtype), offsets)
    return Ragged(native(pick(np.concatenate(rows), keys)), offsets)
