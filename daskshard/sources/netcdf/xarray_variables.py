"""The variables of an xarray Dataset, as a file that holds just those values would give them."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.units import CALENDAR_EPOCH
from daskshard.sources.conventions.attributes import meaning_of
from daskshard.sources.conventions.coding import coding_of
from daskshard.sources.conventions.times import is_time
from daskshard.sources.convert import NOT_A_TIME
from daskshard.sources.netcdf.stored import ANY_TEXT, StoredArray, StoredArrays

# xarray moves these from the attributes to the encoding, though they say nothing of storage.
_LINKS = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_VALID = ("valid_range", "valid_min", "valid_max")


def dataset_arrays(dataset: Any, links: dict[str, list[str]], loaded: bool) -> StoredArrays:
    """Return a dataset's variables. Unless it is `loaded`, they only give their headers.

    `links` are its `coordinate_links`. Whatever xarray has decoded has left the attributes, so it
    isn't decoded again.
    """
    arrays = {}
    for name, variable in dataset.variables.items():
        attributes = {key: variable.encoding[key] for key in _LINKS if key in variable.encoding}
        attributes |= _with_decoded_range(variable) | {"coordinates": " ".join(links.get(name, ()))}
        if loaded or name in dataset.xindexes:
            values, dtype, coding = _stored(_values(variable), variable.encoding)
        else:
            values, dtype, coding = np.empty(0), _likely_type(variable), {}
        arrays[name] = StoredArray(
            dimensions=variable.dims,
            shape=variable.shape,
            dtype=dtype,
            attributes=attributes | coding,
            read=values.__getitem__,
            default_fills=False,
        )
    return arrays


def coordinate_links(dataset: Any) -> dict[str, list[str]]:
    """Return the coordinates that each variable names, or that xarray would name in saving it."""
    links = {
        name: str(own.attrs.get("coordinates") or own.encoding.get("coordinates") or "").split()
        for name, own in dataset.variables.items()
    }
    describing = {
        word
        for variable in dataset.variables.values()
        for key in _LINKS
        for word in str(variable.encoding.get(key, "")).split()
    }
    coordinates = [name for name in dataset.coords if name not in {*dataset.dims, *describing}]
    linked = {name for own in links.values() for name in own}
    for name in dataset.data_vars:
        axes = set(dataset.variables[name].dims)
        fitting = [own for own in coordinates if set(dataset.variables[own].dims) <= axes]
        from_file = "dtype" in dataset.variables[name].encoding  # which has said all it links
        links[name] += [own for own in fitting if not (from_file and own in linked)]
    return links


def _with_decoded_range(variable: Any) -> dict[str, Any]:
    """Return the attributes. xarray unpacks values, but leaves their valid range packed."""
    attributes, encoding = dict(variable.attrs), variable.encoding
    packing = {key: encoding[key] for key in _PACKING if key in encoding}
    if not (packing and "dtype" in encoding and attributes.keys() & _VALID):
        return attributes
    coding = coding_of(np.dtype(encoding["dtype"]), packing)
    ends = meaning_of(attributes, coding).valid_range if coding else None
    others = {key: value for key, value in attributes.items() if key not in _VALID}
    named = zip(("valid_min", "valid_max"), ends or (None, None), strict=True)
    return others | {key: end for key, end in named if end is not None}


def _values(variable: Any) -> Array:
    """Return a variable's values. Dates with a time zone are given in UTC, as from parquet."""
    if getattr(variable.dtype, "tz", None) is None:
        return np.asarray(variable.values)
    import pandas as pd

    dates = pd.to_datetime(np.ravel(variable.values), utc=True).tz_localize(None)
    return dates.to_numpy().reshape(variable.shape)


def _likely_type(variable: Any) -> np.dtype[Any]:
    """Return a type that stands in for that of values which aren't to be read yet."""
    if getattr(variable.dtype, "tz", None) is not None:
        return np.dtype("datetime64[us]")
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind not in "OT":
        return variable.dtype
    return np.dtype("datetime64[us]") if is_time(variable.encoding) else ANY_TEXT


def _stored(values: Array, encoding: dict[str, Any]) -> tuple[Array, np.dtype[Any], dict[str, Any]]:
    """Return values as a file holds them, their type, and any attributes that they then need."""
    if values.dtype.kind in "OT":
        return _stored_objects(values.astype(object, copy=False))
    # xarray decodes all dates to nanoseconds, where a file's are microseconds unless it says so.
    if (
        values.dtype == "datetime64[ns]"
        and not str(encoding.get("units")).startswith("nanosecond")
        and not (values[~np.isnat(values)].view(np.int64) % 1000).any()
    ):
        values = values.astype("datetime64[us]")
    return values, values.dtype, {}


def _stored_objects(values: Array) -> tuple[Array, np.dtype[Any], dict[str, Any]]:
    """Do as `_stored` for texts, of which missing ones become None, cftime's dates, and arrays."""
    import cftime
    import pandas as pd

    missing = np.asarray(pd.isna(values))
    present = values[~missing]
    if all(isinstance(item, (str, bytes)) for item in present):
        return np.where(missing, np.array(None), values), ANY_TEXT, {}
    if all(isinstance(item, cftime.datetime) for item in present):
        calendar, *others = {date.calendar for date in present}
        if calendar and not others:
            ticks = np.full(values.shape, NOT_A_TIME, np.int64)
            ticks[~missing] = cftime.date2num(present, CALENDAR_EPOCH, calendar)
            return ticks, ticks.dtype, {"units": CALENDAR_EPOCH, "calendar": calendar}
    if all(isinstance(row, np.ndarray) and row.ndim == 1 for row in values.flat):
        items, *others = {row.dtype for row in present}
        if not others:
            return values, np.dtype(object, metadata={"vlen": items}), {}
    return values, np.dtype(object), {}
