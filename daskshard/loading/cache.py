"""Checked copies of a dataset's files in a local folder, which any number of processes share.

    CACHE / the dataset's name and a digest of its location / a digest of a shard / its files

A shard's digest covers its checksums, so no copy can be taken for a shard that was built anew. A
copy gets its name only once it is whole and checked. From then on it is read, and so checked, as
any local shard is, and a failure has it fetched again.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from daskshard.core.calls import require_path, shown
from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import status
from daskshard.core.storage.remote import PART_BYTES, TEMPORARY_ENDING
from daskshard.core.storage.stores import subfolders
from daskshard.core.storage.urls import PathLike, absolute, is_url
from daskshard.core.threads import DaemonThreads
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.format import breaks, columns, groups
from daskshard.format.batch_records import BatchCodec
from daskshard.format.damage import BadRecord, damaged, missing
from daskshard.format.frames import crc32c
from daskshard.format.index import INDEX_LINE_BYTES
from daskshard.format.layout import breaks_name, columns_name, groups_name, index_name
from daskshard.format.manifest import Manifest, Shard
from daskshard.format.shard import TAIL_BYTES
from daskshard.loading.shards import each_request

T = TypeVar("T")

_FETCHERS = 4
_MENDINGS = 2  # of one file for one read, before the copy is no longer taken to be at fault
_CHECK_BYTES = 2**20
_DIGITS = 32


class _Original(NamedTuple):
    """A file of the dataset, as it should be."""

    name: str
    shard: Shard
    most_bytes: int
    crc32c: int | None


def cache_folder(cache: PathLike) -> Folder:
    """Return the folder that a user names as `cache`."""
    require_path("load: cache", cache, "the path of a local folder")
    if not os.fspath(cache) or is_url(path := absolute(cache)):
        raise UsageError(f"cache must be the path of a local folder, not {shown(cache)}.")
    return Folder(path)


class Copies:
    """One dataset's part of a cache. It holds no lock or open file, so it can be pickled."""

    def __init__(self, cache: Folder, store: Folder, manifest: Manifest) -> None:
        self._cache, self._store, self._manifest = cache, store, manifest
        label = re.sub(r"[^\w-]", "_", posixpath.basename(str(store)), flags=re.ASCII)[:40]
        self._root = cache / f"{label}-{_digest(str(store))}"
        self._folders: dict[str, Folder] = {}  # by the shard's name
        self._originals: dict[str, _Original] = {}  # by the copy's path
        shards = manifest.shards
        if any(shard.crc32c is None for shard in shards):
            shards = each_request(store, self._with_tail, shards)
        for shard in shards:
            originals = list(_files_of(shard, manifest))
            sums = [(file.name, file.most_bytes, file.crc32c) for file in originals]
            self._folders[shard.name] = folder = self._root / _digest((sums, shard.tail))
            self._originals |= {folder.path(file.name): file for file in originals}

    def _with_tail(self, shard: Shard) -> Shard:
        """Know another program's file by its end, which holds its one record's checksum."""
        end = self._store.read(shard.name, max(0, shard.bytes - TAIL_BYTES), TAIL_BYTES)
        return replace(shard, tail=end.hex())

    def folder_of(self, shard: Shard) -> Folder:
        """Return the folder in which the copies of a shard's files have the originals' names."""
        return self._folders[shard.name]

    def lacks(self, shard: Shard) -> bool:
        return self._is_absent(self.folder_of(shard).path(shard.name))

    def _is_absent(self, path: str) -> bool:
        return status(path, skip_closed=True) is None

    def prepare(self, lacking: Collection[Shard]) -> None:
        """Clear away the copies of an earlier build, and see to it that these can be written."""
        if not self._is_absent(self._root.url):
            current = {posixpath.basename(folder.url) for folder in self._folders.values()}
            for name in set(subfolders(self._root)) - current:
                if re.fullmatch(f"[0-9a-f]{{{_DIGITS}}}", name):
                    (self._root / name).remove_all()
        if not lacking:
            return
        with self._writing(), self._draft(self._root.path("writable")):
            free = shutil.disk_usage(self._root.url).free
        if (needed := sum(shard.bytes for shard in lacking)) > free:
            warn(
                f"The cache {self._cache} has {size_text(free)} free, and the shards that it "
                f"lacks take {size_text(needed)}. Free some space, or choose another folder."
            )

    def fetch(self, shards: Collection[Shard]) -> None:
        """Fetch these shards and their indexes, several at a time, unless they are there."""
        paths = [
            path
            for shard in shards
            for path in map(self.folder_of(shard).path, (shard.name, index_name(shard.name)))
            if path in self._originals and self._is_absent(path)
        ]
        threads, coming = DaemonThreads(_FETCHERS, "daskshard-fetch"), []
        try:
            # While Python exits, no thread can be started; `mending` then does the work.
            with contextlib.suppress(RuntimeError):
                for path in paths:
                    coming.append(threads.submit(functools.partial(self._provide, path)))
            for future in coming:
                future.result()
        finally:
            threads.close()

    def mending(self, read_copies: Callable[[], T], read_store: Callable[[], T]) -> T:
        """Return what is read from the copies, and fetch each that turns out absent or damaged.

        If sound copies can't be read, the store's own files get to say what is wrong with them.
        """
        mended = collections.Counter[str]()
        while True:
            try:
                return read_copies()
            except DaskshardError as error:
                path = error.file
                if path is None or path not in self._originals:
                    raise
            if mended[path] == _MENDINGS:
                return read_store()
            mended[path] += 1
            self._provide(path)

    def _provide(self, path: str) -> None:
        """See to it that a copy is sound. Of all who ask at once, only the first fetches it."""
        original = self._originals[path]
        # If the folder is removed meanwhile, the read fails and asks again.
        with self._writing(), contextlib.suppress(FileNotFoundError), self._draft(path) as draft:
            with contextlib.suppress(OSError, BadRecord):
                self._check(path, original)
                return
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)  # the disk may have no room for two
            try:
                with open(draft, "wb") as file:
                    file.writelines(self._content(original))
                self._check(draft, original)
            except BadRecord as error:
                raise damaged(self._store / original.name, error) from None
            os.replace(draft, path)

    @contextlib.contextmanager
    def _draft(self, path: str) -> Iterator[str]:
        from daskshard.loading.locking import sole_draft  # needs a Unix, as no other loading does

        os.makedirs(posixpath.dirname(path), exist_ok=True)
        with sole_draft(path + TEMPORARY_ENDING):
            yield path + TEMPORARY_ENDING

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Explain a failure of the cache's disk. Those of the store are ours already."""
        try:
            yield
        except OSError as error:
            raise DaskshardError(
                f"Can't write to the cache {self._cache}: {error.strerror or error}. Give `cache` "
                "a folder that you can write to and that has room for the shards, or leave it out.",
                file=self._cache,
            ) from None

    def _content(self, original: _Original) -> Iterator[bytes]:
        if (file := self._store.find(original.name)) is None:
            raise missing(self._store / original.name)
        if file.size > original.most_bytes:
            raise BadRecord(f"it has {file.size:,} bytes, more than were written")
        for start in range(0, file.size, PART_BYTES):
            yield self._store.read(original.name, start, min(PART_BYTES, file.size - start))

    def _check(self, path: str, original: _Original) -> None:
        """Raise `BadRecord` unless a local file is what the original should be."""
        shard = original.shard
        with open(path, "rb") as file:
            if original.name == shard.name and (size := os.path.getsize(path)) != shard.bytes:
                raise BadRecord(f"it has {size:,} bytes, not {shard.bytes:,}")
            if original.crc32c is not None:
                crc = 0
                while chunk := file.read(_CHECK_BYTES):
                    crc = crc32c(chunk, crc)
                if crc != original.crc32c:
                    raise BadRecord("its checksum is not the one in the manifest")
            elif shard.records == 1:
                stored = np.fromfile(file, np.uint8)
                allocate = functools.partial(np.empty, dtype=np.uint8)
                BatchCodec(self._manifest.records).unpack(stored, shard.rows, allocate)
                if stored[-TAIL_BYTES:].tobytes().hex() != shard.tail:
                    raise BadRecord("it has changed since the dataset was opened")


def _files_of(shard: Shard, manifest: Manifest) -> Iterator[_Original]:
    name = shard.name
    yield _Original(name, shard, shard.bytes, shard.crc32c)
    if (crc := shard.index_crc32c) is not None:
        yield _Original(index_name(name), shard, shard.records * INDEX_LINE_BYTES, crc)
    if (crc := shard.groups_crc32c) is not None:
        yield _Original(groups_name(name), shard, groups.file_bytes(manifest, shard), crc)
    if (crc := shard.columns_crc32c) is not None:
        yield _Original(columns_name(name), shard, columns.file_bytes(manifest, shard), crc)
    if (crc := shard.breaks_crc32c) is not None:
        yield _Original(breaks_name(name), shard, breaks.file_bytes(shard), crc)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGITS]
