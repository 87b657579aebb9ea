"""Protobuf's wire format for many messages at once, one for each row.

The messages have the same fields in the same order, and differ only in lengths and values. So
each step of writing or reading is taken for all of them together, in arrays.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.format.damage import BadRecord
from daskshard.format.frames import Allocate
from daskshard.format.protobuf import LONGEST_VARINT, Level, delimited, key

_LONG_RUN = 128  # bytes, from which a copy for each row beats an index for each byte
_LENGTH_BITS = 35  # five bytes of a varint hold any length within a record


class _OwnBytes(NamedTuple):
    """A part that differs between rows: row `i` has `content[offsets[i]:offsets[i + 1]]`."""

    content: Array
    offsets: Array


@dataclass(frozen=True)
class Messages:
    """A message for each row, as parts that are joined only at the end, in one copy."""

    parts: tuple[bytes | _OwnBytes, ...]
    sizes: Any  # an int where all rows have one size, else an array

    @classmethod
    def shared(cls, content: bytes) -> Messages:
        """Give every row the same bytes."""
        return cls((content,), len(content))

    @classmethod
    def cut(cls, content: Array, offsets: Array) -> Messages:
        """Give row `i` the bytes of `content` from `offsets[i]` to `offsets[i + 1]`."""
        flat = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        part, sizes = _OwnBytes(flat, np.ascontiguousarray(offsets)), np.diff(offsets)
        same = sizes.size and sizes.min() == sizes.max()
        return cls((part,), int(sizes[0]) if same else sizes)

    def __add__(self, other: Messages) -> Messages:
        left, right, sizes = self.parts[-1], other.parts[0], self.sizes + other.sizes
        if isinstance(left, bytes) and isinstance(right, bytes):
            return Messages((*self.parts[:-1], left + right, *other.parts[1:]), sizes)
        return Messages(self.parts + other.parts, sizes)

    def inside(self, field: int, before: bytes = b"") -> Messages:
        """Return these messages as a length-delimited field of others, after the bytes `before`."""
        if isinstance(self.sizes, int):
            return Messages.shared(before + delimited(field, b"", self.sizes)) + self
        return Messages.shared(before + key(field)) + Messages.cut(*varints(self.sizes)) + self

    def nested(self, path: tuple[Level, ...]) -> Messages:
        """Wrap these messages in the levels of a path, outermost first."""
        messages = self
        for level in reversed(path):
            messages = messages.inside(level.field, level.before)
        return messages

    def joined(self) -> tuple[Array, Array]:
        """Return all rows' bytes, back to back, and their offsets."""
        # Imported here, since the loader reads with this module and must not pay for Arrow.
        import pyarrow as pa
        import pyarrow.compute as pc

        binary = pa.large_binary()

        def in_arrow(part: bytes | _OwnBytes) -> Any:
            if isinstance(part, bytes):
                return pa.scalar(part, binary)
            buffers = [None, pa.py_buffer(part.offsets), pa.py_buffer(part.content)]
            return pa.Array.from_buffers(binary, len(part.offsets) - 1, buffers)

        separator = in_arrow(b"")
        array = pc.binary_join_element_wise(*map(in_arrow, self.parts), separator)
        _, offsets, content = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1)
        return np.frombuffer(content, np.uint8, ends[-1]), ends


def varints(numbers: Array) -> tuple[Array, Array]:
    """Return the varints of int64 numbers, back to back, and their offsets."""
    rest = numbers.reshape(-1).astype(np.int64).view(np.uint64)
    width = max(1, (int(rest.max(initial=0)).bit_length() + 6) // 7)
    digits = np.empty((len(rest), width), np.uint8)
    used = np.ones((len(rest), width + 1), bool)
    for place in range(width):
        low_bits = rest.astype(np.uint8) & 0x7F
        rest = rest >> np.uint64(7)
        goes_on = rest > 0
        used[:, place + 1] = goes_on
        digits[:, place] = low_bits | goes_on.view(np.uint8) << 7
    return digits[used[:, :-1]], offsets_of(used[:, :-1].sum(axis=1))


def read_varints(content: Array) -> tuple[Array, Array]:
    """Return the int64 numbers that fill some bytes, and the place of each one's last byte."""
    ends = np.flatnonzero(content < 0x80)
    if len(ends) == len(content):
        return content.astype(np.int64), ends
    widths = np.diff(ends, prepend=-1)
    if content[-1] >= 0x80 or widths.max() > LONGEST_VARINT:
        raise BadRecord("a number in a record has no end")
    numbers = content[ends].astype(np.uint64)
    for back in range(1, widths.max()):
        longer = np.flatnonzero(widths > back)
        numbers[longer] = numbers[longer] << np.uint64(7) | content[ends[longer] - back] & 0x7F
    return numbers.view(np.int64), ends


def require(holds: Any) -> None:
    """Raise `BadRecord` unless a condition holds for every message."""
    if not np.all(holds):
        raise BadRecord("a record doesn't hold the dataset's fields")


class Cursors:
    """A place, `at`, in each of the messages that lie in `data` from `starts` to `stops`."""

    def __init__(self, data: Array, starts: Array, stops: Array, allocate: Allocate) -> None:
        self.at, self.stops = starts, stops
        self._data, self._allocate = data, allocate

    def enter(self, field: int, before: bytes = b"") -> Array:
        """Step over the bytes `before` and into a length-delimited field, and return its sizes."""
        self._expect(before + key(field))
        return self._read_lengths()

    def follow(self, path: tuple[Level, ...]) -> Array:
        """Step into each level of a path, and return the sizes of the innermost."""
        for level in path:
            sizes = self.enter(level.field, level.before)
        return sizes

    def skip(self, sizes: Array) -> tuple[Array, Array]:
        """Step over the next bytes of every message, and return where those start and stop."""
        starts, self.at = self.at, self.at + sizes
        require(self.at <= self.stops)
        return starts, self.at

    def slices(self, sizes: Array) -> list[memoryview]:
        """Read the next bytes of every message, without a copy."""
        view, (starts, stops) = self._data.data, self.skip(sizes)
        return [view[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]

    def content(self, sizes: Array) -> Array:
        """Read the next bytes of every message into one array, back to back."""
        total = int(sizes.sum())
        if total < _LONG_RUN * len(sizes):
            starts, _ = self.skip(sizes)
            shifts = starts - (sizes.cumsum() - sizes)
            return np.asarray(self._data.take(np.repeat(shifts, sizes) + np.arange(total)))
        runs = self.slices(sizes)  # checks the sizes, before they take any memory
        joined = self._allocate(total)
        view, filled = joined.data, 0
        for run in runs:
            view[filled : filled + len(run)] = run
            filled += len(run)
        return joined

    def _expect(self, content: bytes) -> None:
        found = self._data.take(self.at[:, None] + np.arange(len(content)), mode="clip")
        require(found.tobytes() == content * len(self.at))
        self.at = self.at + len(content)

    def _read_lengths(self) -> Array:
        byte = self._data.take(self.at, mode="clip").astype(np.int64)
        lengths, goes_on, shift = byte & 0x7F, byte >> 7, 7
        self.at = self.at + 1
        while goes_on.any():
            require(shift < _LENGTH_BITS)
            byte = self._data.take(self.at, mode="clip") & -goes_on  # 0 where it has ended
            lengths |= (byte & 0x7F) << shift
            self.at = np.where(goes_on, self.at + 1, self.at)
            goes_on, shift = byte >> 7, shift + 7
        return lengths
