"""HDF5's types as plain fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from daskshard.core.batch import Array, Column, Ragged, offsets_of
from daskshard.core.schema import DTYPES, TEXT, Field

Keys = tuple[str | int, ...]
NOT_A_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Unfit:
    """Why something in a file can't be a field. If `fatal`, it isn't left out unasked either."""

    cause: str
    fix: str = "Leave it out of the fields."
    fatal: bool = False


@dataclass(frozen=True)
class Leaf:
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
    def rows(self) -> int:
        return int(self.dataset.shape[-self.flipped])

    def column(self, stored: Array) -> tuple[Column, Array | None]:
        """The field's part of the dataset's rows, and which of its values are missing."""
        if self.field.ragged:
            return _ragged(stored, self.keys, self.field), None
        stored = pick(stored, self.keys)
        values = plain(self.decode(stored) if self.decode else stored)
        if self.missing is None:
            return values, None
        missing = self.missing(stored)
        filler = {"O": b"", "f": np.nan}.get(values.dtype.kind, values.dtype.type(0))
        return np.where(missing, np.array(filler, values.dtype), values), missing


def members(
    dtype: np.dtype[Any], shape: tuple[int | None, ...] = (), keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Field | Unfit]]:
    """The fields that rows of a type and shape make, each with the names that lead to it."""
    if dtype.subdtype:
        yield from members(dtype.base, shape + dtype.shape, keys)
    elif dtype.names:
        for name in dtype.names:
            yield from members(dtype[name], shape, (*keys, name))
    elif h5py.check_string_dtype(dtype) or dtype.kind == "V":
        yield keys, Field(TEXT, shape)
    elif (inner := h5py.check_vlen_dtype(dtype)) is not None:
        if shape:
            yield keys, Unfit("is ragged below its first level")
        else:
            yield from members(np.dtype(inner), (None,), keys)
    elif dtype.kind in "mM":
        yield keys, Field("int64", shape, dtype.name)
    elif dtype.name in DTYPES:
        yield keys, Field(dtype.name, shape, _enum_names(dtype))
    else:
        what = "references" if dtype.kind == "O" else dtype.name
        yield keys, Unfit(f"holds {what}, which no tensor can")


def _enum_names(dtype: np.dtype[Any]) -> str | None:
    """As the unit, the names reach the manifest, and files that number them otherwise differ."""
    numbers = h5py.check_enum_dtype(dtype) or {}
    pairs = (f"{name}={numbers[name]}" for name in sorted(numbers, key=numbers.__getitem__))
    return f"enum[{', '.join(pairs)}]" if numbers else None


def unfit_name(name: str) -> Unfit | None:
    if name.encode(errors="replace").decode() == name:
        return None
    return Unfit("has a name that isn't UTF-8", "Rename it, or name the other fields.", fatal=True)


def leaves(name: str, dataset: Any, flipped: bool = False) -> dict[str, Leaf | Unfit]:
    """The fields of a dataset of rows, by name."""
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        return {name: Unfit("has a type that NumPy lacks")}
    if unfit := unfit_name(name):
        return {name: unfit}
    if not dataset.shape:
        return {name: Unfit("is a single value or empty, with no rows")}
    found: dict[str, Leaf | Unfit] = {}
    for keys, field in members(dtype, dataset.shape[-2::-1] if flipped else dataset.shape[1:]):
        leaf = field if isinstance(field, Unfit) else Leaf(dataset, field, keys, flipped)
        if isinstance(leaf, Leaf) and leaf.field.unit and not leaf.field.unit.startswith("enum"):
            leaf = replace(leaf, missing=is_no_time)
        found[".".join((name, *keys))] = leaf
    return found


def is_no_time(values: Array) -> Array:
    return np.asarray(plain(values) == NOT_A_TIME)


def pick(values: Array, keys: Keys) -> Array:
    for key in keys:
        values = values[key] if isinstance(key, str) else values[:, key]
    return values


def plain(values: Array) -> Array:
    """Contiguous values in this machine's byte order, with text as bytes and times as int64."""
    kind = values.dtype.kind
    if kind in "SV":
        return values.astype(object)
    if kind in "OU":
        texts = (
            v.encode(errors="surrogateescape") if isinstance(v, str) else v for v in values.flat
        )
        return np.fromiter(texts, object, values.size).reshape(values.shape)
    if kind in "mM":
        return values.astype(np.int64)
    # By name, since h5py's dtypes carry notes that Arrow and pickles don't expect.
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
    return Ragged(plain(pick(np.concatenate(rows), keys)), offsets)
