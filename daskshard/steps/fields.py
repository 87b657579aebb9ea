"""Steps that choose, name and join fields."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    null_rows_of,
    values_of,
    with_masks,
    with_values,
    with_zeros,
)
from daskshard.core.blocks import join_channels
from daskshard.core.declarations import Names, declaration, tag
from daskshard.core.missing import Mask, with_nans
from daskshard.core.schema import Schema, field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier, FieldStep, Step, known_field
from daskshard.steps.changes import Changed
from daskshard.steps.columns import beyond_floats, column_named, with_field, without

Name = Annotated[str, pydantic.Field(min_length=1)]


@declaration
class Drop(Step):
    """Leave out fields that only a filter or an earlier step needed, with their null masks.

    Examples
    --------
    >>> list(Drop("run").apply({"run": np.arange(2), "a": np.arange(2)}, {}))
    ['a']
    """

    fields: Names
    type: Literal["drop"] = tag("drop")
    rescales = False

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def writes(self) -> tuple[str, ...]:
        return ()

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        return without(batch, *self.fields)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, values)


@declaration
class Rename(FieldStep):
    """Give a field, and its null masks, another name.

    Examples
    --------
    >>> list(Rename("a", "b").apply({"a": np.arange(2)}, {}))
    ['b']
    """

    into: Name
    type: Literal["rename"] = tag("rename")
    keeps_units = True
    rescales = False

    @property
    def target(self) -> str:
        return self.into

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        renamed = with_field(without(batch, self.field), self.into, batch[self.field])
        names = (self.into if name == self.field else name for name in batch)
        return {name: renamed[name] for name in names}

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(self.field, values)

    def handed_on(self, batch: Batch) -> dict[str, str]:
        return {self.into: self.field}

    def field_order(self, before: Schema) -> list[str]:
        new_names = {self.field: self.into}
        for of_items in (False, True):
            mask = Mask(self.field, of_items).name
            if mask in before and before[mask].mask_of == self.field:
                new_names[mask] = Mask(self.into, of_items).name
        return [new_names.get(name, name) for name in before]


@declaration
class Copy(FieldStep):
    """Repeat a field, and its null masks, under another name.

    Examples
    --------
    >>> list(Copy("a", "b").apply({"a": np.arange(2)}, {}))
    ['a', 'b']
    """

    into: Name
    type: Literal["copy"] = tag("copy")
    keeps_units = True
    rescales = False

    @property
    def target(self) -> str:
        return self.into

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        return with_field(batch, self.into, column_named(batch, self.field))

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(self.field, values)

    def handed_on(self, batch: Batch) -> dict[str, str]:
        return {self.into: self.field}


@declaration
class Stack(Step):
    """Replace fields of numbers by one tensor, with a channel for each on a new last axis.

    The fields are gone afterwards, and the channels keep their names. The tensor has the dtype
    that NumPy chooses to hold them all. Missing values become NaN, so integers that may be missing
    count as float64. An integer that would lose digits is an error.

    Parameters
    ----------
    fields
        The fields to join. They must have one shape, and ragged ones the same lengths.
    into
        The tensor's name.
    concatenate
        Join the fields along their own last axis. A single number is one channel.

    Examples
    --------
    >>> Stack(["a", "b"], "x").apply({"a": np.array([1, 2]), "b": np.array([0.5, 0.25])}, {})
    {'x': array([[1.  , 0.5 ],
           [2.  , 0.25]])}
    """

    fields: Annotated[Names, pydantic.Field(min_length=1)]
    into: Name
    _: KW_ONLY
    concatenate: bool = False
    type: Literal["stack"] = tag("stack")
    keeps_units = True
    rescales = False

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.into,)

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        for name in self.fields:
            if values_of(column_named(batch, name)).dtype == object:
                raise DaskshardError(
                    f"A stack step needs numbers, and {name!r} is text. Number it with a "
                    "vocabulary step first."
                )
        columns = [with_zeros(with_nans(batch[name])) for name in self.fields]
        parts = [self._channels(values_of(column)) for column in columns]
        for name, data, part in zip(self.fields, columns, parts, strict=True):
            self._check_shape(columns[0], parts[0], name, data, part)
        stacked = join_channels(parts)
        if stacked.dtype.kind in "fc":
            self._check_exact(batch, stacked.dtype.name)
        # A ragged field has no place for NaN in a missing row.
        null_rows = self._null_rows(batch) if isinstance(columns[0], Ragged) else None
        column = with_masks(with_values(columns[0], stacked), null_rows)
        return with_field(without(batch, *self.fields), self.into, column)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        widths = [1] * len(self.fields)
        if self.concatenate:
            shapes = [known_field(source, earlier).item_shape for source in self.fields]
            widths = [shape[-1] if shape else 1 for shape in shapes]
        if values.shape[-1:] != (sum(widths),):
            raise UsageError(
                f"{self.into!r} has {sum(widths)} channels, so it can't be restored from the shape "
                f"{values.shape}. Give values in the shape that a loader gives the field."
            )
        parts = np.split(values, np.cumsum(widths)[:-1], axis=-1)
        restored = []
        for source, part in zip(self.fields, parts, strict=True):
            as_it_was = part if self.concatenate else part[..., 0]
            restored.append(earlier.restore(source, as_it_was).reshape(part.shape))
        exact = not any(beyond_floats(part).size for part in restored)
        return np.concatenate(restored, axis=-1, dtype=None if exact else object)

    def field_order(self, before: Schema) -> list[str]:
        """Put the tensor last, even if it takes the name of one of its fields."""
        gone = set(self.fields)
        return [name for name in before if name not in gone and before[name].mask_of not in gone]

    def _channels(self, values: Array) -> Array:
        return values if self.concatenate and values.ndim > 1 else values[..., None]

    def _null_rows(self, batch: Batch) -> Array | None:
        """Return which rows are missing in any of the fields, or None if none has such a mask."""
        masks = [mask for name in self.fields if (mask := null_rows_of(batch[name])) is not None]
        return np.logical_or.reduce(masks) if masks else None

    def _check_exact(self, batch: Batch, dtype: str) -> None:
        for name in self.fields:
            if (lost := beyond_floats(values_of(batch[name]))).size:
                raise DaskshardError(
                    f"{name!r} holds the integer {lost[0]}, which {self.into!r}, of "
                    f"{dtype}, can't hold exactly. Leave it out, or cast or scale it first."
                )

    def _check_shape(self, first: Column, like: Array, name: str, own: Column, part: Array) -> None:
        """Refuse a column `own` whose channels, `part`, can't stand beside the first column's."""
        inner = slice(1, -1)
        if isinstance(first, Ragged) != isinstance(own, Ragged) or (
            like.shape[inner] != part.shape[inner]
        ):
            fix = "Give them one shape, or set `concatenate` if only their last axes differ."
            if self.concatenate:
                fix = (
                    "Only their last axes may differ. Use transpose to move the axis that differs "
                    "there, and a stack step to give a last axis to a field that lacks it."
                )
            raise UsageError(
                f"{self.fields[0]!r} is {field_of(first)} and {name!r} is {field_of(own)}, so they "
                f"can't be stacked. {fix}"
            )
        if (
            isinstance(first, Ragged)
            and isinstance(own, Ragged)
            and (first.lengths != own.lengths).any()
        ):
            raise DaskshardError(
                f"{self.fields[0]!r} and {name!r} differ in length within a row, so they can't be "
                "stacked. Keep them apart."
            )
