"""The layout of NetCDF 3 files: classic, 64-bit offset and 64-bit data.

The C library reads zeros where such a file is cut short, and opens no stream; SciPy's reader
takes a whole stream into memory. The format is a header and plain arrays, so we read it here.
"""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import xarray
from xarray.core import indexing

from daskshard.core.batch import Array

_TYPES = dict(
    enumerate(("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"), start=1)
)
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_BLOCK_BYTES = 8 * 2**20
_GAP_BYTES = 16 * 2**10  # reading through a shorter gap is quicker than a seek


class _Header:
    """Reads a header's items in turn."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.size = stream, stream.seek(0, os.SEEK_END)
        stream.seek(0)
        version = self.take(4)[3]
        self.count_bytes, self.offset_bytes = (8 if version == 5 else 4), (4 if version == 1 else 8)

    def take(self, length: int) -> bytes:
        if self.stream.tell() + length > self.size:
            raise EOFError("it ends within its header")
        return self.stream.read(_padded(length))[:length]

    def number(self, length: int = 0) -> int:
        return int.from_bytes(self.take(length or self.count_bytes), "big")

    def name(self) -> str:
        return self.take(self.number()).decode(errors="replace")

    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_TYPES[self.number(4)])

    def items(self, tag: int) -> range:
        if self.number(4) not in (0, tag):
            raise ValueError("its header is out of order")
        return range(self.number())

    def attributes(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for _ in self.items(_ATTRIBUTES):
            name, dtype = self.name(), self.dtype()
            data = self.take(self.number() * dtype.itemsize)
            if dtype.kind == "S":
                found[name] = data.rstrip(b"\0").decode(errors="replace")
            else:
                found[name] = np.frombuffer(data, dtype)
        return found


@dataclass(frozen=True, eq=False)
class _Stored:
    """Where a variable is. Steps along the unlimited axis are `record` bytes apart."""

    stream: BinaryIO
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int
    record: int = 0

    def span(self, axis: int = 0) -> int:
        return math.prod(self.shape[axis:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        if self.record:
            return self.start + (self.shape[0] - 1) * self.record + self.span(1)
        return self.start + self.span()

    def read(self, key: tuple[Any, ...]) -> Array:
        """Read a range along the first axis that the key narrows, then apply the rest of it."""
        if not self.shape:
            return self._runs(self.start, 1, self.span(), self.span()).reshape(())
        ranges = [range(length)[part] for length, part in zip(self.shape, key, strict=True)]
        axis = next((n for n, own in enumerate(ranges) if own != range(self.shape[n])), 0)
        within: slice | int
        if isinstance(own := ranges[axis], range):
            first, stop, within = own.start, own.stop, slice(None, None, own.step)
        else:
            first, stop, within = own, own + 1, 0
        count, item = max(0, stop - first), self.span(axis + 1)
        if self.record and not axis:
            parts = [self._runs(self.start + first * self.record, count, self.record, item)]
        else:
            records = range(self.shape[0] if self.record else 1)
            outer = math.prod(self.shape[bool(self.record) : axis])
            starts = (self.start + number * self.record + first * item for number in records)
            parts = [self._runs(start, outer, self.span(axis), count * item) for start in starts]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return values.reshape(shape)[(*key[:axis], within, *key[axis + 1 :])]

    def _runs(self, start: int, count: int, stride: int, length: int) -> Array:
        runs = np.empty((count, length), np.uint8)
        together = max(1, _BLOCK_BYTES // (stride or 1)) if stride - length < _GAP_BYTES else 1
        for first in range(0, count if length else 0, together):
            block = runs[first : first + together]
            self.stream.seek(start + first * stride)
            data = self.stream.read(size := (len(block) - 1) * stride + length)
            if len(data) < size:
                raise EOFError("it ends before its last values")
            block[...] = np.ndarray(block.shape, np.uint8, data, strides=(stride, 1))
        return runs.reshape(-1).view(self.dtype)


class _Lazy(xarray.backends.BackendArray):  # type: ignore[misc]
    def __init__(self, stored: _Stored) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape, stored.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.stored.read)


def _padded(length: int) -> int:
    return length + -length % 4


def classic_variables(stream: BinaryIO) -> dict[str, Any]:
    """A file's variables, undecoded and lazy. A file that is cut short raises `EOFError`."""
    header = _Header(stream)
    records = header.number()
    dimensions = [(header.name(), header.number()) for _ in header.items(_DIMENSIONS)]
    header.attributes()
    found, labels = {}, {}
    for _ in header.items(_VARIABLES):
        name = header.name()
        own = [dimensions[header.number()] for _ in range(header.number())]
        labels[name] = [dimension for dimension, _ in own], header.attributes()
        dtype, _, start = header.dtype(), header.number(), header.number(header.offset_bytes)
        found[name] = _Stored(stream, tuple(length for _, length in own), dtype, start)

    if growing := {name: stored for name, stored in found.items() if stored.shape[:1] == (0,)}:
        sizes = [stored.span(1) for stored in growing.values()]
        record = sum(map(_padded, sizes)) if len(sizes) > 1 else sizes[0]
        if records == 256**header.count_bytes - 1:  # written as a stream, and never counted
            records = -(-(header.size - min(s.start for s in growing.values())) // record)
        for name, stored in growing.items():
            found[name] = replace(stored, shape=(records, *stored.shape[1:]), record=record)
    end = max((stored.end for stored in found.values() if stored.span()), default=0)
    if end > header.size:
        raise EOFError(f"it has {header.size:,} of the {end:,} bytes that its header promises")
    return {
        name: xarray.Variable(dims, indexing.LazilyIndexedArray(_Lazy(found[name])), attributes)
        for name, (dims, attributes) in labels.items()
    }
