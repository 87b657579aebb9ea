"""Files and folders that work the same on a disk and at a URL."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO, cast

from daskshard.core.storage import remote
from daskshard.core.storage.drivers import is_s3
from daskshard.core.storage.failures import explained, unless_absent
from daskshard.core.storage.probing import files_on_disk, is_folder
from daskshard.core.storage.remote import Buffer
from daskshard.core.storage.remote_file import RemoteFile
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.errors import DaskshardError

_VERSION_KEYS = (
    *("ETag", "etag", "mtime", "LastModified", "Last-Modified", "last_modified"),
    *("updated", "modify", "created"),
)
_WRITE_BYTES, _WRITE_BACK_BYTES = 2**17, 2**22
_LOST_WRITES = {errno.EIO, errno.ESTALE, errno.ENOSPC, errno.EDQUOT}


@dataclass(frozen=True)
class File:
    """One state of a file: a new size or `version` means that it has changed."""

    path: str
    size: int
    version: str

    @classmethod
    def find(cls, path: str) -> File | None:
        """Return a file's present state, or None if there is no such file."""
        with explained(path, "read"), unless_absent():
            if is_url(path):
                return cls.from_info(path, remote.file_info(path))
            return cls.from_status(path, os.stat(path))
        return None

    @classmethod
    def from_status(cls, path: str, status: os.stat_result) -> File:
        return cls(path, status.st_size, str(status.st_mtime_ns))

    @classmethod
    def from_info(cls, path: str, info: dict[str, Any]) -> File:
        """Return the state that fsspec's `info` describes."""
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
        version = version.timestamp() if isinstance(version, datetime) else version
        return cls(path, int(info.get("size") or 0), str(version))

    @property
    def witness(self) -> File | None:
        """The one file to look at for whether this is still so. A store has many."""
        return self

    def __str__(self) -> str:
        return redact(self.path)

    def __repr__(self) -> str:  # Dask logs a failed task's arguments
        return f"File({str(self)!r}, {self.size}, {self.version!r})"


def open_file(path: str, size: int = 0) -> BinaryIO:
    """Open a local or remote file for reading at any place. Call it within `explained`.

    Give the `size` that the file was found with, if any, which spares a request.
    """
    return cast(BinaryIO, RemoteFile(path, size)) if is_url(path) else open(path, "rb")


def read_file(path: str, limit: int) -> bytes:
    """Return a small file's content, and refuse one of over `limit` bytes."""
    with explained(path, "read"):
        if is_s3(path):
            content = remote.read_range(path, 0, limit + 1)
        else:
            with open_file(path) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                content = file.read(min(limit, size) + 1)  # which sets aside all that it may get
    if len(content) > limit:
        raise DaskshardError(
            f"{redact(path)} is larger than the limit of {limit // 2**20} MiB for such a file. "
            "Check that it is the file that you meant.",
            file=redact(path),
        )
    return content


@dataclass(frozen=True)
class Folder:
    """A folder whose files are named by relative paths, and appear whole or not at all."""

    url: str

    @property
    def local(self) -> bool:
        return not is_url(self.url)

    def __str__(self) -> str:
        return redact(self.url)

    def __repr__(self) -> str:
        return f"Folder({str(self)!r})"

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.path(name))

    def path(self, name: str) -> str:
        """Return the path or URL of a name in the folder."""
        if not name:
            return self.url
        if self.url.startswith("http"):  # a query that signs a whole folder stays at the end
            url, separator, query = self.url.partition("?")
            return f"{url}/{name}{separator}{query}"
        return f"{self.url}/{name}"

    def find(self, name: str) -> File | None:
        """Return a file's present state, or None if there is no such file."""
        return File.find(self.path(name))

    def files(self, *, follow_links: bool = False) -> dict[str, File]:
        """Return every file below the folder, by its relative path. A failed listing raises."""
        if self.local:
            return self._by_name(files_on_disk(self.url, follow_links=follow_links))
        with explained(self.url, "list"):
            listing = functools.partial(remote.list_below, follow_links=follow_links)
            infos = remote.retried(self.url, listing)
            return {name: File.from_info(self.path(name), info) for name, info in infos.items()}

    def _by_name(self, found: Iterable[tuple[str, os.stat_result]]) -> dict[str, File]:
        start = len(self.url.rstrip("/")) + 1
        return {path[start:]: File.from_status(path, status) for path, status in found}

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """Return a file's bytes from `start`, fewer than `length` if the file ends sooner.

        A file that doesn't exist raises `MissingFileError`, and no other failure does.
        """
        path = self.path(name)
        with explained(path, "read"):
            if self.local:
                with open(path, "rb") as file:
                    file.seek(start)
                    return file.read(length)
            return remote.read_range(path, start, length)

    def write(
        self,
        name: str,
        chunks: Iterable[Buffer],
        *,
        sync: bool = True,
        waiting: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """Write a file whole, even if another process writes it at the same time.

        With `sync`, it also outlasts a power cut; the wait for the disk passes in `waiting()`.
        """
        path = self.path(name)
        with explained(path, "write"):
            if self.local:
                _write_to_disk(path, chunks, sync, waiting)
            else:
                remote.upload(path, chunks)

    def move(self, name: str, target: Folder) -> None:
        """Give a file the same name in another folder of the same filesystem."""
        with explained(target.path(name), "write"):
            if self.local:
                os.replace(self.path(name), target.path(name))
            else:
                remote.move(self.path(name), target.path(name))

    def remove(self, name: str) -> None:
        """Remove a file, if it exists."""
        path = self.path(name)
        with explained(path, "remove"), unless_absent():
            if self.local:
                os.remove(path)
            else:
                remote.retried(path, lambda fs, inner: fs.rm_file(inner))

    def remove_many(self, names: Iterable[str]) -> None:
        """Remove those of some files that exist, in any order, and with few waits."""
        names = list(names)
        if is_s3(self.url) and len(names) > 1:
            with explained(self.url, "remove files in"):
                names = remote.remove_together(self.url, names)
        side_by_side(self.remove, names, remote=not self.local)

    def create(self) -> None:
        """Make the folder and its parents on a disk. At a URL, writing a file does that."""
        if self.local and not is_folder(self.url):
            with explained(self.url, "create"):
                os.makedirs(self.url, exist_ok=True)

    def sync(self) -> None:
        """Make renames in the folder outlast a power cut, where the filesystem can."""
        if not self.local:
            return
        with explained(self.url, "write"):
            try:
                descriptor = os.open(self.url, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:
                if error.errno in _LOST_WRITES:
                    raise

    def remove_all(self) -> None:
        """Remove the folder with all that it holds. On a disk, what can't be removed stays."""
        if self.local:
            with contextlib.suppress(OSError):  # on a network filesystem, each removal waits
                for _, _, names, folder in os.fwalk(self.url):
                    side_by_side(functools.partial(os.unlink, dir_fd=folder), names, remote=False)
            shutil.rmtree(self.url, ignore_errors=True)
            return
        self.remove_many(self.files())  # fsspec's `rm` would take brackets in a name for a glob
        remote.remove_if_empty(self.url, below=True)

    def remove_if_empty(self) -> None:
        if self.local:
            with contextlib.suppress(OSError):
                os.rmdir(self.url)
        else:
            remote.remove_if_empty(self.url)


def _write_to_disk(
    path: str,
    chunks: Iterable[Buffer],
    sync: bool,
    waiting: Callable[[], AbstractContextManager[None]],
) -> None:
    """Write a file under a temporary name, and then give it its own."""
    temporary = path + remote.temporary_ending()
    try:
        with open(temporary, "wb", _WRITE_BYTES) as file:
            writes = _in_even_writes(chunks, only_short=not sync)
            file.writelines(_writing_behind(writes, file) if sync else writes)
            if sync:
                file.flush()
                with waiting():
                    os.fsync(file.fileno())
                    _release_cache(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        raise


def _writing_behind(chunks: Iterable[Buffer], file: BinaryIO) -> Iterator[Buffer]:
    """Have the disk start on what is written, so that little is left to wait for at the end."""
    started = written = 0
    for chunk in chunks:
        yield chunk
        written += len(chunk)
        if written - started >= _WRITE_BACK_BYTES + _WRITE_BYTES:  # the last may be in the buffer
            _release_cache(file.fileno(), started, _WRITE_BACK_BYTES)
            started += _WRITE_BACK_BYTES


def _in_even_writes(chunks: Iterable[Buffer], only_short: bool) -> Iterator[Buffer]:
    """Cut a file's bytes so that each write ends at a multiple of `_WRITE_BYTES`.

    Linux then finds one run of free pages for each. A file that stays in the page cache should
    have `only_short` ones: long runs are mostly memory that a virtual machine has handed back to
    its host, and that takes five times as long to fill.
    """
    room = _WRITE_BYTES
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest.nbytes >= room:
            rest = rest.cast("B")
            yield rest[:room]
            rest = rest[room:]
            room = _WRITE_BYTES * (1 if only_short else max(1, len(rest) // _WRITE_BYTES))
        yield rest
        room -= rest.nbytes


def _release_cache(descriptor: int, start: int = 0, length: int = 0) -> None:
    """Let the next file have this one's pages, rather than push the input out of the cache.

    Linux starts to write those that aren't on the disk yet. A `length` of 0 stands for all.
    """
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)
