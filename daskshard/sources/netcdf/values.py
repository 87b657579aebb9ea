"""What NetCDF adds to the conventions' coding: times, and missing values that nothing declares."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from daskshard.core.schema import Field
from daskshard.core.units import is_duration
from daskshard.sources.conventions.attributes import unit_in
from daskshard.sources.conventions.coding import Coding, coding_of
from daskshard.sources.conventions.times import Clock, clock_of, is_time
from daskshard.sources.convert import NOT_A_TIME
from daskshard.sources.netcdf.stored import time_type

DEFAULT_FILLS = {
    "int8": -127,
    "uint8": 255,
    "int16": -32767,
    "uint16": 2**16 - 1,
    "int32": -(2**31) + 1,
    "uint32": 2**32 - 1,
    "int64": -(2**63) + 2,
    "uint64": 2**64 - 2,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
"""What the library stores for a missing value where a variable has no `_FillValue`."""


def netcdf_coding(
    dtype: np.dtype[Any], attributes: dict[str, Any], whole: bool, default_fills: bool
) -> Coding | None:
    """Return how a variable is stored, or None if no field holds its type.

    Only a `whole` variable has a default fill among integers: no member of a compound, and no item
    of a row of variable length.
    """
    if dtype.kind in "mM":
        return _numpy_time_coding(time_type(dtype))
    coding = coding_of(dtype, attributes)
    if coding is None or coding.field.numpy_dtype.kind not in "iuf":
        return coding
    stored, clock = coding.stored, clock_of(attributes)
    implied: list[Any] = []
    if stored == np.int64 and (is_time(attributes) or is_duration(unit_in(attributes))):
        implied.append(NOT_A_TIME)
    # Bytes are so few that each may be meant, as NetCDF's guide says.
    may_be_filled = (
        stored.itemsize > 1 and stored.name == dtype.name and whole and not dtype.metadata
    )
    if default_fills and "_FillValue" not in attributes and (may_be_filled or stored.kind == "f"):
        implied += [DEFAULT_FILLS[stored.name]] if stored.name in DEFAULT_FILLS else []
    field = coding.field
    if clock:
        field = Field("int64", unit=clock.unit)
    elif is_time(attributes):  # they can't be decoded, and unlike ones mustn't be mixed
        field = replace(field, unit=str(attributes["units"]))
    return replace(coding, field=field, clock=clock, implied_fills=tuple(map(stored.type, implied)))


def _numpy_time_coding(dtype: np.dtype[Any]) -> Coding | None:
    """Return the coding of NumPy's dates or durations, in the two units that a file's times get."""
    own = np.datetime_data(dtype)[0]
    if own not in ("W", "D", "h", "m", "s", "ms", "us", "ns"):
        return None
    unit = np.dtype(f"{dtype.kind}8[{'ns' if own == 'ns' else 'us'}]").name
    step = int(np.ones((), np.int64).astype(dtype).astype(unit).astype(np.int64))
    return Coding(
        np.dtype(np.int64),
        Field("int64", unit=unit),
        clock=Clock(unit, 0, step),
        implied_fills=(np.int64(NOT_A_TIME),),
    )
