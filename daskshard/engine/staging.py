"""Rows on disk between the passes, so that memory stays flat and a lost worker loses none.

A piece's file holds its rows in sections, one for each split or, in a shuffle, for each bucket.
It starts with each section's offset, length and CRC32C, and a section is an Arrow record batch.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.batch import Array
from daskshard.errors import DaskshardError
from daskshard.records.wire import crc32c
from daskshard.storage import Folder

_ENTRY_BYTES = 24


class DamagedStaging(DaskshardError):
    """Staged rows aren't synced, since they can be made again; a power cut may damage them."""

    def __init__(self, where: object) -> None:
        super().__init__(where)

    def __str__(self) -> str:
        return f"Staged rows in {self.args[0]} were damaged. Run the same command again."


def stage(folder: Folder, piece: int, table: Any, sections: Array, count: int) -> None:
    """Write rows, which are in the order of their `sections`, numbers below `count`."""
    edges = sections.searchsorted(np.arange(count + 1)).tolist()
    entries, chunks = np.zeros((count, 3), "<i8"), []
    place = entries.nbytes
    for section, (start, stop) in enumerate(pairwise(edges)):
        if stop > start:
            chunk = memoryview(table.slice(start, stop - start).to_batches()[0].serialize()).cast(
                "B"
            )
            entries[section] = place, len(chunk), crc32c(chunk)
            chunks.append(chunk)
            place += len(chunk)
    folder.write(str(piece), [entries.tobytes(), *chunks], sync=False)


def unstage(folder: Folder, pieces: Iterable[int], section: int, schema: Any, rows: int) -> Any:
    """One section of each of the pieces, which has `rows` rows in all."""
    batches = []
    for name in map(str, pieces):
        try:
            entry = folder.read(name, section * _ENTRY_BYTES, _ENTRY_BYTES)
        except DaskshardError as error:
            gone = isinstance(error.__cause__, FileNotFoundError)
            raise DamagedStaging(folder) if gone else error from None
        place, length, crc = np.frombuffer(entry.ljust(_ENTRY_BYTES, b"\0"), "<i8").tolist()
        if length > 0:
            content = folder.read(name, place, length)
            if crc32c(content) != crc:
                raise DamagedStaging(folder)
            batches.append(pa.ipc.read_record_batch(pa.py_buffer(content), schema))
    table = pa.Table.from_batches(batches, schema)
    if table.num_rows != rows:
        raise DamagedStaging(folder)
    return table
