"""The part of a saved pipeline that some fields, or the filters, need. Each is worked out once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Ragged, row_count, values_of, with_zeros
from daskshard.core.missing import flatten_batch, flatten_schema, fold_schema, mask_fields
from daskshard.core.schema import Field, Schema
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.filters import Finite, Where, filter_text, without_fields
from daskshard.format.layout import Feature
from daskshard.inference.saved import Saved
from daskshard.planning.conditions import for_fields
from daskshard.steps import GaussianNoise, Lookup
from daskshard.steps.base import Step
from daskshard.steps.chain import fields_after
from daskshard.steps.changes import Change
from daskshard.steps.lists import padded
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.selection import Selection
from daskshard.steps.slicing import sliced

Arrays = dict[str, Array]


class OtherType(Exception):
    """The steps gave a field, whose name this holds, in another type than the dataset has."""


class Part:
    """The steps that some flat fields need, as those are after all `steps`, and their inputs.

    Attributes
    ----------
    inputs, optional
        As in a `Slice`, but with the null masks in their fields.
    held_up
        Why a step can't run, if one can't.
    unusable
        The inputs that lead to such a step.
    """

    def __init__(
        self,
        saved: Saved,
        steps: Sequence[Step],
        names: Collection[str],
        absent: Collection[str] = (),
    ) -> None:
        self.saved, self._whole, self._names = saved, steps, names
        inputs, optional, numbered = sliced(steps, saved.input_fields, names, absent)
        for number, table in saved.tables.items():
            if isinstance(step := numbered.get(number), Lookup):
                numbered[number] = step.with_sheet(table.sheet, table.key.meaning)
        self.inputs, self.optional = fold_schema(inputs), fold_schema(optional)
        self.steps = tuple(numbered.values())
        self.held_up = next((saved.held_up[n] for n in numbered if n in saved.held_up), None)
        self.runs_user_code = any(step.runs_user_code for step in self.steps)
        self._narrower: dict[tuple[str, ...], Part] = {}
        # A user's step may not read a table that is held up, so it is tried without the keys.
        self.unusable = {
            name
            for number in numbered.keys() & saved.held_up.keys()
            if self.optional and isinstance(step := steps[number], Lookup)
            for name in sliced(steps[:number], saved.input_fields, step.reads).inputs
        }

    @classmethod
    def of_filters(cls, saved: Saved, steps: Sequence[Step]) -> Part:
        """Return the part that the filters need, of all the job's steps."""
        names = [name for one in saved.filters for name in one.reads]
        return cls(saved, steps[: saved.derived], names)

    def filters_without(self, inputs: Sequence[str]) -> tuple[Part | None, list[str]]:
        """Return the part for any filters that don't need some inputs, and the others in words."""
        lost = {
            name
            for name in self._names
            if Part(self.saved, self._whole, [name]).inputs.keys() & inputs
        }
        kept, left_out = list[Finite | Where](), []
        for one in self.saved.filters:
            if unknown := [name for name in one.reads if name in lost]:
                left_out.append(filter_text(one, unknown))
            kept += without_fields(one, unknown)
        saved = replace(self.saved, filters=tuple(kept))
        return Part.of_filters(saved, self._whole) if kept else None, left_out

    def for_batch(self, batch: Batch) -> tuple[Part, Batch]:
        """Return the part for just the optional inputs that a batch has, and the rows for that."""
        part = self
        if absent := tuple(n for n in self.optional if n not in batch or n in self.unusable):
            if absent not in self._narrower:
                self._narrower[absent] = Part(self.saved, self._whole, self._names, absent)
            part = self._narrower[absent]
            batch = {name: batch[name] for name in part.inputs | part.optional}
        if part.held_up or (self.held_up and not batch):
            raise DaskshardError(f"A step that is needed can't run. {self.held_up}")
        if not batch:
            raise DaskshardError(
                f"The rows lack {listing(map(repr, absent))}. Add those that your own step reads."
            )
        return part, batch

    @cached_property
    def without_noise(self) -> Part:
        """The same part for rows that have noise of their own."""
        quiet = [
            replace(step, std=0, mean=0) if isinstance(step, GaussianNoise) else step
            for step in self._whole
        ]
        return Part(self.saved, quiet, self._names)

    def apply(self, batch: Batch, numbers: Array | None) -> Batch:
        """Return the flat fields after the steps. Any noise is that of rows with these numbers."""
        changed = Counter[Change]()
        for step in self.steps:
            batch = (step if numbers is None else step.for_rows(numbers)).apply(batch, changed)
        return flatten_batch(batch)

    @cached_property
    def _selection(self) -> Selection:
        schema = self.inputs | self.optional
        fields = fields_after(self.steps, flatten_schema(schema))
        filters = tuple(for_fields(own, fields, {})[0] for own in self.saved.filters)
        return Selection(Pipeline(filters, self.steps, len(self.steps)), schema)

    def keep(self, batch: Batch, numbers: Array | None) -> Array:
        """Return whether each row passes the filters, if these are the steps that they need."""
        kept = np.zeros(row_count(batch), bool)
        kept[self._selection.select(batch, ~kept, input_rows=numbers).places] = True
        return kept


def written(flat: Batch, fields: Schema) -> Batch:
    """Return some fields with all their zeros, or raise `OtherType`."""
    columns: Batch = {}
    for name, field in fields.items():
        columns[name] = column = with_zeros(flat[name])
        values = values_of(column)
        if values.dtype != field.numpy_dtype or values.shape[1:] != field.item_shape:
            raise OtherType(name)
    return columns


def refuse_new_masks(flat: Batch, fields: Schema, known: Schema) -> None:
    """Raise `OtherType` if one of the fields has a null that no `known` mask would tell of."""
    for name in fields:
        for mask, _ in mask_fields(name, Field("bool", null_rows=True, null_items=True)):
            if mask in flat and mask not in known and values_of(flat[mask]).any():
                raise OtherType(name)


def as_loaded(columns: Batch, features: Sequence[Feature]) -> Arrays:
    """Return fields as a loader gives them: padded, in arrays that nothing else refers to."""
    arrays = {}
    for feature in features:
        column = feature.column(columns)
        arrays[feature.name] = _padded(column) if isinstance(column, Ragged) else _copy(column)
    return arrays


def _copy(column: Column) -> Array:
    return values_of(column).copy(order="C")


def _padded(column: Ragged) -> Array:
    values, lengths = column.values, column.lengths
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    return padded(values, filled, np.array(b"" if values.dtype == object else 0, values.dtype))
