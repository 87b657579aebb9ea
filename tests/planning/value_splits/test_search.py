"""The cuts that passes over parts of the rows find are those of a sort of all rows."""

import functools
from itertools import accumulate, pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.planning.value_splits import search
from daskshard.planning.value_splits.dealing import Dealer
from daskshard.planning.value_splits.positions import END, positions_of
from daskshard.planning.value_splits.rule import Lines

fractions = st.lists(st.integers(1, 30), min_size=1, max_size=6).map(
    lambda parts: [part / sum(parts) for part in parts]
)


def deal(lines, positions, choose, parts):
    """Each row's split, from passes that know only four new cells at a time."""
    pieces = np.array_split(np.arange(len(lines)), parts)

    def tally(probe):
        tallies = (probe.tally(lines[own], positions[own]) for own in pieces)
        return functools.reduce(search.Tally.merge, tallies)

    with mock.patch.multiple(search, _PARTS_A_PASS=4, _LEAST_PARTS=2):
        found = search.find_cuts(int(lines.max()) + 1, tally, choose)
    splits = Lines(tuple(map(tuple, found.cuts))).stretches(lines, positions)
    for line, rows in enumerate(found.rows):
        assert np.bincount(splits[lines == line], minlength=len(rows)).tolist() == rows
    return splits


@given(st.lists(st.integers(1, 200), min_size=6, max_size=80), fractions, st.integers(1, 5))
def test_groups_are_cut_where_a_sort_of_all_comes_closest(sizes, shares, parts):
    keys = np.repeat(np.arange(len(sizes)), sizes)
    positions = positions_of(keys, len(keys))
    splits = deal(np.zeros(len(keys), int), positions, Dealer(shares, None).groups, parts)

    before = np.append(0, np.cumsum(np.unique(positions, return_counts=True)[1]))
    targets = [len(keys) * share for share in accumulate(shares[:-1])]
    closest = [0, *(int(np.abs(before - target).argmin()) for target in targets), len(sizes)]
    assert (np.diff(splits[positions.argsort()]) >= 0).all()
    assert set(splits) == set(range(len(shares)))
    if all(start < stop for start, stop in pairwise(closest)):
        assert np.bincount(splits).tolist() == np.diff(before[closest]).tolist()


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), fractions, st.integers(1, 5))
def test_each_class_has_its_quota_to_one_row_and_a_row_in_training(sizes, shares, parts):
    lines = np.repeat(np.arange(len(sizes)), sizes)
    positions = positions_of(np.arange(len(lines)), 1)
    splits = deal(lines, positions, Dealer(shares, 0).rows, parts)
    for line, size in enumerate(sizes):
        counts = np.bincount(splits[lines == line], minlength=len(shares))
        assert (np.abs(counts - size * np.array(shares)) < 1).all()
        assert counts[0]


def test_what_rounding_denies_a_fold_in_one_class_it_gets_in_another():
    lines = np.repeat(np.arange(100), 3)
    splits = deal(lines, positions_of(np.arange(300)), Dealer([0.2] * 5, None).rows, 2)
    assert np.bincount(splits).tolist() == [60] * 5


def test_classes_of_few_groups_are_spread_over_all_folds():
    keys = np.repeat(np.arange(20), 7)
    splits = deal(keys // 2, positions_of(keys), Dealer([0.2] * 5, None).groups, 3)
    assert np.bincount(splits).tolist() == [28] * 5


def test_a_pass_returns_no_more_cells_for_more_keys():
    probe = search.Probe(np.zeros(1, int), np.zeros(1, np.uint64), np.full(1, END, np.uint64))
    found = probe.tally(np.zeros(10**6, int), positions_of(np.arange(10**6)))
    assert (len(found.rows), found.rows.sum()) == (2**16, 10**6)


def test_positions_never_change():
    """Stored cuts must place later rows as they placed the first."""
    texts = np.array([b"", b"p-07", b"a patient with a long name"], object)
    assert positions_of(np.array([0, -1, 2**40]), "key", 0).tolist() == [
        11269066352096185435,
        5004975467890864659,
        2078848219504966512,
    ]
    assert positions_of(texts, "key", 0).tolist() == [
        4089326888682104285,
        6916417146959162174,
        15341295179620410168,
    ]


@given(st.lists(st.binary(max_size=20), min_size=1, max_size=30))
def test_a_text_has_its_own_position_whatever_stands_beside_it(texts):
    texts = [*texts, texts[0] + b"\0"]
    together = positions_of(np.array(texts, object), 3).tolist()
    assert together == [positions_of(np.array([text], object), 3)[0] for text in texts]
    assert len(set(together)) == len(set(texts))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_an_integer_has_one_position_in_any_dtype(dtype):
    assert (positions_of(np.arange(99).astype(dtype)) == positions_of(np.arange(99))).all()


@pytest.mark.parametrize(
    "keys", [np.arange(50_000) * 1024, np.array([b"sub-%06d" % n for n in range(50_000)], object)]
)
def test_regular_keys_are_lined_up_evenly_and_anew_for_each_seed(keys):
    one, other = (positions_of(keys, seed) / END for seed in (0, 1))
    assert np.abs(np.sort(one) - np.linspace(0, 1, len(keys))).max() < 0.01
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
    assert abs(np.corrcoef(one[1:], one[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("shares", "classes", "groups"),
    [([0.7, 0.15, 0.15], 6, 10), ([0.2] * 5, 10, 7), ([0.2] * 5, 3, 6)],
)
def test_what_rounding_to_groups_denies_a_split_it_gets_in_another_class(shares, classes, groups):
    keys = np.repeat(np.arange(classes * groups), 4)
    splits = deal(keys // groups, positions_of(keys), Dealer(shares, 0).groups, 3)
    assert (np.abs(np.bincount(splits) - len(keys) * np.array(shares)) < 4).all()
    for line in range(classes):
        own = np.bincount(splits[keys // groups == line]) / 4
        assert (np.abs(own - groups * np.array(shares)) < 1).all()


@given(
    st.lists(st.lists(st.integers(1, 50), min_size=1, max_size=30), min_size=2, max_size=6),
    fractions,
)
def test_each_class_that_has_enough_groups_is_in_every_split(classes, shares):
    sizes = [size for own in classes for size in own]
    keys = np.repeat(np.arange(len(sizes)), sizes)
    lines = np.repeat(np.arange(len(classes)), list(map(sum, classes)))
    splits = deal(lines, positions_of(keys), Dealer(shares, 0).groups, 2)
    assert len(set(zip(keys, splits, strict=True))) == len(sizes)
    for line, own in enumerate(classes):
        assert len(own) < len(shares) or len(set(splits[lines == line])) == len(shares)
        assert 0 in splits[lines == line]


def test_a_class_of_fewer_groups_than_folds_has_each_in_another():
    groups = np.repeat([0, 1, 2], [9, 7, 4])
    keys = np.repeat(np.arange(20), np.arange(20) * 7 % 11 + 1)
    splits = deal(groups[keys], positions_of(keys), Dealer([0.2] * 5, None).groups, 2)
    assert len(set(splits[groups[keys] == 2])) == 4
