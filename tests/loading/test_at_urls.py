"""At a URL, batches are read far ahead and side by side, and are those of a disk all the same."""

import copy

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

import daskshard
from daskshard import DaskshardError, samplers
from daskshard.loading import pace
from tests.datasets import FORMS, numbered, write_dataset
from tests.loading.test_windows import write_series

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")

ORDERS = [
    {},
    {"shuffle": True},
    {"shuffle": True, "batch_size": 3},
    {"shuffle": True, "batch_size": 50, "fraction": 0.5},
    {"shuffle": True, "global_batch_size": 12, "rank": 1, "world_size": 2},
    {"sampler": samplers.Weighted("row"), "batch_size": 20},
    {"sampler": samplers.Windows(3, step=2), "shuffle": True},
]


def as_lists(batches):
    return [{name: values.tolist() for name, values in batch.items()} for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "compression"), FORMS)
def test_every_order_gives_the_batches_of_a_disk(tmp_path, layout, compression):
    write_series(
        tmp_path, numbered(90), record=7, shard_batches=6, layout=layout, compression=compression
    )
    for order in ORDERS:
        expected = as_lists(daskshard.load(tmp_path, **order))
        loader = daskshard.load(f"local://{tmp_path}", **order)
        assert as_lists(loader) == expected
        for first in range(3):
            own = copy.copy(loader)
            found = (own._batch_in_turns(n, 0, 3) for n in range(first, len(loader), 3))
            assert as_lists(found) == expected[first::3]


def test_a_worker_of_several_reads_its_own_batches_in_stretches(tmp_path, monkeypatch):
    write_dataset(tmp_path, numbered(400), 4, 50)
    loader, stretches = daskshard.load(f"local://{tmp_path}", shuffle=True), []
    real = loader._maker.read_stretch
    monkeypatch.setattr(
        loader._maker, "read_stretch", lambda *a: stretches.append(a[1]) or real(*a)
    )
    for index in range(1, 100, 2):
        loader._batch_in_turns(index, 0, 2)
    assert sorted(index for own in stretches for index in own) == list(range(1, 100, 2))
    assert len(stretches) < 10


def test_damage_comes_with_its_own_batch(tmp_path):
    write_dataset(tmp_path, numbered(200), 4, 50)
    content = bytearray((shard := tmp_path / "train-0.tfrecord").read_bytes())
    content[len(content) * 61 // 100] ^= 1
    shard.write_bytes(content)
    rows = []
    with pytest.raises(DaskshardError, match=r"train-0\.tfrecord is damaged"):
        rows.extend(batch["row"] for batch in daskshard.load(f"local://{tmp_path}"))
    assert np.concatenate(rows).tolist() == list(range(120))


@pytest.mark.parametrize("change", [lambda old: old + b"x", lambda old: old[:-1] + b"x"])
@pytest.mark.parametrize("name", ["train-1.tfrecord", "train-1.tfindex"])
def test_a_file_that_changes_after_load_is_named(tmp_path, name, change):
    write_dataset(tmp_path, numbered(16))
    loader = daskshard.load(f"local://{tmp_path}")
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(DaskshardError, match=f"{name} is damaged"):
        loader.batch(2, 0)


@pytest.mark.parametrize("requests", [0.001, 1, 5000])
@pytest.mark.parametrize("size", [100, 10**5, 10**7, 10**9])
def test_what_is_read_ahead_is_bounded(size, requests):
    found = pace.remote_pace(size, requests, singly=False)
    assert found.ahead * found.longest * size <= max(64 * 2**20, 3 * size)
    assert found.ahead * found.longest * requests <= max(128, 3 * requests)


def test_compressed_records_count_by_what_they_take_in_memory(tmp_path):
    write_dataset(tmp_path, {"x": np.zeros((8, 2**20), "f4")}, 4, 2, compression="gzip")
    loader = daskshard.load(f"local://{tmp_path}", batch_size=1)
    assert loader._maker.pace.ahead == 4  # of 16 MiB each
    assert loader._in_this_process().reader._records._shared.cache_info().maxsize <= 4


def test_a_cache_in_the_url_fetches_each_shard_once(tmp_path, monkeypatch):
    """fsspec would give each of the loader's threads a cache of its own."""
    write_dataset(tmp_path, numbered(400), 4, 50)
    fetched, get_file = [], LocalFileSystem.get_file

    def fetching(self, path, *rest, **options):
        fetched.append(path)
        return get_file(self, path, *rest, **options)

    monkeypatch.setattr(LocalFileSystem, "get_file", fetching)
    batches = daskshard.load(f"simplecache::local://{tmp_path}", shuffle=True)
    assert as_lists(batches) == as_lists(daskshard.load(tmp_path, shuffle=True))
    shards = [path for path in fetched if path.endswith(".tfrecord")]
    assert len(shards) == len(set(shards)) == 2
