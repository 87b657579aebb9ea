"""Following each field's channels through a dataset's steps.

A field has a map of its places, which gives each place its channel's number. The map goes through
the same stacks, transposes and reshapes as the values did, so a channel keeps its name on any axis.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array, values_of
from daskshard.core.meaning.meaning import UNKNOWN, Axis, Meaning, number_text
from daskshard.core.schema import Field, Schema
from daskshard.core.units import value_text
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest
from daskshard.format.meanings import meanings_from_data
from daskshard.loading.dataset import Dataset
from daskshard.report.history import Channel, Filler, Fit, History, joined_name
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


def histories_of(dataset: Dataset, steps: Sequence[Step]) -> dict[str, History]:
    """Return the history of each written field. One that a step's work hides starts anew there."""
    manifest, types = dataset.manifest, dict(dataset.input_fields)
    meanings = meanings_from_data(manifest.meanings, dataset.folder)
    histories = {
        name: _as_read(name, field, meanings.get(name, UNKNOWN), _extremes(manifest, name))
        for name, field in types.items()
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
    written = dataset.format.fields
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


def _extremes(manifest: Manifest, name: str) -> tuple[float, float] | None:
    read = [split.before[name] for split in manifest.splits.values() if name in split.before]
    ends = [end for own in read for end in (own.minimum, own.maximum) if end is not None]
    ends += [0.0 for own in read if own.zeros]
    return (min(ends), max(ends)) if ends else None


def _as_read(
    name: str, field: Field, meaning: Meaning, extremes: tuple[float, float] | None
) -> History:
    on_a_grid = any(
        axis.coordinate or _NAMED_LIKE_A_GRID.match(axis.name or "") for axis in meaning.axes
    )
    channels = (Channel("", name, meaning.unit, extremes),)
    history = replace(History.new(name), channels=channels, on_a_grid=on_a_grid)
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
        return {name: _padded(before[name], step, name, types) for name in padded}
    if isinstance(step, Trim):
        return {step.field: _resized(before[step.field], types.get(step.field))}
    if isinstance(step, ValueStep | FillMissing | Vocabulary):
        return {step.field: _changed(before[step.field], step, number, types.get(step.field))}
    return {}


def _changed(history: History, step: Step, number: int, field: Field | None) -> History:
    """Return a history after a step that leaves each value in its place."""
    channels = history.channels
    if step.rescales:
        scaling = step if isinstance(step, Scaling) else None
        channels = tuple(
            replace(own, rescaled=True, scaling=scaling, fillers=_still_known(own.fillers))
            for own in channels
        )
    if isinstance(step, FillMissing) and not step.statistic:
        channels = tuple(own.with_filler(step.value or 0, is_padding=False) for own in channels)
    if has_mask(step):
        channels = tuple(_without_padding(own).with_filler(0, is_padding=True) for own in channels)
        return replace(history, channels=channels, mask=step.mask)
    if isinstance(step, FittedStep) and not (field and field.ragged):
        fit = Fit(number, step, math.prod(field.item_shape) if field else None)
        channels = tuple(replace(own, fits=(*own.fits, fit)) for own in channels)
    return replace(history, channels=channels)


def _still_known(fillers: tuple[Filler, ...]) -> tuple[Filler, ...]:
    """Return the fillers that restoring brings back after one more scaling."""
    return tuple(filler for filler in fillers if filler.as_read)


def _without_padding(channel: Channel) -> Channel:
    return replace(channel, fillers=tuple(own for own in channel.fillers if not own.is_padding))


def _padded(history: History, step: Pad, name: str, types: Schema) -> History:
    resized = _resized(history, types.get(name))
    # Where the mask was there already, so was the padding, and earlier fits saw it.
    channels = history.channels if step.mask in types else resized.channels
    value = step.value.get(name, 0) if isinstance(step.value, dict) else step.value
    channels = tuple(_without_padding(own).with_filler(value, is_padding=True) for own in channels)
    return replace(resized, channels=channels, mask=step.mask)


def _resized(history: History, field: Field | None) -> History:
    """Return a history after a step that gives a row's first axis another length."""
    places = history.places
    if field and places.ndim == len(field.shape):
        if (places != places[:1]).any():
            raise ValueError("its channels lie along that axis")
        places = places[:1]
    channels = tuple(replace(own, fits=()) for own in history.channels)
    return replace(history, channels=channels, places=places, mask=None)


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
        channels += [replace(own, name=joined_name(name, own.name)) for own in part.channels]
    inner = np.broadcast_shapes(*(own.shape[:-1] for own in maps))
    places = np.concatenate([np.broadcast_to(own, (*inner, own.shape[-1])) for own in maps], -1)
    masks = {before[name].mask for name in step.fields} - {None}
    if step.concatenate and any(len(types[name].shape) == 1 for name in step.fields):
        masks.clear()  # they were joined along the padded axis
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
