"""`verify` finds the same, in the same order, however it spreads its work."""

import os
import sys
import threading

import psutil
import pytest
from fsspec.implementations.memory import MemoryFileSystem as Store

import daskshard
from daskshard import DaskshardError
from daskshard.loading import verification
from tests.datasets import numbered, write_dataset
from tests.loading.test_damage import DAMAGE


def findings(path):
    with pytest.raises(DaskshardError) as caught:
        daskshard.verify(path)
    return str(caught.value)


@pytest.fixture
def checked_here(monkeypatch):
    """Have any dataset take two processes, and give the shards that this one still checks."""
    names, check = [], verification._check_shard

    def noting(folder, shard, *others):
        names.append(shard.name)
        check(folder, shard, *others)

    monkeypatch.setattr(verification, "_check_shard", noting)
    monkeypatch.setattr(verification, "usable_cores", lambda: 2)
    monkeypatch.setattr(verification, "thread_count", lambda most: 2)
    monkeypatch.setattr(verification, "_WORTH_PROCESSES_SECONDS", 0)
    return names


def test_processes_find_what_threads_find_and_then_end(tmp_path, request):
    write_dataset(tmp_path, numbered(200), compression="gzip")
    kinds = [kind for kind in DAMAGE if kind != "swapped"]
    bad = [f"train-{number}.tfrecord" for number in range(3, 3 + 2 * len(kinds), 2)]
    for kind, name in zip(kinds, bad, strict=True):
        DAMAGE[kind](tmp_path / name)
    by_threads, before = findings(tmp_path), set(psutil.Process().children())
    for line, name in zip(by_threads.splitlines(), bad, strict=True):
        assert name.removesuffix("record") in line
    checked_here = request.getfixturevalue("checked_here")
    assert findings(tmp_path) == by_threads
    assert set(checked_here) == set(bad) - {bad[kinds.index("missing")]}
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("script", [None, "exit 0", "echo passed; exec cat >/dev/null"])
def test_a_process_that_does_not_work_vouches_for_nothing(
    script, checked_here, tmp_path, monkeypatch
):
    out, python = write_dataset(tmp_path / "out", numbered(32)), tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", os.fspath(python))
    DAMAGE["flipped value"](out / "train-2.tfrecord")
    assert findings(out).startswith(f"{out}/train-2.tfrecord is damaged")
    assert len(checked_here) == 4


def test_many_shards_of_a_store_are_read_at_once(tmp_path, monkeypatch):
    write_dataset(tmp_path, numbered(128))
    monkeypatch.setattr(Store, "store", {})
    Store().pipe({f"/out/{path.name}": path.read_bytes() for path in tmp_path.iterdir()})
    together, read = threading.Barrier(16, timeout=60), Store.cat_file

    def meeting(store, path, *arguments, **options):
        if path.endswith(".tfindex"):
            together.wait()
        return read(store, path, *arguments, **options)

    monkeypatch.setattr(Store, "cat_file", meeting)
    assert daskshard.verify("memory://out").shards == 16
