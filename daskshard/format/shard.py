"""A shard: the frames of its records, back to back."""

from __future__ import annotations

import array
from collections.abc import Collection, Iterator
from typing import TypeAlias

import numpy as np

from daskshard.core.batch import Batch
from daskshard.core.cuts import Cuts
from daskshard.core.storage.remote import Buffer
from daskshard.format.batch_records import BatchCodec
from daskshard.format.frames import crc32c, gzip_member
from daskshard.format.index import index_text
from daskshard.format.layout import RecordFormat
from daskshard.format.row_records import RowCodec

TAIL_BYTES = 16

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
        self._record_sizes = array.array("q")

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
                self._record_sizes.append(self.size - start)
            else:
                yield from encoded.chunks
                self._record_sizes.frombytes(np.asarray(encoded.sizes, np.int64).tobytes())

    def index(self) -> bytes:
        """Return the text that tells where each record lies in the file."""
        return index_text(np.asarray(self._record_sizes))
