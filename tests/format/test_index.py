"""An index is written and read as Python's own integers would be."""

from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.format.index import index_text, parse_index
from daskshard.format.manifest import Shard

SHARD = Shard("a.tfrecord", rows=2, records=2, bytes=50)


def assert_round_trip(sizes):
    offsets = list(accumulate(sizes, initial=0))
    text = b"".join(b"%d %d\n" % line for line in zip(offsets, sizes, strict=False))
    assert index_text(np.array(sizes)) == text
    shard = Shard("a.tfrecord", rows=len(sizes), records=len(sizes), bytes=offsets[-1])
    assert parse_index(text, shard).tolist() == offsets


@given(st.lists(st.integers(2, 14).flatmap(lambda n: st.integers(16, 10**n)), min_size=1))
def test_numbers_of_any_length_are_kept(sizes):
    assert_round_trip(sizes[:50])


@pytest.mark.parametrize("largest", [200, 200_000])
def test_an_index_of_many_blocks_is_kept(largest):
    assert_round_trip(np.random.default_rng(0).integers(16, largest, 50_000).tolist())


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"0 50\n",
        b"0 20\n21 30\n",
        b"1 19\n20 30\n",
        b"0 20\n20 31\n",
        b"0 5\n5 45\n",
        b"0 60\n60 -10\n",
        b"0 20\n20 " + b"9" * 20,
        b"0 20\n20 " + b"9" * 20 + b"\n",
        b"0 20\n20 %d\n" % (2**32 + 30),
        b"0 20\n20\n",
        b"0,20\n20,30\n",
        b"0 20\n20 30\n50 20\n",
    ],
)
def test_an_index_that_does_not_fill_its_shard_is_refused(text):
    assert parse_index(text, SHARD) is None
