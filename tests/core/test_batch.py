import numpy as np
import pytest

from daskshard.core.batch import Ragged, Sparse, offsets_of, with_zeros

CHOICES = [slice(1, 3), np.array([3, 0, 3, 2]), np.array([True, False, True, True]), np.arange(0)]


@pytest.mark.parametrize("length", [3, 1000])
@pytest.mark.parametrize("rows", CHOICES)
def test_short_and_long_rows_are_chosen_as_numpy_chooses_them(length, rows):
    dense = np.random.default_rng(0).integers(1, 9, (4, length, 2))
    lengths = np.array([length, length - 1, 0, length])
    filled = np.arange(length) < lengths[:, None]
    dense[~filled] = 0
    ragged = Ragged(dense[filled], offsets_of(lengths))[rows]
    assert np.array_equal(ragged.values, dense[rows][filled[rows]])
    assert np.array_equal(ragged.lengths, lengths[rows])
    assert np.array_equal(with_zeros(Sparse.from_dense(dense)[rows]), dense[rows])
