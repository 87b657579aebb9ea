"""Reading and writing through fsspec, with retries, and without half-written objects."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import posixpath
import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from daskshard.core.storage import azure, s3, web
from daskshard.core.storage.drivers import (
    OBJECT_STORES,
    SERVERS,
    SSH,
    filesystem,
    is_chained,
    is_s3,
)
from daskshard.core.storage.failures import (
    code_of,
    explained,
    failure,
    is_absent,
    may_pass,
    unless_absent,
)
from daskshard.core.storage.urls import protocol_of, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.threads import DaemonThreads
from daskshard.errors import DaskshardError

Buffer: TypeAlias = "bytes | bytearray | memoryview"
Result = TypeVar("Result")

TEMPORARY_ENDING = ".partial"
RETRY_PAUSES = (0.2, 1.0, 4.0)
PART_BYTES = 16 * 2**20
_PARTS_AT_ONCE = 4  # which a shard of the usual size has

_buckets: set[str] = set()  # those that need no further look


def temporary_ending() -> str:
    """Return what follows a file's name while it is written. No two writers get the same."""
    return f".{uuid.uuid4().hex[:12]}{TEMPORARY_ENDING}"


def retried(url: str, call: Callable[[Any, str], Result]) -> Result:
    """Return `call(filesystem, path)`, and try again after an error that may pass."""

    def attempt() -> Result:
        return call(*filesystem(url))

    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            if is_chained(url):
                return _one_thread(os.getpid()).submit_or_call(attempt).result()
            return attempt()
        except NotImplementedError:
            raise DaskshardError(
                f"Can't use {redact(url)}: the driver for {protocol_of(url)}:// lacks a call that "
                "is needed. Use a folder or a bucket.",
                file=redact(url),
            ) from None
        except Exception as error:
            if not may_pass(error) or (pause := next(pauses, None)) is None:
                raise
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # workers shouldn't be in step


@functools.cache
def _one_thread(process: int) -> DaemonThreads:
    """For caches and archives. fsspec gives each thread its own, which would fetch all again."""
    return DaemonThreads(1, "daskshard-chained")


def info_of(url: str) -> dict[str, Any]:
    """Return what fsspec knows of a file, such as its size."""
    return retried(url, lambda fs, path: _uniform(fs, fs.info(path)))


def file_info(url: str) -> dict[str, Any]:
    """Return `info_of` a file. On S3 that takes one request, and a folder counts as absent."""
    if not is_s3(url):
        return info_of(url)
    try:
        return retried(url, s3.object_info)
    except FileNotFoundError:
        _require_bucket(url, "read")  # the answer doesn't say which of the two is missing
        raise


def is_folder(url: str) -> bool:
    """Tell whether a URL is a folder. A failure to find out is an error."""
    if protocol_of(url) not in OBJECT_STORES:
        with unless_absent():  # fsspec's `isdir` takes any error for a no
            return info_of(url)["type"] == "directory"
        return False
    # A name may be both an object and a folder here, and only a listing tells.
    try:
        return retried(url, lambda fs, path: bool(fs.isdir(path)))
    except Exception as error:
        if not may_pass(error) and info_of(url)["type"] == "file":
            return False  # the right to read it is enough, without the right to list
        raise


def list_folder(fs: Any, folder: str, prefix: str = "") -> dict[str, dict[str, Any]]:
    """Return the infos of what lies right in a folder, by name: at least all with the `prefix`."""
    if prefix and "s3" in fs.protocol:
        with contextlib.suppress(ValueError):  # an older s3fs takes no prefix with a depth
            found = fs.find(folder, maxdepth=1, withdirs=True, detail=True, prefix=prefix)
            return _by_relative_path(fs, folder, found)
    with unless_absent():
        return _by_relative_path(
            fs, folder, {info["name"]: info for info in fs.ls(folder, detail=True)}
        )
    return {}


def list_below(fs: Any, root: str, *, follow_links: bool = False) -> dict[str, dict[str, Any]]:
    """Return files' infos by relative path, without the empty objects that stand for folders."""
    from fsspec.asyn import AsyncFileSystem

    kind = type(fs)
    finder = kind._find if issubclass(kind, AsyncFileSystem) else kind.find
    # The `find` that drivers inherit leaves out the subfolders that it fails to list.
    if finder in (AsyncFileSystem.find, AsyncFileSystem._find):
        return dict(sorted(_walk(fs, [root], follow_links)))
    strict = {} if fs.async_impl else {"on_error": _raise_unless_absent}
    found = fs.find(root, detail=True, **strict)
    # Given a file, adlfs answers with a list of its name.
    return _by_relative_path(fs, root, found) if isinstance(found, dict) else {}


def _walk(fs: Any, folders: list[str], follow_links: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the files below the last of `folders`, which was reached through the others."""
    for name, info in list_folder(fs, folders[-1]).items():
        path, is_link = posixpath.join(folders[-1], name), info.get("islink")
        if info["type"] != "directory" or (is_link and not follow_links):
            yield name, info
        elif not (is_link and _is_loop(fs, path, folders)):
            for below, file in _walk(fs, [*folders, path], follow_links):
                yield f"{name}/{below}", file


def _is_loop(fs: Any, link: str, folders: list[str]) -> bool:
    return hasattr(fs, "real_path") and fs.real_path(link) in map(fs.real_path, folders)


def _by_relative_path(fs: Any, root: str, infos: dict[str, Any]) -> dict[str, dict[str, Any]]:
    start, found = len(root.rstrip("/")) + 1 if root else 0, {}
    for path, info in infos.items():
        name = path[start:].rstrip("/") if info.get("type") == "directory" else path[start:]
        if name and not name.endswith("/"):
            found[name] = _uniform(fs, info)
    return found


def _uniform(fs: Any, info: dict[str, Any]) -> dict[str, Any]:
    return azure.with_quoted_etag(info) if "abfs" in fs.protocol else dict(info)


def _raise_unless_absent(error: OSError) -> None:
    if not is_absent(error):
        raise error


def read_range(url: str, start: int, length: int | None) -> bytes:
    """Return a file's bytes from `start`, fewer than `length` if the file ends sooner."""
    if length == 0:
        return b""
    end = None if length is None else start + length

    def read() -> bytes:
        return retried(url, lambda fs, path: bytes(fs.cat_file(path, start=start, end=end)))

    try:
        on_the_web = url.startswith("http")
        content = web.in_turn(url, start, length, read) if on_the_web and length else read()
    except Exception as error:
        if code_of(error) in ("416", "InvalidRange"):
            return b""
        raise
    # A simple web server ignores the range, and sends all.
    return content[start:end] if length is not None and len(content) > length else content


def upload(url: str, chunks: Iterable[Buffer]) -> None:
    """Write a file that appears whole or not at all, holding few of its parts in memory."""
    if protocol_of(url) in OBJECT_STORES:
        if protocol_of(url).startswith("s3"):
            _require_bucket(url, "write")
        (_send_to_s3 if is_s3(url) else _send)(url, _parts(chunks))
        return
    ending = temporary_ending()
    _make_parent(url)
    try:
        send = _send_at_offsets if url.partition("://")[0] in SSH else _send
        send(url + ending, _parts(chunks))
        _rename(url + ending, url)
    except BaseException:
        with contextlib.suppress(DaskshardError, NotImplementedError), explained(url, "remove"):
            fs, path = filesystem(url)
            fs.rm_file(path + ending)
        raise


def move(url: str, target: str) -> None:
    """Move a file within its store."""
    if protocol_of(url) in OBJECT_STORES:
        retried(url, lambda fs, path: _copy(fs, path, filesystem(target)[1]))
        with unless_absent():  # an attempt whose answer was lost may have removed it
            retried(url, lambda fs, path: fs.rm_file(path))
    else:
        _make_parent(target)
        _rename(url, target)


def _copy(fs: Any, path: str, target: str) -> None:
    fs.cp_file(path, target)
    if "abfs" in fs.protocol:
        azure.await_copy(fs, target)


def _rename(url: str, target: str) -> None:
    """Rename a file with the driver's own call, or else copy and remove it."""
    from fsspec import AbstractFileSystem

    attempts = 0

    def attempt(fs: Any, path: str) -> None:
        nonlocal attempts
        attempts += 1
        # The inherited `mv` would take brackets in a name for a glob, and a driver's own doesn't.
        if type(fs).mv is AbstractFileSystem.mv:
            fs.cp_file(path, filesystem(target)[1])
            fs.rm_file(path)
        else:
            fs.mv(path, filesystem(target)[1])

    size = info_of(url)["size"]
    try:
        retried(url, attempt)
    except OSError as error:
        # The server may have done it at an attempt whose answer was lost.
        if not (attempts > 1 and is_absent(error) and info_of(target)["size"] == size):
            raise


def remove_together(folder: str, names: list[str]) -> list[str]:
    """Remove objects of S3 by the thousand. Return the names that must be tried singly."""

    def remove(some: list[str]) -> list[str]:
        try:
            return retried(folder, functools.partial(s3.remove_objects, names=some))
        except OSError as error:
            if may_pass(error):
                raise
            return some  # not every store has this call, and a single removal says what is wrong

    groups = [names[at : at + s3.MOST_KEYS] for at in range(0, len(names), s3.MOST_KEYS)]
    return list(itertools.chain.from_iterable(side_by_side(remove, groups, remote=True)))


def remove_if_empty(url: str, *, below: bool = False) -> None:
    """Remove an empty folder of a server that has real ones, and first those `below` it."""
    if protocol_of(url) in SERVERS:
        with contextlib.suppress(DaskshardError), explained(url, "remove"):
            fs, path = filesystem(url)
            if below:
                _remove_folders_in(fs, path)
            fs.rmdir(path)


def _remove_folders_in(fs: Any, folder: str) -> None:
    for name, info in list_folder(fs, folder).items():
        if info["type"] == "directory" and not info.get("islink"):
            _remove_folders_in(fs, inner := posixpath.join(folder, name))
            fs.rmdir(inner)


def _make_parent(url: str) -> None:
    with contextlib.suppress(FileExistsError):
        retried(url, lambda fs, path: fs.makedirs(posixpath.dirname(path), exist_ok=True))


def _require_bucket(url: str, doing: str) -> None:
    """Refuse a bucket that doesn't exist. Some stores would make it, and hide a misspelt name."""
    if (bucket := "/".join(url.split("/")[:3])) in _buckets:
        return
    try:
        with contextlib.suppress(PermissionError):  # a key may be good for one prefix only
            info_of(bucket)
    except FileNotFoundError:
        raise failure(url, doing, "NoSuchBucket") from None
    _buckets.add(bucket)


def _parts(chunks: Iterable[Buffer]) -> Iterator[bytes]:
    """Yield the same bytes in parts of PART_BYTES. The last is shorter, and may be empty."""
    held = io.BytesIO()
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest.nbytes:
            rest = rest.cast("B")
            taken = held.write(rest[: PART_BYTES - held.tell()])
            rest = rest[taken:]
            if held.tell() == PART_BYTES:
                yield held.getvalue()
                held = io.BytesIO()
    yield held.getvalue()


def _send_at_offsets(url: str, parts: Iterator[bytes]) -> None:
    """Write a file where each part can be sent again, and no connection is held between them."""

    def send(part: bytes, offset: int) -> None:
        retried(url, lambda fs, path: fs.pipe_file(path, part, offset=offset))

    for number, part in enumerate(parts):
        send(part, number * PART_BYTES)


def _send_to_s3(url: str, parts: Iterator[bytes]) -> None:
    """Write an object in one request if it is small, or else some parts at a time."""
    held = [(1, next(parts))]
    if len(held[0][1]) < PART_BYTES:
        body = s3.as_body(held[0][1])
        retried(url, lambda fs, path: fs.pipe_file(path, body))
        return
    upload = retried(url, s3.Upload)

    def send(numbered: tuple[int, bytes]) -> None:
        retried(url, lambda fs, path: upload.send(fs, path, *numbered))

    try:
        rest = enumerate(filter(None, parts), 2)
        held += itertools.islice(rest, _PARTS_AT_ONCE - 1)
        while held:
            side_by_side(send, held, remote=True)
            held.clear()
            held += itertools.islice(rest, _PARTS_AT_ONCE)
        retried(url, upload.complete)
    except BaseException:
        with contextlib.suppress(DaskshardError), explained(url, "write"):
            upload.abort(*filesystem(url))
        raise


def _send(url: str, parts: Iterator[bytes]) -> None:
    """Write a file in one request if it is small, or else part by part."""
    first = next(parts)
    if len(first) < PART_BYTES:
        retried(url, lambda fs, path: fs.pipe_file(path, first))
        return
    from fsspec.spec import AbstractBufferedFile

    # The driver retries each part; the parts can't be made a second time here.
    file = retried(url, lambda fs, path: fs.open(path, "wb", block_size=PART_BYTES))
    try:
        for part in itertools.chain([first], parts):
            file.write(part)
        file.close()
    except BaseException:
        if isinstance(file, AbstractBufferedFile):
            # Else its finalizer would close it, and so commit what there is. Azure's driver does
            # that even with `autocommit=False`.
            file.closed = True
            with contextlib.suppress(DaskshardError), explained(url, "write"):
                file.discard()
        else:
            file.close()
        raise
