"""Small batches that are read together are those that are made singly, damage included."""

import itertools
import os

import numpy as np
import pytest

import daskshard
from daskshard import DaskshardError, samplers, transforms
from daskshard.core.batch import Ragged, offsets_of
from daskshard.loading import making, prefetch
from tests.datasets import FORMS, assert_same, every_type, numbered, write_dataset
from tests.loading.programs import run_program
from tests.loading.test_damage import flip
from tests.loading.test_windows import write_series
from tests.loading.watching import watch_records

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")
ROWS = 403


@pytest.fixture(autouse=True)
def _long_stretches_soon(monkeypatch):
    monkeypatch.setattr(prefetch, "_GROWTH", 1)


def fixed(columns):
    return {
        name: column
        for name, column in columns.items()
        if not isinstance(column, Ragged) and column.dtype != object and column.size
    }


def assert_as_made_singly(loader):
    loader.set_epoch(2)
    indexed = [loader[index] for index in range(len(loader))]
    for batches, first in (list(loader), 0), (indexed, 0), (list(loader.iterate(start=5)), 5):
        for index, batch in zip(range(first, len(loader)), batches, strict=True):
            single = loader.batch(index, 2)
            assert list(batch) == list(single)
            for name, values in batch.items():
                assert_same(values, single[name])
                assert values.flags.writeable
                values[...] = b"" if values.dtype == object else 1  # which no other batch may see


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "compression"), FORMS)
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True},
        {"shuffle": True, "batch_size": 13, "rank": 1, "world_size": 2, "fields": "x"},
        {"shuffle": True, "fraction": 0.4, "batch_size": 7, "drop_remainder": True},
        {"global_batch_size": 20, "world_size": 3, "transforms": transforms.GaussianNoise("x", 1)},
        {"sampler": samplers.Weighted("row"), "batch_size": 20},
    ],
)
def test_any_order_gives_the_same_batches(tmp_path, layout, compression, ragged, options):
    columns = numbered(ROWS) if ragged else fixed(numbered(ROWS))
    write_dataset(tmp_path, columns, 10, 7, layout=layout, compression=compression)
    loader = daskshard.load(tmp_path, **options)
    assert (loader._maker.longest_stretch == 1) == (ragged and compression == "gzip")
    assert_as_made_singly(loader)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize("choose", [dict, fixed])
def test_every_type_comes_through(tmp_path, monkeypatch, layout, choose):
    monkeypatch.setattr(making, "_STRETCH_BYTES", 2**24)
    write_dataset(tmp_path, choose(every_type(30)), 2, 6, layout=layout)
    assert_as_made_singly(daskshard.load(tmp_path, shuffle=True))


@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize("choose", [dict, fixed])
def test_windows_come_through(tmp_path, layout, choose):
    write_series(tmp_path, choose(numbered(200)), layout=layout)
    sampler = samplers.Windows(3, step=2)
    assert_as_made_singly(daskshard.load(tmp_path, sampler=sampler, shuffle=True))


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_a_look_reads_little_and_an_epoch_each_record_once(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(prefetch, "_GROWTH", 8)
    write_dataset(tmp_path, fixed(numbered(2000)), 4, 100, layout=layout)
    read, per_batch = watch_records(monkeypatch), 4 if layout == "rows" else 1
    batches = iter(daskshard.load(tmp_path, shuffle=True))
    next(batches)
    assert len(read) <= 3 * per_batch
    assert len(list(batches)) == 499
    assert sorted(read) == list(range(500 * per_batch))


PEAK_OF_AN_EPOCH = """
import sys, tracemalloc, warnings
import daskshard
from daskshard.loading import prefetch

warnings.simplefilter("ignore")
prefetch._GROWTH = 1
sampler = daskshard.samplers.Weighted("w", 400) if sys.argv[2] == "drawn" else None
loader = daskshard.load(sys.argv[1], batch_size=4, sampler=sampler)
tracemalloc.start()
for batch in loader:
    assert batch["v_length"].tolist() == (batch["w"].astype(int) * 100_000 + 1).tolist()
print(tracemalloc.get_traced_memory()[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize("order", ["drawn", "stored"])
def test_rows_far_above_the_average_are_not_read_in_long_stretches(tmp_path, layout, order):
    long = np.zeros(40_000, bool)
    long[30_000 : 30_004 if order == "drawn" else 30_400] = True
    lengths = long * 100_000 + 1
    columns = {"w": long, "v": Ragged(np.ones(lengths.sum(), np.int8), offsets_of(lengths))}
    write_dataset(tmp_path, columns, 8, 5000, layout=layout, tensors=("v",))
    assert int(run_program(PEAK_OF_AN_EPOCH, tmp_path, order)) < 15e6


def batches_of(folder, adapter):
    loader = daskshard.load(folder)
    return iter(loader.to_tensorflow() if adapter else loader)


@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize("adapter", [False, True])
def test_damage_comes_with_its_own_batch_and_no_sooner(tmp_path, layout, adapter):
    write_dataset(tmp_path, fixed(numbered(ROWS)), 4, 10, layout=layout)
    flip(tmp_path / "train-5.tfrecord", 40)
    batches = batches_of(tmp_path, adapter)
    assert [int(batch["row"][0]) for batch in itertools.islice(batches, 50)] == [*range(0, 200, 4)]
    with pytest.raises(Exception, match=r"train-5\.tfrecord is damaged: a record fails"):
        next(batches)


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_a_shard_that_is_cut_in_an_epoch_is_an_error(tmp_path, layout):
    write_dataset(tmp_path, fixed(numbered(4000)), 20, 50, layout=layout)
    batches = iter(daskshard.load(tmp_path, shuffle=True))
    assert len(list(itertools.islice(batches, 10))) == 10
    os.truncate(tmp_path / "train-2.tfrecord", 100)
    with pytest.raises(DaskshardError, match=r"train-2\.tfrecord is damaged"):
        list(batches)


def test_records_of_the_same_size_but_another_type_are_refused_together_too(tmp_path):
    ours, other = (
        write_dataset(tmp_path / name, {"x": np.zeros(400, name)}, 4, 100) / "train-0.tfrecord"
        for name in ("int32", "float32")
    )
    sound, size = ours.read_bytes(), ours.stat().st_size // 100
    ours.write_bytes(sound[: 50 * size] + other.read_bytes()[:size] + sound[51 * size :])
    with pytest.raises(DaskshardError, match="'x' is float32"):
        list(daskshard.load(ours.parent))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"batch_size": 3, "drop_remainder": True}])
@pytest.mark.parametrize("names", [(), ("x",), (["x", "word"], "row", "row")])
def test_tensorflow_gets_the_same_batches_epoch_after_epoch(tmp_path, options, names):
    import tensorflow as tf

    columns = fixed(numbered(ROWS)) | {"word": np.arange(ROWS).astype("S").astype(object)}
    loader = daskshard.load(write_dataset(tmp_path, columns, 4, 10), shuffle=True, **options)
    dataset = loader.to_tensorflow(*names)
    assert len(dataset) == len(loader)
    assert {spec.shape[0] for spec in tf.nest.flatten(dataset.element_spec)} == {
        options.get("batch_size")
    }
    assert len(list(dataset.take(16))) == 16  # a look, which is no epoch
    for epoch in range(2):
        # As Keras does, which never asks past the last batch.
        given = itertools.islice(dataset, len(loader))
        for found, batch in zip(given, loader.iterate(epoch=epoch), strict=True):
            expected = [batch[name] for name in tf.nest.flatten(names) or sorted(batch)]
            for tensor, values in zip(tf.nest.flatten(found), expected, strict=True):
                assert_same(tensor.numpy(), values)
