"""Steps with nothing to fit give, for each row, what NumPy gives for that row alone."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings

from daskshard import steps as s
from daskshard.core.batch import Masked, Sparse
from daskshard.errors import DaskshardError
from tests.steps.columns import KINDS, assert_rows, cuts, drawn, ragged, rows_of, run, seeds


def extreme(function, **options):
    return lambda row: function.reduce(row, initial=np.nan, **options)


def by_range(row):
    low, high = extreme(np.fmin, axis=None)(row), extreme(np.fmax, axis=None)(row)
    return (row - low) / (high - low) if high > low else row * 0


def by_maximum(row):
    high = extreme(np.fmax, axis=None)(row)
    return row / high if high > 0 else row


def share(row):
    return np.mean(row[~np.isnan(row)] != 0)


def trimmed(row):
    return row[: max((n + 1 for n, item in enumerate(row) if item.any()), default=0)]


# Each with its oracle, and whether it keeps a sparse column sparse.
CASES = [
    (s.Reduce("x", "mean"), np.nanmean, False),
    (s.Reduce("x", "sum"), np.nansum, False),
    (s.Reduce("x", "min"), extreme(np.fmin, axis=None), False),
    (s.Reduce("x", "max"), extreme(np.fmax, axis=None), False),
    (s.Reduce("x", "nonzero_share"), share, False),
    (s.Reduce("x", "mean", 1), lambda row: np.nanmean(row, 0), False),
    (s.Reduce("x", "sum", [-1, 1]), lambda row: np.nansum(row, (0, 2)), False),
    (s.Reduce("x", "max", [2]), extreme(np.fmax, axis=1), False),
    (s.Reduce("x", "mean", [2, 3]), lambda row: np.nanmean(row, (1, 2)), False),
    (s.ScaleRows("x", "range"), by_range, False),
    (s.ScaleRows("x"), by_maximum, True),
    (s.Gradient("x"), lambda row: np.gradient(row, axis=2), False),
    (s.Gradient("x", 2), lambda row: np.gradient(row, axis=1), False),
    (s.AxisLength("x", 1), len, False),
    (s.AxisLength("x", -1), lambda row: 3, False),
    (s.Select("x", [2, 0]), lambda row: row[..., [2, 0]], True),
    (s.Select("x", [1, -2]), lambda row: row[..., [1, 1]], False),
    (s.Select("x", -1, axis=2), lambda row: row[:, -1], True),
    (s.Reshape("x", (-1, 3)), lambda row: row.reshape(-1, 3), True),
    (s.Reshape("x", -1), np.ravel, True),
    (s.Transpose("x", (0, 1, 3, 2)), lambda row: row.transpose(0, 2, 1), True),
    (s.Trim("x"), trimmed, False),
    (s.LogCompress("x"), lambda row: np.sign(row) * np.log2(1 + abs(row)), True),
    (s.Cast("x", "float32"), lambda row: row.astype("float32"), True),
    (s.FillMissing("x"), np.nan_to_num, True),
    (s.FillMissing("x", [1, 2, 3]), lambda row: np.where(np.isnan(row), [1, 2, 3], row), True),
    (s.Clip("x", minimum=-1, maximum=[1, 2, 3]), lambda row: row.clip(-1, [1, 2, 3]), True),
    (s.Clip("x", minimum=1), lambda row: np.maximum(row, 1), False),
]


@pytest.mark.parametrize(("step", "oracle", "sparse"), CASES, ids=[repr(c[0]) for c in CASES])
@settings(max_examples=4)
@given(seed=seeds, cuts=cuts)
def test_any_partitioning_gives_the_same_bytes_and_numpys_values(step, oracle, sparse, seed, cuts):
    for kind in KINDS:
        column = drawn(kind, seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of NumPy's empty means
            expected = [oracle(row) for row in rows_of(column)]
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            whole, parts = (run([step], {"x": column}, c).batch["x"] for c in ((), [*cuts, 1]))
        assert_rows(whole, expected)
        assert [r.tobytes() for r in rows_of(whole)] == [r.tobytes() for r in rows_of(parts)]
        assert isinstance(whole, Sparse) == (sparse and kind == "sparse")


@pytest.mark.parametrize("axes", [None, 1, 2])
def test_long_sums_depend_neither_on_neighbours_nor_on_memory_order(axes):
    values = np.random.default_rng(0).normal(size=(5, 3, 9001)).astype("float32")
    step = s.Reduce("x", "sum", axes)
    whole = run([step], {"x": values}).batch["x"]
    single = run([step], {"x": np.asfortranarray(values)}, [1, 2, 3, 4]).batch["x"]
    assert whole.tobytes() == single.tobytes()
    np.testing.assert_allclose(whole, values.sum(axes or (1, 2), dtype=float), 1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_arg_max_passes_over_nan_and_counts_ties(kind):
    column = drawn(kind, 2)
    result = run([s.ArgMax("x", into="y")], {"x": column}, [5])
    assert_rows(result.batch["y"], [np.nanargmax(row, -1) for row in rows_of(column)])
    items = np.concatenate(rows_of(column))
    ties = ((items == np.nanmax(items, -1, keepdims=True)).sum(-1) > 1).sum()
    assert list(result.changed.values()) == [ties]


def test_log10_touches_only_cells_that_are_not_zero():
    result = run([s.Log10("x")], {"x": Sparse.from_dense(np.array([[0, 100], [0.1, 0]]))})
    assert isinstance(result.batch["x"], Sparse)
    assert_rows(result.batch["x"], [[0, 2], [-1, 0]])


def test_trim_cuts_to_a_length_field_and_keeps_zeros_within_it():
    lengths = np.array([2, 0, 3])
    for column in (np.array([[1, 0, 9], [9, 9, 9], [4, 5, 0]]), ragged([[1, 0], [9], [4, 5, 0]])):
        result = run([s.Trim("x", "n")], {"x": column, "n": lengths}, [1])
        assert_rows(result.batch["x"], [[1, 0], [], [4, 5, 0]])


def test_stack_puts_each_field_in_a_channel():
    a, b = np.arange(6).reshape(3, 2), np.linspace(0, 1, 6, dtype="float32").reshape(3, 2)
    result = run([s.Stack(["b", "a"], "x")], {"a": Sparse.from_dense(a), "b": b}, [1]).batch
    assert list(result) == ["x"]
    np.testing.assert_array_equal(result["x"], np.stack([b, a], -1))
    result = run([s.Stack(["a", "c"], "a", concatenate=True)], {"a": a, "c": a[:, 0] * 7}).batch
    np.testing.assert_array_equal(result["a"], np.column_stack([a, a[:, 0] * 7]))
    rows = ragged([[1, 2], [3]])
    result = run([s.Stack(["a", "b"], "x")], {"a": rows, "b": rows}).batch
    assert_rows(result["x"], [[[1, 1], [2, 2]], [[3, 3]]])


ROWS = {
    "dense": np.array([[1.0, -2.0], [np.nan, np.nan]]),
    "one": np.array([3, 300]),
    "text": np.array([b"a", b"b"], object),
    "short": ragged([[1], [2, 3]]),
    "long": ragged([[1, 2], [3]]),
    "big": np.array([1, 2**53 + 1]),
    "real": np.array([0.5, 1e300]),
}


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (s.Reduce("dense", "sum", 0), "can't take axis 0"),
        (s.Reduce("dense", "sum", -2), "can't take axis -2"),
        (s.Reduce("text", "sum"), "needs real numbers"),
        (s.Reduce("dense", "sum", into="one"), "'one' already"),
        (s.Rename("dense", "one"), "'one' already"),
        (s.Rename("Dense", "x"), "Did you mean 'dense'"),
        (s.ArgMax("dense"), "missing values only"),
        (s.Gradient("short"), "ragged axis"),
        (s.Select("dense", [2]), "no index 2"),
        (s.Reshape("dense", 3), "holds 2 values"),
        (s.Reshape("short", (2, -1)), "Start the shape with -1"),
        (s.Reshape("short", (-1, 2)), "multiple of 2"),
        (s.Trim("dense", "one"), "'one' is 3 in a row where 'dense' has length 2"),
        (s.Log10("dense"), "-2.0, which has no logarithm"),
        (s.ScaleRows("one"), "one value a row"),
        (s.Stack(["dense", "one"], "x"), "can't be stacked"),
        (s.Stack(["short", "long"], "x"), "differ in length"),
        (s.Stack(["one", "text"], "x"), "vocabulary"),
        (s.Stack(["real", "big"], "x"), "9007199254740993"),
        (s.Cast("one", "uint8"), "300, which uint8 can't hold"),
        (s.Cast("real", "float32"), "float32 can't hold"),
        (s.Standardize("real", mean=0, std=1), "float32 can't hold"),
        (s.Standardize("dense", mean=[1, 2, 3], std=1), "2 channels, and 3 values"),
        (s.FillMissing("one", 0.5), "is int64, so it can't be filled with 0.5"),
        (s.FillMissing("one", "none"), "text 'none'"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.type,
)
def test_what_cannot_be_done_is_refused(step, words):
    with pytest.raises(DaskshardError, match=words):
        run([step], ROWS)


def test_integers_above_2_53_survive_or_are_counted():
    big = np.array([2**53 + 1, 2**63 - 1, -(2**53) - 1, 2**60, 5])
    steps = [s.FillMissing("a", 2**62 + 1), s.Copy("a", "b"), s.Stack(["a", "b"], "x")]
    result = run(steps, {"a": Masked(big, big == 5)})
    assert result.batch["x"][:, 1].tolist() == [*big[:-1].tolist(), 2**62 + 1]
    for step in (s.Cast("a", "float64"), s.Standardize("a"), s.Reduce("a", "max")):
        assert run([step], {"a": big}).changed == {"integers of a above 2^53 rounded to floats": 3}
