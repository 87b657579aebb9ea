"""Steps that scale a field by its statistics. Those leave out missing and infinite values."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Sparse, Unmasked, with_values, with_zeros
from daskshard.core.blocks import blocks_of, repeated
from daskshard.core.declarations import Numbers, Percent, declaration, tag
from daskshard.core.statistics import Moments, Sketches
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import InvertibleStep
from daskshard.steps.changes import Changed
from daskshard.steps.fitting import Aggregation, Estimates
from daskshard.steps.measure import (
    Percentiles,
    PerChannel,
    Positive,
    Spread,
    Warnings,
    counts_of,
    for_stored_values,
    moments_of,
    percentile_of,
    sketches_of,
    warn_of,
    warn_of_empty,
)
from daskshard.steps.places import Axes, PlacewiseValueStep
from daskshard.steps.values import cast

_UNSCALED = "so it isn't scaled"


class Scaling(PlacewiseValueStep, InvertibleStep):
    """``(x - offset) / divisor``, where each is one number, or one for each place."""

    result_dtype: ClassVar[str] = "float32"

    @property
    @abstractmethod
    def terms(self) -> tuple[Any, Any]:
        """The offset and the divisor, once it is fitted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [getattr(self, name) is not None for name in self.fitted_options]
        if any(given) and not all(given):
            raise UsageError(f"Give {self.type} both of its fitted values, or neither.")

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        offset, divisor = (self.laid_out(term, column) for term in self.terms)
        if shifts := offset.any():
            column = with_zeros(column)
        values, divisor = self.numbers(column), for_stored_values(column, divisor)
        result = np.empty(values.shape, self.result_dtype)
        blocks = blocks_of(values)
        offsets = repeated(offset, blocks[0]) if shifts else offset
        if isinstance(column, Sparse):  # then the divisors are laid out like all stored values
            divisors = blocks_of(np.broadcast_to(divisor, values.shape))
        else:
            divisors = [repeated(divisor, blocks[0])] * len(blocks)
        for block, own, scaled in zip(blocks, divisors, blocks_of(result), strict=True):
            exact = block.astype(np.float64)
            if shifts:
                exact -= offsets[: len(block)]
            exact /= own[: len(block)]
            with np.errstate(over="ignore"):
                scaled[...] = exact
            if np.isinf(scaled).any():
                cast(self.field, exact, self.result_dtype)  # refuses a value that was finite
        return with_values(column, result)

    def undo(self, values: Array) -> Array:
        rows = np.atleast_2d(values)
        offset, divisor = (self.laid_out(term, rows) for term in self.terms)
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

    def _warnings(self, counts: Array, spread: Array, if_constant: str) -> Warnings:
        constant = (counts != 0) & (spread == 0)
        of_empty = warn_of_empty(self.field, counts, _UNSCALED)
        return of_empty + warn_of(self.field, constant, if_constant)


@declaration
class Standardize(Scaling):
    """Bring a field to mean 0 and standard deviation 1 (of the population), as float32.

    Missing values stay out of the statistics, and are NaN in the result.

    Parameters
    ----------
    per_channel
        Fit each channel, which is a place along the last axis, separately.
    axis
        Fit each place along this axis, or these axes, separately. Axis 0 is the rows, and -1
        means the same as `per_channel`.
    mask
        A field that is True for real values and False for padding. Padding is left out of the
        statistics, and becomes 0.
    mean, std
        The fitted values. `std` is 1 for a constant.

    Examples
    --------
    >>> Standardize("a", mean=2, std=4).apply({"a": np.array([0, 6])}, {})
    {'a': array([-0.5,  1. ], dtype=float32)}
    """

    _: KW_ONLY
    per_channel: bool = False
    axis: Axes | None = None
    mask: str | None = None
    mean: PerChannel | None = None
    std: Spread | None = None
    type: Literal["standardize"] = tag("standardize")
    fitted_options = ("mean", "std")

    @property
    def terms(self) -> tuple[Any, Any]:
        return self.mean, self.std

    @property
    def aggregation(self) -> Aggregation:
        return self.by_place(moments_of, self._finalize)

    def _finalize(self, moments: Moments) -> Estimates:
        std = self._checked(np.sqrt(moments.variance))
        return Estimates(
            values={"mean": moments.mean, "std": _or_one(std)},
            statistics={"count": moments.count, "mean": moments.mean, "std": std},
            warnings=self._warnings(moments.count, std, "is constant, so it standardizes to 0"),
        )


@declaration
class ScaleMinMax(Scaling):
    """Bring the training rows' extremes to 0 and 1, as float32. Other rows may lie outside.

    Parameters
    ----------
    per_channel
        Fit each channel, which is a place along the last axis, separately.
    axis
        Fit each place along this axis, or these axes, separately. Axis 0 is the rows, and -1
        means the same as `per_channel`.
    mask
        A field that is True for real values and False for padding. Padding is left out of the
        statistics, and becomes 0.
    minimum, maximum
        The fitted values. Where they are equal, the field is only shifted.

    Examples
    --------
    >>> ScaleMinMax("a", minimum=2, maximum=6).apply({"a": np.array([2, 3, 6])}, {})
    {'a': array([0.  , 0.25, 1.  ], dtype=float32)}
    """

    _: KW_ONLY
    per_channel: bool = False
    axis: Axes | None = None
    mask: str | None = None
    minimum: PerChannel | None = None
    maximum: PerChannel | None = None
    type: Literal["scale_min_max"] = tag("scale_min_max")
    fitted_options = ("minimum", "maximum")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fitted and (self._span < 0).any():
            raise UsageError("The minimum can't be above the maximum.")

    @property
    def _span(self) -> Array:
        return np.asarray(np.array(self.maximum) - np.array(self.minimum))

    @property
    def terms(self) -> tuple[Any, Any]:
        return self.minimum, _or_one(self._span)

    @property
    def aggregation(self) -> Aggregation:
        return self.by_place(moments_of, self._finalize)

    def _finalize(self, moments: Moments) -> Estimates:
        # Adding 0.0 turns -0.0 into 0.0: which of the two is the extreme depends on the order.
        low = np.where(moments.count, moments.minimum, 0) + 0.0
        high = np.where(moments.count, moments.maximum, 0) + 0.0
        with np.errstate(over="ignore"):
            span = self._checked(high - low)
        return Estimates(
            values={"minimum": low, "maximum": high},
            statistics={"count": moments.count, "minimum": low, "maximum": high},
            warnings=self._warnings(moments.count, span, "is constant, so it scales to 0"),
        )


@declaration
class ScaleRobust(Scaling):
    """Subtract the median, and divide by the distance between two percentiles, as float32.

    Parameters
    ----------
    percentiles
        The lower and the upper percentile. By default, the quartiles.
    per_channel
        Fit each channel, which is a place along the last axis, separately.
    axis
        Fit each place along this axis, or these axes, separately. Axis 0 is the rows, and -1
        means the same as `per_channel`.
    mask
        A field that is True for real values and False for padding. Padding is left out of the
        statistics, and becomes 0.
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
    axis: Axes | None = None
    mask: str | None = None
    median: PerChannel | None = None
    spread: Spread | None = None
    type: Literal["scale_robust"] = tag("scale_robust")
    fitted_options = ("median", "spread")
    percentile_options = ("percentiles",)

    @property
    def terms(self) -> tuple[Any, Any]:
        return self.median, self.spread

    @property
    def aggregation(self) -> Aggregation:
        return self.by_place(sketches_of, self._finalize)

    def _finalize(self, sketches: Sketches) -> Estimates:
        median, middle = percentile_of(sketches, 50)
        low, lower = percentile_of(sketches, self.percentiles[0])
        high, upper = percentile_of(sketches, self.percentiles[1])
        with np.errstate(over="ignore"):
            spread = self._checked(high - low)
        counts = counts_of(sketches)
        if_constant = "is constant between its percentiles, so it is only shifted"
        return Estimates(
            values={"median": median, "spread": _or_one(spread)},
            statistics={"count": counts, "lower": lower, "median": middle, "upper": upper},
            warnings=self._warnings(counts, spread, if_constant),
        )


@declaration
class ScaleByMaximum(Scaling):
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
    fitted_options = ("maximum",)
    result_dtype = "float64"

    @property
    def terms(self) -> tuple[Any, Any]:
        return 0.0, self.maximum

    @property
    def aggregation(self) -> Aggregation:
        return Aggregation(moments_of, self._finalize)

    def _finalize(self, moments: Moments) -> Estimates:
        high = float(moments.maximum) + 0.0 if moments.count else 0.0
        return Estimates(
            values={"maximum": high if high > 0 else 1.0},
            statistics={"count": moments.count, "maximum": high},
            warnings=warn_of(self.field, high <= 0, f"has no value above 0, {_UNSCALED}"),
        )


@declaration
class ScaleByPercentile(Scaling):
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
    fitted_options = ("scale",)
    percentile_options = ("percentile",)
    result_dtype = "float64"

    def __post_init__(self) -> None:
        if 0 in (self.scale or ()):
            raise UsageError("A scale can't be 0.")

    @property
    def terms(self) -> tuple[Any, Any]:
        return 0.0, self.scale

    @property
    def aggregation(self) -> Aggregation:
        return Aggregation(sketches_of, self._finalize, per_channel=True)

    def measured(self, batch: Batch) -> Column:
        column = self.operand(batch)
        return with_values(column, np.abs(self.numbers(column), dtype=np.float64))

    def _finalize(self, sketches: Sketches) -> Estimates:
        scale, with_errors = percentile_of(sketches, self.percentile)
        problem = f"is 0 at percentile {self.percentile:g}, so its scale is 1"
        return Estimates(
            values={"scale": _or_one(scale)},
            statistics={"scale": with_errors},
            warnings=warn_of(self.field, scale == 0, problem),
        )


def _or_one(divisor: Array) -> Array:
    return np.where(divisor == 0, 1.0, divisor)
