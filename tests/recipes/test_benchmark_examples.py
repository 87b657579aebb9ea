"""The examples for the Smart Pixels benchmark, run as their page says and held against NumPy."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskshard
from tests.support import ROOT, environment, manifest_of, qkeras_python

EXAMPLES = Path("docs/examples/smartpixels")
PAGE = ROOT / "docs/how-to/smartpixels-benchmark.md"
LABELS = ["x-midplane", "y-midplane", "cotAlpha", "cotBeta"]
FILTER = "10783560"
# The benchmark's choice among the 10 and the 5 simulated files
FILTER_TEST, REGRESSION_VAL = ["recon3D_d17305", "recon3D_d17307"], ["recon3D_d16403"]


def regression_set(name):
    return f"18472791/dataset_{name}_16x16_50x12P5x100"


def read_input(folder, slices, sensor):
    """Return all labels, indexed by the benchmark's `sample_id`, and the pixels of some slices."""
    size = sensor[0] * sensor[1]
    columns = [str(time * size + place) for time in slices for place in range(size)]
    labels, pixels = [], []
    for path in sorted(folder.rglob("recon3D_d*.parquet")):
        (partner,) = folder.rglob(path.name.replace("recon3D", "labels"))
        table = pd.read_parquet(partner).assign(file=path.stem)
        labels.append(table.set_axis([f"{path.stem}:{row}" for row in range(len(table))]))
        pixels.append(pd.read_parquet(path, columns=columns).to_numpy(np.float32))
    return pd.concat(labels), np.concatenate(pixels).reshape(-1, len(slices), *sensor)


def levels(pixels, thresholds):
    return sum((pixels >= threshold).astype(float) for threshold in thresholds)


def filter_truth(root):
    """Return every input row's labels with its class as `y`, and its features before scaling."""
    labels, pixels = read_input(root / FILTER, [19], (13, 21))
    profile = levels(pixels[:, 0], [400, 1600, 2400]).sum(axis=2)
    y0 = (labels["y-local"].to_numpy()[:, None] > np.arange(-7.75, 8, 0.25)).sum(axis=1)
    labels["y"] = np.select([labels.pt.abs() > 0.2, labels.pt < 0, labels.pt > 0], [0, 1, 2], -1)
    return labels, np.column_stack([profile, y0])


def regression_truth(root, name):
    """Return every input row's labels with the cut as `contained`, and its levels."""
    labels, pixels = read_input(root / regression_set(name), [0, 19], (16, 16))
    ring = np.pad(np.zeros((14, 14), bool), 1, constant_values=True)
    labels["contained"] = pixels[:, 1, ring].sum(axis=1, dtype=np.float64) < 50
    return labels, np.moveaxis(levels(pixels, [248, 668, 1663]), 1, -1)


def whole_split(folder, split="train"):
    batches = list(daskshard.load(folder, split))
    assert batches[0].keys() == {"X", "y", "id"}
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def check_filter(root, out, test_files):
    """Hold the filter's dataset against NumPy."""
    labels, features = filter_truth(root)
    train, test = whole_split(out, "train"), whole_split(out, "test")
    held_out, has_class = labels.file.isin(test_files), labels.y >= 0
    assert sorted(test["id"]) == np.flatnonzero(held_out & has_class).tolist()
    assert len(set(train["id"])) == len(train["id"])
    assert (~held_out & has_class).iloc[train["id"]].all()
    fitted = features[train["id"]]
    spread = np.where(fitted.std(axis=0) > 0, fitted.std(axis=0), 1)
    for rows in (train, test):
        expected = (features[rows["id"]] - fitted.mean(axis=0)) / spread
        np.testing.assert_allclose(rows["X"], expected, rtol=1e-6, atol=1e-6)
        np.testing.assert_array_equal(rows["y"], labels.y.iloc[rows["id"]])
    smallest = labels[~held_out & has_class].groupby(["y", labels.pt > 0]).size().min()
    kept = labels.iloc[train["id"]]
    assert kept.groupby(["y", kept.pt > 0]).size().tolist() == [smallest] * 4
    assert np.bincount(train["y"]).tolist() == [2 * smallest, smallest, smallest]


def check_regression(rows, labels, pixels, wanted, scales):
    assert sorted(rows["id"]) == np.flatnonzero(wanted).tolist()
    np.testing.assert_array_equal(rows["X"], pixels[rows["id"]])
    np.testing.assert_allclose(rows["y"], labels[LABELS].iloc[rows["id"]] / scales, rtol=1e-6)


def check_training_set(root, out, val_files):
    """Hold the regression's dataset against NumPy, and return the scales."""
    labels, pixels = regression_truth(root, "3sExtended")
    held_out = labels.file.isin(val_files)
    scales = np.percentile(labels[LABELS][labels.contained & ~held_out].abs(), 99, axis=0)
    for split, files in [("train", ~held_out), ("val", held_out)]:
        check_regression(whole_split(out, split), labels, pixels, labels.contained & files, scales)
    return scales


def read_results(folder, columns):
    table = pd.read_csv(folder / "predictions_example.csv")
    assert list(table) == ["sample_id", *columns]
    descriptor = json.loads((folder / "descriptor_example.json").read_text())
    return table.set_index("sample_id"), descriptor


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder that the page's commands leave on the users' stack, and what they print."""
    clone = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / EXAMPLES, clone / EXAMPLES)
    blocks = re.findall(r"^```console\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    commands = "".join(block for block in blocks if "hls4ml" not in block)
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", commands],
        cwd=clone,
        env=environment(PATH=f"{Path(qkeras_python()).parent}:{os.environ['PATH']}"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return clone / "benchmark", done


@pytest.fixture
def root(followed):
    return followed[0]


@pytest.mark.slow
def test_the_filter_job_equals_numpy(root):
    check_filter(root, root / "filter", FILTER_TEST)


@pytest.mark.slow
def test_the_regression_job_equals_numpy_and_gives_the_test_sets_its_scales(root):
    scales = check_training_set(root, root / "regression", REGRESSION_VAL)
    for name in ("3s", "2s"):
        labels, pixels = regression_truth(root, name)
        assert 0.5 < labels.contained.mean() < 0.95
        rows = whole_split(root / f"regression-{name}")
        check_regression(rows, labels, pixels, labels.contained, scales)


@pytest.mark.slow
def test_the_commands_raise_no_false_alarm(followed):
    assert "differs from train" not in followed[1].stdout  # as the row ids do
    assert re.findall(r"^Warning: .*", followed[1].stderr, re.MULTILINE) == []


@pytest.mark.slow
def test_the_filter_learns_and_predicts_each_test_row_under_its_id(root):
    table, descriptor = read_results(root / "results/filter/test", ["pred", "p0", "p1", "p2"])
    labels, _ = filter_truth(root)
    assert sorted(table.index) == sorted(labels.index[labels.file.isin(FILTER_TEST)])
    probabilities = table[["p0", "p1", "p2"]].to_numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(table.pred, probabilities.argmax(axis=1))
    # Simulated rows are independent: untrained, or under other rows' ids, the mean recall is 1/3.
    truth = labels.y[table.index]
    assert (table.pred == truth).groupby(truth).mean().min() > 0.8
    assert descriptor["n_params"] == 2307


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3s", "2s"])
def test_the_regression_learns_and_predicts_each_contained_row_in_physical_units(root, name):
    table, descriptor = read_results(root / "results/regression" / name, LABELS)
    labels, _ = regression_truth(root, name)
    assert sorted(table.index) == sorted(labels.index[labels.contained])
    # Untrained, the error is about the spread. Under other rows' ids, it is 1.4 times that.
    truth = labels.loc[table.index, LABELS]
    error = np.sqrt(np.mean((table - truth).to_numpy() ** 2, axis=0))
    assert (error < 0.4 * truth.std()).all()
    assert (descriptor["n_params"], descriptor["thresholds"]) == (2616, [248, 668, 1663])


@pytest.mark.slow
def test_the_test_bench_gets_the_pixels_and_the_bits_that_the_page_states(root, followed):
    labels, pixels = regression_truth(root, "3s")
    expected = pixels[labels.contained].reshape(-1, 512)
    np.testing.assert_array_equal(np.loadtxt(root / "bench/X.dat"), expected)
    (bits,) = re.findall(r"X +ap_fixed<W,(\d+)>", followed[1].stdout)
    assert f"python to_hls.py {bits}\n" in PAGE.read_text()


def run_example(name, folder):
    command = [sys.executable, ROOT / EXAMPLES / name]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_held_out_files_are_the_benchmarks(tmp_path):
    folder = tmp_path / FILTER / "recon3D/recon3D"
    folder.mkdir(parents=True)
    for number in range(160):
        (folder / f"recon3D_d{number}.parquet").touch()
        (folder / f"._recon3D_d{number}.parquet").touch()
    assert run_example("choose_files.py", tmp_path).returncode == 0
    table = pd.read_csv(tmp_path / "filter_files.csv")
    # What the benchmark's rule gives under its NumPy 1.26, as places among the names in text order
    places = [5, 10, 16, 41, 52, 53, 54, 64, 68, 71, 72, 75, 83, 88, 89, 92]
    places += [99, 102, 103, 106, 107, 110, 114, 119, 133, 135, 139, 144, 146, 150, 152, 158]
    in_text_order = sorted(range(160), key=str)
    assert sorted(table.file) == list(range(160))
    assert set(table.file[table.split == "test"]) == {in_text_order[place] for place in places}


def test_simulated_files_never_land_among_real_ones(tmp_path):
    (tmp_path / FILTER).mkdir()
    assert "another folder" in run_example("simulate.py", tmp_path).stderr
    assert list(tmp_path.rglob("*")) == [tmp_path / FILTER]


def job_on(root, task, folders, splits, labels, pixels):
    """Return an example's job on two files of these same rows, one in each split."""
    recon = pd.DataFrame(pixels.reshape(len(labels), -1)).rename(columns=str)
    for folder, kind, table in zip(folders, ["recon3D", "labels"], [recon, labels], strict=True):
        (root / folder).mkdir(parents=True, exist_ok=True)
        table.to_parquet(root / folder / f"{kind}_d1.parquet")
        shutil.copy(root / folder / f"{kind}_d1.parquet", root / folder / f"{kind}_d2.parquet")
    (root / f"{task}_files.csv").write_text("file,split\n1,{}\n2,{}\n".format(*splits))
    return daskshard.read_job(shutil.copy(ROOT / EXAMPLES / f"{task}.yaml", root))


@pytest.mark.slow
def test_the_filter_puts_values_on_a_boundary_where_the_benchmark_does(tmp_path, build):
    pt = [-0.2000001, -0.2, -1e-9, 0, 1e-9, 0.2, 0.2000001, 3, -3]
    y_local = [-8.13, -8, -7.75, 0, 0, 1e-9, 7.75, 8, 8.18]
    charges = [0, -500, 399.99, 399.999999, 400, 1599.99, 1600, 2399.99, 2400]
    pixels = np.random.default_rng(0).choice(charges, (len(pt), 20, 13, 21))
    labels = pd.DataFrame({"pt": pt, "y-local": y_local})
    folders = [f"{FILTER}/recon3D/recon3D", f"{FILTER}/labels/labels"]
    out = build(job_on(tmp_path, "filter", folders, ["train", "test"], labels, pixels))
    check_filter(tmp_path, out, ["recon3D_d2"])
    test = whole_split(out, "test")
    order = test["id"].argsort()
    assert test["y"][order].tolist() == [0, 1, 1, 2, 2, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "folders", "sensor", "label"),
    [
        ("filter", [f"{FILTER}/recon3D/recon3D", f"{FILTER}/labels/labels"], (13, 21), "y-local"),
        ("regression", [regression_set("3sExtended")] * 2, (16, 16), "cotBeta"),
    ],
)
def test_rows_with_a_nan_are_dropped_and_counted(tmp_path, build, task, folders, sensor, label):
    pixels = np.zeros((12, 20, *sensor))
    labels = pd.DataFrame(np.arange(60.0).reshape(12, 5), columns=[*LABELS, "y-local"])
    labels["pt"] = [-1, -0.1, 0.1, 1] * 3
    pixels[0, 19, 0, 3], pixels[1, 19, 5, 5], labels.loc[2, label] = np.nan, np.inf, np.nan
    held_out = {"filter": "test", "regression": "val"}[task]
    out = build(job_on(tmp_path, task, folders, ["train", held_out], labels, pixels))
    assert sorted(whole_split(out, held_out)["id"]) == list(range(15, 24))
    assert all(np.isfinite(values).all() for values in whole_split(out).values())
    dropped = manifest_of(out)["dropped"]
    assert sum(count for cause, count in dropped.items() if "not finite" in cause) == 6


@pytest.mark.slow
def test_the_regression_cuts_on_the_signed_sum_of_exactly_the_border(tmp_path, build):
    pixels = np.zeros((260, 20, 16, 16))
    pixels[:256, 19] = 50 * np.eye(256).reshape(256, 16, 16)  # each pixel in turn
    pixels[:, 0] = np.random.default_rng(0).choice([247.99, 248, 668, 1663], (260, 16, 16))
    pixels[256:, 19, 0, :2] = [[49.99, 0], [80, -40], [-80, 0], [49.9999999, 0]]
    labels = pd.DataFrame(np.random.default_rng(1).normal(size=(260, 4)), columns=LABELS)
    folders = [regression_set("3sExtended")] * 2
    out = build(job_on(tmp_path, "regression", folders, ["train", "val"], labels, pixels))
    check_training_set(tmp_path, out, ["recon3D_d2"])
    kept = sorted(whole_split(out)["id"])
    assert (len(kept), kept[-3:]) == (14 * 14 + 3, [256, 257, 258])
