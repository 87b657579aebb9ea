"""`Compute` gives what NumPy and Python's own integers give, or an error; and it runs no code."""

import math
import operator
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskshard import steps as s
from daskshard.core.batch import Masked, Ragged, values_of
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import Field, field_of
from daskshard.core.units import calendar_unit
from daskshard.errors import DaskshardError, DaskshardWarning, UsageError
from daskshard.filters import Where
from daskshard.steps.pipeline import Pipeline
from tests.steps.columns import KINDS, assert_rows, cuts, drawn, ragged, rows_of, run, seeds

# Not all warnings: Hypothesis gives one if a thread of the shared cluster draws a random number.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
NAN = math.nan


def computed(expression, **batch):
    batch = {name: np.array(c) if isinstance(c, list) else c for name, c in batch.items()}
    return run([s.Compute("out", expression)], batch, [1]).batch["out"]


def listed(column):
    """Return one value a row, with None where a mask says that it is missing."""
    if isinstance(column, Masked):
        return np.where(column.null_rows, None, column.data).tolist()
    return column.tolist()


def nullable(values, dtype):
    return Masked(np.array([v or 0 for v in values], dtype), np.array([v is None for v in values]))


FORMULAS = {
    "a * 2 - n / 3 + 1": lambda a, n: a * 2 - n / 3 + 1,
    "-a ** 2 % 3 + a // n": lambda a, n: -(a**2) % 3 + a // n,
    "log1p(abs(a)) * cos(pi * n) + sqrt(a)": (
        lambda a, n: np.log1p(abs(a)) * np.cos(np.pi * n) + np.sqrt(a)
    ),
    "arctan2(a, n) + hypot(a, n) + floor(a)": (
        lambda a, n: np.arctan2(a, n) + np.hypot(a, n) + np.floor(a)
    ),
    "maximum(minimum(a, n), -1) / a": lambda a, n: np.maximum(np.minimum(a, n), -1) / a,
    "where(isfinite(a) and 0 < a <= n, a, -n)": lambda a, n: np.where((a > 0) & (a <= n), a, -n),
}


@settings(max_examples=60)
@given(st.sampled_from(KINDS), st.sampled_from(list(FORMULAS)), seeds, cuts)
def test_a_formula_gives_what_numpy_gives_for_each_row(kind, formula, seed, cuts):
    batch = {"a": drawn(kind, seed), "n": np.arange(1, 13)}
    result = run([s.Compute("out", formula)], batch, cuts).batch
    with np.errstate(all="ignore"):
        expected = list(map(FORMULAS[formula], rows_of(batch["a"]), batch["n"]))
    assert_rows(result["out"], expected)


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 32, 64)]
EXACT = {
    "a + b": operator.add,
    "a - b": operator.sub,
    "a * b": operator.mul,
    "a // b": operator.floordiv,
    "a % b": operator.mod,
    "a & b": operator.and_,
    "a | b": operator.or_,
    "a < b": operator.lt,
    "a == b": operator.eq,
    "-a": lambda a, b: -a,
    "abs(a)": lambda a, b: abs(a),
    "minimum(a, b)": min,
    "a ** (b % 70)": lambda a, b: a ** (b % 70),
}


@st.composite
def integers(draw):
    limits = np.iinfo(draw(st.sampled_from(INTEGERS)))
    edges = st.sampled_from([limits.min, limits.max, limits.max // 2 + 1, 0, 1, 2, 63])
    values = st.lists(edges | st.integers(limits.min, limits.max), min_size=3, max_size=3)
    return np.array(draw(values), limits.dtype)


@pytest.mark.parametrize("expression", EXACT)
@settings(max_examples=40)
@given(a=integers(), b=integers())
def test_integers_are_exact_or_an_error(expression, a, b):
    try:
        expected = list(map(EXACT[expression], a.tolist(), b.tolist()))
    except ZeroDivisionError:
        expected = [math.inf]
    if all(-(2**63) <= value < 2**63 for value in expected):
        assert computed(expression, a=a, b=b).tolist() == expected
    else:
        with pytest.raises(DaskshardError, match=r"exceeds int64|divided by zero"):
            computed(expression, a=a, b=b)


def test_event_numbers_keep_every_digit():
    numbers = {"run": np.array([4_000_000_000], "uint32"), "event": np.array([7], "uint64")}
    assert computed("run * 10**9 + event", **numbers).tolist() == [4_000_000_000_000_000_007]
    assert computed("event % 2", event=np.array([2**64 - 1, 2**63], "uint64")).tolist() == [1, 0]
    with pytest.raises(DaskshardError, match=r"for 'out'.*int64.*run = 4000000000, event = 7"):
        computed("run * 10**10 + event", **numbers)


def test_integers_that_floats_round_are_counted():
    batch = {"t": np.array([2**53 + 1, 2**60, 5])}
    assert run([s.Compute("out", "t / 1e9")], batch, [1]).changed == {
        "integers of out above 2^53 rounded to floats": 1
    }


@pytest.mark.parametrize(
    ("expression", "dtype", "expected", "result"),
    [
        ("a + a", "bool", 2, "int64"),
        ("a * 100 * 100", "int8", 10_000, "int64"),
        ("a - 2", "uint8", -1, "int64"),
        ("a / 2", "int8", 0.5, "float64"),
        ("a * 10**-1", "int8", 0.1, "float64"),
        ("floor(a)", "int8", 1, "int64"),
        ("a * 300 * 300", "float16", 90_000, "float32"),
        ("a * 10.0**300 / 10.0**300", "float32", 1, "float32"),
        ("a * 1e300 / 1e300", "float32", 1, "float64"),
        ("abs(a)", "complex64", 1, "float32"),
        ("angle(a)", "complex128", 0, "float64"),
        ("a > 0.5", "int8", True, "bool"),
        ("2.5", "float32", 2.5, "float64"),
    ],
)
def test_the_fields_types_alone_decide_the_results(expression, dtype, expected, result):
    column = computed(expression, a=np.ones(2, dtype))
    assert (column.tolist(), column.dtype) == ([expected] * 2, result)


def test_a_power_of_ten_is_the_number_that_is_written_with_that_exponent():
    exponents = range(-22, 23)
    written = [float(f"1e{exponent}") for exponent in exponents]
    assert computed("10.0 ** n", n=list(exponents)).tolist() == written
    for exponent, number in zip(exponents, written, strict=True):
        assert listed(computed(f"p == 10.0 ** {exponent}", p=[number])) == [True]


def test_float32_compares_as_it_was_typed_and_never_overflows_in_silence():
    a = np.array([-2.4, 1e30], "float32")
    assert listed(computed("abs(a) == 2.4", a=a)) == [True, False]
    assert listed(computed("a < 1e300", a=a)) == [True, True]
    with pytest.raises(DaskshardError, match=r"exceeds float32.*a = 1e\+30"):
        computed("a * a", a=a)


def test_a_guard_or_a_missing_divisor_avoids_the_error():
    batch = {"a": [6, 6], "b": [0, 2]}
    assert listed(computed("where(b != 0, a // b, -1)", **batch)) == [-1, 3]
    assert listed(computed("b != 0 and a % b == 0", **batch)) == [False, True]
    assert listed(computed("a // b", a=[6, 6], b=nullable([None, 2], int))) == [None, 3]
    for unguarded in ("where(a > 0, a // b, 0)", "isnan(a // b)", "a // b < 0 and a % b < 0"):
        with pytest.raises(DaskshardError, match="divided by zero"):
            computed(unguarded, **batch)
    with pytest.raises(DaskshardError, match="negative power"):
        computed("a ** -b", **batch)
    with pytest.raises(DaskshardError, match="exceeds int64"):
        computed("a ** 9**9", **batch)


@pytest.mark.parametrize(
    ("expression", "oracle"),
    [
        ("a and b", operator.and_),
        ("a & b", operator.and_),
        ("a or b", operator.or_),
        ("~a | b", lambda a, b: ~a | b),
        ("not (a and not b)", lambda a, b: ~(a & ~b)),
        ("a + b", lambda a, b: a.astype("Int64") + b.astype("Int64")),
    ],
)
def test_missing_booleans_follow_the_logic_of_pandas(expression, oracle):
    a, b = [True, False, None] * 3, [True] * 3 + [False] * 3 + [None] * 3
    expected = oracle(pd.array(a, "boolean"), pd.array(b, "boolean"))
    found = computed(expression, a=nullable(a, bool), b=nullable(b, bool))
    assert listed(found) == expected.to_numpy(object, na_value=None).tolist()
    assert not found.data[found.null_rows].any()


@pytest.mark.parametrize("a", [np.array([1, NAN, 3]), nullable([1, None, 3], "int8")])
def test_a_missing_value_passes_neither_a_cut_nor_its_opposite(a):
    for expression, kept in (("a > 2", [2]), ("not a > 2", [0]), ("a != 1", [2])):
        passes = Where("out", equals=True).keep({"out": computed(expression, a=a)})
        assert np.flatnonzero(passes).tolist() == kept
    assert listed(computed("where(a > 2, 1, 0)", a=a)) == [0, None, 1]
    assert listed(computed("where(isnan(a), -1, a)", a=a))[1] == -1
    floats = ("a ** 0.0", "1.0 ** a", "hypot(a, inf)", "where(a > 2, 1.0, 0.0)", "minimum(a, 0.5)")
    for expression in floats:
        assert np.isnan(computed(expression, a=a)).tolist() == [False, True, False]


def test_a_replaced_field_keeps_its_place_and_not_its_old_mask():
    batch = {"a": nullable([1, None], int), "b": np.arange(2)}
    result = run([s.Compute("a", "where(a_missing, 9, a)")], batch).batch
    assert list(result) == ["a", "b"]
    assert listed(result["a"]) == [1, 9]
    with pytest.raises(UsageError, match="'a_missing' already"):
        run([s.Compute("a_missing", "b > 0")], batch)


def test_text_is_compared_and_chosen():
    kind = Masked(np.array(["µ `x`".encode(), b"e", b""], object), np.array([False, False, True]))
    assert listed(computed("kind == 'µ `x`'", kind=kind)) == [True, False, None]
    assert listed(computed('where(kind != "e", "other", kind)', kind=kind)) == [
        b"other",
        b"e",
        None,
    ]


def test_a_shorter_shape_runs_along_the_leading_axes():
    tracks = np.arange(8.0).reshape(2, 2, 2)
    valid, pt = np.array([[1, 0], [1, 1]]), np.array([1.0, 10.0])
    expected = tracks * valid[:, :, None] / pt[:, None, None]
    assert_rows(computed("tracks * valid / pt", tracks=tracks, valid=valid, pt=pt), expected)
    with pytest.raises(UsageError, match=r"'b' is float64 \(3\) and 'a' is float64 \(2, 3\)"):
        computed("a + b", a=np.ones((2, 2, 3)), b=np.ones((2, 3)))


def test_ragged_fields_need_equal_lengths_unless_a_row_is_missing():
    a, b = ragged([[1, 2], [3], [4]]), ragged([[10, 20], [], [40]], int)
    with pytest.raises(DaskshardError, match="length is 1 in 'a', but 0 in 'b'"):
        computed("a + b", a=a, b=b)
    b = Masked(b, np.array([False, True, False]), Ragged(np.array([0, 1, 0], bool), b.offsets))
    flat = flatten_batch({"out": computed("a + b + n", a=a, b=b, n=nullable([1, 1, None], int))})
    assert_rows(flat["out"], [[12, 0], [], [0]])
    assert flat["out_missing"].tolist() == [False, True, False]
    assert values_of(flat["out_item_missing"]).tolist() == [False, True, True]


def test_it_reads_just_the_fields_that_it_names():
    step = s.Compute("r", "abs(jets.eta) + `a b` * lambda\n - µ / `pi` + pi * `jets.eta` + sqrt")
    assert (step.reads, step.writes) == (("jets.eta", "a b", "lambda", "µ", "pi", "sqrt"), ("r",))
    assert pickle.loads(pickle.dumps(step)) == step
    assert step.format_version == 2
    with pytest.raises(UsageError, match="pi is both a constant and a field"):
        step.for_fields({"pi": Field("float32")}, {})


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("__import__('os')", "no function '__import__'"),
        ("a.sum()", "no function 'a.sum'"),
        ("(a).real", r"'\.' can't stand"),
        ("a[0]", "Select"),
        ("(lambda: 1)()", "':' can't stand"),
        ("abs(x for x in a)", "a == 1 or a == 2"),
        ("abs(a)(a)", "isn't one whole expression"),
        ("abs(*a)", "isn't one whole expression"),
        ("abs(a, **a)", "isn't one whole expression"),
        ("f'{a}'", "isn't one whole expression"),
        ("a + 9**9**9", "exceeds int64"),
        ("a + 'x' * 10**9", "real numbers, not text"),
        ("a + " + "9" * 100, "too large"),
        ("a + 1 // 0", "divided by zero"),
        ("a+" * 10**5 + "a", "over 2,000 characters"),
        ("a+" * 900 + "a", "nests over 100"),
        ("-" * 1990 + "a", "nests over 100|isn't one whole"),
        ("(" * 900 + "a" + ")" * 900, "isn't one whole expression"),
        ("", "isn't one whole expression"),
        ("a * 1,5", "isn't one whole expression"),
        ("a # b", "'#' can't stand"),
        ("a ^ 2", r"with \*\*"),
        ("a = 1", "=="),
        ("a && b", "`and`"),
        ("`a", "Close it"),
        ("a if b else c", r"where\(condition"),
        ("a > 1 & b < 2", "bind more tightly"),
        ("(valid & pt > 20)", "bind more tightly"),
        ("np.sqrt(a)", "Did you mean 'sqrt'"),
        ("max(a, b)", "Did you mean 'maximum'"),
        ("sqrt(a, b)", "takes 1 argument, not 2"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused_when_it_is_declared(expression, message):
    with pytest.raises(UsageError, match=message) as caught:
        s.Compute("out", expression)
    assert len(str(caught.value)) < 450
    with pytest.raises(DaskshardError, match="damaged"):
        s.steps_from_data([{"type": "compute", "into": "out", "expression": expression}], "here")


def test_the_deepest_chain_of_comparisons_is_evaluated_once():
    expression = "a"
    for _ in range(99):
        expression = f"0 <= ({expression}) <= 1"
    assert listed(computed(expression, a=[0, 5])) == [True, True]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("~n", "needs booleans, not integers"),
        ("n and n > 1", "needs booleans"),
        ("(n > 1) & n", "needs booleans"),
        ("text + 1", "not text"),
        ("text == 1", "text is compared with numbers"),
        ("text < 'b'", "no order"),
        ("txet == 'b'", "no field 'txet'. Did you mean 'text'"),
    ],
)
def test_wrong_types_are_refused_before_any_row_is_read(expression, message):
    fields = {"n": Field("uint8"), "text": Field("bytes")}
    with pytest.raises(DaskshardError, match=message):
        Pipeline(steps=(s.Compute("out", expression),)).written_fields(fields)


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("datetime64[ns]", "datetime64[ns]", True),
        ("datetime64[us]", "timedelta64[us]", True),
        ("datetime64[s]", "seconds", True),
        ("datetime64[s]", None, True),
        (calendar_unit("noleap"), "timedelta64[us]", True),
        ("datetime64[ns]", "datetime64[ms]", False),
        ("datetime64[D]", "timedelta64[s]", False),
        ("datetime64[ns]", "hours", False),
        (calendar_unit("noleap"), "datetime64[us]", False),
    ],
)
def test_times_must_count_the_same_thing(one, other, alike):
    step = s.Compute("out", "a - b")
    fields = {"a": Field("int64", unit=one), "b": Field("int64", unit=other)}
    if alike:
        assert step.for_fields(fields, {}) == step
    else:
        with pytest.raises(UsageError, match="different units or calendars: 'a' in"):
            step.for_fields(fields, {})


def test_restore_goes_back_to_the_computed_values_and_no_further():
    def restored(name, *steps):
        return Pipeline(steps=steps).restore({"a": Field("float64")}, name, [1.0]).tolist()

    double, again = s.Compute("b", "2 * a"), s.Compute("c", "2 * b")
    scale_a, scale_c = (s.Standardize(name, mean=10, std=2) for name in "ac")
    assert restored("b", double, scale_a) == [1]
    assert restored("c", double, again, scale_c) == [12]
    with pytest.raises(DaskshardError, match=r"can't be restored to.*from 'b' after a scaling"):
        restored("c", scale_a, double, again)
    with pytest.warns(DaskshardWarning, match=r"restored to what 'log\(a\)' gave"):
        assert restored("a", s.Compute("a", "log(a)"), scale_a) == [12]


def test_threads_share_a_step():
    step = s.Compute("out", " + ".join(["a"] * 50))

    def first(number):
        out = step.apply({"a": np.full(20_000, number)}, Counter())["out"]
        return field_of(out), out[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first, range(20))) == [(Field("int64"), 50 * n) for n in range(20)]
