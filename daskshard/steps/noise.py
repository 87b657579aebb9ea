"""Noise that is written into the records."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Ragged, Unmasked, with_values, with_zeros
from daskshard.core.declarations import Number, declaration, tag
from daskshard.core.gaussian import advanced, gaussians, streams
from daskshard.core.schema import Schema
from daskshard.errors import UsageError
from daskshard.steps.base import Earlier, Step, ValueStep
from daskshard.steps.changes import Changed
from daskshard.steps.values import cast

_BLOCK = 2**14  # values at a time, so that a chain of NumPy calls stays in the cache
_LONGEST_CHAIN = 32  # blocks


@declaration
class GaussianNoise(ValueStep):
    """Add Gaussian noise to every value, zeros too, once and for all.

    A row's noise follows from the seed, the field's name and the row's number in the input, so it
    is the same on any cluster, and with any split or shuffle. Floats keep their dtype, and
    integers become float64. NaN stays.

    Parameters
    ----------
    std, mean
        The noise's standard deviation and mean.
    correlation
        The correlation of the noise at neighbouring places along `axis`. At a distance of n places,
        the correlation is the n-th power of this number.
    axis
        The axis to work along. It can't be 0, the rows, or a ragged axis.
    seed
        Another seed gives other noise. The job's own seed has no effect on the noise.

    Examples
    --------
    >>> step = GaussianNoise("a", 80).for_rows(np.arange(1000))
    >>> round(float(step.apply({"a": np.zeros((1000, 100))}, {})["a"].std()))
    80
    """

    std: Annotated[Number, pydantic.Field(ge=0)]
    _: KW_ONLY
    mean: Number = 0.0
    correlation: Annotated[float, pydantic.Field(ge=-1, le=1)] = 0.0
    axis: int = 1
    seed: Annotated[int, pydantic.Field(ge=0)] = 0
    type: Literal["gaussian_noise"] = tag("gaussian_noise")
    format_version = 2
    incidental_options = ("seed",)
    rescales = False

    @property
    def is_random(self) -> bool:
        return self.std > 0

    def for_rows(self, numbers: Array) -> GaussianNoise:
        step = copy.copy(self)  # the numbers are no option, so that no job or manifest has them
        object.__setattr__(step, "_rows", numbers)
        return step

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        column = with_zeros(column)
        values, axis = self.numbers(column), 0
        if self.correlation:
            axis = self.axis_of(column, self.axis, ragged=False) - isinstance(column, Ragged)
        dtype = values.dtype if values.dtype.kind == "f" else np.dtype(np.float64)
        if not self.is_random:
            return with_values(column, cast(self.field, values + np.full(1, self.mean), dtype.name))
        result = np.empty(values.shape, dtype)
        starts, shape = self._streams(column), values.shape[1:]
        # A chain along a long axis takes a call for each place, so it needs many rows at a time.
        chain = min(values.shape[axis], _LONGEST_CHAIN) if axis else 1
        count = max(1, _BLOCK * chain // max(1, math.prod(shape)))
        for first in range(0, len(values), count):
            own = slice(first, first + count)
            noise = gaussians(starts[own], shape)
            if axis:
                _correlate(np.moveaxis(noise, axis, 0), self.correlation)
            noise *= self.std
            noise += self.mean
            noise += values[own]
            result[own] = cast(self.field, noise, dtype.name)
        return with_values(column, result)

    def _streams(self, column: Array | Ragged) -> Array:
        """Return the stream of each row, or of each item of ragged rows."""
        rows = vars(self).get("_rows", np.arange(0))
        if len(rows) != len(column):
            raise UsageError(f"{self.type} needs the rows' numbers. Give them to `for_rows`.")
        starts = streams(rows, self.seed, self.field)
        if not isinstance(column, Ragged):
            return starts
        places = np.arange(len(column.values)) - np.repeat(column.offsets[:-1], column.lengths)
        draws = places * math.prod(column.values.shape[1:])
        return advanced(np.repeat(starts, column.lengths), draws)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, values)  # the noise stays in

    def draws_like(self, others: Sequence[Step]) -> bool:
        """Tell whether one of some steps draws the very numbers that it does."""
        alike = (step for step in others if isinstance(step, GaussianNoise) and step.is_random)
        return self.is_random and (self.field, self.seed) in ((s.field, s.seed) for s in alike)

    def doubts(self, fields: Schema, later: Sequence[Step]) -> list[str]:
        if self.draws_like(later):
            return [
                f"Two {self.type} steps of {self.field!r} have the seed {self.seed}, so they draw "
                "the same numbers. For independent noise, give one another seed."
            ]
        return []


def noisy_fields(steps: Iterable[Step]) -> list[str]:
    """Return the fields that steps add noise to, by the names that they have there."""
    names = (name for step in steps if step.is_random for name in step.writes or ())
    return list(dict.fromkeys(names))


def _correlate(noise: Array, correlation: float) -> None:
    """Make independent standard noise a Markov chain along its first axis, in place."""
    noise[1:] *= math.sqrt(1 - correlation * correlation)
    for place in range(1, len(noise)):
        noise[place] += correlation * noise[place - 1]
