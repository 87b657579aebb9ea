"""The NumPy type that a stored type is read into, where h5py's own would give other values.

h5py reads a float that NumPy lacks, such as bfloat16, as the next wider one. In a compound it
leaves that at its stored offset, where it overlaps its neighbour. It can't read a bitfield that
leaves some of its bits unused at all, and that is how PyTables 3.12 stores booleans.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5t

from daskshard.core.batch import Array
from daskshard.core.schema import DTYPES

_LEAST_EXPONENT_BITS = 5  # with fewer, formats differ on whether the largest exponent is infinity


class StoredType:
    """A type in a file, and how it is read. Each of these is worked out once."""

    def __init__(self, id: Any) -> None:
        self.id = id

    @staticmethod
    def of(member: Any) -> StoredType:
        """Return the type of a low-level dataset or attribute. Equal types of numbers are one."""
        stored = member.get_type()
        if stored.get_class() in (h5t.INTEGER, h5t.FLOAT):
            return _type_of_numbers(stored.encode())
        return StoredType(stored)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return memory_dtype(self.id)

    @cached_property
    def plain_numbers(self) -> str | None:
        """The name of a field's `dtype`, if these are integers or floats that one can hold."""
        is_number = self.id.get_class() in (h5t.INTEGER, h5t.FLOAT)
        return self.dtype.name if is_number and self.dtype.name in DTYPES else None

    @cached_property
    def has_short_bitfields(self) -> bool:
        return has_short_bitfields(self.id)

    @cached_property
    def in_memory(self) -> Any:
        """HDF5's type for reading into `dtype`."""
        return memory_type(self.id, self.dtype)

    @cached_property
    def is_as_in_memory(self) -> bool:
        """Whether these are numbers whose stored bytes are NumPy's."""
        # HDF5 converts odd types, such as 12-bit integers, and h5py names them like the usual ones.
        usual = self.dtype.kind in "iufc" and h5t.py_create(np.dtype(self.dtype.name), logical=True)
        return usual is not False and bool(self.id == usual)


@lru_cache(maxsize=256)
def _type_of_numbers(encoded: bytes) -> StoredType:
    return StoredType(h5t.decode(encoded))  # a copy, which outlives its file


class Dataset(h5py.Dataset):  # type: ignore[misc]
    """A dataset that is read into its `memory_dtype`, and asks HDF5 for each header once."""

    @cached_property
    def stored_type(self) -> StoredType:
        return StoredType.of(self.id)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.stored_type.dtype

    @cached_property
    def plist(self) -> Any:
        """The properties that it was created with: its layout, filters and fill value."""
        return self.id.get_create_plist()


def type_of(dataset: Any) -> StoredType:
    """Return the type of any dataset. One of ours has it at hand."""
    return dataset.stored_type if isinstance(dataset, Dataset) else StoredType.of(dataset.id)


def plist_of(dataset: Any) -> Any:
    """Return the properties that any dataset was created with."""
    return dataset.plist if isinstance(dataset, Dataset) else dataset.id.get_create_plist()


def memory_dtype(stored: Any) -> np.dtype[Any]:
    """Return a type that holds the true values. As in h5py, having none is a `TypeError`."""
    kind = stored.get_class()
    if kind == h5t.FLOAT and stored.get_fields()[2] < _LEAST_EXPONENT_BITS:
        raise TypeError(f"floats of {stored.get_precision()} bits have no one meaning")
    if kind == h5t.VLEN and has_short_bitfields(stored):
        raise TypeError("h5py reads no ragged rows of such bitfields")
    if kind not in (h5t.COMPOUND, h5t.ARRAY, h5t.VLEN) or not _has_odd_floats(stored):
        return np.dtype(stored.dtype)
    if kind == h5t.COMPOUND:
        names = (stored.get_member_name(n).decode() for n in range(stored.get_nmembers()))
        members = np.dtype(list(zip(names, map(memory_dtype, _parts(stored)), strict=True)))
        # h5py takes a pair of these names for a complex number.
        return np.dtype(stored.dtype) if members == [("r", "f4"), ("i", "f4")] else members
    inner = memory_dtype(stored.get_super())
    if kind == h5t.ARRAY:
        return np.dtype((inner, stored.get_array_dims()))
    if inner.base.names:  # h5py reads such rows into its own type, whatever it is asked for
        raise TypeError("ragged compounds hold floats that NumPy lacks")
    return np.dtype(stored.dtype)


def _has_odd_floats(stored: Any) -> bool:
    if stored.get_class() == h5t.FLOAT:
        return bool(stored.dtype.itemsize != stored.get_size())
    return any(map(_has_odd_floats, _parts(stored)))


def has_short_bitfields(stored: Any) -> bool:
    """Tell whether a type holds a bitfield that only its `memory_type` can read."""
    if stored.get_class() == h5t.BITFIELD:
        return bool(stored != _whole_bitfield(stored.dtype))
    return any(map(has_short_bitfields, _parts(stored)))


def _whole_bitfield(dtype: np.dtype[Any]) -> Any:
    return getattr(h5t, f"STD_B{8 * dtype.itemsize}{'BE' if dtype.str[0] == '>' else 'LE'}")


def memory_type(stored: Any, dtype: np.dtype[Any]) -> Any:
    """Return HDF5's type for reading into a dtype. A bitfield converts only to another one."""
    kind = stored.get_class()
    if kind == h5t.TIME:  # which converts to nothing
        return stored
    if not has_short_bitfields(stored):
        return h5t.py_create(dtype)
    if kind == h5t.BITFIELD:
        return _whole_bitfield(dtype)
    if kind == h5t.ARRAY:
        return h5t.array_create(memory_type(stored.get_super(), dtype.base), dtype.shape)
    compound = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for member, (name, (own, offset, *_)) in zip(
        _parts(stored), (dtype.fields or {}).items(), strict=True
    ):
        compound.insert(name.encode(), offset, memory_type(member, own))
    return compound


def _parts(stored: Any) -> list[Any]:
    kind = stored.get_class()
    if kind == h5t.COMPOUND:
        return [stored.get_member_type(number) for number in range(stored.get_nmembers())]
    return [stored.get_super()] if kind in (h5t.ARRAY, h5t.VLEN) else []


def attribute_values(attribute: Any) -> Array:
    """Return an open attribute's values. Text is bytes."""
    stored = StoredType.of(attribute)
    values = np.zeros(attribute.shape, stored.dtype)
    attribute.read(values, mtype=stored.in_memory)
    return values
