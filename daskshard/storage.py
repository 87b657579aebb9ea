"""Files and folders, on a local disk or at an fsspec URL."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeAlias

from daskshard.errors import DaskshardError

Buffer: TypeAlias = "bytes | bytearray | memoryview"
PathLike: TypeAlias = "str | os.PathLike[str]"
TEMPORARY_ENDING = ".partial"


def is_url(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.:-]+://", path))


def absolute(path: PathLike, base: str = "") -> str:
    """A location that means the same in every working folder."""
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def redact(text: str) -> str:
    """Take passwords and signed queries out of the URLs in a text."""
    text = re.sub(r"(?<=://)[^/\s@]*@", "", text)
    return re.sub(r"(https?://[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec filesystem of a URL, and the path within it."""
    import fsspec

    try:
        # Listings must be fresh: other processes write while we look.
        fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise DaskshardError(redact(f"{url}: {error}")) from error
    return fs, path


@contextlib.contextmanager
def explained(path: str, doing: str) -> Iterator[None]:
    """Turn the system's error about a file into ours."""
    try:
        yield
    except OSError as error:
        fixes = {
            errno.ENOSPC: "Free some space, then run the same command again.",
            errno.EDQUOT: "Free some of your quota, then run the same command again.",
            errno.EACCES: "Check its permissions.",
            errno.EROFS: "Choose a place that can be written.",
        }
        fix = fixes.get(error.errno or 0, "Check the path, and that you can reach it.")
        cause = error.strerror or str(error) or type(error).__name__
        raise DaskshardError(redact(f"Can't {doing} {path}: {cause}. {fix}")) from error


@dataclass(frozen=True)
class File:
    """One state of a file: a new size or `version` means that it has changed."""

    path: str
    size: int
    version: str

    @classmethod
    def find(cls, path: str) -> File | None:
        with explained(path, "read"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if is_url(path):
                fs, inner = filesystem(path)
                return cls.from_info(path, fs.info(inner))
            status = os.stat(path)
            return cls(path, status.st_size, str(status.st_mtime_ns))
        return None

    @classmethod
    def from_info(cls, path: str, info: dict[str, Any]) -> File:
        keys = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created")
        version = next((info[key] for key in keys if info.get(key)), "")
        return cls(path, int(info.get("size") or 0), str(version))

    def __str__(self) -> str:
        return redact(self.path)


def open_file(path: str) -> BinaryIO:
    """Open a local or remote file for reading at any place."""
    if not is_url(path):
        return open(path, "rb")
    fs, inner = filesystem(path)
    file: BinaryIO = fs.open(inner, "rb")
    return file


def read_file(path: str, limit: int) -> bytes:
    """A small file's content; one of over `limit` bytes is refused."""
    with explained(path, "read"), open_file(path) as file:
        content = file.read(min(limit, file.seek(0, os.SEEK_END) - file.seek(0)) + 1)
    if len(content) > limit:
        raise DaskshardError(
            f"{redact(path)} is larger than the limit of {limit // 2**20} MiB for such a file. "
            "Check that it is the file that you meant."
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

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.path(name))

    def path(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def find(self, name: str) -> File | None:
        return File.find(self.path(name))

    def files(self) -> dict[str, File]:
        """Every file below the folder, by its relative path."""
        with explained(self.url, "list"):
            if self.local:
                paths = (f"{top}/{name}" for top, _, names in os.walk(self.url) for name in names)
                found = filter(None, map(File.find, paths))
                return {file.path[len(self.url) + 1 :]: file for file in found}
            fs, root = filesystem(self.url)
            infos = {path[len(root) + 1 :]: i for path, i in fs.find(root, detail=True).items()}
            return {name: File.from_info(self.path(name), i) for name, i in infos.items() if name}

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """A file's bytes from `start`; fewer than `length` if the file ends sooner."""
        path = self.path(name)
        with explained(path, "read"):
            if self.local:
                with open(path, "rb") as file:
                    file.seek(start)
                    return file.read(length)
            fs, inner = filesystem(path)
            return bytes(fs.cat_file(inner, start, None if length is None else start + length))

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
            if not self.local:
                _upload(path, chunks)
                return
            temporary = f"{path}.{uuid.uuid4().hex[:12]}{TEMPORARY_ENDING}"
            try:
                with open(temporary, "wb") as file:
                    file.writelines(chunks)
                    if sync:
                        file.flush()
                        with waiting():
                            os.fsync(file.fileno())
                os.replace(temporary, path)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.remove(temporary)
                raise

    def move(self, name: str, target: Folder) -> None:
        """Give a file the same name in another folder of the same filesystem."""
        with explained(target.path(name), "write"):
            if self.local:
                os.replace(self.path(name), target.path(name))
            else:
                fs, inner = filesystem(self.path(name))
                fs.cp_file(inner, filesystem(target.path(name))[1])
                fs.rm_file(inner)

    def remove(self, name: str) -> None:
        path = self.path(name)
        with explained(path, "remove"), contextlib.suppress(FileNotFoundError):
            if self.local:
                os.remove(path)
            else:
                fs, inner = filesystem(path)
                fs.rm_file(inner)

    def create(self) -> None:
        if self.local:
            with explained(self.url, "create"):
                os.makedirs(self.url, exist_ok=True)

    def sync(self) -> None:
        """Make renames in the folder outlast a power cut, where the filesystem can."""
        if self.local:
            with contextlib.suppress(OSError):
                descriptor = os.open(self.url, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def remove_all(self) -> None:
        if self.local:
            shutil.rmtree(self.url, ignore_errors=True)
        elif names := list(self.files()):
            fs, root = filesystem(self.url)
            with explained(self.url, "remove"):
                fs.rm([f"{root}/{name}" for name in names])

    def remove_if_empty(self) -> None:
        if self.local:
            with contextlib.suppress(OSError):
                os.rmdir(self.url)


def _upload(url: str, chunks: Iterable[Buffer]) -> None:
    fs, inner = filesystem(url)
    fs.pipe_file(inner, b"".join(bytes(chunk) for chunk in chunks))
