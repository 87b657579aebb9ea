"""Each written field's channels: where they came from, and what scaled them.

A field has a map of its places, which gives each place its channel's number. The map goes through
the same stacks, transposes and reshapes as the values did, so a channel keeps its name on any axis.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskshard.core.batch import Array, values_of
from daskshard.core.meaning.meaning import UNKNOWN, Axis, Meaning, Meanings, number_text
from daskshard.core.schema import Field, Schema
from daskshard.core.units import value_text
from daskshard.errors import DaskshardError
from daskshard.steps import (
    Copy,
    FillMissing,
    Pad,
    Rename,
    Reshape,
    Select,
    Stack,
    Transpose,
    Trim,
    Vocabulary,
)
from daskshard.steps.base import Step, ValueStep
from daskshard.steps.fitting import FittedStep
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.places import has_mask
from daskshard.steps.scaling import Scaling

MOST_GUESSED = 64
"""A longer axis is taken for times, pixels or a spectrum, unless something names its places."""
_MOST_LEVELS = 1024
_NAMED_LIKE_A_GRID = re.compile(r"(?i)(r?lat|r?lon|[xy]$)")
_NAMED_LIKE_CHANNELS = re.compile(
    r"(?i)(^|_)(p?lev(el)?|height|depth|band|chan(nel)?|var(iable)?|feature|electrode|sensor)s?$"
)


@dataclass(frozen=True)
class Fit:
    """A step that may have been fitted on padding, with the size of a row then, if known."""

    number: int
    step: FittedStep
    row_size: int | None


@dataclass(frozen=True)
class Channel:
    """The places of a field that hold one quantity.

    Attributes
    ----------
    name
        Its name within the field. It is empty if the field is all one channel.
    source, unit
        The field that it was read or computed as, and that field's unit.
    guessed
        Whether only the field's shape suggests that it is a quantity of its own.
    scaling
        The last step that changed its scale, if that was fitted to a shift and a divisor.
    fits
        The fitted steps that saw it dense and without a mask.
    """

    name: str
    source: str
    unit: str | None = None
    guessed: bool = False
    scaling: Scaling | None = None
    fits: tuple[Fit, ...] = ()


@dataclass(frozen=True, eq=False)
class History:
    """A field's channels.

    Attributes
    ----------
    places
        Each place's number among the `channels`. It broadcasts against a row, and has length 1
        along a ragged axis.
    mask
        The field that tells its real places from its padding, if the steps name one.
    stacked
        Whether `Stack` made it.
    on_a_grid
        Whether the input says what its axes are, so that none needs to be guessed at.
    """

    channels: tuple[Channel, ...]
    places: Array
    mask: str | None = None
    stacked: bool = False
    on_a_grid: bool = False

    @classmethod
    def new(cls, name: str, unit: str | None = None) -> History:
        return cls((Channel("", name, unit),), np.zeros((), np.intp))

    @property
    def source(self) -> str | None:
        """The one field that all its values came from, if there is one."""
        sources = {channel.source for channel in self.channels}
        return sources.pop() if len(sources) == 1 else None

    def divided(self, field: Field, axis: int, labels: Sequence[str], guessed: bool) -> History:
        """Return it with each channel cut into one for each place along an axis of a row."""
        along = np.arange(len(labels)).reshape(-1, *[1] * (len(field.shape) - axis - 1))
        channels = tuple(
            replace(own, name=_joined(own.name, label), guessed=own.guessed or guessed)
            for own in self.channels
            for label in labels
        )
        return replace(self, channels=channels, places=self.places * len(labels) + along)


def histories_of(
    steps: Sequence[Step], input_fields: Schema, meanings: Meanings, written: Schema
) -> dict[str, History]:
    """Return the history of each written field. One that a step's work hides starts anew there."""
    types = dict(input_fields)
    histories = {
        name: _as_read(name, field, meanings.get(name, UNKNOWN)) for name, field in types.items()
    }
    for number, step in enumerate(steps):
        before = {name: histories.get(name) or History.new(name) for name in step.reads or ()}
        made: dict[str, History] = {}
        with contextlib.suppress(DaskshardError, ValueError):  # from a map that lacks its shape
            made = _after(step, number, before, types)
        for name in list(histories) if step.writes is None else step.writes:
            histories.pop(name, None)
        histories |= made
        if isinstance(step, Rename):
            masked = {name: own for name, own in histories.items() if own.mask == step.field}
            histories |= {name: replace(own, mask=step.into) for name, own in masked.items()}
        update_types(types, step)
    return {name: _as_written(name, field, histories.get(name)) for name, field in written.items()}


def update_types(types: Schema, step: Step) -> None:
    """Set the types of what a step writes, or forget them. No function of a user's is run."""
    written: Schema = {}
    if step.writes and step.reads is not None:
        # A `Pad` reads its mask only if that is there.
        reads = [n for n in step.reads if n in types or not isinstance(step, Pad) or n != step.mask]
        if all(name in types for name in reads):
            read = {name: replace(types[name], mask_of=None) for name in reads}
            with contextlib.suppress(DaskshardError):  # the step may need masks that `read` lacks
                written = Pipeline(steps=(step,)).written_fields(read)
    for name in list(types) if step.writes is None else step.writes:
        types.pop(name, None)
    types.update(written)


def _as_read(name: str, field: Field, meaning: Meaning) -> History:
    on_a_grid = any(
        axis.coordinate or _NAMED_LIKE_A_GRID.match(axis.name or "") for axis in meaning.axes
    )
    history = replace(History.new(name, meaning.unit), on_a_grid=on_a_grid)
    for place, axis in enumerate(meaning.axes, len(field.shape) - len(meaning.axes)):
        fits = place >= 0 and field.shape[place] == axis.length > 1
        if fits and _holds_channels(axis) and len(history.channels) * axis.length <= _MOST_LEVELS:
            history = history.divided(field, place, _labels(axis), axis.length > MOST_GUESSED)
    return history


def _holds_channels(axis: Axis) -> bool:
    if axis.coordinate and (
        axis.coordinate.role == "level" or axis.coordinate.values.dtype == object
    ):
        return True
    return bool(_NAMED_LIKE_CHANNELS.search(axis.name or ""))


def _labels(axis: Axis) -> list[str]:
    name, coordinate = axis.name or "place", axis.coordinate
    if coordinate is None or coordinate.values.shape != (axis.length,):
        return [f"{name} number {place}" for place in range(axis.length)]
    if coordinate.values.dtype == object:
        return [value_text(value, None) for value in coordinate.values]
    unit = f" {coordinate.unit}" if coordinate.unit else ""
    return [f"{name} {number_text(value)}{unit}" for value in coordinate.values.tolist()]


def _after(
    step: Step, number: int, before: dict[str, History], types: Schema
) -> dict[str, History]:
    """Return the histories of what a step writes, as far as they go on."""
    if isinstance(step, Rename | Copy):
        return {step.into: before[step.field]}
    if isinstance(step, Stack):
        return {step.into: _stacked(step, before, types)}
    if isinstance(step, Transpose | Reshape | Select):
        history = before[step.field]
        if history.places.ndim:
            moved = step.rearrange(_spread_out(history, types.get(step.field))[None])
            history = replace(history, places=values_of(moved)[0, ...])
        return {step.field: replace(history, mask=None)}
    if isinstance(step, Pad):
        padded = (name for name in step.writes if name != step.mask)
        had_padding = step.mask in types
        return {n: _resized(before[n], types.get(n), step.mask, had_padding) for n in padded}
    if isinstance(step, Trim):
        return {step.field: _resized(before[step.field], types.get(step.field), None, False)}
    if isinstance(step, ValueStep | FillMissing | Vocabulary):
        return {step.field: _changed(before[step.field], step, number, types.get(step.field))}
    return {}


def _changed(history: History, step: Step, number: int, field: Field | None) -> History:
    """Return a history after a step that leaves each value in its place."""
    channels = history.channels
    if step.rescales:
        scaling = step if isinstance(step, Scaling) else None
        channels = tuple(replace(own, scaling=scaling) for own in channels)
    if has_mask(step):
        return replace(history, channels=channels, mask=step.mask)
    if isinstance(step, FittedStep) and not (field and field.ragged):
        fit = Fit(number, step, math.prod(field.item_shape) if field else None)
        channels = tuple(replace(own, fits=(*own.fits, fit)) for own in channels)
    return replace(history, channels=channels)


def _resized(history: History, field: Field | None, mask: str | None, had_padding: bool) -> History:
    """Return a history after a step that gives a row's first axis another length."""
    places = history.places
    if field and places.ndim == len(field.shape):
        if (places != places[:1]).any():
            raise ValueError("its channels lie along that axis")
        places = places[:1]
    channels = tuple(own if had_padding else replace(own, fits=()) for own in history.channels)
    return replace(history, channels=channels, places=places, mask=mask)


def _stacked(step: Stack, before: dict[str, History], types: Schema) -> History:
    channels: list[Channel] = []
    maps = []
    for name in step.fields:
        part, field = before[name], types.get(name)
        if step.concatenate and field is None:
            raise ValueError("its width is unknown")
        along_its_own = step.concatenate and field is not None and bool(field.item_shape)
        if field and along_its_own and len(part.channels) == 1 and field.item_shape[-1] > 1:
            labels = [f"[{place}]" for place in range(field.item_shape[-1])]
            if len(labels) <= MOST_GUESSED:
                part = part.divided(field, len(field.shape) - 1, labels, guessed=True)
        places = _spread_out(part, field) if along_its_own else part.places[..., None]
        maps.append(places + len(channels))
        channels += [replace(own, name=_joined(name, own.name)) for own in part.channels]
    inner = np.broadcast_shapes(*(own.shape[:-1] for own in maps))
    places = np.concatenate([np.broadcast_to(own, (*inner, own.shape[-1])) for own in maps], -1)
    masks = {before[name].mask for name in step.fields} - {None}
    return History(tuple(channels), places, masks.pop() if len(masks) == 1 else None, True)


def _spread_out(history: History, field: Field | None) -> Array:
    """Return the map with an entry for each place of a row."""
    if field is None:
        return history.places
    return np.broadcast_to(history.places, [1 if n is None else n for n in field.shape])


def _as_written(name: str, field: Field, history: History | None) -> History:
    """Return a history with only the channels that are left, if its map fits the field."""
    if history is not None:
        with contextlib.suppress(ValueError):
            _spread_out(history, field)
            numbers, places = np.unique(history.places, return_inverse=True)
            channels = tuple(history.channels[number] for number in numbers)
            return replace(history, channels=channels, places=places.reshape(history.places.shape))
    return History.new(name)


def _joined(name: str, more: str) -> str:
    if not (name and more) or more.startswith("["):
        return name + more
    return f"{name}, {more}"
