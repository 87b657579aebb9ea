"""Names for very many numbered files, so that no folder gets more than a few thousand."""

from __future__ import annotations

import contextlib
import os

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import Folder

FILES_A_FOLDER = 1000


def numbered(number: int, prefix: str = "") -> str:
    """Return a file's name. From 1,000 on, each thousand has a subfolder, such as ``12xxx``."""
    thousand = number // FILES_A_FOLDER
    return f"{prefix}{thousand}xxx/{prefix}{number}" if thousand else f"{prefix}{number}"


def make_subfolders(folder: Folder, name: str) -> None:
    """Make the folders that a name passes through, but never `folder` itself, should it be gone."""
    path = folder.url
    for part in name.split("/")[:-1] if folder.local else ():
        path = f"{path}/{part}"
        with explained(path, "create"), contextlib.suppress(FileExistsError):
            os.mkdir(path)
