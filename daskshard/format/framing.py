"""The frames around records: lengths, checksums and gzip."""

from __future__ import annotations

import functools
import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import open_file
from daskshard.core.storage.remote import Buffer
from daskshard.core.storage.urls import PathLike, absolute, redact
from daskshard.errors import DaskshardError
from daskshard.format import wire
from daskshard.format.layout import RECORD_LIMIT
from daskshard.format.protobuf import BadRecord
from daskshard.format.wire import FOOTER_BYTES, HEADER_BYTES

FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
DEFLATE_RATIO = 1032  # no deflate stream expands further
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_CHUNK_BYTES = 2**18
_FOOTER = struct.Struct("<I")

_header = functools.lru_cache(maxsize=4096)(wire.record_header)


def is_gzip(start: Buffer) -> bool:
    """Whether a file starts as gzip does, and not with a length that merely looks so."""
    plain = _header(int.from_bytes(start[:8], "little"))
    return start[:2] == b"\x1f\x8b" and start[:HEADER_BYTES] != plain


def claimed_length(header: Buffer, room: int) -> int:
    """The length of a record's data, if its header is sound and its frame fits in `room` bytes."""
    length = int.from_bytes(header[:8], "little")
    if len(header) < HEADER_BYTES:
        raise BadRecord("it ends inside a record's header")
    if header[:HEADER_BYTES] != _header(length):
        raise BadRecord("a record's header fails its checksum")
    if length > RECORD_LIMIT:
        raise BadRecord(f"a record claims {length:,} bytes, past the limit of 2 GiB")
    if length + FRAME_BYTES > room:
        raise BadRecord(f"a record claims {length:,} bytes, more than there can be")
    return length


def unframe(frame: memoryview, crc: int | None = None) -> memoryview:
    """The checked data of one whole frame. `crc` is that of the data, where it is known."""
    size = len(frame)
    if size < FRAME_BYTES or frame[:HEADER_BYTES] != _header(size - FRAME_BYTES):
        claimed_length(frame, size)
        raise BadRecord("other bytes follow a record")
    data = frame[HEADER_BYTES:-FOOTER_BYTES]
    (stored,) = _FOOTER.unpack_from(frame, size - FOOTER_BYTES)
    if wire.mask(wire.crc32c(data) if crc is None else crc) != stored:
        raise BadRecord("a record fails its checksum")
    return data


def inflate(member: memoryview, most: int, allocate: Callable[[int], memoryview]) -> memoryview:
    """The frame in one gzip member. No more is unpacked than its header claims, up to `most`."""
    chunks, start = inflated(member), b""
    while len(start) < HEADER_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    size = claimed_length(start, min(most, len(member) * DEFLATE_RATIO)) + FRAME_BYTES
    frame, at, chunk = allocate(size), 0, start
    while chunk is not None:
        if at + len(chunk) > size:
            raise BadRecord("a gzip member holds more than its record")
        frame[at : at + len(chunk)] = chunk
        at, chunk = at + len(chunk), next(chunks, None)
    if at < size:
        raise BadRecord("a gzip member ends inside its record")
    return frame


def inflated(member: memoryview) -> Iterator[bytes]:
    """The content of one gzip member, a little at a time."""
    stream, at = zlib.decompressobj(_GZIP_WINDOW), 0
    while not stream.eof:
        packed = stream.unconsumed_tail or member[at : (at := at + _CHUNK_BYTES // 4)]
        try:
            chunk = stream.decompress(packed, _CHUNK_BYTES)
        except zlib.error as error:
            raise BadRecord(f"its gzip data is broken ({error})") from None
        if not (packed or chunk):
            raise BadRecord("its gzip data is cut short")
        yield chunk
    if stream.unused_data or at < len(member):
        raise BadRecord("other bytes follow a gzip member")


def read_records(path: PathLike) -> Iterator[bytes]:
    """The checked records of any TFRecord file, plain or gzip."""
    where = absolute(path)
    with explained(where, "read"), open_file(where) as file:
        try:
            yield from records_in(file)
        except BadRecord as error:
            message = f"{redact(where)} is damaged, or is no TFRecord file: {error}."
            raise DaskshardError(message) from None


def records_in(file: BinaryIO) -> Iterator[bytes]:
    room = file.seek(0, io.SEEK_END)
    file.seek(0)
    packed = is_gzip(file.read(HEADER_BYTES))
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if packed else file
    room *= DEFLATE_RATIO if packed else 1
    try:
        while header := stream.read(HEADER_BYTES):
            size = claimed_length(header, room) + FRAME_BYTES
            frame = bytearray(header)
            while len(frame) < size:  # memory grows with what is there, not with the claim
                if not (chunk := stream.read(min(size - len(frame), _CHUNK_BYTES))):
                    raise BadRecord("it ends inside a record")
                frame += chunk
            room -= size
            yield bytes(unframe(memoryview(frame)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadRecord(f"its gzip data is broken ({error})") from None
    except MemoryError:
        raise BadRecord("a record unpacks to more than this process may hold") from None
