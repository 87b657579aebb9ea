"""Gaussian numbers that any task can work out for its own rows alone.

Each row has a SplitMix64 stream, which starts at a hash of the seed and the row's number. The bits
become Gaussian through a table of quantiles. That takes only sums and products, which every
processor rounds alike, unlike NumPy's `log` and `cos`. Datasets depend on every constant here.
"""

from __future__ import annotations

import functools
import hashlib
import math
from statistics import NormalDist

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.permutation import mixed

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_OCTAVES, _BIN_BITS = 53, 8  # 256 lines to an octave are within 1e-6 of the true quantile
_BIN_SHIFT = 52 - _BIN_BITS  # leaves a float64's exponent, and its leading bits
_FIRST_BIN = int(np.float64(0.5).view(np.int64)) >> _BIN_SHIFT


def streams(rows: Array, *seed: object) -> Array:
    """Return the start of the stream of each row, by the rows' numbers."""
    digest = hashlib.blake2b(":".join(map(str, seed)).encode(), digest_size=8).digest()
    return mixed(advanced(np.frombuffer(digest, "<u8"), rows))


def advanced(starts: Array, draws: Array) -> Array:
    """Return where streams are after so many draws."""
    return starts + draws.astype(np.uint64) * _STRIDE


def gaussians(starts: Array, shape: tuple[int, ...]) -> Array:
    """Return standard Gaussian float64 of a shape from each stream, with the streams first."""
    bits = mixed(advanced(starts[:, None], np.arange(math.prod(shape))))
    uniform = (bits.view(np.int64) >> 11) + 0.5  # its sign chooses the side, its size the tail
    tail = np.abs(uniform)
    bins = (tail.view(np.int64) >> _BIN_SHIFT) - _FIRST_BIN
    slopes, intercepts = _lines()
    tail *= slopes.take(bins)
    tail += intercepts.take(bins)
    return np.copysign(tail, uniform, out=tail).reshape(len(starts), *shape)


@functools.cache
def _lines() -> tuple[Array, Array]:
    """Return each bin's line from a tail's probability, times 2^53, to the quantile there."""
    bins = np.arange((_OCTAVES << _BIN_BITS) + 1, dtype=np.int64) + _FIRST_BIN
    edges = (bins << _BIN_SHIFT).view(np.float64)
    exact = -np.array(list(map(NormalDist().inv_cdf, (edges / 2**53).tolist())))
    quantiles = np.rint(exact * 2**24) / 2**24  # without the bits that depend on the C library
    slopes = np.diff(quantiles) / np.diff(edges)
    return slopes, quantiles[:-1] - slopes * edges[:-1]
