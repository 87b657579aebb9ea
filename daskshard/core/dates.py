"""Dates that users write as text, as counts in a field's own unit and calendar."""

from __future__ import annotations

import datetime
import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from daskshard.core.units import CALENDAR_EPOCH, calendar_of, counts_dates
from daskshard.errors import UsageError

DATE = re.compile(
    r"""
    (?P<year>\d{4}) (?: -(?P<month>\d\d?) (?: -(?P<day>\d\d?)
        (?: [T\ ] (?P<hour>\d\d?) (?: :(?P<minute>\d\d) (?: :(?P<second>\d\d(?:\.\d{1,18})?) )? )?
            (?: \ ? (?: Z | (?P<sign>[-+]) (?P<zone_hour>\d\d) (?: :?(?P<zone_minute>\d\d) )? ) )?
        )?
    )? )?
    """,
    re.VERBOSE | re.ASCII,
)
"""ISO 8601, from a year alone down to parts of a second. Any day may exist in some calendar."""

_DAY = 86_400
_SECONDS_IN: dict[str, Fraction | int] = {"W": 7 * _DAY, "D": _DAY, "h": 3600, "m": 60, "s": 1}
_SECONDS_IN |= {f"{prefix}s": Fraction(1, 1000**n) for n, prefix in enumerate("munpfa", 1)}


class Period(NamedTuple):
    """The instant that a text names, and the end of the year, month or day that it spells.

    For a text with a time of day, the two are equal.
    """

    start: Fraction
    end: Fraction


def date_as_text(value: object) -> object:
    """Spell a date of Python's, pandas' or cftime's. Any other value stays."""
    return value.isoformat() if hasattr(value, "isoformat") else value


def holds_dates(unit: str | None) -> bool:
    """Tell whether a field of this unit counts dates, in any calendar."""
    return counts_dates(unit) or calendar_of(unit) is not None


def is_finer_than_days(unit: str) -> bool:
    return not unit.endswith(("Y]", "M]")) and seconds_in(unit) < _DAY


def looks_like_a_date(count: object, unit: str) -> bool:
    """Tell whether a count of a unit of dates may have been meant as one, like 2016 or 20160131."""
    if not isinstance(count, (int, float)):
        return False
    plausible_days = 10**4 <= count < 10**5 and not is_finer_than_days(unit)
    return 1000 <= count < 10**8 and not plausible_days


def seconds_in(unit: str) -> Fraction:
    """Return the length of one count of a unit of dates."""
    if calendar_of(unit):
        return Fraction(1, 10**6)
    name, multiple = np.datetime_data(np.dtype(unit))
    if name not in _SECONDS_IN:
        raise UsageError(f"A date can't be compared with {unit}. Give a number in that unit.")
    return Fraction(multiple * _SECONDS_IN[name])


def period_of(text: str, unit: str) -> Period:
    """Return a date in counts of a unit of dates. One without an offset is in UTC."""
    parts, calendar = DATE.fullmatch(text), calendar_of(unit)
    if parts is None:
        raise UsageError(
            f"{text!r:.80} isn't a date. Write it like 2016-01-31 or 2016-01-31T12:00."
        )
    year, month, day = (int(parts[name] or 1) for name in ("year", "month", "day"))
    try:
        start = end = _midnight(year, month, day, calendar) + _time_of_day(parts)
    except ValueError:
        raise UsageError(
            f"There is no {text} in the {calendar or 'standard'} calendar. Give a date that it has."
        ) from None
    if not parts["month"]:
        end = _midnight(year + 1, 1, 1, calendar)
    elif not parts["day"]:
        end = _midnight(year + month // 12, month % 12 + 1, 1, calendar)
    elif not parts["hour"]:
        end = start + _DAY
    return Period(start / seconds_in(unit), end / seconds_in(unit))


def _midnight(year: int, month: int, day: int, calendar: str | None) -> Fraction:
    """Return the seconds from the start of 1970 to that of a day."""
    if calendar is None:
        date = np.datetime64(f"{year:04}-{month:02}-{day:02}")
        return Fraction(int(date.astype(np.int64)) * _DAY)
    import cftime

    start = cftime.datetime(year, month, day, calendar=calendar)
    return Fraction(int(cftime.date2num(start, CALENDAR_EPOCH, calendar)), 10**6)


def _time_of_day(parts: re.Match[str]) -> Fraction:
    hour, minute = int(parts["hour"] or 0), int(parts["minute"] or 0)
    second = Fraction(parts["second"] or 0)
    datetime.time(hour, minute, int(second))  # which checks them
    offset = 60 * int(parts["zone_hour"] or 0) + int(parts["zone_minute"] or 0)
    return 60 * (60 * hour + minute + (offset if parts["sign"] == "-" else -offset)) + second
