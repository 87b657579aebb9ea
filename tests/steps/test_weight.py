"""`Weight` against pandas and NumPy on the whole data."""

import dataclasses
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard import steps as s
from daskshard.core.batch import Masked, Sparse
from daskshard.core.schema import schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.pipeline import Pipeline
from tests.steps.columns import ragged, run, seeds

LABELS = [
    np.array([b"b", b"", b"caf\xe9", b"\\x41", b"7"], object),
    np.array([True, False]),
    np.array([5, -1, 0, 2**62 + 1, 2**62]),
    np.array([2**64 - 1, 2**64 - 2, 3], np.uint64),
    np.array([4, 0, -2], np.float32),
]
edges = st.lists(st.integers(-4, 4), min_size=2, max_size=5, unique=True).map(sorted)
some_bins = st.dictionaries(st.sampled_from(["pt", "eta", "n"]), edges)
some_cuts = st.lists(st.integers(0, 80), max_size=4)


@st.composite
def tables(draw):
    rng, rows = np.random.default_rng(draw(seeds)), draw(st.integers(1, 80))
    labels = draw(st.sampled_from(LABELS))
    return {
        "y": rng.choice(labels, rows, p=rng.dirichlet(np.ones(len(labels)))),
        "pt": rng.normal(0, 3, rows),
        "eta": rng.integers(-10, 11, rows).astype(np.float32) / 2,  # often on an edge
        "n": rng.integers(-5, 6, rows),
    }


def by_pandas(batch, bins):
    frame = pd.DataFrame({"y": batch["y"], "bin": ""})
    for name, own in bins.items():
        clipped = np.clip(batch[name], own[0], own[-1])
        frame["bin"] += [str(np.histogram(value, own)[0].argmax()) for value in clipped]
    weights = frame.groupby("bin").transform("size") / frame.groupby(["y", "bin"]).transform("size")
    weights /= weights.groupby(frame["y"]).transform("sum")
    return frame.assign(weight=weights / weights.mean())


def applied(steps, batch):
    return Pipeline(steps=tuple(steps)).apply(batch)


@pytest.mark.slow
@given(tables(), some_bins, some_cuts)
def test_weights_and_statistics_equal_those_of_pandas(batch, bins, cuts):
    found, frame = run([s.Weight("y", bins=bins)], batch, cuts), by_pandas(batch, bins)
    weights = found.batch["weight"]
    assert weights.dtype == np.float32
    np.testing.assert_allclose(weights, frame["weight"], 1e-6)
    for name, column in batch.items():
        assert found.batch[name].dtype == column.dtype
        assert found.batch[name].tolist() == column.tolist()

    (statistics,), classes, exact = found.statistics, frame.groupby("y"), frame["weight"]
    lacking = frame["bin"].nunique() - classes["bin"].nunique()
    assert statistics["rows"] == len(frame)
    assert statistics["effective_rows"] == pytest.approx(exact.sum() ** 2 / (exact**2).sum())
    assert statistics["counts"] == classes.size().tolist()
    assert statistics["totals"] == pytest.approx([len(frame) / len(classes)] * len(classes))
    assert statistics["lacking_bins"] == lacking.tolist()
    assert any("lack classes" in warning for warning in found.warnings) == lacking.any()
    assert found.changed == {
        f"values of {name} outside the edges weighted as in the nearest bin": outside
        for name, own in bins.items()
        if (outside := len(frame) - np.histogram(batch[name], own)[0].sum())
    }
    assert found.steps == run([s.Weight("y", bins=bins)], batch).steps


def test_every_class_gets_the_histogram_of_all_together():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 6000, p=[0.7, 0.2, 0.1])
    batch = {"y": y, "pt": rng.random(6000) ** (1 + y), "eta": rng.random(6000)}
    bins = {"pt": [0, 0.1, 0.5, 1], "eta": [0, 0.3, 1]}
    found = run([s.Weight("y", "w", bins=bins)], batch, [1000, 4000])
    points, both = np.stack([batch["pt"], batch["eta"]], 1), list(bins.values())
    for label in range(3):
        own, _ = np.histogramdd(points[y == label], both, weights=found.batch["w"][y == label])
        np.testing.assert_allclose(own, np.histogramdd(points, both)[0] / 3, 1e-6)
    assert not found.warnings


@pytest.mark.slow
@given(tables(), some_bins, st.sampled_from([1, 1.1, 1.7, 3, 1e300]), some_cuts)
def test_a_cap_holds_and_the_mean_stays_1(batch, bins, largest, cuts):
    found = run([s.Weight("y", bins=bins, largest=largest)], batch, cuts)
    expected = by_pandas(batch, bins)["weight"].to_numpy()
    for _ in range(3000):  # clip and normalize until nothing changes
        expected = np.minimum(expected / expected.mean(), largest)
    weights = found.batch["weight"].astype(np.float64)
    assert weights.max() <= largest
    assert weights.mean() == pytest.approx(1)
    np.testing.assert_allclose(weights, expected, 1e-5)
    effective = weights.sum() ** 2 / (weights**2).sum()
    assert found.statistics[0]["effective_rows"] == pytest.approx(effective)


def test_capped_rows_are_counted_and_the_totals_tell_what_is_left():
    found = run([s.Weight("y", largest=2)], {"y": np.array([0] * 8 + [1] * 2)})
    assert found.batch["weight"].tolist() == [0.75] * 8 + [2] * 2
    assert found.changed == {"values of weight held at the largest weight": 2}
    assert found.statistics[0]["totals"] == pytest.approx([6, 4])


def test_held_out_rows_that_training_lacks_get_a_counted_weight():
    training = {"y": np.array([0, 0, 0, 0, 1]), "pt": np.array([0.5, 0.5, 0.5, 1.5, 0.5])}
    found = run([s.Weight("y", bins={"pt": [0, 1, 2, 3]})], training)
    assert "1 in 1 bin (pt 1 to 2)" in found.warnings[0]
    held_out = {"y": np.array([1, 0, 9, 0]), "pt": np.array([1.5, 2.5, 2.5, -np.inf])}
    batch, changed = applied(found.steps, held_out)
    np.testing.assert_allclose(batch["weight"], [2.5, 0.625, 1, 2 / 3])
    assert changed == {
        "rows given their class's mean weight, in a bin where training lacks the class": 2,
        "rows given a weight of 1, in a class that has no weight": 1,
        "values of pt outside the edges weighted as in the nearest bin": 1,
    }


@pytest.mark.parametrize(
    ("counts", "words"),
    [([999, 1], "the 1,000 training rows count as 4 "), ([5], "has one class")],
)
def test_weights_of_little_use_are_warned_of(counts, words):
    (warning,) = run([s.Weight("y")], {"y": np.repeat(range(len(counts)), counts)}).warnings
    assert words in warning


def test_sparse_and_masked_columns_and_null_masks_serve():
    flags = np.array([False, False, True])
    batch = {
        "y": Masked(np.array([0, 0, 1]), np.zeros(3, bool)),
        "pt": Sparse.from_dense(np.array([[0.0], [0.0], [1.0]])),
        "age": Masked(np.array([3, 4, 0]), flags),
    }
    steps = [s.Weight("y", bins={"pt": [0, 1]}), s.Weight("age_missing", "other")]
    found = run(steps, batch, [1]).batch
    assert found["weight"].tolist() == found["other"].tolist() == [0.75, 0.75, 1.5]
    assert found["age"].null_rows.tolist() == flags.tolist()


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"y": np.array([1, np.nan])}, "'y' is missing or NaN"),
        ({"y": Masked(np.array([b"a", b""], object), np.array([False, True]))}, "'y' is missing"),
        ({"pt": np.array([1, np.nan])}, "'pt' is missing or NaN"),
        ({"pt": Masked(np.array([1, 0]), np.array([False, True]))}, "'pt' is missing"),
        ({"y": np.array([1, 0.5])}, "'y' holds 0.5"),
        ({"y": np.array([1, np.inf])}, "'y' holds inf"),
        ({"y": np.eye(2)}, r"one label a row, and 'y' is float64 \(2\)"),
        ({"pt": ragged([[1], [2]])}, "one number a row"),
        ({"pt": np.array([b"1", b"2"], object)}, "one number a row"),
        ({"weight": np.ones(2)}, "a field 'weight' already"),
    ],
)
def test_rows_that_can_have_no_weight_are_refused(columns, words):
    batch = {"y": np.array([0, 1]), "pt": np.array([1.0, 2.0])}
    step = s.Weight("y", bins={"pt": [0, 3]})
    with pytest.raises(DaskshardError, match=words):
        run([step], batch | columns)
    with pytest.raises(DaskshardError, match=words):
        applied(run([step], batch).steps, batch | columns)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bins": {"pt": [1]}}, "two or more rising edges"),
        ({"bins": {"pt": [1, 3, 3]}}, "two or more rising edges"),
        ({"bins": {"pt": [1, np.nan]}}, "not nan"),
        ({"bins": {"pt": np.arange(600), "eta": np.arange(600)}}, "358,801 bins"),
        ({"largest": 0.5}, "mean 1"),
        ({"classes": [0, 1]}, "class_weights"),
        ({"classes": [0, 0], "class_weights": [1, 2]}, "once"),
        ({"classes": [0], "class_weights": [0]}, "class_weights"),
        ({"classes": [0], "class_weights": [1], "bins": {"pt": [0, 1]}}, "bin_weights"),
    ],
)
def test_bad_options_are_refused_at_once(options, words):
    with pytest.raises(UsageError, match=words):
        s.Weight("y", **options)


@pytest.mark.parametrize("cuts", [[], [3]])
def test_classes_times_bins_are_limited_in_one_part_and_merged(cuts):
    step = s.Weight("y", bins={"pt": np.arange(2**16 + 1)})
    with pytest.raises(DaskshardError, match=r"more than 4 classes, .* with 65,536 bins"):
        run([step], {"y": np.arange(5), "pt": np.arange(5)}, cuts)


def test_given_weights_are_not_fitted():
    step = s.Weight("y", classes=["a", "b"], class_weights=[1, 3])
    batch = {"y": np.array([b"b", b"a"], object)}
    assert step.apply(batch, Counter())["weight"].tolist() == [3, 1]
    assert run([step], batch).passes == 0


@given(tables())
def test_another_job_takes_the_weights_however_it_lists_the_bins(batch):
    bins = {"pt": [-3, 0, 3], "eta": [-4, -1, 1, 4]}
    theirs = run([s.Weight("y", bins=bins)], batch)

    def adopted(step):
        return Pipeline(steps=(step,)).adopt(theirs.steps, "other", schema_of(batch))

    ours = s.Weight("y", "w", bins=dict(reversed(bins.items())))
    assert adopted(ours).apply(batch)[0]["w"].tolist() == theirs.batch["weight"].tolist()
    for option, value in {"bins": {"pt": [0, 1]}, "largest": 5}.items():
        with pytest.raises(DaskshardError, match=f"with {option} .* this job asks for"):
            adopted(dataclasses.replace(ours, **{option: value}))


def test_restore_leaves_the_weight_and_undoes_the_other_fields():
    batch = {"y": np.array([b"b", b"a", b"a"], object), "pt": np.array([10.0, 20.0, 60.0])}
    steps = [s.Vocabulary("y"), s.Standardize("pt"), s.Weight("y", bins={"pt": [-2, 0, 2]})]
    found, fields = run(steps, batch), schema_of(batch)
    restore = Pipeline(steps=found.steps).restore
    assert restore(fields, "weight", [0.5, 2]).tolist() == [0.5, 2]
    assert restore(fields, "y", found.batch["y"]).tolist() == batch["y"].tolist()
    np.testing.assert_allclose(restore(fields, "pt", found.batch["pt"]), batch["pt"], 1e-6)


def test_it_costs_the_steps_after_it_no_pass():
    steps = [s.Weight("y", bins={"pt": [0, 9]}), s.Vocabulary("y"), s.Standardize("pt")]
    assert run(steps, {"y": np.arange(3), "pt": np.arange(3.0)}).passes == 1


def test_edges_in_another_unit_are_warned_of():
    batch = {"label": np.arange(10) % 2, "pt": np.arange(10) * 1000.0}
    (warning,) = run([s.Weight("label", bins={"pt": [0, 9]})], batch, [3]).warnings
    assert "'pt' lies outside its edges in 9 of the 10 training rows" in warning
