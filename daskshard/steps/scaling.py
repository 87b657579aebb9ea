"""Steps that scale a field by its statistics. Those leave out missing and infinite values."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Sparse, with_values, with_zeros
from daskshard.core.declarations import Numbers, Percent, declaration, tag
from daskshard.core.statistics import Moments, Sketch
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Changed, Fit, FittedStep, ValueStep
from daskshard.steps.measure import (
    Percentiles,
    PerChannel,
    Positive,
    Spread,
    channel_count,
    empty_notes,
    for_channels,
    moments_of,
    notes,
    percentile_of,
    plain,
    sketches_of,
)
from daskshard.steps.values import cast

_UNSCALED = "so it isn't scaled"


class _Scaling(ValueStep, FittedStep):
    """``(x - offset) / divisor``, where each is one number, or one for each channel."""

    result: ClassVar[str] = "float32"

    @property
    @abstractmethod
    def terms(self) -> tuple[Any, Any]:
        """The offset and the divisor; None before they are fitted."""

    def __post_init__(self) -> None:
        if self.result == "float32" and sum(term is None for term in self.terms) == 1:
            raise UsageError(f"Give {self.type} both of its fitted values, or neither.")

    @property
    def fitted(self) -> bool:
        return self.terms[1] is not None

    def transform(self, column: Column, changed: Changed) -> Column:
        channels = channel_count(column)
        offset, divisor = (for_channels(self.field, term, channels) for term in self.terms)
        if offset.any():
            column = with_zeros(column)
        elif isinstance(column, Sparse) and divisor.size > 1:
            divisor = divisor[column.cells % np.array([channels])]
        values = self.numbers(column).astype(np.float64)
        if offset.any():
            values -= offset
        values /= divisor
        return with_values(column, cast(self.field, values, self.result))

    def undo(self, values: Array) -> Array:
        channels = values.shape[-1] if values.ndim else 1
        offset, divisor = (for_channels(self.field, term, channels) for term in self.terms)
        scaled = values * divisor
        restored = scaled + offset
        # What float32 can't tell from 0 is 0, which earlier steps may treat apart.
        restored[np.abs(restored) < np.abs(scaled) * 2.0**-23] = 0
        return restored.reshape(values.shape)

    def _checked(self, spread: Array) -> Array:
        if not np.isfinite(spread).all():
            raise DaskshardError(
                f"{self.field!r} is spread too widely for float64. Compress or clip it first."
            )
        return spread

    def _notes(self, counts: Any, spread: Array, problem: str) -> tuple[str, ...]:
        flat = np.not_equal(counts, 0) & (spread == 0)
        return empty_notes(self.field, counts, _UNSCALED) + notes(self.field, flat, problem)


@declaration
class Standardize(_Scaling):
    """Bring a field to mean 0 and standard deviation 1 (of the population), as float32.

    Missing values stay out of the statistics, and are NaN in the result.

    Parameters
    ----------
    per_channel
        Fit each place along the last axis apart.
    mean, std
        The fitted values. `std` is 1 for a constant.

    Examples
    --------
    >>> Standardize("a", mean=2, std=4).apply({"a": np.array([0, 6])}, {})
    {'a': array([-0.5,  1. ], dtype=float32)}
    """

    _: KW_ONLY
    per_channel: bool = False
    mean: PerChannel | None = None
    std: Spread | None = None
    type: Literal["standardize"] = tag("standardize")
    must_match = ("per_channel",)

    @property
    def terms(self) -> tuple[Any, Any]:
        return self.mean, self.std

    def summarize(self, batch: Batch) -> Moments:
        return moments_of(self.operand(batch), self.per_channel)

    def fit(self, summary: Moments) -> Fit:
        std, each = self._checked(np.sqrt(summary.variance)), self.per_channel
        step = replace(self, mean=plain(summary.mean, each), std=plain(_or_one(std), each))
        measured = {"count": summary.count, "mean": summary.mean, "std": std}
        statistics = {name: plain(values, each) for name, values in measured.items()}
        problem = "is constant, so it standardizes to 0"
        return Fit(step, statistics, self._notes(summary.count, std, problem))


@declaration
class ScaleMinMax(_Scaling):
    """Bring the training rows' extremes to 0 and 1, as float32. Other rows may lie outside.

    Parameters
    ----------
    per_channel
        Fit each place along the last axis apart.
    minimum, maximum
        The fitted values. Where they are equal, the field is only shifted.

    Examples
    --------
    >>> ScaleMinMax("a", minimum=2, maximum=6).apply({"a": np.array([2, 3, 6])}, {})
    {'a': array([0.  , 0.25, 1.  ], dtype=float32)}
    """

    _: KW_ONLY
    per_channel: bool = False
    minimum: PerChannel | None = None
    maximum: PerChannel | None = None
    type: Literal["scale_min_max"] = tag("scale_min_max")
    must_match = ("per_channel",)

    @property
    def terms(self) -> tuple[Any, Any]:
        if self.minimum is None or self.maximum is None:
            return self.minimum, self.maximum
        if np.any((span := np.subtract(self.maximum, self.minimum)) < 0):
            raise UsageError("The minimum can't be above the maximum.")
        return self.minimum, _or_one(span)

    def summarize(self, batch: Batch) -> Moments:
        return moments_of(self.operand(batch), self.per_channel)

    def fit(self, summary: Moments) -> Fit:
        low, high = (
            np.where(summary.count, x, 0) + 0.0 for x in (summary.minimum, summary.maximum)
        )
        with np.errstate(over="ignore"):
            span, each = self._checked(high - low), self.per_channel
        step = replace(self, minimum=plain(low, each), maximum=plain(high, each))
        statistics = {
            "count": plain(summary.count, each),
            "minimum": plain(low, each),
            "maximum": plain(high, each),
        }
        problem = "is constant, so it scales to 0"
        return Fit(step, statistics, self._notes(summary.count, span, problem))


@declaration
class ScaleRobust(_Scaling):
    """Subtract the median, and divide by the distance between two percentiles, as float32.

    Parameters
    ----------
    percentiles
        The quartiles, by default.
    per_channel
        Fit each place along the last axis apart.
    median, spread
        The fitted values. `spread` is 1 where the percentiles are equal.

    Examples
    --------
    >>> ScaleRobust("a", median=1, spread=2).apply({"a": np.array([1, 5])}, {})
    {'a': array([0., 2.], dtype=float32)}
    """

    percentiles: Percentiles = (25, 75)
    _: KW_ONLY
    per_channel: bool = False
    median: PerChannel | None = None
    spread: Spread | None = None
    type: Literal["scale_robust"] = tag("scale_robust")
    must_match = ("percentiles", "per_channel")

    @property
    def terms(self) -> tuple[Any, Any]:
        return self.median, self.spread

    def summarize(self, batch: Batch) -> tuple[Sketch, ...]:
        return sketches_of(self.field, self.operand(batch), self.per_channel)

    def fit(self, summary: tuple[Sketch, ...]) -> Fit:
        (median, middle), (low, lower), (high, upper) = (
            percentile_of(summary, percent) for percent in (50, *self.percentiles)
        )
        with np.errstate(over="ignore"):
            spread, each = self._checked(high - low), self.per_channel
        counts = [sketch.count for sketch in summary]
        step = replace(self, median=plain(median, each), spread=plain(_or_one(spread), each))
        measured = {"count": counts, "lower": lower, "median": middle, "upper": upper}
        statistics = {name: plain(values, each) for name, values in measured.items()}
        problem = "is constant between its percentiles, so it is only shifted"
        return Fit(step, statistics, self._notes(counts, spread, problem))


@declaration
class ScaleByMaximum(_Scaling):
    """Divide by the greatest value in the training rows, in float64. Zeros stay.

    Parameters
    ----------
    maximum
        The fitted divisor: 1 if no value is above 0.

    Examples
    --------
    >>> ScaleByMaximum("a", maximum=4).apply({"a": np.array([0, 1, 4])}, {})
    {'a': array([0.  , 0.25, 1.  ])}
    """

    _: KW_ONLY
    maximum: Positive | None = None
    type: Literal["scale_by_maximum"] = tag("scale_by_maximum")
    result = "float64"

    @property
    def terms(self) -> tuple[Any, Any]:
        return 0.0, self.maximum

    def summarize(self, batch: Batch) -> Moments:
        return moments_of(self.operand(batch), per_channel=False)

    def fit(self, summary: Moments) -> Fit:
        high = float(summary.maximum) + 0.0 if summary.count else 0.0
        statistics = {"count": int(summary.count), "maximum": high}
        warnings = notes(self.field, high <= 0, f"has no value above 0, {_UNSCALED}")
        return Fit(replace(self, maximum=high if high > 0 else 1.0), statistics, warnings)


@declaration
class ScaleByPercentile(_Scaling):
    """Divide each channel (the last axis) by a percentile of its magnitudes, or by 1 if that is 0.

    The result is float64.

    Parameters
    ----------
    percentile
        The percentile that becomes 1.
    scale
        The fitted divisors.

    Examples
    --------
    >>> ScaleByPercentile("a", scale=[2, 10]).apply({"a": np.array([[1, -5]])}, {})
    {'a': array([[ 0.5, -0.5]])}
    """

    percentile: Percent = 99
    _: KW_ONLY
    scale: Numbers | None = None
    type: Literal["scale_by_percentile"] = tag("scale_by_percentile")
    result = "float64"

    def __post_init__(self) -> None:
        if 0 in (self.scale or ()):
            raise UsageError("A scale can't be 0.")

    @property
    def terms(self) -> tuple[Any, Any]:
        return 0.0, self.scale

    def summarize(self, batch: Batch) -> tuple[Sketch, ...]:
        column = self.operand(batch)
        magnitudes = with_values(column, np.abs(self.numbers(column), dtype=np.float64))
        return sketches_of(self.field, magnitudes, per_channel=True)

    def fit(self, summary: tuple[Sketch, ...]) -> Fit:
        scale, bounds = percentile_of(summary, self.percentile)
        problem = f"is 0 at percentile {self.percentile:g}, so its scale is 1"
        step = replace(self, scale=tuple(_or_one(scale).tolist()))
        return Fit(step, {"scale": bounds}, notes(self.field, scale == 0, problem))


def _or_one(divisor: Array) -> Array:
    return np.where(divisor == 0, 1.0, divisor)
