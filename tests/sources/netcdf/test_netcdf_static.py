"""A variable without the row axis, asked for by name, is repeated in each row."""

import numpy as np
import pytest
import xarray as xr

from daskshard import DaskshardError
from daskshard.sources import NetCDF
from tests.sources.netcdf.support import HOURS, cube, rows, run, same, warnings_of, write

HEIGHTS = np.arange(6.0).reshape(2, 3)


def orography(path):
    """Its rows run the other way than those of `run`."""
    grid = {"y": ("y", np.float32([20, 10])), "x": ("x", np.float32([1, 2, 3]))}
    return write(path, grid | {"orog": ("y x", HEIGHTS[::-1])})


@pytest.mark.parametrize("piece_bytes", [1, 2**20])
@pytest.mark.parametrize("window", [None, 2])
def test_each_step_repeats_its_own_files_values(tmp_path, window, piece_bytes):
    for number, hours in enumerate([[0, 1, 2], [3]]):
        variables = {
            "time": ("time", np.array(hours, "f8"), HOURS),
            "v": ("time x", np.ones((len(hours), 2))),
            "gain": ("", np.int16(number + 1), {"scale_factor": 0.5}),
            "count": ("x", np.int32([number, -(2**31) + 1])),
        }
        write(tmp_path / f"{number}.nc", variables)
    found = rows(NetCDF(tmp_path, ["v", "gain", "count"], window=window), piece_bytes)
    steps = (2, 2) if window else (4,)
    same(found["gain"], np.reshape([0.5, 0.5, 0.5, 1], steps))
    same(found["count"], np.int32([[0, 0]] * 3 + [[1, 0]]).reshape(*steps, 2))
    same(found["count_item_missing"], np.tile([False, True], (*steps, 1)))


@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["v", "orog", "x"]},
        {"fields": ["time", "orog", "y", "x"]},
        {"fields": ["time", "orog", "y", "x"], "dimension": "time"},
        {"fields": ["orog", "v", "x"], "window": 2},
        {"variables": {"orog": "a.nc:orog", "v": "v*.nc:v", "x": "v*.nc:x"}},
    ],
)
def test_a_static_file_is_aligned_to_the_series_beside_it(tmp_path, options):
    orography(tmp_path / "a.nc")
    run(tmp_path / "v1.nc", [0, 1, 2])
    run(tmp_path / "v2.nc", [3])
    source = NetCDF(tmp_path, **options)
    found, steps = rows(source, 200), (2, 2) if "window" in options else (4,)
    same(found["orog"], np.tile(HEIGHTS, (*steps, 1, 1)))
    same(found["x"], np.tile(np.float32([1, 2, 3]), (*steps, 1)))
    if "v" in found:
        same(found["v"], cube(range(4)).reshape(*steps, 2, 3))
    assert "Skipped" not in warnings_of(source)


def test_time_alone_gives_the_rows_of_a_static_variable(tmp_path):
    path = write(tmp_path / "a.nc", {"time": ("time", [0, 1, 2], HOURS), "orog": ("y x", HEIGHTS)})
    same(rows(NetCDF(path, ["time", "orog"]))["orog"], [HEIGHTS] * 3)
    same(rows(NetCDF(path, ["orog"]))["orog"], HEIGHTS)


def test_a_group_that_is_named_repeats_none_of_its_variables(tmp_path):
    dataset = xr.Dataset({"orog": (("y", "x"), HEIGHTS)}, {"time": ("time", [0, 1, 2], HOURS)})
    dataset.to_netcdf(tmp_path / "a.nc", group="land")
    found = rows(NetCDF(tmp_path / "a.nc", ["land"]))
    assert found.keys() == {"land/orog"}
    same(found["land/orog"], HEIGHTS)


def test_a_static_variable_must_be_clear_and_fit_the_grid(tmp_path):
    run(tmp_path / "v.nc", [0, 1, 2], y=(50, 60))
    orography(tmp_path / "a.nc")
    with pytest.raises(DaskshardError, match=r"'y'.*a\.nc"):
        rows(NetCDF(tmp_path, ["v", "orog"]))
    orography(tmp_path / "b.nc")
    with pytest.raises(DaskshardError, match=r"several files have it: .*a\.nc.*b\.nc"):
        rows(NetCDF(tmp_path, ["v", "orog"]))


@pytest.mark.parametrize(("axis", "length"), [("time1", 4), ("obs", 3)])
def test_a_variable_with_rows_of_its_own_is_never_repeated(tmp_path, axis, length):
    variables = {"time": ("time", np.arange(3.0), HOURS), "v": ("time x", np.ones((3, 2)))}
    variables["other"] = (axis, np.ones(length))
    if axis == "time1":
        variables[axis] = (axis, np.arange(4.0), HOURS)
    with pytest.raises(DaskshardError, match=rf"'other' has the dimensions \({axis}\), and so no"):
        rows(NetCDF(write(tmp_path / "a.nc", variables), ["v", "other"]))
