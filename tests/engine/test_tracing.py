"""A step's error names its file and its row there, on every route and in every pass."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskshard import Batches, DaskshardError, Job, Layout, Split, filters, sources, steps
from daskshard.planning import regrouping
from daskshard.planning.route import ReadOnce, ReadTwice
from daskshard.planning.staged_routes import Regrouped, Shuffled, Staged
from tests.planning.test_routes import route_of

ROWS, BAD = 60, 43
SMALL = {"piece_bytes": 600, "batches": Batches(7), "layout": Layout(records_per_shard=2)}
KEPT = [filters.Where("kept", equals=1)]
# Blocks, so that the bad row is certain to be a training row, with other rows before it
SPLIT = Split({"val": 0.4, "train": 0.6}, contiguous=True)
ROUTES = {
    ReadTwice: {"filters": KEPT},
    Staged: {"filters": KEPT, "split": SPLIT},
    Shuffled: {"filters": KEPT, "split": SPLIT, "shuffle": True},
    Regrouped: {"filters": KEPT, "split": SPLIT, "shuffle": True},
}
PASSES = {
    "first": [steps.Log10("x"), steps.Standardize("x")],
    "further": [steps.ScaleByMaximum("x"), steps.Log10("x"), steps.Standardize("x")],
    "write": [steps.ScaleByMaximum("x"), steps.Log10("x")],
}


def values(bad=None):
    found = np.arange(1.0, ROWS + 1)
    if bad is not None:
        found[bad] = -300
    return found


@pytest.fixture
def tables(tmp_path):
    """Three files, of which the second has the bad row. A filter drops every third row."""
    for number in range(3):
        columns = {"x": values(BAD if number == 1 else None), "kept": np.sign(np.arange(ROWS) % 3)}
        pd.DataFrame(columns).to_parquet(tmp_path / f"{number}.parquet", row_group_size=16)
    return sources.Parquet(tmp_path)


def failure(build, job):
    with pytest.raises(DaskshardError) as raised:
        build(job)
    assert type(raised.value) is DaskshardError
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("when", PASSES)
@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.__name__)
def test_the_row_is_named_on_every_route(build, tables, tmp_path, monkeypatch, route, when):
    if route is Regrouped:
        monkeypatch.setattr(regrouping, "MOST_READS", 1)
    job = Job(tables, steps=PASSES[when], **ROUTES[route], **SMALL)
    assert type(route_of(job)) is route
    assert failure(build, job).startswith(f"{tmp_path}/1.parquet, row {BAD}: 'x' holds -")


def raises_on_negatives(batch):
    if count := (batch["x"] < 0).sum():
        raise ValueError(f"{count} of {len(batch['x'])} are negative")
    return batch


@pytest.mark.parametrize(
    "step",
    [
        steps.Cast("x", "int8"),
        steps.Vocabulary("x", range(ROWS + 1)),
        steps.Function(raises_on_negatives),
    ],
    ids=lambda step: step.type,
)
def test_the_row_is_named_for_any_step(build, tables, tmp_path, step):
    job = Job(tables, steps=[step], **SMALL)
    assert type(route_of(job)) is ReadOnce
    assert failure(build, job).startswith(f"{tmp_path}/1.parquet, row {BAD}: ")


def test_a_row_is_named_where_a_random_split_has_it(build, tables, tmp_path):
    job = Job(tables, steps=PASSES["write"], split=Split({"train": 0.5, "val": 0.5}), **SMALL)
    assert f"1.parquet, row {BAD}: " in failure(build, job)


def test_a_failure_of_no_one_row_names_none(build, tables):
    def takes_few(batch):
        if len(batch["x"]) > 10:
            raise ValueError("too many")
        return batch

    message = failure(build, Job(tables, steps=[steps.Function(takes_few)], **SMALL))
    assert re.search(r"in the rows for train-\S+: .*too many", message)


def test_a_wide_row_that_stays_in_the_input_is_named(build, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.repeat(values(BAD)[:, None], 1024, 1)
    job = Job(sources.HDF5(tmp_path), steps=PASSES["write"], shuffle=True, piece_bytes=10**5)
    assert route_of(job).wide
    assert f"a.h5, row {BAD}: " in failure(build, job)


def test_a_group_is_named_too(build, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"run_{number}/x": [value] for number, value in enumerate(values(BAD))})
    job = Job(sources.HDF5Groups(tmp_path), steps=[steps.Log10("x")], **SMALL)
    assert f"a.h5, row {BAD} (group 'run_{BAD}'): " in failure(build, job)


@pytest.mark.parametrize(("window", "row"), [(None, BAD), (4, 40)])
def test_a_step_of_a_series_is_counted_within_its_file(build, tmp_path, window, row):
    for name, start, bad in (("a", ROWS, BAD), ("b", 0, None)):  # a.nc comes second in time
        times = pd.Timestamp("2020-01-01") + pd.to_timedelta(start + np.arange(ROWS), "D")
        xr.Dataset({"x": ("time", values(bad))}, {"time": times}).to_netcdf(tmp_path / f"{name}.nc")
    job = Job(sources.NetCDF(tmp_path, ["x"], window=window), steps=[steps.Log10("x")], **SMALL)
    assert re.match(rf"{tmp_path}/a\.nc, row {row}\b", failure(build, job))


def test_a_filters_error_names_its_row_too(build, tmp_path):
    texts = ["n/a" if row == BAD else str(row) for row in range(ROWS)]
    pd.DataFrame({"t": texts}).to_parquet(tmp_path / "a.parquet", row_group_size=16)
    job = Job(sources.Parquet(tmp_path), filters=[filters.Where("t", above=2)], **SMALL)
    assert failure(build, job).startswith(f"{tmp_path}/a.parquet, row {BAD}: 't' is text such as")
