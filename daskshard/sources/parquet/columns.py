"""The fields and sizes of an input's columns: from footers if they tell, and else from values."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from daskshard.core.schema import TEXT, Field, widen
from daskshard.sources.base import TEXT_OVERHEAD, Extent
from daskshard.sources.parquet import surveying
from daskshard.sources.parquet.file import ParquetFile

_TOLERANCE = 1.5


@dataclass
class Columns:
    """The fields and sizes of an input's columns, gathered file by file.

    Attributes
    ----------
    row_sizes
        Rows and bytes of runs of the scanned columns, from the file where those are largest.
    fixed_bytes
        A row's bytes in the other columns.
    memory
        The bytes that a row takes while it is read.
    fields, items_first, rounded, with_members, extents
        As in a `Scan`.
    """

    row_sizes: list[tuple[int, int]]
    fixed_bytes: int
    memory: float
    fields: dict[str, Field | None] = dataclasses.field(default_factory=dict)
    items_first: set[str] = dataclasses.field(default_factory=set)
    rounded: list[str] = dataclasses.field(default_factory=list)
    with_members: set[str] = dataclasses.field(default_factory=set)
    extents: dict[str, Extent] = dataclasses.field(default_factory=dict)

    def add(self, file: ParquetFile, columns: list[str], exact: bool) -> None:
        """Take in columns from the footer where it settles them, and else from their values."""
        from_footer = {column: surveying.footer_field(file, column) for column in columns}
        if exact:
            surveying.check_times(file, columns)
        for column, field in from_footer.items():
            if field is None:
                continue
            self.fields[column] = field
            if field.dtype == TEXT:
                self._add_texts(file, column)
            else:
                self.fixed_bytes += field.item_bytes
                self.memory += field.item_bytes
        doubtful = [c for c, f in from_footer.items() if f and surveying.leaves_doubt(file, c, f)]
        if doubtful:
            scan = surveying.scan_columns(file, doubtful, exact)
            self.rounded += scan.rounded
            for column, field in scan.fields.items():
                # The first rows alone may lack the nulls that the footer counts.
                counted = from_footer[column]
                self.fields[column] = field and counted and widen(field, counted)
        if unsettled := [column for column, field in from_footer.items() if field is None]:
            scan = surveying.scan_columns(file, unsettled, exact)
            self.fields |= scan.fields
            self.items_first |= scan.items_first
            self.with_members |= scan.with_members
            self.rounded += scan.rounded
            self.extents |= scan.extents
            in_arrow = _total_bytes(scan.row_sizes) / file.rows
            self.memory += _unless_far_off(in_arrow, in_arrow + TEXT_OVERHEAD * scan.texts_a_row)
            self.row_sizes = max(self.row_sizes, scan.row_sizes, key=_total_bytes)

    def _add_texts(self, file: ParquetFile, column: str) -> None:
        self.extents[column] = extent = Extent(text=surveying.text_length(file, column))
        guess = surveying.guessed_text_bytes(file, column) // file.rows + 2
        sampled = extent.text + 2
        self.fixed_bytes += round(_unless_far_off(guess, sampled))
        self.memory += _unless_far_off(guess + TEXT_OVERHEAD, sampled + TEXT_OVERHEAD)

    def choose_tensors(self, wanted: Sequence[str]) -> None:
        """Keep each tensor of its own shapes if a field can hold it, and else its two members."""
        for name in self.with_members:
            members = {f"{name}.data", f"{name}.shape"}
            for unused in members.difference(wanted) if self.fields[name] else [name]:
                del self.fields[unused]


def _unless_far_off(guess: float, measured: float) -> float:
    """Keep a fair guess, since pieces and shards that are cut by it are those of earlier builds."""
    return guess if guess / _TOLERANCE <= measured <= guess * _TOLERANCE else measured


def _total_bytes(row_sizes: list[tuple[int, int]]) -> int:
    return sum(size for _, size in row_sizes)
