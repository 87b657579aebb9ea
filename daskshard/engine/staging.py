"""Rows on disk between the passes, so that memory stays flat and a lost worker loses none.

A staged file holds its rows in sections, one for each split or, in a shuffle, for each bucket.
It starts with each section's offset, length and CRC32C, and a section is an Arrow record batch.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Batch
from daskshard.core.schema import Schema, empty_batch
from daskshard.core.storage.files import Folder
from daskshard.core.tables import to_table
from daskshard.errors import DaskshardError, MissingFileError
from daskshard.format.frames import crc32c
from daskshard.planning.route import tally

_ENTRY_BYTES = 24


class DamagedStaging(DaskshardError):
    """Staged rows are lost or damaged. They aren't synced, since they can be made again."""

    def __str__(self) -> str:
        return f"Staged rows in {self.args[0]} were damaged. Run the same command again."


def stage(folder: Folder, name: str, batch: Batch, sections: Array, count: int) -> None:
    """Write rows that are in the order of their `sections`, which are numbers below `count`."""
    table = to_table(batch)
    entries, chunks = np.zeros((count, 3), "<i8"), []
    place, row = entries.nbytes, 0
    for section, rows in tally(sections).items():
        chunk = memoryview(table.slice(row, rows).to_batches()[0].serialize()).cast("B")
        entries[section] = place, len(chunk), crc32c(chunk)
        chunks.append(chunk)
        place, row = place + len(chunk), row + rows
    folder.write(name, [entries.tobytes(), *chunks], sync=False)


def unstage(folder: Folder, names: Iterable[str], section: int, schema: Schema) -> Any:
    """Return a table of one section of each of the files. The caller checks its number of rows."""
    columns = to_table(empty_batch(schema)).schema
    try:
        contents = [_read_section(folder, name, section) for name in names]
    except MissingFileError:
        raise DamagedStaging(folder) from None
    batches = [pa.ipc.read_record_batch(pa.py_buffer(one), columns) for one in contents if one]
    return pa.Table.from_batches(batches, columns)


def _read_section(folder: Folder, name: str, section: int) -> bytes:
    entry = folder.read(name, section * _ENTRY_BYTES, _ENTRY_BYTES)
    place, length, crc = np.frombuffer(entry.ljust(_ENTRY_BYTES, b"\0"), "<i8").tolist()
    if length <= 0:
        return b""
    content = folder.read(name, place, length)
    if crc32c(content) != crc:
        raise DamagedStaging(folder)
    return content
