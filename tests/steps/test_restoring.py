"""Stored values come back to their input's units, in the shape that they were loaded in."""

import subprocess
import sys

import numpy as np
import pytest

from daskshard import steps as s
from daskshard.core.schema import schema_of
from daskshard.errors import DaskshardError, DaskshardWarning
from daskshard.steps.base import Step, ValueStep
from daskshard.steps.restoring import restore
from tests.steps.columns import STEP_CLASSES, ragged, rows_of, run
from tests.support import environment

VALUES = np.random.default_rng(0).lognormal(size=(9, 3, 2, 3)) * [1, 30, 900]
VALUES[::2, 0] = 0
EACH = {"per_channel": True}
SCALINGS = [
    [s.Standardize("x", **EACH)],
    [s.ScaleMinMax("x", **EACH)],
    [s.ScaleRobust("x", **EACH)],
    [s.LogCompress("x"), s.ScaleByPercentile("x"), s.Cast("x", "float32")],
    [s.ScaleByMaximum("x"), s.ScaleByMaximum("x", maximum=2), s.Log10("x")],
    [s.LogCompress("x"), s.ScaleNonzero("x", positive_percentile=100, negative_percentile=100)],
    [s.ScaleNonzero("x", measure_only=True), s.FillMissing("x")],
]
MOVES = [
    [s.Rename("x", "y")],
    [s.Transpose("x", (0, 3, 1, 2)), s.Copy("x", "y")],
    [s.Transpose("x", (0, 2, 3, 1)), s.Reshape("x", (9, -1)), s.Rename("x", "y")],
    [
        s.Select("x", [2, 0]),
        s.Select("x", 1, axis=2),
        s.Stack(["other", "x"], "y", concatenate=True),
    ],
    [s.Select("x", 1), s.Stack(["x", "other"], "y"), s.Reshape("y", -1)],
]


def back(steps, batch, name, pick=lambda values: values):
    result = run(steps, batch)
    return restore(result.steps, schema_of(batch), name, pick(result.batch[name]))


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("scalings", SCALINGS)
def test_restoring_gives_what_the_job_gives_without_its_scalings(scalings, moves):
    batch = {"x": VALUES, "other": VALUES[..., 0] + 5}
    steps = [*scalings, s.Standardize("other"), *moves, s.ScaleMinMax("y", **EACH)]
    np.testing.assert_allclose(back(steps, batch, "y"), run(moves, batch).batch["y"], 1e-4, 2e-3)


@pytest.mark.parametrize("pick", [lambda v: v[0], lambda v: v[None], lambda v: v[:0], list])
def test_leading_axes_are_free(pick):
    steps = [s.Standardize("x", **EACH), s.Transpose("x", (0, 3, 2, 1))]
    expected = pick(VALUES.transpose(0, 3, 2, 1))
    np.testing.assert_allclose(back(steps, {"x": VALUES}, "x", pick), expected, 1e-5, 1e-3)


def test_a_folder_without_input_fields_is_restored_through_its_transpose():
    steps = (s.ScaleByPercentile("X", scale=[2, 3, 4]), s.Transpose("X", (0, 3, 2, 1)))
    stored = run(steps, {"X": VALUES}).batch["X"]
    np.testing.assert_allclose(restore(steps, {}, "X", stored), VALUES.transpose(0, 3, 2, 1))


@pytest.mark.parametrize(
    ("column", "move", "expected"),
    [
        (ragged([[[1, 20], [3, 50]], [[2, 10]]]), s.Reshape("x", -1), [1, 20, 3, 50]),
        (ragged([[[1, 20], [3, 50]], [[2, 10]]]), s.Select("x", 1), [20, 50]),
        (np.array([[1, 20, 0], [3, 50, 9]]), s.Trim("x", "n"), [1, 20]),
    ],
)
def test_ragged_rows_are_restored(column, move, expected):
    steps, batch = [s.Standardize("x", **EACH), move], {"x": column, "n": np.array([2, 3])}
    np.testing.assert_allclose(back(steps, batch, "x", lambda c: rows_of(c)[0]), expected, 1e-6)


def test_class_numbers_become_labels():
    batch = {"y": np.array([b"b", b"\xff", b"a"], object), "n": np.array([2**60 + 1, 5, 5])}
    steps = [s.Vocabulary("y"), s.Vocabulary("n")]
    assert back(steps, batch, "y").tolist() == batch["y"].tolist()
    assert back(steps, batch, "y", lambda numbers: numbers[1]) == b"\xff"
    assert back(steps, batch, "n").tolist() == batch["n"].tolist()
    stacked = back([*steps, s.Stack(["y", "n"], "x"), s.Standardize("x")], batch, "x")
    assert stacked[0].tolist() == [b"b", 2**60 + 1]
    assert back([s.Vocabulary("n", ["5"], unknown="extra")], batch, "n").tolist() == [None, 5, 5]
    for wrong in (-1, 3, 0.4):
        with pytest.raises(DaskshardError, match="class numbers 0 to 2"):
            back(steps, batch, "y", lambda _, wrong=wrong: [wrong])


def test_a_quantity_made_from_unscaled_values_is_restored():
    steps = [s.Reduce("x", "sum", into="total"), s.ScaleRows("x"), s.Standardize("total")]
    np.testing.assert_allclose(back(steps, {"x": VALUES}, "total"), VALUES.sum((1, 2, 3)), 1e-6)


@pytest.mark.parametrize(
    ("steps", "name", "words"),
    [
        ([s.ScaleRows("x"), s.Cast("x", "float32")], "x", "can't be restored to.*scale_rows"),
        ([s.LogCompress("x"), s.Reduce("x", "sum")], "x", "can't be restored to.*reduce"),
        ([s.LogCompress("x"), s.Function("absent:f")], "x", "can't be restored to.*absent:f"),
        ([s.LogCompress("x")], "X", "Did you mean 'x'"),
        ([s.LogCompress("x")], "x", r"from the shape \(9, 3\)"),
    ],
)
def test_where_there_is_no_way_back_it_says_so(steps, name, words):
    values = VALUES[:, 0, 0] if "shape" in words else VALUES
    with pytest.raises(DaskshardError, match=words):
        restore(tuple(steps), schema_of({"x": VALUES}), name, values)


def test_the_way_back_ends_at_a_users_function_which_is_never_imported():
    schema, scale = schema_of({"x": np.ones(1)}), s.Standardize("x", mean=1, std=2)
    with pytest.warns(DaskshardWarning, match="what absent:f gave"):
        assert restore((s.Function("absent:f"), scale), schema, "x", [1]) == [3]
    assert restore((scale, s.Function("absent:f", makes={"z": "bool"})), schema, "x", [1]) == [3]


def test_a_new_step_must_say_how_its_values_go_back():
    class Halve(ValueStep):
        def transform(self, column, changed):
            return column / 2

    class HalveAndReturn(Halve):
        def invert(self, name, values, earlier):
            return earlier.restore(name, values * 2)

    with pytest.raises(TypeError, match="invert"):
        Halve.__new__(Halve)
    step = HalveAndReturn.__new__(HalveAndReturn)
    object.__setattr__(step, "field", "x")
    assert restore((s.Standardize("x", mean=1, std=10), step), {}, "x", [3]) == [61]


def test_every_step_with_a_type_is_listed():
    def subclasses(base):
        for subclass in base.__subclasses__():
            yield subclass
            yield from subclasses(subclass)

    assert {kind for kind in subclasses(Step) if "type" in vars(kind)} == set(STEP_CLASSES)


def test_restoring_imports_no_dask_and_no_source():
    code = "import sys, daskshard.steps.restoring; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    assert "daskshard.steps" in modules.split()
    assert not {"dask", "distributed", "daskshard.sources", "pandas"} & set(modules.split())
