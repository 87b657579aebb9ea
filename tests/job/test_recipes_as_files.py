import json
import re
import runpy

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskshard import load, read_job, recipes
from daskshard.recipes._smartpixels_sample import simulate_clusters
from tests.support import invoke_cli, shard_bytes


def smartpixels(folder, rng):
    pd.DataFrame(simulate_clusters(30, sensor=(3, 3))).to_parquet(folder / "part.0.parquet")
    return "--sensor 3x3 --time-slices 0,19 --standardize --contained --transpose 0,2,3,1", {
        "sensor": (3, 3),
        "time_slices": [0, 19],
        "standardize": True,
        "contained": True,
        "transpose": [0, 2, 3, 1],
    }


def radioml(folder, rng):
    with h5py.File(folder / "frames.hdf5", "w") as file:
        file["X"] = rng.random((12, 1024, 2), "f4")
        file["Y"], file["Z"] = np.eye(24, dtype="i8")[:12], np.arange(12)[:, None]
    np.savetxt("a.csv", range(8))
    np.savetxt("b.csv", range(8, 11))
    options = {"train_indexes": "a.csv", "test_indexes": "b.csv", "n_per_shard": 5}
    return "--train-indexes a.csv --test-indexes b.csv --n-per-shard 5", options


def calorimeter(folder, rng):
    for tag in ("RC01", "RC10"):
        with h5py.File(folder / f"showers-10kE10GeV-{tag}-1.hdf5", "w") as file:
            file["30x30/layers"] = (rng.random((3, 30, 30, 30)) - 0.99).clip(0)
            file["30x30/energy"] = rng.random((3, 1))
    return "--normalize global --seed 3", {"normalize": "global", "seed": 3}


def brain2text(folder, rng):
    for day in ("t15.2023.08.11", "t15.2023.08.13"):
        (folder / day).mkdir()
        for split in ("train", "val", "test"):
            with h5py.File(folder / day / f"data_{split}.hdf5", "w") as file:
                for number in range(2):
                    trial = file.create_group(f"trial_{number:04}")
                    trial["input_features"] = rng.random((5 + number, 4), "f4")
                    trial.attrs.update(n_time_steps=5 + number, block_num=1, trial_num=number)
                    if split != "test":
                        labels = np.pad(rng.integers(1, 41, 3, "i4"), (0, 497))
                        trial["seq_class_ids"] = trial["transcription"] = labels
                        trial.attrs["seq_len"] = 3
    with open("bad.json", "w") as file:
        json.dump({"t15.2023.08.11": {"1": [0]}}, file)
    options = {"bad_trials": "bad.json", "feature_subset": [0, 2]}
    return "--bad-trials bad.json --feature-subset 0,2", options


def aerosol(folder, rng):
    axes = {"time": pd.date_range("2006", periods=32, freq="3h"), "lat": [0, 1, 2], "lon": [0, 1]}
    for file, name in (("CTL_AOD550.nc", "TAU_2D_550nm"), ("SPEXone_Mask.nc", "Count")):
        xr.Dataset({name: (list(axes), rng.random((32, 3, 2)))}, axes).to_netcdf(folder / file)
    return "--n-per-shard 2 --compression gzip", {"n_per_shard": 2, "compression": "gzip"}


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [smartpixels, radioml, calorimeter, brain2text, aerosol])
def test_a_recipes_file_gives_the_recipes_shards(simulate, build, tmp_path_factory, monkeypatch):
    name, top = simulate.__name__, tmp_path_factory.mktemp("case")
    monkeypatch.chdir(top)
    (top / "input").mkdir()
    flags, options = simulate(top / "input", np.random.default_rng(0))
    text = invoke_cli("init", "input", "--recipe", name, *flags.split()).stdout
    assert not re.search("|".join(["recipe", *set(recipes.__all__) - {"auto"}]), text)

    (top / "jobs").mkdir()
    (top / "jobs/job.yaml").write_text(text, "utf-8")
    job, from_file = getattr(recipes, name)("input", **options), read_job("jobs/job.yaml")
    assert from_file == job
    assert shard_bytes(build(from_file)) == shard_bytes(build(job))


@pytest.mark.slow
def test_the_hints_of_init_take_a_table_to_a_model_that_learns(build, tmp_path, monkeypatch):
    import keras

    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    miles, card = rng.exponential(3, 2000), rng.random(2000) < 0.4
    trips = {
        "fare": 3 + 2 * miles,
        "tips": card * rng.uniform(1, 5, 2000),
        "miles": miles,
        "seconds": np.where(rng.random(2000) < 0.01, np.nan, 200 * miles),
        "label": np.where(card, "Credit Card", "Cash"),
    }
    pd.DataFrame(trips).to_parquet("trips.parquet")
    printed = invoke_cli(
        "init", "trips.parquet", "--split", "train=0.8,val=0.2", "--batch-size", 64
    )
    assert printed.stdout.count("\n") <= 30
    (tmp_path / "job.yaml").write_text(printed.stdout.replace("# - ", "- "))

    found = json.loads(invoke_cli("inspect", build(read_job("job.yaml")), "--json").stdout)
    (tmp_path / "printed.py").write_text(found["tensorflow"])
    read = runpy.run_path("printed.py")["load"]
    train, val = (read(s).map(lambda b: (b["features"], b["label"])) for s in ("train", "val"))
    features = np.concatenate([x for x, _ in train])
    assert (features.shape, features.dtype) == ((1600, 4), np.float32)
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(features.std(axis=0), 1, atol=0.01)  # but for the filled values
    assert sum(int(y.numpy().sum()) for _, y in train.concatenate(val)) == card.sum()

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(3, activation="softmax")])
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(train, epochs=2, verbose=0)
    assert model.evaluate(val, verbose=0)[1] > 0.95


def test_a_step_of_ones_own_lies_beside_the_file(build, tmp_path):
    pd.DataFrame({"a": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "own_steps.py").write_text(
        "def scale(batch, by, into, twice):\n    return {into: batch['a'] * by * (1 + twice)}\n"
    )
    (tmp_path / "job.yaml").write_text(
        "source: {type: parquet, paths: a.parquet}\n"
        "steps:\n"
        "  - type: function\n"
        "    function: own_steps:scale\n"
        "    options: {by: 5e-1, into: 007, twice: false}\n"
    )
    assert load(build(read_job(tmp_path / "job.yaml")))[0]["007"].tolist() == [0.5, 1]
