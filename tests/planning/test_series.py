"""A build records where its rows stop being consecutive, on every route and for every source."""

import json
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, Split, UsageError, steps, transforms
from daskshard.filters import Where
from daskshard.planning.route import Block
from daskshard.planning.series import breaks_between
from daskshard.planning.survey import survey_inputs
from daskshard.samplers import Windows
from daskshard.sources import HDF5, HDF5Groups, NetCDF, Parquet
from tests.engine.spoiling import stop_before_the_commit
from tests.loading.test_windows import brute_force, windows_of
from tests.support import manifest_of

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")

HALVES = {"train": 0.5, "val": 0.5}
KEEP = [Where("keep", above=0)]
SPLITS = {
    "none": None,
    "contiguous": Split(HALVES, contiguous=True),
    "files": Split(files={"val": "1.*", "train": "[!2]*"}),
    "by": Split(HALVES, by="group"),
    "by_file": Split(HALVES, by_file=True),
    "where": Split(where={"train": Where("group", below=2), "val": Where("group", above=2)}),
    "balance": Split({"train": 1}, balance="label"),
}


def simulate(folder, seed, rows=160):
    """Write four files of one table, with gaps in its time, and return the table."""
    rng, row = np.random.default_rng(seed), np.arange(rows)
    table = pd.DataFrame({"row": row, "time": row + (rng.random(rows) < 0.05).cumsum()})
    table["file"] = (row + rng.integers(5)) * 4 // (rows + 4)
    table["group"] = row // rng.integers(8, 14) % 6
    table["label"] = row // 9 % 3 // 2
    table["keep"] = (rng.random(rows) > 0.1).astype(int)
    for number, own in table.groupby("file"):
        own.to_parquet(folder / f"{number}.parquet", index=False, row_group_size=7)
    return table


def assert_windows(out, table, length, stride=1, step=1):
    """Hold each split's windows against those that its rows and the input table give."""
    manifest = manifest_of(out)
    file, time, group = (table[name].to_numpy() for name in ("file", "time", "group"))
    for split in manifest["splits"]:
        rows = sorted(row for batch in daskshard.load(out, split) for row in batch["row"].tolist())
        for along in (None, "time"):

            def follows(one, other, along=along):
                goes_on = time[other] == time[one] + 1 if along else file[one] == file[other]
                in_group = "group_by" not in manifest or group[one] == group[other]
                return other == one + 1 and goes_on and in_group

            loader = daskshard.load(
                out, split, sampler=Windows(length, stride, step=step, along=along)
            )
            assert windows_of(loader) == brute_force(rows, follows, length, stride, step)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # the cluster's threads do
@pytest.mark.parametrize("split", SPLITS)
@settings(max_examples=4)
@given(data=st.data())
def test_no_window_of_a_build_crosses_a_break(build, split, data):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    with tempfile.TemporaryDirectory() as folder:
        table = simulate(Path(folder), data.draw(st.integers(0, 99)))
        job = Job(
            Parquet(folder),
            filters=one_of(KEEP, []),
            split=SPLITS[split],
            batches=Batches(one_of(9, 16), group_by=one_of(None, "group")),
            layout=one_of(Layout(records_per_shard=3), Layout("rows", records_per_shard=30)),
            piece_bytes=one_of(700, 10**6),
        )
        assert_windows(build(job), table, one_of(2, 3), one_of(1, 2), one_of(1, 2))


def test_rows_that_are_read_once_break_between_files(build, tmp_path):
    table = simulate(tmp_path, 0)
    job = Job(Parquet(tmp_path), split=SPLITS["files"], layout=Layout("rows", records_per_shard=9))
    assert "read once, and written" in str(daskshard.plan(job))
    assert_windows(build(job), table, 2)


def test_listed_rows_whose_wide_fields_stay_in_the_input(build, tmp_path):
    row = np.arange(40)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["row"], file["wide"] = row, np.ones((40, 1024))
    listed = np.flatnonzero(row % 7)
    np.save(tmp_path / "train.npy", listed[::-1])
    job = Job(HDF5(tmp_path / "a.h5"), split=Split(rows={"train": tmp_path / "train.npy"}))
    assert "temporary files leave out" in str(daskshard.plan(job))
    found = windows_of(daskshard.load(build(job), sampler=Windows(3)))
    assert found == brute_force(listed.tolist(), lambda one, other: other == one + 1, 3)


@pytest.mark.slow
def test_many_breaks_lie_beside_the_shards_whatever_the_pieces(build, tmp_path):
    table = simulate(tmp_path, 1, rows=14_000)
    for path in tmp_path.iterdir():
        pd.read_parquet(path).to_parquet(path, row_group_size=1000)
    outs = [
        build(Job(Parquet(tmp_path), filters=KEEP, layout=Layout(records_per_shard=30), **options))
        for options in ({}, {"piece_bytes": 10**5})
    ]
    names = [f"train-0000{number}-of-00002.tfbreaks" for number in range(2)]
    manifest = manifest_of(outs[0])
    assert (manifest["format_version"], manifest["other_files"]) == (1, names)
    assert len(json.dumps(manifest["splits"]["train"]["shards"])) < 600
    assert [(outs[1] / n).read_bytes() for n in names] == [
        (outs[0] / n).read_bytes() for n in names
    ]
    assert_windows(outs[0], table, 4)
    daskshard.verify(outs[0])

    damaged = outs[0] / names[1]
    damaged.write_bytes(bytes(damaged.stat().st_size))
    for use in (daskshard.verify, lambda out: daskshard.load(out, sampler=Windows(2))):
        with pytest.raises(DaskshardError, match=f"{names[1]}.*not the list of breaks"):
            use(outs[0])
    assert not list(build(Job(Parquet(tmp_path)), outs[0], overwrite=True).glob("*.tfbreaks"))


def test_a_kept_shard_learns_of_a_row_that_is_dropped_just_before_it(build, tmp_path):
    def write(name, rows, keep):
        pd.DataFrame({"row": rows, "keep": keep}).to_parquet(tmp_path / f"in/{name}.parquet")

    (tmp_path / "in").mkdir()
    write("a", [0, 1, 2], [0, 1, 1])
    write("b", [3, 4], [1, 1])
    job = Job(Parquet(tmp_path / "in"), filters=KEEP, layout=Layout("rows", records_per_shard=2))
    stop_before_the_commit(build, job, tmp_path / "out")
    same = shutil.copytree(tmp_path / "out", tmp_path / "same")
    assert manifest_of(build(job, same)) == manifest_of(build(job))
    write("a", [0, 1, 2], [1, 1, 0])
    resumed = manifest_of(build(job, tmp_path / "out"))
    assert resumed == manifest_of(build(job))
    assert resumed["splits"]["train"]["shards"][1]["breaks"] == [0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, "was shuffled.*shuffle at load"),
        ({"split": Split(HALVES)}, "at random.*`contiguous=True`, `by` or `where`"),
        ({"split": Split(HALVES, stratify="label")}, "at random"),
    ],
)
def test_scattered_rows_are_refused_and_cost_no_record(build, tmp_path, options, message):
    simulate(tmp_path, 0)
    out = build(Job(Parquet(tmp_path), filters=KEEP, **options))
    assert "breaks" not in json.dumps(manifest_of(out)["splits"])
    with pytest.raises(UsageError, match=message):
        daskshard.load(out, "train", sampler=Windows(2))


@pytest.mark.slow
@pytest.mark.parametrize("filters", [[], [Where("keep", above=0)]])
@pytest.mark.parametrize("split", [None, Split(HALVES, contiguous=True)])
def test_no_window_crosses_a_row_that_the_source_leaves_out(build, tmp_path, filters, split):
    for part in range(2):
        with h5py.File(tmp_path / f"{part}.h5", "w") as file:
            for row in range(10 * part, 10 * part + 10):
                file[f"trial_{row}/row"], file[f"trial_{row}/keep"] = row, int(row != 6)
    (tmp_path / "skip.json").write_text(json.dumps([f"trial_{n}" for n in (0, 3, 9, 14, 15)]))
    source = HDF5Groups(tmp_path / "*.h5", skip=tmp_path / "skip.json")
    out = build(
        Job(source, filters=filters, split=split, layout=Layout("rows", records_per_shard=4))
    )
    for name in manifest_of(out)["splits"]:
        rows = [row for batch in daskshard.load(out, name) for row in batch["row"].tolist()]
        expected = brute_force(rows, lambda a, b: b == a + 1 and b != 10, 2)
        assert windows_of(daskshard.load(out, name, sampler=Windows(2))) == expected


def test_nor_steps_that_fill_no_row(build, tmp_path):
    days = pd.date_range("2003-01-01", periods=10)
    for part in range(2):
        write_steps(tmp_path / f"{part}.nc", days[5 * part :][:5])
    out = build(Job(NetCDF(tmp_path, window=2), split=Split({"train": 1}, by_file=True)))
    times = daskshard.load(out, sampler=Windows(2))[0]["time"].view("M8[us]")
    assert np.array_equal(times.reshape(2, 4), days.to_numpy().reshape(2, 5)[:, :4])


def write_steps(path, times, name="level", values=None, **coordinates):
    path.parent.mkdir(exist_ok=True)
    values = np.ones((len(times), 2, 2), "f4") if values is None else values
    array = xr.DataArray(values, {"time": times, **coordinates}, ["time", "y", "x"], name=name)
    array.to_netcdf(path, engine="h5netcdf")


def seams(source):
    """Return the rows that start another series, and those that start a file which may."""
    survey = survey_inputs(source, source.locate()[0], 200, exact=True)
    blocks = [Block(0, number, piece.rows) for number, piece in enumerate(survey.pieces)]
    ends = {(0, n): (survey.starts[n], survey.starts[n + 1] - 1) for n in range(len(blocks))}
    found = breaks_between(blocks, ends, Job(source), survey)
    return found.new_series.tolist(), found.new_files.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("names", [["level"], ["level", "flow"]])
@pytest.mark.parametrize(("frequency", "steps"), [("6h", 5), ("D", 1), ("MS", 12), ("MS", 1)])
def test_files_are_one_series_where_their_times_go_on(tmp_path, names, frequency, steps):
    times = pd.date_range("2003-01-01", periods=6 * steps, freq=frequency)
    for name in names:
        for part in (0, 1, 2, 4, 5):
            write_steps(tmp_path / f"{name}_{part}.nc", times[part * steps :][:steps], name)
    assert seams(NetCDF(tmp_path)) == ([], [3 * steps])


def test_files_whose_own_times_fall_are_no_series(tmp_path):
    days = pd.date_range("2020", periods=6)
    write_steps(tmp_path / "a.nc", days[:3][::-1])
    write_steps(tmp_path / "b.nc", days[3:][::-1])
    assert seams(NetCDF(tmp_path)) == ([], [3])


def test_so_are_snapshots_whose_lead_times_differ(tmp_path):
    for day in (1, 2, 3, 5):
        coordinates = {"time": np.datetime64(f"2003-01-0{day}", "ns"), "forecast_period": 24 * day}
        array = xr.DataArray(np.ones((2, 2)), coordinates, ["y", "x"], name="level")
        array.to_netcdf(tmp_path / f"{day}.nc", engine="h5netcdf")
    assert seams(NetCDF(tmp_path, dimension="time")) == ([], [3])


def test_runs_and_places_are_series_of_their_own(tmp_path):
    days = pd.date_range("2003-01-01", periods=8)
    for number in (0, 1):
        own = days[4 * number :][:4]
        write_steps(tmp_path / f"again/{number}.nc", days[:4])
        write_steps(tmp_path / f"run={number}/a.nc", own)
        write_steps(tmp_path / f"sites/{number}.nc", own, station=f"site {number}")
    assert seams(NetCDF(tmp_path / "again")) == ([], [4])
    assert seams(NetCDF(tmp_path, pattern="run=*/*.nc")) == ([4], [])
    assert seams(NetCDF(tmp_path / "sites")) == ([4], [])


@pytest.fixture(scope="module")
def climate(build, tmp_path_factory):
    """Simulated monthly maps in yearly files, and their dataset with the last two years apart."""
    folder, months = tmp_path_factory.mktemp("years"), pd.date_range("2000", periods=96, freq="MS")
    phases = np.random.default_rng(0).uniform(0, 6, (4, 5))
    maps = (280 + 9 * np.sin(np.arange(96)[:, None, None] * np.pi / 6 + phases)).astype("f4")
    for start in range(0, 96, 12):
        own = slice(start, start + 12)
        write_steps(folder / f"{months[start].year}.nc", months[own], "air", maps[own])
    where = {"train": Where("time", below="2005-12-15"), "val": Where("time", above="2005-12-15")}
    job = Job(NetCDF(folder), steps=[steps.Standardize("air")], split=Split(where=where))
    return maps, build(job)


@pytest.mark.parametrize("along", [None, "time"])
def test_years_give_numpys_sliding_windows(climate, along):
    maps, out = climate
    assert sum(path.stat().st_size for path in out.glob("*.tf*")) < maps.nbytes + 96 * 8 + 500
    expected = {"train": maps[:72], "val": maps[72:]}
    for name, own in expected.items():
        expected[name] = np.moveaxis(sliding_window_view(own, 3, axis=0), -1, 1)
    for names in (["train"], ["train", "val"]):
        loader = daskshard.load(out, names, sampler=Windows(3, along=along))
        found = np.concatenate([loader.restore("air", batch["air"]) for batch in loader])
        np.testing.assert_allclose(found, np.concatenate([expected[n] for n in names]), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["to_keras", "to_tensorflow"])
def test_keras_learns_the_next_month(climate, adapter):
    import keras

    cuts = [transforms.Slice("air", 2, None, into="next"), transforms.Slice("air", 0, 2)]
    options = {"sampler": Windows(3), "transforms": cuts, "batch_size": 8, "shuffle": True}
    batches = getattr(daskshard.load(climate[1], "train", **options), adapter)("air", "next")
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((2, 4, 5)),
            layers.Permute((2, 3, 1)),
            layers.Dense(1, kernel_initializer="zeros"),
            layers.Permute((3, 1, 2)),
        ]
    )
    model.compile(keras.optimizers.SGD(0.2), "mse")
    assert model.fit(batches, epochs=10, verbose=0).history["loss"][-1] < 0.01
