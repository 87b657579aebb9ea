"""What an Arrow type, and a field's metadata, say that the numbers stand for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import types

from daskshard.core.meaning.meaning import Axis, Meaning
from daskshard.sources.arrow.extensions import storage_type, unit_of


def meanings_within(name: str, field: Any, outer: Meaning) -> Iterator[tuple[str, Meaning]]:
    """Yield each member's meaning. What a list or a struct says holds for all within it."""
    meaning = Meaning(unit_of(field) or outer.unit, axes=_axes(field.type) or outer.axes)
    type = storage_type(field.type)
    if types.is_struct(type):
        for member in type:
            yield from meanings_within(f"{name}.{member.name}", member, meaning)
    elif hasattr(type, "value_field"):
        yield from meanings_within(name, type.value_field, meaning)
    else:
        yield name, meaning


def _axes(type: Any) -> tuple[Axis, ...]:
    """Return a tensor's named axes as it is read. The type lists them as they are stored."""
    if not isinstance(type, pa.FixedShapeTensorType) or not type.dim_names or not all(type.shape):
        return ()
    order = type.permutation or range(len(type.shape))
    return tuple(Axis(type.dim_names[axis] or None, type.shape[axis]) for axis in order)
