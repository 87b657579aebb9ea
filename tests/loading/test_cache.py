"""A cache in front of a dataset on a disk. tests/core/storage has one in front of S3."""

import collections
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, UsageError, samplers
from daskshard.core.cuts import fill
from daskshard.core.storage.files import Folder
from daskshard.loading.locking import sole_draft
from tests.core.storage.servers import AS_A_USER
from tests.datasets import FORMS, assert_rows_are_whole, numbered, write_dataset, write_splits
from tests.loading.programs import run_program
from tests.loading.test_orders import flat, row_lists
from tests.support import environment

ROWS = list(range(40))

KILLED = """
import os, signal, sys
import daskshard
from daskshard.core.storage.files import Folder
from daskshard.loading import cache

cache.PART_BYTES, read = 10_000, Folder.read

def fatal(folder, name, start, length):
    if start:
        os.kill(os.getpid(), signal.SIGKILL)
    return read(folder, name, start, length)

Folder.read = fatal
daskshard.load(sys.argv[1], cache=sys.argv[2]).batch(0, 0)
"""

REFUSED = """
import resource, sys
import daskshard

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]), -1))
try:
    print(sum(len(batch["row"]) for batch in daskshard.load(sys.argv[1], cache=sys.argv[2])))
except daskshard.DaskshardError as error:
    print(error)
"""


@pytest.fixture
def store(tmp_path):
    """40 rows in 5 shards."""
    return write_dataset(tmp_path / "store", numbered(40))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "local/cache"


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """Count the reads of each file of the store."""
    counts, read, lock = collections.Counter(), Folder.read, threading.Lock()

    def counting(folder, name, *args):
        if folder.url == str(tmp_path / "store"):
            with lock:
                counts[name] += 1
        return read(folder, name, *args)

    monkeypatch.setattr(Folder, "read", counting)
    return counts


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def copy_of(cache, name):
    (path,) = cache.rglob(name)
    return path


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def epoch_of(loader):
    """Read in this thread, so that nothing is read ahead."""
    return [loader.batch(index, 0) for index in range(len(loader))]


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "compression"), FORMS)
def test_threads_fetch_each_file_once_and_then_need_no_store(
    tmp_path, cache, fetched, monkeypatch, layout, compression
):
    splits = {"a": fill(22, 4), "b": fill(18, 4)}
    formats = {"layout": layout, "compression": compression, "side_fields": ["row"]}
    store = write_splits(tmp_path / "store", numbered(40), splits, **formats)
    options = {"split": ["b", "a"], "sampler": samplers.Weighted("row", 40)}
    expected = row_lists(daskshard.load(store, **options))
    fetched.clear()
    with ThreadPoolExecutor(4) as threads:
        loaders = list(threads.map(lambda _: daskshard.load(store, cache=cache, **options), "abcd"))
        assert list(threads.map(row_lists, loaders)) == [expected] * 4
    names = [name for name in files_in(store) if name != "manifest.json"]
    assert fetched == dict.fromkeys(names, 1)
    assert files_in(cache) == names
    assert all(copy_of(cache, name).read_bytes() == (store / name).read_bytes() for name in names)

    for name in names:
        (store / name).unlink()
    loader = pickle.loads(pickle.dumps(daskshard.load(store, cache=cache, **options)))
    shutil.rmtree(store)
    assert row_lists(loader) == expected


def test_only_the_shards_that_are_read_are_fetched(store, cache):
    daskshard.load(store, cache=cache).batch(3, 0)
    assert files_in(cache) == ["train-1.tfindex", "train-1.tfrecord"]


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "compression"), FORMS)
@pytest.mark.parametrize("damage", [flip, cut, os.remove])
@pytest.mark.parametrize("running", [False, True])
def test_a_damaged_copy_is_fetched_again_once(
    tmp_path, cache, fetched, layout, compression, damage, running
):
    store = write_dataset(tmp_path / "store", numbered(40), layout=layout, compression=compression)
    loaders = [daskshard.load(store, cache=cache, shuffle=True) for _ in range(3)]
    list(map(epoch_of, loaders))
    damage(copy_of(cache, "train-2.tfrecord"))
    if not running:
        loaders = [daskshard.load(store, cache=cache, shuffle=True) for _ in range(3)]
    fetched.clear()
    with ThreadPoolExecutor(3) as threads:
        for batches in threads.map(list, loaders):
            assert sorted(flat(batches)) == ROWS
            list(map(assert_rows_are_whole, batches))
    assert fetched == {"train-2.tfrecord": 1}


@pytest.mark.parametrize("name", ["train-1.tfindex", "train-1.tfcolumns"])
@pytest.mark.parametrize("damage", [flip, cut, os.remove])
def test_so_is_a_file_beside_a_shard(tmp_path, cache, fetched, name, damage):
    store = write_dataset(tmp_path / "store", numbered(40), side_fields=["row"])
    options = {"cache": cache, "sampler": samplers.Weighted("row", 30)}
    expected = row_lists(daskshard.load(store, **options))
    damage(copy_of(cache, name))
    fetched.clear()
    assert row_lists(daskshard.load(store, **options)) == expected
    assert fetched == {name: 1}


def test_the_whole_cache_may_be_removed_in_a_run(store, cache):
    loader, rows = daskshard.load(store, cache=cache), []
    for index in range(len(loader)):
        rows += loader.batch(index, 0)["row"].tolist()
        shutil.rmtree(cache)
    assert rows == ROWS


@pytest.mark.parametrize("name", ["train-1.tfrecord", "train-1.tfindex"])
@pytest.mark.parametrize("damage", [flip, cut, os.remove])
def test_damage_in_the_store_names_the_stores_file_and_is_not_kept(store, cache, name, damage):
    loader, sound = daskshard.load(store, cache=cache), (store / name).read_bytes()
    damage(store / name)
    with pytest.raises(DaskshardError, match=f"^{store / name} is (damaged|missing)"):
        epoch_of(loader)
    assert not list(cache.rglob(f"{name}*"))
    (store / name).write_bytes(sound)
    assert flat(loader) == ROWS


def test_a_true_copy_of_a_wrong_shard_names_the_stores_file(store, cache):
    manifest = store / "manifest.json"
    manifest.write_text(manifest.read_text().replace("float32", "int32"))
    with pytest.raises(DaskshardError, match=f"^{store}/train-0.tfrecord is damaged: 'x' is"):
        daskshard.load(store, cache=cache).batch(0, 0)


def test_a_dataset_that_is_built_anew_never_gets_the_old_copies(tmp_path, store, cache):
    other = write_dataset(tmp_path / "local-store", numbered(8))
    old = daskshard.load(store, cache=cache)
    assert flat(old) + flat(daskshard.load(other, cache=cache)) == ROWS + ROWS[:8]
    before = files_in(cache)

    changed = numbered(40)
    changed["row"] = changed["row"][::-1].copy()  # with the same names and sizes
    write_dataset(store, changed)
    assert flat(old) == ROWS
    assert flat(daskshard.load(store, cache=cache)) == ROWS[::-1]
    assert files_in(cache) == before  # the old ones are gone, and the other dataset's stay
    with pytest.raises(DaskshardError, match="has changed or gone since the dataset was opened"):
        epoch_of(old)


def test_an_append_keeps_the_copies_and_a_running_loader(tmp_path, cache, fetched, build):
    (inputs := tmp_path / "inputs").mkdir()
    pd.DataFrame({"row": ROWS[:21]}).to_parquet(inputs / "a.parquet")
    store = build(daskshard.recipes.auto(inputs, batch_size=4), tmp_path / "store")
    running, old = daskshard.load(store, cache=cache), files_in(store)
    pd.DataFrame({"row": ROWS[21:]}).to_parquet(inputs / "b.parquet")
    build(daskshard.recipes.auto(inputs, batch_size=4), store, append=True)
    assert flat(running) == ROWS[:21]

    fetched.clear()
    options = {"global_batch_size": 6, "world_size": 2, "shuffle": True, "cache": cache}
    ranks = [daskshard.load(store, rank=rank, **options) for rank in range(2)]
    assert sorted(flat(ranks[0]) + flat(ranks[1])) == ROWS
    assert set(fetched.values()) == {1}
    assert fetched.keys().isdisjoint(old)


@pytest.mark.slow
def test_a_killed_fetch_blocks_nobody_and_leaves_nothing(tmp_path, cache):
    store = write_dataset(tmp_path / "store", numbered(40, 1000))
    for _ in range(2):
        with pytest.raises(subprocess.CalledProcessError) as killed:
            run_program(KILLED, store, cache)
        assert killed.value.returncode == -signal.SIGKILL
        assert [name for name in files_in(cache) if "tfrecord" in name] == [
            "train-0.tfrecord.partial"
        ]
    assert flat(daskshard.load(store, cache=cache)) == ROWS
    assert not list(cache.rglob("*.partial"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_was_forked_during_a_fetch_holds_no_lock(tmp_path):
    path, fork = str(tmp_path / "draft"), multiprocessing.get_context("fork")
    done = fork.Event()

    def take():
        with sole_draft(path):
            pass

    with ThreadPoolExecutor(1) as thread:
        with sole_draft(path):
            waiting = thread.submit(take)
            assert not wait([waiting], 0.2).done
            child = fork.Process(target=done.wait)
            child.start()
        try:
            waiting.result(60)
        finally:
            done.set()
            child.join()


def test_a_full_disk_gets_a_plain_message_and_keeps_no_part(store, cache):
    said = run_program(REFUSED, store, cache, "100")
    assert said.startswith(f"Can't write to the cache {cache}: File too large. Give `cache`")
    assert all("tfindex" in name for name in files_in(cache))


def test_too_little_room_gets_a_warning_at_once(store, cache, monkeypatch):
    usage = shutil.disk_usage(store)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.warns(DaskshardWarning, match="has 100 bytes free, and the shards that it lacks"):
        daskshard.load(store, cache=cache)


@pytest.mark.slow
def test_a_read_only_cache_serves_if_it_has_every_shard(store, cache):
    def as_a_user():
        command = [*AS_A_USER, sys.executable, "-c", REFUSED, store, cache, "-1"]
        return subprocess.check_output(command, env=environment(), text=True, timeout=300)

    if subprocess.run([*AS_A_USER, "true"]).returncode:
        pytest.skip("needs a user who must heed permissions")
    epoch_of(daskshard.load(store, cache=cache))
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    assert as_a_user() == "40\n"
    subprocess.run(["chmod", "-R", "u+w", cache], check=True)
    copy_of(cache, "train-4.tfrecord").unlink()
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    assert as_a_user().startswith(f"Can't write to the cache {cache}: Permission denied.")


@pytest.mark.parametrize("wrong", ["memory://cache", "", True])
def test_a_cache_must_be_a_local_folder(store, wrong):
    with pytest.raises(UsageError, match="the path of a local folder"):
        daskshard.load(store, cache=wrong)


def test_a_file_is_no_cache(store):
    with pytest.raises(DaskshardError, match=r"Can't write to the cache .*: Not a directory"):
        daskshard.load(store, cache=store / "manifest.json")


def test_a_relative_cache_stays_where_it_was(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = daskshard.load(store, cache="here")
    monkeypatch.chdir(store)
    assert np.array_equal(flat(loader), ROWS)
    assert len(files_in(tmp_path / "here")) == 10
