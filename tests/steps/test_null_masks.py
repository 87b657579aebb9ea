"""Marks of missing values, and time units, follow their field."""

import numpy as np
import pytest

from daskshard import steps as s
from daskshard.core.schema import Field
from daskshard.steps.chains import schema_after
from tests.steps.columns import assert_rows, ragged, run

NAN = np.nan
NUMBERS = {"a": np.array([2, 0, 6]), "a_missing": np.array([False, True, False])}
LISTS = {
    "a": np.array([[1, 0, 5], [0, 4, 0]]),
    "a_item_missing": np.array([[False, True, False], [True, False, False]]),
}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([s.Standardize("a")], [-1, NAN, 1]),
        ([s.Cast("a", "float32"), s.Standardize("a")], [-1, NAN, 1]),
        ([s.Cast("a", "int8"), s.ScaleMinMax("a")], [0, NAN, 1]),
        ([s.Rename("a", "b"), s.Copy("b", "a"), s.ScaleRobust("a")], [-1, NAN, 1]),
        ([s.Reshape("a", 1), s.ScaleByMaximum("a")], [[1 / 3], [NAN], [1]]),
        ([s.Stack("a", "a")], [[2], [NAN], [6]]),
        ([s.Clip("a", minimum=3)], [3, NAN, 6]),
        ([s.FillMissing("a", statistic="mean")], [2, 4, 6]),
        ([s.FillMissing("a", 4), s.ScaleMinMax("a")], [0, 0.5, 1]),
    ],
)
def test_a_filler_never_counts_as_a_value(steps, expected):
    assert_rows(run(steps, NUMBERS, [1]).batch["a"], expected)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([s.Reduce("a", "mean")], [3, 2]),
        ([s.Select("a", [1, 0]), s.FillMissing("a", 9)], [[9, 1], [4, 9]]),
        ([s.Select("a", 0), s.FillMissing("a", 9)], [1, 9]),
        ([s.Trim("a"), s.FillMissing("a", 9)], [[1, 9, 5], [9, 4]]),
        ([s.Reshape("a", (3, 1)), s.Transpose("a", (0, 2, 1)), s.Reduce("a", "min")], [1, 0]),
    ],
)
def test_marks_on_items_move_with_them_and_go_when_used(steps, expected):
    batch = run(steps, LISTS, [1]).batch
    assert list(batch) == ["a"]
    assert_rows(batch["a"], expected)


def test_a_missing_list_stays_marked():
    batch = {"a": ragged([[1.0, NAN], []]), "a_missing": np.array([False, True])}
    result = run([s.FillMissing("a"), s.Stack("a", "x")], batch)
    assert result.batch["x_missing"].tolist() == [False, True]
    assert result.changed == {"missing values of a filled": 1}


def test_missing_text_is_filled():
    batch = {"a": np.array([b"x", b"", b""], object), "a_missing": NUMBERS["a_missing"]}
    assert run([s.FillMissing("a", "né")], batch).batch["a"].tolist() == [b"x", "né".encode(), b""]


def test_units_stay_with_times_and_leave_what_is_computed_from_them():
    time = Field("int64", unit="datetime64[s]")
    schema = {"t": time, "t_missing": Field("bool", mask_of="t"), "n": Field("int64")}
    steps = (s.Rename("t", "u"), s.Copy("u", "v"), s.Copy("u", "w"), s.Standardize("w"))
    more = (s.Reshape("v", 1), s.AxisLength("v", 1, into="k"), s.Select("v", 0), s.Drop("n"))
    assert schema_after(steps + more, schema) == {
        **{f"{name}_missing": Field("bool", mask_of=name) for name in "uvw"},
        **{"u": time, "v": time, "w": Field("float32"), "k": Field("int64")},
    }
