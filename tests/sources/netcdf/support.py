"""Small NetCDF files, written by the C library, and their rows without a cluster."""

import netCDF4
import numpy as np

from tests.sources.support import rows_of, surveyed

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
FORMATS = [*CLASSIC, "NETCDF4_CLASSIC", "NETCDF4"]
HOURS = {"units": "hours since 2001-01-01"}


def write(path, variables, format="NETCDF4", unlimited=None, **options):
    """Store `name: (dimensions, values[, attributes])` as given, with the C library."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=format) as file:
        for name, (dimensions, values, *more) in variables.items():
            values, attributes = np.asarray(values), dict(*more)
            for dimension, length in zip(dimensions.split(), values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, None if dimension == unlimited else length)
            variable = file.createVariable(
                name,
                str if values.dtype.kind == "U" else values.dtype,
                dimensions.split(),
                fill_value=attributes.pop("_FillValue", None),
                **(options if values.ndim > 1 else {}),
            )
            variable.set_auto_maskandscale(False)
            variable.setncatts(attributes)
            variable[...] = values.astype(object) if values.dtype.kind == "U" else values
    return path


def cube(hours, y=(10, 20), x=(1, 2, 3), shift=0):
    """Return values that tell their own place."""
    return np.add.outer(np.add.outer(np.multiply(hours, 100.0), y), x) + shift


def run(path, hours, name="v", y=(10, 20), x=(1, 2, 3), shift=0, time=HOURS, **options):
    variables = {
        "time": ("time", np.array(hours, "f8"), time),
        "y": ("y", np.array(y, "f4")),
        "x": ("x", np.array(x, "f4")),
        name: ("time y x", cube(hours, y, x, shift)),
    }
    return write(path, variables, **options)


def survey(source, piece_bytes=2**20):
    return surveyed(source, piece_bytes)


def rows(source, piece_bytes=2**20):
    return rows_of(source, piece_bytes)


def warnings_of(source):
    return " ".join(survey(source).warnings)


def same(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)
