import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.planning.stints import cut_stints, shard_stints, stint_count


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=50), st.integers(1, 60))
def test_stints_take_each_thing_once_in_order_and_share_the_work(sizes, count):
    stints = cut_stints(sizes, count)
    assert [number for own in stints for number in own] == [*range(len(sizes))]
    assert all(stints)
    assert len(stints) <= count
    loads = [sum(sizes[number] for number in own) for own in stints]
    assert max(loads) <= (sum(sizes) + 2**18 * len(sizes)) / count + max(sizes)


@pytest.mark.parametrize(
    ("pieces", "threads", "tasks"),
    [(100, 2, 100), (1000, 2, 64), (1000, 1000, 1000), (30_000, 100, 200), (300_000, 100, 1200)],
)
def test_tasks_follow_the_cluster_and_the_input(pieces, threads, tasks):
    assert stint_count(pieces, pieces * 2**25, threads) == tasks


def test_a_few_large_reads_are_not_made_again_by_many_stints():
    cuts = np.arange(1001) * 100
    assert len(shard_stints(cuts, cuts, 10**9, 2)) == 64
    assert len(shard_stints(cuts, np.arange(41) * 2500, 10**9, 2)) == 10
    assert shard_stints(cuts, np.array([0, 50_000, 100_000]), 10**9, 2) is None
