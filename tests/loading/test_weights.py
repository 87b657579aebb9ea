import pickle
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError, DaskshardWarning, UsageError
from daskshard.core.cuts import fill
from daskshard.loading import blocks, weights
from daskshard.samplers import Weighted
from tests.datasets import (
    FORMS,
    assert_rows_are_whole,
    every_type,
    numbered,
    write_dataset,
    write_splits,
)
from tests.support import ROOT


def weighted(folder, values, layout="rows", **options):
    columns = numbered(len(values)) | {"w": np.asarray(values)}
    return write_dataset(folder, columns, layout=layout, **options)


def row_lists(batches):
    return [batch["row"].tolist() for batch in batches]


def assert_in_proportion(rows, values):
    """Each row's count is within five standard deviations, so exact for a share of 0 or 1."""
    shares = np.asarray(values, np.float64) / np.sum(values, dtype=np.float64)
    counts = np.bincount(rows, minlength=len(shares))
    assert (
        abs(counts - len(rows) * shares) <= 5 * np.sqrt(len(rows) * shares * (1 - shares))
    ).all()


@pytest.mark.slow
@given(
    values=st.lists(st.integers(0, 9), min_size=1, max_size=16).filter(any),
    dtype=st.sampled_from(["bool", "uint8", "int64", "float16", "float32", "float64"]),
    planned=st.integers(1, 7),
    form=st.sampled_from(FORMS),
)
def test_rows_come_in_proportion_wherever_the_weights_lie(
    tmp_path_factory, values, dtype, planned, form
):
    values, batches = np.array(values).astype(dtype), []
    for side_fields in ((), ("row", "w")):
        options = {"batch_size": planned, "compression": form[1], "side_fields": side_fields}
        folder = weighted(tmp_path_factory.mktemp("weights"), values, form[0], **options)
        batches += daskshard.load(folder, batch_size=2000, sampler=Weighted("w"))
    from_shards, from_beside = batches
    assert from_shards["row"].tolist() == from_beside["row"].tolist()
    assert_rows_are_whole(from_shards)
    assert_in_proportion(from_shards["row"], values)


@pytest.mark.parametrize("side_fields", [(), ["w"]])
def test_several_splits_are_drawn_from_as_one(tmp_path, side_fields):
    values, splits = np.arange(12.0), {"a": fill(5, 2), "b": fill(3, 3), "c": fill(4, 3)}
    write_splits(tmp_path, numbered(12) | {"w": values}, splits, side_fields=side_fields)
    loader = daskshard.load(tmp_path, ["c", "a"], batch_size=20_000, sampler=Weighted("w"))
    values[5:8] = 0
    assert_in_proportion(loader[0]["row"], values)


@pytest.mark.parametrize("scale", [5e-324, 0.1, 1e308])
def test_the_extreme_draws_miss_rows_without_weight(tmp_path, monkeypatch, scale):
    class Extremes:
        def random(self, size):
            return np.array([0, 0.5, np.nextafter(1, 0)])

    monkeypatch.setattr(weights, "generator", lambda *key: Extremes())
    folder = weighted(tmp_path, np.array([0, 1, 0, 0, 1, 0]) * scale)
    assert daskshard.load(folder, sampler=Weighted("w"))[0]["row"].tolist() == [1, 4, 4]


@pytest.mark.filterwarnings("ignore:drop_remainder")
@given(
    rows=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    planned=st.integers(2, 8),
    size=st.none() | st.integers(2, 12),
    ranks=st.integers(1, 3),
    drop=st.booleans(),
)
def test_an_epoch_is_as_long_as_a_plain_one(tmp_path_factory, rows, planned, size, ranks, drop):
    assume(sum(rows) >= ranks * ((size or planned) if drop else 1))
    splits = {"a": fill(rows[0], planned), "b": fill(rows[1], planned)}
    columns, sizes = numbered(sum(rows)), dict.fromkeys(splits, planned)
    folder = write_splits(tmp_path_factory.mktemp("length"), columns, splits, sizes, layout="rows")
    options = {"batch_size": size, "world_size": ranks, "drop_remainder": drop}
    plain = daskshard.load(folder, ["a", "b"], **options)
    drawn = daskshard.load(folder, ["a", "b"], sampler=Weighted("row"), **options)
    assert list(map(len, row_lists(drawn))) == [size or planned] * len(plain)


def test_a_batch_follows_from_seed_epoch_index_and_rank_alone(tmp_path):
    folder = weighted(tmp_path, np.arange(50.0))

    def load(n_batches=3, **options):
        sampler = Weighted("w", n_batches)
        return daskshard.load(folder, batch_size=16, sampler=sampler, world_size=2, **options)

    loaders = [load(seed=seed, rank=rank) for seed in (0, 1) for rank in (0, 1)]
    batches = [rows for one in loaders for e in (0, 1) for rows in row_lists(one.iterate(epoch=e))]
    assert len(set(map(tuple, batches))) == 24
    for same in (load(), load(shuffle=True), load(9), pickle.loads(pickle.dumps(loaders[0]))):
        assert row_lists(same.iterate(start=1, epoch=1))[:2] == batches[4:6]


def test_the_draws_are_those_of_numpys_choice(tmp_path):
    values = np.random.default_rng(0).random(40)
    loader = daskshard.load(
        weighted(tmp_path, values), batch_size=99, seed=7, sampler=Weighted("w")
    )
    stream = np.random.SFC64(np.random.SeedSequence(7, spawn_key=(2, 5, 0, 0)))
    expected = np.random.Generator(stream).choice(40, 99, p=values / values.sum())
    assert loader.batch(0, epoch=5)["row"].tolist() == expected.tolist()


def test_a_shard_is_read_in_blocks_for_its_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 500)
    folder = weighted(tmp_path, np.arange(50) % 3, batch_size=11)
    loader = daskshard.load(folder, batch_size=5000, sampler=Weighted("w"))
    assert_in_proportion(loader[0]["row"], np.arange(50) % 3)


def test_rows_can_be_drawn_by_their_length(tmp_path):
    folder = write_dataset(tmp_path, numbered(8))
    loader = daskshard.load(folder, batch_size=5000, sampler=Weighted("steps_length"))
    assert_in_proportion(loader[0]["row"], np.arange(8) % 4)


@pytest.mark.parametrize("name", ["v1-batches", "v1-rows"])
def test_the_first_releases_datasets_can_be_drawn_from(name):
    folder = ROOT / "tests/promises/datasets" / name
    loader = daskshard.load(folder, ["train", "val"], batch_size=5000, sampler=Weighted("row"))
    assert_in_proportion(loader[0]["row"], np.arange(20))


@pytest.mark.parametrize("side_fields", [(), ["w"]])
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 2, -1, -3], "'w' is negative in 2 rows of split train, first in row 2"),
        ([1, np.nan], "'w' is NaN in 1 row "),
        ([np.inf, 1], "'w' is infinite in 1 row "),
        ([0.0, -0.0], "'w' is 0 in every row"),
    ],
)
def test_bad_weights_are_refused_at_once(tmp_path, values, words, side_fields):
    with pytest.raises(DaskshardError, match=words):
        daskshard.load(weighted(tmp_path, values, side_fields=side_fields), sampler=Weighted("w"))


def test_a_missing_weight_is_not_taken_for_zero(build, tmp_path):
    pq.write_table(pa.table({"w": [1, 2, None, 4]}), tmp_path / "w.parquet")
    out = build(daskshard.Job(daskshard.sources.Parquet(tmp_path / "w.parquet")))
    with pytest.raises(
        DaskshardError, match="'w' is missing in 1 row of split train, first in row 2"
    ):
        daskshard.load(out, sampler=Weighted("w"))
    with pytest.warns(
        DaskshardWarning, match="Where 'w_missing' is set, the weight 'w' is 0 or NaN"
    ):
        daskshard.load(out).to_keras("w", "w", weight="w")


@pytest.mark.parametrize("field", ["bytes", "complex64", "float32/tensor", "int8/ragged é"])
def test_a_field_must_be_one_number_a_row(tmp_path, field):
    with pytest.raises(UsageError, match=f"one real number a row, but '{field}' is"):
        daskshard.load(write_dataset(tmp_path, every_type()), sampler=Weighted(field))


def test_wrong_options_are_refused(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'w'"):
        daskshard.load(weighted(tmp_path, [1]), sampler=Weighted("W"))
    with pytest.raises(UsageError, match="n_batches"):
        Weighted("w", n_batches=0)


def test_a_layout_that_makes_drawing_slow_gets_a_warning(tmp_path):
    folder = weighted(tmp_path, np.ones(80), "batches")
    warnings.simplefilter("error", DaskshardWarning)
    daskshard.load(folder, batch_size=16, sampler=Weighted("w"))
    daskshard.load(weighted(tmp_path / "rows", np.ones(80)), batch_size=32, sampler=Weighted("w"))
    with pytest.warns(DaskshardWarning, match="reads up to 20 whole records"):
        daskshard.load(folder, batch_size=32, sampler=Weighted("w"))
