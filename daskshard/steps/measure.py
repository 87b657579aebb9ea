"""Statistics of a whole field, or of each place along its last axes, such as its channels."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Column,
    Sparse,
    offsets_of,
    unstored_zeros,
    values_of,
    with_zeros,
)
from daskshard.core.declarations import Number, Percent
from daskshard.core.schema import field_of
from daskshard.core.statistics import Estimate, Moments, Sketch, Sketches
from daskshard.core.statistics.sketch import BINS
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError

MOST_CHANNELS = 16_384
_ALL_BINS = 2**21  # shared among a field's channels


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError(f"Give a lower and then a higher percentile, not {list(pair)}.")
    return pair


def _checked_table(given: Any, *, positive: bool = False) -> Any:
    """Return lists within lists as tuples of floats, and leave anything else to pydantic."""
    if not (given and isinstance(given, (list, tuple)) and isinstance(given[0], (list, tuple))):
        return given
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("expected lists of numbers, all of one length.") from None
    if not (values.size and np.isfinite(values).all()):
        raise ValueError("expected lists of finite numbers.")
    if positive and values.min() <= 0:
        raise ValueError(f"expected numbers above 0, not {values.min():g}.")
    return _as_tuples(values)


def _as_tuples(values: Array) -> tuple[Any, ...]:
    return tuple(values.tolist() if values.ndim == 1 else map(_as_tuples, values))


Positive = Annotated[Number, pydantic.Field(gt=0)]
_Some = pydantic.Field(min_length=1)
_Table: TypeAlias = Annotated[tuple[tuple[Any, ...], ...], _Some]
_ByPlace: TypeAlias = Number | Annotated[tuple[Number, ...], _Some] | _Table
PerChannel: TypeAlias = Annotated[_ByPlace, pydantic.BeforeValidator(_checked_table)]
Filler: TypeAlias = Annotated[bool | int | _ByPlace | str, pydantic.BeforeValidator(_checked_table)]
Spread: TypeAlias = Annotated[
    Positive | Annotated[tuple[Positive, ...], _Some] | _Table,
    pydantic.BeforeValidator(functools.partial(_checked_table, positive=True)),
]
Percentiles = Annotated[tuple[Percent, Percent], pydantic.AfterValidator(_rising)]


def channel_count(column: Column) -> int:
    """Return the length of the last axis, or 1 if a row has no axis of fixed length."""
    return (field_of(column).item_shape or (1,))[-1]


def for_channels(name: str, given: Any, channels: int) -> Array:
    """Return a step's value, or its one for each channel, ready to broadcast against dense rows."""
    values = np.array(given, np.float64).reshape(-1)
    if len(values) not in (1, channels):
        raise UsageError(
            f"{name!r} has {channels} channels, and {len(values)} values were given for them. "
            "Give one for each."
        )
    return values


def for_stored_values(column: Column, by_place: Array) -> Array:
    """Return what broadcasts against dense rows, ready to broadcast against the stored values."""
    if by_place.size == 1:
        return by_place.reshape(1)
    if not isinstance(column, Sparse):
        return by_place
    by_cell = np.broadcast_to(by_place, column.shape[-by_place.ndim :]).reshape(-1)
    return np.asarray(by_cell[_channel_numbers(column, by_cell.size)])


def _channel_numbers(column: Sparse, channels: int) -> Array:
    # In an array, since the cells' own dtype may be too narrow for the number.
    return np.asarray(column.cells % np.array([channels]))


def _last_lengths(column: Column, last_axes: int) -> tuple[int, ...]:
    return (field_of(column).item_shape or (1,))[-last_axes:]


def moments_of(name: str, column: Column, per_channel: bool, last_axes: int = 1) -> Moments:
    """Return the moments of each place along the `last_axes`, or of all values."""
    if per_channel:
        shape = _last_lengths(column, last_axes)
        return Moments.of(values_of(with_zeros(column)).reshape(-1, *shape))
    moments = Moments.of(values_of(column).reshape(-1))
    if isinstance(column, Sparse):
        return moments.merge(Moments.of_zeros(unstored_zeros(column)))
    return moments


def sketches_of(name: str, column: Column, per_channel: bool, last_axes: int = 1) -> Sketches:
    """Return a percentile sketch for each place along the `last_axes`, or one of all values."""
    shape = _last_lengths(column, last_axes) if per_channel else (1,)
    channels = math.prod(shape)
    if channels > MOST_CHANNELS:
        raise DaskshardError(
            f"{name!r} has {channels:,} channels, and percentiles can be fitted for at most "
            f"{MOST_CHANNELS:,}. Fit the whole field at once, or standardize it."
        )
    bins = min(BINS, _ALL_BINS // channels)
    return Sketches.of((_sketch_of(*own, bins) for own in _by_channel(column, channels)), shape)


def _sketch_of(values: Array, zeros: int, bins: int) -> Sketch:
    sketch = Sketch.of(values, bins)
    return sketch.merge(Sketch.of_zeros(zeros, bins)) if zeros else sketch


def _by_channel(column: Column, channels: int) -> Iterator[tuple[Array, int]]:
    """Yield each channel's stored values, and the number of zeros besides."""
    if not isinstance(column, Sparse):
        yield from ((values, 0) for values in values_of(column).reshape(-1, channels).T)
        return
    places = _channel_numbers(column, channels)
    ends = offsets_of(np.bincount(places, minlength=channels))
    size = len(column) * math.prod(column.shape) // channels
    for values in np.split(column.values[np.argsort(places, kind="stable")], ends[1:-1]):
        yield values, size - values.size


def counts_of(sketches: Sketches) -> Array:
    """Return each channel's number of finite values."""
    return np.array([sketch.count for sketch in sketches]).reshape(sketches.shape)


def percentile_of(sketches: Sketches, percent: float) -> tuple[Array, Array]:
    """Return each channel's percentile (0 if empty), and the same as a dict with its error."""
    found = [sketch.percentile(percent) or Estimate(0.0, 0.0) for sketch in sketches]
    values, with_errors = [one.value for one in found], [one._asdict() for one in found]
    return np.array(values).reshape(sketches.shape), np.array(with_errors).reshape(sketches.shape)


@dataclass(frozen=True, eq=False)
class PlaceWarning:
    """A warning about the places that `flags` picks. It is worded where their names are known."""

    field: str
    flags: Array
    problem: str

    def text(self, names: Sequence[str] = (), axis: Sequence[int] = ()) -> str:
        """Word it, with any `names` of the places along the last axis of the flags."""
        places = [
            (*outer, names[last] if names else last)
            for *outer, last in np.argwhere(self.flags).tolist()
        ]
        listed = listing(repr(place if len(place) > 1 else place[0]) for place in places)
        if len(axis) > 1:
            where = f"place {listed}"
        elif names or list(axis) in ([], [-1]):
            where = f"channel {listed}"
        else:
            where = f"place {listed} along axis {axis[0]}"
        return f"{self.field!r} ({where}) {self.problem}."


Warnings: TypeAlias = "tuple[str | PlaceWarning, ...]"


def warn_of(name: str, flags: Any, problem: str) -> Warnings:
    """Return one warning about a field, or the places that `flags` picks; none if none is set."""
    flags = np.asarray(flags)
    if not flags.any():
        return ()
    return (PlaceWarning(name, flags, problem) if flags.size > 1 else f"{name!r} {problem}.",)


def warn_of_empty(name: str, counts: Array, outcome: str) -> Warnings:
    """Return one warning about the places that have no finite value, if there are any."""
    return warn_of(name, counts == 0, f"has no finite value in the training rows, {outcome}")
