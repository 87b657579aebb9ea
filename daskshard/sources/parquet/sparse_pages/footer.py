"""Where a file's columns of floats lie, in a tenth of the time that Arrow takes for its footer."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.sources.parquet.sparse_pages import headers

_FLOAT, _DOUBLE = 4, 5
_COLUMN_BYTES = 6  # no column takes fewer in the schema


class Footer:
    """The footer of a file that Arrow has surveyed. Whatever is unexpected raises."""

    def __init__(self, stream: BinaryIO) -> None:
        tail = stream.seek(-8, os.SEEK_END)
        size = int.from_bytes(stream.read(4), "little")
        self._data_end = stream.seek(tail - size)
        content = stream.read(size)
        footer, found = np.frombuffer(content, np.uint8), headers.room_for_fields()
        columns, counts = np.empty((size // _COLUMN_BYTES, 5), np.int64), np.empty(3, np.int64)
        headers.list_columns(footer, found, columns, counts)
        count, leaves, groups = counts.tolist()
        self._columns = columns[:count].copy()
        starts, ends = self._columns[:, 3:].T.tolist()
        self._numbers = {
            content[start:end].decode(): number
            for number, (start, end) in enumerate(zip(starts, ends, strict=True))
        }
        if len(self._numbers) < count or groups * leaves > size:
            raise ValueError("The footer repeats a name, or can't hold its chunks.")
        self._chunks = np.empty((groups, leaves, 5), np.int64)
        self._group_rows = np.empty(groups, np.int64)
        headers.list_chunks(footer, found, self._chunks, self._group_rows)

    def groups(self, start: int, stop: int) -> list[int]:
        """Return the row groups that are just these rows, but for empty ones."""
        edges = offsets_of(self._group_rows).tolist()
        groups = range(edges.index(start), edges.index(stop))
        return [group for group in groups if self._group_rows[group]]

    def chunks(self, group: int, names: Sequence[str]) -> tuple[Array, Array]:
        """Return some columns' chunks in a row group, as `list_chunks` does, and their `types`."""
        columns = self._columns[[self._numbers[name] for name in names]]
        leaves, types = columns[:, 0], columns[:, 1:3].copy()
        if (leaves < 0).any() or not np.isin(types[:, 0], (_FLOAT, _DOUBLE)).all():
            raise ValueError("Some columns aren't single floats.")
        chunks = self._chunks[group, leaves]
        physical, codecs, counts, starts, ends = chunks.T
        alike = (physical == types[:, 0]) & (codecs == codecs[0])
        in_place = (starts > 0) & (starts < ends) & (ends <= self._data_end)
        if not (alike & in_place & (counts == self._group_rows[group])).all():
            raise ValueError("The chunks differ from each other, or from the rest of the footer.")
        return chunks, types
