"""`fraction` is one fair sample of an exact size, whatever else is asked for."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard import UsageError, samplers
from daskshard.core.cuts import fill
from daskshard.loading import fractions
from daskshard.loading.fractions import Sample
from tests.datasets import FORMS, assert_rows_are_whole, numbered, write_dataset, write_splits
from tests.loading.test_orders import flat, row_lists
from tests.loading.test_windows import write_series
from tests.loading.watching import watch_records


@given(total=st.integers(1, 300), share=st.floats(0, 1), key=st.integers(0, 2**63 - 1))
def test_one_more_row_keeps_all_the_others(total, share, key):
    count = max(1, int(share * (total - 1)))
    sample, larger = Sample(total, count, key), Sample(total, min(count + 1, total), key)
    rows = sample.rows(np.arange(count))
    assert rows.tolist() == sorted(set(rows.tolist()) & set(range(total)))
    assert set(rows) <= set(larger.rows(np.arange(larger.count)))
    places = np.arange(total + 1)
    assert np.array_equal(sample.before(places), rows.searchsorted(places))


def test_the_rows_do_not_depend_on_how_many_halvings_are_kept(monkeypatch):
    sample, numbers = Sample(100_003, 40_000, 7), np.arange(40_000)
    rows = sample.rows(numbers)
    monkeypatch.setattr(fractions, "_KEPT_HALVINGS", 2)
    fractions._first_halvings.cache_clear()
    assert np.array_equal(sample.rows(numbers), rows)
    assert np.array_equal(sample.before(rows), numbers)


@pytest.mark.parametrize(("total", "count"), [(7, 1), (11, 4), (23, 20)])
def test_every_row_is_as_likely_as_any_other(total, count):
    keys, chance = np.random.default_rng(0).integers(2**63, size=1500).tolist(), count / total
    drawn = np.concatenate([Sample(total, count, key).rows(np.arange(count)) for key in keys])
    deviation = np.sqrt(len(keys) * chance * (1 - chance))
    assert np.abs(np.bincount(drawn, minlength=total) - len(keys) * chance).max() < 4 * deviation


@pytest.mark.parametrize("record", [100, 20_480])
def test_sorted_and_alternating_classes_each_get_their_share(tmp_path, record):
    write_dataset(tmp_path, {"row": np.arange(20_480)}, record, 100)
    rows = np.array(flat(daskshard.load(tmp_path, fraction=0.1)))
    assert len(rows) == 2048
    assert np.abs(np.bincount(rows // 1000)[:20] - 100).max() <= 3
    for period in (2, 5, 10, 16):
        expected = len(rows) / period
        assert np.abs(np.bincount(rows % period) - expected).max() < 4 * np.sqrt(expected)
    other = flat(daskshard.load(tmp_path, fraction=0.1, seed=1))
    assert 140 < len(np.intersect1d(rows, other)) < 280


def test_a_sample_of_very_many_rows_takes_little_memory():
    sample, numbers = Sample(2**45 + 3, 2**42, 1), np.arange(2**42 - 500, 2**42)
    tracemalloc.start()
    rows = sample.rows(numbers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(sample.before(rows), numbers)
    assert np.abs(rows - numbers * 8).max() < 200
    assert peak < 32 * 2**20


@pytest.mark.slow
@given(
    sizes=st.tuples(st.integers(10, 40), st.integers(10, 40)),
    planned=st.integers(2, 12),
    percent=st.integers(20, 99),
    size=st.none() | st.integers(2, 20),
    ranks=st.integers(1, 4),
    form=st.sampled_from(FORMS),
    shuffle=st.booleans(),
    seed=st.integers(0, 9),
)
def test_all_epochs_and_world_sizes_have_the_same_rows(
    tmp_path_factory, sizes, planned, percent, size, ranks, form, shuffle, seed
):
    splits = {name: fill(rows, planned) for name, rows in zip("ab", sizes, strict=True)}
    folder = tmp_path_factory.mktemp("rows")
    formats = {"layout": form[0], "compression": form[1]}
    write_splits(folder, numbered(sum(sizes)), splits, dict.fromkeys("ab", planned), **formats)

    def load(fraction=percent / 100, **options):
        return daskshard.load(folder, ["a", "b"], fraction=fraction, seed=seed, **options)

    expected = flat(load())
    assert expected == sorted(set(expected))
    assert abs(len(expected) - sum(sizes) * percent / 100) < 0.5001
    assert set(flat(load(percent / 200))) <= set(expected)
    options = {"batch_size": size, "shuffle": shuffle, "world_size": ranks}
    loaders = [load(rank=rank, **options) for rank in range(ranks)]
    steps = -(-len(expected) // ((size or planned) * ranks))
    assert {(loader.rows, len(loader)) for loader in loaders} == {(len(expected), steps)}
    for epoch in range(2):
        batches = [batch for loader in loaders for batch in loader.iterate(epoch=epoch)]
        for batch in batches:
            assert_rows_are_whole(batch)
        assert (sorted(flat(batches)) if shuffle else flat(batches)) == expected


def test_all_of_the_rows_are_the_batches_without_a_fraction(tmp_path):
    write_splits(tmp_path, numbered(20), {"a": fill(9, 4), "b": fill(11, 4)})
    whole, one = (daskshard.load(tmp_path, ["a", "b"], shuffle=True, fraction=f) for f in (None, 1))
    assert row_lists(one) == row_lists(whole)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("record", [50, 5000])
def test_an_epoch_reads_each_record_once(tmp_path, monkeypatch, shuffle, record):
    write_dataset(tmp_path, numbered(5000), record, 10)
    read = watch_records(monkeypatch)
    assert len(flat(daskshard.load(tmp_path, fraction=0.1, batch_size=64, shuffle=shuffle))) == 500
    assert sorted(read) == list(range(5000 // record))


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_samplers_keep_to_the_same_rows(tmp_path, layout):
    row = np.arange(120)
    columns = {"row": row, "day": row // 10 % 3, "w": row % 2}
    write_dataset(tmp_path, columns, 10, group_by="day", layout=layout)

    def load(**options):
        return daskshard.load(tmp_path, fraction=0.25, **options)

    sample = set(flat(load(shuffle=True)))
    for grouped in load(), load(sampler=samplers.ByGroup(), shuffle=True):
        assert sorted(flat(grouped)) == sorted(sample)
        assert all(len(set(batch["day"])) == 1 for batch in grouped)
    drawn = load(sampler=samplers.RandomGroups(2, 100, must_include=[-1]))
    assert (set(flat(drawn)), drawn.rows) == (sample, 30)
    assert all(len(set(batch["day"])) == 2 and 2 in batch["day"] for batch in drawn)
    assert set(flat(load(sampler=samplers.Weighted("w", 100)))) == {r for r in sample if r % 2}
    assert len(load(sampler=samplers.Weighted("w"))) == 3


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_it_takes_a_share_of_the_windows(tmp_path, layout):
    write_series(tmp_path, numbered(102), layout=layout)

    def windows(**options):
        loader = daskshard.load(tmp_path, sampler=samplers.Windows(3), **options)
        assert loader.rows == round(100 * options["fraction"])
        return flat(loader)

    tenth = windows(fraction=0.1)
    assert [[start, start + 1, start + 2] for start, *_ in tenth] == tenth
    assert sorted(windows(fraction=0.1, shuffle=True)) == tenth
    assert len(tenth) == 10
    assert all(window in windows(fraction=0.2) for window in tenth)


def test_a_sampler_that_is_left_with_nothing_says_so(tmp_path):
    row = np.arange(100)
    write_dataset(tmp_path / "plain", {"row": row})
    left_out = min(set(row) - set(flat(daskshard.load(tmp_path / "plain", fraction=0.1))))
    folder = write_dataset(tmp_path / "rare", {"rare": (row == left_out) * 1}, group_by="rare")
    with pytest.raises(UsageError, match=r"0 in every row that fraction=0\.1 takes"):
        daskshard.load(folder, fraction=0.1, sampler=samplers.Weighted("rare"))
    with pytest.raises(UsageError, match=r"names 1, of which fraction=0\.1 takes no row"):
        daskshard.load(folder, fraction=0.1, sampler=samplers.RandomGroups(1, 1, must_include=[-1]))
    assert sum(len(batch["rare"]) for batch in daskshard.load(folder, fraction=0.1)) == 10


@pytest.mark.parametrize("fraction", [0, -0.1, 10, float("nan"), "0.1", True, 0.01])
def test_wrong_fractions_are_refused(tmp_path, fraction):
    message = "of these 8 rows is less than one" if fraction == 0.01 else "above 0 and at most 1"
    with pytest.raises(UsageError, match=message):
        daskshard.load(write_dataset(tmp_path, numbered(8)), fraction=fraction)
