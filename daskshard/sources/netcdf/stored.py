"""A variable of an open file, undecoded: what NetCDF, Zarr and xarray all give."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.files import File
from daskshard.sources.conventions.coding import Coding

ANY_TEXT = np.dtype(object, metadata={"vlen": str})
"""The type of texts of any length, as h5py spells it."""


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A variable's header, and the way to its values while the file is open.

    Attributes
    ----------
    dimensions
        Their names, each after the path of the group that defines it.
    read
        Returns the values within a slice of each axis. The slices have a start and a stop in range.
    chunks
        The shape of the blocks that are decompressed whole, if any.
    default_fills
        Whether the NetCDF library's default fills may stand for missing values.
    caveats
        Given its coding, and whether to read ahead, returns warnings about the values.
    """

    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    read: Callable[[tuple[slice, ...]], Any]
    chunks: tuple[int, ...] = ()
    default_fills: bool = True
    caveats: Callable[[Coding, bool], list[str]] | None = None

    def values(self, axis: int = 0, steps: slice = slice(None)) -> Array:
        """Return a range along one axis, and all of the others."""
        key = [slice(0, length) for length in self.shape]
        if key:
            key[axis] = slice(*steps.indices(self.shape[axis])[:2])
        values = np.asarray(self.read(tuple(key)))
        if values.dtype.kind in "mM":
            return values.astype(time_type(values.dtype), copy=False)
        return values


def time_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return a type of dates or durations whose steps have one length: days, for months."""
    in_months = dtype.kind == "M" and np.datetime_data(dtype)[0] in ("Y", "M")
    return np.dtype("datetime64[D]") if in_months else dtype


StoredArrays: TypeAlias = "dict[str, StoredArray]"  # by path

Opener: TypeAlias = "Callable[[File, Collection[str] | None], AbstractContextManager[StoredArrays]]"
"""Opens a file's variables: all, or at least those that are named. Errors come to name the file."""
