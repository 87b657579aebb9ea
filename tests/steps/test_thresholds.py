"""`Threshold` and `Digitize` give NumPy's values, for every kind of column."""

import numpy as np
import pytest
from hypothesis import given

from daskshard import steps as s
from daskshard import transforms
from daskshard.core.batch import Masked, Sparse
from daskshard.core.schema import schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.restoring import restore
from tests.steps.columns import KINDS, assert_rows, cuts, drawn, rows_of, run, seeds


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("low", "high"), [(1, None), (None, -1), (-2, 3)])
@given(seed=seeds, cuts=cuts)
def test_values_beyond_a_threshold_become_zero_and_are_counted(kind, low, high, seed, cuts):
    column = drawn(kind, seed)
    result = run([s.Threshold("a", minimum=low, maximum=high)], {"a": column}, cuts)
    rows = rows_of(column)
    beyond = [(row < (low or -np.inf)) | (row > (high or np.inf)) for row in rows]
    assert_rows(result.batch["a"], [np.where(b, 0, r) for b, r in zip(beyond, rows, strict=True)])
    zeroed = sum(np.count_nonzero(r[b]) for b, r in zip(beyond, rows, strict=True))
    assert result.changed["values of a beyond a threshold set to 0"] == zeroed
    assert type(result.batch["a"]) is type(column)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("thresholds", [[1, 2, 4], [-3, 0, 0.5]])
@given(seed=seeds, cuts=cuts)
def test_levels_are_numpys_and_nan_stays(kind, thresholds, seed, cuts):
    column = drawn(kind, seed)
    result = run([s.Digitize("a", thresholds)], {"a": column}, cuts).batch["a"]
    rows = rows_of(column)
    assert_rows(result, [np.where(np.isnan(r), np.nan, np.digitize(r, thresholds)) for r in rows])
    assert isinstance(result, Sparse) == (kind == "sparse" and thresholds[0] > 0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_value_that_was_stored_as_the_threshold_equals_it(dtype):
    batch = {"a": np.array([0.1, 0.3, 0.7], dtype)}
    kept = run([s.Threshold("a", minimum=0.1, maximum=0.7)], batch).batch["a"]
    assert kept.tobytes() == batch["a"].tobytes()
    levels = run([s.Digitize("a", [0.1, 0.3, 0.7], [9, 8, 7, 6])], batch).batch["a"]
    assert levels.tolist() == [8, 7, 6]
    at_load = transforms.Digitize("a", [0.1, 0.3, 0.7], [9, 8, 7, 6])(batch)["a"]
    assert dtype == "float16" or at_load.tolist() == levels.tolist()


def test_integers_keep_their_type_and_a_missing_one_stays_missing():
    batch = {"a": Masked(np.array([1, 0, 200], np.uint8), np.array([False, True, False]))}
    kept = run([s.Threshold("a", minimum=1.5, maximum=300)], batch).batch["a"]
    assert (kept.data.dtype, kept.data.tolist()) == (np.uint8, [0, 0, 200])
    assert kept.null_rows.tolist() == [False, True, False]
    assert_rows(run([s.Digitize("a", [-1, 100])], batch).batch["a"], [1, np.nan, 2])


def test_levels_have_no_way_back_and_thresholds_are_passed_over():
    schema, scale = schema_of({"a": np.ones(1)}), s.Standardize("a", mean=1, std=2)
    assert restore((s.Threshold("a", minimum=9), scale), schema, "a", [1]) == [3]
    with pytest.raises(DaskshardError, match="only each value's level"):
        restore((s.Digitize("a", 1), scale), schema, "a", [1])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: s.Threshold("a"), "`minimum` or a `maximum`"),
        (lambda: s.Threshold("a", minimum=2, maximum=1), "above the maximum"),
        (lambda: run([s.Threshold("a", minimum=2**53 + 1)], {"a": np.arange(2)}), "be rounded"),
        (lambda: s.Digitize("a", [2, 1]), "rising order"),
        (lambda: s.Digitize("a", [1, 2], [0, 1]), "one more level"),
    ],
)
def test_options_that_make_no_sense_are_refused(make, words):
    with pytest.raises(UsageError, match=words):
        make()
