import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.core.cuts import Cuts, apportion, best_batch_size, even, fill, top_up
from daskshard.format.generator.writing import batch_metadata
from daskshard.planning.shards import SHARD_BYTES, cut_shards

ROWS, SIZES = st.integers(1, 400), st.integers(1, 60)


def sizes_of(cuts):
    return [stop - start for start, stop in cuts]


@given(ROWS, SIZES, st.sampled_from([0, 0.5, 0.75, 1]))
def test_batches_fill_and_a_short_tail_evens_out(rows, size, tolerance):
    expected = [len(part) for part in np.split(np.arange(rows), range(size, rows, size))]
    if len(expected) > 1 and expected[-1] < tolerance * size:
        expected[-2:] = map(len, np.array_split(np.arange(sum(expected[-2:])), 2))
    assert sizes_of(fill(rows, size, tolerance)) == expected


@given(ROWS, SIZES)
def test_the_best_batch_size_is_the_one_that_trying_all_finds(rows, target):
    sizes = range(target - target // 2, target + target // 2 + 1)
    best = min(sizes, key=lambda size: (rows % size, abs(size - target)))
    assert best_batch_size(rows, target) == (best, rows % best)


@given(ROWS, SIZES)
def test_even_parts_are_numpys(rows, parts):
    expected = [len(part) for part in np.array_split(np.arange(rows), parts) if len(part)]
    assert sizes_of(even(rows, parts)) == expected


@given(st.lists(st.integers(1, 4), min_size=1, max_size=20), st.data())
def test_runs_answer_as_a_list_of_sizes_would(sizes, data):
    cuts = Cuts.of((1, size) for size in sizes)
    first, stop = sorted(data.draw(st.tuples(*[st.integers(0, len(sizes))] * 2)))
    assert (len(cuts), cuts.rows, cuts.start(stop)) == (len(sizes), sum(sizes), sum(sizes[:stop]))
    assert sizes_of(cuts.between(first, stop)) == sizes[first:stop]
    owners = np.repeat(range(len(sizes)), sizes).tolist()
    assert list(map(cuts.part_at, range(cuts.rows))) == owners


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8).filter(any), SIZES)
def test_segments_name_every_row_of_every_file_once(counts, size):
    batches = fill(sum(counts), size, 0.75)
    described = batch_metadata(size, batches, np.cumsum([0, *counts]))
    named = [
        [
            (s["file_idx"], row)
            for s in b["segments"]
            for row in range(s["row_start"], s["row_end"] + 1)
        ]
        for b in described
    ]
    rows = [(file, row) for file, count in enumerate(counts) for row in range(count)]
    assert named == [rows[start:stop] for start, stop in batches]
    assert [b["actual_batch_size"] for b in described] == sizes_of(batches)


@given(st.integers(0, 10**12), st.lists(st.integers(1, 99), min_size=1, max_size=5))
def test_shares_are_whole_and_within_a_row_of_their_fraction(rows, weights):
    shares = apportion(rows, [weight / sum(weights) for weight in weights])
    assert sum(shares) == rows
    assert all(
        abs(s * sum(weights) - rows * w) < sum(weights)
        for s, w in zip(shares, weights, strict=True)
    )


@given(ROWS, SIZES, st.none() | st.integers(1, 9), st.booleans(), st.integers(0, 99))
def test_shards_hold_every_record_once_and_none_is_empty(rows, size, per_shard, evenly, seed):
    records = fill(rows, size, 0.75)
    nbytes = np.random.default_rng(seed).integers(0, SHARD_BYTES // 8, rows)
    shards = cut_shards(records, per_shard, evenly, np.ones(rows, int), nbytes)
    assert [n for shard in shards for n in sizes_of(shard)] == sizes_of(records)
    assert all(1 <= len(shard) <= (per_shard or rows) for shard in shards)
    if per_shard:
        assert len(shards) == -(-len(records) // per_shard)


def test_rows_of_unequal_size_give_shards_of_equal_size():
    nbytes = np.linspace(1e4, 2e6, 1000).astype(int)
    shards = cut_shards(Cuts(((1000, 1),)), None, True, np.ones(1000, int), nbytes)
    sums = np.add.reduceat(nbytes, np.cumsum([0] + [shard.rows for shard in shards[:-1]]))
    assert sums == pytest.approx(sums.mean(), abs=int(nbytes.max()))


def test_a_plan_for_ten_billion_rows_is_a_few_numbers():
    assert fill(10**10 + 1, 256, 0.75).runs == ((39_062_499, 256), (1, 129), (1, 128))


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.lists(st.integers(0, 40)))
def test_shares_that_are_topped_up_stay_near_their_quotas(weights, arrivals):
    fractions, counts = np.array(weights) / sum(weights), np.zeros(len(weights), int)
    for rows in arrivals:
        shares = top_up(counts.tolist(), rows, fractions.tolist())
        assert (sum(shares), min(shares) >= 0) == (rows, True)
        counts += shares
        assert np.abs(counts - fractions * counts.sum()).max() < 1.5
