"""Steps that replace missing and outlying values, and count them."""

from __future__ import annotations

from dataclasses import KW_ONLY, replace
from typing import Any, Literal

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Sparse, values_of, with_values, with_zeros
from daskshard.core.declarations import declaration, tag
from daskshard.core.statistics import Moments, Sketch
from daskshard.errors import UsageError
from daskshard.steps.base import (
    Changed,
    Fit,
    FittedStep,
    ValueStep,
    column_named,
    count,
    missing_values,
    with_filled,
)
from daskshard.steps.measure import (
    Percentiles,
    PerChannel,
    channel_count,
    empty_notes,
    for_channels,
    moments_of,
    notes,
    percentile_of,
    plain,
    sketches_of,
)
from daskshard.steps.values import cast, number_from

_LARGEST = float(np.finfo(np.float64).max)


@declaration
class Clip(ValueStep, FittedStep):
    """Bring outliers to two percentiles of the training rows, or to given bounds, and count them.

    Floats keep their dtype, and integers become float64. NaN stays.

    Parameters
    ----------
    percentiles
        Those that are fitted as the bounds.
    per_channel
        Fit each place along the last axis apart.
    minimum, maximum
        The bounds. If either is given, nothing is fitted.

    Examples
    --------
    >>> from collections import Counter
    >>> Clip("a", maximum=5).apply({"a": np.array([-9.0, 9.0])}, Counter())
    {'a': array([-9.,  5.])}
    """

    percentiles: Percentiles = (1, 99)
    _: KW_ONLY
    per_channel: bool = False
    minimum: PerChannel | None = None
    maximum: PerChannel | None = None
    type: Literal["clip"] = tag("clip")
    must_match = ("percentiles", "per_channel")

    def __post_init__(self) -> None:
        if np.any(np.greater(*self._bounds)):
            raise UsageError("The minimum can't be above the maximum.")

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return (
            -np.inf if self.minimum is None else self.minimum,
            np.inf if self.maximum is None else self.maximum,
        )

    @property
    def fitted(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    def summarize(self, batch: Batch) -> tuple[Sketch, ...]:
        return sketches_of(self.field, self.operand(batch), self.per_channel)

    def fit(self, summary: tuple[Sketch, ...]) -> Fit:
        (low, lower), (high, upper) = (percentile_of(summary, p) for p in self.percentiles)
        counts, each = np.array([sketch.count for sketch in summary]), self.per_channel
        low, high = np.where(counts, low, -_LARGEST), np.where(counts, high, _LARGEST)
        step = replace(self, minimum=plain(low, each), maximum=plain(high, each))
        measured = {"count": counts, "lower": lower, "upper": upper}
        statistics = {name: plain(values, each) for name, values in measured.items()}
        problem = "is constant between its percentiles, so it is clipped to one value"
        empty = empty_notes(self.field, counts, "so it isn't clipped")
        return Fit(step, statistics, empty + notes(self.field, low == high, problem))

    def transform(self, column: Column, changed: Changed) -> Column:
        dtype = values_of(column).dtype if values_of(column).dtype.kind == "f" else np.dtype(float)
        with np.errstate(over="ignore"):
            low, high = (
                for_channels(self.field, bound, channel_count(column)).astype(dtype)
                for bound in self._bounds
            )
        if (low > 0).any() or (high < 0).any():
            column = with_zeros(column)
        values = values_of(column).astype(dtype)
        for bound, beyond in ((low, np.less), (high, np.greater)):
            limits = _for_values(column, bound)
            outside = beyond(values, limits)
            count(changed, f"values of {self.field} clipped", outside)
            np.copyto(values, limits, where=outside)
        return with_values(column, values)


@declaration
class FillMissing(FittedStep):
    """Replace NaN and marked values, and count them. The marks go; a missing list stays empty.

    Parameters
    ----------
    value
        A number, one for each channel, or text: 0 or empty text by default. The field's dtype
        stays, and must hold it. With `statistic`, this is the fitted value.
    statistic
        Fill with the ``mean`` or ``median`` of the training rows. Integers become float64.
    per_channel
        Fit each place along the last axis apart.

    Examples
    --------
    >>> from collections import Counter
    >>> FillMissing("a", -1).apply({"a": np.array([np.nan, 2])}, Counter())
    {'a': array([-1.,  2.])}
    """

    value: bool | int | PerChannel | str | None = None
    _: KW_ONLY
    statistic: Literal["mean", "median"] | None = None
    per_channel: bool = False
    type: Literal["fill_missing"] = tag("fill_missing")
    must_match = ("statistic", "per_channel")
    keeps_units = True

    @property
    def fitted(self) -> bool:
        return self.statistic is None or self.value is not None

    def summarize(self, batch: Batch) -> Moments | tuple[Sketch, ...]:
        if self.statistic == "mean":
            return moments_of(self.operand(batch), self.per_channel)
        return sketches_of(self.field, self.operand(batch), self.per_channel)

    def fit(self, summary: Moments | tuple[Sketch, ...]) -> Fit:
        measured: dict[str, Any]
        if isinstance(summary, Moments):
            value, measured = summary.mean, {"count": summary.count, "mean": summary.mean}
        else:
            value, bounds = percentile_of(summary, 50)
            measured = {"count": [sketch.count for sketch in summary], "median": bounds}
        return Fit(
            replace(self, value=plain(value, self.per_channel)),
            {name: plain(values, self.per_channel) for name, values in measured.items()},
            empty_notes(self.field, measured["count"], "so it is filled with 0"),
        )

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        column, missing = column_named(batch, self.field), None
        if self.statistic:
            column = self.operand(batch, changed)
            if values_of(column).dtype.kind != "f":
                column = with_values(column, values_of(column).astype(np.float64))
        elif (missing := missing_values(batch, self.field)) is not None:
            column = with_zeros(column)
        values, filler = values_of(column), _for_values(column, self._filler(column))
        if missing is None:
            missing = values != values
        if missing.any():
            count(changed, f"missing values of {self.field} filled", missing)
            column = with_values(column, np.where(missing, filler, values))
        return with_filled(batch, self.field, column)

    def _filler(self, column: Column) -> Array:
        if values_of(column).dtype == object:
            if isinstance(self.value, (bool, tuple)):
                raise UsageError(
                    f"{self.field!r} is text, so give one text, in quotes, to fill it."
                )
            return np.array([b"" if self.value is None else str(self.value).encode()], object)
        dtype, value = self.numbers(column).dtype.name, number_from(self.field, self.value or 0)
        for_channels(self.field, value, channel_count(column))
        given = np.array(value).reshape(-1)
        if given.dtype == object or not np.isfinite(given).all():
            raise UsageError(f"{self.field!r} is {dtype}, so it can't be filled with {value}.")
        return cast(f"the filler for {self.field}", given, dtype)


def _for_values(column: Column, by_channel: Array) -> Array:
    """One number, or one for each channel, ready to broadcast against the stored values."""
    if isinstance(column, Sparse) and by_channel.size > 1:
        return np.asarray(by_channel[column.cells % np.array([by_channel.size])])
    return by_channel
