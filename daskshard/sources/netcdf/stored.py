"""A variable of an open file, undecoded: what both layouts of NetCDF give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from daskshard.core.batch import Array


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
    """

    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    read: Callable[[tuple[slice, ...]], Any]
    chunks: tuple[int, ...] = ()

    def values(self, axis: int = 0, steps: slice = slice(None)) -> Array:
        """Return a range along one axis, and all of the others."""
        key = [slice(0, length) for length in self.shape]
        if key:
            key[axis] = slice(*steps.indices(self.shape[axis])[:2])
        return np.asarray(self.read(tuple(key)))


StoredArrays: TypeAlias = "dict[str, StoredArray]"  # by path
