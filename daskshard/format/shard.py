"""A shard: the frames of its records, back to back, and the index that tells where each lies."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import TypeAlias

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of
from daskshard.core.cuts import Cuts
from daskshard.core.storage.remote import Buffer
from daskshard.format.batch_records import BatchCodec
from daskshard.format.frames import FRAME_BYTES, crc32c, gzip_member
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import Shard
from daskshard.format.row_records import RowCodec

TAIL_BYTES = 16
INDEX_LINE_BYTES = 40  # at most
_INDEX_BLOCK_BYTES = 2**16

Codec: TypeAlias = "BatchCodec | RowCodec"


def codec_of(format: RecordFormat, only: Collection[str] | None = None) -> Codec:
    """Return the codec of a format's layout.

    All have `record_holds`, `records`, `encode` and `check` alike. Each has `unpack` and `decode`
    in the form that is fastest for it. With `only`, it decodes the features of those names, and
    the lengths of the ragged ones. Lengths without their values are a column of their own.
    """
    return RowCodec(format, only) if format.layout == "rows" else BatchCodec(format, only)


class ShardEncoder:
    """An iterable of a shard's chunks, which afterwards knows its size, checksum and index.

    The batch is flat: its null masks are fields of their own.
    """

    def __init__(self, batch: Batch, records: Cuts, format: RecordFormat) -> None:
        self._batch, self._records, self._format = batch, records, format
        self.size = 0
        self.crc32c = 0
        self.tail = b""
        self.record_sizes: list[int] = []

    def __iter__(self) -> Iterator[Buffer]:
        for chunk in self._chunks():
            self.size += len(chunk)
            self.crc32c = crc32c(chunk, self.crc32c)
            self.tail = (self.tail + bytes(chunk[-TAIL_BYTES:]))[-TAIL_BYTES:]
            yield chunk

    def _chunks(self) -> Iterator[Buffer]:
        for encoded in codec_of(self._format).encode(self._batch, self._records):
            if self._format.compression == "gzip":
                start = self.size
                yield from gzip_member(encoded.chunks)
                self.record_sizes.append(self.size - start)
            else:
                yield from encoded.chunks
                self.record_sizes += encoded.sizes

    def index(self) -> bytes:
        """Return each record's offset and length in the file, as DALI's index files give them."""
        text, offset = bytearray(), 0
        for length in self.record_sizes:  # a list of all lines would take ten times their bytes
            text += b"%d %d\n" % (offset, length)
            offset += length
        return bytes(text)


def parse_index(text: bytes, shard: Shard) -> Array | None:
    """Return where each record starts and the last one ends; None if that isn't this shard's."""
    if len(text) < shard.records:  # nothing is allocated on the manifest's word alone
        return None
    offsets = np.zeros(shard.records + 1, np.int64)
    record = place = 0
    while place < len(text):
        # A block of lines at a time, as the parsed words take twenty times their text's size.
        limit = place + _INDEX_BLOCK_BYTES
        end = len(text) if limit >= len(text) else text.rfind(b"\n", place, limit) + 1
        lines = text[place:end]
        beyond_int64 = re.search(rb"\d{19}", lines)
        if beyond_int64 or not re.fullmatch(rb"[\d \n]+", lines):
            return None
        numbers = np.array(lines.split(), np.int64)
        starts, sizes = numbers[::2], numbers[1::2]
        if record + len(sizes) > shard.records or (sizes < FRAME_BYTES).any():
            return None
        found = offsets[record] + offsets_of(sizes)
        if not np.array_equal(starts, found[:-1]):
            return None
        offsets[record : record + len(found)] = found
        record, place = record + len(sizes), end
    return offsets if record == shard.records and offsets[-1] == shard.bytes else None
