"""Neither what stands in for a missing value nor padding is ever taken for a real value."""

from collections import Counter

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard import steps as s
from daskshard.core.batch import with_masks
from daskshard.core.schema import Field
from daskshard.steps.pipeline import Pipeline

SECOND = np.array([False, True])


def without_fill_value(batch):
    return {"a": np.ma.masked_equal(batch["a"], -999)}


def test_what_a_function_masks_becomes_nan_or_is_refused():
    step = s.Function(without_fill_value)
    floats = step.apply({"a": np.array([1, -999], np.float32)}, Counter())["a"]
    assert floats.dtype == np.float32
    np.testing.assert_array_equal(floats, [1, np.nan])
    assert step.apply({"a": np.array([1, 2])}, Counter())["a"].tolist() == [1, 2]
    with pytest.raises(DaskshardError, match="masked values, and int64 has no NaN"):
        step.apply({"a": np.array([1, -999])}, Counter())


def test_a_missing_length_trims_no_values_away():
    step, lengths = s.Trim("a", "n"), with_masks(np.array([2, 0]), SECOND)
    with pytest.raises(DaskshardError, match="'n' is missing in a row where 'a' has values"):
        step.apply({"a": np.ones((2, 3)), "n": lengths}, Counter())
    empty = np.array([[1.0, 1, 1], [0, 0, 0]])
    assert step.apply({"a": empty, "n": lengths}, Counter())["a"].lengths.tolist() == [2, 0]
    absent = with_masks(np.array([[1.0, 1, 1], [np.nan] * 3]), SECOND)
    assert step.apply({"a": absent, "n": lengths}, Counter())["a"].data.lengths.tolist() == [2, 0]


def test_a_missing_row_has_no_real_items_after_a_trim_and_a_pad():
    rows = {"a": with_masks(np.array([[1.0, 0], [np.nan, np.nan]]), SECOND)}
    padded, _ = Pipeline(steps=(s.Trim("a"), s.Pad("a", 2, mask="real"))).apply(rows)
    assert padded["real"].tolist() == [[True, False], [False, False]]
    assert padded["a"].tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("mask", "later", "fix"),
    [
        ("real", [s.Compute("pt", "log1p(pt)"), s.Standardize("pt")], "Give it mask='real'"),
        ("real", [s.Compute("q", "2 * pt"), s.Standardize("q")], "Give it mask='real'"),
        ("valid", [s.ScaleByPercentile("pt")], "It takes no mask"),
    ],
)
def test_padding_in_a_fit_gets_a_warning(mask, later, fix):
    pipeline = Pipeline(steps=(s.Pad("pt", 4, mask=mask), *later))
    _, (warning,) = pipeline.for_input({"pt": Field("float64", (None,))})
    assert f"counts the padding in its statistics. {fix}" in warning
