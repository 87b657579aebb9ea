"""A cheap look at a field's values, for the dashboard and the report."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Masked, unstored_zeros, values_of
from daskshard.core.missing import flatten_batch, with_nans
from daskshard.core.statistics.summary import Summary

SAMPLE = 4096
HISTOGRAM_BINS = 32
_BIN_EDGES = np.append(np.arange(HISTOGRAM_BINS) / HISTOGRAM_BINS, np.inf)
_BLOCK = 2**17  # values whose maximum is found while they are still in the cache


@dataclass(frozen=True)
class Distribution:
    """How a field's numbers are spread. Of a sparse field, all but `zeros` is about the rest.

    Attributes
    ----------
    count, missing, zeros
        Exact counts: finite values, NaN and infinite ones, and a sparse field's zeros.
    minimum, maximum
        The exact extremes of the finite values.
    histogram
        A sample's counts in equal bins between the extremes.
    quantiles
        That sample's percentiles 0, 5, ... 100.
    """

    count: int
    missing: int
    zeros: int
    minimum: float | None = None
    maximum: float | None = None
    histogram: tuple[int, ...] = ()
    quantiles: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Profile(Summary):
    """Exact counts and extremes, and a random sample of the finite values."""

    count: int
    missing: int
    zeros: int
    minimum: float
    maximum: float
    sample: Array

    @classmethod
    def of(cls, column: Column, share: float, seed: int) -> Profile:
        """Profile rows that are `share` of all, so that the merged sample has a bounded size."""
        values = values_of(column).reshape(-1)
        stored = values.size
        low, high = _extremes(values)
        if not math.isfinite(high - low):
            values = values[np.isfinite(values)]
            low, high = _extremes(values)
        size = min(values.size, math.ceil(SAMPLE * share))
        sample = values[_chosen(values.size, size, seed)].astype(np.float64)
        return cls(values.size, stored - values.size, unstored_zeros(column), low, high, sample)

    # Bytes pickle sooner than an array, which Dask would also send as a frame of its own.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"sample": self.sample.tobytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sample=np.frombuffer(state["sample"]))

    def merge(self, other: Profile) -> Profile:
        return Profile(
            self.count + other.count,
            self.missing + other.missing,
            self.zeros + other.zeros,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            np.concatenate([self.sample, other.sample]),
        )

    def distribution(self) -> Distribution:
        """Return the counts, with a histogram and quantiles in the place of the sample."""
        if not self.count:
            return Distribution(0, self.missing, self.zeros)
        # Halved, so that a span near the largest float doesn't overflow.
        span = self.maximum / 2 - self.minimum / 2 or 1.0
        ordered = np.sort(self.sample)
        places = (ordered / 2 - self.minimum / 2) / span
        # NumPy's `histogram` and `percentile` give the same, but take long for thousands of fields.
        starts = places.searchsorted(_BIN_EDGES)
        histogram, quantiles = starts[1:] - starts[:-1], ordered[_quantile_ranks(len(ordered))]
        return Distribution(
            self.count,
            self.missing,
            self.zeros,
            self.minimum + 0.0,
            self.maximum + 0.0,
            tuple(histogram.tolist()),
            tuple((quantiles + 0.0).tolist()),
        )


@functools.lru_cache(maxsize=8)  # the fields of a table all ask for the same
def _chosen(count: int, size: int, seed: int) -> Array:
    return np.random.default_rng(seed).choice(count, size, replace=False)


@functools.lru_cache(maxsize=8)
def _quantile_ranks(count: int) -> Array:
    return np.rint((count - 1) * (np.arange(0, 101, 5) / 100)).astype(np.intp)


def _extremes(values: Array) -> tuple[float, float]:
    if not values.size:
        return math.inf, -math.inf
    if values.size <= _BLOCK:
        return float(values.min()), float(values.max())
    blocks = (values[start : start + _BLOCK] for start in range(0, values.size, _BLOCK))
    lows, highs = zip(*((block.min(), block.max()) for block in blocks), strict=True)
    return float(np.min(lows)), float(np.max(highs))


def profile_input(batch: Batch, all_rows: int, seed: int) -> dict[str, Profile]:
    """Profile rows as they were read. A missing integer counts as missing, and not as its 0."""
    numbers = {
        name: with_nans(column)
        for name, column in batch.items()
        if isinstance(column, Masked) and values_of(column).dtype.kind in "biu"
    }
    return profile_fields(flatten_batch(batch) | numbers, all_rows, seed)


def profile_fields(batch: Batch, all_rows: int, seed: int) -> dict[str, Profile]:
    """Profile each field of real numbers, in a batch that is a part of `all_rows` rows."""
    return {
        name: Profile.of(column, len(column) / all_rows, seed)
        for name, column in batch.items()
        if values_of(column).dtype.kind in "biuf"
    }
