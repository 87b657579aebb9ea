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

from daskshard.core.batch import Array
from daskshard.sources.conventions.attributes import attribute_text
from daskshard.sources.netcdf.stored import StoredArray, StoredArrays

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
        self.count_bytes = 8 if version == 5 else 4
        self.offset_bytes = 4 if version == 1 else 8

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
                found[name] = attribute_text(data.rstrip(b"\0"))
            else:
                found[name] = np.frombuffer(data, dtype)
        return found


@dataclass(frozen=True, eq=False)
class _Placement:
    """Where a variable is. Steps along the unlimited axis are `record` bytes apart."""

    stream: BinaryIO
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int
    record: int = 0

    def span(self, axis: int = 0) -> int:
        """Return the bytes of the axes from `axis` on."""
        return math.prod(self.shape[axis:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        if self.record:
            return self.start + (self.shape[0] - 1) * self.record + self.span(1)
        return self.start + self.span()

    def read(self, key: tuple[slice, ...]) -> Array:
        """Return the values within slices, of which at most one is narrower than its axis."""
        if not self.shape:
            return self._runs(self.start, 1, self.span(), self.span()).reshape(())
        shape = tuple(max(0, part.stop - part.start) for part in key)
        axis = next((n for n, length in enumerate(shape) if length != self.shape[n]), 0)
        first, count, step_bytes = key[axis].start, shape[axis], self.span(axis + 1)
        if self.record and axis == 0:
            start = self.start + first * self.record
            return self._runs(start, count, self.record, step_bytes).reshape(shape)
        # Within each record, there is a run of steps for each place on the axes before `axis`.
        records = self.shape[0] if self.record else 1
        runs = math.prod(self.shape[1:axis] if self.record else self.shape[:axis])
        starts = (self.start + n * self.record + first * step_bytes for n in range(records))
        parts = [self._runs(start, runs, self.span(axis), count * step_bytes) for start in starts]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values.reshape(shape)

    def _runs(self, start: int, count: int, stride: int, length: int) -> Array:
        """Read `count` runs of `length` bytes, whose starts are `stride` apart, as flat values."""
        if not length:
            return np.empty(0, self.dtype)
        runs = np.empty((count, length), np.uint8)
        together = max(1, _BLOCK_BYTES // (stride or 1)) if stride - length < _GAP_BYTES else 1
        for first in range(0, count, together):
            block = runs[first : first + together]
            self.stream.seek(start + first * stride)
            data = self.stream.read(size := (len(block) - 1) * stride + length)
            if len(data) < size:
                raise EOFError("it ends before its last values")
            block[...] = np.ndarray(block.shape, np.uint8, data, strides=(stride, 1))
        return runs.reshape(-1).view(self.dtype)


def _padded(length: int) -> int:
    return length + -length % 4


def classic_arrays(stream: BinaryIO) -> StoredArrays:
    """Return a file's variables. A file that is cut short raises `EOFError`."""
    header = _Header(stream)
    records = header.number()
    dimensions = [(header.name(), header.number()) for _ in header.items(_DIMENSIONS)]
    header.attributes()
    found, labels = {}, {}
    for _ in header.items(_VARIABLES):
        name = header.name()
        own = [dimensions[header.number()] for _ in range(header.number())]
        labels[name] = [dimension for dimension, _ in own], header.attributes()
        dtype = header.dtype()
        header.number()  # its size, which follows from its shape
        start = header.number(header.offset_bytes)
        found[name] = _Placement(stream, tuple(length for _, length in own), dtype, start)

    if growing := {
        name: placement for name, placement in found.items() if placement.shape[:1] == (0,)
    }:
        sizes = [placement.span(1) for placement in growing.values()]
        record = sum(map(_padded, sizes)) if len(sizes) > 1 else sizes[0]
        if records == 256**header.count_bytes - 1:  # written as a stream, and never counted
            records = -(-(header.size - min(s.start for s in growing.values())) // record)
        for name, placement in growing.items():
            found[name] = replace(placement, shape=(records, *placement.shape[1:]), record=record)
    end = max((placement.end for placement in found.values() if placement.span()), default=0)
    if end > header.size:
        raise EOFError(f"it has {header.size:,} of the {end:,} bytes that its header promises")
    if not found or (growing and not records):  # such a file ends here, but for any padding
        stream.seek(min((one.start for one in growing.values()), default=stream.tell()))
        if any(stream.read(_GAP_BYTES)):
            raise ValueError("its header counts no values, though it holds some")
    arrays = {}
    for name, placement in found.items():
        axes, attributes = labels[name]
        shape, dtype = placement.shape, placement.dtype
        arrays[name] = StoredArray(tuple(axes), shape, dtype, attributes, placement.read)
    return arrays
