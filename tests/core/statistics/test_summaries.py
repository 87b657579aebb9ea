import math
import pickle
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.core.batch import Sparse
from daskshard.core.statistics import Moments, Profile, Sketch, merge

FINITE = st.floats(-1e12, 1e12) | st.integers(-3, 3).map(float)
ANY = FINITE | st.sampled_from([np.nan, np.inf, -np.inf])


@st.composite
def partitioned(draw, elements=ANY):
    values = np.array(draw(st.lists(elements, min_size=1, max_size=120)))
    cuts = sorted(draw(st.lists(st.integers(0, len(values)), max_size=6)))
    return values[np.isfinite(values)], draw(st.permutations(np.split(values, cuts)))


@given(partitioned())
def test_merged_moments_are_those_of_the_whole(data):
    finite, parts = data
    moments = reduce(merge, map(Moments.of, parts))
    assert moments.count == len(finite)
    if len(finite):
        exact = list(map(Fraction, finite))
        mean = sum(exact) / len(exact)
        std = float(sum((value - mean) ** 2 for value in exact) / len(exact)) ** 0.5
        rounding = 1e-14 * np.abs(finite).max() + 1e-150
        assert moments.mean == pytest.approx(float(mean), abs=rounding)
        assert moments.variance**0.5 == pytest.approx(std, rel=1e-12, abs=rounding)
        assert (moments.minimum, moments.maximum) == (finite.min(), finite.max())


def test_a_large_offset_keeps_its_unit_spread():
    values = 1e9 + np.random.default_rng(0).normal(size=10_000)
    moments = reduce(merge, map(Moments.of, np.array_split(values, 7)))
    assert moments.variance == pytest.approx((values - 1e9).var(), rel=1e-7)


def test_a_constant_has_no_spread_at_all():
    moments = merge(Moments.of(np.full(7, 0.1)), Moments.of(np.full(1000, 0.1)))
    assert (moments.mean, moments.variance) == (0.1, 0)


def test_channels_have_moments_of_their_own():
    values = np.random.default_rng(1).normal([0, 5, -9], [1, 2, 3], (50, 3))
    values[::7, 1] = np.nan
    moments = merge(Moments.of(values[:11]), Moments.of(values[11:]))
    np.testing.assert_allclose(moments.mean, np.nanmean(values, 0))
    np.testing.assert_allclose(moments.variance, np.nanvar(values, 0))


@pytest.mark.parametrize("shape", [(100_001,), (30_001, 3), (9000, 2, 4)])
@pytest.mark.parametrize("with_gaps", [False, True])
@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [
        ("f2", 0, 9),
        ("f4", 1e6, 1),
        ("f8", 1e9, 1),
        ("f8", 0, 1e150),
        ("f8", 0, 1e-150),
        ("i2", 3e4, 99),
    ],
)
def test_many_rows_have_the_moments_of_exact_sums(shape, with_gaps, dtype, offset, spread):
    rng = np.random.default_rng(0)
    values = rng.normal(offset, spread, shape).astype(dtype)
    if with_gaps and values.dtype.kind == "f":
        values.flat[rng.integers(values.size, size=900)] = [np.nan, np.inf, -np.inf]
    moments = Moments.of(np.asfortranarray(values))
    for place in np.ndindex(shape[1:]):
        own = values[(slice(None), *place)].astype(np.float64)
        own = own[np.isfinite(own)]
        mean = math.fsum(own) / len(own)
        assert moments.count[place] == len(own)
        assert (moments.minimum[place], moments.maximum[place]) == (own.min(), own.max())
        assert abs(moments.mean[place] - mean) <= 1e-14 * (offset + spread)
        assert moments.m2[place] == pytest.approx(math.fsum((own - mean) ** 2), rel=1e-10, abs=0)


@given(partitioned(), st.integers(2, 40))
def test_a_sketch_is_the_same_for_any_partitioning(data, bins):
    finite, parts = data
    whole, merged = Sketch.of(finite, bins), reduce(merge, (Sketch.of(p, bins) for p in parts))
    assert len(whole.counts) <= bins
    assert merged.shift == whole.shift
    for name in ("low", "high", "counts"):
        assert getattr(merged, name).tobytes() == getattr(whole, name).tobytes()


@given(partitioned(), st.integers(2, 130), st.floats(0, 100), st.just(-np.inf) | FINITE)
def test_a_percentile_is_within_its_stated_error(data, bins, percent, threshold):
    finite, parts = data
    sketch = reduce(merge, (Sketch.of(part, bins) for part in parts))
    for values, summary in ((finite, sketch), (-finite, sketch.negated())):
        estimate, above = summary.percentile(percent, threshold), values[values > threshold]
        if not above.size:
            assert estimate is None
            continue
        rounding = 1e-13 * np.abs(above).max() + 1e-300
        assert abs(estimate.value - np.percentile(above, percent)) <= estimate.error + rounding
        if len(set(finite)) <= bins:
            assert estimate.error == 0


def test_quartiles_of_sorted_parts_are_exact():
    sketch = reduce(merge, map(Sketch.of, np.split(np.arange(1, 101), 10)))
    assert [sketch.percentile(q) for q in (25, 50, 75)] == [(25.75, 0), (50.5, 0), (75.25, 0)]


def test_the_error_is_small_for_many_heavy_tailed_values():
    values = np.random.default_rng(2).standard_cauchy(600_000)
    sketch = reduce(merge, map(Sketch.of, np.array_split(values, 2)))
    assert sketch.shift == Sketch.of(values).shift > 0
    for percent in (0.3, 25, 99, 99.7):
        estimate, true = sketch.percentile(percent), np.percentile(values, percent)
        assert abs(estimate.value - true) <= estimate.error + 1e-12 <= 5e-4 * abs(true)


def test_mostly_zero_values_have_a_median_of_exactly_zero():
    values = np.append(np.zeros(200_000), np.random.default_rng(3).random(100_000))
    assert Sketch.of(values).percentile(50) == (0, 0)


def test_a_profile_counts_every_cell_once():
    rows = np.array([[0, 1.5, np.nan], [0, 0, -2], [np.inf, 0, 4]])
    parts = (Profile.of(Sparse.from_dense(part), 0.5, 0) for part in (rows[:1], rows[1:]))
    found = reduce(merge, parts).distribution()
    assert (found.count, found.missing, found.zeros) == (3, 2, 4)
    assert (found.minimum, found.quantiles[10], found.maximum) == (-2, 1.5, 4)


@given(partitioned(ANY | st.floats()))
def test_a_profile_is_spread_as_numpy_finds_it(data):
    finite, parts = data
    profiles = (pickle.loads(pickle.dumps(Profile.of(part, 1, 0))) for part in parts)
    found = reduce(merge, profiles).distribution()
    assert found.count == len(finite)
    if len(finite):
        low, high = finite.min() / 2, finite.max() / 2
        places = (finite / 2 - low) / (high - low or 1)
        assert list(found.histogram) == np.histogram(places, 32, (0, 1))[0].tolist()
        percentiles = np.percentile(finite, np.arange(0, 101, 5), method="nearest")
        assert list(found.quantiles) == percentiles.tolist()
