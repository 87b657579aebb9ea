"""One shard's records, read from any place and checked against the manifest."""

from __future__ import annotations

import contextlib
import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.drivers import is_s3
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import Folder
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError, MissingFileError
from daskshard.format.damage import BadRecord, damaged, missing
from daskshard.format.frames import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, check_frame, crc32c
from daskshard.format.index import INDEX_LINE_BYTES, parse_index
from daskshard.format.layout import RECORD_LIMIT, index_name
from daskshard.format.manifest import Shard
from daskshard.loading.buffers import Pool

T = TypeVar("T")
R = TypeVar("R")
ReadInto = Callable[[int, memoryview], None]

_CHUNK_BYTES = 2 * 2**20  # still in the cache for its checksum, yet few turns at the GIL


def each_request(folder: Folder, request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `request` of each item, made several at a time where each waits for a server."""
    return list(map(request, items)) if folder.local else side_by_side(request, items, remote=True)


class ShardFile:
    """A shard. It keeps no open file."""

    def __init__(self, folder: Folder, shard: Shard) -> None:
        self.folder, self.shard, self.path = folder, shard, folder.path(shard.name)
        self._local = folder.local
        self._recognized: object = None  # the state of the file when it was last found right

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

    def read_index(self) -> Array:
        """Return where each record starts, and where the last one ends. They may be uint32."""
        shard, name = self.shard, index_name(self.shard.name)
        if shard.index_crc32c is None:
            return np.array([0, shard.bytes])
        text = self._index_text(name, shard.records * INDEX_LINE_BYTES)
        if text is None or crc32c(text) != shard.index_crc32c:
            raise damaged(
                self.folder / name, f"it is not the index that was written for {shard.name}"
            )
        if (offsets := parse_index(text, shard)) is None:
            raise damaged(self.folder / name, f"it doesn't list the records of {shard.name}")
        return offsets

    def _index_text(self, name: str, most_bytes: int) -> bytes | None:
        """Return the index, or None if it is too large. Only a store needn't be asked its size."""
        try:
            if not is_s3(self.path):
                if (file := self.folder.find(name)) is None:
                    raise MissingFileError(name)
                most_bytes = min(most_bytes, file.size)  # a read sets aside all that it may get
            text = self.folder.read(name, 0, most_bytes + 1)
        except MissingFileError:
            raise missing(self.folder / name) from None
        return text if len(text) <= most_bytes else None

    def read(self, requests: Iterable[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its place in the shard, before the next is asked for."""
        try:
            if self._local:
                self._read_local(requests)
            else:
                self._read_remote(requests)
        except (OSError, BadRecord):
            # Entered only now, since that costs as much as a small read.
            with self.blamed(), explained(self.path, "read"):
                raise

    def check_opened(self, descriptor: int) -> None:
        """Raise `BadRecord` unless what was opened at `path` is the one that was written."""
        status = os.fstat(descriptor)
        state = status.st_ino, status.st_size, status.st_mtime_ns
        if state != self._recognized:
            file = io.FileIO(descriptor, closefd=False)
            self._recognize(state, status.st_size, functools.partial(_fill, file))

    def _read_local(self, requests: Iterable[tuple[int, memoryview]]) -> None:
        with io.FileIO(self.path) as file:
            self.check_opened(file.fileno())
            for offset, buffer in requests:
                _fill(file, offset, buffer)

    def _read_remote(self, requests: Iterable[tuple[int, memoryview]]) -> None:
        if self._recognized is None and not self._ends_as_written():
            if (found := self.folder.find(self.shard.name)) is None:
                raise missing(self.folder / self.shard.name)
            self._recognize(found, found.size, self._fetch)
        for offset, buffer in requests:
            self._fetch(offset, buffer)

    def _ends_as_written(self) -> bool:
        """Recognize a good shard in one request: it has its tail in its place, and then no more."""
        size, tail = self.shard.bytes, self.shard.tail
        if tail and (length := len(tail) // 2) < size:
            with contextlib.suppress(MissingFileError):
                if self.folder.read(self.shard.name, size - length, length + 1).hex() == tail:
                    self._recognized = tail
        return self._recognized is not None

    def _fetch(self, offset: int, buffer: memoryview) -> None:
        content = self.folder.read(self.shard.name, offset, len(buffer))
        if len(content) != len(buffer):
            raise BadRecord("it is cut short")
        buffer[:] = content

    def _recognize(self, state: object, size: int, read_into: ReadInto) -> None:
        """Raise for a cut shard, or one in another's place: records' checksums tell neither."""
        if size != self.shard.bytes:
            raise BadRecord(f"it has {size:,} bytes, not {self.shard.bytes:,}")
        if self.shard.tail:
            tail = memoryview(bytearray(min(size, len(self.shard.tail) // 2 or 1)))
            read_into(size - len(tail), tail)
            if tail.hex() != self.shard.tail:
                raise BadRecord("its end is not that of the shard that was written")
        self._recognized = state

    def read_stored(self, start: int, stop: int, pool: Pool) -> Array:
        """Return the bytes from `start` up to `stop`, unchecked."""
        stored = pool.take(stop - start)
        self.read([(start, stored.data)])
        return stored

    def read_frame(self, start: int, stop: int, pool: Pool, aligned_at: int) -> Array:
        """Return one uncompressed record's frame, checked a chunk at a time as it is read."""
        if (size := stop - start) > RECORD_LIMIT + FRAME_BYTES:
            raise BadRecord("a record is past the limit of 2 GiB")
        frame = pool.take(size, aligned_at)
        view, crc = frame.data, 0
        step = _CHUNK_BYTES if self._local else size

        def requests() -> Iterator[tuple[int, memoryview]]:
            nonlocal crc
            for at in range(0, size, step):
                yield start + at, view[at : at + step]
                within_record = view[max(at, HEADER_BYTES) : min(at + step, size - FOOTER_BYTES)]
                crc = crc32c(within_record, crc)

        self.read(requests())
        check_frame(view, crc)
        return frame


def _fill(file: io.FileIO, offset: int, buffer: memoryview) -> None:
    file.seek(offset)
    while (count := file.readinto(buffer) or 0) < len(buffer):
        if not count:
            raise BadRecord("it is cut short")
        buffer = buffer[count:]
