import numpy as np
import pytest

from daskshard.format.index import index_text

POWERS = [10**n + step for n in range(1, 15) for step in (-1, 0, 1)]


@pytest.mark.parametrize("sizes", [[], [16], POWERS, [10_000] * 40_000, [*range(16, 20_016)]])
def test_an_index_has_the_digits_that_python_writes(sizes):
    offsets = np.cumsum([0, *sizes]).tolist()
    expected = "".join(f"{offset} {size}\n" for offset, size in zip(offsets, sizes, strict=False))
    assert index_text(np.array(sizes, np.int64)) == expected.encode()
