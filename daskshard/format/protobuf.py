"""Protobuf's wire format, for one message at a time. Reading copies nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from daskshard.format.damage import BadRecord

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5  # the wire types
LONGEST_VARINT = 10


class Level(NamedTuple):
    """One step into a nested message: a length-delimited field, and the bytes just before it."""

    field: int
    before: bytes = b""


def varint(number: int) -> bytes:
    """Encode a number that isn't negative, seven bits to a byte."""
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@functools.cache
def key(field: int, wire_type: int = DELIMITED) -> bytes:
    """Return the bytes that a field starts with."""
    return varint(field << 3 | wire_type)


def delimited(field: int, content: bytes, following: int = 0) -> bytes:
    """Return a length-delimited field that holds `content`, and `following` more bytes after it."""
    return key(field) + varint(len(content) + following) + content


def nested(path: tuple[Level, ...], content: bytes, following: int = 0) -> bytes:
    """Wrap `content`, and `following` more bytes, in the levels of a path, outermost first."""
    for level in reversed(path):
        content = level.before + delimited(level.field, content, following)
    return content


def read_varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """Return the number at a place, and the place after it."""
    if at < len(data) and (number := data[at]) < 0x80:
        return number, at + 1
    number = 0
    for place, byte in enumerate(data[at : at + LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number & 2**64 - 1, at + place + 1
    raise BadRecord("a number in a record has no end")


def fields(message: memoryview, whole: bool = True) -> Iterator[tuple[int, int, memoryview]]:
    """Yield each field's number, wire type and bytes. Unless `whole`, the last may be cut short."""
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == DELIMITED:
            size, at = read_varint(message, at)
        elif wire_type == VARINT:
            size = read_varint(message, at)[1] - at
        elif wire_type in (FIXED32, FIXED64):
            size = 4 if wire_type == FIXED32 else 8
        else:
            raise BadRecord("a record holds no protobuf message")
        if number == 0 or (whole and at + size > len(message)):
            raise BadRecord("a record holds no protobuf message")
        yield number, wire_type, message[at : at + size]
        at += size


def parts(message: memoryview, field: int, whole: bool = True) -> Iterator[memoryview]:
    """Yield the content of one length-delimited field, as often as it comes."""
    for number, wire_type, content in fields(message, whole):
        if number == field and wire_type == DELIMITED:
            yield content
