import functools
from dataclasses import dataclass
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from daskshard.engine.merging import Branches


@dataclass
class Bracketed:
    """A summary that shows the order of its merges."""

    text: str

    def merge(self, other):
        return Bracketed(f"({self.text} {other.text})")


def in_eights(summaries):
    while len(summaries) > 1:
        eights = (summaries[start : start + 8] for start in range(0, len(summaries), 8))
        summaries = [functools.reduce(lambda one, other: one.merge(other), own) for own in eights]
    return summaries[0]


@given(count=st.integers(1, 700), cuts=st.sets(st.integers(1, 699), max_size=40))
def test_pieces_merge_in_one_tree_however_they_are_grouped(count, cuts):
    leaves = [Bracketed(str(number)) for number in range(count)]
    edges = sorted({0, count, *(cut for cut in cuts if cut < count)})
    tasks = [Branches.of(leaves[start:stop], start, count) for start, stop in pairwise(edges)]
    assert in_eights(tasks).root == in_eights(leaves)


def test_a_whole_branch_is_held_as_one_summary():
    assert Branches.of([1] * 64, 128, 1000).summaries == [64]
    assert Branches.of([1] * 13, 6, 1000).summaries == [1, 1, 8, 3]
