"""The part of a saved pipeline that some fields, or the filters, need. Each is worked out once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskshard.core.batch import Array, Batch, Ragged, row_count, values_of, with_zeros
from daskshard.core.missing import flatten_batch, fold_schema, mask_fields
from daskshard.core.schema import Field, Schema
from daskshard.format.layout import Feature
from daskshard.inference.saved import Saved
from daskshard.planning.conditions import for_fields
from daskshard.steps import Lookup
from daskshard.steps.base import Step
from daskshard.steps.chain import fields_after
from daskshard.steps.changes import Change
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.selection import Selection
from daskshard.steps.slicing import sliced

Arrays = dict[str, Array]


class OtherType(Exception):
    """The steps gave a field, whose name this holds, in another type than the dataset has."""


@dataclass(frozen=True, eq=False)
class Part:
    """Some steps with their inputs.

    Attributes
    ----------
    inputs, optional
        As in a `Slice`, but with the null masks in their fields.
    held_up
        Why a step can't run, if one can't.
    """

    saved: Saved
    inputs: Schema
    optional: Schema
    steps: tuple[Step, ...]
    held_up: str | None

    @classmethod
    def of(cls, saved: Saved, steps: Sequence[Step], names: Collection[str]) -> Part:
        """Return what the flat fields `names` need, as they are after the `steps`."""
        inputs, optional, numbered = sliced(steps, saved.input_fields, names)
        for number, table in saved.tables.items():
            if isinstance(step := numbered.get(number), Lookup):
                numbered[number] = step.with_sheet(table.sheet, table.key.meaning)
        held_up = next((saved.held_up[n] for n in numbered if n in saved.held_up), None)
        schema = fold_schema(saved.input_fields)
        needed, further = (
            {own.mask_of or name for name, own in flat.items()} for flat in (inputs, optional)
        )
        return cls(
            saved,
            inputs={name: own for name, own in schema.items() if name in needed},
            optional={name: own for name, own in schema.items() if name in further - needed},
            steps=tuple(numbered.values()),
            held_up=held_up,
        )

    @cached_property
    def runs_user_code(self) -> bool:
        return any(step.runs_user_code for step in self.steps)

    @cached_property
    def _orders(self) -> dict[tuple[str, ...], dict[int, tuple[str, ...]]]:
        return {}

    def _flat_inputs(self, batch: Batch) -> Schema:
        fields = self.saved.input_fields
        return {name: own for name, own in fields.items() if (own.mask_of or name) in batch}

    def _orders_for(self, batch: Batch) -> dict[int, tuple[str, ...]]:
        """Return a pipeline's `orders`, which depend on the optional inputs that are there."""
        if not self.runs_user_code:
            return {}
        if (key := tuple(batch)) not in self._orders:
            pipeline, _ = Pipeline(steps=self.steps).for_input(self._flat_inputs(batch))
            self._orders[key] = pipeline.orders
        return self._orders[key]

    def apply(self, batch: Batch) -> Batch:
        """Return the flat fields after the steps."""
        changed, orders = Counter[Change](), self._orders_for(batch)
        for number, step in enumerate(self.steps):
            batch = step.apply(batch, changed, orders.get(number, ()))
        return flatten_batch(batch)

    @cached_property
    def _selections(self) -> dict[tuple[str, ...], Selection]:
        return {}

    def keep(self, batch: Batch) -> Array:
        """Return whether each row passes the filters, if these are the steps that they need."""
        if (key := tuple(batch)) not in self._selections:
            flat = self._flat_inputs(batch)
            fields = fields_after(self.steps, flat)
            filters = tuple(for_fields(own, fields, {})[0] for own in self.saved.filters)
            pipeline = Pipeline(filters, self.steps, len(self.steps), self._orders_for(batch))
            self._selections[key] = Selection(pipeline, fold_schema(flat))
        kept = np.zeros(row_count(batch), bool)
        kept[self._selections[key].select(batch, ~kept).places] = True
        return kept


def written(flat: Batch, fields: Schema) -> Batch:
    """Return some fields without their zeros left out, or raise `OtherType`."""
    columns: Batch = {}
    for name, field in fields.items():
        if name not in flat:
            raise OtherType(name)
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
        is_ragged = isinstance(column, Ragged)
        arrays[feature.name] = _padded(column) if is_ragged else np.array(column, order="C")  # type: ignore[arg-type]
    return arrays


def _padded(column: Ragged) -> Array:
    values, lengths = column.values, column.lengths
    longest = int(lengths.max(initial=0))
    padding = b"" if values.dtype == object else 0
    padded = np.full((len(column), longest, *values.shape[1:]), padding, values.dtype)
    padded[np.arange(longest) < lengths[:, None]] = values
    return padded
