"""`build --like` gives new files the bits that the dataset's own rows got."""

import json
import shutil
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr

import daskshard
from daskshard import Batches, Job, Split, filters, recipes, sources, steps
from daskshard.errors import DaskshardError, DaskshardWarning, UsageError
from daskshard.inference.like import Model, like_job
from daskshard.steps.stored import Withheld
from tests.datasets import assert_same
from tests.recipe_jobs import JOBS
from tests.support import invoke_cli, manifest_of

DATASETS = Path(__file__).parents[1] / "promises" / "datasets"


def rows_of(folder):
    """Return each field's rows, one by one, through all splits."""
    found = {}
    for split in manifest_of(folder)["splits"]:
        for batch in daskshard.load(folder, split, batch_size=1):
            for name, values in batch.items():
                found.setdefault(name, []).append(np.asarray(values))
    return found


def assert_rows(found, expected, names):
    assert list(found) == list(names)
    for name in names:
        for ours, theirs in zip(found[name], expected[name], strict=True):
            assert_same(ours, theirs)


@pytest.fixture
def like(build, client):
    """`like(out, paths, **options)` builds, and gives the new folder and all its warnings."""

    def run(out, paths, **options):
        paths = [str(path) for path in (paths if isinstance(paths, list) else [paths])]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DaskshardWarning)
            scored = build(like_job(Model.at(out), paths, **options))
        return scored, [str(w.message) for w in caught if w.category is DaskshardWarning]

    return run


def without_labels(name, folder):
    """Take the labels out of a recipe's input. Return the paths, and the fields that are left."""
    if name == "smartpixels":
        table = pq.read_table(folder / "part.0.parquet")
        (folder / "part.0.parquet").unlink()
        pq.write_table(
            table.select([*filter(str.isdigit, table.schema.names)]), folder / "a.parquet"
        )
        return folder, ["X"]
    if name == "calorimeter":
        for number, file in enumerate(sorted(folder.iterdir())):
            file.rename(folder / f"beam{number}.hdf5")
        return folder, ["layers", "features"]
    if name == "radioml":
        with h5py.File(folder / "frames.hdf5", "a") as file:
            del file["Y"], file["Z"]
        return folder / "frames.hdf5", ["observation"]
    if name == "brain2text":
        for path in folder.glob("*/*.hdf5"):
            with h5py.File(path, "a") as file:
                for trial in file.values():
                    trial.pop("seq_class_ids", None)
        return folder, ["input_features"]
    (folder / "SPEXone_Mask.nc").unlink()
    (folder / "CTL_AOD550.nc").rename(folder / "NAT1_AOD550.nc")
    return folder, ["time", "ctl_day", "ctl_lat_grad"]


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_each_recipe_gives_its_own_bits_with_and_without_labels(name, build, like, tmp_path):
    job = replace(JOBS[name](tmp_path), split=None, shuffle=False)
    expected = rows_of(out := build(job))
    scored, told = like(out, list(job.source.paths))
    assert_rows(rows_of(scored), expected, expected)
    assert told == []
    assert [p.name for p in scored.rglob("*.json")] == [p.name for p in out.rglob("*.json")]

    paths, fields = without_labels(name, tmp_path)
    with pytest.raises(DaskshardError, match=rf"give --fields \S*{fields[0]}"):
        like(out, paths)
    scored, told = like(out, paths, fields=fields)
    assert list(manifest_of(scored)["records"]["fields"]) == fields
    found = rows_of(scored)
    assert_rows(found, expected, found)
    assert [text.split(" of ")[0] for text in told] == (
        ["The filter `finite y`"] if name == "smartpixels" else []
    )


def table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "pt": 20 + rng.exponential(30, rows),
            "eta": rng.normal(size=rows),
            "hits": pd.array(rng.choice([1, 2, 3, None], rows), "Int64"),
            "kind": rng.choice(["b", "c", "light"], rows),
            "quality": rng.random(rows),
        }
    )


@pytest.fixture(scope="module")
def jets(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jets")
    table().to_parquet(folder / "jets.parquet")
    job = Job(
        sources.Parquet(folder / "jets.parquet"),
        derive=[steps.Compute("abs_eta", "abs(eta)")],
        filters=[filters.Where("abs_eta", below=2), filters.Where("quality", above=0.1)],
        steps=[
            steps.Log10("pt"),
            steps.Stack(["pt", "eta"], "x"),
            steps.Standardize("x", per_channel=True),
            steps.Vocabulary("kind"),
            steps.Weight("kind"),
            steps.Drop(["quality", "abs_eta"]),
        ],
        split=Split({"train": 0.7, "val": 0.3}, stratify="kind"),
        shuffle=True,
        batches=Batches(32),
        row_id="id",
    )
    return build(job)


def in_input_order(out):
    rows = rows_of(out)
    order = np.argsort(np.concatenate(rows["row"]))
    return {name: [own[place] for place in order] for name, own in rows.items()}


def test_a_shuffled_job_gives_one_split_in_order_and_ignores_further_columns(jets, like, tmp_path):
    table().assign(note="new").iloc[:, ::-1].to_parquet(tmp_path / "new.parquet")
    scored, told = like(jets, tmp_path)
    expected = in_input_order(jets)
    assert_rows(rows_of(scored), expected, expected)
    assert (list(manifest_of(scored)["splits"]), told) == (["train"], [])


@pytest.mark.parametrize("placeholder", [{}, {"quality": None}])
def test_a_filter_applies_where_it_can_and_is_named_where_not(placeholder, jets, like, tmp_path):
    new = table()[["pt", "eta", "hits"]].assign(**placeholder)
    new.to_parquet(tmp_path / "new.parquet")
    scored, told = like(jets, tmp_path, fields=["x", "hits"], batch_size=1000)
    (batch,) = daskshard.load(scored)
    assert list(batch) == ["hits", "hits_missing", "x", "id"]
    assert batch["id"].tolist() == new.index[new.eta.abs() < 2].tolist()
    expected = in_input_order(jets)
    places = batch["id"].searchsorted(np.concatenate(expected["id"]))
    assert_same(batch["x"][places], np.concatenate(expected["x"]))
    (warning,) = told
    assert "`quality > 0.1`" in warning
    assert "don't give 'quality'" in warning


@pytest.mark.slow
@pytest.mark.parametrize("format", ["h5", "npz", "nc", "zarr", "root"])
def test_new_files_may_be_of_another_format(format, jets, like, tmp_path):
    columns = {name: table()[name].to_numpy() for name in ("pt", "eta", "quality")}
    write_as(format, columns, tmp_path / f"new.{format}")
    scored, told = like(jets, tmp_path / f"new.{format}", fields=["x"])
    assert_rows(rows_of(scored), in_input_order(jets), ["x", "id"])
    assert told == []


def write_as(format, columns, path):
    if format == "h5":
        with h5py.File(path, "w") as file:
            file.update(columns)
    elif format == "npz":
        np.savez(path, **columns)
    elif format == "root":
        with pytest.importorskip("uproot").recreate(path) as file:
            file["Events"] = columns
    else:
        dataset = xr.Dataset({name: ("event", values) for name, values in columns.items()})
        dataset.to_netcdf(path) if format == "nc" else dataset.to_zarr(path, consolidated=False)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["npz", "nc", "zarr", "root", "data"])
def test_a_dataset_of_any_source_takes_files_without_labels(format, build, like, tmp_path):
    columns = {"pt": table().pt.to_numpy(), "label": np.arange(300) % 3}
    if format != "data":
        write_as(format, columns, tmp_path / f"old.{format}")
    rows = columns if format == "data" else tmp_path / f"old.{format}"
    out = build(recipes.auto(rows, standardize=["pt", "label"]))
    format = format.replace("data", "h5")
    write_as(format, {"pt": columns["pt"]}, tmp_path / f"new.{format}")
    scored, told = like(out, tmp_path / f"new.{format}", fields=["pt"])
    assert_rows(rows_of(scored), rows_of(out), ["pt"])
    assert told == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.drop(columns="kind"), r"no column 'kind'.*'kind', 'weight'.*row,hits,x\."),
        (
            lambda new: new.assign(pt=[[1.0, 2.0]] * len(new)),
            r"'pt' is float64 \(.*but was float64 in.*--fields row,hits,kind,weight\.",
        ),
        (lambda new: new[["quality"]], r"no column 'row'.*With --fields"),
    ],
)
def test_what_the_files_lack_is_named(change, message, jets, tmp_path):
    change(table()).to_parquet(tmp_path / "new.parquet")
    with pytest.raises(DaskshardError, match=rf"new\.parquet.*{message}"):
        like_job(Model.at(jets), [str(tmp_path)])


def test_a_bad_first_file_can_be_skipped(jets, like, tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"PAR1 cut short")
    table().to_parquet(tmp_path / "b.parquet")
    with pytest.raises(DaskshardError, match=r"a\.parquet.*--skip-bad-files"):
        like(jets, tmp_path)
    scored, told = like(jets, tmp_path, skip_bad_files=1)
    assert len(rows_of(scored)["x"]) == len(rows_of(jets)["x"])
    assert [text.split(":")[0] for text in told] == ["Going on without 1 bad file"]


def test_pairs_of_files_may_come_without_their_labels(build, like, tmp_path):
    (old := tmp_path / "old").mkdir()
    pixels = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 8))).rename(columns=str)
    pixels.to_parquet(old / "recon3D_d1.parquet")
    table(20)[["pt"]].to_parquet(old / "labels_d1.parquet")
    out = build(recipes.smartpixels(old, sensor=(2, 2), labels=["pt"], standardize=True))
    (old / "labels_d1.parquet").unlink()
    scored, told = like(out, old, fields=["X"])
    assert_rows(rows_of(scored), rows_of(out), ["X"])
    assert len(told) == 1
    assert not (scored / "metadata.json").exists()


def test_ranks_stay_and_a_table_may_have_gained_keys(build, like, tmp_path):
    for site in "abc":
        pd.DataFrame({"patient": [1, 2]}).to_parquet(tmp_path / f"site-{site}.parquet")
    (ages := tmp_path / "ages.csv").write_text("patient,age\n1,30\n2,50\n")
    source = sources.Parquet(
        tmp_path, pattern="site-*", path_fields={"site": sources.PathField(r"site-(\w)")}
    )
    own = [steps.Lookup("patient", ages, ["age"]), steps.Standardize("age")]
    out = build(Job(source, steps=own))
    ages.write_text("patient,age\n1,30\n2,50\n3,45\n")
    (new := tmp_path / "new").mkdir()
    pd.DataFrame({"patient": [3, 1]}).to_parquet(new / "later-site-c.parquet")
    scored, told = like(out, new)
    (batch,) = daskshard.load(scored)
    assert (batch["site"].tolist(), batch["age"].tolist(), told) == ([2, 2], [0.5, -1], [])
    assert list(daskshard.load(like(out, new, fields=["site"])[0])[0]) == ["site"]


def test_named_axes_may_come_in_another_order(build, like, tmp_path):
    grid = {"time": pd.date_range("2020", periods=4), "lat": [1.0, 2.0], "lon": [5.0, 6.0, 7.0]}
    maps = xr.DataArray(np.random.default_rng(0).random((4, 2, 3)), grid, name="t")
    maps.to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    maps.transpose("time", "lon", "lat").to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    out = build(Job(sources.NetCDF(tmp_path / "old.nc"), steps=[steps.Standardize("t", axis=1)]))
    scored, _ = like(out, tmp_path / "new.nc", fields=["t"])
    assert_same(daskshard.load(scored)[0]["t"], daskshard.load(out)[0]["t"])
    other = maps.rename(lat="y", lon="x").transpose("time", "x", "y").drop_vars(["x", "y"])
    other.to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(DaskshardError, match=r"is float64 \(3, 2\) here, but float64 \(2, 3\)"):
        like(out, tmp_path / "other.nc")


def test_a_bids_table_serves_old_and_new_participants(build, like, tmp_path):
    for number in (1, 3, 4, 9):
        (folder := tmp_path / ("new" if number == 9 else "old")).mkdir(exist_ok=True)
        pd.DataFrame({"x": [number]}).to_parquet(folder / f"sub-{number:02}.parquet")
    (people := tmp_path / "participants.tsv").write_text(
        "participant_id\tdx\tage\nsub-01\till\t30\nsub-03\tn/a\t40\nsub-04\twell\t-99\nsub-09\tn/a\t50\n"
    )
    names = {"participant_id": sources.PathField(r"(sub-\d+)")}
    lookup = steps.Lookup("participant_id", people, ["dx", "age"], missing=["n/a", "-99"])
    job = Job(
        sources.Parquet(tmp_path / "old", path_fields=names),
        derive=[lookup],
        filters=[filters.Finite("dx")],
        steps=[steps.FillMissing("age", 7)],
    )
    out = build(job)
    (batch,) = daskshard.load(out)
    assert (batch["x"].tolist(), batch["age"].tolist()) == ([1, 4], [30, 7])
    assert "warnings" not in manifest_of(out)
    daskshard.preprocessing(out).save(tmp_path / "saved.json")
    prepare = daskshard.preprocessing(tmp_path / "saved.json")
    assert prepare.keep({"participant_id": [0, 1, 2]}).tolist() == [True, False, True]
    with pytest.raises(DaskshardError, match="give --no-filters"):
        like(out, tmp_path / "new")
    scored, told = like(out, tmp_path / "new", fields=["age"], no_filters=True)
    assert daskshard.load(scored)[0]["age"].tolist() == [50]
    assert ["lacks: sub-09" in warning for warning in told] == [True]


def test_a_skip_list_still_applies_and_its_old_entries_are_no_news(build, like, tmp_path):
    for name in ("old", "new"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update({f"trial_{n}/x": [n, n] for n in range(3)})
    (skip := tmp_path / "skip.json").write_text(json.dumps({"old.h5": ["trial_1"]}))
    source = sources.HDF5Groups(tmp_path / "old.h5", skip=skip, skip_by=["{file}", "{group}"])
    out = build(Job(source))
    for name, kept in (("old", [0, 2]), ("new", [0, 1, 2])):
        scored, told = like(out, tmp_path / f"{name}.h5")
        assert (daskshard.load(scored)[0]["x"][:, 0].tolist(), told) == (kept, [])


def test_padded_fields_may_be_taken_apart(build, like, tmp_path):
    lists = [[1.0, 5.0], [], [2.0, 9.0, 4.0]]
    pd.DataFrame({"pt": lists, "tag": lists}).to_parquet(tmp_path / "old.parquet")
    own = [steps.Standardize("pt"), steps.Standardize("tag"), steps.Pad(["pt", "tag"], 2)]
    out = build(Job(sources.Parquet(tmp_path / "old.parquet"), steps=own))
    pd.DataFrame({"pt": lists}).to_parquet(tmp_path / "new.parquet")
    scored, told = like(out, tmp_path / "new.parquet", fields=["pt"])
    assert_rows(rows_of(scored), rows_of(out), ["pt"])
    assert told == []


@pytest.mark.slow
def test_a_users_code_runs_only_if_handed_in(build, like, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_like.py").write_text(
        "import pandas as pd\n"
        "def read(path):\n    return pd.read_csv(path)\n"
        "def double(batch):\n    return {**batch, 'pt': 2 * batch['pt']}\n"
    )
    table()[["pt", "eta", "row"]].to_csv("old.csv", index=False)
    table()[["pt", "eta"]].to_csv("new.csv", index=False)
    own = [steps.Function("own_like:double"), steps.Standardize("pt"), steps.Standardize("eta")]
    out = build(Job(sources.Custom("old.csv", "own_like:read"), steps=own))
    reader, step = ({name: name} for name in ("own_like:read", "own_like:double"))

    with pytest.raises(Withheld, match="own_like:read"):
        like(out, "new.csv", fields=["eta"])
    with pytest.raises(Withheld, match=r"own_like:double.*--fields eta,row does without"):
        like(out, "new.csv", functions=reader)
    for fields, functions in ((["eta"], reader), (["pt"], reader | step)):
        scored, told = like(out, "new.csv", fields=fields, functions=functions)
        assert_rows(rows_of(scored), rows_of(out), fields)
        assert told == []
    assert "own_like" not in sys.modules

    words = ["build", "old.csv", "--like", out, "--dry-run", "--function", *reader]
    assert "add --function own_like:double" in invoke_cli(*words).stderr
    assert "pt: float32" in invoke_cli(*words, "--function", *step).stdout


def test_a_dataset_of_the_first_release_serves(like, tmp_path):
    manifest = Model.at(DATASETS / "v1-batches").manifest
    name = next(
        name
        for name, field in manifest.input_fields.items()
        if not field.shape and field.dtype == "int64" and manifest.records.fields.get(name) == field
    )
    pd.DataFrame({name: [3, 4]}).to_parquet(tmp_path / "new.parquet")
    scored, _ = like(DATASETS / "v1-batches", tmp_path, fields=[name])
    assert np.concatenate(rows_of(scored)[name]).tolist() == [3, 4]


def test_the_command_builds_is_up_to_date_and_overwrites(jets, client, tmp_path):
    table()[["pt", "eta", "quality"]].to_parquet(tmp_path / "new.parquet")
    words = ["build", tmp_path / "new.parquet", "--like", jets, "--fields", "x"]
    assert "x: float32 (2)" in invoke_cli(*words, "--dry-run").stdout
    words += ["-o", tmp_path / "scored", "--scheduler", client.scheduler.address]
    assert "Built" in invoke_cli(*words).stdout
    assert "is up to date" in invoke_cli(*words).stdout
    assert "--overwrite" in invoke_cli(*words, "--row-id", "place").stderr
    assert invoke_cli(*words, "--row-id", "place", "--overwrite").exit_code == 0
    assert list(daskshard.load(tmp_path / "scored")[0]) == ["x", "place"]
    assert daskshard.load(tmp_path / "scored").rows < 300
    assert invoke_cli(*words, "--no-filters", "--overwrite").exit_code == 0
    (batch,) = daskshard.load(tmp_path / "scored", batch_size=300)
    assert_same(batch["x"], daskshard.preprocessing(jets)(table(), fields=["x"])["x"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--like OUT --shuffle", "--shuffle doesn't go with it"),
        ("--like OUT --recipe auto", "--recipe doesn't go with it"),
        ("--like OUT job.yaml", "a job file doesn't go with it"),
        ("--like OUT --fields xx", "has no field 'xx'. Choose from 'row'"),
        ("--like OUT --function a:b", "names no function a:b"),
        ("--like OUT -o OUT/", "-o names the dataset of --like"),
        ("--function a:b", "--function needs --like"),
        ("--no-filters", "--no-filters needs --like"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(words, message, jets):
    done = invoke_cli("build", "new.parquet", "--dry-run", *words.replace("OUT", str(jets)).split())
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_folder_that_is_no_dataset_and_a_wrong_path_are_plain_errors(jets, tmp_path):
    with pytest.raises(DaskshardError, match=r"has no manifest\.json to take a job from"):
        Model.at(tmp_path)
    copy = shutil.copytree(jets, tmp_path / "moved")
    with pytest.raises(DaskshardError, match="nowhere") as caught:
        like_job(Model.at(copy), [str(tmp_path / "nowhere")])
    assert "--fields" not in str(caught.value)
    with pytest.raises(UsageError, match="at least one"):
        like_job(Model.at(copy), [str(tmp_path)], fields=["id"])


def cap(batch):
    return {**batch, "s": np.minimum(batch["s"], 10)} if (batch["s"] > 10).any() else batch


def pace(batch):
    return {**batch, "pace": batch["s"] / 2}


def test_what_a_step_touched_in_the_model_is_not_forgotten(build, like, tmp_path):
    for name, rows in (("old", 20), ("small", 5)):
        pd.DataFrame({"s": np.arange(rows) * 1.0}).to_parquet(tmp_path / f"{name}.parquet")
    out = build(Job(sources.Parquet(tmp_path / "old.parquet"), steps=[cap]))
    functions = {manifest_of(out)["steps"][0]["function"]: cap}
    scored, _ = like(out, tmp_path / "small.parquet", functions=functions)
    with pytest.raises(UsageError, match="needs your own step"):
        daskshard.preprocessing(scored)({"s": [15.0]})
    assert daskshard.preprocessing(scored, functions=functions)({"s": [15.0]})["s"] == 10


def test_a_step_that_was_cut_down_runs_only_from_the_first_dataset(build, like, tmp_path):
    pd.DataFrame({"s": [1.0, 2.0], "c": np.int32([1, 2])}).to_parquet(tmp_path / "old.parquet")
    pd.DataFrame({"s": [4.0], "c": [3]}).to_parquet(tmp_path / "wide.parquet")
    out = build(Job(sources.Parquet(tmp_path / "old.parquet"), steps=[pace]))
    functions = {manifest_of(out)["steps"][0]["function"]: pace}
    scored, _ = like(out, tmp_path / "wide.parquet", fields=["pace"], functions=functions)
    assert daskshard.load(scored)[0] == {"pace": 2}
    with pytest.raises(UsageError, match="Use the original dataset, which was given to --like"):
        daskshard.preprocessing(scored, functions=functions)


def test_wider_inputs_get_the_types_and_the_bits_of_the_dataset(build, like, tmp_path):
    random = np.random.default_rng(0)
    old = pd.DataFrame({name: random.normal(size=50).astype("f4") for name in "ab"})
    old = old.assign(n=np.arange(50, dtype="i4"), m=np.arange(50), k=np.arange(50))
    old.to_parquet(tmp_path / "old.parquet")
    own = [steps.Standardize("a"), steps.Standardize("m"), steps.FillMissing("m", 0)]
    expected = rows_of(out := build(Job(sources.Parquet(tmp_path / "old.parquet"), steps=own)))
    new = tmp_path / "new.parquet"
    old.astype({"a": "f8", "b": "f8", "n": "i8", "m": "f8", "k": "f8"}).to_parquet(new)
    scored, told = like(out, new)
    assert_rows(rows_of(scored), expected, expected)
    assert [text.split(" is float64 here")[0] for text in told] == ["'a'", "'b'"]

    old.assign(m=old.m.astype("Int64").mask(old.m == 0)).to_parquet(new)
    assert daskshard.load(like(out, new)[0])[0]["m"][0] == 0
    old.assign(k=old.k.astype("Int64").mask(old.k == 0)).to_parquet(new)
    with pytest.raises(DaskshardError, match=r"new\.parquet: 'k' has missing values"):
        like(out, new)
    old.assign(n=2**40).to_parquet(new)
    with pytest.raises(DaskshardError, match=r"new\.parquet, row 0: 'n'"):
        like(out, new)


def test_an_edited_table_is_told_of(build, like, tmp_path):
    pd.DataFrame({"patient": [1]}).to_parquet(data := tmp_path / "scans.parquet")
    (ages := tmp_path / "ages.csv").write_text("patient,age\n1,61\n")
    out = build(Job(sources.Parquet(data), steps=[steps.Lookup("patient", ages, ["age"])]))
    ages.write_text("patient,age\n1,61\n2,45\n")
    assert like(out, data)[1] == []
    ages.write_text("patient,age\n1,62\n")
    assert ["ages.csv have changed" in text for text in like(out, data)[1]] == [True]
