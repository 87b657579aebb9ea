"""Reads in one system call give the file's bytes, or leave the work to plain reads."""

import itertools
import os
import threading

import numpy as np
import psutil
import pytest

import daskshard
from daskshard.core.batch import offsets_of
from daskshard.loading import scattered, stored
from tests.datasets import assert_rows_are_whole, numbered, write_dataset
from tests.loading.programs import run_program

CONTENT = np.random.default_rng(0).bytes(300_000)
on_linux = pytest.mark.skipif(not scattered.AVAILABLE, reason="needs Linux")


@pytest.fixture
def descriptor(tmp_path):
    with open(tmp_path / "any", "w+b") as file:
        file.write(CONTENT)
        file.flush()
        os.fsync(file.fileno())
        yield file.fileno()


def read(files, starts, sizes):
    offsets = offsets_of(sizes)
    into = np.zeros(offsets[-1], np.uint8)
    left = scattered.read_together(*map(np.array, (files, starts, sizes)), into, offsets[:-1])
    return into.tobytes(), left.tolist()


@on_linux
@pytest.mark.parametrize("cached", [True, False])
def test_any_number_of_spans_are_read(descriptor, cached):
    if not cached:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    starts, sizes = np.random.default_rng(1).integers(1, [[290_000], [9000]], (2, 700))
    expected = b"".join(CONTENT[a : a + n] for a, n in zip(starts, sizes, strict=True))
    assert read([descriptor] * 700, starts, sizes) == (expected, [])


@on_linux
def test_reads_that_come_short_or_fail_are_left_over(descriptor):
    files, starts = [descriptor] * 4 + [-1], [0, 299_998, 400_000, 4, 0]
    content, left = read(files, starts, [4] * 5)
    assert (content[:4] + content[12:16], left) == (CONTENT[:8], [1, 2, 4])


@on_linux
def test_no_read_goes_past_its_buffer(descriptor):
    one = np.ones(1, np.int64)
    with pytest.raises(ValueError, match="past its buffer"):
        scattered.read_together(one * descriptor, one, one * 8, np.empty(8, np.uint8), one)


IN_A_FORK = """
import os, sys
from tests.loading.test_scattered import CONTENT, read

file = os.open(sys.argv[1], os.O_RDONLY)
assert read([file], [5], [3]) == (CONTENT[5:8], [])
if not os.fork():
    os._exit(read([file], [5], [3]) != (CONTENT[5:8], []))
assert os.wait()[1] == 0
"""


@on_linux
def test_a_forked_process_reads_so_too(tmp_path, descriptor):
    run_program(IN_A_FORK, tmp_path / "any")


@pytest.mark.parametrize("without", ["nothing", "linux", "a context"])
def test_rows_of_many_shards_load_alike_and_leave_no_file_open(tmp_path, monkeypatch, without):
    if without == "linux":
        monkeypatch.setattr(scattered, "AVAILABLE", False)
    elif without == "a context":
        monkeypatch.setattr(scattered, "_context", lambda: 0)
    monkeypatch.setattr(stored, "_FIRST_ROOM", 5)
    write_dataset(tmp_path, numbered(800), layout="rows")
    loader = daskshard.load(tmp_path, batch_size=300, shuffle=True)
    batches = [loader.batch(index, 0) for index in range(3)]
    for batch in batches:
        assert_rows_are_whole(batch)
    assert sorted(np.concatenate([batch["row"] for batch in batches])) == list(range(800))
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


@on_linux
@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [(os, "open", 5), (stored.ShardFile, "check_opened", 5), (scattered, "read_together", 0)],
    ids=["opening", "checking", "reading"],
)
def test_an_interrupted_read_leaves_no_file_open(tmp_path, monkeypatch, owner, name, calls):
    write_dataset(tmp_path, numbered(200), layout="rows")
    loader = daskshard.load(tmp_path, batch_size=100, shuffle=True)
    expected, function, count = loader.batch(0, 0)["row"], getattr(owner, name), itertools.count()

    def interrupted(*arguments, **options):
        if threading.current_thread() is threading.main_thread() and next(count) == calls:
            raise KeyboardInterrupt
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:  # keeps the frames, as a notebook does
        loader.batch(0, 0)
    assert "_read_together" in [entry.name for entry in caught.traceback]
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    assert np.array_equal(loader.batch(0, 0)["row"], expected)


FEW_DESCRIPTORS = """
import resource, sys
import daskshard, psutil

loader = daskshard.load(sys.argv[1], batch_size=300, shuffle=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 8,) * 2)
print(sum(loader.batch(index, 0)["row"].sum() for index in range(len(loader))))
"""


def test_a_process_with_few_descriptors_to_spare_loads_all_rows(tmp_path):
    write_dataset(tmp_path, numbered(800), layout="rows")
    assert int(run_program(FEW_DESCRIPTORS, tmp_path)) == sum(range(800))
