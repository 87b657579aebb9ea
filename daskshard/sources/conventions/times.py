"""Times like `days since 1850-01-01`, as whole numbers that compare across files."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.units import MICROSECONDS, NANOSECONDS, calendar_unit
from daskshard.errors import DaskshardError

_TICK = datetime.timedelta(microseconds=1)
_STARTS_AS_DATE = re.compile(r"[-+]?\d+-(0?[1-9]|1[0-2])-0?[1-9]")
_NO_ZONE = r"(?:\(?(?:Etc/)?(?:Z|Zulu|UTC?|GMT|TAI(?:\d\d)?|GPS)\)?|\([a-z ]*leap[a-z ]*\))"
_ORIGIN = re.compile(
    rf"""
    (?P<year>[-+]?\d{{1,4}}) (?: -(?P<month>0?[1-9]|1[0-2]) (?: -(?P<day>\d\d?) )? )?
    (?: (?: \s*T | \s+ | [_,:]\s* )
        (?P<hour>[01]?\d|2[0-4]) (?: :(?P<minute>[0-5]?\d) (?: :(?P<second>\d\d?(?:\.\d*)?) )? )?
      | (?: \s*T | [\s_]+ ) 0 (?: [-:.,\s]? 0 )* h?  # midnight, however it is spelled
    )?
    (?: \s* {_NO_ZONE} )?
    (?: (?(hour) \s* | (?: \s+ | (?<!\d) | (?=[+]) ) )
        (?P<sign>[-+]) (?P<zone_hour>0?\d|1[0-4]) (?: :? (?P<zone_minute>[0-5]\d) )?
      | \s+ 00? (?: :?00 )?
    )?
    (?: \s* {_NO_ZONE} )? \s* [.;]?
    """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Clock:
    """A stored number n is `origin + n * step` ticks of `unit`."""

    unit: str
    origin: int
    step: int

    def ticks(self, numbers: Array, unit: str | None) -> Array:
        """Return the times in `unit`, which is this clock's or a finer one."""
        finer = 1 if unit == self.unit else 1000
        origin, step = self.origin * finer, self.step * finer
        ends = [int(end) * step for end in (numbers.min(initial=0), numbers.max(initial=0))]
        if any(max(abs(end), abs(end + origin)) + step >= 2**63 for end in ends):
            raise DaskshardError(
                f"a time is too early or too late for {unit}. If it stands for a missing time, "
                "declare it as the variable's _FillValue."
            )
        if numbers.dtype.kind != "f":
            return numbers.astype(np.int64) * step + origin
        # Apart, since the product has more digits than a float.
        fraction, whole = np.modf(numbers.astype(np.float64))
        ticks: Array = whole.astype(np.int64) * step + np.rint(fraction * step).astype(np.int64)
        return ticks + origin


def is_time(attributes: dict[str, Any]) -> bool:
    """Tell whether a variable's units have the form `days since ...`."""
    return bool(re.match(r"\s*\w+\s+since\s", str(attributes.get("units", "")), re.IGNORECASE))


def has_unclear_origin(units: str) -> bool:
    """Tell whether times count from what starts like a date, and can't be read to its end."""
    origin = _step_and_origin(units)[1]
    return bool(_STARTS_AS_DATE.match(origin)) and not _ORIGIN.fullmatch(origin)


def _step_and_origin(units: str) -> tuple[str, str]:
    step, _, origin = [*units.split(maxsplit=2), "", ""][:3]
    return step, origin.strip()


def clock_of(attributes: dict[str, Any]) -> Clock | None:
    """Return a variable's clock, or None unless it counts steps of a fixed length from a date."""
    if not is_time(attributes):
        return None
    import cftime

    step, origin = _step_and_origin(str(attributes["units"]))
    calendar = str(attributes.get("calendar") or "standard").strip().lower()
    if (parts := _ORIGIN.fullmatch(origin)) is None:
        return None
    # cftime gets the date alone, since it passes over what it can't read of the rest.
    day = f"{parts['year']}-{parts['month'] or 1}-{parts['day'] or 1}"
    in_nanoseconds = step.lower().startswith("nanosecond")
    try:
        units = f"{'microseconds' if in_nanoseconds else step} since {day}"
        first, second = cftime.num2date([0, 1], units, calendar)
        epoch = first.replace(year=1970, month=1, day=1)
    except (ValueError, TypeError, OverflowError):
        return None
    ordinary = first.calendar in ("standard", "proleptic_gregorian")
    start = (first - epoch) // _TICK * 1000 + _nanoseconds_from_midnight(parts)
    if in_nanoseconds:
        return Clock(NANOSECONDS, start, 1) if ordinary and abs(start) < 2**63 else None
    unit = MICROSECONDS if ordinary else calendar_unit(first.calendar)
    return Clock(unit, start // 1000, (second - first) // _TICK)


def _nanoseconds_from_midnight(parts: re.Match[str]) -> int:
    """Return how long after midnight of its date an origin is, in UTC."""
    minutes = 60 * int(parts["hour"] or 0) + int(parts["minute"] or 0)
    zone = 60 * int(parts["zone_hour"] or 0) + int(parts["zone_minute"] or 0)
    minutes += zone if parts["sign"] == "-" else -zone
    return 60 * 10**9 * minutes + int(Fraction(parts["second"] or 0) * 10**9)
