"""Rows in memory with their own fields, and the same rows in the fields that all inputs share."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace

import numpy as np

from daskshard.core.batch import (
    Batch,
    Column,
    Masked,
    Ragged,
    row_count,
    unmasked,
    values_of,
    with_values,
)
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.schema import Field, Schema, blank, cast_exactly
from daskshard.sources.convert import filler_of, in_finer_unit


@dataclass(frozen=True)
class Table:
    """Some rows, with the fields that they make by themselves.

    `warnings` are sentences to follow the input's name.
    """

    batch: Batch
    schema: Schema
    meanings: Meanings = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return row_count(self.batch)

    def in_schema(self, schema: Schema) -> Batch:
        """Return some fields as `Source.read_rows` does, in a schema that fits other rows too."""
        return {
            name: _in_field(name, self.batch[name], self.schema[name], field)
            for name, field in schema.items()
        }


def _in_field(name: str, column: Column, own: Field, field: Field) -> Column:
    """Do what `conform` can't, since it needs a column's own unit, or that it has no values."""
    if own.all_null:
        return _without_values(column, own, field)
    if own.unit and field.unit and own.unit != field.unit:
        column = with_values(column, in_finer_unit(name, values_of(column), own.unit, field.unit))
    if isinstance(column, Masked) and own.numpy_dtype.kind != "f" and field.numpy_dtype.kind == "f":
        values = cast_exactly(name, values_of(column), field)
        if column.null_items is not None:
            values[values_of(column.null_items)] = np.nan
        if column.null_rows is not None and isinstance(column.data, np.ndarray):
            values[column.null_rows] = np.nan
        column = with_values(column, values)
    return column


def _without_values(column: Column, own: Field, field: Field) -> Column:
    """Return rows that are empty or missing, in the type that other rows have decided."""
    given = column if isinstance(column, Masked) else Masked(column)
    data, items = given.data, given.null_items
    if not own.shape or not values_of(data).size:
        data, items = unmasked(blank(replace(field, sparse=False), len(column))), None
    filler = filler_of(field.numpy_dtype)
    values = np.full(values_of(data).shape, filler, field.numpy_dtype)
    filled = Ragged(values, data.offsets) if isinstance(data, Ragged) else values
    return Masked(filled, given.null_rows, items)
