"""Statistics of a whole field, or of each of its channels: the places along its last axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import pydantic

from daskshard.core.batch import Array, Column, Sparse, offsets_of, values_of, with_zeros
from daskshard.core.declarations import Number, Percent
from daskshard.core.schema import field_of
from daskshard.core.statistics import Estimate, Moments, Sketch
from daskshard.core.statistics.sketch import BINS
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError

MOST_CHANNELS = 16_384
_ALL_BINS = 2**21  # of 24 bytes each, shared among a field's channels


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError(f"Give a lower and then a higher percentile, not {list(pair)}.")
    return pair


Positive = Annotated[Number, pydantic.Field(gt=0)]
PerChannel: TypeAlias = Number | Annotated[tuple[Number, ...], pydantic.Field(min_length=1)]
Spread: TypeAlias = Positive | Annotated[tuple[Positive, ...], pydantic.Field(min_length=1)]
Percentiles = Annotated[tuple[Percent, Percent], pydantic.AfterValidator(_rising)]


def channel_count(column: Column) -> int:
    return (field_of(column).item_shape or (1,))[-1]


def moments_of(column: Column, per_channel: bool) -> Moments:
    if per_channel:
        return Moments.of(values_of(with_zeros(column)).reshape(-1, channel_count(column)))
    moments = Moments.of(values_of(column).reshape(-1))
    if isinstance(column, Sparse):
        zeros = len(column) * math.prod(column.shape) - column.values.size
        return moments.merge(Moments.of_zeros(zeros))
    return moments


def sketches_of(name: str, column: Column, per_channel: bool) -> tuple[Sketch, ...]:
    channels = channel_count(column) if per_channel else 1
    if channels > MOST_CHANNELS:
        raise DaskshardError(
            f"{name!r} has {channels:,} channels, and percentiles can be fitted for at most "
            f"{MOST_CHANNELS:,}. Fit the whole field at once, or standardize it."
        )
    bins = min(BINS, _ALL_BINS // channels)
    return tuple(
        Sketch.of(values, bins).merge(Sketch.of_zeros(zeros, bins))
        if zeros
        else Sketch.of(values, bins)
        for values, zeros in _by_channel(column, channels)
    )


def _by_channel(column: Column, channels: int) -> Iterator[tuple[Array, int]]:
    """Each channel's stored values, and the number of zeros besides."""
    if not isinstance(column, Sparse):
        yield from ((values, 0) for values in values_of(column).reshape(-1, channels).T)
        return
    places = column.cells % np.array([channels])
    ends = offsets_of(np.bincount(places, minlength=channels))
    size = len(column) * math.prod(column.shape) // channels
    for values in np.split(column.values[np.argsort(places, kind="stable")], ends[1:-1]):
        yield values, size - values.size


def percentile_of(sketches: Sequence[Sketch], percent: float) -> tuple[Array, list[Any]]:
    """Each channel's percentile (0 if it has no value), and the same with error bounds as data."""
    found = [sketch.percentile(percent) or Estimate(0.0, 0.0) for sketch in sketches]
    return np.array([one.value for one in found]), [one._asdict() for one in found]


def plain(values: Any, per_channel: bool) -> Any:
    """Values by channel as JSON data: a list, or for a whole field its only item."""
    items = np.reshape(values, -1).tolist()
    return items if per_channel else items[0]


def for_channels(name: str, given: Any, channels: int) -> Array:
    """A step's value, or one for each channel, ready to broadcast."""
    values = np.array(given, np.float64).reshape(-1)
    if len(values) not in (1, channels):
        raise UsageError(
            f"{name!r} has {channels} channels, and {len(values)} values were given for them. "
            "Give one for each."
        )
    return values


def notes(name: str, flags: Any, problem: str) -> tuple[str, ...]:
    """A warning about a field, or one about all of its channels that `flags` picks."""
    flags = np.reshape(flags, -1)
    where = f" (channel {listing(np.flatnonzero(flags))})" if flags.size > 1 else ""
    return (f"{name!r}{where} {problem}.",) * bool(flags.any())


def empty_notes(name: str, counts: Any, outcome: str) -> tuple[str, ...]:
    return notes(name, np.equal(counts, 0), f"has no finite value in the training rows, {outcome}")
