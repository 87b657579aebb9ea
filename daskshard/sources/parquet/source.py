"""Rows of parquet files."""

from __future__ import annotations

import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np

from daskshard.core.batch import Batch
from daskshard.core.cuts import even
from daskshard.core.declarations import declaration, tag
from daskshard.core.schema import TEXT, Field, Schema
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece, Source
from daskshard.sources.kinds import Kind
from daskshard.sources.parquet.arrow import leaves, plain_type
from daskshard.sources.parquet.file import ParquetFile, open_parquet
from daskshard.sources.parquet.tensors import Tensor, read_tensor

__all__ = ["Parquet", "Tensor"]

# Each part of a row group decodes the rows before it too, so only large groups are divided.
_GROUP_PIECES = 8
_NUMBA_BYTES = 250 * 10**6  # for the decoder of sparse pages


@declaration
class Parquet(Source):
    """Parquet files, with a field for each column, or for each leaf of a struct.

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

    kinds: ClassVar[tuple[Kind, ...]] = ("parquet",)

    def locate(self) -> tuple[list[Input], list[str]]:
        inputs, notes = super().locate()
        if self.partner is None:
            return inputs, notes
        pairs, more = _paired(inputs, *self.partner)
        return pairs, notes + more

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        with _opened(input) as files:
            rows = files[0].rows
            if not rows:
                return Description({}, [])
            holders = _holders(files)
            schema = {name: _tensor_field(input, t, holders) for name, t in self.tensors.items()}
            fixed = sum(field.item_bytes for field in schema.values())
            held = sum(_held_bytes(field, files) for field in schema.values())
            wanted = self.wanted(input)
            columns = self._columns(input, holders, wanted)
            found: dict[str, Schema | None] = {}
            grains = [(rows, 0)]
            for file in files:
                own = {c: file.footer_fields(c) for c in columns if holders[c] is file}
                if exact:
                    file.check_times(list(own))
                for column, fields in own.items():
                    if fields:
                        size = fields[column].item_bytes
                        if fields[column].dtype == TEXT:
                            size = file.text_bytes(column) // rows + 2
                            held += TEXT_OVERHEAD
                        found[column], fixed, held = fields, fixed + size, held + size
                if open_ := [column for column, fields in own.items() if not fields]:
                    scanned, sizes = file.scan(open_, exact)
                    found |= scanned
                    held += sum(size for _, size in sizes) / rows
                    grains = max(grains, sizes, key=lambda runs: sum(size for _, size in runs))
            fields, left_out = _chosen(input, found, wanted or columns, wanted is not None)
            pieces = list(_pieces(input, files[0], held, piece_bytes))
        notes = [f"Left out maps and deeply ragged columns: {listing(left_out)}."] * bool(left_out)
        grains = [(count, size + count * fixed) for count, size in grains]
        return Description(schema | fields, pieces, grains, warnings=notes)

    def _columns(
        self, input: Input, holders: dict[str, ParquetFile], wanted: Sequence[str] | None
    ) -> list[str]:
        if wanted is None:
            folded = {name for tensor in self.tensors.values() for name in tensor.names()}
            index = re.compile(r"__index_level_\d+__|__null_dask_index__")
            return [name for name in holders if name not in folded and not index.fullmatch(name)]
        for name in wanted:
            if _column_of(name, holders) is None:
                _refuse(input, name, holders)
        return _columns_of(wanted, holders)

    def read(self, piece: Piece, schema: Schema) -> Batch:
        batch: Batch = {}
        with _opened(piece.input) as files:
            holders = _holders(files)
            read = partial(_read, holders, piece)
            for name, tensor in self.tensors.items():
                cells, field, found = tensor.names(), schema[name], None
                if field.sparse:
                    found = files[0].read_sparse(cells, piece.start, piece.stop, field)
                batch[name] = found or read_tensor(read, cells, piece.rows, field)
            names = [name for name, field in schema.items() if not (field.mask_of or name in batch)]
            columns = _columns_of(names, holders)
            table = read(columns)
            for column in columns:
                for leaf in leaves(column, table[column]):
                    if leaf.name in schema:
                        batch |= leaf.columns(schema)
        return batch

    def reader_bytes(self, schema: Schema) -> int:
        return _NUMBA_BYTES if any(field.sparse for field in schema.values()) else 0


def _paired(inputs: list[Input], old: str, new: str) -> tuple[list[Input], list[str]]:
    paired, others = [], {}
    for input in inputs:
        folder, name = posixpath.split(input.files[0].path)
        if old not in name:
            others[input.files[0].path] = input
            continue
        path = f"{folder}/{name.replace(old, new, 1)}"
        if (partner := File.find(path)) is None:
            raise DaskshardError(f"{input} has no partner {redact(path)}. Put that beside it.")
        paired.append(Input((*input.files, partner), input.constants))
    for input in paired:
        others.pop(input.files[1].path, None)
    for path, input in others.items():
        if new in posixpath.basename(path) or not paired:
            raise DaskshardError(
                f"{input} has no partner with {old!r} in its name. Add that, or leave it out."
            )
    return paired, [f"Skipped files of no pair: {listing(others.values(), 4)}."] * bool(others)


@contextlib.contextmanager
def _opened(input: Input) -> Iterator[list[ParquetFile]]:
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open_parquet(file)) for file in input.files]
        if len({file.rows for file in files}) > 1:
            counts = ", but ".join(f"{file.file} has {file.rows:,} rows" for file in files)
            raise DaskshardError(f"{counts}. Partners must hold the same rows: write them again.")
        yield files


def _holders(files: Sequence[ParquetFile]) -> dict[str, ParquetFile]:
    """The first file that has each column."""
    holders: dict[str, ParquetFile] = {}
    for file in files:
        holders |= dict.fromkeys((name for name in file.names if name not in holders), file)
    return holders


def _read(holders: dict[str, ParquetFile], piece: Piece, columns: Sequence[str]) -> Any:
    table = None
    for file in dict.fromkeys(holders[column] for column in columns):
        part = file.read([c for c in columns if holders[c] is file], piece.start, piece.stop)
        if table is None:
            table = part
        else:
            for name in part.schema.names:
                table = table.append_column(name, part[name])
    return table


def _column_of(field: str, holders: dict[str, ParquetFile]) -> str | None:
    """The column that is a field, or the struct that holds it."""
    while field not in holders:
        field, dot, _ = field.rpartition(".")
        if not dot:
            return None
    return field


def _columns_of(fields: Sequence[str], holders: dict[str, ParquetFile]) -> list[str]:
    columns = dict.fromkeys(_column_of(field, holders) for field in fields)
    return [column for column in columns if column is not None]


def _refuse(input: Input, name: str, known: Any) -> str:
    raise DaskshardError(
        f"{listing(input.files)} has no column {name!r}. {suggestion(name, known)}"
    )


def _chosen(
    input: Input, found: dict[str, Schema | None], names: Sequence[str], asked: bool
) -> tuple[Schema, list[str]]:
    """The fields that the named columns or leaves make, and the leaves that can't be fields."""
    schema: Schema = {}
    left_out = []
    for name in names:
        members = [name] if name in found else [n for n in found if n.startswith(f"{name}.")]
        for member in members or [_refuse(input, name, found)]:
            if (fields := found[member]) is None:
                if asked:
                    raise DaskshardError(
                        f"{input}: {member!r} is a map, or is ragged below its first level, so "
                        "no tensor can hold it. Leave it out of the fields."
                    )
                left_out.append(member)
                continue
            floats = fields[member].numpy_dtype.kind == "f" and not fields[member].shape
            for mark in (fields.keys() - {member}) & found.keys():
                if not floats:
                    raise DaskshardError(
                        f"{input}: {member!r} has nulls, which a field {mark!r} would mark, but a "
                        "column has that name. Rename it."
                    )
                fields = {member: fields[member]}
            schema |= fields
    return schema, left_out


def _tensor_field(input: Input, tensor: Tensor, holders: dict[str, ParquetFile]) -> Field:
    if tensor.numbered not in (None, count := sum(map(str.isdigit, holders))):
        raise DaskshardError(
            f"{input} has {count:,} numbered columns, where {tensor.numbered:,} were expected. "
            "Leave out files of another shape."
        )
    names = tensor.names()
    dtypes, last = {"float32"}, None
    for name in names:
        type = holders[name].type_of(name) if name in holders else _refuse(input, name, holders)
        if last is None or type != last:
            last, field = type, plain_type(type)
            if field is None or field.dtype == TEXT or field.unit:
                raise DaskshardError(
                    f"{input}: column {name!r} is {type}, where numbers were expected. "
                    "Save it as numbers."
                )
            dtypes.add("float32" if field.all_null else field.dtype)
    return Field(np.result_type(*dtypes).name, tensor.shape or (len(names),), sparse=tensor.sparse)


def _held_bytes(field: Field, files: Sequence[ParquetFile]) -> float:
    """A tensor's bytes a row in memory. A sparse one's are guessed from the size of the file."""
    if not field.sparse:
        return field.item_bytes
    cells = field.item_bytes / field.numpy_dtype.itemsize
    stored = sum(file.data_bytes for file in files) / sum(len(file.names) for file in files)
    return min(1.5 * field.item_bytes, 2 * cells * stored / files[0].rows)


def _pieces(input: Input, file: ParquetFile, row_bytes: float, limit: int) -> Iterator[Piece]:
    """Whole row groups up to `limit` bytes, and parts of a group that is many times larger."""
    cuts = [0]
    for start, stop in pairwise(file.group_starts.tolist()):
        if cuts[-1] < start < stop and (stop - cuts[-1]) * row_bytes > limit:
            cuts.append(start)
        parts = min(stop - start, int((stop - start) * row_bytes / (_GROUP_PIECES * limit)) + 1)
        if parts > 1:
            cuts += [start + end for _, end in even(stop - start, parts)]
    for start, stop in pairwise(dict.fromkeys([*cuts, file.rows])):
        yield Piece(input, start, stop, int((stop - start) * row_bytes))
