"""The usual step between the values of a series, such as its times, and the steps that differ."""

from __future__ import annotations

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.units import calendar_of, counts_dates, time_dtype

_MONTH_DAYS = 365.2425 / 12
_MONTH_SLACK = 2.5  # days, by which any number of whole months differs from as many mean ones
_JITTER = 1e-3  # of a step, for times that were computed in floats
_MOST_SLACK = 0.25  # of a step, so that a missing one shows however coarse the numbers are


def evened(steps: Array, unit: str | None) -> Array:
    """Return steps as floats. Between dates, all of one number of days or months become equal."""
    steps = steps.astype(np.float64, copy=False)
    day, longest = _day(unit), np.abs(steps).max(initial=0)
    if day is None or longest < day * 23 / 24:
        return steps
    days = np.rint(steps / day) * day
    steps = np.where((days != 0) & (np.abs(steps - days) * 24 == day), days, steps)  # summer time
    if longest < (_MONTH_DAYS - _MONTH_SLACK) * day:
        return steps
    whole = np.rint(steps / (_MONTH_DAYS * day)) * (_MONTH_DAYS * day)
    return np.where((whole != 0) & (np.abs(steps - whole) <= _MONTH_SLACK * day), whole, steps)


def usual_step(steps: Array, rounding: float | None) -> float:
    """Return the step that most are like; among equals, the shortest. There must be one.

    `rounding` is how far rounding may have moved a step, or None for exact counts.
    """
    values, counts = np.unique(steps, return_counts=True)
    slack, totals = _slack(values, rounding), np.append(0, counts.cumsum())
    lows, highs = values.searchsorted(values - slack), values.searchsorted(values + slack, "right")
    alike = totals[highs] - totals[lows]
    best = values[alike == alike.max()][::-1]  # so that a step forwards beats the same backwards
    return float(best[np.abs(best).argmin()])


def are_usual(steps: Array, usual: float, rounding: float | None) -> Array:
    """Tell for each step whether it is the usual one, but for `rounding`."""
    return np.asarray(np.abs(steps - usual) <= _slack(np.array(usual), rounding))


def rounding_of(unit: str | None) -> float | None:
    """Return how far integers of a unit may be off: times by a stamp to the millisecond."""
    if (day := _day(unit)) is not None:
        return day / 86_400e3 / 2
    return None if time_dtype(unit) is None else 0.0


def _slack(steps: Array, rounding: float | None) -> Array:
    if rounding is None:
        return np.zeros_like(steps)
    lengths = np.abs(steps)
    return np.asarray(np.minimum(2 * rounding + _JITTER * lengths, _MOST_SLACK * lengths))


def _day(unit: str | None) -> float | None:
    """Return a day in the unit of some dates. Dates that count months or years have none."""
    if calendar_of(unit):
        return 86_400e6
    if not counts_dates(unit):
        return None
    tick, count = np.datetime_data(str(unit))
    if tick in ("Y", "M", "generic", "ps", "fs", "as"):  # the finest can't count to a month
        return None
    return float(np.timedelta64(1, "D") / np.ones((), f"timedelta64[{count}{tick}]"))
