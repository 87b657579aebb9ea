"""Steps that replace missing and outlying values, and count them."""

from __future__ import annotations

import contextlib
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Unmasked,
    unmasked,
    values_of,
    with_values,
    with_zeros,
)
from daskshard.core.declarations import declaration, tag
from daskshard.core.missing import missing_values
from daskshard.core.statistics import Moments, Sketches
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named, with_filled
from daskshard.steps.fitting import Aggregation, Estimates
from daskshard.steps.measure import (
    Filler,
    Percentiles,
    PerChannel,
    counts_of,
    for_stored_values,
    moments_of,
    percentile_of,
    sketches_of,
    warn_of,
    warn_of_empty,
)
from daskshard.steps.places import Axes, PlacewiseStep, PlacewiseValueStep, with_padding
from daskshard.steps.values import cast, number_from

_LARGEST = float(np.finfo(np.float64).max)
_ZERO_FILLED = "so it is filled with 0"


@declaration
class Clip(PlacewiseValueStep):
    """Bring outliers to two percentiles of the training rows, or to given bounds, and count them.

    Floats keep their dtype, and integers become float64. NaN stays.

    Parameters
    ----------
    percentiles
        The lower and the upper percentile, which become the bounds.
    per_channel
        Fit each channel, which is a place along the last axis, separately.
    axis
        Fit each place along this axis, or these axes, separately. Axis 0 is the rows, and -1
        means the same as `per_channel`.
    mask
        A field that is True for real values and False for padding. Padding is left out of the
        statistics, and becomes 0.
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
    axis: Axes | None = None
    mask: str | None = None
    minimum: PerChannel | None = None
    maximum: PerChannel | None = None
    type: Literal["clip"] = tag("clip")
    fitted_options = ("minimum", "maximum")
    percentile_options = ("percentiles",)
    rescales = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.any(np.greater(*self._bounds)):
            raise UsageError("The minimum can't be above the maximum.")

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return (
            -np.inf if self.minimum is None else self.minimum,
            np.inf if self.maximum is None else self.maximum,
        )

    @property
    def aggregation(self) -> Aggregation:
        return self.by_place(sketches_of, self._finalize)

    def _finalize(self, sketches: Sketches) -> Estimates:
        low, lower = percentile_of(sketches, self.percentiles[0])
        high, upper = percentile_of(sketches, self.percentiles[1])
        counts = counts_of(sketches)
        low, high = np.where(counts, low, -_LARGEST), np.where(counts, high, _LARGEST)
        of_empty = warn_of_empty(self.field, counts, "so it isn't clipped")
        if_constant = "is constant between its percentiles, so it is clipped to one value"
        return Estimates(
            values={"minimum": low, "maximum": high},
            statistics={"count": counts, "lower": lower, "upper": upper},
            warnings=of_empty + warn_of(self.field, low == high, if_constant),
        )

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        dtype = values_of(column).dtype if values_of(column).dtype.kind == "f" else np.dtype(float)
        with np.errstate(over="ignore"):
            low, high = (self.laid_out(bound, column).astype(dtype) for bound in self._bounds)
        if (low > 0).any() or (high < 0).any():
            column = with_zeros(column)
        values = values_of(column).astype(dtype)
        for bound, beyond in ((low, np.less), (high, np.greater)):
            limits = for_stored_values(column, bound)
            outside = beyond(values, limits)
            count(changed, Change(ChangeKind.CLIPPED, self.field), outside)
            np.copyto(values, limits, where=outside)
        return with_values(column, values)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, values)  # clipped values stay so


@declaration
class FillMissing(PlacewiseStep):
    """Replace missing values, and count them.

    The field then has no missing values, so ``<name>_missing`` isn't written for it. Only a missing
    list of a ragged field stays missing, and empty.

    Parameters
    ----------
    value
        A number, one for each place, or text: 0 or empty text by default. The field's dtype
        stays, and must hold it. With `statistic`, this is the fitted value.
    statistic
        Fill with the ``mean`` or ``median`` of the training rows. Integers become float64.
    per_channel
        Fit each channel, which is a place along the last axis, separately.
    axis
        Fit each place along this axis, or these axes, separately. Axis 0 is the rows, and -1
        means the same as `per_channel`.
    mask
        A field that is True for real values and False for padding. Padding is left out of the
        statistics, and becomes 0.

    Examples
    --------
    >>> from collections import Counter
    >>> FillMissing("a", -1).apply({"a": np.array([np.nan, 2])}, Counter())
    {'a': array([-1.,  2.])}
    """

    value: Filler | None = None
    _: KW_ONLY
    statistic: Literal["mean", "median"] | None = None
    per_channel: bool = False
    axis: Axes | None = None
    mask: str | None = None
    type: Literal["fill_missing"] = tag("fill_missing")
    fitted_options = ("value",)
    rescales = False
    keeps_units = True

    @property
    def fitted(self) -> bool:
        return self.statistic is None or self.value is not None

    @property
    def aggregation(self) -> Aggregation:
        if self.statistic == "mean":
            return self.by_place(moments_of, self._finalize_mean)
        return self.by_place(sketches_of, self._finalize_median)

    def _finalize_mean(self, moments: Moments) -> Estimates:
        return Estimates(
            values={"value": moments.mean},
            statistics={"count": moments.count, "mean": moments.mean},
            warnings=warn_of_empty(self.field, moments.count, _ZERO_FILLED),
        )

    def _finalize_median(self, sketches: Sketches) -> Estimates:
        median, with_errors = percentile_of(sketches, 50)
        counts = counts_of(sketches)
        return Estimates(
            values={"value": median},
            statistics={"count": counts, "median": with_errors},
            warnings=warn_of_empty(self.field, counts, _ZERO_FILLED),
        )

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        data, missing = self._data_and_missing(batch, changed)
        if (real := self.real_places(batch)) is not None:
            data, missing = with_padding(data, real), missing & real
        filler = for_stored_values(data, self._filler(data))
        if missing.any():
            count(changed, Change(ChangeKind.FILLED, self.field), missing)
            data = with_values(data, np.where(missing, filler, values_of(data)))
        return with_filled(batch, self.field, data)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, values)  # filled values stay so

    def _data_and_missing(self, batch: Batch, changed: Changed) -> tuple[Unmasked, Array]:
        """Return the field in the dtype of the result, and which stored values are missing."""
        column = column_named(batch, self.field)
        if self.statistic:
            data = self.operand(batch, changed)
            if values_of(data).dtype.kind != "f":
                data = with_values(data, values_of(data).astype(np.float64))
        elif (missing := missing_values(column)) is not None:
            return with_zeros(column), missing
        else:
            data = unmasked(column) if self.mask is None else with_zeros(column)
        values = values_of(data)
        return data, values != values

    def _filler(self, column: Column) -> Array:
        """Return the value, or the one for each place, in the column's dtype."""
        if values_of(column).dtype == object:
            self.laid_out(0, column)  # only checks the axes
            if isinstance(self.value, (bool, tuple)):
                raise UsageError(
                    f"{self.field!r} is text, so give one text, in quotes, to fill it."
                )
            return np.array([b"" if self.value is None else str(self.value).encode()], object)
        dtype = self.numbers(column).dtype.name
        value = number_from(self.field, self.value or 0)
        given = np.array(value).reshape(self.laid_out(value, column).shape)  # floats would round
        if given.dtype != object and np.isfinite(given).all():
            with contextlib.suppress(DaskshardError):
                return cast(self.field, given, dtype)
        raise UsageError(
            f"{self.field!r} is {dtype}, so it can't be filled with {value}. Give a finite value "
            "of that type, or cast the field first."
        )
