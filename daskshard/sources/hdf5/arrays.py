"""Which fields the arrays of an HDF5 file make, and reading rows of them."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
from h5py import h5a

from daskshard.core.batch import Array, Batch
from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.storage.files import File
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.axes import with_scales_in_place
from daskshard.sources.hdf5.caveats import Caveats
from daskshard.sources.hdf5.datasets import read_rows
from daskshard.sources.hdf5.lengths import Choice, UnequalLengths
from daskshard.sources.hdf5.matlab import matlab_fields
from daskshard.sources.hdf5.meanings import Annotations
from daskshard.sources.hdf5.members import open_member, walk
from daskshard.sources.hdf5.opening import reading
from daskshard.sources.hdf5.pandas import frame_fields, is_frame
from daskshard.sources.hdf5.values import (
    NO_ROWS,
    Candidate,
    StoredField,
    Unreadable,
    dataset_fields,
)
from daskshard.sources.hdf5.wholes import is_internal, is_whole


@dataclass(frozen=True)
class Table:
    """A dataset or a pandas frame at `path`. A frame's fields are named with `prefix` in front."""

    path: str
    prefix: str
    flipped: bool = True  # whether a MATLAB variable is read as MATLAB shows it

    def fields(self, item: Any) -> dict[str, Candidate]:
        """Return the fields of `item`, which is what lies at the path."""
        with reading(self.path):
            if item is None:
                return {self.path: Unreadable("is a link to nothing")}
            if is_frame(item):
                return {self.prefix + name: own for name, own in frame_fields(item).items()}
            if h5a.exists(item.id, b"MATLAB_class"):
                return matlab_fields(self.path, item, self.flipped)
            return dataset_fields(self.path, item)

    def annotations(self, group: Any, item: Any) -> Annotations | None:
        """Return what the file says of `item`, if that is a dataset."""
        with reading(self.path):
            return Annotations(group, self.path, item) if isinstance(item, h5py.Dataset) else None


@dataclass(frozen=True)
class ChosenFields:
    """The fields to read, the table of each, what lies at those, and warnings about the rest."""

    fields: dict[str, StoredField]
    table_of: dict[str, Table]
    items: dict[Table, Any]
    warnings: list[str]

    @property
    def tables(self) -> tuple[Table, ...]:
        return tuple(self.items)

    def by_length(self) -> dict[int, list[str]]:
        """Return the fields' names by their number of rows."""
        lengths = defaultdict(list)
        for name, stored in self.fields.items():
            lengths[stored.rows].append(name)
        return lengths


def choose_fields(file: File, group: Any, wanted: Sequence[str] | None) -> ChosenFields:
    """Return the wanted fields below a group, or all that there can be. They have one length."""
    wanted = wanted and [name.strip("/") for name in wanted]
    tables = _find_tables(group, wanted)
    chosen = _choose(tables, wanted)
    if len(chosen.by_length()) < 2:
        return chosen
    if any(stored.flipped for stored in chosen.fields.values()):
        as_stored = _choose({replace(t, flipped=False): item for t, item in tables.items()}, wanted)
        if len(as_stored.by_length()) == 1:
            warning = (
                "its MATLAB variables agree in their last axis only, so their axes are reversed."
            )
            return replace(as_stored, warnings=[*as_stored.warnings, warning])
    raise UnequalLengths(_choices(chosen), file)


def annotated(
    group: Any, chosen: ChosenFields, decode: bool, caveats: Caveats
) -> tuple[ChosenFields, Meanings]:
    """Return the fields as their datasets' attributes make them, and their meanings."""
    fields, meanings = dict(chosen.fields), {}
    annotations = {table: table.annotations(group, item) for table, item in chosen.items.items()}
    base_names = set(map(posixpath.basename, fields))
    for name, stored in chosen.fields.items():
        if own := annotations[table := chosen.table_of[name]]:
            with reading(name):
                fields[name] = own.applied(name, stored, decode)
                meaning = own.meaning(stored, decode, first_axis=1)
                caveats.add_unclear(table.path, own.unclear(stored))
            if meaning != UNKNOWN:
                meanings[name] = with_scales_in_place(meaning, base_names)
    return replace(chosen, fields=fields), meanings


def reopen(
    group: Any, tables: Sequence[Table], names: Container[str], decode: bool
) -> dict[str, StoredField]:
    """Return the named fields of tables that were chosen earlier."""
    fields = {}
    for table in tables:
        item = open_member(group, table.path)
        own = table.annotations(group, item)
        for name, stored in table.fields(item).items():
            if name in names and isinstance(stored, StoredField):
                fields[name] = own.applied(name, stored, decode) if own else stored
    return fields


def read_fields(fields: dict[str, StoredField], rows: slice) -> Batch:
    """Return rows of some fields. Each dataset is read once."""
    read: dict[tuple[Any, bool], Array] = {}
    batch: Batch = {}
    for name, stored in fields.items():
        key = stored.dataset, stored.flipped
        if key not in read:
            read[key] = read_rows(name, stored.dataset, rows, stored.flipped)
        with reading(name):
            batch[name] = stored.column(read[key])
    return batch


def _find_tables(group: Any, wanted: Sequence[str] | None) -> dict[Table, Any]:
    """Return all that may hold the wanted fields. A file's only frame gives bare names."""
    items = {}
    for name in wanted or ():
        with reading(name):
            items[name] = open_member(group, name)
    if not wanted or not all(isinstance(item, h5py.Dataset) for item in items.values()):
        if is_frame(group):
            return {Table("", ""): group}
        items = {path: item for path, item in walk(group, is_whole) if not is_internal(item)}
    alone = len(items) == 1
    return {Table(path, "" if alone else f"{path}/"): item for path, item in items.items()}


def _covers(wanted: str, name: str) -> bool:
    """Tell whether a name is the wanted one, or that of something in it."""
    return name == wanted or name.startswith((f"{wanted}/", f"{wanted}."))


def _choose(tables: dict[Table, Any], wanted: Sequence[str] | None) -> ChosenFields:
    candidates: dict[str, Candidate] = {}
    table_of: dict[str, Table] = {}
    for table, item in tables.items():
        related = (_covers(n, table.path) or _covers(table.path, n) for n in wanted or ())
        if wanted is None or not table.prefix or any(related):
            for name, candidate in table.fields(item).items():
                if name in candidates:
                    raise DaskshardError(f"two of its fields would be named {name!r}. Rename one.")
                candidates[name], table_of[name] = candidate, table
    fields: dict[str, StoredField] = {}
    left_out = []
    for name in candidates if wanted is None else _named(wanted, table_of, tables):
        candidate = candidates[name]
        if isinstance(candidate, StoredField):
            fields[name] = candidate
        elif candidate.fatal or name in (wanted or ()):
            raise DaskshardError(f"{name!r} {candidate.cause}. {candidate.fix}")
        else:
            left_out.append(f"{name!r} ({candidate.cause})")
    if left_out and not fields:
        raise DaskshardError(
            f"nothing in it can be a field: {listing(left_out, 2)}. Check the file."
        )
    warnings = [f"left out {listing(left_out)}."] if left_out else []
    if wanted is None and any(candidate is NO_ROWS for candidate in candidates.values()):
        warnings[0] += ' If each file is one row, read them as HDF5Groups(groups="/").'
    items = {table_of[name]: tables[table_of[name]] for name in fields}
    return ChosenFields(fields, table_of, items, warnings)


def _named(wanted: Sequence[str], table_of: dict[str, Table], tables: Iterable[Table]) -> list[str]:
    """Return the fields that the wanted names stand for: each itself, or all that lie in it."""
    paths = [table.path for table in tables]
    names = []
    for want in wanted:
        if want in table_of:
            names.append(want)
            continue
        within = [name for name, table in table_of.items() if _lies_in(want, name, table)]
        is_empty_frame = not table_of and want in paths
        if not within and not is_empty_frame:
            known = dict.fromkeys([*table_of, *paths])
            raise DaskshardError(f"there is no dataset {want!r}. {suggestion(want, known)}")
        names += within
    return list(dict.fromkeys(names))


def _lies_in(wanted: str, name: str, table: Table) -> bool:
    """Tell whether `wanted` covers a field, whose name may lack the path of its frame."""
    return _covers(wanted, name) or _covers(wanted, "" if table.prefix else f"{table.path}/{name}")


def _choices(chosen: ChosenFields) -> list[Choice]:
    """Return the fields of each length, with a table's path in the place of its many fields."""
    paths = {table.path for table in chosen.items}

    def shortest(name: str) -> str:
        ends = [match.start() for match in re.finditer(r"[/.]|$", name)]
        return next((name[:end] for end in reversed(ends) if name[:end] in paths), name)

    return [
        Choice(tuple(dict.fromkeys(map(shortest, names))), rows)
        for rows, names in sorted(chosen.by_length().items(), reverse=True)
    ]
