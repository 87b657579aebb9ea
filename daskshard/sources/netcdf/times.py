"""Times like `days since 1850-01-01`, as whole numbers that compare across files."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.units import CALENDAR_EPOCH, calendar_of, calendar_unit
from daskshard.errors import DaskshardError

MICROSECONDS, NANOSECONDS = "datetime64[us]", "datetime64[ns]"
_TICK = datetime.timedelta(microseconds=1)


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
                f"a time is beyond the reach of {unit}. Declare it as the variable's _FillValue."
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


def clock_of(attributes: dict[str, Any]) -> Clock | None:
    """Return a variable's clock, or None unless it counts time in steps of a fixed length."""
    if not is_time(attributes):
        return None
    import cftime

    step, _, start = attributes["units"].split(maxsplit=2)
    calendar = str(attributes.get("calendar") or "standard").strip().lower()
    # A year alone, or with a month, is common, and more than cftime reads.
    start = re.sub(r"^(\d{1,4})$", r"\1-01", start.strip())
    start = re.sub(r"^(\d{1,4}-\d\d?)$", r"\1-01", start)
    try:
        if step.lower().startswith("nanosecond") and calendar.endswith(("standard", "gregorian")):
            import pandas

            return Clock(NANOSECONDS, pandas.Timestamp(start).value, 1)
        first, second = cftime.num2date([0, 1], f"{step} since {start}", calendar)
        epoch = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        ordinary = first.calendar in ("standard", "proleptic_gregorian")
        unit = MICROSECONDS if ordinary else calendar_unit(first.calendar)
        return Clock(unit, (first - epoch) // _TICK, (second - first) // _TICK)
    except (ValueError, TypeError, OverflowError):
        return None


def show(value: Any, unit: str | None) -> str:
    """Return a coordinate's value as a message shows it."""
    if unit in (MICROSECONDS, NANOSECONDS):
        return str(np.datetime_as_string(np.int64(value).view(unit), "auto"))
    if calendar := calendar_of(unit):
        import cftime

        return str(cftime.num2date(int(value), CALENDAR_EPOCH, calendar))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
