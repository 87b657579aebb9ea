"""Rows of the arrays in HDF5 files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import ClassVar, Literal

import numpy as np

from daskshard.core.batch import Array, Batch
from daskshard.core.declarations import Names, declaration, tag
from daskshard.core.schema import Field, Schema, mark_of
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.base import Description, Input, Piece, RowReader, Source
from daskshard.sources.hdf5.contiguous import ContiguousRows
from daskshard.sources.kinds import Kind

__all__ = ["HDF5"]


@declaration
class HDF5(Source):
    """HDF5 files whose datasets have rows along their first axis, and frames that pandas wrote.

    A dataset's field is named by its path, and a member of a compound type `path.member`.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        As for every source. A group, a frame or a compound dataset in `fields` gives all its own.
    group
        Read below this group, and name fields from there. A glob must fit one group in each file,
        so ``*`` is a file's only group.
    sparse
        Fields that are mostly zero, of which only the other values are held in memory.

    Examples
    --------
    >>> source = HDF5("scans", ["image", "label"], group="train", sparse=["image"])
    """

    _: KW_ONLY
    group: str | None = None
    sparse: Names = ()
    type: Literal["hdf5"] = tag("hdf5")

    kinds: ClassVar[tuple[Kind, ...]] = ("HDF5",)

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        from daskshard.sources.hdf5.arrays import group_at, select
        from daskshard.sources.hdf5.file import open_hdf5
        from daskshard.sources.hdf5.pieces import describe_arrays

        with open_hdf5(input.files[0]) as root:
            selection = select(group_at(root, self.group), self.wanted(input) or None)
            description = describe_arrays(input, selection, piece_bytes, exact)
            schema = description.schema
            sparse = {name: _sparse(name, schema) for name in self.sparse if schema}
        return replace(description, schema=schema | sparse)

    def read(self, piece: Piece, schema: Schema) -> Batch:
        from daskshard.sources.hdf5.arrays import group_at, read_leaves, reopen
        from daskshard.sources.hdf5.file import open_hdf5

        with open_hdf5(piece.input.files[0]) as root:
            found = reopen(group_at(root, self.group), piece.detail)
            found = {name: leaf for name, leaf in found.items() if name in schema}
            batch, marks = read_leaves(found, slice(piece.start, piece.stop))
        for name, leaf in found.items():
            if leaf.field.unit != schema[name].unit and isinstance(
                times := batch[name], np.ndarray
            ):
                batch[name] = _in_unit(name, times, str(leaf.field.unit), str(schema[name].unit))
            if (
                name in marks
                and (mark := mark_of(name, leaf.field.shape)[0]) in schema.keys() - found
            ):
                batch[mark] = marks[name]
        return batch

    def row_reader(self, descriptions: Sequence[Description], schema: Schema) -> RowReader | None:
        return ContiguousRows.find(descriptions, schema)


def _sparse(name: str, schema: Schema) -> Field:
    if name not in schema:
        raise DaskshardError(f"no field {name!r} is read. {suggestion(name, schema)}")
    if not (schema[name].fixed_size and schema[name].shape):
        raise DaskshardError(f"{name!r} is {schema[name]}; only arrays of numbers can be sparse.")
    return replace(schema[name], sparse=True)


def _in_unit(name: str, times: Array, own: str, unit: str) -> Array:
    """Times in the finer unit that another file has."""
    finer = times.view(own).astype(unit)
    if (finer.astype(own).view(np.int64) != times).any():
        raise DaskshardError(f"{name!r} holds a time that {unit}, its finest unit, can't reach.")
    return finer.view(np.int64)
