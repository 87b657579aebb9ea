"""Null masks and time units follow their field, and a name alone makes no mask."""

import dataclasses

import numpy as np
import pytest

from daskshard import steps as s
from daskshard.core.batch import Masked
from daskshard.core.missing import flatten_batch, flatten_schema, fold_schema
from daskshard.core.schema import Field, schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.pipeline import Pipeline
from tests.steps.columns import STEP_CLASSES, assert_rows, ragged, rows_of, run

NAN = np.nan
SECOND = np.array([False, True, False])
NUMBERS = {"a": Masked(np.array([2, 0, 6]), SECOND)}
ITEMS = np.array([[False, True, False], [True, False, False]])
LISTS = {"a": Masked(np.array([[1, 0, 5], [0, 4, 0]]), null_items=ITEMS)}


def written_fields(steps, input_fields):
    return Pipeline(steps=tuple(steps)).written_fields(input_fields)


def as_lists(batch):
    """Return the rows of each written field, with None for NaN so that they compare equal."""
    return {
        name: [np.where(row == row, row, None).tolist() for row in rows_of(column)]
        for name, column in flatten_batch(batch).items()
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
def test_masks_of_items_move_with_them_and_go_when_used(steps, expected):
    batch = run(steps, LISTS, [1]).batch
    assert list(flatten_batch(batch)) == ["a"]
    assert_rows(batch["a"], expected)


def test_a_missing_list_stays_missing():
    batch = {"a": Masked(ragged([[1.0, NAN], []]), np.array([False, True]))}
    result = run([s.FillMissing("a"), s.Stack("a", "x")], batch)
    assert result.batch["x"].null_rows.tolist() == [False, True]
    assert result.changed == {"missing values of a filled": 1}


def test_missing_text_is_filled():
    batch = {"a": Masked(np.array([b"x", b"", b""], object), SECOND)}
    assert run([s.FillMissing("a", "né")], batch).batch["a"].tolist() == [b"x", "né".encode(), b""]


def test_units_stay_with_times_and_leave_what_is_computed_from_them():
    time = Field("int64", unit="datetime64[s]")
    schema = {"t": time, "t_missing": Field("bool", mask_of="t"), "n": Field("int64")}
    steps = (s.Rename("t", "u"), s.Copy("u", "v"), s.Copy("u", "w"), s.Standardize("w"))
    more = (s.Reshape("v", 1), s.AxisLength("v", 1, into="k"), s.Select("v", 0), s.Drop("n"))
    assert written_fields(steps + more, schema) == {
        **{f"{name}_missing": Field("bool", mask_of=name) for name in "uvw"},
        **{"u": time, "v": time, "w": Field("float32"), "k": Field("int64")},
    }


def test_the_mask_of_a_single_item_stays_one_of_items():
    fields = written_fields([s.Select("a", 0)], flatten_schema(schema_of(LISTS)))
    assert list(fields) == ["a", "a_item_missing"]
    assert fold_schema(fields) == {"a": Field("int64", null_items=True)}


A, A_MASK = {"a": [2, 0, 6]}, {"a_missing": [False, True, False]}


@pytest.mark.parametrize(
    ("step", "written", "still_masked"),
    [
        (s.Copy("a_missing", "b"), A | A_MASK | {"b": [False, True, False]}, True),
        (s.Rename("a_missing", "b"), A | {"b": [False, True, False]}, False),
        (s.Drop("a_missing"), A, False),
        (s.Cast("a_missing", "uint8"), A | A_MASK, False),
        (s.Cast("a_missing", "bool"), A | A_MASK, True),
        (s.Standardize("a_missing", mean=1, std=1), A | {"a_missing": [-1, 0, -1]}, False),
        (s.Stack("a_missing", "b"), A | {"b": [[False], [True], [False]]}, False),
        (s.Stack(["a", "a_missing"], "a"), {"a": [[2, 0], [None, 1], [6, 0]]}, False),
        (s.Function(lambda b: b), A | A_MASK, True),
        (s.Function(lambda b: {"a": b["a"]}), A, False),
        (s.Function(lambda b: {"a_missing": b["a_missing"]}), A_MASK, False),
        (s.Function(lambda b: b | {"a_missing": b["a_missing"] * 1}), A | A_MASK, False),
        (
            s.Function(lambda b: {"a": b["a"] + 1}, makes={"a": "int64"}),
            {"a": [3, 1, 7]} | A_MASK,
            True,
        ),
        (
            s.Function(lambda b: {"a_missing": b["a"] > 2}, makes={"a_missing": "bool"}),
            A | {"a_missing": [False, False, True]},
            True,
        ),
    ],
)
def test_a_step_may_name_a_mask_as_it_is_written(step, written, still_masked):
    batch = run([step], NUMBERS, [1]).batch
    assert as_lists(batch) == written
    assert isinstance(batch.get("a"), Masked) == still_masked


def test_a_step_on_a_mask_waits_for_the_fit_of_its_field():
    steps = [s.Clip("a"), s.Rename("a", "b"), s.Copy("b_missing", "c"), s.ScaleByMaximum("c")]
    assert run(steps, NUMBERS).batch["c"].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "steps",
    [
        [s.Copy("n", "a_missing")],
        [s.Rename("n", "a_missing")],
        [s.Stack("n", "a_missing")],
        [s.Reduce("n", "sum", into="a_missing")],
        [s.Rename("n", "b_missing"), s.Copy("a", "b")],
        [s.Rename("n", "b_missing"), s.Rename("a", "b")],
    ],
)
def test_no_field_can_take_the_name_of_a_mask(steps):
    with pytest.raises(UsageError, match="_missing' already"):
        run(steps, NUMBERS | {"n": np.ones((3, 2))})


@pytest.mark.parametrize(
    ("steps", "order"),
    [
        ([s.Standardize("a"), s.Copy("a", "c")], "a b a_missing c c_missing"),
        ([s.Rename("a", "c")], "c b c_missing"),
        ([s.Rename("a_missing", "c")], "a b c"),
        ([s.Cast("a_missing", "int8")], "a b a_missing"),
        ([s.Stack("a", "a")], "b a"),
        ([s.Function(lambda batch: dict(reversed(batch.items())))], "a_missing b a"),
    ],
)
def test_written_fields_keep_their_places_even_a_mask_that_stands_apart(steps, order):
    fields = {"a": Field("int64"), "b": Field("int64"), "a_missing": Field("bool", mask_of="a")}
    assert list(written_fields(steps, fields)) == order.split()


def keep_all(batch):
    return batch


EVERY_STEP = [
    s.ArgMax("a"),
    s.AxisLength("a", 1),
    s.Cast("a", "float32"),
    s.Clip("a"),
    s.Compute("b", "a + 1"),
    s.Copy("a", "b"),
    s.Digitize("a", [4]),
    s.Drop("a"),
    s.FillMissing("a", 9),
    s.Function(keep_all),
    s.GaussianNoise("a", 1),
    s.Gradient("a"),
    s.Log10("a"),
    s.LogCompress("a"),
    s.Lookup("a", "table.csv", "b"),
    s.Pad("a", 3),
    s.Reduce("a", "mean"),
    s.Rename("a", "b"),
    s.Reshape("a", -1),
    s.ScaleByMaximum("a"),
    s.ScaleByPercentile("a"),
    s.ScaleMinMax("a"),
    s.ScaleNonzero("a"),
    s.ScaleRobust("a"),
    s.ScaleRows("a"),
    s.Select("a", 1),
    s.Stack("a", "b"),
    s.Standardize("a"),
    s.Threshold("a", minimum=3),
    s.Transpose("a", (0, 2, 1)),
    s.Trim("a"),
    s.Vocabulary("a"),
    s.Weight("a"),
]


@pytest.mark.slow
@pytest.mark.parametrize("made_by", ["source", "step", "function"])
@pytest.mark.parametrize("name", ["a_missing", "a_item_missing"])
@pytest.mark.parametrize("kind", STEP_CLASSES)
def test_a_users_field_with_a_masks_name_is_like_any_other(kind, name, made_by, tmp_path):
    (step,) = (step for step in EVERY_STEP if type(step) is kind)
    values = np.arange(1, 13).reshape(3, 2, 2)
    if kind in (s.Weight, s.Lookup):  # which need one label a row
        values = values[:, 0, 0]
    if kind is s.Lookup:
        (tmp_path / "table.csv").write_text("a,b\n1,2\n5,6\n9,10\n")
        step = dataclasses.replace(step, table=tmp_path / "table.csv")
    flags = SECOND if name == "a_missing" else values % 3 == 0

    def result(name):
        if made_by == "source":
            return run([step], {"a": values, name: flags}).batch
        maker = s.Rename("flags", name)
        if made_by == "function":
            maker = s.Function(lambda batch: {"a": batch["a"], name: batch["flags"]})
        # The function between them sees whether the field is still a field.
        return run([maker, s.Function(keep_all), step], {"a": values, "flags": flags}).batch

    found, expected = result(name), as_lists(result("other"))
    expected[name] = expected.pop("other")
    assert as_lists(found) == expected
    assert not any(isinstance(column, Masked) for column in found.values())


def test_a_users_field_with_a_masks_name_is_fitted_and_restored_by_itself():
    batch = {"a": np.array([2, 0, 6]), "a_missing": SECOND}
    assert run([s.Standardize("a"), s.Standardize("a_missing")], batch).passes == 1
    steps = (s.Standardize("a", mean=1, std=2), s.Reduce("a_missing", "sum"))
    pipeline, fields = Pipeline(steps=steps), schema_of(batch)
    assert pipeline.restore(fields, "a_missing", [0, 1]).tolist() == [0, 1]
    with pytest.raises(DaskshardError, match="no field 'b_missing'"):
        written_fields([s.Rename("a", "b"), s.Drop("b_missing")], fields)
