"""Rows of parquet files."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn

import numpy as np

from daskshard.core.batch import Batch
from daskshard.core.declarations import declaration, tag
from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.meaning.span import Span
from daskshard.core.schema import TEXT, Field, Schema
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.arrow.flat import flat_columns, scalar_field
from daskshard.sources.base import Description, Extent, Input, Piece
from daskshard.sources.field_order import entries_of
from daskshard.sources.file_source import FileSource
from daskshard.sources.kinds import Kind
from daskshard.sources.parquet.columns import Columns
from daskshard.sources.parquet.file import PARQUET, UNNAMED_INDEX, ParquetFile, open_parquet
from daskshard.sources.parquet.meanings import meanings_of, meanings_of_numbers, tensor_meaning
from daskshard.sources.parquet.pairs import Pair, Pairing, folder_of
from daskshard.sources.parquet.pieces import pieces_of
from daskshard.sources.parquet.spans import span_of
from daskshard.sources.parquet.sparse_pages import decoder
from daskshard.sources.parquet.surveying import leaves_doubt, scan_columns
from daskshard.sources.parquet.tables import current_files
from daskshard.sources.parquet.tensors import Tensor, read_tensor
from daskshard.sources.path_fields import fields_from_paths
from daskshard.sources.walking import Found, Listings

__all__ = ["Parquet", "Tensor"]

_NUMBA_BYTES = 250 * 10**6  # for the decoder of sparse pages


@declaration
class Parquet(FileSource):
    """Parquet files, with a field for each column, or for each member of a struct.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        `paths` are files, folders, globs or URLs, and `fields` are the columns to read: by default,
        all that aren't in a tensor. `pattern` is a glob that picks files within each folder. With
        ``order="natural"``, ``part.2`` comes before ``part.10``, and with ``"text"`` after it.
        `path_fields` gives a `PathField` for each field that comes from the files' paths.
    tensors
        Fields that are each made of many columns, by name.
    partner
        ``(old, new)``: each file has more columns, for the same rows, in the file whose name has
        `new` in the place of `old`. That lies beside it, in a folder whose name differs in the
        same way, or among the `paths`.

    Examples
    --------
    >>> source = Parquet("digits", ["label"], tensors={"image": Tensor([(0, 783)], (28, 28))})
    """

    _: KW_ONLY
    tensors: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    partner: tuple[str, str] | None = None
    type: Literal["parquet"] = tag("parquet")

    kind: ClassVar[Kind] = PARQUET
    describes_in_threads: ClassVar[bool] = True

    def locate(self) -> tuple[list[Input], list[str]]:
        if self.partner is None:
            return super().locate()
        search = self._find()
        found = search.found
        kept, _ = fields_from_paths(found, self.path_fields, self.fields)
        pairing = Pairing(*self.partner, self.paths, [one.file for one in found])
        partners = pairing.partners(kept)
        # A partner's path needs no tag, and one in another folder has no say in their numbers.
        silent = {
            partner
            for file, partner in partners.items()
            if partner not in kept or folder_of(partner) != folder_of(file)
        }
        found = [one for one in found if one.file not in silent]
        kept, untagged = fields_from_paths(found, self.path_fields, self.fields)
        pairs: list[Input] = [
            Pair((file, partners[file]), constants=own.values, null_constants=own.nulls)
            for file, own in kept.items()
            if file in partners
        ]
        return pairs, search.warnings(partners.values()) + untagged + pairing.warnings

    def _current(self, found: list[Found], listings: Listings) -> tuple[list[Found], list[str]]:
        return current_files(found, self.paths, self.pattern, listings)

    def wanted(self, input: Input) -> tuple[str, ...] | None:
        names = super().wanted(input)
        return names and tuple(name for name in names if name not in self.tensors)

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        wanted = self.wanted(input)
        with _opened(input) as files:
            if not files[0].rows:
                return Description({}, [])
            file_of = _file_of_columns(files)
            folded = {name: _fold(input, t, file_of, exact) for name, t in self.tensors.items()}
            tensors = {name: tensor.field for name, tensor in folded.items()}
            found = Columns(
                row_sizes=[(files[0].rows, 0)],
                fixed_bytes=sum(field.item_bytes for field in tensors.values()),
                memory=sum(_tensor_memory(field, files) for field in tensors.values()),
            )
            found.extents = {n: _tensor_extent(field, files) for n, field in tensors.items()}
            columns = self._columns(input, file_of, wanted)
            columns_of = {file: [c for c in columns if file_of[c] is file] for file in files}
            for file, own in columns_of.items():
                found.add(file, own, exact)
            found.choose_tensors(wanted or ())
            fields, left_out = _chosen(input, found.fields, wanted or columns, wanted is not None)
            decimals = [n for n, f in fields.items() if f.decimal and f.dtype != "float64"]
            pieces = [
                dataclasses.replace(piece, detail=_detail(piece, decimals, folded, files))
                for piece in pieces_of(input, files[0], found.memory, piece_bytes)
            ]
            meanings = self._tensor_meanings(file_of, files)
            spans: list[Span] = []
            for file, own in columns_of.items():
                meanings |= meanings_of(file, own, fields)
                spans += filter(None, [span_of(file, own, exact)])
        if both := tensors.keys() & fields.keys():
            raise UsageError(
                f"{input} has a column {min(both)!r}, and one of the `tensors` has that name too. "
                "Rename the tensor, or list the other columns in `fields`.",
                file=input,
            )
        schema = tensors | fields
        rounded = [name for name, tensor in folded.items() if tensor.rounds]
        rounded += [name for name in found.rounded if name in fields]
        warnings = []
        if left_out:
            warnings.append(
                f"Left out columns that hold maps, or lists within lists of unequal length: "
                f" {listing(left_out)}."
            )
        return Description(
            schema,
            pieces,
            row_sizes=[(rows, size + rows * found.fixed_bytes) for rows, size in found.row_sizes],
            warnings=warnings,
            file_warnings=[
                f"{name!r} holds decimals with more digits than float64 keeps, so they are "
                "rounded. If every digit counts, save the column as text."
                for name in rounded
            ],
            meanings=meanings,
            spans=spans[:1],
            extents={name: found.extents[name] for name in schema if name in found.extents},
            order=entries_of(schema, found.items_first) if found.items_first else (),
        )

    def _tensor_meanings(
        self, file_of: dict[str, ParquetFile], files: Sequence[ParquetFile]
    ) -> Meanings:
        names = {name: tensor.names() for name, tensor in self.tensors.items()}
        known: Meanings = {}
        for file in files:
            own = [
                column for cells in names.values() for column in cells if file_of[column] is file
            ]
            known |= meanings_of_numbers(file, own)
        meanings = {name: tensor_meaning(cells, known) for name, cells in names.items()}
        return {name: meaning for name, meaning in meanings.items() if meaning != UNKNOWN}

    def _columns(
        self, input: Input, file_of: dict[str, ParquetFile], wanted: Sequence[str] | None
    ) -> list[str]:
        """Return the columns to read besides those of the tensors."""
        if wanted is None:
            folded = {name for tensor in self.tensors.values() for name in tensor.names()}
            return [
                name for name in file_of if name not in folded and not UNNAMED_INDEX.fullmatch(name)
            ]
        for name in wanted:
            if _column_of(name, file_of) is None:
                _refuse(input, name, file_of)
        return _columns_of(wanted, file_of)

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        detail = piece.detail or _Detail()
        _refuse_rounding(detail.exact_decimals, schema)
        batch: Batch = {}
        for number, file in enumerate(piece.input.files):
            names = [name for name, own in detail.decoded if own == number and name in schema]
            if cells := {name: self.tensors[name].names() for name in names}:
                batch |= decoder.decode(file, piece.start, piece.stop, cells, schema)
        if batch.keys() == schema.keys():
            return batch
        with _opened(piece.input) as files:
            file_of = _file_of_columns(files)
            read = partial(_read, file_of, piece)
            for name, tensor in self.tensors.items():
                if name in schema and name not in batch:
                    batch[name] = read_tensor(read, tensor.names(), piece.rows, schema[name])
            columns = _columns_of([name for name in schema if name not in batch], file_of)
            table = read(columns)
            for column in columns:
                for flat in flat_columns(table.field(column), table[column]):
                    if flat.name in schema:
                        batch[flat.name] = flat.column(schema[flat.name])
        return batch

    def reader_bytes(self, schema: Schema) -> int:
        return _NUMBA_BYTES if any(field.sparse for field in schema.values()) else 0


class _Detail(NamedTuple):
    """What the survey has learnt of how to read a piece."""

    exact_decimals: Sequence[str] = ()  # the fields that only integers keep exact
    decoded: Sequence[tuple[str, int]] = ()  # the page decoder's tensors, and their files' numbers


def _detail(
    piece: Piece, decimals: list[str], folded: dict[str, _Folded], files: list[ParquetFile]
) -> _Detail | None:
    numbers = {
        name: files.index(tensor.floats_in)
        for name, tensor in folded.items()
        if tensor.floats_in and tensor.floats_in.are_whole_groups(piece.start, piece.stop)
    }
    names = decoder.worth_decoding({name: folded[name].field for name in numbers}, piece.rows)
    decoded = [(name, numbers[name]) for name in names]
    return _Detail(decimals, decoded) if decimals or decoded else None


def _refuse_rounding(names: Sequence[str], schema: Schema) -> None:
    """Raise if decimals that only integers keep exact are to be read as floats."""
    for name in names:
        if name in schema and schema[name].numpy_dtype.kind not in "iu":
            raise DaskshardError(
                f"{name!r} holds whole decimals past 2^53, which {schema[name].dtype}, its type "
                "elsewhere, would round. Save it as integers everywhere, or leave the field out."
            )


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
                table = table.append_column(part.field(name), part[name])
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
                    "a field can't hold it. Leave it out of the fields.",
                    file=input,
                )
            else:
                left_out.append(member)
    return schema, left_out


class _Folded(NamedTuple):
    field: Field
    rounds: bool  # some of its columns' decimals
    floats_in: ParquetFile | None  # the file that has all its columns, if they are floats


def _fold(input: Input, tensor: Tensor, file_of: dict[str, ParquetFile], exact: bool) -> _Folded:
    """Return a tensor's field, in the narrowest type of floats that holds all its columns."""
    count = sum(map(str.isdigit, file_of))
    if tensor.numbered not in (None, count):
        raise DaskshardError(
            f"{input} has {count:,} numbered columns, where {tensor.numbered:,} were expected. "
            "Leave out files of another shape.",
            file=input,
        )
    names = tensor.names()
    shape, first = tensor.shape or (len(names),), file_of.get(names[0])
    in_one_file = len(set(map(file_of.get, names))) == 1
    if first and in_one_file and (floats := first.float_dtypes(names)):
        dtype = np.result_type(*floats).name
        return _Folded(Field(dtype, shape, sparse=tensor.sparse), rounds=False, floats_in=first)
    dtypes, last, field, rounds = {"float32"}, None, None, False
    for name in names:
        if name not in file_of:
            _refuse(input, name, file_of)
        type = file_of[name].types[name]
        if last is None or type != last:  # thousands of columns mostly have one type
            last, field = type, scalar_field(type)
            if field is None or field.dtype == TEXT or field.unit:
                raise DaskshardError(
                    f"{input}: column {name!r} is {type}, where numbers were expected. "
                    "Save it as numbers.",
                    file=input,
                )
            dtypes.add("float32" if field.all_null else field.dtype)
        if field and field.decimal and not rounds and leaves_doubt(file_of[name], name, field):
            digits = scan_columns(file_of[name], [name], exact).digits.get(name)
            rounds = digits is not None and (digits.rounded or digits.needs_integers)
    dtype = np.result_type(*dtypes).name
    return _Folded(Field(dtype, shape, sparse=tensor.sparse), rounds, floats_in=None)


def _tensor_memory(field: Field, files: Sequence[ParquetFile]) -> float:
    """Return a tensor's bytes a row in memory. A sparse one's are guessed from the file's size."""
    if not field.sparse:
        return field.item_bytes
    cells = field.item_bytes / field.numpy_dtype.itemsize
    stored = sum(file.data_bytes for file in files) / sum(len(file.names) for file in files)
    return min(1.5 * field.item_bytes, 2 * cells * stored / files[0].rows)


def _tensor_extent(field: Field, files: Sequence[ParquetFile]) -> Extent:
    """Guess that a file stores each non-zero value with its place, and the zeros for nothing."""
    return Extent(nonzero=_tensor_memory(field, files) / max(1, 2.5 * field.item_bytes))
