"""Rows of parquet files."""

from __future__ import annotations

import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np

from daskshard.core.batch import Batch
from daskshard.core.cuts import even
from daskshard.core.declarations import declaration, tag
from daskshard.core.schema import TEXT, Field, Schema
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece
from daskshard.sources.field_order import entries_of
from daskshard.sources.file_source import FileSource, with_files
from daskshard.sources.kinds import Kind
from daskshard.sources.parquet.arrow import flat_columns, scalar_field
from daskshard.sources.parquet.file import PARQUET, ParquetFile, open_parquet
from daskshard.sources.parquet.tensors import Tensor, read_tensor

__all__ = ["Parquet", "Tensor"]

# Each part of a row group decodes the rows before it too, so only large groups are divided.
_GROUP_PIECES = 8
_NUMBA_BYTES = 250 * 10**6  # for the decoder of sparse pages
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@declaration
class Parquet(FileSource):
    """Parquet files, with a field for each column, or for each member of a struct.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        As for every source. With `tensors`, the default `fields` are the columns that are in none.
    tensors
        Fields that are folded from many columns.
    partner
        ``(old, new)``: each file has more columns, for the same rows, in the file whose name has
        `new` in the place of `old`.

    Examples
    --------
    >>> source = Parquet("digits", ["label"], tensors={"image": Tensor([(0, 783)], (28, 28))})
    """

    _: KW_ONLY
    tensors: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    partner: tuple[str, str] | None = None
    type: Literal["parquet"] = tag("parquet")

    kind: ClassVar[Kind] = PARQUET

    def locate(self) -> tuple[list[Input], list[str]]:
        inputs, warnings = super().locate()
        if self.partner is None:
            return inputs, warnings
        pairs, unpaired = _paired(inputs, *self.partner)
        return pairs, warnings + unpaired

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        wanted = self.wanted(input)
        with _opened(input) as files:
            if not files[0].rows:
                return Description({}, [])
            file_of = _file_of_columns(files)
            tensors = {name: _tensor_field(input, t, file_of) for name, t in self.tensors.items()}
            found = _Columns(
                row_sizes=[(files[0].rows, 0)],
                fixed_bytes=sum(field.item_bytes for field in tensors.values()),
                memory=sum(_tensor_memory(field, files) for field in tensors.values()),
            )
            columns = self._columns(input, file_of, wanted)
            for file in files:
                found.add(file, [column for column in columns if file_of[column] is file], exact)
            fields, left_out = _chosen(input, found.fields, wanted or columns, wanted is not None)
            pieces = list(_pieces(input, files[0], found.memory, piece_bytes))
        schema = tensors | fields
        warnings = []
        if left_out:
            warnings.append(f"Left out maps and deeply ragged columns: {listing(left_out)}.")
        return Description(
            schema,
            pieces,
            row_sizes=[(rows, size + rows * found.fixed_bytes) for rows, size in found.row_sizes],
            warnings=warnings,
            order=entries_of(schema, found.items_first) if found.items_first else (),
        )

    def _columns(
        self, input: Input, file_of: dict[str, ParquetFile], wanted: Sequence[str] | None
    ) -> list[str]:
        """Return the columns to read besides those of the tensors."""
        if wanted is None:
            folded = {name for tensor in self.tensors.values() for name in tensor.names()}
            return [
                name
                for name in file_of
                if name not in folded and not _UNNAMED_INDEX.fullmatch(name)
            ]
        for name in wanted:
            if _column_of(name, file_of) is None:
                _refuse(input, name, file_of)
        return _columns_of(wanted, file_of)

    def read(self, piece: Piece, schema: Schema) -> Batch:
        batch: Batch = {}
        with _opened(piece.input) as files:
            file_of = _file_of_columns(files)
            read = partial(_read, file_of, piece)
            for name, tensor in self.tensors.items():
                cells, field = tensor.names(), schema[name]
                decoded = None
                if field.sparse:
                    decoded = files[0].read_sparse(cells, piece.start, piece.stop, field)
                batch[name] = decoded or read_tensor(read, cells, piece.rows, field)
            columns = _columns_of([name for name in schema if name not in batch], file_of)
            table = read(columns)
            for column in columns:
                for flat in flat_columns(column, table[column]):
                    if flat.name in schema:
                        batch[flat.name] = flat.column(schema[flat.name])
        return batch

    def reader_bytes(self, schema: Schema) -> int:
        return _NUMBA_BYTES if any(field.sparse for field in schema.values()) else 0


@dataclass
class _Columns:
    """The fields and sizes of an input's columns, gathered file by file.

    Attributes
    ----------
    row_sizes
        Rows and bytes of runs of the scanned columns, from the file where those are largest.
    fixed_bytes
        A row's bytes in the other columns.
    memory
        The bytes that a row takes while it is read.
    fields, items_first
        As in a `Scan`.
    """

    row_sizes: list[tuple[int, int]]
    fixed_bytes: int
    memory: float
    fields: dict[str, Field | None] = dataclasses.field(default_factory=dict)
    items_first: set[str] = dataclasses.field(default_factory=set)

    def add(self, file: ParquetFile, columns: list[str], exact: bool) -> None:
        """Take in columns from the footer where it settles them, and else from their values."""
        from_footer = {column: file.footer_field(column) for column in columns}
        if exact:
            file.check_times(columns)
        for column, field in from_footer.items():
            if field is None:
                continue
            size = field.item_bytes
            if field.dtype == TEXT:
                size = file.text_bytes(column) // file.rows + 2
                self.memory += TEXT_OVERHEAD
            self.fields[column] = field
            self.fixed_bytes += size
            self.memory += size
        if unsettled := [column for column, field in from_footer.items() if field is None]:
            scan = file.scan(unsettled, exact)
            self.fields |= scan.fields
            self.items_first |= scan.items_first
            self.memory += _total_bytes(scan.row_sizes) / file.rows
            self.row_sizes = max(self.row_sizes, scan.row_sizes, key=_total_bytes)


def _total_bytes(row_sizes: list[tuple[int, int]]) -> int:
    return sum(size for _, size in row_sizes)


def _paired(inputs: list[Input], old: str, new: str) -> tuple[list[Input], list[str]]:
    """Return each file with `old` in its name together with its partner, and warnings."""
    paired: list[Input] = []
    others = {}
    for input in inputs:
        folder, name = posixpath.split(input.files[0].path)
        if old not in name:
            others[input.files[0].path] = input
            continue
        path = f"{folder}/{name.replace(old, new, 1)}"
        if (partner := File.find(path)) is None:
            raise DaskshardError(
                f"{input} has no partner {redact(path)}. Put that beside it.", file=input
            )
        paired.append(with_files(input, [*input.files, partner]))
    for input in paired:
        others.pop(input.files[1].path, None)
    for path, input in others.items():
        if new in posixpath.basename(path) or not paired:
            raise DaskshardError(
                f"{input} has no partner with {old!r} in its name. Add that, or leave it out.",
                file=input,
            )
    return paired, [f"Skipped files of no pair: {listing(others.values(), 4)}."] if others else []


@contextlib.contextmanager
def _opened(input: Input) -> Iterator[list[ParquetFile]]:
    """Open an input's files, which must have the same number of rows."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open_parquet(file)) for file in input.files]
        if len({file.rows for file in files}) > 1:
            counts = ", but ".join(f"{file.file} has {file.rows:,} rows" for file in files)
            raise DaskshardError(
                f"{counts}. Partners must hold the same rows: write them again.", file=input
            )
        yield files


def _file_of_columns(files: Sequence[ParquetFile]) -> dict[str, ParquetFile]:
    """Return the first file that has each column."""
    file_of: dict[str, ParquetFile] = {}
    for file in files:
        file_of |= dict.fromkeys((name for name in file.names if name not in file_of), file)
    return file_of


def _read(file_of: dict[str, ParquetFile], piece: Piece, columns: Sequence[str]) -> Any:
    """Return a piece's rows of some columns as one Arrow table, whichever files they are in."""
    table = None
    for file in dict.fromkeys(file_of[column] for column in columns):
        part = file.read([c for c in columns if file_of[c] is file], piece.start, piece.stop)
        if table is None:
            table = part
        else:
            for name in part.schema.names:
                table = table.append_column(name, part[name])
    return table


def _column_of(field: str, file_of: dict[str, ParquetFile]) -> str | None:
    """Return the column that is a field, or the struct that holds it."""
    while field not in file_of:
        field, dot, _ = field.rpartition(".")
        if not dot:
            return None
    return field


def _columns_of(fields: Sequence[str], file_of: dict[str, ParquetFile]) -> list[str]:
    columns = dict.fromkeys(_column_of(field, file_of) for field in fields)
    return [column for column in columns if column is not None]


def _refuse(input: Input, name: str, known: Any) -> NoReturn:
    raise DaskshardError(
        f"{listing(input.files)} has no column {name!r}. {suggestion(name, known)}", file=input
    )


def _chosen(
    input: Input, found: dict[str, Field | None], names: Sequence[str], asked: bool
) -> tuple[Schema, list[str]]:
    """Return the fields of the named columns or members, and the names that can't be fields."""
    schema: Schema = {}
    left_out = []
    for name in names:
        members = [name] if name in found else [n for n in found if n.startswith(f"{name}.")]
        if not members:
            _refuse(input, name, found)
        for member in members:
            if field := found[member]:
                schema[member] = field
            elif asked:
                raise DaskshardError(
                    f"{input}: {member!r} is a map, or is ragged below its first level, so "
                    "no tensor can hold it. Leave it out of the fields.",
                    file=input,
                )
            else:
                left_out.append(member)
    return schema, left_out


def _tensor_field(input: Input, tensor: Tensor, file_of: dict[str, ParquetFile]) -> Field:
    """Return a tensor's field, in the narrowest type of floats that holds all its columns."""
    count = sum(map(str.isdigit, file_of))
    if tensor.numbered not in (None, count):
        raise DaskshardError(
            f"{input} has {count:,} numbered columns, where {tensor.numbered:,} were expected. "
            "Leave out files of another shape.",
            file=input,
        )
    names = tensor.names()
    dtypes, last = {"float32"}, None
    for name in names:
        if name not in file_of:
            _refuse(input, name, file_of)
        type = file_of[name].type_of(name)
        if last is None or type != last:  # thousands of columns mostly have one type
            last, field = type, scalar_field(type)
            if field is None or field.dtype == TEXT or field.unit:
                raise DaskshardError(
                    f"{input}: column {name!r} is {type}, where numbers were expected. "
                    "Save it as numbers.",
                    file=input,
                )
            dtypes.add("float32" if field.all_null else field.dtype)
    return Field(np.result_type(*dtypes).name, tensor.shape or (len(names),), sparse=tensor.sparse)


def _tensor_memory(field: Field, files: Sequence[ParquetFile]) -> float:
    """Return a tensor's bytes a row in memory. A sparse one's are guessed from the file's size."""
    if not field.sparse:
        return field.item_bytes
    cells = field.item_bytes / field.numpy_dtype.itemsize
    stored = sum(file.data_bytes for file in files) / sum(len(file.names) for file in files)
    return min(1.5 * field.item_bytes, 2 * cells * stored / files[0].rows)


def _pieces(input: Input, file: ParquetFile, row_bytes: float, limit: int) -> Iterator[Piece]:
    """Yield whole row groups up to `limit` bytes, and parts of a group that is far larger."""
    cuts = [0]
    for start, stop in pairwise(file.group_starts.tolist()):
        if cuts[-1] < start < stop and (stop - cuts[-1]) * row_bytes > limit:
            cuts.append(start)
        parts = min(stop - start, int((stop - start) * row_bytes / (_GROUP_PIECES * limit)) + 1)
        if parts > 1:
            cuts += [start + end for _, end in even(stop - start, parts)]
    for start, stop in pairwise(dict.fromkeys([*cuts, file.rows])):
        yield Piece(input, start, stop, int((stop - start) * row_bytes))
