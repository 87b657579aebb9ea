"""Reading the small files that lie beside a shard."""

from __future__ import annotations

from daskshard.core.storage.files import Folder
from daskshard.format.damage import damaged, missing
from daskshard.format.frames import crc32c


def read_side_file(folder: Folder, name: str, size: int, crc: int | None, what: str) -> bytes:
    """Return a file's content, if it has this size and checksum. `what` says what it should be."""
    if (file := folder.find(name)) is None:
        raise missing(folder / name)
    content = folder.read(name, 0, size) if file.size == size else b""
    if len(content) != size or crc32c(content) != crc:
        raise damaged(file, f"it is not {what}")
    return content
