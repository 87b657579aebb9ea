"""One field, with what its numbers stand for, written in each format that can say so."""

import json
from dataclasses import dataclass, field

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.sources import HDF5, HDF5Groups, NetCDF, Parquet


@dataclass(frozen=True)
class Stored:
    """Two rows of a field. `axes` has each axis of a row with its coordinate, and maybe a unit.

    `at` has further coordinates: single values, or arrays along a row's last axes.
    """

    values: object
    unit: str | None = None
    classes: list | None = None
    bits: list | None = None
    scale: float | None = None
    dates: str | None = None
    period: str | None = None
    axes: dict = field(default_factory=dict)
    axis_unit: str | None = None
    at: dict = field(default_factory=dict)

    @property
    def array(self):
        return np.asarray(self.values)

    @property
    def says(self):
        """The aspects of meaning that a format must be able to hold."""
        said = {name for name, value in vars(self).items() if name != "values" and value}
        return said | ({"coordinates"} if any(self.axes.values()) else set())

    def attributes(self):
        found = {"units": self.unit, "scale_factor": self.scale}
        if names := self.classes or self.bits:
            numbers = np.arange(len(names))
            found["flag_meanings"] = " ".join(names)
            found |= {"flag_values": numbers} if self.classes else {"flag_masks": 2**numbers}
        return {key: value for key, value in found.items() if value is not None}


def write_netcdf(path, name, stored, start, format="NETCDF4", enum=False):
    values, attributes = stored.array, stored.attributes()
    with netCDF4.Dataset(path, "w", format=format) as file:
        for axis, length in zip(["time", *stored.axes], values.shape, strict=True):
            file.createDimension(axis, length)
        time = file.createVariable("time", "f8", "time")
        time.units, time[:] = "days since 2001-01-01", start + np.arange(len(values))
        for axis, places in stored.axes.items():
            if places:
                file.createVariable(axis, "f4", axis)[:] = places
                file[axis].setncatts({"units": stored.axis_unit} if stored.axis_unit else {})
        for coordinate, value in stored.at.items():
            along = list(stored.axes)[len(stored.axes) - np.ndim(value) :]
            file.createVariable(coordinate, "i4", along)[...] = value
            attributes["coordinates"] = " ".join(stored.at)
        if stored.dates:
            steps = {"s": "seconds", "ns": "nanoseconds"}[stored.dates]
            attributes["units"] = f"{steps} since 1970-01-01"
        dtype = values.dtype
        if enum:
            numbers = {name: number for number, name in enumerate(stored.classes)}
            dtype, attributes = file.createEnumType(dtype, "kinds", numbers), {}
        variable = file.createVariable(name, dtype, ["time", *stored.axes])
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = values


def _dataset(group, name, stored, values, enum):
    if enum:
        numbers = {name: number for number, name in enumerate(stored.classes)}
        return group.create_dataset(name, data=values, dtype=h5py.enum_dtype(numbers, "i8"))
    if stored.dates:
        dates = np.asarray(values).astype(f"M8[{stored.dates}]")
        values = dates.astype(h5py.opaque_dtype(dates.dtype))
    dataset = group.create_dataset(name, data=values)
    dataset.attrs.update(stored.attributes())
    for number, (axis, places) in enumerate(stored.axes.items(), dataset.ndim - len(stored.axes)):
        dataset.dims[number].label = axis
        if places:
            scale = group.create_dataset(axis, data=np.float32(places))
            scale.attrs.update({"units": stored.axis_unit} if stored.axis_unit else {})
            scale.make_scale(axis)
            dataset.dims[number].attach_scale(scale)
    return dataset


def write_hdf5(path, name, stored, start, enum=False):
    with h5py.File(path, "w") as file:
        _dataset(file, name, stored, stored.array, enum)


def write_groups(path, name, stored, start, enum=False):
    with h5py.File(path, "w") as file:
        for number, row in enumerate(stored.array):
            _dataset(file.create_group(f"row{number}"), name, stored, row, enum)


def write_pandas(path, name, stored, start):
    periods = pd.PeriodIndex.from_ordinals(stored.array, freq=stored.period)
    frame = pd.DataFrame({"x": 0}, periods.rename(name))  # pandas 2 saves periods only as an index
    frame.to_hdf(path, key="frame", format="table")


def write_parquet(path, name, stored, start):
    values = stored.array
    if stored.period:
        periods = pd.PeriodIndex.from_ordinals(values, freq=stored.period)
        return pd.DataFrame({name: periods}).to_parquet(path)
    column = pa.array(values.ravel())
    if stored.dates:
        column = column.cast(pa.timestamp(stored.dates))
    if stored.axes:
        tensor = pa.fixed_shape_tensor(column.type, values.shape[1:], dim_names=list(stored.axes))
        rows = pa.FixedSizeListArray.from_arrays(column, values[0].size)
        column = pa.ExtensionArray.from_storage(tensor, rows)
    typed = pa.field(name, column.type, metadata={"unit": stored.unit} if stored.unit else None)
    features = {name: {"names": stored.classes, "_type": "ClassLabel"}} if stored.classes else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pq.write_table(pa.table([column], schema=pa.schema([typed], metadata)), path)


@dataclass(frozen=True)
class Format:
    """A source, the way to write its files, and the aspects of meaning that those can hold."""

    source: type
    ending: str
    write: object
    holds: str
    needs: str | None = None
    options: dict = field(default_factory=dict)

    def takes(self, *stored):
        said = set().union(*(one.says for one in stored))
        return said <= set(self.holds.split()) and self.needs in (None, *said)

    def save(self, path, name, stored, start=0):
        path = path.with_suffix(self.ending)
        self.write(path, name, stored, start, **self.options)
        return path


_IN_ATTRIBUTES = "unit classes bits scale dates axes coordinates axis_unit"
_ENUM = {"holds": "classes", "needs": "classes", "options": {"enum": True}}
FORMATS = {
    "netcdf4": Format(NetCDF, ".nc", write_netcdf, f"{_IN_ATTRIBUTES} at"),
    "netcdf3": Format(
        NetCDF, ".nc", write_netcdf, f"{_IN_ATTRIBUTES} at", None, {"format": "NETCDF3_64BIT_DATA"}
    ),
    "netcdf enum": Format(NetCDF, ".nc", write_netcdf, **_ENUM),
    "hdf5": Format(HDF5, ".h5", write_hdf5, _IN_ATTRIBUTES),
    "hdf5 enum": Format(HDF5, ".h5", write_hdf5, **_ENUM),
    "hdf5 pandas": Format(HDF5, ".h5", write_pandas, "period", "period"),
    "hdf5 groups": Format(HDF5Groups, ".h5", write_groups, _IN_ATTRIBUTES),
    "hdf5 groups enum": Format(HDF5Groups, ".h5", write_groups, **_ENUM),
    "parquet": Format(Parquet, ".parquet", write_parquet, "unit classes dates period axes"),
}
