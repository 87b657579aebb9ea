"""The frames around records: lengths, checksums and gzip."""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from fastcrc import crc32

from daskshard.core.batch import Array
from daskshard.core.storage.remote import Buffer
from daskshard.format import spans
from daskshard.format.damage import BadRecord
from daskshard.format.layout import RECORD_LIMIT, RecordFormat
from daskshard.format.spans import Allocate

HEADER_BYTES = 12  # a record's length, and the masked CRC of that length
FOOTER_BYTES = 4  # the masked CRC of its data
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
DEFLATE_RATIO = 1032  # no deflate stream expands further

_CRC = struct.Struct("<I")
_MASK = 0xA282EAD8
_ALL_ONES = 0xFFFFFFFF  # a CRC's register starts so, and the CRC is its complement
_RESTART = np.void(bytes(8) + _CRC.pack(0x641F6454))  # takes the register from zero to all ones
_HEADER = _RESTART.dtype
_FEATURE_BYTES = 1024  # at most, around a field's name and values
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # names no time, no operating system
_GZIP_LEVEL = 1  # higher levels take several times as long, and gain little on floats
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_PACKED_CHUNK_BYTES, _UNPACKED_CHUNK_BYTES = 2**16, 2**18


class EncodedFrames(NamedTuple):
    """Consecutive frames, and the size of each. A chunk is valid until the next is asked for."""

    chunks: Iterable[Buffer]
    sizes: list[int] | Array


def crc32c(data: Buffer, before: int = 0) -> int:
    """Return the CRC32C of `data`, following bytes whose CRC was `before`."""
    return crc32.iscsi(data, before)  # type: ignore[arg-type]


def masked(crc: Any) -> Any:
    """Scramble a CRC, or a uint32 array of them, as TFRecord stores it."""
    return ((crc >> 15 | crc << 17) + _MASK) & _ALL_ONES


@functools.lru_cache(maxsize=4096)
def header(length: int) -> bytes:
    """Return the bytes before a record of that length."""
    packed = struct.pack("<Q", length)
    return packed + _CRC.pack(masked(crc32c(packed)))


def framed(length: int, chunks: Iterable[Buffer]) -> Iterator[Buffer]:
    """Yield the chunks of a record of that length, between its header and its footer."""
    yield header(length)
    crc = 0
    for chunk in chunks:
        crc = crc32c(chunk, crc)
        yield chunk
    yield _CRC.pack(masked(crc))


def fill_frames(data: Array, offsets: Array) -> None:
    """Write the header and the footer of each frame between `offsets`, around its record."""
    starts, lengths = offsets[:-1], np.diff(offsets) - FRAME_BYTES
    records = spans.each(data, starts + HEADER_BYTES, lengths)
    crcs = np.fromiter(map(crc32.iscsi, records), np.uint32, len(starts))  # type: ignore[arg-type]
    spans.at_every_byte(data, _HEADER)[starts] = _headers(lengths)
    spans.at_every_byte(data, "<u4")[offsets[1:] - FOOTER_BYTES] = masked(crcs)


def _headers(lengths: Array) -> Array:
    """Return the bytes before records of these lengths."""
    least, most = int(lengths.min()), int(lengths.max())
    if most - least < len(lengths):
        table = b"".join(map(header, range(least, most + 1)))
        return np.frombuffer(table, _HEADER).take(lengths - least)
    return np.frombuffer(b"".join(map(header, lengths.tolist())), _HEADER)


def claimed_length(start: Buffer, room: int) -> int:
    """Return a record's length, if its header is sound and its frame fits in `room` bytes."""
    length = int.from_bytes(start[:8], "little")
    if len(start) < HEADER_BYTES:
        raise BadRecord("it ends inside a record's header")
    if start[:HEADER_BYTES] != header(length):
        raise BadRecord("a record's header fails its checksum")
    if length > RECORD_LIMIT:
        raise BadRecord(f"a record claims {length:,} bytes, past the limit of 2 GiB")
    if length + FRAME_BYTES > room:
        raise BadRecord(f"a record claims {length:,} bytes, more than there can be")
    return length


def check_frame(frame: memoryview, crc: int | None = None) -> None:
    """Raise unless these bytes are one sound frame. `crc` is its record's, where that is known."""
    size = len(frame)
    if size < FRAME_BYTES or frame[:HEADER_BYTES] != header(size - FRAME_BYTES):
        claimed_length(frame, size)
        raise BadRecord("other bytes follow a record")
    if crc is None:
        crc = crc32c(frame[HEADER_BYTES:-FOOTER_BYTES])
    (stored,) = _CRC.unpack_from(frame, size - FOOTER_BYTES)
    if masked(crc) != stored:
        raise BadRecord("a record fails its checksum")


def check_frames(data: Array, offsets: Array) -> None:
    """Raise unless a sound frame lies between each two `offsets`. `data` must be writable."""
    if not are_sound(data, offsets):
        for start, stop in pairwise(offsets.tolist()):  # singly, to tell what is wrong
            check_frame(data.data[start:stop])


def are_sound(data: Array, offsets: Array) -> bool:
    """Tell whether a sound frame lies between each two `offsets`. `data` must be writable.

    One pass checks them all. A record that is followed by its CRC's register leaves that register
    at zero, from where `_RESTART` prepares it for the next. So with those two in place of footers
    and headers, it ends at zero. A fault within one record shows just as in that record's own CRC.
    """
    starts, ends = offsets[:-1], offsets[1:] - FOOTER_BYTES
    if (lengths := ends - starts - HEADER_BYTES).min() < 0:
        return False
    headers, footers = spans.at_every_byte(data, _HEADER), spans.at_every_byte(data, "<u4")
    found, stored = headers[starts], footers[ends]
    rotated = stored - np.uint32(_MASK)
    headers[starts], footers[ends] = _RESTART, ~(rotated >> 17 | rotated << 15)
    crc = crc32c(data.data[offsets[0] : offsets[-1]], _ALL_ONES)
    headers[starts], footers[ends] = found, stored
    return crc == _ALL_ONES and found.tobytes() == _headers(lengths).tobytes()


def largest_frame(format: RecordFormat, copies: int) -> int:
    """Return the most bytes of a frame whose values take `copies` times a row's size in memory."""
    if not all(field.fixed_size for field in format.fields.values()):
        return RECORD_LIMIT + FRAME_BYTES
    return sum(
        copies * field.item_bytes + len(name.encode()) + _FEATURE_BYTES
        for name, field in format.fields.items()
    )


def is_gzip(start: Buffer) -> bool:
    """Tell whether a file starts as gzip does, and not with a length that merely looks so."""
    uncompressed = header(int.from_bytes(start[:8], "little"))
    return start[:2] == _GZIP_HEADER[:2] and start[:HEADER_BYTES] != uncompressed


def gzip_member(chunks: Iterable[Buffer]) -> Iterator[bytes]:
    """Compress chunks into one gzip member, whose bytes depend on neither clock nor host."""
    yield _GZIP_HEADER
    deflate, crc, size = zlib.compressobj(_GZIP_LEVEL, wbits=-zlib.MAX_WBITS), 0, 0
    for chunk in chunks:
        crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        yield deflate.compress(chunk)
    yield deflate.flush() + struct.pack("<II", crc, size % 2**32)


def inflate(member: memoryview, most: int, allocate: Allocate) -> Array:
    """Return the frame in a gzip member, unpacking no more than its header claims, up to `most`."""
    chunks, start = inflated_chunks(member), b""
    while len(start) < HEADER_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    size = claimed_length(start, min(most, len(member) * DEFLATE_RATIO)) + FRAME_BYTES
    frame = allocate(size)
    view, filled, chunk = frame.data, 0, start
    while chunk is not None:
        if filled + len(chunk) > size:
            raise BadRecord("a gzip member holds more than its record")
        view[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
        chunk = next(chunks, None)
    if filled < size:
        raise BadRecord("a gzip member ends inside its record")
    return frame


def inflated_chunks(member: memoryview) -> Iterator[bytes]:
    """Yield the content of one gzip member, a little at a time."""
    stream, at = zlib.decompressobj(_GZIP_WINDOW), 0
    while not stream.eof:
        packed: Buffer = stream.unconsumed_tail
        if not packed:
            packed = member[at : at + _PACKED_CHUNK_BYTES]
            at += _PACKED_CHUNK_BYTES
        try:
            chunk = stream.decompress(packed, _UNPACKED_CHUNK_BYTES)
        except zlib.error as error:
            raise BadRecord(f"its gzip data is broken ({error})") from None
        if not (packed or chunk):
            raise BadRecord("its gzip data is cut short")
        yield chunk
    if stream.unused_data or at < len(member):
        raise BadRecord("other bytes follow a gzip member")
