"""Rows of the arrays in HDF5 files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import ClassVar, Literal

from daskshard.core.batch import Batch
from daskshard.core.declarations import Names, declaration, tag
from daskshard.core.schema import Field, Schema
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.base import Description, Input, Piece, RowReader
from daskshard.sources.file_source import FileSource
from daskshard.sources.hdf5.contiguous import ContiguousRows, read_range
from daskshard.sources.hdf5.opening import HDF5_KIND, open_hdf5
from daskshard.sources.kinds import Kind

__all__ = ["HDF5"]


@declaration
class HDF5(FileSource):
    """HDF5 files whose datasets have rows along their first axis, and frames that pandas wrote.

    A dataset's field is named by its path, and a member of a compound type `path.member`.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        Which files and fields are read, as for `Parquet`.
        A group, a frame or a compound dataset in `fields` stands for all the fields within it.
    group
        Read below this group, and name fields from there. A glob must fit one group in each file,
        so ``*`` is a file's only group.
    sparse
        Fields that are mostly zero, of which only the other values are held in memory.
    decode
        Apply the fill value, scale and offset that the datasets' attributes give.

    Examples
    --------
    >>> source = HDF5("scans", ["image", "label"], group="train", sparse=["image"])
    """

    _: KW_ONLY
    group: str | None = None
    sparse: Names = ()
    decode: bool = False
    type: Literal["hdf5"] = tag("hdf5")

    kind: ClassVar[Kind] = HDF5_KIND

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        from daskshard.sources.hdf5.advice import choose_with_advice
        from daskshard.sources.hdf5.arrays import annotated
        from daskshard.sources.hdf5.caveats import Caveats
        from daskshard.sources.hdf5.members import group_at
        from daskshard.sources.hdf5.pieces import describe_arrays

        file = input.files[0]
        with open_hdf5(file) as root:
            group = group_at(root, self.group)
            chosen = choose_with_advice(file, group, self.wanted(input) or None, self.group or "")
            caveats = Caveats(file)
            chosen, meanings = annotated(group, chosen, self.decode, caveats)
            description = describe_arrays(input, chosen, caveats, piece_bytes, exact)
            schema = description.schema
            sparse = {name: _sparse(name, schema) for name in self.sparse if schema}
        return replace(
            description,
            schema=schema | sparse,
            meanings=meanings if schema else {},
            file_warnings=description.file_warnings + caveats.warnings(),
        )

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        from daskshard.sources.hdf5.arrays import read_fields, reopen
        from daskshard.sources.hdf5.members import group_at
        from daskshard.sources.hdf5.values import in_type

        file, (tables, places) = piece.input.files[0], piece.detail
        batch, own = None, {name: places[name].field for name in schema if name in places}
        if len(own) == len(schema):
            wanted = {name: places[name] for name in schema}
            batch = read_range(file, wanted, range(piece.start, piece.stop))
        if batch is None:
            with open_hdf5(file) as root:
                fields = reopen(group_at(root, self.group), tables, schema, self.decode)
                batch = read_fields(fields, slice(piece.start, piece.stop))
            own = {name: stored.field for name, stored in fields.items()}
        return {
            name: in_type(name, batch[name], field, schema[name]) for name, field in own.items()
        }

    def row_reader(self, descriptions: Sequence[Description], schema: Schema) -> RowReader | None:
        return ContiguousRows.find(descriptions, schema)


def _sparse(name: str, schema: Schema) -> Field:
    """Return a field as a sparse one, or raise if it can't be."""
    if name not in schema:
        raise DaskshardError(
            f"`sparse` lists {name!r}, which isn't among the fields. {suggestion(name, schema)}"
        )
    if not (schema[name].fixed_size and schema[name].shape):
        raise DaskshardError(f"{name!r} is {schema[name]}; only arrays of numbers can be sparse.")
    return replace(schema[name], sparse=True)
