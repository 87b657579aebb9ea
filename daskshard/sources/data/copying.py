"""A computed partition, as files that any worker reads, and as what the survey needs of it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, offsets_of, row_bytes, take
from daskshard.core.cuts import even
from daskshard.core.declarations import as_data, checker
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.schema import TEXT, Field, Schema
from daskshard.core.storage.files import Folder
from daskshard.core.tables import from_table, to_table
from daskshard.errors import DaskshardError
from daskshard.sources.arrays.table import Table
from daskshard.sources.base import TEXT_OVERHEAD, most_piece_rows

_SIZE_RUNS = 32  # runs of rows in a partition whose sizes are told apart


@dataclass(frozen=True)
class Copy:
    """The rows of one piece. Their file is named by the `digest` of its content."""

    rows: int
    nbytes: int
    digest: str


@dataclass(frozen=True)
class Computed:
    """What a partition was found to hold. The attributes are as in a `Description`."""

    schema: Schema
    meanings: Meanings
    warnings: tuple[str, ...]
    row_sizes: list[tuple[int, int]]
    copies: list[Copy]


def copy_table(folder: Folder | None, piece_bytes: int, table: Table) -> Computed:
    """Write a partition's rows in pieces. Without a folder, only say what those would be."""
    if not table.rows:
        return Computed({}, {}, (), [], [])
    ends = offsets_of(row_bytes(table.batch))
    runs = even(table.rows, min(table.rows, _SIZE_RUNS))
    row_sizes = [(stop - start, int(ends[stop] - ends[start])) for start, stop in runs]
    texts = sum(field.item_bytes // 8 for field in table.schema.values() if field.dtype == TEXT)
    memory = ends + np.arange(len(ends)) * texts * TEXT_OVERHEAD
    copies = []
    for start, stop in pairwise(_piece_starts(memory, piece_bytes)):
        piece = replace(table, batch=take(table.batch, slice(start, stop)))
        digest = "" if folder is None else _write(folder, piece)
        copies.append(Copy(stop - start, int(memory[stop] - memory[start]), digest))
    return Computed(table.schema, table.meanings, table.warnings, row_sizes, copies)


def digest_of(computed: Sequence[Computed]) -> str:
    """Return a digest of all that the partitions hold: their values, types and meanings."""
    content = [(one.meanings, [copy.digest for copy in one.copies]) for one in computed]
    return hashlib.sha256(json.dumps(content, default=_compared).encode()).hexdigest()


def _compared(value: Any) -> Any:
    """Return what tells a part of a meaning from others. A coordinate has a digest for that."""
    if not dataclasses.is_dataclass(value):
        return str(value)
    return [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]


def _piece_starts(ends: Array, piece_bytes: int) -> list[int]:
    """Return the first rows of pieces of about equal size, and then the number of rows."""
    rows, total = len(ends) - 1, int(ends[-1])
    count = min(rows, max(1, round(total / piece_bytes), -(-rows // most_piece_rows(piece_bytes))))
    inner = ends.searchsorted([total * number // count for number in range(1, count)])
    return sorted({0, *inner.tolist(), rows})


def _write(folder: Folder, table: Table) -> str:
    rows = to_table(table.batch)
    rows = rows.replace_schema_metadata({"fields": json.dumps(as_data(table.schema))})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    content = memoryview(stream.getvalue()).cast("B")
    digest = hashlib.sha256(content).hexdigest()
    folder.write(digest, [content], sync=False)
    return digest


def read_copy(folder: Folder, digest: str) -> Table:
    """Return a piece's rows, if they are still those that were computed."""
    content = folder.read(digest)
    if hashlib.sha256(content).hexdigest() != digest:
        raise DaskshardError(f"Its copy in {folder} was damaged. Build again.")
    rows = pa.ipc.open_stream(content).read_all()
    schema = checker(dict[str, Field]).validate_python(json.loads(rows.schema.metadata[b"fields"]))
    return Table(from_table(rows, schema), schema)
