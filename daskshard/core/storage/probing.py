"""Asking what is there, without taking a failure for a no.

`os.path.isdir`, `os.walk` and their like answer that nothing is there when a disk fails, so the
package asks here instead. `remote` does the same for URLs.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from daskshard.core.storage.failures import explained, is_outage, unless_absent

_NOTHING_THERE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_CLOSED = {errno.EACCES, errno.EPERM}


@contextlib.contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """Leave the block quietly after an error of these kinds, unless an outage caused it."""
    try:
        yield
    except kinds as error:
        if is_outage(error):
            raise


def status(path: str, *, follow: bool = True, skip_closed: bool = False) -> os.stat_result | None:
    """Return a path's status; None if nothing is there or, with `skip_closed`, we may not look."""
    with explained(path, "read"):
        try:
            return os.stat(path, follow_symlinks=follow)
        except OSError as error:
            if error.errno not in _NOTHING_THERE and not (skip_closed and error.errno in _CLOSED):
                raise
        except ValueError:  # a null byte, which no path holds
            pass
    return None


def _mode(path: str, **options: bool) -> int:
    found = status(path, **options)
    return found.st_mode if found else 0


def is_folder(path: str, *, skip_closed: bool = False) -> bool:
    return stat.S_ISDIR(_mode(path, skip_closed=skip_closed))


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(path))


def is_link(path: str) -> bool:
    return stat.S_ISLNK(_mode(path, follow=False))


def real_path(path: str) -> str:
    """Return a path without links, as far as it exists."""
    with explained(path, "read"):
        try:
            return os.path.realpath(path, strict=True)
        except OSError as error:
            if error.errno not in _NOTHING_THERE | _CLOSED:
                raise
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(real_path(parent), name) if name else parent


def files_on_disk(
    folder: str, *, follow_links: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file below a folder with its status. Links to folders need `follow_links`."""
    return _files_below(folder, () if follow_links else None)


def subfolders_on_disk(folder: str) -> list[str]:
    """Return the names of a folder's folders, and of its links to folders."""
    return [entry.name for entry, is_one in _entries(folder) if is_one or is_folder(entry.path)]


def _entries(folder: str) -> list[tuple[os.DirEntry[str], bool]]:
    """Return a folder's entries, each with whether it is a folder itself."""
    with explained(folder, "list"), unless_absent(), os.scandir(folder) as entries:
        return [(entry, entry.is_dir(follow_symlinks=False)) for entry in entries]
    return []


def _files_below(
    folder: str, links: tuple[str, ...] | None
) -> Iterator[tuple[str, os.stat_result]]:
    """`links` has the targets of the links that led here, or is None if none is to be followed."""
    for entry, has_entries in _entries(folder):
        if has_entries:
            yield from _files_below(entry.path, links)
            continue
        found = status(entry.path)
        if found and not stat.S_ISDIR(found.st_mode):
            yield entry.path, found
        elif found and links is not None and (target := real_path(entry.path)) not in links:
            yield from _files_below(entry.path, (*links, target))
