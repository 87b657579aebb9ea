"""Steps that work block by block give the bits of NumPy's arithmetic on all rows at once."""

from collections import Counter

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard.core.batch import Ragged, Sparse, values_of, with_zeros
from daskshard.steps import Standardize


@pytest.mark.parametrize("kind", [np.asfortranarray, Ragged.from_dense, Sparse.from_dense])
@pytest.mark.parametrize("mean", [0.0, 0.3, [1.0, 0.0, -2.5]])
@pytest.mark.parametrize("std", [0.7, [0.1, 3.0, 7.0]])
def test_many_rows_are_scaled_as_all_at_once(kind, mean, std):
    values = np.random.default_rng(0).normal(size=(9001, 4, 3)).astype("f4").clip(-0.1) + 0.1
    values[8000, 0] = np.nan, np.inf, -np.inf
    step = Standardize("x", per_channel=True, mean=mean, std=std)
    found = values_of(with_zeros(step.apply({"x": kind(values)}, Counter())["x"]))
    assert found.tobytes() == ((values.astype("f8") - mean) / std).astype("f4").tobytes()


def test_an_overflow_in_a_late_row_is_an_error():
    values = np.append(np.zeros(100_000), [np.inf, 1e39])
    with pytest.raises(DaskshardError, match=r"'x' holds 1e\+39, which float32 can't hold"):
        Standardize("x", mean=0, std=1).apply({"x": values}, Counter())
