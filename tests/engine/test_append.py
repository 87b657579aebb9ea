import json
import os
import shutil
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import (
    Batches,
    DaskshardError,
    DaskshardWarning,
    Job,
    Layout,
    Split,
    UsageError,
    samplers,
    sources,
    steps,
)
from daskshard.cluster.existing import ActiveClient
from daskshard.filters import Where
from tests.engine.appending import arrive, data_files, keys_of, stored, table_of
from tests.promises.test_stored_datasets import table as stored_table
from tests.support import invoke_cli, manifest_of, tensorflow_batches

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")

FRACTIONS = {"train": 0.6, "val": 0.2, "test": 0.2}
WAYS = {
    "none": None,
    "random": Split(FRACTIONS),
    "contiguous": Split(FRACTIONS, contiguous=True),
    "within": Split(FRACTIONS, within="parity"),
    "files": Split({"train": 0.7, "val": 0.3}, files={"test": "[27].parquet"}),
    "by": Split(FRACTIONS, by="patient"),
    "by_file": Split(FRACTIONS, by_file=True),
    "stratify": Split(FRACTIONS, stratify="label"),
    "by_and_stratify": Split(FRACTIONS, by="patient", stratify="label"),
    "where": Split(where={"train": Where("x", below=0.2), "val": Where("x", at_least=0.4)}),
    "balance": Split(FRACTIONS, balance="label"),
    "by_and_balance": Split(FRACTIONS, by="patient", balance="label"),
}


def job_of(folder, **options):
    options = {"steps": [steps.Standardize("x")], "batches": Batches(8), **options}
    return Job(sources.Parquet(folder), **options)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=3, phases=[Phase.generate])
@given(
    later=st.lists(st.tuples(st.sampled_from([1, 3, 5, 7, 9]), st.integers(1, 30)), min_size=1,
                   max_size=3, unique_by=lambda file: file[0]),
    least=st.sampled_from([None, -0.7]),
    shuffle=st.booleans(),
    layout=st.sampled_from(["batches", "rows"]),
    piece_bytes=st.sampled_from([300, 10**6]),
)  # fmt: skip
def test_appends_move_nothing_and_hold_each_row_once(
    build, tmp_path_factory, way, later, least, shuffle, layout, piece_bytes
):
    folder = arrive(tmp_path_factory.mktemp("in"), 2, 4, 6)
    parity = {"parity": sources.PathField(r"(\d)\.parquet", {str(n): n % 2 for n in range(10)})}
    job = Job(
        sources.Parquet(folder, path_fields=parity),
        filters=[] if least is None else [Where("x", above=least)],
        steps=[steps.Standardize("x")],
        split=WAYS[way],
        shuffle=shuffle,
        batches=Batches(8),
        layout=Layout(layout, records_per_shard=5 if layout == "batches" else 40),
        piece_bytes=piece_bytes,
        row_id="id",
    )
    out = build(job)
    fitted = manifest_of(out)["steps"]
    for file, rows in later:
        before, files = stored(out), data_files(out)
        arrive(folder, file, rows=rows)
        build(job, out, append=True)
        assert files.items() <= data_files(out).items()
        for name, now in stored(out).items():
            for field, old in before[name].items():
                assert now[field][: len(old)].tobytes() == old.tobytes()

    whole = pd.concat(map(pd.read_parquet, folder.iterdir())).set_index("key")
    manifest, splits = manifest_of(out), stored(out)
    assert manifest["steps"] == fitted
    keys = np.concatenate([rows["key"] for rows in splits.values()])
    assert len(set(keys)) == len(keys) == daskshard.verify(out).rows
    assert len(keys) + sum(manifest.get("dropped", {}).values()) == len(whole)
    kept = whole[whole.x > (least or -2)]
    if way == "where":
        kept = kept[(kept.x < 0.2) | (kept.x >= 0.4)]
    assert set(keys) <= set(kept.index) if "balance" in way else set(keys) == set(kept.index)
    for name, rows in splits.items():
        loader = daskshard.load(out, name)
        assert loader.restore("x", rows["x"]) == pytest.approx(whole.x[rows["key"]], abs=1e-5)
        origin = loader.origin(rows["id"])
        assert list(origin.file) == [f"{folder}/{key // 1000}.parquet" for key in rows["key"]]
        assert list(origin.row) == list(rows["key"] % 1000)
    if way.startswith("by"):
        groups = [r["key"] // 1000 if way == "by_file" else r["patient"] for r in splits.values()]
        assert sum(len(set(own)) for own in groups) == len(set(np.concatenate(groups)))
    if way == "stratify":
        for name, rows in splits.items():
            for label, count in kept.label.value_counts().items():
                assert abs((rows["label"] == label).sum() - FRACTIONS[name] * count) <= 1


@pytest.mark.slow
def test_rows_that_arrive_one_by_one_keep_to_the_fractions(build, tmp_path):
    job = job_of(arrive(tmp_path / "in", 0, rows=10), split=Split(FRACTIONS))
    out = build(job)
    for file in range(1, 6):
        arrive(tmp_path / "in", file, rows=1)
        build(job, out, append=True)
    assert list(map(len, keys_of(out).values())) == [9, 3, 3]


def test_the_same_call_again_adds_nothing_and_reads_no_old_file(build, client, tmp_path):
    folder, out = arrive(tmp_path / "in", 0, 2), tmp_path / "out"
    job = job_of(folder, split=WAYS["by_and_stratify"])
    build(job, out, append=True)  # with no dataset yet, it is a build
    for old in folder.iterdir():
        times = old.stat()
        old.write_bytes(bytes(times.st_size))
        os.utime(old, ns=(times.st_atime_ns, times.st_mtime_ns))
    arrive(folder, 1)
    options = {"cluster": ActiveClient(client), "quiet": True}
    result = daskshard.build(job, out, append=True, **options)
    assert str(result).startswith("Appended 40 rows (train ")
    assert (result.rows_read, result.up_to_date) == (120, False)
    assert sum(sum(own.values()) for own in result.classes["label"].values()) == 120
    assert daskshard.build(job, out, append=True, **options).up_to_date
    assert daskshard.build(job, out, **options).up_to_date


def test_tensorflow_reads_the_shards_of_every_segment(build, tmp_path):
    job = Job(sources.Parquet(arrive(tmp_path / "in", 0), ["key"]), batches=Batches(16))
    out = build(job)
    arrive(tmp_path / "in", 1)
    build(job, out, append=True)
    found = np.concatenate([batch["key"] for batch in tensorflow_batches(out, {"key": "int64"})])
    assert found.tolist() == [*range(40), *range(1000, 1040)]
    assert manifest_of(out)["format_version"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "0.parquet").unlink(), r"0\.parquet is no longer among"),
        (lambda folder: arrive(folder, 0, rows=41), r"0\.parquet has changed"),
        (lambda folder: arrive(folder, 2, extra=np.ones(40)), r"'extra'"),
        (lambda folder: arrive(folder, 2, label=np.ones(40) / 2), r"2\.parquet: 'label' would be"),
        (lambda folder: arrive(folder, 2, x=[[1.0, 2.0]] * 40), r"2\.parquet: 'x' is .*\(2"),
        (lambda folder: arrive(folder, 2, label=[None, *range(39)]), r"'label' has missing"),
        (
            lambda folder: pq.write_table(table_of(2).drop_columns("x"), folder / "2.parquet"),
            r"2\.parquet: The new files lack the field 'x'",
        ),
    ],
)
def test_input_that_does_not_fit_is_refused_and_costs_nothing(build, tmp_path, spoil, message):
    folder = arrive(tmp_path / "in", 0, 1)
    out = build(job_of(folder))
    before = manifest_of(out), data_files(out)
    arrive(folder, 2)
    spoil(folder)
    with pytest.raises(DaskshardError, match=message):
        build(job_of(folder), out, append=True)
    assert (manifest_of(out), data_files(out)) == before
    assert not (out / ".build").exists()


def test_a_moved_project_takes_an_append_in_the_way_that_the_error_tells(build, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    arrive(old / "in", 0, 1)
    pd.DataFrame({"patient": range(23), "age": 50}).to_csv(old / "ages.csv", index=False)
    (old / "job.yaml").write_text(
        "source: {type: parquet, paths: in}\n"
        "derive: [{type: lookup, key: patient, table: ages.csv, fields: [age]}]\n"
        "split: {fractions: {train: 0.5, val: 0.5}, by_file: true}\n"
    )
    build(daskshard.read_job(old / "job.yaml"), old / "out")
    arrive(old.rename(new) / "in", 2)
    with pytest.raises(DaskshardError, match=r"old/in/0\.parquet.*symbolic link in its old place"):
        build(daskshard.read_job(new / "job.yaml"), new / "out", append=True)
    old.symlink_to(new)
    build(daskshard.read_job(old / "job.yaml"), new / "out", append=True)
    assert daskshard.verify(new / "out").rows == 120


def test_a_new_file_whose_key_is_a_float_is_named(build, tmp_path):
    job = job_of(arrive(tmp_path / "in", 0), split=WAYS["by"])
    out = build(job)
    arrive(tmp_path / "in", 1, patient=np.ones(40))
    with pytest.raises(DaskshardError, match=r"1\.parquet: 'patient' would be written as float64"):
        build(job, out, append=True)


def test_another_job_is_not_appended(build, tmp_path):
    folder = arrive(tmp_path / "in", 0)
    out = build(job_of(folder))
    arrive(folder, 1)
    with pytest.raises(DaskshardError, match=r"built by another job: seed was the default, now 1"):
        build(job_of(folder, seed=1), out, append=True)
    with pytest.raises(UsageError, match="either"):
        build(job_of(folder), out, append=True, overwrite=True)


def test_rows_from_python_are_not_appended(build):
    out = build(Job(sources.Data({"x": np.arange(3)})))
    with pytest.raises(DaskshardError, match="these rows come from Python"):
        build(Job(sources.Data({"x": np.arange(4)})), out, append=True)


def test_the_message_for_a_rebuild_tells_of_moved_rows_and_offers_an_append(build, tmp_path):
    folder = arrive(tmp_path / "in", 0)
    job = job_of(folder, split=Split(FRACTIONS))
    out, unsplit = build(job), build(job_of(folder))
    with pytest.raises(DaskshardError, match=r"seed.*move held-out rows into 'train'") as caught:
        build(replace(job, seed=1), out)
    assert "--append" not in str(caught.value)
    arrive(folder, 1)
    with pytest.raises(DaskshardError, match=r"held-out rows into 'train'.*--append.*--overwrite"):
        build(job, out)
    with pytest.raises(DaskshardError, match=r"--append") as caught:
        build(job_of(folder), unsplit)
    assert "held-out" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["none", "by_and_stratify", "stratify", "balance", "by_file"])
def test_files_whose_rows_are_all_dropped_are_accounted_for(build, tmp_path, way):
    folder = arrive(tmp_path / "in", 0, 1, 2)
    job = job_of(folder, filters=[Where("key", below=3000)], split=WAYS[way], shuffle=True)
    out = build(job)
    before = keys_of(out)
    arrive(folder, 3)
    manifest = manifest_of(build(job, out, append=True))
    assert keys_of(out) == before
    assert (manifest["rows_read"], next(iter(manifest["dropped"].values()))) == (160, 40)
    assert next(iter(manifest["cut_flow"].values())) == 120
    arrive(folder, 4)
    assert manifest_of(build(job, out, append=True))["rows_read"] == 200


def test_class_numbers_stay_when_a_new_tag_sorts_between_old_ones(build, tmp_path):
    for tag, file in (("a", 0), ("d", 1)):
        arrive(tmp_path / f"in/site_{tag}", file)
    site = {"site": sources.PathField(r"site_(\w)/")}
    job = Job(sources.Parquet(tmp_path / "in", path_fields=site))
    out = build(job)
    for tag, file in (("c", 2), ("b", 3), ("d", 4), ("c", 5)):
        arrive(tmp_path / f"in/site_{tag}", file)
        build(job, out, append=True)
    rows = stored(out)["train"]
    assert rows["site"][::40].tolist() == [0, 1, 2, 3, 1, 2]


def test_a_folder_key_that_was_text_stays_text(build, tmp_path):
    arrive(tmp_path / "in/run=007", 0)
    job = Job(sources.Parquet(tmp_path / "in"))
    out = build(job)
    arrive(tmp_path / "in/run=8", 1)
    assert stored(build(job, out, append=True))["train"]["run"][::40].tolist() == [b"007", b"8"]


def test_groups_of_a_new_class_are_dealt_and_a_group_may_not_change_its_class(build, tmp_path):
    folder = arrive(tmp_path / "in", 0)
    job = job_of(folder, split=WAYS["by_and_stratify"])
    out = build(job)
    arrive(folder, 1, patient=np.arange(40) // 4 + 100, label=np.full(40, 7))
    build(job, out, append=True)
    assert [(rows["label"] == 7).sum() for rows in stored(out).values()] == [24, 8, 8]
    arrive(folder, 2, patient=np.arange(40) + 109, label=np.full(40, 1))
    with pytest.raises(DaskshardError, match=r"2\.parquet, row 0: patient 109 has label 1, but"):
        build(job, out, append=True)
    (out / "segment-00000.tfclasses").write_bytes(bytes(20))
    with pytest.raises(DaskshardError, match=r"segment-00000\.tfclasses"):
        daskshard.verify(out)


def test_too_many_groups_to_keep_are_a_warning(build, tmp_path, monkeypatch):
    monkeypatch.setattr("daskshard.format.group_classes.MOST_GROUPS", 10)
    job = job_of(arrive(tmp_path / "in", 0), split=WAYS["by_and_stratify"])
    out = build(job)
    arrive(tmp_path / "in", 1, rows=3)
    with pytest.warns(DaskshardWarning, match="too many groups to record"):
        build(job, out, append=True)


def test_lists_of_rows_may_grow_but_not_change(build, tmp_path):
    folder, lists = arrive(tmp_path / "in", 1), {n: tmp_path / f"{n}.npy" for n in ("train", "val")}
    np.save(lists["train"], [1, 2, 3])
    np.save(lists["val"], [4])
    job = job_of(folder, split=Split(rows=lists))
    out = build(job)
    arrive(folder, 2)
    np.save(lists["train"], [1, 2, 5, 41])
    with pytest.raises(DaskshardError, match="changed for rows that the dataset holds already"):
        build(job, out, append=True)
    np.save(lists["train"], [79, 1, 2, 3, 41])
    assert keys_of(build(job, out, append=True)) == {
        "train": [1001, 1002, 1003, 2001, 2039],
        "val": [1004],
    }
    arrive(folder, 0)
    with pytest.raises(DaskshardError, match=r"0\.parquet comes before an old one"):
        build(job, out, append=True)


def test_a_table_may_gain_rows_but_not_change(build, tmp_path):
    folder, table = arrive(tmp_path / "in", 0, patient=np.ones(40, int)), tmp_path / "ages.csv"
    table.write_text("patient,age\n1,61\n")
    job = Job(sources.Parquet(folder), derive=[steps.Lookup("patient", table, ["age"])])
    out = build(job)
    arrive(folder, 1, patient=np.arange(40) % 2 + 1)
    table.write_text("patient,age\n1,62\n2,45\n")
    with pytest.raises(DaskshardError, match=r"first 1 rows of .*ages\.csv"):
        build(job, out, append=True)
    table.write_text("patient,age\n1,61\n2,45\n")
    assert Counter(stored(build(job, out, append=True))["train"]["age"]) == {61: 60, 45: 20}


def test_a_bad_file_is_appended_once_it_is_repaired(build, tmp_path):
    folder = arrive(tmp_path / "in", 0, 2)
    (folder / "1.parquet").write_bytes(b"PAR1 cut short")
    job = job_of(folder, skip_bad_files=1, row_id="id")
    out = build(job)
    arrive(folder, 3)
    assert list(manifest_of(build(job, out, append=True))["skipped_files"]) == [
        f"{folder}/1.parquet"
    ]
    arrive(folder, 1)
    assert "skipped_files" not in manifest_of(build(job, out, append=True))
    rows = stored(out)["train"]
    assert rows["key"][::40].tolist() == [0, 2000, 3000, 1000]
    files = daskshard.load(out).origin(rows["id"][::40]).file
    assert [Path(file).stem for file in files] == ["0", "2", "3", "1"]


def test_a_running_loader_goes_on_with_what_it_opened(build, tmp_path):
    job = job_of(arrive(tmp_path / "in", 0), layout=Layout(records_per_shard=1))
    out = build(job)
    loader = daskshard.load(out)
    first = loader.batch(0, 0)["key"].tolist()
    arrive(tmp_path / "in", 1)
    build(job, out, append=True)
    assert [key for batch in loader for key in batch["key"]] == [*first, *range(8, 40)]
    build(job, out, overwrite=True)
    with pytest.raises(DaskshardError, match="has changed or gone"):
        list(loader)


def test_samplers_draw_from_every_segment(build, tmp_path):
    job = job_of(
        arrive(tmp_path / "in", 0),
        steps=[steps.Weight("label", into="w")],
        batches=Batches(8, group_by="label"),
    )
    out = build(job)
    arrive(tmp_path / "in", 1)
    build(job, out, append=True)
    every = [*range(40), *range(1000, 1040)]
    grouped = list(daskshard.load(out, sampler=samplers.ByGroup()))
    assert sorted(key for batch in grouped for key in batch["key"]) == every
    assert all(len(set(batch["label"])) == 1 for batch in grouped)
    drawn = daskshard.load(out, batch_size=5000, sampler=samplers.Weighted("w"))[0]
    assert sorted(set(drawn["key"])) == every


def write_days(path, first, days=6):
    time = pd.date_range("2000-01-01", periods=40)[first : first + days]
    xr.Dataset({"t": ("time", np.arange(first, first + days) * 1.0)}, {"time": time}).to_netcdf(
        path
    )


def test_windows_join_segments_only_along_even_times_and_repeats_are_told(build, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_days(folder / "0.nc", 0)
    job = Job(sources.NetCDF(folder, ["t", "time"]))
    out = build(job)
    for name, first in (("1.nc", 6), ("2.nc", 13)):
        write_days(folder / name, first)
        assert "warnings" not in manifest_of(build(job, out, append=True))

    def starts(**options):
        loader = daskshard.load(out, batch_size=99, sampler=samplers.Windows(5, **options))
        return loader[0]["t"][:, 0].tolist()

    assert starts() == [0, 1, 6, 7, 13, 14]
    assert starts(along="time") == [*range(8), 13, 14]
    write_days(folder / "3.nc", 18)
    with pytest.warns(DaskshardWarning, match=r"3\.nc overlaps in 'time' with .*2\.nc"):
        build(job, out, append=True)


def test_a_file_without_rows_serves_the_new_files_too(build, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_days(folder / "0.nc", 0)
    xr.Dataset({"height": ("place", [5.0, 7.0])}).to_netcdf(folder / "static.nc")
    job = Job(sources.NetCDF(folder, ["t", "height"], dimension="time"))
    out = build(job)
    for number in (1, 2):
        write_days(folder / f"{number}.nc", 6 * number)
        rows = stored(build(job, out, append=True))["train"]
    assert rows["t"].tolist() == list(range(18))
    assert rows["height"].tolist() == [[5, 7]] * 18


@pytest.mark.parametrize("name", ["v1-batches", "v1-rows-gzip"])
def test_a_dataset_of_the_first_release_takes_an_append(build, tmp_path, name):
    out = shutil.copytree(Path(__file__).parents[1] / "promises/datasets" / name, tmp_path / "out")
    (folder := tmp_path / "in").mkdir()
    old = folder / "old.parquet"
    pq.write_table(stored_table(), old)
    # Its input is written again, so the manifest must learn the place and the time.
    manifest, (input,) = manifest_of(out), sources.Parquet(folder).locate()[0]
    manifest["origin"]["inputs"] = {str(old): input.versions()[0][1:]}
    (out / "manifest.json").write_text(json.dumps(manifest))
    before, files = stored(out), data_files(out)

    pq.write_table(stored_table().set_column(0, "row", pa.array(range(20, 40))), folder / "a.pq")
    job = Job(
        sources.Parquet([old, folder / "a.pq"]),
        steps=[steps.Standardize("value")],
        split=Split({"train": 0.75, "val": 0.25}),
        shuffle=True,
        batches=Batches(6),
        layout=Layout(**manifest["origin"]["job"].get("layout", {})),
    )
    after = stored(build(job, out, append=True))
    assert files.items() <= data_files(out).items()
    assert (daskshard.verify(out).rows, manifest_of(out)["format_version"]) == (40, 1)
    values = {}
    for split, rows in after.items():
        assert rows["row"][: len(before[split]["row"])].tolist() == before[split]["row"].tolist()
        values |= dict(zip(rows["row"].tolist(), rows["value"].tolist(), strict=True))
    assert [values[row] for row in range(20)] == [values[row] for row in range(20, 40)]


def test_a_dataset_in_an_object_store_takes_an_append(build, tmp_path):
    url, job = f"memory://{tmp_path.name}", job_of(arrive(tmp_path / "in", 0))
    build(job, url)
    arrive(tmp_path / "in", 1)
    assert daskshard.verify(build(job, url, append=True)).rows == 80
    assert not fsspec.filesystem("memory").find(f"{url}/.build")


@pytest.mark.slow
def test_the_generators_metadata_lists_the_new_batches(build, tmp_path):
    from daskshard.compat import OptimizedDataGenerator
    from daskshard.recipes._smartpixels_sample import write_clusters

    write_clusters(tmp_path / "all", files=2, rows=30)
    first, second = sorted((tmp_path / "all").glob("*.parquet"))
    options = {"time_slices": [0, 19], "batch_size": 20, "standardize": True, "tail_tol": 0}
    out = build(daskshard.recipes.smartpixels([first], **options))
    build(daskshard.recipes.smartpixels([first, second], **options), out, append=True)
    counts = [pq.read_metadata(file).num_rows for file in (first, second)]
    assert daskshard.verify(out).rows == sum(counts)
    (out / "manifest.json").unlink()
    generator = OptimizedDataGenerator(load_from_tfrecords_dir=str(out))
    sizes = [len(generator[index][1]) for index in range(len(generator))]
    assert sizes == [20, counts[0] - 20, 20, counts[1] - 20]


def test_drift_is_measured_from_the_rows_that_were_fitted_on(build, tmp_path):
    job = job_of(arrive(tmp_path / "in", 0))
    out = build(job)
    for file in (1, 2):
        arrive(tmp_path / "in", file, rows=400, x=np.sin(np.arange(400.0)) * 1000)
        with pytest.warns(DaskshardWarning, match=r"'x' has drifted far.* times larger"):
            build(job, out, append=True)
    arrive(tmp_path / "in", 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DaskshardWarning)
        build(job, out, append=True)


def test_a_dry_run_tells_of_the_new_files_alone(build, tmp_path):
    folder, split = arrive(tmp_path / "in", 0), {"train": 0.8, "val": 0.2}
    out = build(daskshard.recipes.auto(folder, split=split))
    words = ("build", folder, "-o", out, "--split", "train=0.8,val=0.2", "--append", "--dry-run")
    assert "is up to date" in invoke_cli(*words).output
    arrive(folder, 1, rows=1)
    before, said = manifest_of(out), invoke_cli(*words).output
    assert all(text in said for text in ("1 row, 1 file", "train: 1 row", "val: 0 rows"))
    assert "built by another job" in invoke_cli(*words, "--seed", 1).output
    assert manifest_of(out) == before


@pytest.mark.slow
@pytest.mark.parametrize("split", [None, Split(FRACTIONS)])
@pytest.mark.parametrize(("factor", "word"), [(1 / 60, "smaller"), (1000, "larger")])
def test_one_drifted_file_among_good_ones_is_named(build, tmp_path, split, factor, word):
    def seconds(seed):
        return np.random.default_rng(seed).gamma(2, 300, 300)

    job = job_of(arrive(tmp_path / "in", 0, rows=300, x=seconds(0)), split=split)
    out = build(job)
    for file in (1, 2, 3):
        arrive(tmp_path / "in", file, rows=300, x=seconds(file) * (factor if file == 2 else 1))
    (warning,) = manifest_of(build(job, out, append=True))["warnings"]
    assert warning.startswith(f"'x' has drifted far in {tmp_path}/in/2.parquet: ")
    assert f"times {word}" in warning


def test_files_that_each_hold_a_part_of_the_range_are_not_drifted(build, tmp_path):
    folder, energies = tmp_path / "in", np.geomspace(1, 1000, 10)
    for file, energy in enumerate(energies):
        arrive(folder, file, x=np.full(40, energy))
    out = build(job_of(folder))
    for file, energy in enumerate(energies, 10):
        arrive(folder, file, x=np.full(40, energy))
    assert "warnings" not in manifest_of(build(job_of(folder), out, append=True))


def test_a_filter_does_not_hide_a_wrong_unit(build, tmp_path):
    job = job_of(arrive(tmp_path / "in", 0), filters=[Where("x", below=0.95)])
    out = build(job)
    arrive(tmp_path / "in", 1)
    assert "warnings" not in manifest_of(build(job, out, append=True))
    arrive(tmp_path / "in", 2, x=np.arange(40) * 1000.0)
    with pytest.warns(DaskshardWarning, match=r"98% of the new rows failed the cut x < 0\.95,"):
        build(job, out, append=True)


def test_a_vocabulary_may_gain_its_extra_class(build, tmp_path):
    folder = arrive(tmp_path / "in", 0)
    strict, wide = (
        job_of(folder, steps=[steps.Vocabulary("label", unknown=own)]) for own in ("error", "extra")
    )
    out = build(strict)
    arrive(folder, 1, label=np.arange(40) % 2 * 9)
    with pytest.raises(DaskshardError, match="set `unknown` to extra"):
        build(strict, out, append=True)
    assert stored(build(wide, out, append=True))["train"]["label"][40:].tolist() == [0, 3] * 20
    assert daskshard.preprocessing(out)({"label": [9]}, "label")["label"] == 3
    arrive(folder, 2)
    with pytest.raises(DaskshardError, match="built by another job"):
        build(strict, out, append=True)


def test_the_old_manifest_takes_an_append_back(build, tmp_path):
    job = job_of(arrive(tmp_path / "in", 0))
    out = build(job)
    old, files = (out / "manifest.json").read_bytes(), data_files(out)
    arrive(tmp_path / "in", 1)
    build(job, out, append=True)
    (out / "manifest.json").write_bytes(old)
    assert daskshard.verify(out).rows == 40
    arrive(tmp_path / "in", 1, rows=30)
    with pytest.raises(DaskshardError, match=r"no manifest lists: train-00001-of-00002"):
        build(job, out, append=True)
    for left_over in data_files(out).keys() - files.keys():
        left_over.unlink()
    assert daskshard.verify(build(job, out, append=True)).rows == 70


def test_any_rebuild_of_an_appended_or_grown_input_is_said_to_move_rows(build, tmp_path):
    folder = arrive(tmp_path / "in", 0)
    job = job_of(folder, split=Split(FRACTIONS))
    out, other_batches = build(job), replace(job, batches=Batches(4))
    with pytest.raises(DaskshardError, match=r"batches\.size") as caught:
        build(other_batches, out)
    assert "held-out" not in str(caught.value)
    arrive(folder, 1)
    whole = build(job)
    build(job, out, append=True)
    with pytest.raises(DaskshardError, match=r"batches\.size.*held-out"):
        build(other_batches, out)
    arrive(folder, 1, rows=400)
    for append in (False, True):
        with pytest.raises(DaskshardError, match=r"1\.parquet.*held-out"):
            build(job, whole, append=append)


def test_rows_that_no_list_names_yet_wait_for_the_next_append(build, tmp_path):
    folder, listed = arrive(tmp_path / "in", 0), tmp_path / "train.npy"
    np.save(listed, [1])
    job = job_of(folder, split=Split(rows={"train": listed}))
    out = build(job)
    arrive(folder, 1)
    with pytest.raises(DaskshardError, match=r"name no row of .*1\.parquet.*from 40 to 79"):
        build(job, out, append=True)
    np.save(listed, [1, 42])
    assert keys_of(build(job, out, append=True)) == {"train": [1, 1002]}


def test_coarse_cuts_that_skew_the_splits_are_told(build, tmp_path):
    folder = arrive(tmp_path / "in", 0, rows=100, patient=np.arange(100) // 10)
    job = job_of(folder, split=Split({"train": 0.8, "val": 0.1, "test": 0.1}, by="patient"), seed=2)
    out = build(job)
    arrive(folder, 1, rows=1000, patient=np.arange(1000) + 10)
    with pytest.warns(DaskshardWarning, match=r"'val' has \d\.\d% .*fixed the splits"):
        build(job, out, append=True)


@pytest.mark.parametrize(("tag", "warnings"), [("a", 1), ("b", 0)])
def test_contiguous_blocks_that_follow_old_ones_are_told(build, tmp_path, tag, warnings):
    arrive(tmp_path / "in/site_a", 0)
    source = sources.Parquet(tmp_path / "in", path_fields={"site": sources.PathField(r"site_(.)/")})
    job = Job(source, split=Split(FRACTIONS, contiguous=True, within="site"))
    out = build(job)
    arrive(tmp_path / f"in/site_{tag}", 1)
    told = manifest_of(build(job, out, append=True)).get("warnings", [])
    assert sum("blocks of their own" in text for text in told) == warnings


def test_new_files_that_are_all_empty_or_skipped_add_nothing(build, tmp_path):
    folder = arrive(tmp_path / "in", 0)
    job = job_of(folder, skip_bad_files=1)
    before = manifest_of(out := build(job))
    arrive(folder, 1, rows=0)
    with pytest.warns(DaskshardWarning, match=r"Nothing is appended.*no rows in .*1\.parquet"):
        build(job, out, append=True)
    (folder / "1.parquet").write_bytes(b"PAR1 cut short")
    with pytest.warns(DaskshardWarning, match=r"Nothing is appended.*Every new file is bad"):
        build(job, out, append=True)
    with pytest.raises(DaskshardError, match="give --skip-bad-files 1"):
        build(job_of(folder), out, append=True)
    assert (manifest_of(out), (out / ".build").exists()) == (before, False)
    arrive(folder, 1)
    assert daskshard.verify(build(job, out, append=True)).rows == 80
