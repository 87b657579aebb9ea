"""The way back from a stored field to the units of its input. Each step knows its own part."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Field, Schema
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage, fields_after, hint_for_absent
from daskshard.steps.fitting import unfitted
from daskshard.steps.places import PlacewiseStep, without_mask


def restore(
    steps: tuple[Step, ...],
    input_fields: Schema,
    name: str,
    values: Any,
    written: Field | None = None,
) -> Array:
    """Undo the scalings of a stored field, in the shape that `values` have.

    Clipped and filled values stay so. Nothing that the steps name is imported or run. The input's
    fields are flat, as a manifest lists them, or empty if they are unknown.

    Padding is restored like a real 0, from which nothing tells it apart. `written` is the field's
    stored type. Where a user's function hides that, only it tells which axes an `axis` means in
    values that have more or fewer leading axes than a batch.

    Examples
    --------
    >>> from daskshard.steps import Standardize
    >>> restore((Standardize("a", mean=10, std=2),), {}, "a", [-1, 0.5])
    array([ 8., 11.])
    """
    if any(map(unfitted, steps)):
        raise DaskshardError("The dataset lists a step without its fitted values. Build it again.")
    steps = tuple(map(without_mask, steps))  # a mask's own steps don't lie on the way back
    way_back = _WayBack(steps, input_fields, Lineage.of(steps, fold_schema(input_fields)))
    given, fields = np.array(values), way_back.fields()
    known = fields or {own for step in steps for own in step.writes or ()}
    if name not in known and (fields or not input_fields):
        hint = hint_for_absent(name, known, steps)
        raise UsageError(f"There is no field {name!r} to restore. {hint}")
    if not way_back.rescaled(name):
        return way_back.restore(name, given)
    if given.dtype.kind not in "biuf":
        raise UsageError(f"Give numbers to restore {name!r} from, not {given.dtype}.")
    field = fields.get(name)
    if field is None and any(isinstance(step, PlacewiseStep) and step.axis for step in steps):
        field = written
    rows = given if field is None else _as_rows(name, given, field)
    with np.errstate(over="ignore", invalid="ignore"):
        return way_back.restore(name, rows).reshape(given.shape)


def _as_rows(name: str, values: Array, field: Field) -> Array:
    """Return values with one leading axis, whether they had none or several."""
    leading = values.ndim - len(field.shape)
    row_shape = values.shape[max(leading, 0) :]
    if leading < 0 or any(
        length not in (None, found) for length, found in zip(field.shape, row_shape, strict=True)
    ):
        raise UsageError(
            f"{name!r} is {field}, so it can't be restored from the shape {values.shape}. "
            "Give values in the shape that a loader gives the field, with the rows first."
        )
    return values.reshape(math.prod(values.shape[:leading]), *row_shape)


@dataclass(frozen=True)
class _WayBack:
    """The first few steps of a dataset, as the `Earlier` of the next one."""

    steps: tuple[Step, ...]
    input_fields: Schema
    lineage: Lineage

    def fields(self) -> Schema:
        """Return the fields after these steps; none if only a user's function could tell them."""
        if not self.input_fields or any(step.writes is None for step in self.steps):
            return {}
        return fields_after(self.steps, self.input_fields)

    def field(self, name: str) -> Field | None:
        return self.fields().get(name)

    def rescaled(self, name: str | None = None) -> bool:
        if name is None:
            return any(step.rescales for step in self.steps)
        return self.lineage.rescaled(name, self.steps)

    def restore(self, name: str, values: Array) -> Array:
        behind = self.lineage.steps_behind(name, self.steps)
        if not any(step.rescales or step.is_irreversible for step in behind):
            return values
        for number, step in reversed(list(enumerate(self.steps))):
            if step.writes is None or name in step.writes:
                return step.invert(name, values, replace(self, steps=self.steps[:number]))
        return values  # a null mask, which only went along with its field
