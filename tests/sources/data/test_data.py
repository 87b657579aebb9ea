"""A user's own dataframe or arrays: equal to their library, computed once, and never stale."""

import os
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import get_worker
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job, Split, UsageError, recipes, steps
from daskshard.cluster.connection import Connection
from daskshard.cluster.existing import ActiveClient
from daskshard.filters import Where
from daskshard.sources import Data, NetCDF, Parquet
from daskshard.sources.data import partitions
from tests.support import invoke_cli, manifest_of, run_cli, shard_bytes


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "_PARTITION_BYTES", 600)


def loaded(folder, split=None):
    return daskshard.load(folder, split, batch_size=10**6)[0]


def drawn_frame(rows, seed):
    rng = np.random.default_rng(seed)
    # Runs, so that some partitions have no missing value, and others nothing else.
    absent = np.repeat(rng.random(rows) < 0.4, 7)[:rows] & (np.arange(rows) > 0)
    return pd.DataFrame(
        {
            "f": rng.normal(size=rows).astype("f4"),
            "big": pd.Series(rng.integers(2**62, size=rows), dtype="Int64").mask(absent),
            "text": pd.Series(
                [None if no else f"é{n}" for n, no in enumerate(absent)], dtype=object
            ),
            "kind": pd.Categorical(rng.choice(["b", "a"], rows)),
            "time": pd.Series(rng.integers(10**18, size=rows).astype("M8[ns]")).mask(absent),
            "hits": [np.arange(n, dtype="i2") for n in [0, 2, *rng.integers(3, size=rows - 2)]],
        }
    )


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(2, 60), st.integers(0, 99), st.integers(0, 6), st.sampled_from([100, 2**20]))
def test_a_dataframe_equals_pandas(build, rows, seed, dask_partitions, piece_bytes):
    frame = data = drawn_frame(rows, seed)
    if dask_partitions:
        with dask.config.set({"dataframe.convert-string": False}):
            data = dd.from_pandas(frame, dask_partitions).optimize()
    batch, absent = loaded(build(Job(Data(data), piece_bytes=piece_bytes))), frame["big"].isna()
    np.testing.assert_array_equal(batch["f"], frame["f"].to_numpy(), strict=True)
    assert batch["big"].tolist() == frame["big"].fillna(0).tolist()
    assert [text.decode() for text in batch["text"]] == frame["text"].fillna("").tolist()
    assert [text.decode() for text in batch["kind"]] == frame["kind"].tolist()
    assert batch["time"][~absent].tolist() == frame["time"][~absent].astype("int64").tolist()
    for name in ("big", "text", "time"):
        assert batch.get(f"{name}_missing", np.zeros(rows)).tolist() == absent.tolist()
    hits = [row[:n].tolist() for row, n in zip(batch["hits"], batch["hits_length"], strict=True)]
    assert hits == [row.tolist() for row in frame["hits"]]


def test_a_dataframe_gives_the_shards_of_its_parquet_file(build, tmp_path):
    frame = drawn_frame(50, 0).set_index(pd.Index(np.arange(50) ** 2, name="id"))
    frame.to_parquet(tmp_path / "a.parquet")
    options = {"split": Split({"a": 0.5, "b": 0.5}, stratify="kind"), "shuffle": True}
    expected = shard_bytes(build(Job(Parquet(tmp_path / "a.parquet"), **options)))
    assert shard_bytes(build(Job(Data(frame), **options))) == expected


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(1, 50), st.tuples(*[st.integers(1, 9)] * 3), st.integers(1, 50))
def test_dask_arrays_equal_numpy_however_they_are_chunked(build, rows, chunks, other_chunks):
    x, y = np.arange(rows * 12, dtype="f4").reshape(rows, 3, 4), np.arange(rows)
    names = [f"row {n}" for n in range(rows)]
    data = {"x": da.from_array(x, chunks), "y": da.from_array(y, other_chunks), "name": names}
    batch = loaded(build(Job(Data(data))))
    np.testing.assert_array_equal(batch["x"], x, strict=True)
    np.testing.assert_array_equal(batch["y"], y, strict=True)
    assert [name.decode() for name in batch["name"]] == names


def test_fields_of_unknown_length_are_lined_up_partition_by_partition(build):
    frame = dd.from_pandas(pd.DataFrame({"a": range(20), "b": range(20, 40)}), 4).query("a > 7")
    batch = loaded(build(Job(Data({"x": frame.to_dask_array(), "y": frame["a"]}))))
    assert batch["x"].tolist() == [[a, a + 20] for a in range(8, 20)]
    assert batch["y"].tolist() == list(range(8, 20))
    for other, message in [
        (frame["a"].repartition(npartitions=2), "need the same partitions"),
        (frame["a"][frame["a"] < 12], "partition [23]: The fields differ in length"),
        (np.arange(12), "'y' can't be lined up"),
    ]:
        with pytest.raises(DaskshardError, match=message):
            build(Job(Data({"x": frame.to_dask_array(), "y": other})))


def simulated_climate():
    rng = np.random.default_rng(0)
    t = rng.normal(280, 9, (3, 40, 4)).astype("f4")
    return xr.Dataset(
        {"t": (("y", "time", "x"), t, {"units": "K"}), "height": (("y", "x"), t[:, 0] * 2)},
        {"time": pd.date_range("2000", periods=40, freq="YS"), "y": [1.0, 2, 3], "x": range(4)},
    )


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, {"time": 7}, {"x": 1}])
def test_a_dataset_equals_xarray_and_its_netcdf_file(build, tmp_path, chunks):
    dataset, fields = simulated_climate(), ["t", "height", "time"]
    dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    split = Split(where={"old": Where("time", below="2030"), "new": Where("time", at_least="2030")})
    out = build(Job(Data(dataset.chunk(chunks) if chunks else dataset, fields), split=split))
    batch = loaded(out, "new")
    expected = dataset["t"].sel(time=slice("2030", None)).transpose("time", ...).values
    np.testing.assert_array_equal(batch["t"], expected, strict=True)
    np.testing.assert_array_equal(batch["height"], [dataset["height"].values] * 10)
    of_file = build(Job(NetCDF(tmp_path / "a.nc", fields), split=split))
    assert manifest_of(out)["meanings"].keys() == manifest_of(of_file)["meanings"].keys()
    np.testing.assert_array_equal(batch["t"], loaded(of_file, "new")["t"])


def noting(folder):
    """A function of a partition that leaves a file for each call, with its worker's address."""

    def note(part):
        if len(part):
            (folder / uuid.uuid4().hex).write_text(get_worker().address)
        return part

    folder.mkdir()
    return note


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frame", "arrays", "dataset"])
def test_each_partition_is_computed_once_and_by_a_worker(build, client, tmp_path, kind):
    note, values = noting(tmp_path / "calls"), np.arange(200.0)
    if kind == "frame":
        frame = dd.from_pandas(pd.DataFrame({"a": values}), 5)
        frame = frame.map_partitions(note, meta=frame._meta)
        data = frame.assign(b=frame["a"] - frame["a"].mean())
    else:
        a = da.from_array(values, 40).map_blocks(note, meta=values[:0])
        data = {"a": a, "b": a - a.mean()}
        if kind == "dataset":
            data = xr.Dataset({name: ("time", array) for name, array in data.items()})
    split = Split({"train": 0.5, "val": 0.5}, by="key")  # a pass more
    derive, fit = [steps.Compute("key", "a > 99")], [steps.Standardize("a")]
    out = build(Job(Data(data), derive=derive, split=split, steps=fit))
    workers = [path.read_text() for path in (tmp_path / "calls").iterdir()]
    assert len(workers) == 5
    assert set(workers) <= set(client.nthreads())
    assert sorted(loaded(out, ["train", "val"])["b"]) == (values - values.mean()).tolist()
    assert not (out / ".build").exists()


def test_no_task_carries_what_this_process_holds(build):
    class Unsendable(dict):
        def __reduce__(self):
            raise AssertionError

    assert loaded(build(Job(Data(Unsendable(a=[1, 2])), shuffle=True)))["a"].sum() == 3


def test_changed_data_is_never_up_to_date(client, tmp_path):
    def built(job, **options):
        return daskshard.build(job, tmp_path / "out", cluster=ActiveClient(client), **options)

    # Dask's token is the same whatever the file holds.
    file = tmp_path / "a.npy"
    np.save(file, [1, 2])
    array = da.from_delayed(dask.delayed(np.load, pure=True)(str(file)), (2,), "i8")
    job = Job(Data(array))
    assert [built(job).up_to_date for _ in range(2)] == [False, True]
    np.save(file, [1, 3])
    with pytest.raises(DaskshardError, match="changed input python://data"):
        built(job)
    assert loaded(tmp_path / "out")["x"].tolist() == [1, 2]
    built(job, overwrite=True)
    assert loaded(tmp_path / "out")["x"].tolist() == [1, 3]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data["t"].values.__setitem__((2, 39, 3), 0),
        lambda data: data["t"].attrs.update(units="degC"),
        lambda data: data.coords.update({"y": [1.0, 2, 4]}),
    ],
)
def test_a_change_in_place_of_a_value_or_its_meaning_is_noticed(build, change):
    job = Job(Data(dataset := simulated_climate()))
    out = build(job)
    build(job, out)
    change(dataset)
    with pytest.raises(DaskshardError, match="changed input"):
        build(job, out)


def test_another_job_is_refused_before_anything_is_computed(build, tmp_path):
    array = da.arange(4).map_blocks(noting(tmp_path / "calls"), meta=np.arange(0))
    out = build(Job(Data(array)))
    with pytest.raises(DaskshardError, match="seed was the default, now 1"):
        build(Job(Data(array), seed=1), out)
    assert len(os.listdir(tmp_path / "calls")) == 1


def test_an_interrupted_build_goes_on_only_with_the_same_values(build, tmp_path, monkeypatch):
    def interrupted(job, out):
        with monkeypatch.context() as patch:
            patch.setattr("daskshard.engine.stages.commit", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                build(job, out)
        assert not list(out.glob(".build/data-*"))
        (out / ".build" / f"data-{'0' * 12}").mkdir()  # as after a kill
        return {path.stat().st_ino for path in out.rglob("*.tfrecord")}

    values = np.arange(300.0)
    job = Job(Data(values), steps=[steps.Standardize("x")])
    shards = interrupted(job, tmp_path / "same")
    assert {
        path.stat().st_ino for path in build(job, tmp_path / "same").glob("*.tfrecord")
    } == shards
    assert not (tmp_path / "same" / ".build").exists()
    interrupted(job, tmp_path / "other")
    values[0] = 1000
    assert shard_bytes(build(job, tmp_path / "other")) == shard_bytes(build(job))


@pytest.mark.slow
def test_one_and_two_workers_give_the_same_bytes(tmp_path):
    frame = dd.from_pandas(drawn_frame(500, 1).drop(columns="hits"), 6).shuffle("kind")
    job = recipes.auto(frame, standardize=["f"], split={"train": 0.8, "val": 0.2}, shuffle=True)
    files = []
    for workers in (1, 2):
        out = tmp_path / str(workers)
        daskshard.build(job, out, cluster=daskshard.cluster.Local(workers), quiet=True)
        files.append({path.name: path.read_bytes() for path in out.iterdir()})
    assert files[0] == files[1]
    assert sorted(loaded(out, ["train", "val"])["big"]) == sorted(frame["big"].compute().fillna(0))


@pytest.mark.slow
def test_a_job_file_names_a_function_that_returns_the_data(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dask.array as da\n"
        "def double(block): return 2 * block\n"
        "def rows(): return {'n': da.arange(6, chunks=2).map_blocks(double)}\n"
    )
    (tmp_path / "job.yaml").write_text("source: {type: data, data: 'mine:rows'}\n")
    words = "build", tmp_path / "job.yaml", "-o", tmp_path / "out"
    assert "6 rows" in invoke_cli(*words, "--dry-run").output
    assert run_cli(*words).returncode == 0
    assert loaded(tmp_path / "out")["n"].tolist() == [0, 2, 4, 6, 8, 10]


def test_a_dry_run_counts_the_rows_and_writes_nothing():
    frame = dd.from_pandas(pd.DataFrame({"a": range(20), "b": "x"}), 4).query("a > 7")
    plan = daskshard.plan(recipes.auto(frame, fields=["a"]))
    assert (plan.rows, plan.fields) == ({"train": 12}, {"a": "int64"})


def test_only_the_wanted_columns_are_computed(build):
    def read(number, columns=None):
        return pd.DataFrame({c: [number if c == "a" else 1 // 0] for c in columns or "ab"})

    frame = dd.from_map(read, [1, 2], meta={"a": "i8", "b": "i8"})
    assert loaded(build(Job(Data(frame, ["a"]))))["a"].tolist() == [1, 2]
    with pytest.raises(DaskshardError, match=r"^the data: There is no field 'c'"):
        build(Job(Data(frame, ["c"])))
    with pytest.raises(DaskshardError, match=r"^Computing the data failed with ZeroDivisionError"):
        build(Job(Data(frame)))


def test_lists_that_dask_has_made_text_get_a_warning(build):
    frame = dd.from_pandas(pd.DataFrame({"hits": [[1], [2, 3]]}), 1)
    with pytest.warns(DaskshardWarning, match="'hits' holds text that looks like lists"):
        build(Job(Data(frame)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "^the data: The fields differ in length"),
        (pd.DataFrame({"a": []}), "no rows in the data"),
        ({"a": [1] * 200 + [object()]}, r"^the data, partition 2: 'a' holds objects"),
        ({"a": [1] * 75 + ["x"]}, "'a' (is int64 in partition 0, but bytes|holds objects)"),
    ],
)
def test_bad_data_gets_a_short_error_and_leaves_nothing(build, tmp_path, data, message):
    with pytest.raises(DaskshardError, match=message):
        build(Job(Data(data)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_rows_and_paths_are_not_taken_for_each_other(tmp_path):
    frame = pd.DataFrame({"a": [1]})
    frame.to_parquet(path := str(tmp_path / "a.parquet"))
    for paths in (np.array([path]), pd.Series([path]), pd.Index([path])):
        assert recipes.auto(paths).source == Parquet(path)
    with pytest.raises(UsageError, match=r"not a dataframe\. Give that to sources\.Data"):
        Parquet(frame)
    with pytest.raises(UsageError, match="expected a dataframe"):
        Data(path)
    assert Data(frame) == Data(frame) != Data(frame.copy())


def test_a_data_array_needs_no_name_and_its_dates_may_have_a_zone(build):
    dataset = simulated_climate()
    assert list(daskshard.plan(Job(Data(dataset["t"] + dataset["height"], ["values"]))).fields)
    days = pd.date_range("1970-01-01 01:00", periods=2, tz="CET", name="time")
    batch = loaded(build(Job(Data(pd.DataFrame({0: [1, 2]}, days).to_xarray(), ["time", "0"]))))
    assert (batch["time"].tolist(), batch["0"].tolist()) == ([0, 86_400 * 10**6], [1, 2])


def test_netcdfs_default_fill_in_a_dataset_gets_a_warning(build):
    dataset = xr.Dataset({"t": ("time", np.float32([1, 9.969209968386869e36]))})
    with pytest.warns(DaskshardWarning, match="'t' holds 9.97e\\+36, which NetCDF stores"):
        build(Job(Data(dataset)))


def test_a_delayed_dataframe_is_one_partition(build):
    assert loaded(build(Job(Data(dask.delayed(pd.DataFrame)({"a": [3]})))))["a"].tolist() == [3]


def test_a_field_that_is_needed_and_not_read_gets_the_fix():
    job = Job(Data({"a": [1], "b": [2]}, ["a"]), filters=[Where("b", above=0)])
    with pytest.raises(DaskshardError, match=r"no field 'b'.* add it to the source's `fields`"):
        daskshard.plan(job)


@pytest.mark.parametrize("kind", ["frame", "arrays", "dataset"])
def test_the_graph_gets_no_more_layers_with_more_partitions(kind):
    def layers(count):
        values = da.arange(75 * count, chunks=75)
        data = {
            "frame": dd.from_dask_array(values),
            "arrays": {"x": values, "in_memory": np.arange(len(values))},
            "dataset": xr.Dataset({"x": ("time", values)}),
        }[kind]
        found = Data(data).partitions(data)
        assert len(found.parts) >= count
        return len(found.tasks(len).graph.layers)

    assert layers(40) == layers(4)


@pytest.mark.slow
def test_many_partitions_answer_in_groups_and_keep_their_order(build, monkeypatch):
    answers, results = [], Connection.results

    def counting(self, collection, *more, **options):
        answers.append(len(collection.__dask_keys__()))
        return results(self, collection, *more, **options)

    monkeypatch.setattr(Connection, "results", counting)
    out = build(Job(Data(dd.from_pandas(pd.DataFrame({"x": range(193)}), chunksize=1))))
    assert loaded(out)["x"].tolist() == list(range(193))
    assert answers[0] == 65
