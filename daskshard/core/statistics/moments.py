"""Count, mean, variance and extremes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.blocks import blocks_of, repeated
from daskshard.core.statistics.summary import Summary


@dataclass(frozen=True, eq=False)
class Moments(Summary):
    """Moments of finite values along their first axis, in float64.

    `m2` is the sum of squared distances from the mean. A sum of the values' squares would
    lose the variance of values far from zero.
    """

    count: Array
    mean: Array
    m2: Array
    minimum: Array
    maximum: Array

    @classmethod
    def of(cls, values: Array) -> Moments:
        """Return the moments of the finite ones among some values."""
        blocks, count = blocks_of(values), np.full(values.shape[1:], len(values))
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = _least(blocks), _greatest(blocks)
            terms: Iterable[Array] = blocks
            if not (complete := bool(np.isfinite(low).all() and np.isfinite(high).all())):
                count = _sum(map(np.isfinite, blocks)).astype(np.int64)
                low = _least(_finite_or(np.inf, block) for block in blocks)
                high = _greatest(_finite_or(-np.inf, block) for block in blocks)
                terms = (_finite_or(0, block) for block in blocks)
            # A sum can round a constant's mean away from it, which would invent a spread.
            mean = np.where(low == high, low, _sum(terms) / np.maximum(count, 1))
            return cls(count, mean, _sum(_squared_distances(blocks, mean, complete)), low, high)

    @classmethod
    def of_zeros(cls, count: int) -> Moments:
        """Return the moments of so many zeros, such as those that a sparse column leaves out."""
        zero = np.zeros(())
        return cls(np.array(count), zero, zero, zero, zero) if count else cls.of(np.zeros(0))

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both, by the pairwise update of Chan, Golub and LeVeque."""
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = other.mean - self.mean
            return Moments(
                count,
                self.mean + gap * share,
                self.m2 + other.m2 + gap * (gap * (self.count * share)),
                np.minimum(self.minimum, other.minimum),
                np.maximum(self.maximum, other.maximum),
            )

    @property
    def variance(self) -> Array:
        """The population's variance; 0 where there is no value."""
        return np.asarray(self.m2 / np.maximum(self.count, 1))


def _lanes(combine: np.ufunc, blocks: Iterable[Array], dtype: type | None = None) -> Array:
    """Combine blocks place by place into one, in float64.

    That is far quicker than a reduction along the first axis of short rows, and rounds less.
    """
    rest = iter(blocks)
    lanes = np.array(next(rest), dtype, order="C")
    for block in rest:
        own = lanes[: len(block)]
        combine(own, block, out=own)
    return lanes.astype(np.float64, copy=False)


def _sum(blocks: Iterable[Array]) -> Array:
    return np.asarray(_lanes(np.add, blocks, np.float64).sum(0))


def _least(blocks: Iterable[Array]) -> Array:
    return np.asarray(_lanes(np.minimum, blocks).min(0, initial=np.inf))


def _greatest(blocks: Iterable[Array]) -> Array:
    return np.asarray(_lanes(np.maximum, blocks).max(0, initial=-np.inf))


def _finite_or(filler: float, block: Array) -> Array:
    return np.where(np.isfinite(block), block, filler)


def _squared_distances(blocks: list[Array], mean: Array, complete: bool) -> Iterator[Array]:
    """Yield each block's squared distances from the mean. A value that isn't finite has none."""
    means = repeated(mean, blocks[0])
    for block in blocks:
        distances = block.astype(np.float64)
        distances -= means[: len(block)]
        if not complete:
            distances[~np.isfinite(block)] = 0
        yield np.square(distances, out=distances)
