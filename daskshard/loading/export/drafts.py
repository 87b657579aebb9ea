"""Files that are written side by side, and appear in a folder once all of them are whole."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import status, subfolders_on_disk
from daskshard.loading.locking import sole_draft

_HIDDEN = ".daskshard-export-"
_BUFFER_BYTES = 16 * 2**20  # of all files together
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


class Drafts:
    """The unfinished files of `names`. At most one is open at a time, however many there are."""

    def __init__(self, folder: Folder, hidden: Folder, names: Sequence[str]) -> None:
        self._folder = folder
        # Numbered, so that no search for *.npy or *.dat finds what a killed export left.
        self._paths = {name: hidden.path(f"{number}.part") for number, name in enumerate(names)}
        self._waiting: defaultdict[str, list[bytes]] = defaultdict(list)
        self._waiting_bytes = 0

    def add(self, name: str, chunks: Iterable[bytes]) -> None:
        """Append to a file."""
        for chunk in chunks:
            self._waiting[name].append(chunk)
            self._waiting_bytes += sys.getsizeof(chunk)
            if self._waiting_bytes >= _BUFFER_BYTES:
                self._write(list(self._waiting))

    def finish(self) -> None:
        """Write the rest, so that it outlasts a power cut."""
        self._write(self._paths, sync=True)

    def _write(self, names: Iterable[str], *, sync: bool = False) -> None:
        for name in names:
            with explained(self._folder.path(name), "write"), open(self._paths[name], "ab") as file:
                file.writelines(self._waiting.pop(name, ()))
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        self._waiting_bytes = 0

    def publish(self) -> None:
        """Give the finished files their names, or after a failure, put back what was there.

        Every old file leaves before the first new one comes, so that not even a kill mixes them.
        """
        places = {self._folder.path(name): draft for name, draft in self._paths.items()}
        leaving = [(old, f"{draft}.old") for old, draft in places.items() if _exists(old)]
        coming = [(draft, place) for place, draft in places.items()]
        begun = []
        try:
            for moves in (leaving, coming):
                for move in moves:
                    begun.append(move)  # first, since Ctrl-C may come right after the move
                    self._move(*move)
                self._folder.sync()
        except BaseException:
            for source, target in reversed(begun):
                if not _exists(source):
                    self._move(target, source)
            raise

    def _move(self, source: str, target: str) -> None:
        with explained(self._folder.url, "write"):
            os.replace(source, target)


def _exists(path: str) -> bool:
    return status(path, follow=False) is not None


@contextlib.contextmanager
def drafts_in(folder: Folder, names: Sequence[str]) -> Iterator[Drafts]:
    """Wait for other exports to the folder, and give drafts. What isn't published is removed."""
    with contextlib.ExitStack() as stack:
        if status(folder.url) is None:
            stack.callback(folder.remove_if_empty)
        folder.create()
        with explained(folder.url, "write"):
            if _lock(folder, stack):  # then any other drafts are those of an export that was killed
                for name in subfolders_on_disk(folder.url):
                    if name.startswith(_HIDDEN):
                        (folder / name).remove_all()
            hidden = Folder(tempfile.mkdtemp(prefix=_HIDDEN, dir=folder.url))
        stack.callback(hidden.remove_all)
        yield Drafts(folder, hidden, names)


def _lock(folder: Folder, stack: contextlib.ExitStack) -> bool:
    """Hold the folder until the stack closes, and tell whether its filesystem has locks."""
    name = f"{_HIDDEN}lock"
    try:
        stack.enter_context(sole_draft(folder.path(name)))
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        folder.remove(name)
        return False
    return True
