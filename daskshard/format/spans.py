"""Many spans of one buffer, taken without a turn of Python's loop for each if they are short."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from daskshard.core.batch import Array, portions
from daskshard.core.storage.remote import Buffer

Allocate: TypeAlias = Callable[[int], Array]  # gives that many bytes of memory, as uint8

_FEW = 512  # spans, whose copies then stay in the cache
_LONG = 2048  # bytes, from which Python's loop costs less than a second copy
_LONG_IF_UNEVEN = 128  # from which it costs less than an index for each byte


def at_every_byte(data: Array, dtype: DTypeLike) -> Array:
    """Return a view of some bytes whose item `i` starts at byte `i`.

    Index it with brackets: `take` would first copy all of its overlapping items.
    """
    dtype = np.dtype(dtype)
    return np.ndarray(max(0, len(data) - dtype.itemsize + 1), dtype, data, strides=(1,))


def each(data: Array, starts: Array, sizes: Array) -> Iterator[Buffer]:
    """Yield the content of spans that come in rising order, and don't overlap."""
    stops = starts + sizes
    if not len(starts) or stops[-1] - starts[0] >= _LONG * len(starts):
        return map(data.data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
    if sizes.min() == sizes.max() > 0:
        spans = at_every_byte(data, f"V{sizes[0]}")
        few = (spans[starts[own]].tolist() for own in portions(len(starts), _FEW))
        return chain.from_iterable(few)
    gaps_and_sizes = np.diff(np.stack([starts, stops], axis=1).reshape(-1), prepend=starts[0])
    stream = io.BytesIO(data[starts[0] : stops[-1]].data)
    return islice(map(stream.read, gaps_and_sizes.tolist()), 1, None, 2)


def joined(data: Array, starts: Array, sizes: Array, allocate: Allocate) -> Array:
    """Return the content of spans that lie within `data`, back to back."""
    total, count = int(sizes.sum()), len(sizes)
    if 0 < total < _LONG * count and sizes.max() * count == total:
        return at_every_byte(data, f"V{total // count}")[starts].view(np.uint8)
    if total < _LONG_IF_UNEVEN * count:
        shifts = starts - (sizes.cumsum() - sizes)
        return np.asarray(data.take(np.repeat(shifts, sizes) + np.arange(total)))
    content = allocate(total)
    source, target, filled = data.data, content.data, 0
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        target[filled : filled + size] = source[start : start + size]
        filled += size
    return content
