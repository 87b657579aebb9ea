"""Random changes to values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.calls import checking_calls
from daskshard.transforms._base import Generator, ValueTransform, blocks, numbered_parts, unpadded
from daskshard.transforms._numbers import finite_number, whole_number
from daskshard.transforms._streams import RowStream, StepGenerator


def _to_polar(radius: Array, angle: Array, std: float) -> None:
    """Turn 32 random bits each, as float32, into the radius and angle of two Gaussian numbers."""
    # The Box-Muller transform runs in NumPy's SIMD loops, which its own sampler can't. Rounded to
    # float32, 32 random bits keep their precision near 0, so the tails reach 6.7 deviations.
    radius += np.float32(0.5)  # becomes std * sqrt(-2 log u), for a uniform u above 0
    radius *= np.float32(2.0**-32)
    np.log(radius, out=radius)
    radius *= np.float32(-2)
    np.sqrt(radius, out=radius)
    radius *= np.float32(std)
    angle *= np.float32(math.tau * 2.0**-32)


def _add_noise(block: Array, std: float, rng: Generator) -> None:
    """Add Gaussian noise to a flat array, in place."""
    if block.dtype != np.float32:
        block += rng.normal(0, std, len(block))
        return
    pairs = (len(block) + 1) // 2
    bits = rng.integers(0, 2**64, pairs, np.uint64).view(np.uint32)
    radius, angle = bits.astype(np.float32).reshape(2, pairs)
    _to_polar(radius, angle, std)
    wave = bits.view(np.float32)[:pairs]  # the bits are used up, so their memory is free
    for function, half in (np.cos, block[:pairs]), (np.sin, block[pairs:]):
        function(angle, out=wave)
        wave *= radius
        half += wave[: len(half)]


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any], std: float, rng: Generator) -> Array:
    noise = np.zeros(shape, dtype)
    for block in blocks(noise):
        _add_noise(block, std, rng)
    return noise


def _noise_of_rows(shape: tuple[int, ...], stream: RowStream, row: int) -> Array:
    """Return standard Gaussian float32 for the rows from `row` on, each from its own bits."""
    rows, size = shape[0], math.prod(shape[1:])
    pairs = (size + 1) // 2
    bits = stream.bits(row, rows, pairs).view(np.uint32).reshape(rows, 2, pairs)
    radius, angle = bits[:, 0].astype(np.float32), bits[:, 1].astype(np.float32)
    _to_polar(radius, angle, 1)
    noise = np.concatenate([np.cos(angle) * radius, np.sin(angle) * radius], axis=1)
    return noise[:, :size].reshape(shape)


@dataclass(frozen=True)
class _Noise(ValueTransform):
    """A transform that draws Gaussian numbers with a standard deviation of `std`."""

    std: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("std", finite_number, 0)

    def _change_windows(self, values: Array, lengths: Array, rng: Generator) -> None:
        if not isinstance(rng, StepGenerator) or self._links_rows(values):
            super()._change_windows(values, lengths, rng)
            return
        # Each by itself, since the padding beyond its longest step depends on the rank's others.
        for row, longest in enumerate(lengths.max(axis=1).tolist()):
            if longest:
                window = values[row : row + 1, :, :longest].copy()
                self._change(window, None, rng.from_row(row))
                values[row : row + 1, :, :longest] = window

    def _links_rows(self, values: Array) -> bool:
        """Tell whether a row's noise depends on that of the row before."""
        return False

    def _source(self, values: Array, rng: Generator) -> Callable[[int, tuple[int, ...]], Array]:
        """Return a function that gives noise of a shape, for the rows from a number on."""
        if not isinstance(rng, StepGenerator):
            return lambda row, shape: _noise(shape, values.dtype, self.std, rng)
        stream = rng.for_rows()
        return lambda row, shape: np.multiply(
            _noise_of_rows(shape, stream, row), self.std, dtype=values.dtype
        )


@checking_calls
@dataclass(frozen=True)
class GaussianNoise(_Noise):
    """Add white noise: an independent Gaussian number for every value.

    Parameters
    ----------
    field
        The field to change.
    std, mean
        The noise's standard deviation and mean.

    Examples
    --------
    >>> noisy = GaussianNoise("x", 80)({"x": np.zeros(100_000)}, np.random.default_rng(0))
    >>> round(float(noisy["x"].std()))
    80
    """

    mean: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("mean", finite_number)

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        if isinstance(rng, StepGenerator):
            noise = self._source(values, rng)
            for row, part in numbered_parts(values, lengths):
                part += noise(row, part.shape)
                if self.mean:
                    part += self.mean
            return
        for block in blocks(values, lengths):
            _add_noise(block, self.std, rng)
            if self.mean:
                block += self.mean


@checking_calls
@dataclass(frozen=True)
class RandomGain(_Noise):
    """Mix each row's channels by a matrix of its own: the identity plus Gaussian noise.

    Parameters
    ----------
    field
        Series of shape (rows, time, ..., channels), or (rows, time) for one channel.
    std
        The standard deviation of each of the matrix's entries.

    Examples
    --------
    >>> x = RandomGain("x", 0.1)({"x": np.ones((1, 2, 3))})["x"]
    >>> np.allclose(x[0, 0], x[0, 1])
    True
    """

    _needs_time = True

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        channels = values.shape[-1] if values.ndim > 2 else 1
        if lengths is None and values[0].size < channels**2:
            lengths = np.full(len(values), values.shape[1])  # one large matrix at a time
        noise = self._source(values, rng)
        for row, part in numbered_parts(values, lengths):
            series = part.reshape(len(part), -1, channels)
            series += series @ noise(row, (len(part), channels, channels))


@checking_calls
@dataclass(frozen=True)
class RandomOffset(_Noise):
    """Add one Gaussian number to each channel of each row, the same at every time step.

    Parameters
    ----------
    field
        Series of shape (rows, time, ...).
    std
        The offsets' standard deviation.

    Examples
    --------
    >>> x = RandomOffset("x", 0.2)({"x": np.zeros((1, 2, 3))})["x"]
    >>> np.array_equal(x[0, 0], x[0, 1])
    True
    """

    _needs_time = True

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        noise = self._source(values, rng)
        for row, part in numbered_parts(values, lengths):
            part += noise(row, (len(part), 1, *part.shape[2:]))


@checking_calls
@dataclass(frozen=True)
class RandomWalk(_Noise):
    """Add a drift: the running sum of Gaussian steps.

    Parameters
    ----------
    field
        Series of shape (rows, time, ...).
    std
        The standard deviation of one step.
    axis
        The batch's axis to walk along; 1 is time.

    Examples
    --------
    >>> x = RandomWalk("x", 1)({"x": np.zeros((5000, 100))}, np.random.default_rng(0))["x"]
    >>> round(float(x[:, -1].std()))
    10
    """

    axis: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("axis", whole_number)

    def _links_rows(self, values: Array) -> bool:
        return self.axis % values.ndim == 0

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        if not -values.ndim <= self.axis < values.ndim:
            raise self._error(f"finds no axis {self.axis} in {self.field!r}, {values.shape}.")
        if not self._links_rows(values):
            noise = self._source(values, rng)
            for row, part in numbered_parts(values, lengths):
                steps = noise(row, part.shape)
                part += np.cumsum(steps, self.axis, out=steps)
        else:  # from row to row, so the walk can't be made a few rows at a time
            walk = _noise(values.shape, values.dtype, self.std, rng).cumsum(0)
            for part, drift in zip(unpadded(values, lengths), unpadded(walk, lengths), strict=True):
                part += drift
