"""Memory that is used again, since fresh pages cost several times more than a copy."""

from __future__ import annotations

import collections
import math
import weakref
from typing import Any

import numpy as np

from daskshard.core.batch import Array

ALIGNMENT = 64  # TensorFlow takes such an array without a copy
_SMALL = 2**17  # below this, the allocator reuses memory by itself
_LARGE = 2**22


def address(array: Array) -> int:
    """Return where an array's first byte lies in memory."""
    return int(array.__array_interface__["data"][0])


class Pool:
    """Lends arrays, and takes their memory back once nothing refers to it."""

    def __init__(self) -> None:
        # Apart, so that many medium blocks can't push a large one out. Deques need no lock.
        self._medium = collections.deque[Array](maxlen=32)
        self._large = collections.deque[Array](maxlen=8)

    def take(self, size: int, aligned_at: int = 0) -> Array:
        """Lend `size` bytes, of which the one at `aligned_at` is aligned."""
        needed = size + ALIGNMENT
        if size < _SMALL:
            lent = np.empty(needed, np.uint8)
        else:
            free = self._medium if size < _LARGE else self._large
            block = _block(free, needed)
            # NumPy makes a view refer to the array that owns the memory. The memoryview hides
            # that one, so that all views keep `lent` alive.
            lent = np.frombuffer(block.data, np.uint8)
            weakref.finalize(lent, free.append, block).atexit = False
        start = -(address(lent) + aligned_at) % ALIGNMENT
        return lent[start : start + size]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Lend an aligned array whose values are not set."""
        if dtype.hasobject:
            return np.empty(shape, dtype)
        return self.take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def copy(self, array: Array) -> Array:
        """Lend an aligned copy of an array."""
        copied = self.empty(array.shape, array.dtype)
        copied[...] = array
        return copied


def _block(free: collections.deque[Array], size: int) -> Array:
    """Return a free block of about that size, or else a new one."""
    outgrown: list[Array] = []
    for _ in range(len(free)):
        try:
            block = free.popleft()
        except IndexError:  # another thread took the last
            break
        if size <= len(block) <= 2 * size:
            free.extend(outgrown)
            return block
        # A new block will serve in place of the slightly smaller ones, so those then go.
        (outgrown if size // 2 <= len(block) < size else free).append(block)
    return np.empty(size + size // 8, np.uint8)  # with room for a slightly larger batch
