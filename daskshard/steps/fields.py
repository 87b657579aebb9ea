"""Steps that choose, name and join fields."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, Column, Ragged, values_of, with_values, with_zeros
from daskshard.core.declarations import Names, declaration, tag
from daskshard.core.schema import ROW_MARK, field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import (
    Changed,
    FieldStep,
    Step,
    beyond_floats,
    column_named,
    marks_of,
    with_field,
    with_nans,
    without,
)

Name = Annotated[str, pydantic.Field(min_length=1)]


@declaration
class Drop(Step):
    """Leave out fields that only a filter or an earlier step needed, with their marks.

    Examples
    --------
    >>> step = Drop(["run", "event"])
    """

    fields: Names
    type: Literal["drop"] = tag("drop")

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def writes(self) -> tuple[str, ...]:
        return ()

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        return without(batch, *self.fields)


@declaration
class Rename(FieldStep):
    """Give a field, and its marks, another name.

    Examples
    --------
    >>> list(Rename("a", "b").apply({"a": np.arange(2)}, {}))
    ['b']
    """

    into: Name
    type: Literal["rename"] = tag("rename")
    keeps_units = True

    @property
    def target(self) -> str:
        return self.into

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        marks = marks_of(batch, self.field)
        renamed = with_field(without(batch, self.field), self.into, batch[self.field], marks)
        names = {self.field + ending: self.into + ending for ending in ("", *marks)}
        return {new: renamed[new] for new in (names.get(name, name) for name in batch)}


@declaration
class Copy(FieldStep):
    """Repeat a field, and its marks, under another name.

    Examples
    --------
    >>> list(Copy("a", "b").apply({"a": np.arange(2)}, {}))
    ['a', 'b']
    """

    into: Name
    type: Literal["copy"] = tag("copy")
    keeps_units = True

    @property
    def target(self) -> str:
        return self.into

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        marks = marks_of(batch, self.field)
        return with_field(batch, self.into, batch[self.field], marks)


@declaration
class Stack(Step):
    """Replace fields of numbers by one tensor, with a channel for each on a new last axis.

    Its dtype is NumPy's for holding them all. Missing values are NaN, so integers that have
    marks count as float64. An integer that would lose digits is an error.

    Parameters
    ----------
    fields
        They must have one shape, and if ragged, the same lengths.
    into
        The tensor's name.
    concatenate
        Join them along the last axis that they have. A single number is one channel.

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

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.into,)

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        for name in self.fields:
            if values_of(column_named(batch, name)).dtype == object:
                raise DaskshardError(
                    f"stack needs numbers, and {name!r} is text. Number it with vocabulary first."
                )
        columns = [with_zeros(with_nans(batch, name)) for name in self.fields]
        parts = [self._channels(values_of(column)) for column in columns]
        for name, column, part in zip(self.fields, columns, parts, strict=True):
            self._check_shape(columns[0], parts[0], name, column, part)
        stacked = np.concatenate(parts, axis=-1)
        for name in self.fields if stacked.dtype.kind in "fc" else ():
            if (lost := beyond_floats(values_of(batch[name]))).size:
                raise DaskshardError(
                    f"{name!r} holds the integer {lost[0]}, which {self.into!r}, of "
                    f"{stacked.dtype}, can't hold exactly. Leave it out, or cast or scale it first."
                )
        marks: Batch = {}
        if isinstance(columns[0], Ragged):  # which has no place for NaN in a missing row
            found = [marks_of(batch, name).get(ROW_MARK) for name in self.fields]
            if rows := [values_of(mark) for mark in found if mark is not None]:
                marks[ROW_MARK] = np.logical_or.reduce(rows)
        rest = without(batch, *self.fields)
        return with_field(rest, self.into, with_values(columns[0], stacked), marks)

    def _channels(self, values: Array) -> Array:
        return values if self.concatenate and values.ndim > 1 else values[..., None]

    def _check_shape(self, first: Column, like: Array, name: str, own: Column, part: Array) -> None:
        inner = slice(1, -1)
        if isinstance(first, Ragged) != isinstance(own, Ragged) or (
            like.shape[inner] != part.shape[inner]
        ):
            raise UsageError(
                f"{self.fields[0]!r} is {field_of(first)} and {name!r} is {field_of(own)}, so they "
                "can't be stacked. Reshape them, or set `concatenate` if only the last axes differ."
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
