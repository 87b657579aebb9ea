"""What the values of some columns show, where their types don't settle fields or sizes."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskshard.core.schema import TEXT, Field, widen
from daskshard.sources.arrow import decimals
from daskshard.sources.arrow.flat import FlatColumn
from daskshard.sources.base import Extent


@dataclass
class Scan:
    """What reading some columns showed.

    Attributes
    ----------
    fields
        The field of each column or member of a struct; None where no field can hold it.
    row_sizes
        The rows and the bytes of consecutive runs.
    items_first
        The fields in which a null item was met before any null row.
    digits
        What each field of decimals asks of its dtype.
    with_members
        The tensors that have a shape in each row. Their structs' members are among `fields` too.
    rows, items, values, text_bytes
        What was read of each field. Items are those of a row's outermost list.
    dictionary_bytes
        What the last batch's texts take beyond the dictionaries in which Arrow left them.
    """

    fields: dict[str, Field | None] = dataclasses.field(default_factory=dict)
    row_sizes: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    items_first: set[str] = dataclasses.field(default_factory=set)
    digits: dict[str, decimals.Digits] = dataclasses.field(default_factory=dict)
    with_members: set[str] = dataclasses.field(default_factory=set)
    rows: Counter[str] = dataclasses.field(default_factory=Counter)
    items: Counter[str] = dataclasses.field(default_factory=Counter)
    values: Counter[str] = dataclasses.field(default_factory=Counter)
    text_bytes: Counter[str] = dataclasses.field(default_factory=Counter)
    dictionary_bytes: int = 0

    def add(self, flat: FlatColumn) -> None:
        """Widen a field to hold further rows."""
        name, field = flat.name, flat.field()
        if flat.with_members:
            self.with_members.add(name)
        self._count(flat, field)
        known = self.fields.get(name, field)
        wide = self.fields[name] = widen(known, field) if known and field else None
        if wide and wide.null_items and not wide.null_rows:
            self.items_first.add(name)
        if wide and wide.decimal and not decimals.fit_floats(flat.values.type):
            digits = self.digits.get(name, decimals.Digits()) | decimals.Digits.of(flat.values)
            self.digits[name], self.fields[name] = digits, replace(wide, dtype=digits.dtype)

    def _count(self, flat: FlatColumn, field: Field | None) -> None:
        name, rows = flat.name, len(flat.null_rows)
        self.rows[name] += rows
        self.items[name] += int(flat.levels[0].lengths.sum()) if flat.levels else rows
        self.values[name] += len(flat.values)
        if field and field.dtype == TEXT:
            length = total_length(flat.values)
            self.text_bytes[name] += length
            if pa.types.is_dictionary(flat.values.type):
                self.dictionary_bytes += max(0, length - flat.values.dictionary.nbytes)

    @property
    def extents(self) -> dict[str, Extent]:
        return {
            name: Extent(self.items[name] / rows, self.text_bytes[name] / max(1, self.values[name]))
            for name, rows in self.rows.items()
        }

    @property
    def texts_a_row(self) -> float:
        return sum(self.values[name] / self.rows[name] for name in self.text_bytes)

    @property
    def rounded(self) -> list[str]:
        """The fields of decimals that lose digits."""
        return [
            name
            for name, digits in self.digits.items()
            if digits.rounded and digits.dtype == "float64"
        ]


def total_length(texts: Any) -> int:
    """Return the bytes in an Arrow array of texts, without decoding any dictionary."""
    if pa.types.is_dictionary(texts.type):
        lengths = _lengths(texts.dictionary).take(texts.indices)
    else:
        lengths = _lengths(texts)
    return int(pc.sum(lengths).as_py() or 0)


def _lengths(texts: Any) -> Any:
    is_view = pa.types.is_string_view(texts.type) or pa.types.is_binary_view(texts.type)
    return pc.binary_length(texts.cast(pa.large_binary()) if is_view else texts)
