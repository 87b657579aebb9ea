"""Groups as rows: finding them, and what their headers say of the fields."""

from __future__ import annotations

import fnmatch
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.meaning.span import Span
from daskshard.core.schema import TEXT, Field, Schema, widen
from daskshard.core.storage.files import File
from daskshard.core.storage.probing import tolerating
from daskshard.core.units import counts_dates
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.files import natural_key
from daskshard.sources.hdf5.caveats import Caveats
from daskshard.sources.hdf5.group_meanings import GroupMeanings
from daskshard.sources.hdf5.group_members import (
    Member,
    contents,
    datasets_in,
    lacking,
    open_for_field,
    open_in_row,
    open_row,
)
from daskshard.sources.hdf5.members import group_at, names_in, open_member, outside, walk
from daskshard.sources.hdf5.opening import FAILURES, reading
from daskshard.sources.hdf5.scanning import Findings, joined, times_in
from daskshard.sources.hdf5.skips import spelled
from daskshard.sources.hdf5.values import StoredField, Unreadable

_TEXT_BYTES = 64  # a guess, since no header has the length of a text
_SAMPLE_ROWS = 64  # whose values are looked at, where types needn't be exact


def find_rows(root: Any, groups: str) -> tuple[Any, list[str], list[str]]:
    """Return the group that holds the rows, their names, and warnings about its other members.

    The rows are the groups that fit the glob or, if there are none, the datasets.
    """
    if groups == "/":
        return root, ["/"], []
    above, glob = posixpath.split(groups)
    parent = group_at(root, above)
    present, names, datasets = names_in(parent), [], []
    for name in sorted(fnmatch.filter(present, glob), key=natural_key):
        with reading(name):
            item = open_member(parent, name)
        if isinstance(item, h5py.Dataset):
            datasets.append(name)
        elif not isinstance(item, h5py.Datatype):
            names.append(name)
    rows = names or datasets
    others = sorted(set(present) - set(rows))
    if others and not rows:
        raise DaskshardError(f"it has no group {groups!r}, only {listing(others)}. Check the file.")
    kind = "group" if names else "dataset"
    warning = f"left out {listing(others)}, since only {kind}s that fit {groups!r} are rows."
    return parent, rows, [warning] if others else []


def outside_warnings(root: Any, groups: str) -> list[str]:
    """Return a warning if datasets lie outside the group that holds the rows."""
    others = [path for path in outside(root, posixpath.dirname(groups)) if _has_data(root, path)]
    if not others:
        return []
    return [
        f"each of {groups} is a row, which leaves out {listing(others)}. "
        "If that is meant, name what the rows hold in `fields`."
    ]


def _has_data(root: Any, path: str) -> bool:
    with tolerating(DaskshardError, *FAILURES):  # in a part that nobody asked for
        item = open_member(root, path)
        if isinstance(item, h5py.Group):
            return any(walk(item, lambda _: False))
        return isinstance(item, h5py.Dataset)
    return True


def identify(file: File, parent: Any, row: str, levels: Sequence[str]) -> tuple[str, ...]:
    """Return a row's key, as a list of rows to skip would give it."""
    folder, base = posixpath.split(file.path)
    known = {"{folder}": posixpath.basename(folder), "{file}": base, "{group}": row}
    with reading(row):
        for level in (level for level in levels if level not in known):
            group = open_row(parent, row)
            if (member := open_in_row(group, level)) is None:
                raise lacking(row, group, level)
            known[level] = member.values().item()
    return tuple(spelled(known[level]) for level in levels)


class RowHeaders:
    """The fields of a file's rows, which are added one by one. `sizes` has the bytes of each."""

    def __init__(
        self,
        file: File,
        parent: Any,
        wanted: Sequence[str] | None,
        defaults: dict[str, Any],
        *,
        decode: bool,
        exact: bool,
    ) -> None:
        self._file, self._parent, self._defaults = file, parent, defaults
        self._wanted = [name.strip("/") for name in wanted or ()]
        self._decode, self._exact = decode, exact
        self.sizes: list[int] = []
        self._schema: Schema = {}
        self._first_row = ""
        self._origins: dict[str, str] = {}
        self._findings: dict[str, Findings] = defaultdict(Findings)
        self._meanings = GroupMeanings()
        self._row_meanings: Meanings = {}
        self._with_default: set[str] = set()
        self._spans: dict[str, Span] = {}
        self._left_out: dict[str, None] = {}
        self._caveats = Caveats(file)

    def add(self, row: str) -> None:
        """Take in the next row, and raise if it doesn't go with the earlier ones."""
        self._row_meanings = {}
        with reading(row):
            group = open_row(self._parent, row)
            opened = {} if self._wanted else contents(group)
            own: Schema = {}
            for name in self._wanted or dict.fromkeys([*opened, *self._defaults]):
                own.update(self._fields(row, group, name, opened.pop(name, None)))
        if not self.sizes:
            self._first_row = row
        elif unshared := self._schema.keys() ^ own.keys():
            name = min(unshared)
            lacks = row if name in self._schema else self._first_row
            raise lacking(lacks, open_row(self._parent, lacks), name)
        for name, field in own.items():
            known, origin = self._schema.get(name, field), self._origins.setdefault(name, row)
            if (wide := widen(known, field)) is None:
                raise DaskshardError(
                    f"{name!r} is {known} in {origin!r}, but {field} in {row!r}, and "
                    "no type holds both. Mend one of these groups, or skip it."
                )
            self._schema[name] = wide
        self._meanings.add(row, self._row_meanings)
        self.sizes.append(sum(map(_nbytes, own.values())))

    def schema(self) -> Schema:
        """Return the fields that hold all rows."""
        if self.sizes and not self._schema:
            raise DaskshardError(
                f"{self._first_row!r} holds nothing that can be a field. Check the file."
            )
        return {name: self._findings[name].settled(own) for name, own in self._schema.items()}

    def meanings(self, schema: Schema) -> Meanings:
        """Return what the rows agree that the fields of `schema` mean."""
        return {
            name: replace(meaning, fixed_numbers=True) if name in self._with_default else meaning
            for name, meaning in self._meanings.settled(schema).items()
        }

    def spans(self) -> list[Span]:
        """Return the span of the first field of dates, if there is one."""
        return [self._spans[name] for name in self._schema if name in self._spans][:1]

    def warnings(self, schema: Schema) -> list[str]:
        """Return sentences to follow the file's name."""
        warnings = [f"left out {listing(self._left_out)}."] if self._left_out else []
        return warnings + self._caveats.warnings() + self._meanings.warnings(schema)

    def _fields(
        self, row: str, group: Any, name: str, member: Member | None = None
    ) -> Iterator[tuple[str, Field]]:
        """Yield what a name stands for in one row: a member, a part of one, or a subgroup's."""
        member = member or open_for_field(group, name)
        if member and member.name == name and (field := member.plain_field()):
            self._check_storage(row, member)
            self._row_meanings[name] = UNKNOWN
            yield name, field
            return
        fields = member.fields(self._decode) if member else {}
        found = {n: own for n, own in fields.items() if n == name or n.startswith(f"{name}.")}
        if member and found:
            self._check_storage(row, member)
            for own_name, stored in found.items():
                if isinstance(stored, Unreadable):
                    self._leave_out(row, own_name, stored)
                else:
                    self._take_in(member, own_name, stored)
                    yield own_name, stored.field
        elif name in self._defaults:
            if isinstance(self._defaults[name], int | float):
                self._with_default.add(name)
            yield name, _default_field(self._defaults[name])
        else:
            defaults = (own for own in self._defaults if own.startswith(f"{name}/"))
            if not (within := dict.fromkeys([*datasets_in(group, name), *defaults])):
                raise lacking(row, group, name)
            for path in within:
                yield from self._fields(row, group, path)

    def _check_storage(self, row: str, member: Member) -> None:
        if member.dataset is not None:
            self._caveats.check(member.name, member.dataset, f"{row}/".lstrip("/"))

    def _leave_out(self, row: str, name: str, why: Unreadable) -> None:
        if why.fatal or name in self._wanted:
            raise DaskshardError(f"{name!r} of {row!r} {why.cause}. {why.fix}")
        self._left_out[f"{name!r} ({why.cause})"] = None

    def _take_in(self, member: Member, name: str, stored: StoredField) -> None:
        """Take in a field's meaning in one row, and its values if they decide its type."""
        self._row_meanings[name] = member.meaning(stored, self._decode)
        self._caveats.add_unclear(member.name, member.unclear(stored))
        if stored.missing and (self._exact or len(self.sizes) < _SAMPLE_ROWS):
            column = stored.column(member.values()[np.newaxis])
            self._findings[name].add(stored, column)
            if counts_dates(unit := stored.field.unit) and (times := times_in(column)).size:
                span = Span.of(self._file, name, times, str(unit))
                self._spans[name] = joined(self._spans.get(name), span)


def _default_field(value: Any) -> Field:
    """Return a default's type. That of a number yields to what the groups hold."""
    if value == ():
        return Field("int64", (None,), all_null=True)
    if isinstance(value, str):
        return Field(TEXT)
    return Field("int64" if isinstance(value, int) else "float64", all_null=True)


def _nbytes(field: Field) -> int:
    if field.ragged:
        return 0
    return _TEXT_BYTES * math.prod(field.item_shape) if field.dtype == TEXT else field.item_bytes
