"""What a dataset's type, attributes and neighbours say of the field that it makes."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from daskshard.core.meaning.meaning import UNKNOWN, Meaning, Numbering
from daskshard.core.storage.probing import tolerating
from daskshard.core.units import is_duration, time_dtype
from daskshard.errors import DaskshardError
from daskshard.sources.conventions.attributes import meaning_of, unit_in
from daskshard.sources.conventions.times import is_time
from daskshard.sources.convert import NOT_A_TIME
from daskshard.sources.hdf5.attributes import (
    CLASS_LISTS,
    Attributes,
    attribute,
    attributes_of,
    folded,
    inherited_classes,
    own_fill,
)
from daskshard.sources.hdf5.axes import axes_of
from daskshard.sources.hdf5.datasets import read_rows
from daskshard.sources.hdf5.members import open_member
from daskshard.sources.hdf5.opening import FAILURES
from daskshard.sources.hdf5.packing import Packing, packing_attributes, packing_of
from daskshard.sources.hdf5.values import Keys, StoredField, is_no_time, value_dtype

_WITH_NEIGHBOURS = ("data", "codes")  # the datasets whose meaning may lie beside them


class Annotations:
    """All that a file says of the dataset at `path` in a group. It is read once for all fields."""

    def __init__(self, group: Any, path: str, dataset: Any) -> None:
        self._group, self._dataset = group, dataset
        self._folder, self._name = posixpath.split(path)
        own = attributes_of(dataset)
        self._attributes = own | own_fill(dataset, own) | inherited_classes(path, dataset, own)
        self._packings: dict[Keys, Packing | None] = {}

    @property
    def are_blank(self) -> bool:
        """Whether the dataset's type is all that tells of its values."""
        return not self._attributes and self._name not in _WITH_NEIGHBOURS

    def applied(self, name: str, stored: StoredField, decode: bool) -> StoredField:
        """Return a field with the times that are missing and, if `decode`, unpacked."""
        if self.are_blank:
            return stored
        is_plain = stored.field.dtype == "int64" and not stored.keys
        counts_time = is_plain and _counts_time(self._attributes)
        if not (decode and (packing := self._packing(stored)) and packing.names):
            return replace(stored, missing=is_no_time) if counts_time else stored
        if counts_time:
            coding = replace(packing.coding, implied_fills=(np.int64(NOT_A_TIME),))
            packing = replace(packing, coding=coding)
        return replace(
            stored,
            field=packing.field(name, stored.field),
            decode=packing.unpack,
            missing=packing.coding.missing if packing.is_wide else None,
            rather_float=packing.is_wide,
        )

    def meaning(self, stored: StoredField, decode: bool, first_axis: int) -> Meaning:
        """Return the meaning of a field whose rows have the dataset's axes from `first_axis` on."""
        meaning = UNKNOWN
        if not self.are_blank:
            if packing := self._packing(stored):
                unapplied = () if decode else packing.names
                meaning = meaning_of(self._about(stored), packing.coding, unapplied)
                if classes := self._categories(stored):
                    meaning = replace(meaning, classes=classes, missing=(*meaning.missing, -1))
                elif not meaning.classes and (classes := self._listed_classes(stored)):
                    meaning = replace(meaning, classes=classes, fixed_numbers=True)
            elif stored.field.numpy_dtype.kind == "c":
                meaning = Meaning(unit=unit_in(self._attributes))
            row_shape = self._dataset.shape[first_axis:]
            if not stored.flipped and stored.field.shape == row_shape:
                meaning = replace(
                    meaning, axes=axes_of(self._dataset, self._attributes, first_axis)
                ).thinned()
        return with_enum(meaning, value_dtype(self._dataset.dtype, stored.keys))

    def unclear(self, stored: StoredField) -> tuple[str, ...]:
        """Return the attributes that look as if they packed a field, and are never applied."""
        if not self._attributes or stored.field.numpy_dtype.kind not in "iufc":
            return ()
        packing = None if stored.keys else self._packing(stored)
        return packing.unclear if packing else packing_attributes(self._attributes)

    def _beside(self, name: str) -> Any:
        return open_member(self._group, posixpath.join(self._folder, name))

    def _about(self, stored: StoredField) -> Attributes:
        """Return a field's attributes. A compound's member has its part of compound ones only."""
        attributes = self._attributes
        for key in stored.keys:
            attributes = {
                name: value[key]
                for name, value in attributes.items()
                if isinstance(value, np.void | np.ndarray) and key in (value.dtype.names or ())
            }
        return attributes

    def _packing(self, stored: StoredField) -> Packing | None:
        if stored.keys not in self._packings:
            name = "" if stored.keys else self._name
            dtype = value_dtype(self._dataset.dtype, stored.keys)
            packing = packing_of(name, self._dataset, dtype, self._about(stored), self._beside)
            self._packings[stored.keys] = packing
        return self._packings[stored.keys]

    def _holds_integers(self, stored: StoredField) -> bool:
        return not stored.keys and value_dtype(self._dataset.dtype, ()).kind in "iu"

    def _listed_classes(self, stored: StoredField) -> Numbering:
        """Return the texts of an attribute like `class_names`. No convention numbers them."""
        for key, names in self._attributes.items():
            if folded(key) in CLASS_LISTS and isinstance(names, list):
                return _numbered(names) if self._holds_integers(stored) else ()
        return ()

    def _categories(self, stored: StoredField) -> Numbering:
        """Return the names of AnnData's codes, which lie beside them or, in old files, apart."""
        with tolerating(DaskshardError, *FAILURES):  # nobody asked for the names
            names = None
            if isinstance(reference := self._attributes.get("categories"), h5py.Reference):
                names = self._dataset.file[reference]
            elif self._name == "codes" and _is_categorical(self._beside("")):
                names = self._beside("categories")
            if isinstance(names, h5py.Group):  # text that could have been missing
                names = open_member(names, "values")
            if isinstance(names, h5py.Dataset) and names.ndim == 1 and self._holds_integers(stored):
                return _numbered(read_rows(names.name, names, slice(0, len(names))).tolist())
        return ()


def _is_categorical(group: Any) -> bool:
    return "encoding-type" in group.attrs and attribute(group, b"encoding-type") == "categorical"


def _numbered(names: list[Any]) -> Numbering:
    texts = (n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in names)
    return tuple((text, number) for number, text in enumerate(texts))


def with_enum(meaning: Meaning, dtype: np.dtype[Any]) -> Meaning:
    """Return a meaning with the classes of values of this type, if it is an enum."""
    if not (numbers := h5py.check_enum_dtype(dtype)):
        return meaning
    classes = sorted(((name, int(number)) for name, number in numbers.items()), key=lambda c: c[1])
    return replace(meaning, classes=tuple(classes))


def _counts_time(attributes: Attributes) -> bool:
    """Tell dates and durations that were saved as plain integers, as xarray and vaex do."""
    unit = unit_in(attributes)
    numpy_time = any(
        time_dtype(words) is not None for words in (str(attributes.get("dtype")), unit)
    )
    return numpy_time or is_time(attributes) or is_duration(unit)
