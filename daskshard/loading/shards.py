"""One shard's records, read from any place and checked against the manifest."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numpy as np

from daskshard.core.batch import Array, Ragged, offsets_of
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import Folder
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format import framing
from daskshard.format.decode_rows import decode_rows
from daskshard.format.layout import RECORD_LIMIT, RecordFormat, index_name
from daskshard.format.manifest import Shard
from daskshard.format.protobuf import BadRecord
from daskshard.format.wire import FOOTER_BYTES, HEADER_BYTES, crc32c
from daskshard.loading.buffers import Pool

T = TypeVar("T")
R = TypeVar("R")
Columns = dict[str, Array | Ragged]
ReadInto = Callable[[int, memoryview], None]

_CHUNK_BYTES = 2 * 2**20  # still in the cache for its checksum, yet few turns at the GIL
_INDEX_LINE_BYTES = 40
_REQUESTS = 16
_FIX = "Restore it, or build the dataset again."


def damaged(where: object, cause: object) -> DaskshardError:
    return DaskshardError(f"{where} is damaged: {cause}. {_FIX}")


def missing(where: object) -> DaskshardError:
    return DaskshardError(f"{where} is missing. {_FIX}")


def each_request(folder: Folder, request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`request` of each item; several at a time where each waits for a server."""
    if folder.local:
        return list(map(request, items))
    with ThreadPoolExecutor(_REQUESTS) as threads:
        return list(threads.map(request, items))


def largest_frame(format: RecordFormat, rows: int) -> int:
    """The most that a record of `rows` rows can unpack to."""
    if not all(field.fixed_size for field in format.fields.values()):
        return RECORD_LIMIT + framing.FRAME_BYTES
    spread = 10 if format.layout == "rows" else 1  # a byte's varint can be that long
    return sum(
        rows * field.item_bytes * spread + len(name.encode()) + 1024
        for name, field in format.fields.items()
    )


class ShardFile:
    """A shard. It keeps its index, and no open file."""

    def __init__(self, folder: Folder, shard: Shard) -> None:
        self.folder, self.shard, self._path = folder, shard, folder.path(shard.name)
        self._local = folder.local
        self._offsets: Array | None = None
        self._recognized: object = None

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this shard's name to what is wrong with a record."""
        try:
            yield
        except BadRecord as error:
            raise damaged(self.folder / self.shard.name, error) from None
        except MemoryError:
            raise DaskshardError(
                f"{self.folder / self.shard.name} ({size_text(self.shard.bytes)}) holds a record "
                "too large for this process. Give it more memory, or build smaller batches."
            ) from None

    @property
    def offsets(self) -> Array:
        """Where each record starts, and where the last one ends."""
        if self._offsets is None:
            single = self.shard.index_crc32c is None
            self._offsets = np.array([0, self.shard.bytes]) if single else self._read_index()
        return self._offsets

    def _read_index(self) -> Array:
        shard, name = self.shard, index_name(self.shard.name)
        if (file := self.folder.find(name)) is None:
            raise missing(self.folder / name)
        text = self.folder.read(name, 0, min(file.size, shard.records * _INDEX_LINE_BYTES))
        if len(text) != file.size or crc32c(text) != shard.index_crc32c:
            raise damaged(file, f"it is not the index that was written for {shard.name}")
        if re.fullmatch(rb"[\d \n]+", text) and not re.search(rb"\d{19}", text):
            numbers = np.array(text.split(), np.int64)
            offsets = offsets_of(numbers[1::2])
            if (
                len(numbers) == 2 * shard.records
                and np.array_equal(numbers[::2], offsets[:-1])
                and offsets[-1] == shard.bytes
                and numbers[1::2].min() >= framing.FRAME_BYTES
            ):
                return offsets
        raise damaged(file, f"it doesn't list the records of {shard.name}")

    def read(self, requests: Iterable[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its place in the shard, before the next is asked for."""
        try:
            (self._read_local if self._local else self._read_remote)(requests)
        except (OSError, BadRecord):
            # Entered only now, since a shuffled epoch comes here once for each row.
            with self.blamed(), explained(self._path, "read"):
                raise

    def _read_local(self, requests: Iterable[tuple[int, memoryview]]) -> None:
        with io.FileIO(self._path) as file:
            status = os.fstat(file.fileno())
            state = status.st_ino, status.st_size, status.st_mtime_ns
            if state != self._recognized:
                self._recognize(state, status.st_size, functools.partial(_fill, file))
            for offset, buffer in requests:
                _fill(file, offset, buffer)

    def _read_remote(self, requests: Iterable[tuple[int, memoryview]]) -> None:
        if self._recognized is None:
            if (found := self.folder.find(self.shard.name)) is None:
                raise missing(self.folder / self.shard.name)
            self._recognize(found, found.size, self._fetch)
        for offset, buffer in requests:
            self._fetch(offset, buffer)

    def _fetch(self, offset: int, buffer: memoryview) -> None:
        content = self.folder.read(self.shard.name, offset, len(buffer))
        if len(content) != len(buffer):
            raise BadRecord("it is cut short")
        buffer[:] = content

    def _recognize(self, state: object, size: int, read_into: ReadInto) -> None:
        """Records' own checksums can't tell a cut shard, nor one in another's place."""
        if size != self.shard.bytes:
            raise BadRecord(f"it has {size:,} bytes, not {self.shard.bytes:,}")
        if self.shard.tail:
            tail = memoryview(bytearray(min(size, len(self.shard.tail) // 2 or 1)))
            read_into(size - len(tail), tail)
            if tail.hex() != self.shard.tail:
                raise BadRecord("its end is not that of the shard that was written")
        self._recognized = state

    def read_record(self, number: int, pool: Pool, skew: int) -> Array:
        """One record's checked frame, from a shard without compression."""
        start, stop = self.offsets[number : number + 2].tolist()
        if (size := stop - start) > RECORD_LIMIT + framing.FRAME_BYTES:
            raise BadRecord("a record is past the limit of 2 GiB")
        frame = pool.take(size, skew)
        view, crc, step = frame.data, 0, _CHUNK_BYTES if self._local else size

        def chunks() -> Iterator[tuple[int, memoryview]]:
            nonlocal crc
            for at in range(0, size, step):
                yield start + at, view[at : at + step]
                crc = crc32c(view[max(at, HEADER_BYTES) : min(at + step, size - FOOTER_BYTES)], crc)

        self.read(chunks())
        framing.unframe(view, crc)
        return frame


def _fill(file: io.FileIO, offset: int, buffer: memoryview) -> None:
    file.seek(offset)
    while (count := file.readinto(buffer) or 0) < len(buffer):
        if not count:
            raise BadRecord("it is cut short")
        buffer = buffer[count:]


def unpack(member: memoryview, most: int, pool: Pool, skew: int = 0) -> Array:
    """The checked frame in a gzip member."""
    frame = framing.inflate(member, most, lambda size: pool.take(size, skew).data)
    framing.unframe(frame)
    return np.frombuffer(frame, np.uint8)


def rows_of(stored: Array, offsets: Array, format: RecordFormat, pool: Pool) -> Columns:
    """Check and decode the records of one row each that lie between `offsets` in `stored`."""
    view = stored.data
    frames = [view[start:stop] for start, stop in pairwise(offsets.tolist())]
    if format.compression == "gzip":
        most = largest_frame(format, 1)
        frames = [framing.inflate(member, most, _scratch) for member in frames]
        offsets = offsets_of(list(map(len, frames)))
        stored = np.concatenate(frames, out=pool.take(int(offsets[-1])))
    for frame in frames:
        framing.unframe(frame)
    return decode_rows(stored, offsets, format, pool.take)


def _scratch(size: int) -> memoryview:
    return np.empty(size, np.uint8).data
