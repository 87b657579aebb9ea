"""The way back from a stored field to the units of its input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT, Field, Schema
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.steps.base import FieldStep, Step, beyond_floats
from daskshard.steps.chains import Steps, lineage, schema_after, unfitted
from daskshard.steps.fields import Copy, Rename, Stack
from daskshard.steps.function import Function
from daskshard.steps.rows import AxisLength, Derivation, ScaleRows
from daskshard.steps.shapes import Reshape, Select, Transpose, Trim
from daskshard.steps.vocabulary import Vocabulary


def restore(steps: Steps, input_fields: Schema, name: str, values: Any) -> Array:
    """Undo the scalings of a stored field, in the shape that `values` have.

    Clipped and filled values stay so. Nothing that the steps name is imported or run.

    Examples
    --------
    >>> from daskshard.steps import Standardize
    >>> restore((Standardize("a", mean=10, std=2),), {}, "a", [-1, 0.5])
    array([ 8., 11.])
    """
    if any(map(unfitted, steps)):
        raise DaskshardError("The dataset lists a step without its fitted values. Build it again.")
    way, given = _WayBack(tuple(steps), input_fields), np.array(values)
    schema = way.schema(len(steps))
    known = schema or {name for step in steps for name in step.writes or ()}
    if name not in known and (schema or not input_fields):
        raise UsageError(f"There is no field {name!r} to restore. {suggestion(name, known)}")
    if not _scaled(lineage(name, steps)):
        return way.back(len(steps), name, given) if _opaque(lineage(name, steps)) else given
    if given.dtype.kind not in "biuf":
        raise UsageError(f"Give numbers to restore {name!r} from, not {given.dtype}.")
    rows = _as_rows(name, given, schema[name]) if schema else given
    with np.errstate(over="ignore", invalid="ignore"):
        return way.back(len(steps), name, rows).reshape(given.shape)


def _as_rows(name: str, values: Array, field: Field) -> Array:
    """Values with one leading axis, whether they had none or several."""
    split = values.ndim - len(field.shape)
    row = values.shape[max(split, 0) :]
    if split < 0 or any(n not in (None, m) for n, m in zip(field.shape, row, strict=True)):
        raise UsageError(
            f"{name!r} is {field}, so it can't be restored from the shape {values.shape}. "
            "Give rows as they are loaded."
        )
    return values.reshape(math.prod(values.shape[:split]), *row)


def _scales(step: Step) -> bool:
    changes = hasattr(step, "undo") or isinstance(step, ScaleRows)
    return changes and not getattr(step, "measure_only", False)


def _scaled(steps: Sequence[Step]) -> bool:
    return any(map(_scales, steps))


def _opaque(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Function) for step in steps)


@dataclass(frozen=True)
class _WayBack:
    steps: Steps
    input_fields: Schema

    def schema(self, stop: int) -> Schema:
        """The fields before a step; none if only a user's function could tell them."""
        before = self.steps[:stop]
        if not self.input_fields or any(step.writes is None for step in before):
            return {}
        return schema_after(before, self.input_fields)

    def field(self, stop: int, name: str) -> Field:
        if not (schema := self.schema(stop)):
            raise _no_way(name, "its earlier shape is unknown; state what your own steps `makes`")
        return schema[name]

    def back(self, stop: int, name: str, values: Array) -> Array:
        """Values of a field as the steps before `stop` left it, with their scalings undone."""
        history = lineage(name, self.steps[:stop])
        if not (_scaled(history) or _opaque(history)):
            return values
        makers = (n for n in reversed(range(stop)) if name in (self.steps[n].writes or (name,)))
        number = next((n for n in makers if self.steps[n].writes != ()), None)
        if number is None:  # a mark
            return values
        step = self.steps[number]
        if isinstance(step, Function):
            if _scaled(self.steps[:number]):
                raise _no_way(name, f"{step.function} may have changed it after a scaling")
            warn(f"{name!r} is restored to what {step.function} gave, which can't be undone.")
            return values
        if isinstance(step, Stack):
            return self.unstack(number, step, values)
        assert isinstance(step, FieldStep)
        if isinstance(step, AxisLength):
            return values
        if isinstance(step, ScaleRows):
            raise _no_way(name, "scale_rows gave each row a scale of its own, which isn't stored")
        if isinstance(step, Derivation):
            if _scaled(lineage(step.field, self.steps[:number])):
                raise _no_way(name, f"{step.type} made it from scaled values of {step.field!r}")
            return values
        if isinstance(step, (Rename, Copy)):
            return self.back(number, step.field, values)
        if isinstance(step, (Transpose, Reshape, Select, Trim)):
            return self.rearranged(number, step, values)
        if isinstance(step, Vocabulary):
            if _scaled(lineage(name, self.steps[:number])):
                raise _no_way(name, "its vocabulary was made from scaled values")
            field = self.schema(number).get(name)
            return step.undo(values.astype(np.float64), field.dtype == TEXT if field else None)
        if _scales(step):
            values = np.asarray(step.undo(values.astype(np.float64)))  # type: ignore[attr-defined]
        return self.back(number, name, values)

    def rearranged(self, number: int, step: FieldStep, values: Array) -> Array:
        """Scales go by channel, so values are put where they were, and then moved again."""
        name = step.field
        if not _scaled(lineage(name, self.steps[:number])):
            return self.back(number, name, values)
        if isinstance(step, Transpose):
            if values.ndim != len(step.axes):
                raise UsageError(
                    f"{name!r} has {len(step.axes)} axes with the rows, so it can't be restored "
                    f"from the shape {values.shape}. Give rows as they are loaded."
                )
            earlier = values.transpose(np.argsort(step.axes).tolist())
            return self.back(number, name, earlier).transpose(step.axes)
        if isinstance(step, Trim):
            before = self.schema(number).get(name)
            room = (before.shape[0] or 0) - values.shape[1] if before else 0
            padding = [(0, max(room, 0) * (axis == 1)) for axis in range(values.ndim)]
            return self.back(number, name, np.pad(values, padding))[:, : values.shape[1]]
        field = self.field(number, name)
        if isinstance(step, Select):
            shape = (*values.shape[: 1 + field.ragged], *field.item_shape)
            axis = step.axis % len(shape)
            earlier = np.zeros(shape)
            earlier[(slice(None),) * axis + (np.array(step.indices),)] = values
            return np.asarray(self.back(number, name, earlier).take(step.indices, axis))
        if not field.ragged:
            earlier = values.reshape(len(values), *field.item_shape)
            return self.back(number, name, earlier).reshape(values.shape)
        size, item = math.prod(values.shape[1:]), math.prod(field.item_shape)
        flat = np.pad(values.reshape(len(values), size), ((0, 0), (0, -size % item)))
        earlier = flat.reshape(len(flat), flat.shape[1] // item, *field.item_shape)
        return self.back(number, name, earlier).reshape(flat.shape)[:, :size].reshape(values.shape)

    def unstack(self, number: int, step: Stack, values: Array) -> Array:
        widths = [1] * len(step.fields)
        if step.concatenate:
            widths = [(self.field(number, name).item_shape or (1,))[-1] for name in step.fields]
        if values.shape[-1:] != (sum(widths),):
            raise UsageError(
                f"{step.into!r} has {sum(widths)} channels, so it can't be restored from the shape "
                f"{values.shape}. Give rows as they are loaded."
            )
        parts = []
        for name, part in zip(
            step.fields, np.split(values, np.cumsum(widths)[:-1], -1), strict=True
        ):
            earlier = part if step.concatenate else part[..., 0]
            parts.append(self.back(number, name, earlier).reshape(part.shape))
        exact = not any(beyond_floats(part).size for part in parts)
        return np.concatenate(parts, axis=-1, dtype=None if exact else object)


def _no_way(name: str, cause: str) -> DaskshardError:
    return DaskshardError(
        f"{name!r} has no way back to its input's units: {cause}. "
        "Keep the original in another field, with a copy step."
    )
