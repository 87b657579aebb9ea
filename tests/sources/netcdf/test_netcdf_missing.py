"""A missing value never passes as a number. The netCDF4 library and xarray are the oracles."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import daskshard
from daskshard import Job, Split, steps
from daskshard.sources import NetCDF
from tests.sources.netcdf.support import FORMATS, HOURS, rows, same, survey, warnings_of, write
from tests.support import manifest_of

PACKED = {"scale_factor": 0.5, "add_offset": 280.0}


def masked_by_the_library(path, dtype, attributes=(), shape=(3,), format="NETCDF4"):
    """Return what the library reads back after its second row was written as missing."""
    values = np.ma.array(
        np.broadcast_to(np.array([281, 0, 283]).reshape(3, *[1] * len(shape[1:])), shape).copy()
    )
    values[1] = np.ma.masked
    with netCDF4.Dataset(path, "w", format=format) as file:
        axes = [file.createDimension(f"axis{n}", length).name for n, length in enumerate(shape)]
        file.createVariable("v", dtype, axes).setncatts(dict(attributes))
        file["v"][:] = values
        return file["v"][:]


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("format", ["NETCDF3_64BIT_DATA", "NETCDF4"])
def test_the_default_fill_of_integers_is_masked_and_the_dtype_stays(tmp_path, dtype, format):
    expected = masked_by_the_library(tmp_path / "a.nc", dtype, format=format)
    found = rows(NetCDF(tmp_path), piece_bytes=1)
    same(found["v"], expected.filled(0))
    same(found["v_missing"], expected.mask)
    assert ("another _FillValue" in warnings_of(NetCDF(tmp_path))) == dtype.startswith("u")


@pytest.mark.parametrize("attributes", [PACKED, {"missing_value": np.int16(281)}])
@pytest.mark.parametrize("format", FORMATS)
def test_the_default_fill_is_nan_where_values_are_floats(tmp_path, attributes, format):
    path = tmp_path / "a.nc"
    masked_by_the_library(path, "i2", attributes, format=format)
    with netCDF4.Dataset(path, "a") as file:
        file["v"].set_auto_maskandscale(False)
        file["v"][1] = netCDF4.default_fillvals["i2"]
    with netCDF4.Dataset(path) as file:
        np.testing.assert_array_equal(
            rows(NetCDF(path))["v"], file["v"][:].astype(float).filled(np.nan)
        )


def test_the_default_fill_of_times_and_within_rows_is_masked(tmp_path):
    expected = masked_by_the_library(tmp_path / "a.nc", "i4", HOURS, shape=(3, 2))
    found = rows(NetCDF(tmp_path, dimension="axis0"))
    same(found["v_item_missing"], expected.mask)
    times = np.datetime64("2001-01-01", "us") + expected.data.astype("m8[h]")
    same(found["v"], np.where(expected.mask, 0, times.view("i8")))


def test_integers_without_the_default_fill_get_no_mask(tmp_path):
    values = np.int16([-32768, -32766, 32767])
    unsigned = ("obs", np.int16([-32767, 1, 2]), {"_Unsigned": "true"})
    declared = ("obs", np.int16([-32767, 1, 2]), {"_FillValue": np.int16(1)})
    write(tmp_path / "a.nc", {"v": ("obs", values), "u": unsigned, "d": declared})
    found = rows(NetCDF(tmp_path))
    assert list(found) == ["v", "u", "d"]
    same(found["v"], values)
    same(found["u"], np.uint16([32769, 1, 2]))
    same(found["d"], np.float32([-32767, np.nan, 2]))


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (np.int16([-32767, 0, 32767]), PACKED),  # packed into the whole range
        (np.int16([-32768, -32767, 5]), {}),  # a clipped recording
        (np.uint16([65_534, 65_535, 0]), {}),
    ],
)
def test_the_default_fill_is_kept_and_named_where_the_data_reaches_it(tmp_path, values, attributes):
    path = write(tmp_path / "a.nc", {"v": ("obs", values, attributes)})
    found = rows(NetCDF(path))
    assert list(found) == ["v"]
    same(found["v"], xr.load_dataset(path)["v"].values)
    assert "default fill, which is kept as a number" in warnings_of(NetCDF(path))


@pytest.mark.parametrize(
    ("values", "warns"),
    [
        (np.uint8([1, 255, 2]), True),
        (np.int8([1, -127, 2]), True),
        (np.uint8([254, 255, 3]), False),
        (np.uint8([0, 255, 0]), False),
        (np.int8([-127, -125, 127]), False),
    ],
)
def test_bytes_keep_the_default_fill_and_it_is_named_if_it_stands_apart(tmp_path, values, warns):
    write(tmp_path / "a.nc", {"v": ("obs", values)})
    same(rows(NetCDF(tmp_path))["v"], values)
    assert ("'v' holds" in warnings_of(NetCDF(tmp_path))) == warns


@pytest.mark.parametrize("dtype", ["m8[h]", "M8[h]"])
def test_not_a_time_is_missing_in_durations_and_dates(tmp_path, dtype):
    values = np.array([6, "NaT", 30], object).astype(dtype).astype(dtype[:3] + "ns]")
    xr.Dataset({"v": ("obs", values)}).to_netcdf(tmp_path / "a.nc")
    found = rows(NetCDF(tmp_path))
    missing = found["v_missing"] if "v_missing" in found else np.isnan(found["v"])
    same(missing, np.isnat(values))


def test_missing_times_in_rows_of_variable_length_are_masked(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("obs", 2)
        variable = file.createVariable("v", file.createVLType("f8", "times"), "obs")
        variable.units = "seconds since 1970-01-01"
        variable[0], variable[1] = np.array([1, np.nan]), np.array([2.0])
    found = rows(NetCDF(tmp_path))
    assert [row.tolist() for row in found["v"]] == [[10**6, 0], [2 * 10**6]]
    assert [row.tolist() for row in found["v_item_missing"]] == [[False, True], [False]]


RANGES = {
    "a range": (np.float32([-1, 0.1, 50, 101]), {"valid_range": np.float32([0.1, 100])}),
    "a least value": (np.int32([-1, -5, 0, 7]), {"valid_min": np.int32(0)}),
    "a greatest value": (np.float64([1, 3, 4, np.nan]), {"valid_max": 2.0}),
    "stored numbers": (np.int16([-1, 0, 10, 11]), PACKED | {"valid_range": np.int16([0, 10])}),
    "a falling scale": (
        np.int16([-1, 0, 10, 11]),
        {"scale_factor": np.float32(-0.1), "valid_range": np.int16([0, 10])},
    ),
    "beside a fill": (
        np.int16([-9, 1, 11, 12]),
        {"_FillValue": np.int16(-9), "valid_range": np.int16([0, 10])},
    ),
}
ROUTES = {
    "read once": {},
    "read twice": {"steps": [steps.Copy("v", "w"), steps.Standardize("w")]},
    "shuffled": {"shuffle": True, "split": Split({"train": 0.5, "val": 0.5})},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "route"),
    [*((name, "read once") for name in RANGES), *(("a range", r) for r in ROUTES)],
)
def test_values_outside_the_valid_range_are_kept_and_counted_once(tmp_path, build, name, route):
    for number in (1, 2):
        path = write(tmp_path / f"{number}.nc", {"v": ("obs", *RANGES[name])})
    expected = xr.load_dataset(path)["v"].values
    with netCDF4.Dataset(path) as file:
        invalid = 2 * int((file["v"][:].mask & ~np.isnan(expected)).sum())
    with pytest.warns(daskshard.DaskshardWarning, match=f"{invalid} values of 'v'") as caught:
        out = build(Job(NetCDF(tmp_path), piece_bytes=8, **ROUTES[route]))
    (warning,) = manifest_of(out)["warnings"]
    assert [str(one.message) for one in caught if "valid" in str(one.message)] == [warning]
    assert f"{tmp_path}/1.nc, {tmp_path}/2.nc" in warning
    found = [daskshard.load(out, split)[0]["v"] for split in manifest_of(out)["splits"]]
    np.testing.assert_allclose(
        np.sort(np.concatenate(found)), np.sort([*expected, *expected]), 1e-6
    )


@pytest.mark.parametrize(
    "attributes",
    [
        PACKED | {"valid_range": np.float32([280.1, 284.9])},  # physical, against the conventions
        {"_Unsigned": "true", "valid_range": np.int16([0, -6])},
        {"valid_range": np.int16([0, 0])},
        {"valid_range": "none"},
    ],
)
def test_values_within_a_range_as_real_files_give_it_get_no_warning(tmp_path, build, attributes):
    write(tmp_path / "a.nc", {"v": ("obs", np.int16([0, 5, 10]), attributes)})
    assert "warnings" not in manifest_of(build(Job(NetCDF(tmp_path))))
    assert not survey(NetCDF(tmp_path)).warnings
