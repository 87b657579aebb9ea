"""The names of a field's channels, which follow from the steps that made it.

`Stack` gives them. Any other step hands them on only where each is sure to keep its place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from daskshard.core.schema import Field, Schema
from daskshard.steps.base import FieldStep, Step, ValueStep
from daskshard.steps.chain import fields_along
from daskshard.steps.clip_and_fill import FillMissing
from daskshard.steps.fields import Copy, Rename, Stack
from daskshard.steps.fitting import FittedStep
from daskshard.steps.rows import Gradient, Reduce
from daskshard.steps.shapes import Reshape, Select, Transpose, Trim
from daskshard.steps.vocabulary import Vocabulary

Channels: TypeAlias = "dict[str, tuple[str, ...]]"


def channel_names(steps: Sequence[Step], input_fields: Schema) -> dict[str, tuple[str, ...]]:
    """Return the names along the last axis of each field that has any after the steps.

    Examples
    --------
    >>> steps = [Stack(["pt", "eta"], "x"), Select("x", [1, 0])]
    >>> channel_names(steps, {"pt": Field("float32"), "eta": Field("float32")})
    {'x': ('eta', 'pt')}
    """
    if not any(isinstance(step, Stack) for step in steps):
        return {}
    *_, last = _channels_along(steps, fields_along(steps, input_fields))
    return last


def fitted_channels(steps: Sequence[Step], along: Sequence[Schema]) -> dict[int, tuple[str, ...]]:
    """Return the names of the channels that steps fit apart, by the steps' numbers.

    `along` is what `fields_along` gives.
    """
    before_each = zip(steps, along, _channels_along(steps, along), strict=False)
    return {
        number: channels[step.field]
        for number, (step, fields, channels) in enumerate(before_each)
        if isinstance(step, FittedStep)
        and step.field in channels
        and step.fits_channels(fields[step.field])
    }


def _channels_along(steps: Sequence[Step], along: Sequence[Schema]) -> Iterator[Channels]:
    """Yield the names before each step and after the last."""
    channels: Channels = {}
    yield channels
    for step, before, after in zip(steps, along, along[1:], strict=False):
        written = set(channels if step.writes is None else step.writes)
        untouched = {name: own for name, own in channels.items() if name not in written}
        channels = {
            name: own
            for name, own in (untouched | _of_written(step, channels, before, after)).items()
            if name in after and after[name].shape[-1:] == (len(own),)
        }
        yield channels


def _of_written(step: Step, channels: Channels, before: Schema, after: Schema) -> Channels:
    """Return the names for what a step writes. They hold if the last axis has just as many."""
    if isinstance(step, Stack):
        return {step.into: _stacked(step, channels, before)}
    if isinstance(step, FieldStep):
        if step.field not in channels:
            return {}
        names = _handed_on(step, channels[step.field], len(before[step.field].shape))
        return {step.target: names} if names else {}
    if step.runs_user_code or step.moves_values or step.reads is None:
        return {}
    # Any other step may work along axis 1, and may bring in values of the fields that it reads.
    written = set(step.writes or ())
    brought_in = {channels[name] for name in step.reads if name in channels and name not in written}
    return {
        name: channels[name]
        for name in written.intersection(step.reads, channels, after)
        if len(before[name].shape) == len(after[name].shape) > 1
        if brought_in <= {channels[name]}
    }


def _handed_on(step: FieldStep, names: tuple[str, ...], last: int) -> tuple[str, ...]:
    """Return the names after a step on a field whose axis number `last` has them, or none."""
    if isinstance(step, Select) and step.axis in (-1, last):
        return () if isinstance(step.indices, int) else tuple(names[n] for n in step.indices)
    if isinstance(step, Transpose):
        kept = step.axes[-1] == last
    elif isinstance(step, Reduce):
        kept = {-1, last}.isdisjoint(step.axes or [last])
    elif isinstance(step, Gradient):
        kept = step.axis not in (-1, last)
    else:  # A reshape or a trim that leaves the last axis its length leaves it its values too.
        in_place = ValueStep | FillMissing | Vocabulary | Rename | Copy
        kept = isinstance(step, in_place | Select | Reshape | Trim)
    return names if kept else ()


def _stacked(step: Stack, channels: Channels, before: Schema) -> tuple[str, ...]:
    if not step.concatenate:
        return tuple(step.fields)
    parts = [channels.get(name) or _numbered(name, before[name]) for name in step.fields]
    names = [name for part in parts for name in part]
    if len(set(names)) < len(names):  # as of a tensor beside its scaled copy
        names = [
            f"{source}[{name}]" if source in channels else name
            for source, part in zip(step.fields, parts, strict=True)
            for name in part
        ]
    return tuple(names)


def _numbered(name: str, field: Field) -> tuple[str, ...]:
    """Return names for the channels of a field that has none."""
    width = (field.item_shape or (1,))[-1]
    return (name,) if width == 1 else tuple(f"{name}[{n}]" for n in range(width))
