"""Writing a local file that several processes or threads may want at once, so that one does."""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator

_descriptors: set[int] = set()
_opening = threading.Lock()  # so that no fork comes between opening a file and noting it


@contextlib.contextmanager
def sole_draft(path: str) -> Iterator[None]:
    """Wait to be the only one to have the file at `path`. Unless it is renamed, it is removed.

    The file is its own lock, which the system frees if its holder dies. The next holder then takes
    the file over, so nothing is left to clear away.
    """
    while True:
        with _locked(path) as descriptor:
            if not _is_at(descriptor, path):
                continue  # the one before us has renamed or removed it
            try:
                yield
            finally:
                if _is_at(descriptor, path):
                    os.remove(path)
            return


@contextlib.contextmanager
def _locked(path: str) -> Iterator[int]:
    with _opening:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        _descriptors.add(descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        with _opening:
            _descriptors.remove(descriptor)
            os.close(descriptor)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _let_go_in_child() -> None:
    """A forked child would otherwise hold its parent's locks for as long as it lives."""
    while _descriptors:
        os.close(_descriptors.pop())
    _opening.release()


os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_let_go_in_child
)
