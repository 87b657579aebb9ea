"""Rows of every recipe and every kind of source can be traced."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import Job, Split, filters, sources
from daskshard.format.segments import Places
from daskshard.report.tracing.tracer import open_traceable
from tests.recipe_jobs import JOBS
from tests.report.tracing.support import assert_agrees, assert_is_loaded, loaded_at, said, traced

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.errors.DaskshardWarning")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", JOBS)
def test_a_recipes_rows_agree_with_their_input(recipe, build, tmp_path):
    out = build(JOBS[recipe](tmp_path))
    manifest, written = open_traceable(out).manifest, 0
    places, files = Places(manifest.segments), list(manifest.origin.inputs)
    for input, row in zip(*places.of(np.linspace(0, places.rows - 1, 5)), strict=True):
        trace = traced(out, files[input], int(row))
        if trace.cut is None:
            assert_agrees(trace)
            assert_is_loaded(out, trace)
            written += 1
        assert max(map(len, said(out, files[input], row).splitlines())) < 240
    assert written


def _series(rows, start=0):
    xr = pytest.importorskip("xarray")
    steps = np.arange(start, start + rows)
    time = np.datetime64("2020-01-01", "ns") + steps * np.timedelta64(1, "h")
    return xr.Dataset({"v": ("time", steps * 1.0, {"units": "K"})}, {"time": time})


def _hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["v"] = np.arange(9.0)
    return sources.HDF5(folder / "a.h5")


def _netcdf(folder):
    _series(9).to_netcdf(folder / "a.nc")
    return sources.NetCDF(folder / "a.nc")


def _zarr(folder):
    _series(9).to_zarr(folder / "a.zarr", consolidated=False)
    return sources.Zarr(folder / "a.zarr")


def _root(folder):
    with pytest.importorskip("uproot").recreate(folder / "a.root") as file:
        file["events"] = {"v": np.arange(9.0)}
    return sources.ROOT(folder / "a.root")


def _numpy(folder):
    np.savez(folder / "a.npz", v=np.arange(9.0))
    return sources.Custom(folder / "a.npz", "numpy")


def _url(folder):
    with pytest.importorskip("fsspec").open(f"memory://{folder.name}/a.parquet", "wb") as file:
        pd.DataFrame({"v": np.arange(9.0)}).to_parquet(file)
    return sources.Parquet(f"memory://{folder.name}/a.parquet")


@pytest.mark.slow
@pytest.mark.parametrize("make", [_hdf5, _netcdf, _zarr, _root, _numpy, _url])
def test_each_kind_of_file(make, build, tmp_path):
    source = make(tmp_path)
    out = build(Job(source, filters=[filters.Where("v", above=2)], shuffle=True, piece_bytes=32))
    trace = traced(out, source.paths[0], 7)
    assert_agrees(trace)
    assert loaded_at(out, trace.place, "v") == 7
    assert traced(out, source.paths[0], 2).cut.cause == "not v > 2"


def test_a_file_of_further_variables_leads_to_the_same_row(build, tmp_path):
    _series(4).to_netcdf(tmp_path / "v1.nc")
    _series(4, start=4).to_netcdf(tmp_path / "v2.nc")
    _series(8).rename(v="w").to_netcdf(tmp_path / "w.nc")
    out = build(Job(sources.NetCDF(tmp_path, ["v", "w"]), shuffle=True))
    trace = traced(out, "w.nc", 6)
    assert_agrees(trace)
    assert trace.place == traced(out, "v2.nc", 2).place
    assert loaded_at(out, trace.place, "v") == 6


def test_a_step_leads_to_the_window_that_holds_it(build, tmp_path):
    _series(5).to_netcdf(tmp_path / "a.nc")
    _series(6, start=5).to_netcdf(tmp_path / "b.nc")
    out = build(Job(sources.NetCDF(tmp_path, window=3), shuffle=True))
    trace = traced(out, "b.nc", 0)
    assert_agrees(trace)
    assert loaded_at(out, trace.place, "v").tolist() == [3, 4, 5]
    assert "one of the 3 steps" in said(out, "b.nc", 0)
    assert "[3.0, 4.0, 5.0] K" in said(out, "b.nc", 0)
    assert "left those out (incomplete window of 3 steps)" in said(out, "b.nc", 5, status=2)


def test_skipped_groups_count_and_are_said_to_be_skipped(build, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"walk_{n}/path": np.full(n + 1, n) for n in range(5)})
    (tmp_path / "skip.json").write_text(json.dumps(["walk_1"]))
    out = build(Job(sources.HDF5Groups(tmp_path / "a.h5", skip=tmp_path / "skip.json")))
    trace = traced(out, "a.h5", 3)
    assert_agrees(trace)
    assert (trace.place.row, trace.stored["path"].array.tolist()) == (2, [3, 3, 3, 3])
    assert "left out by the source itself (listed to be skipped)" in said(out, "a.h5", 1, status=1)


def test_data_has_no_files_but_its_rows_have_places(build):
    data = sources.Data({"v": np.arange(20)})
    out = build(Job(data, split=Split({"train": 0.5, "val": 0.5}), shuffle=True))
    assert "give python://data as the file" in said(out, "a.parquet", 3, status=2)
    for row in range(20):
        assert loaded_at(out, traced(out, "python://data", row).place, "v") == row
    assert "rows can't be read again" in said(out, "python://data", 3)


def test_the_generators_folder_records_no_input(build, tmp_path):
    out = build(JOBS["smartpixels"](tmp_path))
    (out / "manifest.json").unlink()
    assert len(daskshard.load(out / "train"))
    assert "written by another program" in said(out / "train", "part.0.parquet", 0, status=2)


def test_class_numbers_from_paths_stay_when_another_file_is_gone(build, tmp_path):
    out = build(JOBS["calorimeter"](tmp_path))
    first, second = sorted(tmp_path.glob("*.hdf5"))
    before = traced(out, second, 3)
    first.unlink()
    assert traced(out, second, 3).as_read["label"].array == before.stored["label"].array == 1
    assert "label   RC10 (1)" in said(out, second, 3)
