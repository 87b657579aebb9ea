"""Fitted steps give what NumPy gives on the whole data."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given, settings

from daskshard import steps as s
from daskshard.core.batch import Masked, Sparse
from daskshard.core.schema import Field
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.fitting import FittedStep
from daskshard.steps.pipeline import Pipeline
from tests.steps.columns import (
    KINDS,
    STEP_CLASSES,
    assert_rows,
    cuts,
    drawn,
    ragged,
    rows_of,
    run,
    seeds,
)


def standardized(row, every, axis):
    return (row - np.nanmean(every, axis)) / np.nanstd(every, axis)


def min_max(row, every, axis):
    return (row - np.nanmin(every, axis)) / (np.nanmax(every, axis) - np.nanmin(every, axis))


def robust(row, every, axis):
    low, median, high = np.nanpercentile(every, [10, 50, 90], axis)
    return (row - median) / (high - low)


def clipped(row, every, axis):
    return np.clip(row, *np.nanpercentile(every, [5, 90], axis))


def filled(statistic):
    return lambda row, every, axis: np.where(np.isnan(row), statistic(every, axis), row)


CASES = {
    "standardize": (s.Standardize, standardized),
    "min_max": (s.ScaleMinMax, min_max),
    "robust": (functools.partial(s.ScaleRobust, percentiles=(10, 90)), robust),
    "clip": (functools.partial(s.Clip, percentiles=(5, 90)), clipped),
    "mean": (functools.partial(s.FillMissing, statistic="mean"), filled(np.nanmean)),
    "median": (functools.partial(s.FillMissing, statistic="median"), filled(np.nanmedian)),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("case", CASES)
@settings(max_examples=5)
@given(seed=seeds, cuts=cuts)
def test_any_partitioning_gives_numpys_values(case, per_channel, seed, cuts):
    make, oracle = CASES[case]
    for kind in KINDS:
        column = drawn(kind, seed)
        every, axis = np.concatenate(rows_of(column)).reshape(-1, 3), 0 if per_channel else None
        result = run([make("x", per_channel=per_channel)], {"x": column}, cuts)
        assert_rows(result.batch["x"], [oracle(r, every, axis) for r in rows_of(column)], 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_divisors_keep_zeros_unstored(kind):
    column = drawn(kind, 3)
    every = np.concatenate(rows_of(column)).reshape(-1, 3)
    divisors = np.nanmax(every), np.nanpercentile(abs(every), 90, 0)
    for step, by in zip(
        (s.ScaleByMaximum("x"), s.ScaleByPercentile("x", 90)), divisors, strict=True
    ):
        result = run([step], {"x": column}, [4, 4, 9]).batch["x"]
        assert_rows(result, [row / by for row in rows_of(column)])
        assert isinstance(result, Sparse) == (kind == "sparse")


def test_clipped_values_are_counted():
    result = run([s.Clip("fare", (10, 95))], {"fare": np.arange(101)}, [7])
    assert result.changed == {"values of fare clipped": 10 + 5}


@pytest.mark.parametrize("value", [0.0, 7.1, np.nan])
@pytest.mark.parametrize("case", ["standardize", "min_max", "robust", "clip"])
def test_a_constant_or_empty_channel_warns_and_scales_other_rows_finitely(case, value):
    values = np.column_stack([np.arange(9.0), np.full(9, value)])
    result = run([CASES[case][0]("x", per_channel=True)], {"x": values}, [2])
    (warning,) = result.warnings
    assert "'x' (channel 1)" in warning
    assert ("no finite value" if np.isnan(value) else "constant") in warning
    assert np.array_equal(np.isfinite(result.batch["x"]), np.isfinite(values))
    assert np.isfinite(run(result.steps, {"x": np.ones((1, 2), "float32")}).batch["x"]).all()


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_a_field_with_no_value_is_filled_with_zeros_and_a_warning(statistic):
    result = run([s.FillMissing("x", statistic=statistic)], {"x": np.full(3, np.nan)})
    assert result.batch["x"].tolist() == [0, 0, 0]
    assert "no finite value" in result.warnings[0]


def test_thousands_of_channels_share_a_bounded_sketch_whose_errors_hold():
    values = np.random.default_rng(0).normal(size=(1100, 2048))
    step = s.ScaleRobust("x", per_channel=True)
    summary = step.summarize({"x": values})
    assert sum(len(sketch.counts) for sketch in summary) <= 2**21 < values.size
    found = step.fit(summary).statistics["upper"]
    errors = np.array([estimate["error"] for estimate in found])
    gaps = abs([estimate["value"] for estimate in found] - np.percentile(values, 75, 0))
    assert (gaps <= errors + 1e-12).all()
    assert 0 < errors.max() < 0.01
    with pytest.raises(DaskshardError, match="at most 16,384"):
        step.summarize({"x": np.zeros((0, 16_385))})


def test_only_a_step_that_needs_a_fitted_result_takes_another_pass():
    rng = np.random.default_rng(0)
    batch = {"a": rng.normal(size=40), "b": rng.exponential(size=40), "c": rng.normal(size=40)}
    apart = [s.Clip("a"), s.Rename("b", "d"), s.Stack(["d", "c"], "x"), s.Standardize("x")]
    assert run(apart, batch).passes == 1
    chained = [s.Clip("a"), s.Stack(["a", "b"], "x"), s.Standardize("x", per_channel=True)]
    result = run([*chained, s.ScaleMinMax("c")], batch, [9])
    stacked = np.column_stack([batch["a"].clip(*np.percentile(batch["a"], [1, 99])), batch["b"]])
    assert result.passes == 2
    assert_rows(result.batch["x"], standardized(stacked, stacked, 0), 1e-6)


def texts(*labels):
    return np.array(labels, object)


def test_a_vocabulary_numbers_any_bytes_in_order_and_counts_them():
    labels = [b"b", b"\xe9", "é".encode(), b"", b"a\0", b"a", b"\\xe9", b"b"]
    result = run([s.Vocabulary("y")], {"y": texts(*labels)}, [3, 3])
    known = sorted(set(labels))
    assert result.batch["y"].tolist() == [known.index(label) for label in labels]
    assert result.statistics[0]["counts"] == [labels.count(label) for label in known]
    assert Pipeline(steps=result.steps).restore({}, "y", result.batch["y"]).tolist() == labels


@pytest.mark.parametrize(
    "column",
    [
        np.array([[2**62 + 1, -4], [2**62, 2**62 + 1]]),
        np.array([[7.0, 1.0], [3.0, 7.0]]),
        Sparse.from_dense(np.array([[7, 0], [3, 7]], "uint8")),
        ragged([[7, 1], [3, 7]]),
    ],
)
def test_a_vocabulary_takes_whole_numbers_in_any_column(column):
    assert_rows(run([s.Vocabulary("y")], {"y": column}, [1]).batch["y"], [[2, 0], [1, 2]])


def test_unseen_and_missing_labels_never_take_a_class_in_silence():
    batch = {"y": Masked(texts(b"cat", b"", b"emu", b""), np.array([0, 1, 0, 0], bool))}
    with pytest.raises(DaskshardError, match="a missing label"):
        run([s.Vocabulary("y")], batch)
    with pytest.raises(DaskshardError, match="'emu', which is not among its 2 classes"):
        run([s.Vocabulary("y", ["cat", ""])], batch)
    result = run([s.Vocabulary("y", ["cat", ""], unknown="extra")], batch)
    assert result.batch["y"].tolist() == [0, 2, 2, 1]
    assert list(result.changed.values()) == [1, 1]


def test_a_vocabulary_refuses_fractions_and_too_many_labels():
    with pytest.raises(DaskshardError, match=r"holds 0\.5"):
        run([s.Vocabulary("y")], {"y": np.array([1, 0.5])})
    with pytest.raises(DaskshardError, match="more than 65,536"):
        run([s.Vocabulary("y")], {"y": np.arange(65_537)}, [30_000])


@pytest.mark.parametrize(
    "make",
    [
        lambda: s.Standardize("x", mean=1),
        lambda: s.ScaleMinMax("x", minimum=2, maximum=1),
        lambda: s.ScaleMinMax("x", maximum=1),
        lambda: s.ScaleRobust("x", spread=1),
        lambda: s.ScaleNonzero("x", mean=1),
        lambda: s.Clip("x", (99, 1)),
        lambda: s.Clip("x", minimum=2, maximum=1),
        lambda: s.Vocabulary("x", [1, "1"]),
        lambda: s.Reshape("x", (-1, -1)),
    ],
)
def test_options_at_odds_are_refused_at_once(make):
    with pytest.raises(UsageError):
        make()


TRAINING = {name: np.arange(1.0, 21) ** power for power, name in enumerate("abc", 1)}
CHAIN = [s.Clip("a"), s.Stack(["a", "b"], "x"), s.Standardize("x", per_channel=True)]


def adopted(steps, theirs, input_fields=None):
    return Pipeline(steps=tuple(steps)).adopt(theirs, "there", input_fields or {}).steps


@pytest.mark.parametrize(
    "steps",
    [
        CHAIN,
        [s.Standardize("a"), s.Standardize("a"), s.Vocabulary("b"), s.ScaleByMaximum("c")],
        [s.ScaleNonzero("a"), s.ScaleByPercentile("a"), s.ScaleRobust("b"), s.ScaleMinMax("b")],
        [s.FillMissing("a"), s.FillMissing("a", statistic="median"), s.Clip("a")],
    ],
)
def test_another_job_takes_every_fitted_value(steps):
    theirs = run([s.Copy("c", "unrelated"), *steps], TRAINING).steps
    assert adopted(steps, theirs) == theirs[1:]


@pytest.mark.parametrize(
    ("number", "step", "words"),
    [
        (1, s.Stack(["a", "c"], "x"), r"fields \['a', 'b'\].*fields \['a', 'c'\]"),
        (1, s.Stack(["b", "a"], "x"), r"fields \['b', 'a'\]"),
        (0, s.Clip("a", (5, 95)), "with percentiles"),
        (0, s.Clip("a", minimum=0), "clip with minimum"),
        (0, s.LogCompress("b"), "after clip, stack, and .* after log_compress, stack"),
        (2, s.Standardize("x"), "per_channel True"),
        (2, s.ScaleMinMax("x"), "no statistics for scale_min_max"),
    ],
)
def test_statistics_of_something_else_are_refused(number, step, words):
    ours = (*CHAIN[:number], step, *CHAIN[number + 1 :])
    with pytest.raises(DaskshardError, match=words):
        adopted(ours, run(CHAIN, TRAINING).steps)


# Another value for each option of a fitted step that its fit doesn't fill in.
MEASURE_OTHERWISE = {
    "bins": {"b": [0, 9, 400]},
    "largest": 5,
    "per_channel": True,
    "axis": 1,
    "mask": "b",
    "percentile": 50,
    "percentiles": (30, 60),
    "positive_percentile": 50,
    "negative_percentile": 50,
    "statistic": "median",
}
USE_OTHERWISE = {"into": "other", "measure_only": True, "unknown": "extra"}


@pytest.mark.parametrize("kind", [kind for kind in STEP_CLASSES if issubclass(kind, FittedStep)])
def test_every_option_that_says_what_is_measured_must_match(kind):
    needed = {s.FillMissing: {"statistic": "mean"}, s.Weight: {"bins": {"b": [0, 400]}}}
    step = kind("a", **needed.get(kind, {}))
    theirs = run([step], TRAINING).steps
    assert adopted([step], theirs) == theirs
    for option in (option.name for option in dataclasses.fields(kind)):
        if option in ("field", "type") or getattr(step, option) != getattr(theirs[0], option):
            continue
        if option in USE_OTHERWISE:
            change = {option: USE_OTHERWISE[option]}
            (found,) = adopted([dataclasses.replace(step, **change)], theirs)
            assert found == dataclasses.replace(theirs[0], **change)
        else:
            ours = dataclasses.replace(step, **{option: MEASURE_OTHERWISE[option]})
            with pytest.raises(DaskshardError, match=f"with {option} .* this job asks for"):
                adopted([ours], theirs)


def test_options_that_decide_no_training_value_may_differ_in_earlier_steps():
    def chain(unknown, folder, **values):
        function = s.Function("absent:f", folder=folder)
        return function, s.Vocabulary("a", [1], unknown=unknown), s.Standardize("a", **values)

    theirs = chain("error", "/there", mean=1, std=2)
    assert adopted(chain("extra", "/here"), theirs)[-1] == theirs[-1]


def test_a_step_on_a_null_mask_bears_on_its_fields_statistics_and_one_on_a_namesake_does_not():
    ours = s.Cast("a_missing", "uint8"), s.Standardize("a")
    theirs = (s.Standardize("a", mean=1, std=2),)
    own = {"a": Field("int64"), "a_missing": Field("bool")}
    assert adopted(ours, theirs, own)[-1] == theirs[-1]
    with pytest.raises(DaskshardError, match=r"after no other step, .* after cast"):
        adopted(ours, theirs, own | {"a_missing": Field("bool", mask_of="a")})
