"""Steps and filters in real builds."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, Job, Split, filters, sources
from daskshard import steps as s
from daskshard.errors import DaskshardError, DaskshardWarning
from tests.support import environment, manifest_of


def source(folder, files=1, **columns):
    folder.mkdir(exist_ok=True)
    table = pa.table(columns)
    size = len(table) // files
    for number in range(files):
        pq.write_table(table.slice(number * size, size), folder / f"part.{number}.parquet")
    return sources.Parquet(folder)


def rows(folder, split=None):
    return daskshard.load(folder, split, batch_size=10**6)[0]


def test_sorted_files_give_global_quartiles(build, tmp_path):
    values = np.arange(1, 101)
    out = build(Job(source(tmp_path, 10, x=values), steps=[s.ScaleRobust("x")]))
    (found,) = manifest_of(out)["statistics"]
    quartiles = [found[name] for name in ("lower", "median", "upper")]
    assert quartiles == [{"value": value, "error": 0} for value in (25.75, 50.5, 75.25)]
    np.testing.assert_allclose(rows(out)["x"], (values - 50.5) / 49.5, 1e-6)


def test_constant_and_all_zero_fields_give_finite_output_and_warnings(build, tmp_path):
    input = source(tmp_path, 2, constant=[0.1] * 6, zero=[0.0] * 6, label=[0.0] * 6)
    steps = [s.Standardize("constant"), s.ScaleNonzero("zero"), s.ScaleByPercentile("label")]
    with pytest.warns(DaskshardWarning) as caught:
        out = build(Job(input, steps=steps))
    for name, values in rows(out).items():
        assert values.tolist() == [0] * 6
        assert any(repr(name) in str(warning.message) for warning in caught)


def test_a_large_mean_costs_no_variance_and_large_integers_survive(build, tmp_path):
    values, ids = 1e9 + np.random.default_rng(0).normal(size=3000), 2**62 + np.arange(3000)
    steps = [s.Standardize("x"), s.Stack(["id"], "ids")]
    out = build(Job(source(tmp_path, 3, x=values, id=ids), steps=steps))
    assert manifest_of(out)["statistics"][0]["std"] == pytest.approx((values - 1e9).std(), 1e-7)
    assert rows(out)["ids"][:, 0].tolist() == ids.tolist()


def test_a_cast_that_would_overflow_stops_the_build(build, tmp_path):
    with pytest.raises(DaskshardError, match="300, which int8 can't hold"):
        build(Job(source(tmp_path, x=[1, 300]), steps=[s.Cast("x", "int8")]))


def test_one_row_builds_with_a_larger_batch_size(build, tmp_path):
    steps = [s.Clip("x"), s.ScaleMinMax("x"), s.Vocabulary("y")]
    with pytest.warns(DaskshardWarning):
        out = build(Job(source(tmp_path, x=[3.5], y=["a"]), steps=steps, batches=Batches(1000)))
    loader = daskshard.load(out)
    (batch,) = loader
    assert loader.restore("x", batch["x"]).tolist() == [3.5]
    assert loader.restore("y", batch["y"]).tolist() == [b"a"]


def test_a_table_becomes_features_and_labels_by_its_training_rows(build, tmp_path):
    rng = np.random.default_rng(0)
    fare, riders = rng.lognormal(size=200), rng.integers(1, 6, 200)
    absent, pay = rng.random(200) < 0.1, rng.choice(["card", "cash", "void"], 200)
    columns = {"fare": fare, "riders": pa.array(riders, mask=absent), "pay": pay}
    steps = [
        s.Clip("fare", (5, 95)),
        s.FillMissing("riders", statistic="median"),
        lambda batch: {**batch, "each": batch["fare"] / batch["riders"]},
        s.Stack(["fare", "riders", "each"], "x"),
        s.Standardize("x", per_channel=True),
        s.Vocabulary("pay"),
    ]
    options = {"steps": steps, "filters": [filters.Where("pay", none_of="void")]}
    split = Split({"train": 0.75, "val": 0.25}, contiguous=True)
    out = build(Job(source(tmp_path / "all", 4, **columns), split=split, **options))

    train, val = ((pay != "void") & ((np.arange(200) < 150) == side) for side in (True, False))
    clipped = fare.clip(*np.percentile(fare[train], [5, 95]))
    filled = np.where(absent, np.median(riders[train & ~absent]), riders)
    x = np.column_stack([clipped, filled, clipped / filled])
    batch = rows(out, "val")
    assert batch.keys() == {"x", "pay"}
    np.testing.assert_allclose(batch["x"], (x[val] - x[train].mean(0)) / x[train].std(0), 1e-6)
    assert batch["pay"].tolist() == (pay[val] == "cash").tolist()
    assert manifest_of(out)["dropped"] == {"not pay none_of void": (pay == "void").sum()}
    assert manifest_of(out)["changed"] == {
        "values of fare clipped": (clipped != fare)[train | val].sum(),
        "missing values of riders filled": absent[train | val].sum(),
    }

    later = source(tmp_path / "later", **{name: c[150:] for name, c in columns.items()})
    again = rows(build(Job(later, statistics_from=out, **options)))
    assert {n: v.tobytes() for n, v in again.items()} == {n: v.tobytes() for n, v in batch.items()}


def test_a_users_own_indicator_column_is_no_null_mask(build, tmp_path):
    imputed = [False, True, False, True]
    columns = {"age": [10, 30, 10, 30], "age_missing": imputed, "size": [1, None, 3, 3]}
    steps = [s.Copy("age", "years"), s.Standardize("age"), s.Rename("age", "scaled")]
    cuts = [filters.Where("age", above=0), filters.Finite("age")]
    out = build(Job(source(tmp_path, 2, **columns), filters=cuts, steps=steps))
    assert {name: values.tolist() for name, values in rows(out).items()} == {
        "scaled": [-1, 1, -1, 1],
        "years": [10, 30, 10, 30],
        "age_missing": imputed,
        "size": [1, 0, 3, 3],
        "size_missing": [False, True, False, False],
    }


def test_the_mask_of_a_selected_item_survives_staging(build, tmp_path):
    pairs = [[n, None if n % 2 else n] for n in range(8)]
    steps = [s.Select("pair", 1), s.Copy("pair", "scaled"), s.ScaleByMaximum("scaled")]
    job = Job(source(tmp_path, 2, n=range(8), pair=pairs), steps=steps, shuffle=True)
    batch = rows(build(job))
    odd = (batch["n"] % 2 == 1).tolist()
    assert batch["pair_item_missing"].tolist() == np.isnan(batch["scaled"]).tolist() == odd


def test_statistics_of_another_percentile_are_refused(build, tmp_path):
    input = source(tmp_path, x=[1.0, 2.0, 3.0])
    first = build(Job(input, steps=[s.ScaleByPercentile("x")]))
    with pytest.raises(DaskshardError, match=r"percentile 99.*asks for 50"):
        build(Job(input, steps=[s.ScaleByPercentile("x", 50)], statistics_from=first))


def test_an_edit_of_a_users_module_is_noticed(build, tmp_path):
    module = tmp_path / "edited.py"
    module.write_text("def step(batch):\n    return {'x': batch['x'] + 1}\n")
    job = Job(source(tmp_path / "in", x=[1, 2]), steps=[s.Function("edited:step", folder=tmp_path)])
    out = build(job)
    module.write_text(module.read_text().replace("+ 1", "+ 5"))
    with pytest.raises(DaskshardError, match="edited:step"):
        build(job, out)
    assert rows(build(job, out, overwrite=True))["x"].tolist() == [6, 7]


SCRIPT = """
import daskshard
from daskshard import sources, steps

FACTOR = 10

def scaled(batch):
    return {"x": batch["x"] * FACTOR}

job = daskshard.Job(sources.Parquet("in"), steps=[scaled, steps.ScaleByMaximum("x", maximum=2)])
daskshard.build(job, "out", workers=1, quiet=True)
"""


@pytest.mark.slow
def test_a_scripts_function_reaches_worker_processes(tmp_path):
    source(tmp_path / "in", x=[1, 2])
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment(), check=True)
    assert rows(tmp_path / "out")["x"].tolist() == [5, 10]
