"""With `global_batch_size`, a step is the same on any number of ranks."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import daskshard
from daskshard import DaskshardWarning, UsageError, samplers, transforms
from daskshard.core.batch import Ragged, offsets_of
from daskshard.core.cuts import fill
from tests.datasets import FORMS, assert_rows_are_whole, numbered, write_dataset, write_splits
from tests.loading.test_orders import flat, row_lists
from tests.loading.test_windows import write_series


def ranks_of(count, *args, **options):
    return [daskshard.load(*args, rank=rank, world_size=count, **options) for rank in range(count)]


def steps_of(loaders, epoch=0):
    """Return each step's rows: those of the ranks, end to end."""
    return list(map(flat, zip(*(loader.iterate(epoch=epoch) for loader in loaders), strict=True)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:drop_remainder leaves")
@given(
    sizes=st.tuples(st.integers(12, 40), st.integers(12, 40)),
    planned=st.integers(1, 12),
    size=st.integers(1, 12),
    form=st.sampled_from(FORMS),
    shuffle=st.booleans(),
    drop=st.booleans(),
    fraction=st.sampled_from([None, 0.5]),
    data=st.data(),
)
def test_a_step_has_the_same_rows_on_any_ranks(
    tmp_path_factory, sizes, planned, size, form, shuffle, drop, fraction, data
):
    splits = {name: fill(rows, planned) for name, rows in zip("ab", sizes, strict=True)}
    folder = tmp_path_factory.mktemp("rows")
    write_splits(folder, numbered(sum(sizes)), splits, layout=form[0], compression=form[1])
    options = {"split": ["a", "b"], "shuffle": shuffle, "drop_remainder": drop}
    options["fraction"] = fraction
    count = data.draw(st.integers(1, size if drop else (size + 1) // 2))
    loaders = ranks_of(count, folder, global_batch_size=size, **options)
    steps = steps_of(loaders, epoch=3)
    assert steps == steps_of(ranks_of(1, folder, global_batch_size=size, **options), epoch=3)

    plain = row_lists(daskshard.load(folder, batch_size=size, **options).iterate(epoch=3))
    assert {len(loader) for loader in loaders} == {len(plain)}
    assert list(itertools.chain(*steps)) == list(itertools.chain(*plain))
    assert steps == plain or (2 * len(plain[-1]) < size and steps[:-2] == plain[:-2])
    for rank, loader in enumerate(loaders):
        assert loader.batch_size == len(np.array_split(range(size), count)[rank])
        for batch, step in zip(loader.iterate(epoch=3), steps, strict=True):
            assert_rows_are_whole(batch)
            assert batch["row"].tolist() == np.array_split(step, count)[rank].tolist() != []


@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize("stop", range(6))
def test_a_run_that_stops_on_2_ranks_and_goes_on_with_4_sees_each_row_once(tmp_path, layout, stop):
    write_dataset(tmp_path, numbered(41), 7, layout=layout)  # one row is left for the last step
    options = {"global_batch_size": 10, "shuffle": True}
    before = [itertools.islice(rank, stop) for rank in ranks_of(2, tmp_path, **options)]
    after = [rank.iterate(start=stop) for rank in ranks_of(4, tmp_path, **options)]
    assert sorted(flat(itertools.chain(*before, *after))) == list(range(41))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("fraction", [None, 0.6])
@pytest.mark.parametrize(
    "sampler",
    [
        None,
        samplers.ByGroup(),
        samplers.RandomGroups(2, 5),
        samplers.Weighted("row"),
        samplers.Windows(3),
    ],
)
def test_so_it_is_with_every_sampler(tmp_path, sampler, fraction, shuffle):
    columns = numbered(63) | {"day": np.arange(63) // 21}
    write_series(tmp_path, columns, group_by="day", layout="rows")
    options = {"sampler": sampler, "shuffle": shuffle, "fraction": fraction}
    plain = daskshard.load(tmp_path, batch_size=10, **options)
    one, *others = (
        steps_of(ranks_of(count, tmp_path, global_batch_size=10, **options)) for count in (1, 3, 4)
    )
    assert others == [one, one]
    assert len(one) == len(plain)
    assert sorted(itertools.chain(*one)) == sorted(flat(plain))


def test_a_step_that_would_leave_a_rank_empty_is_refused_on_every_rank(tmp_path):
    folder = write_dataset(tmp_path / "rows", numbered(41))
    for rank in range(4):
        with pytest.raises(UsageError, match=r"2 of its 41 rows.*world_size of at most 2"):
            daskshard.load(folder, global_batch_size=4, rank=rank, world_size=4)
    with pytest.warns(DaskshardWarning, match="leaves 1 of 41 rows out"):
        assert len(daskshard.load(folder, global_batch_size=4, world_size=4, drop_remainder=True))
    folder = write_dataset(tmp_path / "days", {"day": np.arange(9) // 8}, group_by="day")
    with pytest.raises(UsageError, match="last step of group 1 has 1 of its 1 rows"):
        daskshard.load(folder, global_batch_size=4, world_size=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"global_batch_size": 4, "batch_size": 4}, "but not both"),
        ({"global_batch_size": 2, "world_size": 3}, "can't give each of 3 ranks a row"),
        ({"global_batch_size": 0}, "global_batch_size must be a whole number of at least 1"),
        ({"global_batch_size": 9, "drop_remainder": True}, "a smaller global_batch_size"),
    ],
)
def test_wrong_sizes_are_refused(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        daskshard.load(write_dataset(tmp_path, numbered(8)), **options)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["dense", "ragged", "windows"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "transform",
    [
        transforms.GaussianNoise("x", 1, 2),
        transforms.RandomGain("x", 1),
        transforms.RandomOffset("x", 1),
        transforms.RandomWalk("x", 1),
        transforms.RandomCut("x", 4),
        transforms.RandomCrop("x", (3, 2)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_random_transform_gives_a_row_the_same_on_any_ranks(tmp_path, transform, dtype, shape):
    rng, lengths = np.random.default_rng(0), np.arange(23) % 8
    x = rng.normal(size=(23, 7, 3)).astype(dtype)
    if shape != "dense":
        x = Ragged(rng.normal(size=(lengths.sum(), 3)).astype(dtype), offsets_of(lengths))
    write_series(tmp_path, {"x": x})
    sampler = samplers.Windows(5) if shape == "windows" else None

    def results(count, epoch=0):
        """Return each row's values without its padding, which is as long as its rank needs."""
        options = {"global_batch_size": 10, "transforms": transform, "sampler": sampler}
        loaders = ranks_of(count, tmp_path, **options)
        batches = [rank.batch(step, epoch) for step in range(len(loaders[0])) for rank in loaders]
        return [row[row != 0].tolist() for batch in batches for row in batch["x"]]

    expected = results(1)
    assert results(3) == results(4) == expected
    assert any(results(1, epoch) != expected for epoch in (1, 2))


def test_noise_is_gaussian_and_independent_between_rows_steps_and_transforms(tmp_path):
    zeros = np.zeros((400, 251), np.float32)
    write_dataset(tmp_path, {"a": zeros, "b": zeros}, 100)
    noises = [transforms.GaussianNoise(name, 3, 1) for name in "ab"]
    loaders = ranks_of(2, tmp_path, global_batch_size=200, transforms=noises)
    noise = np.concatenate([batch[name] for rank in loaders for batch in rank for name in "ab"])
    assert stats.kstest(noise.reshape(-1), "norm", (1, 3)).pvalue > 0.001
    for vectors in noise, noise.T:
        between = np.corrcoef(vectors) - np.eye(len(vectors))
        assert np.abs(between).max() < 6 / np.sqrt(vectors.shape[1])


def test_a_function_gets_a_generator_of_each_ranks_own(tmp_path):
    write_dataset(tmp_path, numbered(8))
    options = {"global_batch_size": 4, "transforms": lambda batch, rng: {"drawn": rng.random(2)}}
    loaders = ranks_of(2, tmp_path, **options)
    assert len({value for rank in loaders for batch in rank for value in batch["drawn"]}) == 8
