"""Groups as rows: their members' types from headers alone, and their values.

Files hold thousands of small members, so this keeps to h5py's low-level calls where it can.
"""

from __future__ import annotations

import fnmatch
import math
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5s

from daskshard.core.batch import Array, Batch, Column, Ragged, offsets_of
from daskshard.core.schema import TEXT, Field, Schema, cast_exactly, widen
from daskshard.core.storage.files import File
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.files import natural_key
from daskshard.sources.hdf5.datasets import check_storage, read_rows, reads_in_place
from daskshard.sources.hdf5.members import group_at, names_in, open_member, walk
from daskshard.sources.hdf5.opening import reading
from daskshard.sources.hdf5.pandas import is_frame
from daskshard.sources.hdf5.skips import spelled
from daskshard.sources.hdf5.values import Unreadable, name_problem, native, pick, type_fields

_TEXT_BYTES = 64  # a guess, since no header has the length of a text
_FEW, _MANY = 3, 20  # groups that pass for rows: if their names are numbered, and if not


@dataclass(frozen=True)
class _Member:
    """A dataset or an attribute of one group, opened but not read."""

    group: Any
    name: str
    dataset: Any
    id: Any
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None

    @property
    def path(self) -> str:
        return f"{self.group.name}/{self.name}".lstrip("/")

    def fields(self) -> dict[str, tuple[tuple[str, ...], Field | Unreadable]]:
        """Return the fields that it makes, each after the names that lead to it."""
        if (problem := name_problem(self.name)) or self.shape is None:
            return {self.name: ((), problem or Unreadable("is empty"))}
        found = type_fields(self.dtype, self.shape)
        return {
            ".".join((self.name, *keys)): (keys, _unless_ragged(field)) for keys, field in found
        }

    def values(self) -> Array:
        if self.dataset is None:
            return np.asarray(self.group.attrs[self.name])
        if self.shape:
            return read_rows(self.path, self.dataset, slice(0, self.shape[0]))
        return np.asarray(self.dataset[()], object if self.dtype.kind == "O" else None)

    def read_into(self, place: Array) -> None:
        if self.dataset is None:
            self.id.read(place)
        else:
            self.id.read(h5s.ALL, h5s.ALL, place)


def _unless_ragged(field: Field | Unreadable) -> Field | Unreadable:
    if isinstance(field, Field) and field.ragged:
        return Unreadable("is of variable length within its group")
    return field


def _open(group: Any, name: str) -> _Member | None:
    """Open the dataset of a name, or else the attribute."""
    if isinstance(dataset := open_member(group, name), h5py.Dataset):
        return _Member(group, name, dataset, dataset.id, dataset.id.dtype, dataset.id.shape)
    if not h5a.exists(group.id, key := name.encode(errors="surrogateescape")):
        return None
    attribute = h5a.open(group.id, key)
    return _Member(group, name, None, attribute, attribute.dtype, attribute.shape)


def _open_for_field(group: Any, name: str) -> _Member | None:
    """Open the member that is a field, or the compound one that holds it."""
    while (member := _open(group, name)) is None and "." in name:
        name = name.rpartition(".")[0]
    return member


def _contents(group: Any) -> list[str]:
    """Return the names of a group's datasets at any depth, and then of its attributes."""
    datasets = [path for path, _ in walk(group, lambda _: False)]
    if both := set(datasets).intersection(group.attrs):
        raise DaskshardError(f"{_name(group)!r} has a dataset and an attribute {min(both)!r}.")
    return [*datasets, *group.attrs]


def _name(group: Any) -> str:
    return str(group.name).lstrip("/")


def _row(parent: Any, name: str) -> Any:
    if not isinstance(group := open_member(parent, name), h5py.Group):
        raise DaskshardError(f"{name!r} is no group, or a link to nothing. Remove it.")
    return group


def _lacking(row: str, group: Any, name: str) -> DaskshardError:
    return DaskshardError(
        f"{row!r} has no dataset or attribute {name!r}. "
        f"{suggestion(name, [*names_in(group), *group.attrs])} Mend that group, or skip it."
    )


def are_rows(root: Any) -> bool:
    """Tell whether the root's members look like rows: enough groups, with a name in common."""
    names = names_in(root)
    numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1
    if len(names) < (_FEW if numbered else _MANY):
        return False
    groups = [open_member(root, name) for name in (*names[:_MANY], names[-1])]
    if not all(isinstance(group, h5py.Group) and not is_frame(group) for group in groups):
        return False
    return bool(set.intersection(*({*names_in(group), *group.attrs} for group in groups)))


def find_rows(root: Any, groups: str) -> tuple[Any, list[str], list[str]]:
    """Return the group that holds the rows, their names, and warnings about its other members."""
    above, glob = posixpath.split(groups)
    parent = group_at(root, above)
    present, names = names_in(parent), []
    for name in sorted(fnmatch.filter(present, glob), key=natural_key):
        with reading(name):
            if not isinstance(open_member(parent, name), h5py.Dataset | h5py.Datatype):
                names.append(name)
    others = sorted(set(present) - set(names))
    if others and not names:
        raise DaskshardError(f"it has no group {groups!r}, only {listing(others)}. Check the file.")
    warnings = [f"left out what is no group {groups!r}: {listing(others)}."] if others else []
    return parent, names, warnings


def identify(file: File, parent: Any, row: str, levels: Sequence[str]) -> tuple[str, ...]:
    """Return a row's key, as a list of rows to skip would give it."""
    folder, base = posixpath.split(file.path)
    known = {"{folder}": posixpath.basename(folder), "{file}": base, "{group}": row}
    with reading(row):
        for level in (level for level in levels if level not in known):
            group = _row(parent, row)
            if (member := _open(group, level)) is None:
                raise _lacking(row, group, level)
            known[level] = member.values().item()
    return tuple(spelled(known[level]) for level in levels)


def _default_field(value: Any) -> Field:
    """Return a default's type. That of a number yields to what the groups hold."""
    if value == ():
        return Field("int64", (None,), all_null=True)
    if isinstance(value, str):
        return Field(TEXT)
    return Field("int64" if isinstance(value, int) else "float64", all_null=True)


def describe_rows(
    parent: Any, rows: Sequence[str], wanted: Sequence[str] | None, defaults: dict[str, Any]
) -> tuple[Schema, list[int], list[str]]:
    """Return the rows' fields, each row's bytes, and warnings."""
    schema: Schema = {}
    origins: dict[str, str] = {}
    sizes: list[int] = []
    left_out: dict[str, None] = {}
    unwritten: list[str] = []
    for row in rows:
        with reading(row):
            group = _row(parent, row)
            names = wanted or dict.fromkeys([*_contents(group), *defaults])
            own = _describe_row(row, group, names, defaults, unwritten)
        for name, field in own.items():
            if isinstance(field, Unreadable):
                if wanted or field.fatal:
                    raise DaskshardError(f"{name!r} of {row!r} {field.cause}. {field.fix}")
                left_out[f"{name!r} ({field.cause})"] = None
            elif (wide := widen(schema.get(name, field), field)) is None:
                raise DaskshardError(
                    f"{name!r} is {schema[name]} in {origins[name]!r}, but {field} in {row!r}, and "
                    "no type holds both. Mend one of these groups, or skip it."
                )
            else:
                schema[name] = wide
                origins.setdefault(name, row)
        fields = {name: field for name, field in own.items() if isinstance(field, Field)}
        if not sizes:
            first = fields.keys()
        if unshared := first ^ fields.keys():
            name = min(unshared)
            lacks = row if name in first else rows[0]
            raise _lacking(lacks, _row(parent, lacks), name)
        sizes.append(sum(map(_nbytes, fields.values())))
    if rows and not schema:
        raise DaskshardError(f"{rows[0]!r} holds nothing that can be a field. Check the file.")
    warnings = [f"left out {listing(left_out)}."] if left_out else []
    if unwritten:
        warnings.append(
            f"parts of {listing(unwritten)} were never written, and hold the fill value."
        )
    return schema, sizes, warnings


def _describe_row(
    row: str, group: Any, names: Any, defaults: dict[str, Any], unwritten: list[str]
) -> dict[str, Field | Unreadable]:
    """Return one row's fields. Datasets that weren't all written are added to `unwritten`."""
    own: dict[str, Field | Unreadable] = {}
    for name in names:
        member = _open_for_field(group, name)
        fields = member.fields() if member else {}
        found = {n: f for n, (_, f) in fields.items() if n == name or n.startswith(f"{name}.")}
        if not found and name not in defaults:
            raise _lacking(row, group, name)
        own |= found or {name: _default_field(defaults[name])}
        stored = member.dataset if member else None
        if stored is not None and not check_storage(f"{row}/{name}", stored):
            unwritten.append(f"{row}/{name}")
    return own


def _nbytes(field: Field) -> int:
    if field.ragged:
        return 0
    return _TEXT_BYTES * math.prod(field.item_shape) if field.dtype == TEXT else field.item_bytes


def read_groups(
    parent: Any, rows: Sequence[str], schema: Schema, defaults: dict[str, Any]
) -> Batch:
    """Return the named groups as rows."""
    groups = {}
    for row in rows:
        with reading(row):
            groups[row] = _row(parent, row)
    return {name: _read_field(groups, name, field, defaults) for name, field in schema.items()}


def _read_field(
    groups: dict[str, Any], name: str, field: Field, defaults: dict[str, Any]
) -> Column:
    """Return one field. Where types agree, each group's values are read straight into place."""
    found: dict[str, _Member | Array] = {}
    for row, group in groups.items():
        with reading(f"{row}/{name}"):
            member = _open_for_field(group, name)
            if member is None and name not in defaults:
                raise _lacking(row, group, name)
            if member is None:
                found[row] = _default(name, defaults[name], field)
            elif _is_direct(member, field):
                found[row] = member
            else:
                found[row] = _converted(member, name, field)
    lengths = [item.shape[0] if field.ragged and item.shape else 1 for item in found.values()]
    offsets = offsets_of(lengths)
    column = np.empty((offsets[-1], *field.item_shape), field.numpy_dtype)
    for (row, item), start, stop in zip(found.items(), offsets, offsets[1:], strict=False):
        place = column[start:stop] if field.ragged else column[start, ...]
        if item.shape != place.shape:
            raise DaskshardError(f"{name!r} of {row!r} has the shape {item.shape}, unlike {field}.")
        with reading(f"{row}/{name}"):
            if isinstance(item, np.ndarray):
                place[...] = item
            elif place.size:
                item.read_into(place)
    return Ragged(column, offsets) if field.ragged else column


def _is_direct(member: _Member, field: Field) -> bool:
    """Tell whether a member holds the field's own type of numbers."""
    if member.dtype != field.numpy_dtype or member.dtype.kind not in "iuf" or field.unit:
        return False
    return member.dataset is None or reads_in_place(member.name, member.dataset)


def _converted(member: _Member, name: str, field: Field) -> Array:
    """Read a member's values, and bring them to the field's type."""
    values = pick(member.values(), member.fields()[name][0])
    if values.dtype.kind in "mM":
        values = values.astype(str(field.unit))
    return cast_exactly(name, native(values), field)


def _default(name: str, value: Any, field: Field) -> Array:
    """Return a default as one row of the field, which must hold it exactly."""
    if value == ():
        return np.zeros((0, *field.item_shape), field.numpy_dtype)
    given = native(np.asarray(value))
    with np.errstate(invalid="ignore"):
        held = given.astype(field.numpy_dtype)
    if field.shape or (field.numpy_dtype.kind in "iub" and held != given):
        raise DaskshardError(f"{name!r} is {field}, which can't hold its default {value!r}.")
    return held
