"""The kinds of unit that a field can have, and the text that stands for each in a manifest.

A unit is a NumPy time type, a count of time in another calendar, an enum's names, or a file's own
words. Only this module spells or takes apart that text.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

CALENDAR_EPOCH = "microseconds since 1970-01-01"

_NUMPY_TIME = re.compile(r"(datetime64|timedelta64)(\[\d*(Y|M|W|D|h|m|[munpfa]?s)\])?")
_CALENDAR_TIME = re.compile(rf"{CALENDAR_EPOCH} \((\w+)\)")


def time_dtype(unit: str | None) -> np.dtype[Any] | None:
    """Return the NumPy type of dates or durations in this unit, or None for any other unit."""
    return np.dtype(unit) if unit and _NUMPY_TIME.fullmatch(unit) else None


def counts_dates(unit: str | None) -> bool:
    """Tell whether numbers in this unit are NumPy's dates, and not durations or anything else."""
    dtype = time_dtype(unit)
    return dtype is not None and dtype.kind == "M"


def finer_unit(one: str | None, other: str | None) -> str | None:
    """Return the unit that counts both kinds of date, or both of duration, if there is one."""
    first, second = time_dtype(one), time_dtype(other)
    if first is None or second is None or first.kind != second.kind:
        return None
    return np.promote_types(first, second).name


def calendar_unit(calendar: str) -> str:
    """Return the unit of dates in a calendar that NumPy lacks, such as `noleap`."""
    return f"{CALENDAR_EPOCH} ({calendar})"


def calendar_of(unit: str | None) -> str | None:
    """Return the calendar of a `calendar_unit`, or None for any other unit."""
    match = _CALENDAR_TIME.fullmatch(unit or "")
    return match[1] if match else None


def enum_unit(numbers: Mapping[str, int]) -> str:
    """Return an enum's names as a unit, so that files that number them otherwise don't mix."""
    names = sorted(numbers, key=numbers.__getitem__)
    return f"enum[{', '.join(f'{name}={numbers[name]}' for name in names)}]"
