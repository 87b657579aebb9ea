"""Rows to the bytes of a shard."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Batch, offsets_of, row_bytes, take
from daskshard.core.cuts import Cuts
from daskshard.core.storage.remote import Buffer
from daskshard.format.encode_batches import encode_batch
from daskshard.format.encode_rows import encode_rows
from daskshard.format.layout import RecordFormat
from daskshard.format.wire import crc32c

TAIL_BYTES = 16
_GROUP_BYTES = 8 * 2**20  # of rows that are encoded together
_GZIP_LEVEL = 1  # higher levels take several times as long, and gain little on floats


class ShardEncoder:
    """An iterable of a shard's chunks, which afterwards knows its size, checksum and index."""

    def __init__(self, batch: Batch, records: Cuts, format: RecordFormat) -> None:
        self._batch, self._records, self._format = batch, records, format
        self.size = 0
        self.crc32c = 0
        self.tail = b""
        self.record_sizes: list[int] = []

    def __iter__(self) -> Iterator[Buffer]:
        for chunk in self._rows() if self._format.layout == "rows" else self._batches():
            self.size += len(chunk)
            self.crc32c = crc32c(chunk, self.crc32c)
            self.tail = (self.tail + bytes(chunk[-TAIL_BYTES:]))[-TAIL_BYTES:]
            yield chunk

    def index(self) -> bytes:
        """Each record's offset and length in the file, as DALI's index files give them."""
        places = zip(offsets_of(self.record_sizes).tolist(), self.record_sizes, strict=False)
        return "".join(f"{offset} {length}\n" for offset, length in places).encode()

    def _batches(self) -> Iterator[Buffer]:
        for start, stop in self._records:
            rows = take(self._batch, slice(start, stop))
            yield from self._record(encode_batch(rows, self._format))

    def _rows(self) -> Iterator[Buffer]:
        sizes = row_bytes(self._batch) + 32 * len(self._batch)
        groups = offsets_of(sizes)[:-1] // _GROUP_BYTES
        starts = np.flatnonzero(np.diff(groups, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(sizes)]):
            content, offsets = encode_rows(take(self._batch, slice(start, stop)), self._format)
            if self._format.compression == "none":
                self.record_sizes += np.diff(offsets).tolist()
                yield content
                continue
            for first, end in pairwise(offsets.tolist()):
                yield from self._record([content[first:end]])

    def _record(self, chunks: Iterable[Buffer]) -> Iterator[Buffer]:
        start = self.size
        yield from _gzip_member(chunks) if self._format.compression == "gzip" else chunks
        self.record_sizes.append(self.size - start)


def _gzip_member(chunks: Iterable[Buffer]) -> Iterator[bytes]:
    # Our own header, with no time and no operating system in it.
    yield b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
    deflate, crc, size = zlib.compressobj(_GZIP_LEVEL, wbits=-zlib.MAX_WBITS), 0, 0
    for chunk in chunks:
        crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        yield deflate.compress(chunk)
    yield deflate.flush() + crc.to_bytes(4, "little") + (size % 2**32).to_bytes(4, "little")
