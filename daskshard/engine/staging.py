"""Rows on disk between the passes, so that memory stays flat and a lost worker loses none.

A staged file holds its rows in sections, a few for each split or one for each shuffled bucket.
It starts with each section's offset and length. A section is an Arrow record batch and its CRC32C.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Batch
from daskshard.core.permutation import sorting_order
from daskshard.core.schema import Schema, empty_batch
from daskshard.core.storage.files import Folder
from daskshard.core.storage.remote import Buffer
from daskshard.core.tables import gathered, to_table
from daskshard.errors import DaskshardError, MissingFileError
from daskshard.format.frames import crc32c
from daskshard.planning.route import Section, tally

_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 8  # Arrow aligns its batches to 8 bytes


class DamagedStaging(DaskshardError):
    """Staged rows are lost or damaged. They aren't synced, since they can be made again."""

    def __str__(self) -> str:
        return f"Staged rows in {self.args[0]} were damaged. Run the same command again."


def stage(folder: Folder, name: str, batch: Batch, sections: Array, count: int) -> None:
    """Write rows that are in the order of their `sections`, which are numbers below `count`."""
    folder.write(name, _chunks(to_table(batch), tally(sections), count), sync=False)


def _chunks(table: Any, rows: dict[int, int], count: int) -> Iterator[Buffer]:
    """Yield a file's parts. Each section is checksummed and written while it is in the cache."""
    entries, sections = np.zeros((count, 2), "<i8"), {}
    place, row = entries.nbytes, 0
    for number, own in rows.items():
        (sections[number],) = table.slice(row, own).to_batches()
        length = pa.ipc.get_record_batch_size(sections[number]) + _CHECKSUM_BYTES
        entries[number] = place, length
        place, row = place + length, row + own
    yield entries.tobytes()
    for number, section in sections.items():
        content = memoryview(section.serialize()).cast("B")
        yield content
        yield _checksum(content, number)


def _checksum(content: Buffer, section: int) -> bytes:
    # It starts from the section's number, so that a damaged entry can't pass off another section.
    return crc32c(content, section).to_bytes(_CHECKSUM_BYTES, "little")


def unstage(folder: Folder, names: Iterable[str], section: int, schema: Schema) -> Any:
    """Return a table of one section of each of the files. The caller checks its number of rows."""
    return _read_table(folder, names, section, to_table(empty_batch(schema)).schema)


def gather(folder: Folder, sections: Sequence[Section], schema: Schema, key: str | None) -> Any:
    """Return a table of the wanted rows of sections. With `key`, each is sorted by that first."""
    columns = to_table(empty_batch(schema)).schema

    def read(section: Section) -> tuple[Any, slice]:
        table = _read_table(folder, section.names, section.number, columns)
        if table.num_rows != section.rows:
            raise DamagedStaging(folder)
        return table, slice(section.wanted.start, section.wanted.stop)

    tables = map(read, sections)
    if key is None:
        return pa.concat_tables([table[wanted] for table, wanted in tables])
    places = ((table, sorting_order(table[key].to_numpy())[wanted]) for table, wanted in tables)
    fields = {name: field for name, field in schema.items() if name != key}
    return gathered(places, fields, sum(len(section.wanted) for section in sections))


def _read_table(folder: Folder, names: Iterable[str], section: int, columns: Any) -> Any:
    try:
        contents = [_read_section(folder, name, section) for name in names]
    except MissingFileError:
        raise DamagedStaging(folder) from None
    batches = [pa.ipc.read_record_batch(pa.py_buffer(one), columns) for one in contents if one]
    return pa.Table.from_batches(batches, columns)


def _read_section(folder: Folder, name: str, section: int) -> Buffer:
    entry = folder.read(name, section * _ENTRY_BYTES, _ENTRY_BYTES)
    place, length = np.frombuffer(entry.ljust(_ENTRY_BYTES, b"\0"), "<i8").tolist()
    if length <= 0:
        return b""
    stored = memoryview(folder.read(name, place, length))
    content = stored[:-_CHECKSUM_BYTES]
    if stored[-_CHECKSUM_BYTES:] != _checksum(content, section):
        raise DamagedStaging(folder)
    return content
