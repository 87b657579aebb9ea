"""The examples in docstrings run, in a folder that holds the files that they name."""

import doctest
import importlib

import h5py
import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard.recipes._smartpixels_sample import write_clusters
from tests.support import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("daskshard/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, build):
    folder = tmp_path_factory.mktemp("examples")
    pd.DataFrame({"fare": np.arange(1000.0)}).to_parquet(folder / "trips.parquet")
    write_clusters(folder / "clusters", files=1, rows=30)
    options = {"time_slices": [0, 19], "batch_size": 8, "split": {"train": 0.8, "val": 0.2}}
    build(daskshard.recipes.smartpixels(folder / "clusters", **options), folder / "out")
    (folder / "showers").mkdir()
    for tag in ("RC01", "RC10"):
        h5py.File(folder / f"showers/showers-10kE10GeV-{tag}-1.hdf5", "w").close()
    (folder / "recordings/t15.2023.08.11").mkdir(parents=True)
    h5py.File(folder / "recordings/t15.2023.08.11/data_train.hdf5", "w").close()
    return folder


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name, folder, client, monkeypatch):
    monkeypatch.chdir(folder)
    with client.as_current():
        result = doctest.testmod(importlib.import_module(name), extraglobs={"daskshard": daskshard})
    assert result.attempted
    assert not result.failed
