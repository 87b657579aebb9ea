"""Protobuf's wire format for many messages at once, one for each row.

The messages have the same fields in the same order, and differ only in lengths and values. So
each step of writing or reading is taken for all of them together, in arrays.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.format import spans
from daskshard.format.damage import BadRecord
from daskshard.format.protobuf import LONGEST_VARINT, Level, delimited, key, read_varint
from daskshard.format.spans import Allocate

_LENGTH_BITS = 35  # five bytes of a varint hold any length within a record
_SHORT_ROW_BYTES = 1024  # up to which a turn of Arrow's loop costs more than writing a row twice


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

    @classmethod
    def chain(cls, messages: Iterable[Messages]) -> Messages:
        """Give each row its bytes of all these messages, one after the other."""
        parts: list[bytes | _OwnBytes] = [b""]
        sizes = 0
        for message in messages:
            sizes = sizes + message.sizes
            for part in message.parts:
                if isinstance(part, bytes) and isinstance(last := parts[-1], bytes):
                    parts[-1] = last + part
                else:
                    parts.append(part)
        return cls(tuple(parts), sizes)

    def __add__(self, other: Messages) -> Messages:
        return Messages.chain([self, other])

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
        own = [part for part in self.parts if not isinstance(part, bytes)]
        if own and isinstance(self.sizes, int) and 0 < self.sizes <= _SHORT_ROW_BYTES:
            return self._joined_evenly(len(own[0].offsets) - 1)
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

    def _joined_evenly(self, count: int) -> tuple[Array, Array]:
        """Join rows in which each part has one size, as the columns of a table of bytes."""
        rows, shared, columns = np.empty((count, self.sizes), np.uint8), bytearray(), []
        for part in self.parts:
            if isinstance(part, bytes):
                shared += part
            elif (content := part.content[part.offsets[0] : part.offsets[-1]]).size:
                columns.append((len(shared), content.view(f"V{content.size // count}")))
                shared += bytes(content.size // count)
        rows[:] = np.frombuffer(shared, np.uint8)
        for start, column in columns:
            rows[:, start : start + column.itemsize].view(column.dtype)[:, 0] = column
        return rows.reshape(-1), np.arange(count + 1) * self.sizes


def varints(numbers: Array) -> tuple[Array, Array]:
    """Return the varints of int64 numbers, back to back, and their offsets."""
    rest = numbers.reshape(-1).astype(np.int64).view(np.uint64)
    width = max(1, (int(rest.max(initial=0)).bit_length() + 6) // 7)
    if width == 1:
        return rest.astype(np.uint8), np.arange(len(rest) + 1)
    digits = np.empty((len(rest), width), np.uint8)
    used = np.ones((len(rest), width + 1), bool)
    for place in range(width):
        low_bits = rest.astype(np.uint8) & 0x7F
        rest = rest >> np.uint64(7)
        goes_on = rest > 0
        used[:, place + 1] = goes_on
        digits[:, place] = low_bits | goes_on.view(np.uint8) << 7
    return digits[used[:, :-1]], offsets_of(used[:, :-1].sum(axis=1))


def read_varints(content: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the int64 numbers in messages of these sizes, back to back, and how many each has."""
    ends = np.flatnonzero(content < 0x80)
    if len(ends) == len(content):
        return content.astype(np.int64), sizes
    widths = np.diff(ends, prepend=-1)
    if content[-1] >= 0x80 or widths.max() > LONGEST_VARINT:
        raise BadRecord("a number in a record has no end")
    numbers = content[ends].astype(np.uint64)
    for back in range(1, widths.max()):
        longer = slice(None) if widths.min() > back else np.flatnonzero(widths > back)
        numbers[longer] = numbers[longer] << np.uint64(7) | content[ends[longer] - back] & 0x7F
    one_each = np.array_equal(widths, sizes)
    counts = np.ones_like(sizes) if one_each else np.diff(ends.searchsorted(offsets_of(sizes)))
    return numbers.view(np.int64), counts


def require(holds: Any) -> None:
    """Raise `BadRecord` unless a condition holds for every message."""
    if not (holds.all() if isinstance(holds, np.ndarray) else holds):
        raise BadRecord("a record doesn't hold the dataset's fields")


class Cursors:
    """A place, `at`, in each of the messages that lie in `data` from `starts` to `stops`."""

    def __init__(self, data: Array, starts: Array, stops: Array, allocate: Allocate) -> None:
        self.at, self.stops = starts, stops
        self._data, self._allocate = data, allocate

    def enter(self, field: int, before: bytes = b"") -> Array:
        """Step over the bytes `before` and into a length-delimited field, and return its sizes."""
        return self.follow((Level(field, before),))

    def follow(self, path: tuple[Level, ...]) -> Array:
        """Step into each level of a path, and return the sizes of the innermost."""
        if (sizes := self._follow_the_first(path)) is not None:
            return sizes
        for level in path:
            start = level.before + key(level.field)
            require(self._next(len(start)).tobytes() == start * len(self.at))
            self.at = self.at + len(start)
            sizes = self._read_lengths()
        return cast(Array, sizes)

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
        starts, _ = self.skip(sizes)  # checks the sizes, before they take any memory
        return spans.joined(self._data, starts, sizes, self._allocate)

    def _follow_the_first(self, path: tuple[Level, ...]) -> Array | None:
        """Follow a path in one step, if each length takes as many bytes as the first message's."""
        message, fixed_bits = self._data.data[self.at[0] :], b""
        for level in path:
            start = level.before + key(level.field)
            require(message[len(fixed_bits) : len(fixed_bits) + len(start)] == start)
            length_at = len(fixed_bits) + len(start)
            size, end = read_varint(message, length_at)
            require(7 * (end - length_at) <= _LENGTH_BITS)
            fixed_bits += b"\xff" * len(start) + b"\x80" * (end - length_at)
        count, heads = len(self.at), self._next(end)
        if len(heads) != count * end:
            return None
        if heads.tobytes() == bytes(message[:end]) * count:
            sizes = np.full(count, size)
        else:
            fixed = (heads & np.frombuffer(fixed_bits * count, np.uint8)).tobytes()
            if fixed != fixed[:end] * count:
                return None
            sizes = heads[end - 1 :: end].astype(np.int64)
            for place in range(end - 2, length_at - 1, -1):
                sizes = sizes << 7 | heads[place::end] & 0x7F
        self.at = self.at + end
        return sizes

    def _next(self, size: int) -> Array:
        """Return so many next bytes of every message; none at all if the data ends too soon."""
        try:
            return spans.at_every_byte(self._data, f"V{size}")[self.at].view(np.uint8)
        except IndexError:
            return self._data[:0]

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
