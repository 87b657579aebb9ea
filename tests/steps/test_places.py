"""`axis` and `mask` give what NumPy gives on the real values of the whole data."""

import functools
import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import Job, Split, sources
from daskshard import steps as s
from daskshard.core.batch import Masked, Ragged, Sparse, offsets_of, values_of, with_zeros
from daskshard.core.schema import Field, schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.job.reading import read_job
from daskshard.job.template import job_text
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.restoring import restore
from tests.steps.columns import KINDS, cuts, ragged, run, seeds
from tests.support import manifest_of

JUNK = [np.nan, -999, 1e300, -np.inf, 0]
SCALINGS = {
    "standardize": s.Standardize,
    "min_max": s.ScaleMinMax,
    "robust": functools.partial(s.ScaleRobust, percentiles=(10, 90)),
}
STEPS = SCALINGS | {
    "clip": functools.partial(s.Clip, percentiles=(10, 90)),
    "mean": functools.partial(s.FillMissing, statistic="mean"),
    "median": functools.partial(s.FillMissing, statistic="median"),
}


def by_numpy(case, values, over):
    """Return a step's result and statistics, for values with NaN as their padding."""

    def of(statistic, *arguments):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # of places with no value
            return statistic(values, *arguments, axis=over, keepdims=True)

    def scaled(offset, divisor):
        return (values - offset) / np.where(divisor == 0, 1, divisor)

    low, median, high = (of(np.nanpercentile, percent) for percent in (10, 50, 90))
    mean, std, least, most = map(of, (np.nanmean, np.nanstd, np.nanmin, np.nanmax))
    std = np.where(least == most, 0, std)
    return {
        "standardize": (scaled(mean, std), {"mean": mean, "std": std}),
        "min_max": (scaled(least, most - least), {"minimum": least, "maximum": most}),
        "robust": (scaled(median, high - low), {"lower": low, "median": median, "upper": high}),
        "clip": (np.clip(values, low, high), {"lower": low, "upper": high}),
        "mean": (np.where(np.isnan(values), np.nan_to_num(mean), values), {"mean": mean}),
        "median": (np.where(np.isnan(values), np.nan_to_num(median), values), {"median": median}),
    }[case]


@st.composite
def problems(draw):
    """Draw a batch, options, and for NumPy: dense values, what is real, what is stored, axes."""
    kind, rng = draw(st.sampled_from(KINDS)), np.random.default_rng(draw(seeds))
    shape = (12, *draw(st.lists(st.integers(1, 4), min_size=kind != "dense", max_size=3)))
    values = rng.normal(1, 3, shape) * (rng.random(shape) < 0.8) + 0.0
    values[rng.random(shape) < 0.1] = np.nan
    lengths = rng.integers(1, shape[1] + 1, 12) if kind == "ragged" else None
    stored = np.ones(12, bool) if lengths is None else np.arange(shape[1]) < lengths[:, None]

    def column(dense):
        if kind == "dense" or dense.ndim == 1:
            return dense
        if kind == "sparse":
            return Sparse.from_dense(dense)
        return Ragged(dense[stored], offsets_of(lengths))

    def spread(flags):
        return np.broadcast_to(flags.reshape(flags.shape + (1,) * (len(shape) - flags.ndim)), shape)

    batch, options, real = {}, {}, spread(stored)
    if (mask_axes := draw(st.integers(0, len(shape)))) > 0:
        flags = rng.random(shape[:mask_axes]) < 0.7
        batch["valid"] = column(flags.astype(draw(st.sampled_from(["bool", "int8", "float32"]))))
        options["mask"], real = "valid", real & spread(flags)
        values = np.where(real, values, rng.choice(JUNK, shape))
    fixed = range(1 + (kind == "ragged"), len(shape))
    axes = [axis for axis in draw(st.permutations(fixed)) if draw(st.booleans())]
    if axes:
        options["axis"] = [axis - len(shape) * draw(st.booleans()) for axis in axes]
    return batch | {"x": column(values)}, options, values, real, stored, axes


@pytest.mark.slow
@pytest.mark.parametrize("case", STEPS)
@settings(max_examples=40)
@given(problem=problems(), cuts=cuts)
def test_any_shape_axes_mask_and_partitioning_give_numpys_values(case, problem, cuts):
    batch, options, values, real, stored, axes = problem
    over = tuple(axis for axis in range(values.ndim) if axis not in axes)
    values = np.where(real, values, np.nan)
    expected, statistics = by_numpy(case, values, over)
    result = run([STEPS[case]("x", **options)], batch, cuts)

    found = values_of(with_zeros(result.batch["x"]))
    np.testing.assert_allclose(found, np.where(real, expected, 0)[stored], 1e-5, 1e-6)
    assert (found[~real[stored]] == 0).all()
    (measured,) = result.statistics
    assert measured["count"] == np.isfinite(values).sum(over).tolist()
    for name, own in statistics.items():
        plain = np.vectorize(lambda one: one["value"] if isinstance(one, dict) else one)
        found, wanted = plain(measured[name]), np.nan_to_num(own.squeeze(over))
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, 1e-9, 1e-9)
    changed = sum(result.changed.values())
    if case == "clip":  # a value at a bound may lie on either side of its rounding
        gaps = np.fmax(statistics["lower"] - values, values - statistics["upper"])
        assert (gaps > 1e-9).sum() <= changed <= (gaps > -1e-9).sum()
    else:
        assert changed == (0 if case in SCALINGS else (np.isnan(values) & real).sum())


@pytest.mark.parametrize("case", SCALINGS)
@settings(max_examples=20)
@given(problem=problems())
def test_real_values_are_restored_in_any_leading_shape(case, problem):
    batch, options, values, real, stored, _ = problem
    result = run([STEPS[case]("x", **options)], batch)
    loaded = np.zeros(values.shape, np.float32)
    loaded[stored] = values_of(with_zeros(result.batch["x"]))
    for view in (lambda a: a, lambda a: a[3, ...], lambda a: a.reshape(3, 4, *a.shape[1:])):
        back = restore(result.steps, schema_of(batch), "x", view(loaded))
        np.testing.assert_allclose(back[view(real)], view(values)[view(real)], 1e-5, 1e-5)


X = np.random.default_rng(0).normal(5, 2, (6, 3, 3))
VALID = np.arange(3) < np.array([3, 3, 3, 2, 1, 0])[:, None]


def test_padding_is_restored_like_a_real_value_at_the_mean():
    batch = {"x": np.array([[1.0, 2, 3, -999]]), "valid": np.array([[1, 1, 1, 0]])}
    result = run([s.Standardize("x", mask="valid")], batch)
    back = restore(result.steps, schema_of(batch), "x", result.batch["x"])
    np.testing.assert_allclose(back, [[1, 2, 3, 2]], 1e-6)


def test_axes_are_restored_through_later_steps():
    steps = [s.Standardize("x", axis=1), s.Transpose("x", (0, 2, 1)), s.Select("x", [2, 0])]
    result = run(steps, {"x": X})
    back = restore(result.steps, schema_of({"x": X}), "x", result.batch["x"])
    np.testing.assert_allclose(back, X.transpose(0, 2, 1)[..., [2, 0]], 1e-6)


def test_the_stored_type_tells_the_axes_where_a_function_hides_them():
    result = run([s.Standardize("x", axis=1)], {"x": X})
    steps, fields = (s.Function("absent:f"), *result.steps), schema_of({"x": X})
    with pytest.warns(daskshard.DaskshardWarning):
        row = restore(steps, fields, "x", result.batch["x"][0], Field("float32", (3, 3)))
    with pytest.warns(daskshard.DaskshardWarning):
        rows = restore(steps, fields, "x", result.batch["x"])
    np.testing.assert_allclose(row, X[0], 1e-6)
    np.testing.assert_allclose(rows, X, 1e-6)


def test_the_steps_behind_a_mask_do_not_bar_the_way_back():
    steps = [s.ScaleByMaximum("valid"), s.Clip("x", minimum=0, mask="valid"), s.Reduce("x", "sum")]
    batch = {"x": X, "valid": VALID * 7}
    assert restore(run(steps, batch).steps, schema_of(batch), "x", [4.0]).tolist() == [4]


def test_given_values_lie_along_the_axes():
    batch, real = {"x": X, "valid": VALID}, VALID[..., None]
    along, table = np.array([4.0, 5, 6]), X[0]
    holed = np.where(X > 5, np.nan, X)
    cases = [
        (s.Standardize("x", axis=1, mean=along, std=2), X, (X - along[:, None]) / 2),
        (s.Standardize("x", axis=(1, 2), mean=1, std=table), X, (X - 1) / table),
        (s.Standardize("x", axis=2, per_channel=True, mean=along, std=1), X, X - along),
        (s.Standardize("x", mean=1e30, std=1e-30, mask="valid"), np.where(real, 1e30, X), 0 * X),
        (s.Clip("x", axis=1, minimum=along, mask="valid"), X, X.clip(along[:, None]) * real),
        (s.FillMissing("x", table, axis=(1, -1)), holed, np.where(X > 5, table, X)),
    ]
    for step, values, expected in cases:
        result = run([step], batch | {"x": values})
        assert result.passes == 0
        np.testing.assert_allclose(result.batch["x"], expected, 1e-6)


def test_per_channel_is_the_last_axis():
    one, other = (
        run([s.ScaleRobust("x", **own)], {"x": X}) for own in ({"axis": -1}, {"per_channel": True})
    )
    assert one.statistics == other.statistics
    assert [result.steps[0].format_version for result in (one, other)] == [2, 1]
    assert s.Clip("x", mask="valid").format_version == 2


def test_statistics_by_channel_serve_a_job_that_says_axis():
    theirs = run([kind("x", per_channel=True) for kind in (s.Clip, s.Standardize)], {"x": X})
    ours = Pipeline(steps=(s.Clip("x", axis=-1), s.Standardize("x", axis=-1)))
    found, _ = ours.adopt(theirs.steps, "there", {}).apply({"x": X})
    np.testing.assert_array_equal(found["x"], theirs.batch["x"])


@pytest.mark.parametrize("case", STEPS)
def test_integers_in_the_padding_are_neither_rounded_nor_missing(case):
    values = np.array([[3, 3, 2**62 + 1, 0]])
    column = Masked(values, None, np.array([[False, False, False, True]]))
    result = run([STEPS[case]("x", mask="valid")], {"x": column, "valid": values == 3})
    assert values_of(result.batch["x"])[0, 2:].tolist() == [0, 0]
    assert result.statistics[0]["count"] == 2
    assert not result.changed


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        (np.array([[5, 0, 0, -999]], "int16"), 7, [5, 7, 0, 0]),
        (np.array([[b"a", b"", b"", b"junk"]], object), "new", [b"a", b"new", b"", b""]),
    ],
)
def test_a_constant_fills_only_real_places_and_keeps_the_dtype(column, value, expected):
    batch = {
        "x": Masked(column, None, np.array([[0, 1, 1, 0]], bool)),
        "valid": np.array([[1, 1, 0, 0]]),
    }
    result = run([s.FillMissing("x", value, mask="valid")], batch)
    assert result.batch["x"].tolist() == [expected]
    assert result.batch["x"].dtype == column.dtype
    assert result.changed == {"missing values of x filled": 1}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"axis": 1}, "'x' (place 2 along axis 1) is"),
        ({"axis": (2, 1)}, "'x' (place (2, 0), (2, 1), (2, 2)) is"),
    ],
)
def test_a_warning_tells_the_place(options, words):
    values = np.where(np.arange(3)[:, None] == 2, 1.0, X)
    (warning,) = run([s.Standardize("x", **options)], {"x": values}).warnings
    assert warning.startswith(words)


LISTS = ragged([[1.0, 2], [3.0]])


@pytest.mark.parametrize("case", ["standardize", "clip", "median"])
@pytest.mark.parametrize(
    ("x", "options", "valid", "words"),
    [
        (X, {"axis": 0}, VALID, "0 is the rows"),
        (X, {"axis": -3}, VALID, "Choose from 1 to 2"),
        (X, {"axis": (2, -1)}, VALID, "one axis twice"),
        (X, {"axis": 1, "per_channel": True}, VALID, "`per_channel`, which is axis -1"),
        (LISTS, {"axis": -1}, np.ones(2), "along a ragged axis"),
        (X, {"mask": "vaild"}, VALID, "no field 'vaild'. Did you mean 'valid'"),
        (X, {"mask": "valid"}, VALID[:, :1], r"bool \(1\), so it can't be the mask of 'x'"),
        (X[:, 0], {"mask": "valid"}, X > 0, "can't be the mask"),
        (X, {"mask": "valid"}, np.full(6, b"yes", object), "bytes, so it can't be the mask"),
        (X, {"mask": "valid"}, VALID * 2, "holds 2. Give 1"),
        (X, {"mask": "valid"}, np.where(VALID, 1, np.nan), "has a missing value"),
        (X, {"mask": "valid"}, Masked(VALID, None, ~VALID), "has a missing value"),
        (LISTS, {"mask": "valid"}, np.ones((2, 2)), "can't be the mask"),
        (LISTS, {"mask": "valid"}, ragged([[1], [1, 1]]), "length 1 in a row where 'x' has 2"),
    ],
)
def test_axes_and_masks_that_do_not_fit_are_refused(case, x, options, valid, words):
    with pytest.raises(DaskshardError, match=words):
        run([STEPS[case]("x", **options)], {"x": x, "valid": valid})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mask": "x"}, "its own mask"),
        ({"axis": []}, "axis"),
        ({"axis": True}, "axis"),
        ({"mean": [[1.0]], "std": 1}, "2 levels of lists, and needs 1"),
        ({"axis": (1, 2), "mean": [1, 2], "std": 1}, "and needs 2"),
        ({"axis": (1, 2), "mean": [[1, 2], [3]], "std": 1}, "all of one length"),
        ({"axis": (1, 2), "mean": [[1, np.nan]], "std": 1}, "finite"),
        ({"axis": (1, 2), "mean": 0, "std": [[1, 0]]}, "above 0"),
        ({"axis": (1, 2), "mean": np.ones((9, 1)), "std": 1}, "3 x 3 places .* and 9 x 1 values"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, words):
    with pytest.raises(UsageError, match=words):
        run([s.Standardize("x", **options)], {"x": X})


def test_steps_that_share_a_mask_are_fitted_in_one_pass():
    steps = [s.Standardize("x", mask="valid"), s.Clip("y", axis=1, mask="valid")]
    assert run(steps, {"x": X, "y": X, "valid": VALID}).passes == 1


def test_statistics_under_a_mask_that_came_about_otherwise_are_refused():
    def steps(source):
        return s.Copy(source, "valid"), s.Standardize("x", mask="valid")

    theirs = run(steps("a"), {"x": X, "a": VALID, "b": ~VALID}).steps
    assert Pipeline(steps=steps("a")).adopt(theirs, "there", {}).steps == theirs
    with pytest.raises(DaskshardError, match="measured 'x' with 'valid' after copy with field a"):
        Pipeline(steps=steps("b")).adopt(theirs, "there", {})


def test_a_job_file_holds_values_for_several_axes(tmp_path):
    step = s.Standardize("x", axis=(1, 2), mask="valid", mean=[[1e-7, 2]], std=[[1, 1e20]])
    job = Job(sources.HDF5(tmp_path / "in.h5"), steps=[step])
    (tmp_path / "job.yaml").write_text(job_text(job))
    assert read_job(tmp_path / "job.yaml").steps == (step,)


def test_padded_tracks_are_built_restored_and_handed_on(build, tmp_path):
    rng = np.random.default_rng(0)
    valid = np.arange(8) < rng.integers(1, 9, 600)[:, None]
    real = np.where(valid[..., None], rng.normal([10, 0, -3], [4, 1, 2], (600, 8, 3)), np.nan)
    for name, rows in {"a": slice(200), "b": slice(200, 400), "test": slice(400, 600)}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["tracks"], file["valid"] = np.nan_to_num(real[rows], nan=-999), valid[rows]
    steps = [
        s.Copy("tracks", "placed"),
        s.Standardize("tracks", per_channel=True, mask="valid"),
        s.ScaleRobust("placed", axis=(1, 2), mask="valid"),
    ]
    split = Split(files={"train": "[ab].h5", "test": "test.h5"})
    out = build(Job(sources.HDF5(tmp_path / "*.h5"), steps=steps, split=split))
    assert manifest_of(out)["format_version"] == 2
    other = build(Job(sources.HDF5(tmp_path / "test.h5"), steps=steps, statistics_from=out))

    training, test = real[:400], real[400:]
    low, median, high = np.nanpercentile(training, [25, 50, 75], 0)
    expected = {
        "tracks": (test - np.nanmean(training, (0, 1))) / np.nanstd(training, (0, 1)),
        "placed": (test - median) / (high - low),
    }
    for folder, name in ((out, "test"), (other, None)):
        loader = daskshard.load(folder, name, batch_size=200)
        batch = loader[0]
        for field, values in expected.items():
            np.testing.assert_allclose(batch[field], np.nan_to_num(values), 1e-5)
            back = loader.restore(field, batch[field])[batch["valid"]]
            np.testing.assert_allclose(back, test[valid[400:]], 1e-5, 1e-5)


@pytest.mark.parametrize("kind", [s.Clip, s.ScaleMinMax])
def test_bounds_of_unequal_lengths_are_refused_in_words(kind):
    with pytest.raises(DaskshardError, match="not 2 for `minimum` and 3 for `maximum`"):
        kind("a", minimum=[0, 1], maximum=[1, 2, 3])
