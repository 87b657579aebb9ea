import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.core.statistics.mixing import mixed
from daskshard.core.statistics.profile import Profile

PARTS = st.tuples(st.integers(300, 2000), st.floats(-3, 3), st.floats(0.5, 2))


def distribution_of(values):
    return Profile.of(np.asarray(values, np.float64), 1, 0).distribution()


@given(PARTS, PARTS)
def test_a_mixture_is_close_to_the_distribution_of_all_values(one, other):
    random = np.random.default_rng(0)
    parts = [random.normal(mean, std, size) for size, mean, std in (one, other)]
    found, values = mixed(*map(distribution_of, parts)), np.concatenate(parts)
    assert (found.count, found.minimum, found.maximum) == (values.size, values.min(), values.max())
    ranks = np.sort(values).searchsorted(found.quantiles) / values.size
    assert ranks == pytest.approx(np.linspace(0, 1, 21), abs=0.04)
    expected = np.histogram(values, 32)[0].cumsum()
    assert np.cumsum(found.histogram) == pytest.approx(expected, abs=0.02 * values.size)


def test_constant_empty_and_huge_values_mix():
    empty, ones = distribution_of([np.nan]), distribution_of([1, 1])
    assert (mixed(empty, ones).missing, mixed(ones, empty).quantiles) == (1, ones.quantiles)
    assert mixed(ones, ones).histogram[0] == 4
    huge = mixed(distribution_of([-1.7e308, 0]), distribution_of([1.7e308]))
    assert np.isfinite(huge.quantiles).all()
    assert (huge.histogram[0], huge.histogram[-1], sum(huge.histogram)) == (1, 1, 3)
