"""Single values that Python holds as objects, as one array that keeps each of them exactly."""

from __future__ import annotations

import datetime
import decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.core.wording import listing, one_line

# The first that fits counts: a bool is an int too, a datetime a date, and a timedelta64 an integer.
_SORTS: dict[str, tuple[type, ...]] = {
    "missing": (type(None), type(pd.NA), type(pd.NaT)),
    "bool": (bool, np.bool_),
    "numpy time": (np.datetime64,),
    "numpy duration": (np.timedelta64,),
    "integer": (int, np.integer),
    "float": (float, np.floating),
    "complex": (complex, np.complexfloating),
    "decimal": (decimal.Decimal,),
    "text": (str, bytes),
    "time": (datetime.datetime,),
    "date": (datetime.date,),
    "time of day": (datetime.time,),
    "duration": (datetime.timedelta,),
    "array": (np.ndarray,),
    "list": (list, tuple),
    "dict": (dict,),
}
_NUMBERS = {"integer", "float", "complex"}


class Unfit(Exception):
    """No one type holds the objects. The text says what they are."""


def is_missing(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict, np.ndarray)):
        return False
    return pd.isna(value) is True or pd.isna(value) is np.True_


def sorts_of(objects: Any) -> set[str]:
    """Return what sorts of value there are. Among numbers NaN is a float, and elsewhere missing."""
    sorts = set(map(_sort, set(map(type, objects)))) - {"missing"}
    may_be_missing = "float" in sorts and not sorts <= _NUMBERS
    if may_be_missing and all(one != one for one in objects if isinstance(one, _SORTS["float"])):
        sorts.remove("float")
    return sorts


def _sort(kind: type) -> str:
    return next((name for name, kinds in _SORTS.items() if issubclass(kind, kinds)), "other")


def as_array(objects: Any, sorts: set[str]) -> Any:
    """Return NumPy's or Arrow's array of objects that are no containers, or raise `Unfit`."""
    is_mixed = len(sorts) > 1 and not (sorts <= _NUMBERS or sorts == {"integer", "decimal"})
    if is_mixed or "other" in sorts:
        raise Unfit(_described(objects))
    try:
        return _array(objects, sorts)
    except (pa.ArrowInvalid, OverflowError, TypeError, ValueError, NotImplementedError) as error:
        raise Unfit(f"{_described(objects)} ({one_line(str(error)):.120})") from None


def _array(objects: Any, sorts: set[str]) -> Any:
    if "complex" in sorts:
        return np.array([np.nan if is_missing(one) else one for one in objects])
    if sorts & {"numpy time", "numpy duration"}:
        none = np.datetime64("NaT") if "numpy time" in sorts else np.timedelta64("NaT")
        return np.array([none if is_missing(one) else one for one in objects])
    if "float" in sorts and len(set(map(type, objects)) - {*_SORTS["missing"]}) > 1:
        plain = [one.item() if isinstance(one, np.generic) else one for one in objects]
        return pa.array(plain, pa.float64(), from_pandas=True)
    declared = None  # Arrow would cut nanoseconds, and take local times for UTC
    if "time" in sorts:
        times = [one for one in objects if not is_missing(one)]
        if len(zoned := {one.tzinfo is not None for one in times}) > 1:
            raise Unfit("times with and without a zone")
        unit = "ns" if any(getattr(one, "nanosecond", 0) for one in times) else "us"
        declared = pa.timestamp(unit, "UTC" if any(zoned) else None)
    elif "duration" in sorts and any(getattr(one, "nanoseconds", 0) > 0 for one in objects):
        declared = pa.duration("ns")
    return pa.array(objects, declared, from_pandas=True)


def _described(objects: Any) -> str:
    kinds = sorted({type(one).__name__ for one in objects if not is_missing(one)})
    return f"objects of the type {listing(kinds, 4)}"
