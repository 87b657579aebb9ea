"""For every recipe and step, the saved file alone gives the stored bits from unlabelled rows."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskshard
from benchmarks.cases.preprocessing import taxi_job, write_trips
from daskshard import Batches, Job, recipes, sources, steps
from daskshard.filters import Finite, Where
from tests.inference.prep_functions import doubled
from tests.inference.prep_support import assert_same_bits, prepared_elsewhere, stored
from tests.recipe_jobs import JOBS


def _smartpixels(folder):
    frame = pd.read_parquet(folder / "part.0.parquet")
    return frame[[name for name in frame if name.isdigit()]], ["X"]


def _calorimeter(folder):
    files = [h5py.File(path) for path in sorted(folder.glob("*.hdf5"))]
    raw = {n: np.concatenate([f["30x30"][n] for f in files]) for n in ("layers", "energy")}
    return raw, ["layers", "energy", "features"]


def _radioml(folder):
    with h5py.File(folder / "frames.hdf5") as file:
        return {"X": file["X"][:]}, ["observation"]


def _brain2text(folder):
    raw = {"input_features": [], "n_time_steps": [], "day_indices": []}
    for path in sorted(folder.glob("*/data_*.hdf5")):
        with h5py.File(path) as file:
            for trial in file.values():
                raw["input_features"].append(trial["input_features"][:])
                raw["n_time_steps"].append(trial.attrs["n_time_steps"])
                raw["day_indices"].append(path.parent.name.removeprefix("t15."))
    return raw, ["input_features", "n_time_steps", "day_indices"]


def _aerosol(folder):
    with xr.open_dataset(folder / "SPEXone_Mask.nc") as seen:
        raw = {"spex_day": seen["Count"].values.reshape(-1, 8, 96, 192)}
        raw["time"] = seen["time"].values.reshape(-1, 8)
    return raw, ["spex_day", "time", "height", "width", "depth"]


def _auto(folder):
    frame = pd.read_parquet(folder / "trips.parquet").drop(columns="tips")
    return frame, ["fare", "trip_seconds", "payment_type"]


def _auto_job(folder):
    return recipes.auto(write_trips(folder, 300), standardize=["fare", "tips", "trip_seconds"])


RAW_ROWS = {
    read.__name__[1:]: read
    for read in (_smartpixels, _calorimeter, _radioml, _brain2text, _aerosol, _auto)
}


def saved_alone(out, file):
    """Return the dataset's batches, and leave nothing of it but the saved file."""
    batches = list(daskshard.load(out))
    daskshard.preprocessing(out).save(file)
    shutil.rmtree(out)
    return batches


def rows_of_each(batches):
    ends = np.cumsum([len(next(iter(batch.values()))) for batch in batches])
    return np.split(np.arange(ends[-1]), ends[:-1])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", recipes.__all__)
def test_a_recipes_rows(recipe, build, tmp_path):
    (folder := tmp_path / "input").mkdir()
    job = replace((JOBS | {"auto": _auto_job})[recipe](folder), split=None, shuffle=False)
    batches = saved_alone(build(job), tmp_path / "model.json")
    raw, fields = RAW_ROWS[recipe](folder)
    shutil.rmtree(folder)
    results = prepared_elsewhere(tmp_path / "model.json", raw, rows_of_each(batches), fields)
    for found, batch in zip(results, batches, strict=True):
        assert_same_bits(found, batch, fields)


def simulated(rows=60):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 6, rows)
    gaps = rng.random(rows) < 0.2
    return {
        "plain": rng.normal(5, 2, rows),
        "holes": np.where(gaps, np.nan, rng.normal(size=rows)).astype("f4"),
        "count": np.ma.array(rng.integers(0, 9, rows), mask=gaps[::-1]),
        "image": (rng.exponential(9, (rows, 5, 40)) * (rng.random((rows, 5, 40)) < 0.6)),
        "trace": [rng.normal(size=length).astype("f4") for length in lengths],
        "used": lengths // 2,
        "site": rng.choice(["Oslo", "Köln", "Lima"], rows),
        "label": rng.integers(0, 3, rows),
    }


def step_cases(table):
    """By step: the input that it works on a copy of, and how it treats that copy."""
    return {
        "ArgMax": ("image", lambda x: steps.ArgMax(x)),
        "AxisLength": ("trace", lambda x: steps.AxisLength(x, 1)),
        "Cast": ("count", lambda x: steps.Cast(x, "int16")),
        "Clip": ("image", lambda x: steps.Clip(x, (10, 90), per_channel=True)),
        "Compute": ("holes", lambda x: steps.Compute("computed", f"sin({x}) * plain + count")),
        "Copy": ("count", lambda x: steps.Copy(x, "copied")),
        "Digitize": ("holes", lambda x: steps.Digitize(x, [-1, 0.5], [3, 1, 2])),
        "Drop": ("plain", lambda x: steps.Drop([x, "used"])),
        "FillMissing": ("count", lambda x: steps.FillMissing(x, statistic="median")),
        "Function": ("plain", lambda x: steps.Function(doubled)),
        "GaussianNoise": ("image", lambda x: steps.GaussianNoise(x, 2, correlation=0.5)),
        "Gradient": ("image", lambda x: steps.Gradient(x)),
        "Log10": ("image", lambda x: steps.Log10(x)),
        "LogCompress": ("trace", lambda x: steps.LogCompress(x)),
        "Lookup": ("site", lambda x: steps.Lookup(x, table, ["height", "zone"])),
        "Pad": ("trace", lambda x: steps.Pad(x, 3, mask="valid", sort_by=x)),
        "Reduce": ("image", lambda x: steps.Reduce(x, "sum")),
        "Rename": ("count", lambda x: steps.Rename(x, "renamed")),
        "Reshape": ("image", lambda x: steps.Reshape(x, (10, 20))),
        "ScaleByMaximum": ("image", lambda x: steps.ScaleByMaximum(x)),
        "ScaleByPercentile": ("image", lambda x: steps.ScaleByPercentile(x, 90)),
        "ScaleMinMax": ("count", lambda x: steps.ScaleMinMax(x)),
        "ScaleNonzero": ("image", lambda x: steps.ScaleNonzero(x)),
        "ScaleRobust": ("holes", lambda x: steps.ScaleRobust(x)),
        "ScaleRows": ("image", lambda x: steps.ScaleRows(x, "range")),
        "Select": ("image", lambda x: steps.Select(x, [3, 1], axis=1)),
        "Stack": ("count", lambda x: steps.Stack([x, "holes"], "stacked")),
        "Standardize": ("image", lambda x: steps.Standardize(x, axis=1)),
        "Threshold": ("count", lambda x: steps.Threshold(x, minimum=2, maximum=6)),
        "Transpose": ("image", lambda x: steps.Transpose(x, (0, 2, 1))),
        "Trim": ("trace", lambda x: steps.Trim(x, "used")),
        "Vocabulary": ("site", lambda x: steps.Vocabulary(x)),
        "Weight": ("site", lambda x: steps.Weight(x, bins={"plain": [0, 5, 12]})),
    }


@pytest.mark.slow
def test_every_steps_rows(build, tmp_path):
    table = tmp_path / "sites.csv"
    table.write_text("of_Lookup,height,zone\nOslo,23.5,1\nKöln,53,\nLima,0.1,-5\n", "utf-8")
    cases, raw = step_cases(table), simulated()
    assert sorted(cases) == sorted(steps.__all__)
    made = {name: make(f"of_{name}") for name, (_, make) in cases.items()}
    assert [type(step).__name__ for step in made.values()] == list(cases)
    copies = [steps.Copy(source, f"of_{name}") for name, (source, _) in cases.items()]
    last = [made.pop("Drop"), steps.Vocabulary("label")]
    job = Job(sources.Data(raw), steps=[*copies, *made.values(), *last], batches=Batches(25))
    out = build(job)
    singles = list(daskshard.load(out, batch_size=1))
    batches = saved_alone(out, tmp_path / "model.json")
    table.unlink()
    del raw["label"]
    raw["image"] = np.asfortranarray(raw["image"])
    fields = [name for name in batches[0] if name != "label"]
    parts = rows_of_each(batches) + rows_of_each(singles)
    functions = {"tests.inference.prep_functions:doubled": doubled}
    results = prepared_elsewhere(tmp_path / "model.json", raw, parts, fields, functions)
    for found, batch in zip(results, batches + singles, strict=True):
        assert_same_bits(found, batch, fields)


def test_the_rows_that_keep_chooses_are_the_stored_ones(build, tmp_path):
    job = taxi_job(write_trips(tmp_path, 400))
    filters = [Finite("trip_seconds"), Where("rate", below=9)]
    derive = [steps.Compute("rate", "fare / trip_miles")]
    out = build(replace(job, derive=derive, filters=filters, split=None, shuffle=False))
    prepare, frame = daskshard.preprocessing(out), pd.read_parquet(tmp_path / "trips.parquet")
    kept = prepare.keep(frame[["fare", "trip_miles", "trip_seconds"]])
    assert (
        kept.tolist() == (frame.trip_seconds.notna() & (frame.fare / frame.trip_miles < 9)).tolist()
    )
    assert len(prepare(frame)["features"]) == 400 > kept.sum()
    assert_same_bits(prepare(frame[kept]), stored(out))
