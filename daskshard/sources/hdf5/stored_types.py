"""The NumPy type that a stored type is read into, where h5py's own would give other values.

h5py reads a float that NumPy lacks, such as bfloat16, as the next wider one. In a compound it
leaves that at its stored offset, where it overlaps its neighbour. It can't read a bitfield that
leaves some of its bits unused at all, and that is how PyTables 3.12 stores booleans.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5t

from daskshard.core.batch import Array

_LEAST_EXPONENT_BITS = 5  # with fewer, formats differ on whether the largest exponent is infinity


class Dataset(h5py.Dataset):  # type: ignore[misc]
    """A dataset that is read into its `memory_dtype`."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return memory_dtype(self.id.get_type())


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
    dtype = memory_dtype(attribute.get_type())
    values = np.zeros(attribute.shape, dtype)
    attribute.read(values, mtype=memory_type(attribute.get_type(), dtype))
    return values
