"""HDF5 files with one group for each row."""

from __future__ import annotations

import bisect
import dataclasses
import fnmatch
import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Any, ClassVar, Literal

from daskshard.core.batch import Batch
from daskshard.core.declarations import Location, Names, declaration, tag
from daskshard.core.schema import Schema
from daskshard.core.storage.files import File, read_file
from daskshard.core.storage.probing import tolerating
from daskshard.core.storage.urls import redact
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.base import Description, FileRows, Input, Piece
from daskshard.sources.file_source import FileSource
from daskshard.sources.hdf5.opening import HDF5_KIND, open_hdf5
from daskshard.sources.hdf5.skips import LIST_LIMIT, read_skips
from daskshard.sources.kinds import Kind

__all__ = ["HDF5Groups"]

_MOST_ROWS = 4096  # in a piece, whose task carries their names
_MOST_SIZE_RUNS = 1024


@declaration
class HDF5Groups(FileSource):
    """HDF5 files in which each group is a row, with its datasets and attributes as fields.

    A field is ragged where its first length differs between groups. Groups are taken in the
    natural order of their names.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        Which files and fields are read, as for `Parquet`.
    groups
        A glob for the groups' names, after the path of the group that holds them, if any. If only
        datasets fit it, each of those is a row, with its values in the field ``data``. With
        ``/``, each file is a row.
    defaults
        What stands for a dataset or an attribute that a group lacks: a number, a text, or ``[]``
        for a row of length 0, which makes the field ragged. Any other that is lacking is an error.
    defaults_in
        A glob for the names of the files in which those may be lacking.
    skip
        A JSON file that lists rows to leave out.
    skip_by
        What that file's nested keys are, and then the items of its lists. Each is an attribute,
        or ``{folder}``, ``{file}`` or ``{group}`` for that one's name.
    decode
        Apply the fill value, scale and offset that each dataset's own attributes give.

    Examples
    --------
    >>> source = HDF5Groups("walks", ["path", "steps"], groups="walk_*", defaults={"steps": 0})
    """

    _: KW_ONLY
    groups: str = "*"
    defaults: dict[str, int | float | str | tuple[()]] = dataclasses.field(default_factory=dict)
    defaults_in: str = "*"
    skip: Location | None = None
    skip_by: Names = ("{group}",)
    decode: bool = False
    type: Literal["hdf5_groups"] = tag("hdf5_groups")

    kind: ClassVar[Kind] = HDF5_KIND

    def __post_init__(self) -> None:
        if not self.skip_by:
            raise UsageError("`skip_by` needs at least one name.")

    def locate(self) -> tuple[list[Input], list[str]]:
        self._skips()  # a faulty list is refused before workers start
        return super().locate()

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        from daskshard.sources.hdf5.group_rows import (
            RowHeaders,
            find_rows,
            identify,
            outside_warnings,
        )

        file, skips = input.files[0], self._skips()
        with open_hdf5(file) as root:
            parent, names, other_members = find_rows(root, self.groups)
            keys = {n: identify(file, parent, n, self.skip_by) for n in names} if skips else {}
            kept = [name for name in names if keys.get(name) not in skips]
            wanted, defaults = self.wanted(input), self._defaults(file)
            if not wanted:
                other_members += outside_warnings(root, self.groups)
            headers = RowHeaders(file, parent, wanted, defaults, decode=self.decode, exact=exact)
            for name in kept:
                headers.add(name)
            schema = headers.schema()
        for name, field in schema.items():
            if self.defaults.get(name) == () and field.shape:
                schema[name] = dataclasses.replace(field, shape=(None, *field.shape[1:]))
        skipped = [place for place, name in enumerate(names) if keys.get(name) in skips]
        left_out = [place - earlier for earlier, place in enumerate(skipped)]
        input = dataclasses.replace(input, left_out=tuple(left_out))
        return Description(
            schema,
            _pieces(input, kept, headers.sizes, piece_bytes),
            row_sizes=_row_sizes(headers.sizes),
            dropped={"listed to be skipped": len(names) - len(kept)} if kept != names else {},
            file_warnings=other_members + headers.warnings(schema),
            meanings=headers.meanings(schema),
            spans=headers.spans(),
            matched=frozenset(repr(key) for key in keys.values() if key in skips),
        )

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        from daskshard.sources.hdf5.group_reading import read_groups
        from daskshard.sources.hdf5.members import group_at

        file = piece.input.files[0]
        with open_hdf5(file) as root:
            parent = group_at(root, posixpath.dirname(self.groups))
            return read_groups(parent, piece.detail, schema, self._defaults(file), self.decode)

    def error_at(self, piece: Piece, offset: int, cause: str) -> DaskshardError:
        row = _among_all(piece.input, piece.start + offset)
        place = f"{piece.input}, row {row} (group {piece.detail[offset]!r})"
        return DaskshardError(f"{place}: {cause}", file=piece.input)

    def file_rows(self, piece: Piece) -> list[list[FileRows]]:
        inner = (row for row in piece.input.left_out if piece.start < row < piece.stop)
        path, parts = piece.input.files[0].path, []
        for start, stop in pairwise(sorted({piece.start, *inner, piece.stop})):
            first = _among_all(piece.input, start)
            parts.append(FileRows(path, range(first, first + stop - start)))
        return [parts]

    def recut(self, pieces: Sequence[Piece], cuts: Sequence[int]) -> Sequence[Piece]:
        names = tuple(name for piece in pieces for name in piece.detail)
        row_bytes = sum(piece.nbytes for piece in pieces) // len(names)
        edges = sorted({*cuts, *range(0, len(names), _MOST_ROWS), len(names)})
        return [
            Piece(pieces[0].input, start, stop, (stop - start) * row_bytes, names[start:stop])
            for start, stop in pairwise(edges)
        ]

    def expected(self) -> dict[str, str]:
        labels = [name.strip("{}") for name in self.skip_by]
        return {
            repr(key): f"{redact(str(self.skip))} lists a row that no input has: "
            + ", ".join(f"{label} {part}" for label, part in zip(labels, key, strict=True))
            + "."
            for key in self._skips()
        }

    def dependencies(self) -> dict[str, str]:
        if self.skip is None:
            return {}
        return {self.skip: hashlib.sha256(read_file(self.skip, LIST_LIMIT)).hexdigest()}

    def _skips(self) -> dict[tuple[str, ...], None]:
        return {} if self.skip is None else read_skips(self.skip, self.skip_by)

    def _defaults(self, file: File) -> dict[str, Any]:
        applies = fnmatch.fnmatchcase(posixpath.basename(file.path), self.defaults_in)
        return self.defaults if applies else {}


def _among_all(input: Input, row: int) -> int:
    """Return the number that a row has among its file's groups, with the skipped ones."""
    return row + bisect.bisect_right(input.left_out, row)


def _pieces(input: Input, names: list[str], sizes: list[int], limit: int) -> list[Piece]:
    """Cut the groups into pieces of up to `limit` bytes, each with its groups' names."""
    pieces, start, nbytes = [], 0, 0
    for stop, size in enumerate(sizes, 1):
        nbytes += size
        if stop == len(sizes) or nbytes + sizes[stop] > limit or stop - start == _MOST_ROWS:
            pieces.append(Piece(input, start, stop, nbytes, tuple(names[start:stop])))
            start, nbytes = stop, 0
    return pieces


def _row_sizes(sizes: list[int]) -> list[tuple[int, int]]:
    """Return the rows and the bytes of short runs of groups."""
    step = len(sizes) // _MOST_SIZE_RUNS + 1
    runs = (sizes[start : start + step] for start in range(0, len(sizes), step))
    return [(len(run), sum(run)) for run in runs]


def row_groups(file: File, fields: Sequence[str] = ()) -> str | None:
    """Return the `groups` that are a file's rows, or None if it is to be read as arrays."""
    from daskshard.sources.hdf5.layout import groups_of_rows

    with tolerating(DaskshardError), open_hdf5(file) as root:
        return groups_of_rows(file, root, fields)
    return None  # the source that reads it says what is wrong
