"""An xarray Dataset gives the rows that xarray shows, in the fields that its file would give."""

from dataclasses import replace

import cftime
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from daskshard.core.batch import concat
from daskshard.core.meaning.meaning import UNKNOWN
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import conform, unify
from daskshard.errors import DaskshardError
from daskshard.sources import NetCDF
from daskshard.sources.netcdf.xarray import dataset_table, narrowed
from tests.sources.netcdf.support import HOURS, rows, same, survey, write


def read(dataset, fields=None, dimension=None, step=2):
    """Return the written fields, the schema and the first table, read in ranges of `step` rows."""
    dataset, axis = narrowed(dataset, fields, dimension)
    starts = range(0, dataset.sizes[axis], step)
    ranges = (dataset.isel({axis: slice(start, start + step)}).compute() for start in starts)
    tables = [dataset_table(one, fields, axis) for one in ranges]
    schema = unify(("a range", table.schema) for table in tables)
    batches = [table.in_schema(schema) for table in tables]
    columns = {n: concat([conform(n, b[n], field) for b in batches]) for n, field in schema.items()}
    return flatten_batch(columns), schema, tables[0]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), count=st.integers(1, 7), step=st.integers(1, 7))
def test_rows_are_what_xarray_shows_in_any_ranges(seed, count, step):
    rng = np.random.default_rng(seed)
    absent = rng.random(count) < 0.3
    seen = (rng.integers(0, 10**6, count) * rng.choice([1, 1000], count)).astype("M8[ns]")
    lead = rng.integers(0, 99, count).astype("m8[s]")
    seen[absent], lead[absent] = "NaT", "NaT"
    words = np.array([None if gone else f"é{n}" for n, gone in enumerate(absent)], object)
    dataset = xr.Dataset(
        {
            "v": (("x", "time"), rng.random((3, count), "f4")),
            "full": ("time", np.full(count, 65535, "u2")),
            "ok": ("time", absent),
            "seen": ("time", seen),
            "lead": ("time", lead),
            "word": ("time", words),
        },
        {"time": pd.date_range("2001", periods=count)},
    )
    dataset.v.encoding = {"scale_factor": 2.0, "_FillValue": dataset.v.values[0, 0]}
    found, schema, _ = read(dataset, step=step)
    same(found["v"], dataset.v.values.T)
    same(found["full"], dataset.full.values)
    same(found["ok"], absent)
    assert schema["time"].unit == "datetime64[us]"
    for name in ("time", "seen", "lead"):
        known = ~np.isnat(dataset[name].values)
        assert (found[name].view(schema[name].unit) == dataset[name].values)[known].all()
    assert found["word"].tolist() == [(word or "").encode() for word in words]
    for name in ("seen", "lead", "word"):
        same(found.get(f"{name}_missing", np.zeros(count, bool)), absent)


@pytest.mark.slow
@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
@pytest.mark.parametrize("options", [{}, {"decode_cf": False}, {"decode_coords": "all"}])
def test_a_dataset_gives_what_its_file_gives(tmp_path, calendar, options):
    packed = {"scale_factor": 0.5, "_FillValue": np.int16(-1), "valid_range": np.int16([0, 20])}
    hours = np.arange(5.0) * 2000
    variables = {
        "time": ("time", hours, HOURS | {"calendar": calendar, "bounds": "ends"}),
        "ends": ("time two", np.add.outer(hours, [0, 6])),
        "x": ("x", np.float32([3, 2, 1]), {"units": "m"}),
        "height": ("", 1.5, {"units": "m"}),
        "v": ("time x", np.arange(-1, 14, dtype="i2").reshape(5, 3), packed | {"units": "K"}),
        "w": ("time", np.arange(5.0), {"coordinates": "height"}),
        "name": ("time", list("abcde")),
        "depth": ("x", [7.0, 8, 9]),
    }
    path = write(tmp_path / "a.nc", variables)
    for fields in (None, ["ends", "depth", "height", "v"]):
        with xr.open_dataset(path, **options) as dataset:
            found, schema, first = read(dataset, fields)
        expected = survey(NetCDF(path, fields))
        assert schema == expected.schema
        for name, values in rows(NetCDF(path, fields)).items():
            same(found[name], values)
            unpacked = {"scale": 1, "offset": 0, "missing": ()}
            ours, theirs = first.meanings[name], expected.meanings.get(name, UNKNOWN)
            assert replace(ours, **unpacked) == replace(theirs, **unpacked)
        assert [text[1:] for text in first.warnings] == [text[1:] for text in expected.warnings]


def test_dates_of_another_calendar_count_microseconds():
    dates = xr.date_range("1860-02-29", periods=3, calendar="360_day", use_cftime=True)
    found, schema, _ = read(xr.Dataset({"v": ("when", [1, 2, 3])}, {"when": dates}))
    assert schema["when"].unit == "microseconds since 1970-01-01 (360_day)"
    back = cftime.num2date(found["when"], "microseconds since 1970-01-01", "360_day")
    assert list(back) == list(dates)


def test_narrowing_computes_nothing_and_drops_other_data():
    cube = (("x", "time"), np.ones((2, 4)))
    words = ("time", np.array(list("abcd"), object))
    dataset = xr.Dataset({"a": cube, "b": cube, "word": words}, {"x": [1, 2]}).chunk(time=2)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        kept, axis = narrowed(dataset, ["a", "word"], None)
    assert (set(kept.variables), axis) == ({"a", "word", "x"}, "time")


def test_stacked_samples_and_snapshots_are_rows():
    values = np.arange(6).reshape(2, 3)
    dataset = xr.Dataset({"v": (("y", "x"), values)}, {"y": [5, 6], "x": [1, 2, 3]})
    found, _, first = read(dataset.stack(sample=("y", "x")), dimension="sample")
    same(found["v"], values.ravel())
    same(found["y"], np.repeat([5, 6], 3))
    assert "types that a field can't hold: sample" in first.warnings[0]
    found, *_ = read(dataset.assign_coords(time=np.datetime64("2001", "s")), dimension="time")
    same(found["v"], values[np.newaxis])
    assert found["time"].view("M8[us]") == np.datetime64("2001")


@pytest.mark.parametrize(
    ("fields", "dimension", "message"),
    [
        (["V"], None, "no variable 'V' in the Dataset. Did you mean 'v'"),
        (None, "tim", "no dimension 'tim' in the Dataset. Did you mean 'time'"),
        (["v", "odd"], None, "'odd' has a type that a field can't hold"),
    ],
)
def test_mistakes_are_named(fields, dimension, message):
    dataset = xr.Dataset({"v": ("time", [1, 2]), "odd": ("time", np.array([{}, {}]))})
    with pytest.raises(DaskshardError, match=message):
        read(dataset, fields, dimension)
