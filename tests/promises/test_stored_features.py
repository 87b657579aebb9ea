"""All that release 0.2.0 adds to a dataset still means what it meant when it was stored.

stored_jobs.py has these datasets' input. The values that they should hold are worked out from it
here, with NumPy and pandas.
"""

import dataclasses
import json
import shutil

import fsspec
import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import samplers
from daskshard.format.manifest import Manifest, Origin, Shard, StoredSplit
from daskshard.format.segments import Segment
from tests.promises import stored_jobs as stored
from tests.promises.stored_jobs import DATASETS, FOLDS, INPUT
from tests.support import invoke_cli, manifest_of

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")

STUDY, LATER, JETS, WEATHER, PIXELS, RUNS, SEASONS = (DATASETS / name for name in stored.WRITERS)


def whole(folder, split, **options):
    (batch,) = daskshard.load(folder, split, batch_size=10_000, **options)
    return batch


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.fixture
def memory():
    """For input that a test puts back where it was."""
    yield
    fsspec.filesystem("memory").rm(INPUT, recursive=True)


@pytest.fixture(scope="module")
def study():
    """Each visit as it should be stored. Only the first build's rows were fitted."""
    rows = stored.visits().merge(stored.patients(), on="patient", how="left")
    rows["bmi"], rows["number"] = rows.mass / rows.height**2, (rows.dx == "well").astype(int)
    fitted = rows.loc[[row for row in whole(STUDY, FOLDS[:2])["id"] if row < 48]]
    for name in ("mass", "bmi"):
        rows[f"scaled_{name}"] = (rows[name] - fitted[name].mean()) / fitted[name].std(ddof=0)
    rows["weight"] = rows.dx.map(len(fitted) / 2 / fitted.dx.value_counts())
    return rows


def assert_visits(batch, expected):
    assert [name.decode() for name in batch["patient"]] == expected.patient.tolist()
    assert batch["dx"].tolist() == expected.number.tolist()
    assert batch["age"].tolist() == expected.age.tolist()
    assert_close(batch["height"], expected.height)
    assert_close(batch["weight"], expected.weight)
    assert_close(batch["X"], expected[["scaled_mass", "scaled_bmi"]])


def test_every_key_and_kind_of_file_is_in_a_stored_dataset():
    """If this fails, store a further dataset with what is new."""
    manifests = [manifest_of(folder) for folder in DATASETS.iterdir()]
    splits = [split for one in manifests for split in one["splits"].values()]
    parts = {
        Manifest: manifests,
        Origin: [one["origin"] for one in manifests],
        Segment: [segment for one in manifests for segment in one.get("segments", ())],
        StoredSplit: splits,
        Shard: [shard for split in splits for shard in split["shards"]],
    }
    for cls, found in parts.items():
        assert {field.name for field in dataclasses.fields(cls)} - set().union(*found) == set()
    endings = {path.suffix for path in DATASETS.rglob("*")}
    assert {".tfindex", ".tfgroups", ".tfcolumns", ".tfbreaks", ".tfclasses"} <= endings


@pytest.mark.parametrize("name", stored.WRITERS)
def test_it_is_verified_inspected_and_reported(name, tmp_path):
    folder = DATASETS / name
    assert manifest_of(folder)["format_version"] == int(name[1])
    rows = daskshard.load(folder, list(manifest_of(folder)["splits"])).rows
    assert daskshard.verify(folder).rows == rows
    assert invoke_cli("inspect", folder).exit_code == 0
    assert invoke_cli("report", folder, "-o", tmp_path / "report.html").exit_code == 0


def test_the_study_holds_every_adults_visits(study):
    batch = whole(STUDY, FOLDS)
    assert sorted(batch["id"]) == study.index[study.age >= 18].tolist()
    expected = study.loc[batch["id"]]
    assert_visits(batch, expected)
    loader = daskshard.load(STUDY, "val")
    assert_close(loader.restore("X", batch["X"]), expected[["mass", "bmi"]])
    assert [name.decode() for name in loader.restore("dx", batch["dx"])] == expected.dx.tolist()


def test_the_studys_folds_keep_patients_apart_through_the_append(study):
    folds = [study.loc[whole(STUDY, fold)["id"]] for fold in FOLDS]
    assert sum(fold.patient.nunique() for fold in folds) == 12
    assert all(fold.index.max() >= 48 and set(fold.dx) == {"ill", "well"} for fold in folds)


def test_row_ids_name_their_files_and_rows():
    origin = daskshard.load(STUDY, "val").origin(np.arange(60))
    files = stored.STUDY_FILES
    expected = [(f"{INPUT}/visits/{n}", row) for n in files for row in range(len(files[n]))]
    assert list(zip(origin.file, origin.row, strict=True)) == expected
    batch = whole(SEASONS, ["train", "val"])
    assert batch["month"].tolist() == (3 * batch["id"][:, None] + np.arange(3)).tolist()
    assert sorted(batch["id"]) == list(range(12))
    origin = daskshard.load(SEASONS, "val").origin([1, 11])
    assert origin.values.tolist() == [
        [f"{INPUT}/seasons/2021.nc", 3],
        [f"{INPUT}/seasons/2023.nc", 9],
    ]


def test_the_study_is_drawn_by_its_weights(study):
    ids = whole(STUDY, FOLDS[:2])["id"]
    sampler = samplers.Weighted("weight")
    drawn = daskshard.load(STUDY, FOLDS[:2], batch_size=20_000, sampler=sampler)[0]["id"]
    weights = study.weight[ids].to_numpy()
    assert np.bincount(drawn)[ids] / len(drawn) == pytest.approx(weights / weights.sum(), abs=0.006)


def test_the_study_and_its_saved_file_prepare_new_rows(study, memory):
    saved = daskshard.preprocessing(stored.SAVED_STUDY)  # with no table in reach
    assert_visits(saved(stored.visits()), study)
    stored.put_patients()
    for prepare in (saved, daskshard.preprocessing(STUDY)):
        batch = prepare(stored.visits())
        assert_visits(batch, study)
        assert prepare.keep(stored.visits()).tolist() == (study.age >= 18).tolist()
        assert_close(prepare.restore("X", batch["X"]), study[["mass", "bmi"]])


def test_the_study_takes_another_append(study, build, memory, tmp_path):
    """Its stored cuts send known patients where their old rows are."""
    out = shutil.copytree(STUDY, tmp_path / "out")
    for name, rows in {**stored.STUDY_FILES, "d.parquet": range(12)}.items():
        stored.put_visits(f"visits/{name}", rows)
    stored.put("visits/broken.parquet", b"")
    job, manifest = stored.study_job(), manifest_of(out)
    # The files are new ones to the dataset, since they have other times.
    for input in job.source.locate()[0]:
        (file,) = input.files
        if file.path in manifest["origin"]["inputs"]:
            manifest["origin"]["inputs"][file.path] = [file.size, file.version]
    (out / "manifest.json").write_text(json.dumps(manifest))
    build(job, out, append=True)
    for fold in FOLDS:
        old, new = whole(STUDY, fold), whole(out, fold)
        assert set(new["patient"]) == set(old["patient"])
        assert new["id"][: len(old["id"])].tolist() == old["id"].tolist()
        assert len(new["id"]) > len(old["id"])
        assert_visits(new, study.loc[new["id"] % 60])


def test_later_rows_have_the_studys_scales(study):
    batch = whole(LATER, "val")
    assert sorted(batch["id"]) == study.index[:12][study.age[:12] >= 18].tolist()
    assert_visits(batch, study.loc[batch["id"]])


def test_meanings_are_shown():
    assert "in kg" in invoke_cli("inspect", STUDY).stdout
    assert "light" in invoke_cli("inspect", JETS).stdout
    shown = invoke_cli("inspect", WEATHER).stdout
    assert "level (500 to 850)" in shown
    assert "lat (-30 to 30)" in shown


def test_jets_are_balanced_padded_and_weighted():
    jets, train, batch = stored.jets(), whole(JETS, "train"), whole(JETS, ["train", "val"])
    assert np.bincount(train["b"]).tolist() == [12, 12]
    (held_out,) = set(whole(JETS, "val")["row"] // 12)
    assert whole(JETS, "val")["row"].tolist() == list(range(12 * held_out, 12 * held_out + 12))
    assert held_out not in train["row"] // 12

    valid = np.arange(4) < jets.tracks.map(len).to_numpy()[:, None]
    tracks = np.array([(sorted(one, reverse=True) + [0] * 4)[:4] for one in jets.tracks])
    fitted = tracks[train["row"]][valid[train["row"]]]
    high = (jets.pt >= 44).astype(int)
    counts = pd.crosstab(jets.b[train["row"]], high[train["row"]]).to_numpy()
    expected = {
        "b": jets.b,
        "pt": jets.pt,
        "energy": 2 * jets.pt,
        "valid": valid,
        "tracks": np.where(valid, (tracks - fitted.mean()) / fitted.std(), 0),
        "weight": (counts.sum(axis=0) / 2 / counts)[jets.b, high],
    }
    functions = {"tests.promises.stored_jobs:with_energy": stored.with_energy}
    prepared = daskshard.preprocessing(JETS, functions=functions)(jets)
    without_function = daskshard.preprocessing(JETS)(jets, fields=["tracks"])
    for name, values in expected.items():
        assert_close(batch[name], np.asarray(values)[batch["row"]])
        assert_close(prepared[name], values)
    assert_close(without_function["tracks"], expected["tracks"])
    restored = daskshard.load(JETS, "val").restore("tracks", prepared["tracks"])
    assert_close(restored[valid], tracks[valid])


def test_the_weather_is_scaled_by_level():
    weather, batch = stored.weather(), whole(WEATHER, ["train", "val"])
    months = np.delete(np.arange(36), 5)
    assert batch["month"].tolist() == months.tolist()
    assert whole(WEATHER, "val")["month"].tolist() == list(range(18, 36))
    fitted = weather.t[months[months < 18]]
    scaled = (weather.t - fitted.mean(["time", "lat"])) / fitted.std(["time", "lat"])
    assert_close(batch["t"], scaled[months])
    assert_close(daskshard.load(WEATHER, "val").restore("t", batch["t"]), weather.t[months])
    assert_close(daskshard.preprocessing(WEATHER)({"t": weather.t.values}, ["t"])["t"], scaled)


def test_windows_of_weather_cross_years_but_no_dropped_month_or_split():
    windows = whole(WEATHER, ["train", "val"], sampler=samplers.Windows(3, along="time"))["month"]
    starts = [*range(3), *range(6, 16), *range(18, 34)]
    assert windows.tolist() == [[start, start + 1, start + 2] for start in starts]


def test_listed_rows_are_whole_and_their_windows_stop_at_breaks_and_files():
    row = np.arange(3300)
    for split, listed in {"train": row[row % 3 < 2], "val": row[row % 3 == 2]}.items():
        batch = whole(RUNS, split)
        assert batch["row"].tolist() == listed.tolist()
        assert batch["odd"].tolist() == (listed % 2 == 1).tolist()
        assert batch["run"].tolist() == np.where(listed < 2200, 1, 2).tolist()
    pairs = [[start, start + 1] for start in range(0, 3300, 3) if start not in (999, 2199)]
    assert whole(RUNS, "train", sampler=samplers.Windows(2))["row"].tolist() == pairs
    # Only `along` joins the files of one run, and nothing joins two runs.
    along = samplers.Windows(2, along="row")
    assert whole(RUNS, "train", sampler=along)["row"].tolist() == sorted([*pairs, [999, 1000]])


def test_a_generators_split_folder_stands_alone(tmp_path):
    X, y = stored.clusters().values()  # the noise is far too small to change a level
    levels = np.digitize(np.where(X < 150, 0, X), [50, 1050, 2050]).reshape(8, 1, 2, 2)
    assert whole(PIXELS, ["train", "val"])["X"].tolist() == levels.tolist()
    alone = daskshard.load(shutil.copytree(PIXELS / "val", tmp_path / "val"))
    assert alone[0]["X"].tolist() == levels[4:].tolist()
    assert_close(alone[0]["y"], y[4:] / [2, 4])
    assert_close(alone.restore("y", alone[0]["y"]), y[4:])
    with pytest.raises(daskshard.DaskshardError):
        alone.restore("X", alone[0]["X"])
