"""The order in which fields and their null masks are written, which decides a dataset's bytes.

Each comes where it was first met. So a mask follows its field if the first file needs it, and
comes after the files' other fields if only a later file does.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TypeAlias

from daskshard.core.missing import flatten_schema, mask_fields
from daskshard.core.schema import Schema

# A written name and, for a mask, its field. By the name alone, a column could pass for a mask.
Entry: TypeAlias = "tuple[str, str | None]"


def entries_of(schema: Schema, items_first: Container[str] = ()) -> list[Entry]:
    """Return each field and then its masks: that of rows first, but for those in `items_first`."""
    entries: list[Entry] = []
    for name, field in schema.items():
        entries.append((name, None))
        if field.null_rows or field.null_items:
            masks = [(mask, name) for mask, _ in mask_fields(name, field)]
            entries += reversed(masks) if name in items_first else masks
    return entries


def flatten_in_order(schema: Schema, met: Iterable[Entry]) -> Schema:
    """Return the schema as it is written. `met` has all its entries, and may have others too."""
    flat = flatten_schema(schema)
    return {
        name: flat[name]
        for name, mask_of in dict.fromkeys(met)
        if name in flat and flat[name].mask_of == mask_of
    }
