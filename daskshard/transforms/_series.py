"""Cutting and smoothing along time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.calls import checking_calls
from daskshard.transforms._base import (
    BLOCK,
    Arrays,
    FieldTransform,
    Generator,
    Known,
    ValueTransform,
    unpadded,
)
from daskshard.transforms._numbers import finite_number, whole_number
from daskshard.transforms._streams import StepGenerator

_LEAST_TAP = 0.01
_WIDEST = 39  # a wider Gaussian has no tap above the least


@checking_calls
@dataclass(frozen=True)
class RandomCut(FieldTransform):
    """Drop a random number of leading time steps, the same number from every row.

    The field's lengths and its masks of missing values are cut with it.

    Parameters
    ----------
    field
        Series of shape (rows, time, ...).
    limit
        From 0 to ``limit - 1`` steps are dropped. A row with fewer becomes empty.

    Examples
    --------
    >>> batch = {"x": np.ones((2, 9)), "x_length": np.array([9, 9])}
    >>> cut = RandomCut("x", 3)(batch, np.random.default_rng(0))
    >>> cut["x"].shape, cut["x_length"].tolist()
    ((2, 7), [7, 7])
    """

    limit: int

    _needs_time = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("limit", whole_number, 0)

    def _after(self, known: Known) -> Known:
        cut = {self.field, *known.masks.get(self.field, ())}
        cut |= {known.lengths[name] for name in cut if name in known.lengths}
        return replace(known, varying=known.varying | {(name, 1) for name in cut})

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        values, lengths_name = self._read(batch)
        rng = rng.for_step() if isinstance(rng, StepGenerator) else np.random.default_rng(rng)
        steps = min(int(rng.integers(self.limit or 1)), values.shape[1])
        changed = {**batch, **_without_first(steps, batch, self.field, lengths_name)}
        for mask in self._masks(batch, self.field):
            if np.ndim(batch[mask]) > 1:  # a mask of whole rows has no time steps
                changed |= _without_first(steps, batch, mask, self._lengths_name(batch, mask))
        return changed


def _without_first(
    steps: int, batch: Mapping[str, Array], name: str, lengths_name: str | None
) -> Arrays:
    """Return a field without its first time steps, and its new lengths if it has any."""
    changed = {name: np.ascontiguousarray(np.asarray(batch[name])[:, steps:])}
    if lengths_name is None:
        return changed
    lengths = np.asarray(batch[lengths_name])
    if lengths.ndim > 1:  # one for each step of a window
        changed[lengths_name] = np.ascontiguousarray(lengths[:, steps:])
    else:
        shorter = np.maximum(lengths.astype(np.int64) - steps, 0)  # unsigned ones would wrap
        changed[lengths_name] = shorter.astype(lengths.dtype)
    return changed


@checking_calls
@dataclass(frozen=True)
class GaussianSmooth(ValueTransform):
    """Smooth each row over time, with zeros before its start and after its end.

    The taps are those of `scipy.ndimage.gaussian_filter1d` above 0.01, scaled to sum to 1.

    Parameters
    ----------
    field
        Series of shape (rows, time, ...).
    std
        The Gaussian's standard deviation, in time steps; at most 39.

    Examples
    --------
    >>> GaussianSmooth("x", 2)({"x": np.eye(1, 6)})["x"].round(3).tolist()
    [[0.204, 0.18, 0.124, 0.066, 0.028, 0.0]]
    """

    std: float

    _needs_time = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("std", finite_number, 0, _WIDEST)

    def _taps(self) -> Array:
        radius = int(4 * self.std + 0.5)
        bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (self.std or 1)) ** 2)
        kept: Array = bell[bell > _LEAST_TAP * bell.sum()]
        return kept / float(kept.sum())

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        taps = self._taps().astype(values.dtype)
        for part in unpadded(values, lengths):
            _convolve(part, taps)


def _convolve(series: Array, taps: Array) -> None:
    """Convolve rows with symmetric taps over time, in place, with zeros beyond both ends."""
    radius = len(taps) // 2
    rows, steps, *channels = series.shape
    padded = np.zeros((rows, steps + 2 * radius, *channels), series.dtype)
    padded[:, radius : radius + steps] = series
    steps_at_once = max(1, BLOCK * steps // series.size)
    for start in range(0, steps, steps_at_once):
        stop = min(start + steps_at_once, steps)
        block = series[:, start:stop]
        block *= taps[radius]
        pair = np.empty_like(block)
        for early in range(radius):  # the steps equally far before and after share a tap
            late = 2 * radius - early
            before = padded[:, start + early : stop + early]
            after = padded[:, start + late : stop + late]
            np.add(before, after, out=pair)
            pair *= taps[early]
            block += pair
