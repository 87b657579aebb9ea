"""Rows of one size take shorter ways, to the same bytes."""

import numpy as np
import pytest

from daskshard.format import spans
from daskshard.format.protobuf_rows import Messages


@pytest.mark.parametrize("rows", [1, 1500])
@pytest.mark.parametrize("size", [0, 1, 7, 2000])
def test_parts_of_one_size_are_joined_and_found_again(rows, size):
    content = np.random.default_rng(0).integers(0, 3, 5 + rows * size, np.uint8)
    own = Messages.cut(content, 5 + np.arange(rows + 1) * size)
    data, offsets = (Messages.shared(b"ab") + own + own + Messages.shared(b"\0")).joined()
    expected = [b"ab" + row.tobytes() * 2 + b"\0" for row in content[5:].reshape(rows, size)]
    assert data.tobytes() == b"".join(expected)
    found = spans.each(data, offsets[:-1] + 1, np.diff(offsets) - 1)
    assert list(map(bytes, found)) == [row[1:] for row in expected]
