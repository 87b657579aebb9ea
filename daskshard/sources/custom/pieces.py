"""A reader's rows in pieces, each of which must be the same whenever it is read."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    null_items_of,
    null_rows_of,
    row_bytes,
    take,
    unmasked,
    values_of,
)
from daskshard.core.cuts import fill
from daskshard.core.schema import Schema, widen
from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.arrays.columns import Columns, is_xarray
from daskshard.sources.arrays.conversion import table_of
from daskshard.sources.arrays.table import Table
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece
from daskshard.sources.custom.laziness import loaded_rows, piece_rows
from daskshard.sources.custom.readers import Reader

_MOST_SIZE_RUNS = 256
_DIGEST = struct.Struct("<II")  # of a field's name and type, and of its values


def describe(
    reader: Reader, input: Input, wanted: Sequence[str] | None, piece_bytes: int, exact: bool
) -> Description:
    """Describe a file. A piece of a user's reader keeps a digest of each field, as its `detail`."""
    file = input.files[0]
    with reader.reading(file) as path:
        data, warnings = reader.read(file, path, wanted, check=exact)
        columns = Columns.of(data, wanted or None)
        if not (rows := columns.rows):
            return Description({}, [])
        cuts = list(fill(rows, piece_rows(data, columns, piece_bytes)))
        by_header = reader.trusted and _are_numbers(columns)  # then one row tells all
        table = table_of(loaded_rows(columns, 0, 1 if by_header else cuts[0][1]), wanted)
    del data, columns
    found, sizes = Description(dict(table.schema), [], meanings=table.meanings), _Sizes(rows)
    notes = dict.fromkeys(warnings)
    for start, stop in cuts:
        is_read = not by_header and (exact or not start)
        if is_read and start:  # by a new call, since a memory map holds on to what it has read
            table = _table(reader, file, wanted, rows, start, stop)
            _widen(found.schema, table.schema, start)
        notes |= dict.fromkeys(table.warnings)
        digests = b"".join(_digests(table)) if is_read and not reader.trusted else None
        nbytes = sizes.add(table, start, stop)
        found.pieces.append(Piece(input, start, stop, nbytes, digests and (rows, digests)))
    fixed = all(field.fixed_size for field in found.schema.values())
    return replace(found, row_sizes=[] if fixed else sizes.runs(), file_warnings=list(notes))


def read_rows(reader: Reader, piece: Piece, wanted: Sequence[str] | None, schema: Schema) -> Batch:
    """Return some fields of a piece, which are what the survey saw."""
    file, (rows, digests) = piece.input.files[0], piece.detail or (None, None)
    table = _table(reader, file, wanted, rows, piece.start, piece.stop, list(schema))
    if digests is not None:
        known = dict.fromkeys(_DIGEST.iter_unpack(digests))
        for (name, field), digest in zip(table.schema.items(), _digests(table), strict=True):
            if (pair := _DIGEST.unpack(digest)) not in known:
                same_type = any(pair[0] == kind for kind, _ in known)
                what = "other values of" if same_type else f"another type, {field}, for"
                raise _unsteady(reader, file, f"{what} {name!r}")
    batch = table.in_schema(schema)
    if digests is not None:
        # These rows outlive the next call of a user's reader, which may fill the same arrays.
        return take(batch, np.arange(piece.rows))
    return batch


def _table(
    reader: Reader,
    file: File,
    fields: Sequence[str] | None,
    rows: int | None,
    start: int,
    stop: int,
    needed: Sequence[str] | None = None,
) -> Table:
    """Call the reader again for some rows, of at least the `needed` among its `fields`.

    It gave `rows` before, if that is known.
    """
    with reader.reading(file) as path:
        data = reader.read(file, path, needed or fields, check=False).data
        if not is_xarray(data):  # whose row axis depends on the fields
            fields = needed or fields
        try:
            columns = Columns.of(data, fields or None)
        except DaskshardError as error:
            raise _unsteady(reader, file, f"something else ({str(error).rstrip('.')})") from None
        if rows not in (None, columns.rows):
            raise _unsteady(reader, file, f"{columns.rows:,} rows instead of {rows:,}")
        return table_of(loaded_rows(columns, start, stop), fields)


def _unsteady(reader: Reader, file: File, what: str) -> DaskshardError:
    """Return the error for a reader that differs between calls. Skipping files would hide that."""
    return UsageError(
        f"{reader.naming(file)}: a later call gave {what}. A reader must give the same rows each "
        "time: seed what is random, and leave shuffling to the job.",
        file=file,
    )


def _are_numbers(columns: Columns) -> bool:
    """Tell whether there is no text, whose sizes vary, and no time, which may be missing."""
    return all(array.dtype.kind in "biufc" for array in columns.arrays.values())


def _widen(schema: Schema, later: Schema, start: int) -> None:
    """Let `schema` hold the rows from `start` too."""
    for name in schema | later:
        if not (name in schema and name in later and (wide := widen(schema[name], later[name]))):
            raise DaskshardError(
                f"{name!r} is {schema.get(name, 'absent')} before row {start:,}, but then "
                f"{later.get(name, 'absent')}, and no type holds both. Give it one type."
            )
        schema[name] = wide


class _Sizes:
    """The bytes of short runs of a file's rows, which don't depend on the pieces."""

    def __init__(self, rows: int) -> None:
        self._cuts = fill(rows, rows // _MOST_SIZE_RUNS + 1)
        self._bytes = np.zeros(len(self._cuts))

    def add(self, table: Table, start: int, stop: int) -> int:
        """Take in some rows, of which `table` may be a sample. Return the memory that they take."""
        if not table.batch:
            return 0
        if all(field.fixed_size for field in table.schema.values()):
            width = sum(field.item_bytes for field in table.schema.values())
            sizes = np.broadcast_to(width, stop - start)
        else:
            sizes = np.resize(row_bytes(table.batch), stop - start)
        step = self._cuts.largest
        edges = np.maximum(np.arange(-(start % step), stop - start, step), 0)
        self._bytes[start // step :][: len(edges)] += np.add.reduceat(sizes, edges)
        columns = map(values_of, table.batch.values())
        texts = sum(values.size for values in columns if values.dtype == object)
        return int(sizes.sum()) + TEXT_OVERHEAD * texts * (stop - start) // table.rows

    def runs(self) -> list[tuple[int, int]]:
        sized = zip(self._cuts, self._bytes, strict=True)
        return [(stop - start, int(nbytes)) for (start, stop), nbytes in sized]


def _digests(table: Table) -> Iterator[bytes]:
    for name, field in table.schema.items():
        kind, digest = repr((name, field)), 0
        for part in _parts(table.batch[name]):
            digest = zlib.crc32(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data, digest)
        yield _DIGEST.pack(zlib.crc32(kind.encode(errors="backslashreplace")), digest)


def _parts(column: Column) -> Iterator[Array]:
    """Yield all that a column holds, as arrays of numbers."""
    if (values := values_of(column)).dtype == object:
        yield np.fromiter(map(len, values.flat), np.int64, values.size)
        yield np.frombuffer(b"".join(values.flat), np.uint8)
    else:
        yield values
    if isinstance(data := unmasked(column), Ragged):
        yield data.offsets
    for mask in (null_rows_of(column), null_items_of(column)):
        if mask is not None:
            yield values_of(mask)
