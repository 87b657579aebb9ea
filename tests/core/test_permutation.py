import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from daskshard.core.permutation import permute, sorting_order


@given(st.integers(1, 3000), st.integers(0, 10**20), st.integers(1, 5))
def test_parts_worked_out_apart_make_one_permutation(size, seed, parts):
    numbers = np.arange(size)
    apart = np.concatenate([permute(part, size, seed) for part in np.array_split(numbers, parts)])
    assert (apart == permute(numbers, size, seed)).all()
    assert (np.sort(apart) == numbers).all()


def test_a_place_tells_nothing_of_the_number_or_of_its_neighbours_place():
    size = 70_001
    places = permute(np.arange(size), size, 1)
    for one, other in [(np.arange(size), places), (places[:-1], places[1:])]:
        for cell in (lambda n: n * 32 // size, lambda n: n % 32):
            counts = np.bincount(cell(one) * 32 + cell(other), minlength=1024)
            assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.slow
def test_every_order_of_a_few_rows_is_as_likely():
    orders = [tuple(permute(np.arange(3), 3, seed)) for seed in range(180)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 1e-3


def test_numbers_beyond_32_bits_stay_distinct_and_inside():
    places = permute(np.arange(10**10 - 5000, 10**10), 10**10, 0)
    assert len(set(places)) == 5000
    assert 0 <= places.min() < 10**8 < 99 * 10**8 < places.max() < 10**10


@pytest.mark.parametrize("size", [100_003, 2**23 + 1, 2**32, 2**32 + 1])
def test_many_numbers_at_once_go_where_each_few_go(size):
    numbers = np.arange(size - 70_000, size)
    few_at_a_time = [permute(numbers[start::1000], size, 7) for start in (0, 999)]
    at_once = permute(numbers, size, 7)
    np.testing.assert_array_equal([at_once[::1000], at_once[999::1000]], few_at_a_time)


@pytest.mark.parametrize("greatest", [1, 50, 2**53 - 1, 2**53, 2**63 - 1])
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_the_sorting_order_is_numpys_stable_one(greatest, count):
    keys = greatest - np.random.default_rng(0).integers(0, 2, count) * (greatest // 2 + 1)
    np.testing.assert_array_equal(sorting_order(keys), np.argsort(keys, kind="stable"))
