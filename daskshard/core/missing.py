"""How null masks are written: as boolean fields beside the field that they belong to.

In memory, a mask is a part of its `Masked` column, and a flag of its `Field`. Only records and
manifests hold the flat form, in which `Field.mask_of` links the two. A name's ending never makes
a field a mask: a user's own `age_missing` is a field like any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from daskshard.core.batch import Batch, Masked
from daskshard.core.schema import ITEM_MASK_ENDING, ROW_MASK_ENDING, Field, Schema
from daskshard.errors import DaskshardError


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
                    f"{name!r} has nulls, which a field {mask_name!r} would mark, but a column "
                    "has that name. Rename it."
                )
            flat[mask_name] = mask
    return flat


def fold_schema(flat: Schema) -> Schema:
    """Return the fields as they are in memory. This undoes `flatten_schema`."""
    schema = {name: field for name, field in flat.items() if field.mask_of not in flat}
    for mask in flat.values():
        if (name := mask.mask_of) is not None and name in schema:
            if mask.shape:
                schema[name] = replace(schema[name], null_items=True)
            else:
                schema[name] = replace(schema[name], null_rows=True)
    return schema


def flatten_batch(batch: Batch) -> Batch:
    """Return the columns as they are written, with each mask after its field."""
    flat: Batch = {}
    for name, column in batch.items():
        if not isinstance(column, Masked):
            flat[name] = column
            continue
        flat[name] = column.data
        if column.null_rows is not None:
            flat[name + ROW_MASK_ENDING] = column.null_rows
        if column.null_items is not None:
            flat[name + ITEM_MASK_ENDING] = column.null_items
    return flat


def fold_batch(flat: Batch, schema: Schema) -> Batch:
    """Return the columns of `schema` with their masks inside. This undoes `flatten_batch`."""
    batch: Batch = {}
    for name, field in schema.items():
        batch[name] = flat[name]
        if field.null_rows or field.null_items:
            rows = flat[name + ROW_MASK_ENDING] if field.null_rows else None
            items = flat[name + ITEM_MASK_ENDING] if field.null_items else None
            batch[name] = Masked(flat[name], rows, items)  # type: ignore[arg-type]
    return batch
