import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard.loading import orders
from tests.datasets import FORMS, assert_rows_are_whole, numbered, write_dataset
from tests.support import environment


def row_lists(batches):
    return [batch["row"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in row_lists(batches) for row in batch]


@given(
    rows=st.integers(1, 40),
    planned=st.integers(1, 12),
    size=st.none() | st.integers(1, 45),
    ranks=st.integers(1, 4),
    epoch=st.integers(0, 1000),
    form=st.sampled_from(FORMS),
    shuffle=st.booleans(),
    drop=st.booleans(),
)
def test_ranks_share_every_row_once_in_as_many_batches(
    tmp_path_factory, rows, planned, size, ranks, epoch, form, shuffle, drop
):
    folder = tmp_path_factory.mktemp("rows")
    write_dataset(folder, numbered(rows), planned, layout=form[0], compression=form[1])
    options = {"batch_size": size, "shuffle": shuffle, "world_size": ranks, "drop_remainder": drop}
    size = size or planned
    least_rows = size * ranks if drop else ranks
    one_would_be_empty = not drop and size == 1 and rows % ranks
    if rows < least_rows or one_would_be_empty:
        for rank in range(ranks):
            with pytest.raises(daskshard.UsageError, match=f"These {rows} rows"):
                daskshard.load(folder, rank=rank, **options)
        return
    left_out = rows % (size * ranks) if drop else 0
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", daskshard.DaskshardWarning)
        loaders = [daskshard.load(folder, rank=rank, **options) for rank in range(ranks)]
    told = sum(f"leaves {left_out} of {rows} rows out" in str(warning.message) for warning in said)
    assert told == (ranks if left_out else 0)
    assert {len(loader) for loader in loaders} == {-(-(rows - left_out) // (size * ranks))}
    batches = [batch for loader in loaders for batch in loader.iterate(epoch=epoch)]
    for batch in batches:
        assert_rows_are_whole(batch)
        assert (size if drop else 1) <= len(batch["row"]) <= size
    seen = flat(batches)
    assert len(seen) == len(set(seen)) == rows - left_out
    assert shuffle or seen == list(range(rows - left_out))


@pytest.fixture(params=["batches", "rows"])
def folder(request, tmp_path):
    return write_dataset(tmp_path, numbered(103), 10, layout=request.param)


def test_each_seed_and_epoch_has_an_order_of_its_own(folder):
    def order(seed, epoch):
        return tuple(flat(daskshard.load(folder, shuffle=True, seed=seed).iterate(epoch=epoch)))

    assert order(1, 2) == order(1, 2)
    assert len({order(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9


def test_shuffling_moves_whole_records_and_the_rows_within_them(tmp_path):
    batches = row_lists(daskshard.load(write_dataset(tmp_path, numbered(103), 10), shuffle=True))
    planned = [list(range(start, min(start + 10, 103))) for start in range(0, 103, 10)]
    assert sorted(map(sorted, batches)) == planned != list(map(sorted, batches))
    assert len({tuple(row % 10 for row in batch) for batch in batches}) == 11


@pytest.mark.parametrize("longest", [2**20, 10])
def test_single_rows_are_shuffled_across_shards(tmp_path, monkeypatch, longest):
    monkeypatch.setattr(orders, "_LONGEST_IN_MEMORY", longest)
    write_dataset(tmp_path, numbered(400), 20, layout="rows")
    batches = row_lists(daskshard.load(tmp_path, shuffle=True))
    assert sorted(row for batch in batches for row in batch) == list(range(400))
    assert min(len({row // 40 for row in batch}) for batch in batches) >= 5


def test_indexing_iterating_and_going_on_give_the_same_batches(folder):
    loader = daskshard.load(folder, batch_size=7, shuffle=True)
    loader.set_epoch(3)
    expected = row_lists(loader.batch(index, 3) for index in range(15))
    assert row_lists(loader) == row_lists(loader) == expected
    assert row_lists(loader[index] for index in range(len(loader))) == expected
    assert row_lists(loader[np.int64(i)] for i in (0, 9, 2, 3, -1)) == [
        expected[i] for i in (0, 9, 2, 3, -1)
    ]
    assert (
        row_lists(daskshard.load(folder, batch_size=7, shuffle=True).iterate(6, 3)) == expected[6:]
    )
    assert not list(loader.iterate(15))
    with pytest.raises(IndexError, match="has 15"):
        loader[15]


def test_a_new_epoch_never_gets_batches_that_were_prefetched_for_the_old(folder):
    loader = daskshard.load(folder, shuffle=True)
    loader[0]
    loader.set_epoch(1)
    assert (
        row_lists([loader[1]]) == row_lists([loader.batch(1, 1)]) != row_lists([loader.batch(1, 0)])
    )


def test_another_process_gets_the_same_batches_and_imports_no_dask(folder):
    program = """
import sys, daskshard
def noise(batch, rng):
    return {"row": batch["row"] + rng.random()}
loader = daskshard.load(sys.argv[1], batch_size=9, shuffle=True, seed=5, transforms=[noise])
print([batch["row"].tolist() for batch in loader.iterate(epoch=2)])
daskshard.verify(sys.argv[1])
assert not {"dask", "distributed", "daskshard.engine", "tensorflow", "pandas"} & set(sys.modules)
"""
    command = [sys.executable, "-c", program, folder]
    printed = subprocess.check_output(command, env=environment(PYTHONHASHSEED="7"), text=True)
    noise = [lambda batch, rng: {"row": batch["row"] + rng.random()}]
    loader = daskshard.load(folder, batch_size=9, shuffle=True, seed=5, transforms=noise)
    assert printed.strip() == str(row_lists(loader.iterate(epoch=2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"batch_size": True}, "batch_size must be a whole number"),
        ({"batch_size": np.array([4, 8])}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"rank": 2, "world_size": 2}, "rank must be a whole number from 0 to 1"),
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"transforms": ["noise"]}, "must be a function"),
        ({"transforms": None}, "must be a function of a batch, not None"),
        ({"sampler": "days"}, "daskshard.samplers"),
        ({"sampler": daskshard.samplers.ByGroup()}, "no groups"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, options, message):
    with pytest.raises(daskshard.UsageError, match=message):
        daskshard.load(write_dataset(tmp_path, numbered(5)), **options)
