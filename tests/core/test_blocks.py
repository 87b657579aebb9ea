import tracemalloc

import numpy as np
import pytest

from daskshard.core.batch import Masked, Ragged, take
from daskshard.core.blocks import join_channels, repeated


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((0,), 3), ((9001,), 1), ((9001,), 70), ((700, 3, 5), 4), ((2, 5000), 2)],
)
@pytest.mark.parametrize("dtypes", [["f4"], ["i1", "u1", "f2"], ["?", "i8", "c8"], ["u8", "i8"]])
def test_channels_are_joined_as_numpy_joins_them(shape, channels, dtypes):
    values = np.random.default_rng(0).integers(0, 100, (*shape, channels))
    parts = [values.astype(dtypes[n % len(dtypes)])[..., n : n + 1] for n in range(channels)]
    joined, expected = join_channels(parts), np.concatenate(parts, axis=-1)
    assert joined.dtype == expected.dtype
    np.testing.assert_array_equal(joined, expected)


def test_large_rows_are_not_copied_on_the_way():
    parts = list(np.ones((3, 2, 1000, 1000, 1), np.float32))
    tracemalloc.start()
    joined = join_channels(parts)
    spread = repeated(np.arange(3.0), joined[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spread[0, -1, -1].tolist() == [0, 1, 2]
    assert peak < 1.25 * joined.nbytes


def test_many_rows_are_taken_as_indexing_takes_them():
    rng, values = np.random.default_rng(0), np.arange(30_000).reshape(-1, 3)
    batch = {"rows": values, "view": values[:, 1], "text": values[:, 0].astype("S").astype(object)}
    masked = Masked(Ragged.from_dense(values), values[:, 0] % 2 == 0)
    for rows in rng.integers(-10_000, 10_000, 7000), rng.random(10_000) < 0.3:
        taken = take(batch | {"masked": masked}, rows)
        for name, column in batch.items():
            np.testing.assert_array_equal(taken[name], column[rows])
        np.testing.assert_array_equal(taken["masked"].data.values, values[rows].ravel())
        np.testing.assert_array_equal(taken["masked"].null_rows, masked.null_rows[rows])
    for wrong in np.arange(10_001), np.arange(9999) > 0:
        with pytest.raises(IndexError):
            take(batch, wrong)
