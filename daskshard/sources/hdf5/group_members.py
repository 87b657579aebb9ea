"""The datasets and attributes of a row that is one group, or one dataset.

Files hold thousands of small members, so this keeps to h5py's low-level calls where it can.
"""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5s

from daskshard.core.batch import Array
from daskshard.core.meaning.meaning import UNKNOWN, Meaning
from daskshard.core.schema import Field
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.attributes import is_convention
from daskshard.sources.hdf5.datasets import read_rows
from daskshard.sources.hdf5.meanings import Annotations, with_enum
from daskshard.sources.hdf5.members import names_in, open_member, walk
from daskshard.sources.hdf5.stored_types import StoredType, attribute_values, type_of
from daskshard.sources.hdf5.values import (
    Candidate,
    StoredField,
    Unreadable,
    name_problem,
    stored_field,
    type_fields,
    value_dtype,
)

OWN_VALUES = "data"  # the field of a row that is a dataset


@dataclass
class Member:
    """A dataset or an attribute of one row, opened but not read."""

    row: Any
    name: str
    dataset: Any
    id: Any
    stored_type: StoredType
    shape: tuple[int, ...] | None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored_type.dtype

    @cached_property
    def _annotations(self) -> Annotations:
        return Annotations(self.row, "" if self.dataset is self.row else self.name, self.dataset)

    def fields(self, decode: bool) -> dict[str, Candidate]:
        """Return the fields that it makes."""
        if (problem := name_problem(self.name)) or self.shape is None:
            return {self.name: problem or Unreadable("is empty")}
        return {
            (name := ".".join((self.name, *keys))): self._candidate(name, keys, field, decode)
            for keys, field in type_fields(self.dtype, self.shape)
        }

    def plain_field(self) -> Field | None:
        """Return its one field if it is just numbers, of which the file says nothing more."""
        dtype = self.stored_type.plain_numbers
        if dtype is None or self.shape is None or name_problem(self.name):
            return None
        is_plain = self.dataset is None or self._annotations.are_blank
        return Field(dtype, self.shape) if is_plain else None

    def _candidate(
        self, name: str, keys: tuple[str, ...], field: Field | Unreadable, decode: bool
    ) -> Candidate:
        if isinstance(field, Unreadable):
            return field
        if field.ragged:
            return Unreadable("is of variable length within its group")
        stored = stored_field(self.dataset, field, keys)
        return stored if self.dataset is None else self._annotations.applied(name, stored, decode)

    def meaning(self, stored: StoredField, decode: bool) -> Meaning:
        """Return the meaning of one of its fields."""
        if self.dataset is None:
            return with_enum(UNKNOWN, value_dtype(self.dtype, stored.keys))
        return self._annotations.meaning(stored, decode, first_axis=0)

    def unclear(self, stored: StoredField) -> tuple[str, ...]:
        """Return the attributes that look as if they packed a field, and are never applied."""
        return () if self.dataset is None else self._annotations.unclear(stored)

    def values(self) -> Array:
        if self.dataset is None:
            return attribute_values(self.id)
        if self.shape:
            path = self.row.name if self.dataset is self.row else f"{self.row.name}/{self.name}"
            return read_rows(path.lstrip("/"), self.dataset, slice(0, self.shape[0]))
        if self.stored_type.has_short_bitfields:
            self.read_into(values := np.zeros((), self.dtype))
            return values
        return np.asarray(self.dataset[()], object if self.dtype.kind == "O" else None)

    def read_into(self, place: Array) -> None:
        in_memory = self.stored_type.in_memory
        if self.dataset is None:
            self.id.read(place, in_memory)
        else:
            self.id.read(h5s.ALL, h5s.ALL, place, in_memory)


def open_row(parent: Any, name: str) -> Any:
    """Open a row's group or dataset."""
    if not isinstance(row := open_member(parent, name), h5py.Group | h5py.Dataset):
        raise DaskshardError(f"{name!r} isn't a group, or is a broken link. Remove it.")
    return row


def open_in_row(row: Any, name: str) -> Member | None:
    """Open the dataset of a name, or else the attribute, which may be that of a subgroup."""
    is_own = isinstance(row, h5py.Dataset) and name == OWN_VALUES
    if isinstance(dataset := row if is_own else open_member(row, name), h5py.Dataset):
        return _of_dataset(row, name, dataset)
    holder, key = row, name.encode(errors="surrogateescape")
    if not h5a.exists(row.id, key):
        holder, key = open_member(row, posixpath.dirname(name)), posixpath.basename(key)
        if holder is None or holder is row or not key or not h5a.exists(holder.id, key):
            return None
    attribute = h5a.open(holder.id, key)
    return Member(row, name, None, attribute, StoredType.of(attribute), attribute.shape)


def _of_dataset(row: Any, name: str, dataset: Any) -> Member:
    return Member(row, name, dataset, dataset.id, type_of(dataset), dataset.shape)


def open_for_field(row: Any, name: str) -> Member | None:
    """Open the member that is a field, or the compound one that holds it."""
    while (member := open_in_row(row, name)) is None and "." in name:
        name = name.rpartition(".")[0]
    return member


def datasets_in(row: Any, name: str) -> list[str]:
    """Return the paths of the datasets at any depth below a subgroup, if the row has that."""
    if not isinstance(group := open_member(row, name), h5py.Group):
        return []
    return [posixpath.join(name, path) for path, _ in walk(group, lambda _: False)]


def holds_field(row: Any, name: str) -> bool:
    """Tell whether a row has what a name in `fields` stands for."""
    name = name.strip("/")
    return bool(name) and bool(open_for_field(row, name) or datasets_in(row, name))


def contents(row: Any) -> dict[str, Member | None]:
    """Return the names of a row's datasets at any depth, and then of its attributes.

    Each has its member, if finding it has opened that already.
    """
    attributes = list(row.attrs) if h5a.get_num_attrs(row.id) else []
    datasets: dict[str, Member | None]
    if isinstance(row, h5py.Dataset):
        datasets, attributes = {OWN_VALUES: None}, [n for n in attributes if not is_convention(n)]
    else:
        datasets = {
            path: None if item is None else _of_dataset(row, path, item)
            for path, item in walk(row, lambda _: False)
        }
    if both := set(datasets).intersection(attributes):
        name = str(row.name).lstrip("/")
        raise DaskshardError(
            f"{name!r} has a dataset and an attribute that are both named {min(both)!r}. "
            "Rename one."
        )
    return datasets | dict.fromkeys(attributes)


def lacking(row_name: str, row: Any, name: str) -> DaskshardError:
    """Return the error for a row without a member."""
    known = [OWN_VALUES] if isinstance(row, h5py.Dataset) else names_in(row)
    if "/" in name:
        known += datasets_in(row, name.partition("/")[0])
    return DaskshardError(
        f"{row_name!r} has no dataset or attribute {name!r}. "
        f"{suggestion(name, [*known, *row.attrs])} Mend that group, or skip it."
    )
