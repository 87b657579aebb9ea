"""Which of many names a folder holds, at little cost for each and none for what else lies below."""

from __future__ import annotations

import os
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from daskshard.core.storage import remote
from daskshard.core.storage.failures import explained, unless_absent
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.probing import status
from daskshard.core.storage.waiting import side_by_side

_STATUSES_AT_ONCE = 2**14  # whose answers are held together
_LEAST_SHARES = 2**8


class _Entries(NamedTuple):
    """What lies right in a folder. A file has its size and version, if the listing told them."""

    files: dict[str, tuple[int, str] | None]
    folders: list[str]


class Inventory:
    """A look at a folder. Each folder in it is listed once, when a name in it is first asked for.

    A failed listing raises. A file that is closed to us counts as absent.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._listed: dict[str, _Entries] = {}

    def names_in(self, parents: Iterable[str]) -> Iterator[str]:
        """Yield the relative path of all but the folders that lies right in these folders."""
        for parent in self._list(parents):
            start = f"{parent}/" if parent else ""
            yield from (start + name for name in self._listed[parent].files)

    def states(self, names: Sequence[str]) -> Iterator[tuple[int, str] | None]:
        """Yield each file's size and version, or None where there is no file."""
        self._list(parents_of(names))
        if not self.folder.local:
            for parent, _, name in (name.rpartition("/") for name in names):
                yield self._listed[parent].files.get(name)
            return
        for start in range(0, len(names), _STATUSES_AT_ONCE):
            some = names[start : start + _STATUSES_AT_ONCE]
            step = len(some) // _LEAST_SHARES + 1  # timing each call would take half as long again
            shares = (some[at : at + step] for at in range(0, len(some), step))
            for states in side_by_side(self._states_on_disk, shares, remote=False):
                yield from states

    def sizes(self, names: Sequence[str]) -> Iterator[int | None]:
        """Yield each file's size, or None where there is no file."""
        return (state[0] if state else None for state in self.states(names))

    def present(self, names: Sequence[str]) -> list[str]:
        """Return those of the names that are files."""
        return [name for name, state in zip(names, self.states(names), strict=True) if state]

    def taken(self, names: Sequence[str]) -> list[str]:
        """Return the names under which a new file would replace something, or fail to."""
        if not self.folder.local:
            return self.present(names)
        # A disk may take two spellings for one name, and only it can tell.
        alike = {
            _folded(name)
            for parent in self._list(parents_of(names))
            for kind in self._listed[parent]
            for name in kind
        }
        likely = [name for name in names if _folded(name.rpartition("/")[2]) in alike]
        paths = map(self.folder.path, likely)
        found = side_by_side(lambda path: bool(status(path, follow=False)), paths, remote=False)
        return [name for name, is_taken in zip(likely, found, strict=True) if is_taken]

    def _list(self, parents: Iterable[str]) -> list[str]:
        parents = list(parents)
        new = [parent for parent in parents if parent not in self._listed]
        self._listed |= zip(new, _entries_of(self.folder, new), strict=True)
        return parents

    def _states_on_disk(self, names: Sequence[str]) -> list[tuple[int, str] | None]:
        return list(map(self._state_on_disk, names))

    def _state_on_disk(self, name: str) -> tuple[int, str] | None:
        parent, _, own = name.rpartition("/")
        if own not in self._listed[parent].files:
            return None
        path = f"{self.folder.url}/{name}"
        try:
            found: os.stat_result | None = os.stat(path)
        except OSError:  # only now, since it costs as much as the call
            found = status(path, skip_closed=True)
        if found is None or stat.S_ISDIR(found.st_mode):
            return None
        return found.st_size, str(found.st_mtime_ns)


def parents_of(names: Iterable[str]) -> list[str]:
    """Return the folders in which these relative paths lie, in order. The top one is ''."""
    return sorted({name.rpartition("/")[0] for name in names})


def subfolders(folder: Folder) -> list[str]:
    """Return the names of the folders that lie right in a folder."""
    return _entries(folder).folders


def names_below(folder: Folder) -> Iterator[str]:
    """Yield the relative path of each file below a folder. A level is listed when it is reached."""
    level = [""]
    while level:
        parents, level = level, []
        for parent, entries in zip(parents, _entries_of(folder, parents), strict=True):
            start = f"{parent}/" if parent else ""
            yield from (start + name for name in entries.files)
            level += [start + name for name in entries.folders]


def has_files(folder: Folder) -> bool:
    """Tell whether any file lies below a folder."""
    return any(names_below(folder))


def _entries_of(folder: Folder, parents: list[str]) -> list[_Entries]:
    return side_by_side(_entries, (folder / name for name in parents), remote=not folder.local)


def _entries(folder: Folder) -> _Entries:
    entries = _Entries({}, [])
    with explained(folder.url, "list"):
        if folder.local:
            with unless_absent(), os.scandir(folder.url) as found:
                for entry in found:
                    if entry.is_dir(follow_symlinks=False):
                        entries.folders.append(entry.name)
                    else:
                        entries.files[entry.name] = None
            return entries
        for name, info in remote.retried(folder.url, remote.list_folder).items():
            if info["type"] != "directory":
                file = File.from_info(name, info)
                entries.files[name] = file.size, file.version
            elif not info.get("islink"):
                entries.folders.append(name)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
