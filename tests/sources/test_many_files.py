"""Locating makes few calls for each file and, where storage is slow, few one after another."""

import builtins
import os
import threading
import time

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from daskshard import DaskshardError
from daskshard.sources import Parquet
from daskshard.sources.files import find_kind

FILES = 120


@pytest.fixture
def slowed(monkeypatch):
    """`slowed(owner, *names)` makes calls wait. It gives, for each, whether this thread made it."""
    calls, own = [], threading.get_ident()

    def waiting(function):
        def call(*arguments, **options):
            calls.append(threading.get_ident() == own)
            time.sleep(0.001)
            return function(*arguments, **options)

        return call

    def slow(owner, *names):
        for name in names:
            monkeypatch.setattr(owner, name, waiting(getattr(owner, name)))
        return calls

    return slow


def write(folder, form, content=b"PAR1 and more"):
    paths = [folder / form.format(n) for n in range(FILES)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return list(map(str, paths))


def slow_disk(slowed):
    slowed(builtins, "open")
    return slowed(os, "stat", "scandir")


def located(source):
    return [input.files[0].path for input in source.locate()[0]]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}.parquet", "no-ending-{}", "k={}/a.parquet"])
@pytest.mark.parametrize("given", ["folder", "glob", "list"])
def test_a_slow_disk_is_asked_side_by_side(tmp_path, slowed, form, given):
    paths = write(tmp_path, form)
    source = Parquet({"folder": tmp_path, "glob": tmp_path / form.format("*")}.get(given, paths))
    calls = slow_disk(slowed)
    assert located(source) == paths
    assert sum(calls) < FILES < len(calls)


@pytest.mark.parametrize("form", ["{}-{{}}.parquet", "{{}}/{}.parquet"])
def test_partners_are_sought_side_by_side(tmp_path, slowed, form):
    paths, _ = (write(tmp_path, form.format(kind)) for kind in ("hits", "labels"))
    source, calls = Parquet(tmp_path, partner=("hits", "labels")), slow_disk(slowed)
    assert located(source) == paths
    assert sum(calls) < FILES < len(calls)


def test_files_of_no_kind_are_opened_side_by_side(tmp_path, slowed):
    write(tmp_path, "{}.csv", b"a,b\n1,2\n3,4\n")
    calls = slow_disk(slowed)
    with pytest.raises(DaskshardError, match=r"only 0\.csv, 1\.csv"):
        find_kind([str(tmp_path)])
    assert sum(calls) < FILES < len(calls)


def test_a_folders_files_cost_two_calls_each(tmp_path, slowed):
    write(tmp_path, "{}.parquet")
    source, calls = Parquet(tmp_path), slowed(os, "stat", "lstat")
    assert len(located(source)) == FILES
    assert len(calls) < 2.5 * FILES


@pytest.mark.parametrize("given", ["glob", "list"])
def test_a_store_is_asked_side_by_side(tmp_path, slowed, given):
    url = f"memory://{tmp_path.name}"
    paths = [f"{url}/k={n}/a.parquet" for n in range(FILES)]
    MemoryFileSystem().pipe(dict.fromkeys(paths, b"PAR1 and more"))
    source = Parquet(f"{url}/k=*/*.parquet" if given == "glob" else paths)
    calls = slowed(MemoryFileSystem, "ls", "info")
    assert located(source) == paths
    assert sum(calls) < FILES / 4 < len(calls)
    MemoryFileSystem().rm(url, recursive=True)
