"""Splits by value on each kind of input, and what they say of input that they can't split."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job, Split, UsageError, sources, steps
from daskshard.engine import census
from daskshard.filters import Finite, Where
from daskshard.planning.value_splits import deciding
from tests.planning.value_splits.tables import loaded, saved, split_of_rows
from tests.support import manifest_of, run_cli, shard_bytes

TWO = {"train": 0.75, "val": 0.25}


@pytest.fixture
def table():
    rows = np.arange(120)
    return pd.DataFrame({"key": rows // 10, "label": rows // 10 % 2, "x": rows / 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "a"}, "`by` needs split fractions"),
        ({"fractions": TWO, "by": "a", "by_file": True}, "both `by` and `by_file`"),
        ({"fractions": TWO, "by": "a", "files": {"test": "*"}}, "both `by` and `files`"),
        ({"fractions": TWO, "stratify": "a", "contiguous": True}, "`stratify` and `contiguous`"),
        ({"fractions": TWO, "where": {"test": Where("a", above=0)}}, "`where` and `fractions`"),
        ({"fractions": TWO, "fit_on": ["trian"]}, "no split 'trian'. Did you mean 'train'"),
    ],
)
def test_options_at_odds_are_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        Split(**options)


def test_derive_takes_no_step_that_needs_a_fit():
    with pytest.raises(UsageError, match="standardize of 'x' has no training rows"):
        Job(sources.Parquet("a"), derive=[steps.Standardize("x")])
    assert Job(sources.Parquet("a"), derive=[steps.Standardize("x", mean=0, std=2)]).derive


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (Split(TWO, by="x"), "`by` needs integers or text, and 'x' is float64.* Cast to int64"),
        (Split(TWO, by="kye"), r"part.0.parquet: The split's `by` names no field 'kye'.*'key'"),
        (Split(where={"a": Where("y", above=0)}), "part.0.parquet: There is no field 'y'"),
        (Split(TWO, by_file=True), "too few files for 2 splits: the 120 rows .* only 1"),
    ],
)
def test_what_headers_show_is_refused_by_a_dry_run(tmp_path, table, split, message):
    with pytest.raises(DaskshardError, match=message):
        daskshard.plan(Job(saved(table, tmp_path), split=split))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split", "message"),
    [
        (Split(TWO, by="gappy"), r"part.1.parquet, row 7: 'gappy' is missing.*Finite\('gappy'\)"),
        (Split(TWO, stratify="gappy"), "part.1.parquet, row 7: 'gappy' is missing"),
        (Split(TWO, stratify="x"), r"part.\d.parquet, row 1: `stratify` needs classes.* holds"),
        (
            Split({"a": 0.4, "b": 0.3, "c": 0.3}, by="label"),
            "part.0.parquet and 1 more: There are too few values of 'label' for 3 splits",
        ),
        (
            Split(where={"a": Where("x", at_most=40), "b": Where("x", at_least=40)}),
            "part.1.parquet, row 20: The row meets the conditions of both 'a' and 'b'",
        ),
        (
            Split(where={"a": Where("x", below=40), "b": Where("x", above=99)}),
            "Split 'b' gets no rows: no row that the filters keep has x > 99",
        ),
        (
            Split(where={"a": Where("x", above=99)}),
            r"No row is left to split.*\. Rows were dropped.*: 120 belonged to no split",
        ),
        (Split(TWO, stratify="row"), "'val' gets none of the 120 rows: the classes of 'row' are"),
        (
            Split(TWO, by="across", stratify="half"),
            r"One group has two classes.\n.*part.0.parquet, row 55: across 6 has half 0\n"
            r".*part.1.parquet, row 0: across 6 has half 1\n",
        ),
        (Split(TWO, by_file=True, stratify="label"), "row 0: the file has label 0\n.*row 10"),
    ],
)
def test_rows_that_cant_be_split_are_named(build, tmp_path, table, split, message):
    table["gappy"] = table.key.astype("Int64").mask(table.index == 67)
    table["across"], table["half"] = (table.index + 5) // 10, table.index // 60
    with pytest.raises(DaskshardError, match=message):
        build(Job(saved(table, tmp_path, 2), split=split))


def test_too_many_classes_are_refused(build, tmp_path, table, monkeypatch):
    monkeypatch.setattr(deciding, "MOST_CLASSES", 10)
    with pytest.raises(DaskshardError, match=r"'key' has more than 10 classes.* give it as `by`"):
        build(Job(saved(table, tmp_path, 2), split=Split(TWO, stratify="key")))


def test_the_advice_for_missing_and_float_keys_works(build, tmp_path, table):
    table["key"] = table.key.mask(table.index == 67)  # floats, as pandas has integers with gaps
    job = Job(
        saved(table, tmp_path),
        derive=[steps.Copy("key", "whole"), steps.Cast("whole", "int64")],
        filters=[Finite("key")],
        split=Split(TWO, by="whole"),
    )
    rows = loaded(build(job))
    assert (len(rows), rows.groupby("key").split.nunique().max()) == (119, 1)


def test_a_class_of_one_row_goes_to_training_with_a_warning(build, tmp_path, table):
    table.loc[5, "label"] = 9
    split = Split({"test": 0.8, "train": 0.2}, stratify="label")
    with pytest.warns(DaskshardWarning, match=r"too few rows .*: 9 \(1 row, none in test\)"):
        out = build(Job(saved(table, tmp_path), split=split))
    assert split_of_rows(out)[5] == "train"


def test_a_group_that_upsets_the_fractions_is_warned_of(build, tmp_path, table):
    table["key"] = table.index < 2
    with pytest.warns(
        DaskshardWarning, match="has 1.7% of the rows.* values of 'key' are never divided"
    ):
        build(Job(saved(table, tmp_path), split=Split(TWO, by="key")))


def test_held_out_rows_need_no_class_to_balance_by(build, tmp_path, table):
    table["label"] = np.where(table.index < 100, table.index < 4, np.nan)
    where = {"train": Where("row", below=100), "test": Where("row", at_least=100)}
    with pytest.warns(DaskshardWarning, match="leaves 8 of its 100 rows, since the class 1 has"):
        out = build(Job(saved(table, tmp_path), split=Split(where=where, balance="label")))
    splits = manifest_of(out)["splits"]
    assert splits["train"]["classes"] == {"label": {"0": 4, "1": 4, "(missing)": 0}}
    assert splits["test"]["classes"] == {"label": {"0": 0, "1": 0, "(missing)": 20}}


def test_a_file_keeps_its_split_when_its_folder_moves(build, tmp_path, table):
    for number in range(8):  # all of one name
        saved(table[:15].assign(file=number), tmp_path / f"sub-{number}")
    shutil.copytree(tmp_path, moved := tmp_path.with_name(f"{tmp_path.name}-moved"))
    jobs = [Job(sources.Parquet(own), split=Split(TWO, by_file=True)) for own in (tmp_path, moved)]
    assert daskshard.plan(jobs[0]).rows == {"train": 90, "val": 30}
    assert not daskshard.plan(jobs[0]).upper_bounds
    assert shard_bytes(build(jobs[0])) == shard_bytes(build(jobs[1]))


def test_joined_files_of_one_year_stay_together_and_no_window_leaves_them(build, tmp_path):
    for year in range(6):
        time = pd.date_range("2000", periods=30)[5 * year :][:5]
        for name in "uv":
            values = xr.Dataset({name: ("time", np.full(5, year))}, {"time": time})
            values.to_netcdf(tmp_path / f"{name}_{year}.nc", engine="h5netcdf")
    split = Split({"train": 0.5, "val": 0.5}, by_file=True)
    with pytest.warns(DaskshardWarning, match="Dropped 6 steps"):
        out = build(Job(sources.NetCDF(tmp_path, window=2), split=split))
    train, val = (daskshard.load(out, name)[0] for name in ("train", "val"))
    assert (len(train["u"]), len(val["u"])) == (6, 6)
    assert (train["u"] == train["v"][:, :1]).all()
    assert not set(train["u"].flat) & set(val["u"].flat)


def test_a_key_from_the_paths_and_wide_rows_that_stay_in_their_files(build, tmp_path):
    for patient in range(8):
        with h5py.File(tmp_path / f"sub-{patient}.h5", "w") as file:
            file["image"] = np.full((5, 2048), patient, "f4")
    patients = {"patient": sources.PathField(r"sub-(\d+)", numbers=True)}
    job = Job(sources.HDF5(tmp_path, path_fields=patients), split=Split(TWO, by="patient"))
    out = build(job)
    train, val = (daskshard.load(out, name)[0] for name in TWO)
    assert (len(set(train["patient"])), len(set(val["patient"]))) == (6, 2)
    assert (val["image"] == val["patient"][:, None]).all()


def test_only_the_deciding_fields_are_read_for_the_split(build, tmp_path, table, monkeypatch):
    asked, read = [], sources.Parquet.read_rows
    monkeypatch.setattr(
        sources.Parquet, "read_rows", lambda *call: asked.append(set(call[2])) or read(*call)
    )
    saved(table.assign(a=1.0, b=2.0), tmp_path)
    job = Job(
        sources.Parquet(tmp_path, tensors={"t": sources.Tensor(["a", "b"])}),
        derive=[steps.Copy("x", "y"), steps.Copy("key", "group")],
        filters=[Where("row", above=3)],
        split=Split(TWO, by="group"),
    )
    build(job)
    assert asked == [{"key", "row"}, {"t", "key", "label", "x", "row"}]


def test_a_step_that_fails_later_names_the_row(build, tmp_path, table):
    table.loc[71, "x"] = -1
    chain = [steps.ScaleByMaximum("x"), steps.Log10("x")]
    job = Job(saved(table, tmp_path, 2), steps=chain, split=Split(TWO, stratify="label"))
    with pytest.raises(DaskshardError, match=r"part.1.parquet, row 11: 'x' holds -"):
        build(job)


def test_an_interrupted_build_keeps_its_decision(build, tmp_path, table, monkeypatch):
    job = Job(saved(table, tmp_path / "in", 3), split=Split(TWO, by="key", balance="label"))
    expected = shard_bytes(build(job))
    with monkeypatch.context() as patch:
        patch.setattr("daskshard.engine.stages.write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            build(job, tmp_path / "out")
    monkeypatch.setattr(census, "_decide", lambda *_: 1 / 0)
    assert shard_bytes(build(job, tmp_path / "out")) == expected


def test_a_skipped_file_leaves_the_split_of_the_others_alone(build, tmp_path, table):
    source, bad = saved(table, tmp_path, 4), tmp_path / "part.2.parquet"
    content = bad.read_bytes()
    bad.write_bytes(content[:4] + bytes(300) + content[304:])  # only reading finds it
    with pytest.warns(DaskshardWarning, match="Going on without 1 bad file"):
        out = build(Job(source, split=Split(TWO, by="key"), skip_bad_files=1))
    bad.unlink()
    assert shard_bytes(out) == shard_bytes(build(Job(source, split=Split(TWO, by="key"))))


def test_a_dry_run_says_what_it_cant_know(tmp_path, table):
    source = saved(table, tmp_path)
    text = str(daskshard.plan(Job(source, split=Split(TWO, by="key"))))
    assert "train: roughly 90 rows" in text
    where = {"train": Where("x", below=9), "test": Where("x", above=9)}
    text = str(daskshard.plan(Job(source, split=Split(where=where))))
    assert "train: the rows where x < 9, in batches of up to 256\n" in text
    assert "test: the rows where x > 9, in batches of up to 256\n" in text
    assert text.endswith("so it can't count the rows of each split.")


@pytest.mark.slow
def test_the_flags_give_the_same_bytes_with_one_worker_and_two(tmp_path, table):
    saved(table, tmp_path / "in", 5)
    flags = [
        "--split",
        "train=0.5,val=0.5",
        "--split-by",
        "key",
        "--stratify",
        "label",
        "--shuffle",
    ]
    for workers in "12":
        run = run_cli(
            "build", tmp_path / "in", "-o", tmp_path / workers, "--workers", workers, *flags
        )
        assert run.returncode == 0, run.stderr
        assert "class of label\n    train: 30 in class 0, 30 in class 1\n" in run.stdout
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    assert manifest_of(tmp_path / "1")["format_version"] == 1


@pytest.mark.parametrize(
    ("split", "words"),
    [
        (
            Split({"test": 0.2, "training": 0.8}, balance="label"),
            "split 'test'.* `balance` drops",
        ),
        (Split(dict.fromkeys("abcd", 0.25), by="key"), "come from the split 'a'.* `fit_on`"),
        (Split(TWO, contiguous=True, balance="late"), "has no row of the class 1"),
        (
            Split(where={"recent": Where("row", above=110), "past": Where("row", at_most=110)}),
            "Statistics come from the split 'recent'",
        ),
    ],
)
def test_a_training_split_that_cant_be_meant_is_warned_of(build, tmp_path, table, split, words):
    table["late"], chain = table.index > 100, [steps.Standardize("x")] * (not split.balance)
    with pytest.warns(DaskshardWarning, match=words):
        build(Job(saved(table, tmp_path), split=split, steps=chain))


@pytest.mark.parametrize("values", [lambda x: np.random.random(len(x)), lambda x: x - x.mean()])
def test_a_step_that_gives_other_values_each_time_decides_nothing(build, tmp_path, table, values):
    def draw(batch):
        return batch | {"drawn": values(batch["x"])}

    source = saved(table, tmp_path)
    with pytest.raises(DaskshardError, match="gave other values of 'drawn' for the same rows"):
        build(Job(source, derive=[draw], filters=[Where("drawn", below=0.5)], shuffle=True))
    assert len(loaded(build(Job(source, derive=[draw], filters=[Where("x", below=5)])))) == 10


def test_rows_in_no_split_meet_no_step(build, tmp_path, table):
    split = Split(where={"train": Where("key", above=0)}, balance="ratio")
    job = Job(saved(table, tmp_path), derive=[steps.Compute("ratio", "key // key")], split=split)
    assert len(loaded(build(job))) == 110
