"""Whether two of a manifest's distributions lie far apart, and not by chance.

Each test asks for two things: a difference as large as a wrong unit makes, and rows enough that two
samples of one distribution would hardly ever show it. The second rests on ranks alone, by Fisher's
exact test, so heavy tails can't mislead it. The values of one row may move together, so a sample
counts as no larger than its rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.statistics.profile import Distribution

FACTOR = 8.0  # between typical magnitudes
WIDTHS = 1.5  # of the central 90%, beyond its ends: 6.6 standard deviations of a Gaussian
_CHANCE = 1e-4
_MOST_ROWS = 1000  # the quantiles come from a sample, and tell no more than this many rows would
_KNOWN_TAIL = 10  # rows, below which a sample's extremes say little of what lies beyond
_PEAKS = 50  # between the greatest magnitudes of two samples of one size that are mostly zero
_SURE_ROWS, _BEYOND_BULK = 100, 4.0
_RARE = 0.25  # the most of the old values that may lie where half of the new ones do


class Sample(NamedTuple):
    """A field's distribution, with quantiles, in a split of so many rows."""

    distribution: Distribution
    rows: int

    @property
    def size(self) -> int:
        """How many independent values it is sure to have."""
        return min(self.rows, self.distribution.count)

    @property
    def points(self) -> Array:
        """The quantiles, with the exact extremes at their ends."""
        own = self.distribution
        return np.array([own.minimum, *own.quantiles[1:-1], own.maximum], np.float64)

    @property
    def central(self) -> tuple[float, float]:
        """The range of the central 90% of the values, or of all if those are equal."""
        lowest, low, *_, high, highest = self.points.tolist()
        return (low, high) if low < high else (lowest, highest)

    @property
    def peak(self) -> float:
        return float(np.abs(self.points).max())

    @property
    def is_mostly_zero(self) -> bool:
        return int(np.count_nonzero(self.points[1:-1])) <= 2


class Sizes(NamedTuple):
    """The magnitudes of a field's non-zero values: their median, and the ends of their bulk."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Sizes | None:
        """Return None where too few rows, or too many zeros, leave them in doubt."""
        sure = [one.points[1:-1] for one in samples if one.size >= _SURE_ROWS]
        magnitudes = np.abs(np.concatenate([np.zeros(0), *sure]))
        if 2 * np.count_nonzero(magnitudes) <= magnitudes.size:
            return None
        return cls(*np.percentile(magnitudes[magnitudes > 0], [5, 50, 100]).tolist())

    def are_far_from(self, size: float) -> bool:
        """Tell whether one file's median magnitude lies where hardly any file's could."""
        smaller = size < min(self.low / _BEYOND_BULK, self.median / FACTOR)
        return smaller or size > max(self.high * _BEYOND_BULK, self.median * FACTOR)


def factor_between(old: Sample, new: Sample) -> float | None:
    """Return how many times as large the new non-zero values are, if that is far from 1."""
    if not (old.peak and new.peak):
        return None
    if old.is_mostly_zero or new.is_mostly_zero:  # then the quantiles tell nothing of the rest
        both = old.is_mostly_zero and new.is_mostly_zero
        return new.peak / old.peak if both and _peaks_differ(old, new) else None
    (theirs, their_size), (ours, our_size) = _magnitudes(old), _magnitudes(new)
    factor = float(np.median(ours)) / float(np.median(theirs))
    if 1 / FACTOR < factor < FACTOR:
        return None
    if factor < 1:
        theirs, ours = 1 / theirs[::-1], 1 / ours[::-1]
    # Where zeros hide the least magnitude, nothing is known to lie beyond it.
    has_edge = factor > 1 or old.points[0] > 0 or old.points[-1] < 0
    beyond = float(np.median(ours) / theirs[-1]) if has_edge else 1.0
    return factor if _lies_above(theirs, their_size, ours, our_size, beyond) else None


def offset_between(old: Sample, new: Sample) -> float | None:
    """Return how far the median has moved, if it lies far outside the old values' bulk."""
    if bool(old.distribution.zeros) != bool(new.distribution.zeros):
        return None  # only one of them leaves its zeros out
    offset = float(np.median(new.points)) - float(np.median(old.points))
    low, high = old.central
    width = high - low or max(abs(high), 1.0)
    theirs, ours, edge = old.points, new.points, high
    if offset < 0:
        theirs, ours, edge = -theirs[::-1], -ours[::-1], -low
    middle = float(np.median(ours))
    if not middle > edge + WIDTHS * width:
        return None
    beyond = (middle - theirs[-1]) / (theirs[-1] - theirs[0] or width)
    return offset if _lies_above(theirs, old.size, ours, new.size, 1 + beyond) else None


def far_share(old: Sample, new: Sample) -> float:
    """Return the share of new values far beyond every old one, or 0 if chance may explain them.

    The histogram shows a share too small for the quantiles, such as one channel's among many.
    """
    (low, *_, high), (first, *_, last) = old.points.tolist(), new.points.tolist()
    counts = np.array(new.distribution.histogram)
    if low == high or not math.isfinite(last - first) or not counts.any():
        return 0.0
    edges = np.linspace(first, last, len(counts) + 1)
    widths = np.maximum(edges[:-1] - high, low - edges[1:]) / (high - low)
    far = (widths > FACTOR / 2) & (counts > 0)
    share = float(counts[far].sum() / counts.sum())
    rows = min(int(counts[far].sum()), math.floor(share * new.size))  # the fewest that hold them
    if rows < 2:
        return 0.0
    chance = _fisher(0, old.size, rows, new.size)
    return share if _is_unlikely(chance, float(widths[far].min()), old.size) else 0.0


def is_larger_share(old_hits: int, old_size: int, new_hits: int, new_size: int) -> bool:
    """Tell whether chance can hardly explain so many hits among the new rows."""
    old, new = (min(1, _MOST_ROWS / max(size, 1)) for size in (old_size, new_size))
    counts = math.ceil(old_hits * old), math.ceil(old_size * old)
    return _fisher(*counts, math.floor(new_hits * new), math.ceil(new_size * new)) < _CHANCE


def _peaks_differ(old: Sample, new: Sample) -> bool:
    """Compare the greatest magnitudes, if neither is a lone outlier. More rows reach further."""
    beside_zero = (
        sum(h) - max(h) for h in (old.distribution.histogram, new.distribution.histogram)
    )
    if min(old.size, new.size, *beside_zero) < 4:
        return False
    fewer, more = sorted([old, new], key=lambda sample: sample.size)
    ratio = more.peak / fewer.peak
    return not 1 / _PEAKS <= ratio <= _PEAKS * (more.size / fewer.size) ** 0.5


def _magnitudes(sample: Sample) -> tuple[Array, int]:
    """Return the rising magnitudes of the points that aren't zero, and the rows behind them."""
    points = sample.points
    kept = np.sort(np.abs(points[points != 0]))
    return kept, max(1, sample.size * len(kept) // len(points))


def _lies_above(old: Array, old_size: int, new: Array, new_size: int, beyond: float) -> bool:
    """Tell whether the upper half of some rising quantiles lies where the old ones are rare."""
    old_size, new_size = min(old_size, _MOST_ROWS), min(new_size, _MOST_ROWS)
    # Between two quantiles anything may lie, so each share errs on the side of no difference.
    old_shares = np.minimum((len(old) - old.searchsorted(new)) / max(len(old) - 1, 1), 1)
    middle = len(new) // 2
    if old_shares[middle] > _RARE:
        return False
    chance = min(
        _fisher(
            math.ceil(old_shares[place] * old_size),
            old_size,
            max(1, math.floor((1 - place / max(len(new) - 1, 1)) * new_size)),
            new_size,
        )
        for place in range(middle + 1)
    )
    return _is_unlikely(chance, beyond, old_size)


def _is_unlikely(chance: float, beyond: float, old_size: int) -> bool:
    """Tell whether a chance by ranks is too small, for values `beyond` times the old extreme.

    Ranks can't tell much from a row or two. So such values count as that many times less likely, as
    they are under a tail as heavy as Cauchy's.
    """
    return chance / (max(beyond, 1) if old_size >= _KNOWN_TAIL else 1) < _CHANCE


def _fisher(old_hits: int, old_size: int, new_hits: int, new_size: int) -> float:
    """Return the chance that so many of all hits, or more, fall to the new rows."""
    hits = old_hits + new_hits
    ways = _log_choose(old_size + new_size, hits)
    return sum(
        math.exp(_log_choose(new_size, own) + _log_choose(old_size, hits - own) - ways)
        for own in range(new_hits, min(hits, new_size) + 1)
    )


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
