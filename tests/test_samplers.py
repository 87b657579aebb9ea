import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard.samplers import ByGroup, RandomGroups, Sampler
from tests.datasets import assert_rows_are_whole, numbered, write_dataset
from tests.loading.programs import rows_and_peak_bytes

DAYS = np.repeat([0, 1, 2, 5, 6], [9, 1, 30, 12, 8])


def grouped(folder, days=DAYS, width=3, **options):
    columns = numbered(len(days), width) | {"day": np.asarray(days, np.int32)}
    return write_dataset(folder, columns, group_by="day", **options)


@pytest.fixture(params=["batches", "rows"])
def folder(request, tmp_path):
    return grouped(tmp_path, layout=request.param)


def test_unshuffled_batches_follow_the_groups_and_never_mix_them(folder):
    batches = list(daskshard.load(folder, batch_size=8))
    assert [len(batch["row"]) for batch in batches] == [8, 1, 1, 8, 8, 8, 6, 8, 4, 8]
    assert np.concatenate([batch["row"] for batch in batches]).tolist() == list(range(60))


@pytest.mark.filterwarnings("ignore:drop_remainder")
@given(
    days=st.lists(st.integers(-1, 3), min_size=1, max_size=30),
    size=st.integers(1, 9),
    ranks=st.integers(1, 4),
    shuffle=st.booleans(),
    drop=st.booleans(),
)
def test_by_group_gives_every_row_once(tmp_path_factory, days, size, ranks, shuffle, drop):
    folder = grouped(tmp_path_factory.mktemp("days"), days)
    options = {"batch_size": size, "shuffle": shuffle, "drop_remainder": drop, "world_size": ranks}
    counts = Counter(days).values()
    if drop:
        each = sum(rows // size for rows in counts) // ranks
    else:
        each = -(-sum(-(-rows // size) for rows in counts) // ranks)
    if not 0 < each * ranks <= len(days):
        with pytest.raises(daskshard.UsageError, match="These"):
            daskshard.load(folder, sampler=ByGroup(), **options)
        return
    loaders = [daskshard.load(folder, sampler=ByGroup(), rank=r, **options) for r in range(ranks)]
    assert {len(loader) for loader in loaders} == {each}
    seen = []
    for batch in (batch for loader in loaders for batch in loader):
        assert_rows_are_whole(batch)
        assert len(set(batch["day"])) == 1
        assert (size if drop else 1) <= len(batch["row"]) <= size
        seen += batch["row"].tolist()
    assert len(seen) == len(set(seen)) == (each * ranks * size if drop else len(days))


def test_by_group_deals_the_rows_anew_in_each_shuffled_epoch(folder):
    loader = daskshard.load(folder, sampler=ByGroup(), shuffle=True)
    one, other = ({frozenset(b["row"]) for b in loader.iterate(epoch=epoch)} for epoch in (0, 1))
    assert one != other


def test_drawn_batches_are_full_and_hold_the_groups_that_were_asked_for(folder):
    sampler = RandomGroups(3, 120, must_include=[-2])
    batches = list(daskshard.load(folder, batch_size=11, sampler=sampler))
    assert len(batches) == 120
    for batch in batches:
        assert_rows_are_whole(batch)
        assert np.array_equal(batch["day"], DAYS[batch["row"]])
        assert sorted(Counter(batch["day"]).values()) == [3, 4, 4]
    times = Counter(day for batch in batches for day in set(batch["day"].tolist()))
    assert times.pop(5) == 120
    assert all(40 < times[day] < 80 for day in (0, 1, 2, 6))
    assert {row for batch in batches for row in batch["row"]} == set(range(60))


def test_draws_repeat_for_a_seed_and_differ_by_seed_epoch_and_rank(folder):
    def draws(seed, epoch, rank):
        options = {"sampler": RandomGroups(2, 4), "seed": seed, "rank": rank, "world_size": 2}
        loader = pickle.loads(pickle.dumps(daskshard.load(folder, **options)))
        return tuple(row for batch in loader.iterate(epoch=epoch) for row in batch["row"])

    assert draws(0, 1, 1) == draws(0, 1, 1)
    assert len({draws(*key) for key in np.ndindex(2, 2, 2)}) == 8


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_drawing_needs_memory_for_a_few_batches_only(tmp_path, layout):
    grouped(tmp_path, np.arange(600) // 100, width=10_000, layout=layout, shard_batches=30)
    rows, peak = rows_and_peak_bytes(tmp_path, "sampler=daskshard.samplers.RandomGroups(2, 50)")
    batch_bytes = 4 * 40_000
    assert rows == 200
    assert peak < 30 * batch_bytes


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (RandomGroups(6, 1), r"groups in this split \(5\)"),
        (RandomGroups(5, 1), r"batch size \(4\)"),
        (RandomGroups(1, 1, must_include=[0, 1]), r"groups in must_include \(2\)"),
        (RandomGroups(2, 1, must_include=[3, -6]), "names -6, 3, but .* are 0, 1, 2, 5, 6"),
    ],
)
def test_a_draw_that_cannot_be_made_is_refused(tmp_path, sampler, message):
    with pytest.raises(daskshard.UsageError, match=message):
        daskshard.load(grouped(tmp_path), sampler=sampler)


def test_load_takes_any_sampler_even_for_a_dataset_without_groups(tmp_path):
    class Backwards:
        left_out = 0

        def __init__(self, rows):
            self.numbers = np.arange(rows)[::-1]

        def __len__(self):
            return 2

        def rows(self, index, epoch):
            return self.numbers[index::2]

    class Own(Sampler):
        def _order(self, dataset, split, request):
            return Backwards(dataset.splits[split].rows)

    loader = daskshard.load(write_dataset(tmp_path, numbered(5)), sampler=Own())
    assert [batch["row"].tolist() for batch in loader] == [[4, 2, 0], [3, 1]]
