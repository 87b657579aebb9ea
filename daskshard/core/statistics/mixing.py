"""The distribution of two sets of values together, once their samples are gone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.statistics.profile import HISTOGRAM_BINS, SAMPLE, Distribution

_POINTS = 1001  # that stand in for a sample


def mixed(one: Distribution, other: Distribution) -> Distribution:
    """Return the distribution of both. Counts and extremes are exact, and the rest interpolated."""
    count, missing = one.count + other.count, one.missing + other.missing
    parts = [part for part in (one, other) if part.count]
    if len(parts) < 2:
        filled = parts[0] if parts else one
        return replace(filled, missing=missing, zeros=one.zeros + other.zeros)
    ends = [end for part in parts for end in (part.minimum, part.maximum) if end is not None]
    low, high = min(ends), max(ends)
    shares = sum(_histogram(part, low, high) * (part.count / count) for part in parts)
    histogram = np.diff(np.rint(np.cumsum(shares) * min(count, SAMPLE)), prepend=0)
    return Distribution(
        count,
        missing,
        one.zeros + other.zeros,
        low,
        high,
        tuple(map(int, histogram)),
        tuple(_quantiles(parts).tolist()),
    )


def _histogram(part: Distribution, low: float, high: float) -> Array:
    """Return the share of a part's values in each of the bins from `low` to `high`."""
    # Halved, so that a span near the largest float doesn't overflow.
    ends = (np.array([part.minimum, part.maximum]) / 2 - low / 2) / (high / 2 - low / 2 or 1.0)
    below = np.cumsum([0, *part.histogram]) / sum(part.histogram)
    if ends[0] == ends[1]:
        return np.asarray(np.histogram(ends[:1], HISTOGRAM_BINS, (0, 1))[0])
    edges = np.linspace(0, 1, HISTOGRAM_BINS + 1)
    return np.diff(np.interp(edges, np.linspace(ends[0], ends[1], len(below)), below))


def _quantiles(parts: list[Distribution]) -> Array:
    levels, fine = np.linspace(0, 1, len(parts[0].quantiles)), np.linspace(0, 1, _POINTS)
    points = np.concatenate([np.interp(fine, levels, np.divide(p.quantiles, 2)) for p in parts])
    weights = np.repeat([float(part.count) for part in parts], _POINTS)
    order = points.argsort(kind="stable")
    below = weights[order].cumsum() - weights[order] / 2
    shares = (below - below[0]) / (below[-1] - below[0])
    return np.asarray(np.interp(levels, shares, points[order]) * 2)
