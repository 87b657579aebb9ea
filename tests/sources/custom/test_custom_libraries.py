"""A reader may give what xarray or Dask opens."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskshard
from daskshard import Job, Split
from daskshard.cluster import Local
from daskshard.filters import Where
from daskshard.sources import Custom
from tests.sources.support import as_lists, rows_of, surveyed

VALUES = np.arange(9.0).reshape(3, 3)


def write_dataset(path):
    variables = {"u": (("time", "x"), VALUES), "v": (("x", "time"), VALUES), "h": ("x", [7, 8, 9])}
    days = pd.date_range("2020", periods=3)
    xr.Dataset(variables, {"time": days}).to_netcdf(path, engine="h5netcdf")
    return path


def opened(path):
    return xr.open_dataset(path, engine="h5netcdf")


def chunked(path):
    return opened(path).chunk(time=2)


@pytest.mark.parametrize("read", [opened, chunked, xr.load_dataset])
def test_a_dataset_has_its_rows_along_time(tmp_path, read):
    source = Custom(write_dataset(tmp_path / "a.nc"), read, ["u", "v", "h"])
    expected = {"u": VALUES.tolist(), "v": VALUES.T.tolist(), "h": [[7, 8, 9]] * 3}
    assert as_lists(rows_of(source, piece_bytes=48)) == expected
    assert len(surveyed(source, 48).pieces) == (1 if read is xr.load_dataset else 3)


@pytest.mark.slow
def test_dasks_collections_are_computed_within_the_task_of_a_sole_worker(tmp_path):
    pd.DataFrame({"a": [1, 2]}).to_csv(tmp_path / "a.csv", index=False)
    split = Split(where={"train": Where("time", below="2020-01-03")})
    jobs = {
        "a": Job(Custom(tmp_path / "a.csv", lambda path: dd.read_csv(path))),
        "u": Job(Custom(write_dataset(tmp_path / "a.nc"), chunked, ["u", "time"]), split=split),
        "x": Job(Custom(tmp_path / "a.nc", lambda path: chunked(path)["v"].data)),
    }
    for (name, job), expected in zip(jobs.items(), ([1, 2], VALUES[:2], VALUES), strict=True):
        daskshard.build(job, tmp_path / name, cluster=Local(1), quiet=True)
        np.testing.assert_array_equal(daskshard.load(tmp_path / name)[0][name], expected)
