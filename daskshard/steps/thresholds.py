"""Steps that hold each value against given thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Sparse,
    Unmasked,
    unmasked,
    values_of,
    with_values,
    with_zeros,
)
from daskshard.core.declarations import Number, Numbers, declaration, tag
from daskshard.errors import UsageError
from daskshard.steps.base import Earlier, ValueStep, no_way_back
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named
from daskshard.steps.values import cast


@declaration
class Threshold(ValueStep):
    """Set the values below a minimum, or above a maximum, to 0, and count them.

    The dtype stays, and so does a missing value.

    Parameters
    ----------
    minimum, maximum
        The least and the greatest value that stays. The sign counts: -500 is below 400.

    Examples
    --------
    >>> from collections import Counter
    >>> Threshold("a", minimum=400).apply({"a": np.array([-500, 399, 400])}, Counter())
    {'a': array([  0,   0, 400])}
    """

    _: KW_ONLY
    minimum: Number | None = None
    maximum: Number | None = None
    type: Literal["threshold"] = tag("threshold")
    format_version = 2
    keeps_units = True
    rescales = False

    def __post_init__(self) -> None:
        if self.minimum is None and self.maximum is None:
            raise UsageError(f"Give a `minimum` or a `maximum` for {self.field!r}.")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise UsageError("The minimum can't be above the maximum.")

    def operand(self, batch: Batch, changed: Changed | None = None) -> Unmasked:
        # Integers needn't become floats, since the filler of a missing one is 0 already.
        return unmasked(column_named(batch, self.field))

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        values = self.numbers(column)
        outside = np.zeros(values.shape, bool)
        for bound, beyond in ((self.minimum, np.less), (self.maximum, np.greater)):
            if bound is not None:
                outside |= beyond(values, _beside(self.field, values, [bound]))
        outside &= values != 0
        count(changed, Change(ChangeKind.ZEROED, self.field), outside)
        return with_values(column, np.where(outside, values.dtype.type(0), values))

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, values)  # zeroed values stay so


@declaration
class Digitize(ValueStep):
    """Replace each value by the level of its interval, as float32. NaN stays.

    Parameters
    ----------
    thresholds
        The edges between the intervals, in rising order. A value on an edge takes the higher level.
    levels
        The value for each interval, so one more than the thresholds. By default 0, 1, 2, ...

    Examples
    --------
    >>> Digitize("a", [400, 1000]).apply({"a": np.array([399, 400, 5000])}, {})
    {'a': array([0., 1., 2.], dtype=float32)}
    """

    thresholds: Annotated[Numbers, pydantic.Field(min_length=1)]
    levels: Numbers | None = None
    type: Literal["digitize"] = tag("digitize")
    format_version = 2

    def __post_init__(self) -> None:
        if list(self.thresholds) != sorted(self.thresholds):
            raise UsageError(f"Give thresholds in rising order, not {list(self.thresholds)}.")
        if self.levels is not None and len(self.levels) != len(self.thresholds) + 1:
            raise UsageError(
                f"Give one more level than thresholds, not {len(self.levels)} for "
                f"{len(self.thresholds)}."
            )

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        thresholds = _beside(self.field, values_of(column), self.thresholds)
        given = np.array(self.levels or range(len(thresholds) + 1), np.float64)
        levels = cast(f"the levels for {self.field}", given, "float32")
        if isinstance(column, Sparse) and levels[thresholds.searchsorted(0, "right")]:
            column = with_zeros(column)
        values = values_of(column)
        result = levels.take(thresholds.searchsorted(values, "right"))
        result[values != values] = np.nan
        return with_values(column, result)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        raise no_way_back(name, "digitize kept only each value's level")


def _beside(name: str, values: Array, bounds: Sequence[float]) -> Array:
    """Return bounds rounded as floats were, so that a stored 0.1 equals a given 0.1."""
    exact = np.array(bounds, np.float64)
    if values.dtype.kind in "iu" and np.abs(exact).max() >= 2**53:
        raise UsageError(
            f"A threshold of 2^53 or more would be rounded, but the integers of {name!r} are "
            "exact. Compare them in a Compute step."
        )
    with np.errstate(over="ignore"):
        return exact.astype(values.dtype) if values.dtype.kind == "f" else exact
