"""What a typical row takes at each step: in memory, in a staged file and in a record."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from daskshard.core.missing import flatten_schema
from daskshard.core.schema import TEXT, Field, Schema, row_width
from daskshard.planning.survey import Survey
from daskshard.sources.base import TEXT_OVERHEAD, Extent
from daskshard.steps.chain import fields_along
from daskshard.steps.pipeline import Pipeline

_OFFSET_BYTES = 8


@dataclass(frozen=True)
class TypicalRow:
    """A row of these flat fields. `extents` has those whose type doesn't tell their size."""

    fields: Schema
    extents: dict[str, Extent]

    def extent(self, name: str) -> Extent:
        return self.extents.get(self.fields[name].mask_of or name, Extent())

    def values(self, name: str) -> float:
        """Return a field's number of values, with the zeros of a sparse one."""
        field = self.fields[name]
        return math.prod(field.item_shape) * (self.extent(name).length if field.ragged else 1)

    def held_values(self, name: str) -> float:
        """Return a field's number of values in memory."""
        return self.values(name) * (self.extent(name).nonzero if self.fields[name].sparse else 1)

    def value_bytes(self, name: str) -> float:
        field = self.fields[name]
        if field.dtype == TEXT:
            return self.extent(name).text + 2
        return field.numpy_dtype.itemsize

    @property
    def nbytes(self) -> float:
        """The size of its values, as `row_bytes` counts it."""
        return sum(self.values(name) * self.value_bytes(name) for name in self.fields)

    @property
    def text_overhead(self) -> float:
        """What Python adds to its texts."""
        texts = (name for name, field in self.fields.items() if field.dtype == TEXT)
        return TEXT_OVERHEAD * sum(map(self.values, texts))

    @property
    def table_bytes(self) -> float:
        """Its size in a table of `core.tables`, which is how it travels."""
        total = 0.0
        for name, field in self.fields.items():
            each = self.value_bytes(name)
            if field.sparse:
                each += 2 if self.values(name) <= 2**16 else 4
            elif field.dtype == TEXT:
                each += _OFFSET_BYTES * bool(field.shape) - 2
            total += self.held_values(name) * each + _OFFSET_BYTES * _offset_columns(field)
        return total

    @property
    def spared_bytes(self) -> int:
        """What a packed table, which is how it is staged, spares of the `table_bytes`."""
        dense = (field for field in self.fields.values() if field.fixed_size and not field.sparse)
        return _OFFSET_BYTES * sum(map(_offset_columns, dense))

    @property
    def memory(self) -> float:
        return self.table_bytes + self.text_overhead

    def without(self, names: Collection[str]) -> TypicalRow:
        return replace(self, fields={n: f for n, f in self.fields.items() if n not in names})


def _offset_columns(field: Field) -> int:
    is_number = field.numpy_dtype.kind in "iu" or field.dtype in ("float32", "float64")
    return 2 if field.sparse else int(bool(field.shape) or not is_number)


def rows_along(survey: Survey, pipeline: Pipeline) -> list[TypicalRow]:
    """Return the typical row before each step, and after the last.

    A field that a step makes is taken to be like one of its type that the step removes, as in a
    renaming, or else as large as the largest that it reads.
    """
    rows = [TypicalRow(survey.input_fields, _input_extents(survey))]
    along = fields_along(pipeline.steps, survey.input_fields)
    for step, fields in zip(pipeline.steps, along[1:], strict=True):
        before, extents = rows[-1], {}
        read = [name for name in step.reads or before.fields if name in before.fields]
        removed = [name for name in before.extents if name not in fields]
        for name in filter(lambda name: _varies(fields[name]), fields):
            if name in before.extents:
                extents[name] = before.extents[name]
            elif alike := [old for old in removed if before.fields[old] == fields[name]]:
                extents[name] = before.extents[alike[0]]
                removed.remove(alike[0])
            else:
                extents[name] = _largest(before, read)
        rows.append(TypicalRow(fields, extents))
    return rows


def _largest(row: TypicalRow, names: list[str]) -> Extent:
    """Return the greatest length, text and share of non-zero values among some fields."""
    own = [(row.fields[name], row.extent(name)) for name in names]
    lengths = [field.shape[0] or extent.length for field, extent in own if field.shape]
    texts = [extent.text for field, extent in own if field.dtype == TEXT]
    shares = [extent.nonzero for field, extent in own if field.sparse]
    found = zip((lengths, texts, shares), Extent(), strict=True)
    return Extent(*(max(values, default=default) for values, default in found))


def _varies(field: Field) -> bool:
    return field.sparse or not field.fixed_size


def _input_extents(survey: Survey) -> dict[str, Extent]:
    """Return the means over all inputs, by their rows."""
    fields = flatten_schema(survey.schema)
    varying = {name: f for name, f in fields.items() if _varies(f) and not f.mask_of}
    if not varying:
        return {}
    fixed = row_width({name: field for name, field in fields.items() if field.fixed_size})
    sums = {name: [0.0, 0.0, 0.0] for name in varying}
    default, all_rows = Extent(), survey.rows
    for number, description in enumerate(survey.descriptions):
        if not (rows := sum(piece.rows for piece in description.pieces)):
            continue
        if not (extents := description.extents):
            rest = sum(size for _, size in survey.row_sizes(number)) / rows - fixed
            stored = {name: field for name, field in varying.items() if name in description.schema}
            extents = _shared_out(max(rest, 0), stored)
        for name, own in sums.items():
            length, text, nonzero = extents.get(name, default)
            own[0] += length * rows / all_rows
            own[1] += text * rows / all_rows
            own[2] += nonzero * rows / all_rows
    return {name: Extent(*own) for name, own in sums.items()}


def _shared_out(nbytes: float, fields: Schema) -> dict[str, Extent]:
    """Share a row's bytes, if a source only tells their sum: one length for all ragged fields."""
    ragged = {name: field for name, field in fields.items() if field.ragged}
    texts = {n: f for n, f in fields.items() if f.dtype == TEXT and not f.ragged}
    share = nbytes / max(1, len(texts) + bool(ragged))
    extents = dict.fromkeys(ragged, Extent(length=share / max(1, row_width(ragged))))
    for name, field in texts.items():
        extents[name] = Extent(text=max(0, share / max(1, math.prod(field.item_shape)) - 2))
    return extents
