"""Opening a ROOT file for uproot, without parsing its headers again for each piece."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from daskshard.core.optional import require
from daskshard.core.storage.failures import explained, is_storage_failure
from daskshard.core.storage.files import File, open_file
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import Kind, require_kind
from daskshard.sources.root.stream import Stream
from daskshard.sources.root.trees import Trees

ROOT_KIND = Kind("ROOT", (".root",), starts=(b"root\0",), last_resort=True)

_HEADER_BYTES = 100  # with the file's UUID and length
_MOST_CAUSE = 120  # characters of uproot's error


class _Last(threading.local):
    """The headers that a thread parsed last. For 1,500 branches, that takes as long as a piece."""

    key: tuple[File, bytes] | None = None
    parsed: tuple[Trees, Stream] | None = None


_last = _Last()


@contextlib.contextmanager
def open_root(file: File) -> Iterator[tuple[Trees, Stream]]:
    """Open a file. uproot's errors in the block become ours."""
    require("uproot", "Reading ROOT files", "root")
    with explained(file.path, "read"), open_file(file.path, file.size) as opened:
        # The header too, since a server need not give a file's version.
        key = file, opened.read(_HEADER_BYTES)
        if not key[1].startswith(ROOT_KIND.starts):
            require_kind(file, [ROOT_KIND])
        parsed = _last.parsed if _last.key == key else None
        _last.key = _last.parsed = None  # after an error, they may be half parsed
        stream = parsed[1] if parsed else Stream()
        with stream.backed_by(opened), reading(file):
            parsed = parsed or (_trees(file, stream, opened.seek(0, os.SEEK_END)), stream)
            yield parsed
        _last.key, _last.parsed = key, parsed


def _trees(file: File, stream: Stream, size: int) -> Trees:
    import uproot

    root = size >= _HEADER_BYTES and uproot.ReadOnlyFile(
        stream,
        handler=uproot.ObjectSource,
        use_threads=False,
        object_cache=None,
        array_cache=None,
        begin_chunk_size=_HEADER_BYTES,
    )
    if not root or size < root.fEND:
        raise DaskshardError(f"{file} is cut short. Copy or write it again.", file=file)
    return Trees(file, root.root_directory, stream)


@contextlib.contextmanager
def reading(file: File, name: str | None = None) -> Iterator[None]:
    """Turn uproot's errors into ours. For a damaged file, it raises nearly any kind."""
    try:
        yield
    except (DaskshardError, ImportError, MemoryError):
        raise
    except Exception as error:
        if is_storage_failure(error):
            raise
        cause = str(error).strip().partition("\n")[0][:_MOST_CAUSE] or type(error).__name__
        what = f"{file}: {name!r}" if name else file
        fix = "Copy or write the file again" + (", or leave the field out." if name else ".")
        raise DaskshardError(f"{what} can't be read ({cause}). {fix}", file=file) from error
