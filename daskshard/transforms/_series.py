"""Cutting and smoothing along time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array
from daskshard.transforms._base import (
    BLOCK,
    Arrays,
    FieldTransform,
    Generator,
    ValueTransform,
    unpadded,
)

_LEAST_TAP = 0.01
_WIDEST = 39  # a wider Gaussian has no tap above the least


@dataclass(frozen=True)
class RandomCut(FieldTransform):
    """Drop a random number of leading time steps, the same from every row. Lengths follow.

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
        self._check("limit", 0, whole=True)

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        values, name = self._read(batch)
        cut = min(int(np.random.default_rng(rng).integers(self.limit or 1)), values.shape[1])
        changed = {**batch, self.field: np.ascontiguousarray(values[:, cut:])}
        if name is not None:
            lengths = np.asarray(batch[name])
            changed[name] = np.maximum(lengths.astype(np.int64) - cut, 0).astype(lengths.dtype)
        return changed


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
        self._check("std", 0, _WIDEST)

    def _taps(self) -> Array:
        radius = int(4 * self.std + 0.5)
        bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (self.std or 1)) ** 2)
        kept: Array = bell[bell > _LEAST_TAP * bell.sum()]
        return kept / float(kept.sum())

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        taps = self._taps().astype(values.dtype)
        radius = len(taps) // 2
        for part in unpadded(values, lengths):
            rows, steps, *channels = part.shape
            padded = np.zeros((rows, steps + 2 * radius, *channels), part.dtype)
            padded[:, radius : radius + steps] = part
            stride = max(1, BLOCK * steps // part.size)
            for start in range(0, steps, stride):
                block, near = part[:, start : start + stride], padded[:, start:]
                count, pair = block.shape[1], np.empty_like(block)
                block *= taps[radius]
                for before in range(radius):
                    after = 2 * radius - before
                    np.add(near[:, before:][:, :count], near[:, after:][:, :count], out=pair)
                    pair *= taps[before]
                    block += pair
