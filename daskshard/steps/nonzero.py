"""Scaling for fields that are mostly zero."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, replace
from typing import Any, Literal

import numpy as np

from daskshard.core.batch import Array, Batch, Column, with_values
from daskshard.core.declarations import Number, Percent, declaration, tag
from daskshard.core.statistics import Estimate, Moments, Sketch
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Changed, Fit, FittedStep, Step, ValueStep, column_named
from daskshard.steps.measure import Positive

_BLOCK = 2**15  # values at a time, so that a chain of NumPy calls stays in the cache
_ONE = Estimate(1.0, 0.0)


@declaration
class ScaleNonzero(ValueStep, FittedStep):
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

    Examples
    --------
    >>> step = ScaleNonzero("image", positive_percentile=99)
    """

    _: KW_ONLY
    positive_percentile: Percent = 99.7
    negative_percentile: Percent = 99.7
    measure_only: bool = False
    mean: Number | None = None
    std: Positive | None = None
    positive: Positive | None = None
    negative: Positive | None = None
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

    def summarize(self, batch: Batch) -> tuple[Moments, Sketch]:
        values = self.numbers(self.operand(batch)).reshape(-1)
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

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        if self.measure_only:
            self.numbers(column_named(batch, self.field))
            return batch
        return super().apply(batch, changed)

    def transform(self, column: Column, changed: Changed) -> Column:
        assert self.mean is not None
        assert self.std is not None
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

    def undo(self, values: Array) -> Array:
        z = values * np.where(values > 0, np.array(self.positive), np.array(self.negative))
        return np.where(values == 0, 0.0, z * self.std + self.mean)
