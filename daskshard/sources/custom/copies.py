"""Local copies of files at URLs, which any library can open."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import threading
import weakref

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.urls import is_url, redact

_BLOCK_BYTES = 16 * 2**20
# Workers are killed, and so can't tidy up. This waits until its input closes, as it then does too.
_REMOVER = 'read -r _; rm -rf -- "$1"'


class _Copy:
    """A downloaded file, which is removed with this object or with the process."""

    def __init__(self, file: File) -> None:
        with explained(tempfile.gettempdir(), "write"):
            folder = tempfile.mkdtemp(prefix="daskshard-download-")
            remover = subprocess.Popen(
                ["/bin/sh", "-c", _REMOVER, "sh", folder],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            weakref.finalize(self, remover.communicate, b"\n")
        # With the URL's folders, since a reader may take a label from them.
        parts = redact(file.path).rpartition("://")[2].partition("?")[0].split("/")
        self.path = os.path.join(folder, *(part for part in parts if part not in ("", ".", "..")))
        with explained(file.path, "read"):
            stream = open_file(file.path, file.size)
        with stream, explained(self.path, "write"):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with open(self.path, "wb") as target:
                shutil.copyfileobj(stream, target, _BLOCK_BYTES)


_LATEST = threading.local()  # each thread keeps its last copy, for the file's next piece
_SHARED: weakref.WeakValueDictionary[tuple[File, str], _Copy] = weakref.WeakValueDictionary()


def local_path(file: File, run: str) -> str:
    """Return a path on a disk, which lasts until this thread asks for another file's."""
    if not is_url(file.path):
        return file.path
    key = (file, file.version or run)  # without a version, an earlier run's copy may be stale
    _LATEST.copy = _SHARED.get(key)  # first, so that the last one makes room
    if _LATEST.copy is None:
        _LATEST.copy = _SHARED[key] = _Copy(file)
    return str(_LATEST.copy.path)
