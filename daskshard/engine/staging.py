"""Rows on disk between the passes, so that memory stays flat and a lost worker loses none.

A staged file holds its rows in sections, a few for each split or one for each shuffled bucket.
It starts with each section's offset and length. A section is an Arrow record batch and its CRC32C.
"""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Batch
from daskshard.core.permutation import sorting_order
from daskshard.core.schema import Schema, empty_batch
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import Folder
from daskshard.core.storage.numbering import make_subfolders
from daskshard.core.storage.remote import Buffer
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.tables import gathered, to_table, unpacked
from daskshard.errors import DaskshardError, MissingFileError
from daskshard.format.frames import crc32c
from daskshard.planning.route import Section, tally

_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 8  # Arrow aligns its batches to 8 bytes
_ENTRIES_A_PAGE, _KEPT_PAGES = 256, 2048


class DamagedStaging(DaskshardError):
    """Staged rows are lost or damaged. They aren't synced, since they can be made again."""

    def __str__(self) -> str:
        return (
            f"The build's temporary files in {self.args[0]} were damaged. Run the same command "
            "again."
        )


def stage(folder: Folder, name: str, batch: Batch, sections: Array, count: int) -> None:
    """Write rows that are in the order of their `sections`, which are numbers below `count`."""
    make_subfolders(folder, name)
    folder.write(name, _chunks(to_table(batch, packed=True), tally(sections), count), sync=False)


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


def unstage(
    folder: Folder, names: Iterable[str], section: int, schema: Schema, attempt: str
) -> Any:
    """Return a table of one section of each of the files. The caller checks its number of rows."""
    columns = _columns_of(schema)
    contents = _read_sections(folder, [(name, section) for name in names], attempt)
    return unpacked(_as_table(contents, columns))


def gather(
    folder: Folder, sections: Sequence[Section], schema: Schema, key: str | None, attempt: str
) -> Any:
    """Return a table of the wanted rows of sections. With `key`, each is sorted by that first."""
    columns = _columns_of(schema)

    def read(some: Sequence[Section]) -> Iterator[tuple[Any, slice]]:
        places = [(name, section.number) for section in some for name in section.names]
        contents = iter(_read_sections(folder, places, attempt))
        for section in some:
            table = _as_table(islice(contents, len(section.names)), columns)
            if table.num_rows != section.rows:
                raise DamagedStaging(folder)
            yield table, slice(section.wanted.start, section.wanted.stop)

    if key is None:
        return unpacked(pa.concat_tables([table[wanted] for table, wanted in read(sections)]))
    tables = chain.from_iterable(read([section]) for section in sections)  # one at a time in memory
    places = ((table, sorting_order(table[key].to_numpy())[wanted]) for table, wanted in tables)
    fields = {name: field for name, field in schema.items() if name != key}
    return gathered(places, fields, sum(len(section.wanted) for section in sections))


def _columns_of(schema: Schema) -> Any:
    return to_table(empty_batch(schema), packed=True).schema


def _as_table(contents: Iterable[Buffer], columns: Any) -> Any:
    batches = [pa.ipc.read_record_batch(pa.py_buffer(one), columns) for one in contents if one]
    return pa.Table.from_batches(batches, columns)


def _read_sections(folder: Folder, places: list[tuple[str, int]], attempt: str) -> list[Buffer]:
    """Return the checked content of sections, each given by its file and its number."""

    def read(place: tuple[str, int]) -> Buffer:
        if folder.local:
            stored = _from_a_disk(folder, *place)
        else:
            stored = _from_a_url(folder, *place, attempt)
        if stored is None:
            return b""
        content = memoryview(stored)[:-_CHECKSUM_BYTES]
        if stored[-_CHECKSUM_BYTES:] != _checksum(content, place[1]):
            raise DamagedStaging(folder)
        return content

    try:
        return side_by_side(read, places, remote=not folder.local)
    except MissingFileError:
        raise DamagedStaging(folder) from None


def _from_a_disk(folder: Folder, name: str, section: int) -> bytes | None:
    """Open the file once only: on a cluster's filesystem, that costs more than the reads."""
    path = folder.path(name)
    with explained(path, "read"), open(path, "rb") as file:
        file.seek(section * _ENTRY_BYTES)
        start, length = _entry(file.read(_ENTRY_BYTES), 0)
        if length <= 0:
            return None
        size = os.fstat(file.fileno()).st_size  # so that a damaged entry asks for no more
        file.seek(min(max(start, 0), size))
        return file.read(min(length, size))


def _from_a_url(folder: Folder, name: str, section: int, attempt: str) -> bytes | None:
    page, place = divmod(section, _ENTRIES_A_PAGE)
    start, length = _entry(_page_of_entries(folder, name, page, attempt), place)
    return folder.read(name, start, length) if length > 0 else None


@functools.lru_cache(_KEPT_PAGES)
def _page_of_entries(folder: Folder, name: str, page: int, attempt: str) -> bytes:
    """A worker reads many sections of a file. Another `attempt` may have staged it anew."""
    size = _ENTRIES_A_PAGE * _ENTRY_BYTES
    return folder.read(name, page * size, size)


def _entry(entries: bytes, place: int) -> tuple[int, int]:
    """Return a section's offset and length. One that is cut off is empty, so rows are missed."""
    entry = entries[place * _ENTRY_BYTES : (place + 1) * _ENTRY_BYTES]
    start, length = struct.unpack("<2q", entry.ljust(_ENTRY_BYTES, b"\0"))
    return start, length
