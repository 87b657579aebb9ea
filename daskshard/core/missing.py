"""Null masks: what they say of a column's values, and the names that they are written under.

In memory, a mask is a part of its `Masked` column, and a flag of its `Field`. Records and
manifests hold the flat form: a boolean field beside the one that `Field.mask_of` names. A name's
ending never makes a field a mask: a user's own `age_missing` is a field like any other.

Users know a mask by its written name, so steps and filters may name it. `expose_masks` makes it a
field for the length of one step, and `absorb_masks` takes it back.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Masked,
    Ragged,
    Unmasked,
    null_items_of,
    null_rows_of,
    sum_by_row,
    unmasked,
    values_of,
    with_masks,
    with_values,
    with_zeros,
)
from daskshard.core.schema import ITEM_MASK_ENDING, ROW_MASK_ENDING, Field, Schema, field_of
from daskshard.errors import DaskshardError


def missing_values(column: Column) -> Array | None:
    """Return where integers, booleans or text are fillers, or None if no mask tells of any.

    The flags are laid out like the values with their zeros. Floats need none, as they hold NaN.
    """
    # A missing ragged row is empty, so it has no fillers.
    null_rows = None if isinstance(unmasked(column), Ragged) else null_rows_of(column)
    masks = [mask for mask in (null_rows, null_items_of(column)) if mask is not None]
    if not masks or values_of(column).dtype.kind in "fc":
        return None
    missing = np.zeros(values_of(with_zeros(column)).shape, bool)
    for mask in masks:
        missing[values_of(mask)] = True
    return missing


def with_nans(column: Column) -> Unmasked:
    """Return a column's numbers. If masks tell of fillers, it is float64 with NaN for those."""
    missing = missing_values(column)
    if missing is None:
        return unmasked(column)
    data = with_zeros(column)
    return with_values(data, np.where(missing, np.nan, values_of(data).astype(np.float64)))


def complete_rows(column: Column) -> Array:
    """Return whether each row is free of values that a mask says are missing."""
    complete = np.ones(len(column), bool)
    for mask in (null_rows_of(column), null_items_of(column)):
        if mask is not None:
            complete &= sum_by_row(mask, values_of(mask)) == 0
    return complete


def mask_fields(name: str, field: Field) -> Iterator[tuple[str, Field]]:
    """Yield the name and type under which each of a field's masks is written."""
    if field.null_rows:
        yield name + ROW_MASK_ENDING, Field("bool", mask_of=name)
    if field.null_items:
        yield name + ITEM_MASK_ENDING, Field("bool", field.shape, mask_of=name)


def flatten_schema(schema: Schema) -> Schema:
    """Return the fields as they are written, with each mask after its field."""
    flat = {}
    for name, field in schema.items():
        flat[name] = replace(field, null_rows=False, null_items=False)
        for mask_name, mask in mask_fields(name, field):
            if mask_name in schema:
                raise DaskshardError(
                    f"{name!r} has missing values, which a new field {mask_name!r} would mark, but "
                    "a column has that name. Rename that column, or leave it out."
                )
            flat[mask_name] = mask
    return flat


def fold_schema(flat: Schema) -> Schema:
    """Return the fields as they are in memory. This undoes `flatten_schema`."""
    schema = {name: field for name, field in flat.items() if field.mask_of not in flat}
    for mask_name, mask in flat.items():
        if (name := mask.mask_of) is not None and name in schema:
            # Its shape can't tell: a step may leave one item a row, and that item's mask.
            if mask_name == name + ITEM_MASK_ENDING:
                schema[name] = replace(schema[name], null_items=True)
            else:
                schema[name] = replace(schema[name], null_rows=True)
    return schema


def flatten_batch(batch: Batch) -> Batch:
    """Return the columns as they are written, with each mask after its field."""
    flat: Batch = {}
    for name, column in batch.items():
        flat[name] = unmasked(column)
        for mask, flags in _masks_of(name, column):
            flat[mask.name] = flags
    return flat


class Mask(NamedTuple):
    """Which null mask is meant: that of a field's rows, or that of the items within them."""

    field: str
    of_items: bool

    @property
    def name(self) -> str:
        """The name that it is written under."""
        return self.field + (ITEM_MASK_ENDING if self.of_items else ROW_MASK_ENDING)

    @classmethod
    def written_as(cls, name: str) -> list[Mask]:
        """Return the masks that would be written under a name, whether or not they exist."""
        endings = {True: ITEM_MASK_ENDING, False: ROW_MASK_ENDING}
        return [
            cls(name.removesuffix(ending), of_items)
            for of_items, ending in endings.items()
            if name.endswith(ending)
        ]


def lookalikes(flat: Schema) -> dict[str, str]:
    """Return the ordinary fields that have the name and type of another's mask, each with that."""
    return {
        name: mask.field
        for name, field in flat.items()
        if field.dtype == "bool" and field.mask_of is None
        for mask in Mask.written_as(name)
        if mask.field in flat and field.shape == (flat[mask.field].shape if mask.of_items else ())
    }


def expose_masks(batch: Batch, names: Collection[str] | None) -> tuple[Batch, list[Mask]]:
    """Return the batch with each mask that is named as a field of its own, and those masks.

    None names them all. A mask leaves its column, unless that is named too and so needs it.
    """
    if names is not None and all(name in batch for name in names):
        return batch, []
    exposed: Batch = {}
    masks = []
    for name, column in batch.items():
        exposed[name] = column
        for mask, flags in _masks_of(name, column):
            if names is None or mask.name in names:
                masks.append(mask)
                exposed[mask.name] = flags
                if names is None or name not in names:
                    exposed[name] = _with_mask(exposed[name], mask, None)
    return exposed, masks


def absorb_masks(batch: Batch, masks: list[Mask]) -> Batch:
    """Return the batch with exposed masks back in their columns, as a step has left them.

    One that has lost its field, or is no longer boolean and of its shape, stays a field.
    """
    absorbed = dict(batch)
    for mask in masks:
        if mask.field not in absorbed:
            continue
        column, flags = absorbed[mask.field], None
        mask_type = Field("bool", field_of(column).shape if mask.of_items else ())
        if mask.name in absorbed and field_of(absorbed[mask.name]) == mask_type:
            flags = with_zeros(absorbed.pop(mask.name))
        absorbed[mask.field] = _with_mask(column, mask, flags)
    return absorbed


def _masks_of(name: str, column: Column) -> list[tuple[Mask, Array | Ragged]]:
    if not isinstance(column, Masked):
        return []
    both = {Mask(name, False): column.null_rows, Mask(name, True): column.null_items}
    return [(mask, flags) for mask, flags in both.items() if flags is not None]


def _with_mask(column: Column, mask: Mask, flags: Array | Ragged | None) -> Column:
    """Return the column with one of its masks replaced, or without it if `flags` is None."""
    if mask.of_items:
        return with_masks(unmasked(column), null_rows_of(column), flags)
    assert not isinstance(flags, Ragged)
    return with_masks(unmasked(column), flags, null_items_of(column))
