"""Steps that scale a field by its statistics."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.batch import Array, Batch, Column, Sparse, with_values, with_zeros
from daskshard.declarations import Number, Numbers, Percent, declaration, tag
from daskshard.errors import DaskshardError, UsageError
from daskshard.statistics import Estimate, Moments, Sketch
from daskshard.steps.base import Changed, Fit, FittedStep, Step, missing_rows

_Positive = Annotated[Number, pydantic.Field(gt=0)]
_BLOCK = 2**15  # values at a time, so that a chain of NumPy calls stays in the cache


@declaration
class Standardize(FittedStep):
    """Bring a field to mean 0 and standard deviation 1 (of the population), as float32.

    Missing values stay out of the statistics, and are NaN in the result.
    """

    _: KW_ONLY
    mean: Number | None = None
    std: _Positive | None = None
    type: Literal["standardize"] = tag("standardize")

    @property
    def fitted(self) -> bool:
        return self.mean is not None and self.std is not None

    def summarize(self, column: Column, missing: Array | None) -> Moments:
        present = with_zeros(column if missing is None else column[~missing])
        return Moments.of(self.numbers(present).reshape(-1))

    def fit(self, summary: Moments) -> Fit:
        mean, std = float(summary.mean), math.sqrt(summary.variance)
        if not math.isfinite(std):
            raise DaskshardError(f"{self.field!r} is too large to square. Scale it down first.")
        statistics = {"count": int(summary.count), "mean": mean, "std": std}
        notes = [f"{self.field!r} is constant, so it standardizes to 0."] * (not std)
        return Fit(replace(self, mean=mean, std=std or 1.0), statistics, tuple(notes))

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        result = super().apply(batch, changed)
        column, missing = result[self.field], missing_rows(batch, self.field)
        if missing is not None and isinstance(column, np.ndarray):
            column[missing] = np.nan
        return result

    def transform(self, column: Column, changed: Changed) -> Column:
        column = with_zeros(column)
        values = self.numbers(column).astype(np.float64)
        return with_values(column, ((values - self.mean) / self.std).astype(np.float32))


@declaration
class ScaleNonzero(FittedStep):
    """Standardize the non-zero values, and bring a percentile of each side to 1. Zeros stay.

    With ``z = (x - mean) / std``, a non-zero `x` becomes ``z / positive`` or ``z / negative``,
    clipped to the extremes of `z` and 0.

    Parameters
    ----------
    positive_percentile, negative_percentile
        The percentiles of the positive `z`, and of the magnitudes of the negative, that are fitted
        as `positive` and `negative`.
    measure_only
        Put the statistics in the manifest, and leave the values as they are.
    mean, std, positive, negative, minimum, maximum
        The fitted values. `std` is ``sqrt(variance + 1e-10)``.
    """

    _: KW_ONLY
    positive_percentile: Percent = 99.7
    negative_percentile: Percent = 99.7
    measure_only: bool = False
    mean: Number | None = None
    std: _Positive | None = None
    positive: _Positive | None = None
    negative: _Positive | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    type: Literal["scale_nonzero"] = tag("scale_nonzero")

    def __post_init__(self) -> None:
        values = (self.mean, self.std, self.positive, self.negative, self.minimum, self.maximum)
        if 0 < values.count(None) < len(values):
            raise UsageError("Give all of mean, std, positive, negative, minimum and maximum.")

    @property
    def fitted(self) -> bool:
        return self.mean is not None

    def summarize(self, column: Column, missing: Array | None) -> tuple[Moments, Sketch]:
        values = self.numbers(column).reshape(-1)
        if not values.all():
            values = values[values != 0]
        return Moments.of(values), Sketch.of(values)

    def fit(self, summary: tuple[Moments, Sketch]) -> Fit:
        moments, sketch = summary
        mean, std = float(moments.mean), math.sqrt(moments.variance + 1e-10)
        if not math.isfinite(std):
            raise DaskshardError(f"{self.field!r} is too large to square. Scale it down first.")

        def side(values: Sketch, centre: float, percent: float) -> Estimate:
            found = values.percentile(percent, above=centre)
            return Estimate((found.value - centre) / std, found.error / std) if found else _ONE

        positive = side(sketch, mean, self.positive_percentile)
        negative = side(sketch.negated(), -mean, self.negative_percentile)
        step = replace(
            self,
            mean=mean,
            std=std,
            positive=positive.value,
            negative=negative.value,
            minimum=min((float(moments.minimum) - mean) / std, 0.0),
            maximum=max((float(moments.maximum) - mean) / std, 0.0),
        )
        statistics = {"count": int(moments.count), "mean": mean, "std": std}
        bounds = {"positive": positive._asdict(), "negative": negative._asdict()}
        what = "has one non-zero value only" if moments.count else "is all zero"
        notes = [f"{self.field!r} {what}."] * (not moments.m2)
        return Fit(step, statistics | bounds, tuple(notes))

    def adopt(self, other: Any) -> Step:
        step: Step = replace(other, measure_only=self.measure_only)
        return step

    def transform(self, column: Column, changed: Changed) -> Column:
        if self.measure_only:
            return column
        values = self.numbers(column)
        flat, result = values.reshape(-1), np.empty(values.size)
        factors = np.array([self.negative, self.positive])
        for start in range(0, values.size, _BLOCK):
            block, z = flat[start : start + _BLOCK], result[start : start + _BLOCK]
            np.subtract(block, self.mean, out=z, dtype=np.float64)
            z /= self.std
            z /= factors.take((z > 0).view(np.uint8))
            np.clip(z, self.minimum, self.maximum, out=z)
            if not block.all():
                z[block == 0] = 0
        return with_values(column, result.reshape(values.shape))


_ONE = Estimate(1.0, 0.0)


@declaration
class ScaleByPercentile(FittedStep):
    """Divide each channel (the last axis) by a percentile of its magnitudes, or by 1 if that is 0.

    Parameters
    ----------
    percentile
        The percentile that becomes 1.
    scale
        The fitted divisors.
    """

    percentile: Percent = 99
    _: KW_ONLY
    scale: Numbers | None = None
    type: Literal["scale_by_percentile"] = tag("scale_by_percentile")

    def __post_init__(self) -> None:
        if 0 in (self.scale or ()):
            raise UsageError("A scale can't be 0.")

    @property
    def fitted(self) -> bool:
        return self.scale is not None

    def summarize(self, column: Column, missing: Array | None) -> tuple[Sketch, ...]:
        values = self.numbers(with_zeros(column if missing is None else column[~missing]))
        channels = values.reshape(-1, _channels(values)).T
        return tuple(Sketch.of(np.abs(channel, dtype=np.float64)) for channel in channels)

    def fit(self, summary: tuple[Sketch, ...]) -> Fit:
        found = [sketch.percentile(self.percentile) or Estimate(0.0, 0.0) for sketch in summary]
        notes = tuple(
            f"Percentile {self.percentile:g} of {self.field!r}[{channel}] is 0, so its scale is 1."
            for channel, estimate in enumerate(found)
            if not estimate.value
        )
        step = replace(self, scale=tuple(estimate.value or 1.0 for estimate in found))
        return Fit(step, {"scale": [estimate._asdict() for estimate in found]}, notes)

    def transform(self, column: Column, changed: Changed) -> Column:
        scale = np.array(self.scale)
        if isinstance(column, Sparse) and len(scale) > 1:
            column = with_zeros(column)
        values = self.numbers(column)
        if len(scale) not in (1, _channels(values)):
            raise UsageError(
                f"{self.field!r} has {_channels(values)} channels, and {len(scale)} scales were "
                "given. Give one for each."
            )
        return with_values(column, values.astype(np.float64) / scale)


def _channels(values: Array) -> int:
    return values.shape[-1] if values.ndim > 1 else 1
