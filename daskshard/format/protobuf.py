"""Protobuf's wire format, read without copying."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from daskshard.core.batch import Array
from daskshard.errors import DaskshardError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10


class BadRecord(DaskshardError):
    """What is wrong with some bytes, as a clause. Whoever knows their file adds its name."""


def read_varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """The number at a place, and the place after it."""
    number = 0
    for place, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number & 2**64 - 1, at + place + 1
    raise BadRecord("a number in a record has no end")


def read_varints(content: Array) -> tuple[Array, Array]:
    """The int64 numbers that fill some bytes, and the place of each one's last byte."""
    ends = np.flatnonzero(content < 0x80)
    if len(ends) == len(content):
        return content.astype(np.int64), ends
    widths = np.diff(ends, prepend=-1)
    if content[-1] >= 0x80 or widths.max() > _LONGEST_VARINT:
        raise BadRecord("a number in a record has no end")
    numbers = content[ends].astype(np.uint64)
    for back in range(1, widths.max()):
        longer = np.flatnonzero(widths > back)
        numbers[longer] = numbers[longer] << np.uint64(7) | content[ends[longer] - back] & 0x7F
    return numbers.view(np.int64), ends


def fields(message: memoryview, whole: bool = True) -> Iterator[tuple[int, int, memoryview]]:
    """Each field's number, wire type and bytes. Unless `whole`, the last may be cut short."""
    at = 0
    while at < len(message):
        key, at = read_varint(message, at)
        kind = key & 7
        if kind == DELIMITED:
            size, at = read_varint(message, at)
        elif kind == VARINT:
            size = read_varint(message, at)[1] - at
        elif kind in (FIXED32, FIXED64):
            size = 4 if kind == FIXED32 else 8
        else:
            raise BadRecord("a record holds no protobuf message")
        if key < 8 or (whole and at + size > len(message)):
            raise BadRecord("a record holds no protobuf message")
        yield key >> 3, kind, message[at : at + size]
        at += size


def parts(message: memoryview, field: int, whole: bool = True) -> Iterator[memoryview]:
    """The contents of one length-delimited field, as often as it comes."""
    for number, kind, content in fields(message, whole):
        if (number, kind) == (field, DELIMITED):
            yield content
