import functools
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import daskshard
from daskshard.core.batch import Ragged, offsets_of
from daskshard.loading import prefetch
from daskshard.loading.buffers import address
from daskshard.transforms._base import Transform
from tests.datasets import FORMS, assert_rows_are_whole, numbered, write_dataset
from tests.loading.programs import rows_and_peak_bytes, run_program


def rows_of(batches):
    return [batch["row"].tolist() for batch in batches]


@pytest.fixture(params=["batches", "rows"])
def large(request, tmp_path):
    """Batches of 400 kB, which are lent from the pool."""
    return write_dataset(tmp_path, numbered(120, 25_000), layout=request.param)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"batch_size": 3}])
def test_arrays_that_are_kept_never_change(large, options):
    loader = daskshard.load(large, **options)
    kept = [(batch["row"][1], batch["x"][1:].T[::2][0, :1]) for batch in loader]
    for batch in loader:
        batch["x"][...] = -1
    assert all(view == row for row, view in kept)
    for batch in loader:
        assert_rows_are_whole(batch)


@pytest.mark.slow
def test_keeping_a_small_field_keeps_no_batch_in_memory(large):
    rows, peak = rows_and_peak_bytes(large)
    assert rows == 120
    assert peak < rows * 100_000 / 2


def test_memory_is_used_again_and_aligned_for_tensorflow(large):
    loader = daskshard.load(large)
    places = [address(loader.batch(index, 0)["x"]) for index in range(30)]
    assert len(set(places)) <= 8
    assert not any(place % 64 for place in places)


@pytest.mark.parametrize("take", [lambda loader: loader[0], lambda loader: next(loader.held)])
def test_prefetch_works_a_bounded_way_ahead_and_ends_with_the_loader(tmp_path, take):
    made, threads = threading.Semaphore(0), set()

    def count(batch):
        threads.add(threading.current_thread())
        made.release()
        return batch

    loader = daskshard.load(write_dataset(tmp_path, numbered(80)), transforms=count)
    loader.held = iter(loader)
    take(loader)
    assert all(made.acquire(timeout=60) for _ in range(1 + prefetch.AHEAD))
    del loader
    for thread in threads:
        for _ in range(600):
            if thread.is_alive():
                gc.collect()
                thread.join(0.1)
        assert not thread.is_alive()
    assert not made.acquire(blocking=False)


def test_threads_can_share_a_loader(large):
    loader = daskshard.load(large, batch_size=3, shuffle=True)
    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(loader.__getitem__, range(len(loader))))
    assert rows_of(batches) == rows_of(loader)
    for batch in batches:
        assert_rows_are_whole(batch)


PICKLE_AND_FORK = """
import multiprocessing, pickle, sys
import daskshard

def rows_of(batches):
    return [batch["row"].tolist() for batch in batches]

loader = daskshard.load(sys.argv[1], batch_size=3, shuffle=True)
loader.set_epoch(4)
expected, started = rows_of(loader), iter(loader)
next(started), loader[0]
assert rows_of(pickle.loads(pickle.dumps(loader))) == expected

def go_on():
    assert rows_of(started) == rows_of(loader[i] for i in range(1, 40)) == expected[1:]

child = multiprocessing.get_context("fork").Process(target=go_on, daemon=True)
child.start()
child.join(120)
assert child.exitcode == 0
assert rows_of(started) == expected[1:]
"""


@pytest.mark.slow
def test_a_loader_in_use_can_be_pickled_and_forked(large):
    run_program(PICKLE_AND_FORK, large)


FORK_WHILE_LOCKED = """
import gc, os, signal, sys, threading
from concurrent.futures import Future, wait
import daskshard
from daskshard.loading.prefetch import Prefetcher
from daskshard.loading.stored import _Indexes

def all_of(kind):
    return [one for one in gc.get_objects() if type(one) is kind]

def rows_of(batches):
    return [batch["row"].tolist() for batch in batches]

expected = rows_of(daskshard.load(sys.argv[1], shuffle=True))
loader = daskshard.load(sys.argv[1], shuffle=True)
started = iter(loader)
next(started), loader[0]
wait(futures := all_of(Future))
locks = [future._condition for future in futures]
assert locks
locks += [one._lock for one in all_of(Prefetcher) + all_of(_Indexes)]
held = threading.Event()

def hold():
    for lock in locks:
        lock.acquire()
    held.set()
    threading.Event().wait()

threading.Thread(target=hold, daemon=True).start()
held.wait()
if not os.fork():
    signal.alarm(120)
    same = rows_of(started) == rows_of(loader[i] for i in range(1, len(loader))) == expected[1:]
    del started, loader
    gc.collect()
    os._exit(not same)
os._exit(os.wait()[1] != 0)
"""


@pytest.mark.slow
def test_a_forked_child_waits_for_no_lock_that_another_thread_held(large):
    run_program(FORK_WHILE_LOCKED, large)


LOAD_AND_COMPARE_STATES = """
import pickle, random, sys
import numpy as np
import daskshard

before = pickle.dumps((np.random.get_state(), random.getstate()))
noise = [lambda batch, rng: batch | {"x": rng.normal(batch["x"])}]
list(daskshard.load(sys.argv[1], shuffle=True, transforms=noise))
daskshard.verify(sys.argv[1])
assert pickle.dumps((np.random.get_state(), random.getstate())) == before
"""


def test_loading_changes_no_file_and_no_global_random_state(tmp_path):
    def state():
        files = {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in tmp_path.iterdir()}
        return files, tmp_path.stat().st_mtime_ns

    write_dataset(tmp_path, numbered(30))
    before = state()
    run_program(LOAD_AND_COMPARE_STATES, tmp_path)
    assert state() == before


def test_transforms_run_in_order_each_with_randomness_of_its_own(tmp_path):
    class Bound(Transform):
        def _for_loader(self, known):
            return lambda batch, rng: batch | {"lengths": known.lengths, "first": rng.random()}

    def scale(batch, factor=2):
        batch["first"] *= factor
        return batch

    def draw(batch, rng=None):
        return batch | {"second": rng.random() * 2}

    write_dataset(tmp_path, numbered(16))
    options = {"transforms": [Bound(), scale, draw], "world_size": 2}
    batches = [
        daskshard.load(tmp_path, seed=seed, rank=rank, **options).batch(index, epoch)
        for seed, rank, index, epoch in np.ndindex(2, 2, 2, 2)
    ]
    assert batches[0]["lengths"] == {"steps": "steps_length"}
    assert len({batch[name] for batch in batches for name in ("first", "second")}) == 32
    assert 1 < max(batch["first"] for batch in batches) < 2
    assert daskshard.load(tmp_path, **options)[0]["first"] == batches[0]["first"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda batch, generator: {"rng": generator},
        lambda batch, *, rng: {"rng": rng},
        lambda batch, scale=2, rng=None: {"rng": rng},
        lambda *arguments: {"rng": arguments[-1]},
        functools.partial(lambda batch, scale, rng: {"rng": rng}, scale=2),
    ],
)
def test_a_function_gets_its_generator_however_it_asks(tmp_path, transform):
    loader = daskshard.load(write_dataset(tmp_path, numbered(4)), transforms=[transform])
    assert isinstance(loader[0]["rng"], np.random.Generator)


def test_a_transforms_fault_reaches_the_caller(tmp_path):
    write_dataset(tmp_path, numbered(16))
    with pytest.raises(KeyError, match="absent"):
        list(daskshard.load(tmp_path, transforms=[lambda batch: batch["absent"]]))
    with pytest.raises(daskshard.UsageError, match="must return the batch"):
        daskshard.load(tmp_path, transforms=[lambda batch: None])[0]


@pytest.mark.parametrize(("layout", "compression"), FORMS)
def test_a_dataset_at_a_url_loads_and_verifies(tmp_path, layout, compression):
    write_dataset(tmp_path, numbered(30), layout=layout, compression=compression)
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/set"
    store.pipe({f"{url}/{path.name}": path.read_bytes() for path in tmp_path.iterdir()})
    batches = list(daskshard.load(url, batch_size=7, shuffle=True))
    assert rows_of(batches) == rows_of(daskshard.load(tmp_path, batch_size=7, shuffle=True))
    assert_rows_are_whole(batches[0])
    assert daskshard.verify(url) == daskshard.verify(tmp_path)
    store.rm(f"{url}/train-1.tfrecord")
    for check in (daskshard.load, daskshard.verify):
        with pytest.raises(daskshard.DaskshardError, match=r"train-1\.tfrecord is missing"):
            check(url)


def test_names_stay_text_where_a_loader_is_shown(tmp_path):
    loader = daskshard.load(write_dataset(tmp_path, {"<b>\x1b[31m": np.zeros((9, 2))}))
    assert "9 rows, 3 batches of up to 4" in repr(loader)
    assert r"<b>\x1b[31m: float64 (2)" in repr(loader)
    assert "&lt;b&gt;" in loader._repr_html_()


def test_a_loader_shows_its_rank_and_the_rows_that_it_leaves_out(tmp_path):
    write_dataset(tmp_path, numbered(10))
    with pytest.warns(daskshard.DaskshardWarning, match="2 of 10 rows out.*leaves out other rows"):
        loader = daskshard.load(tmp_path, shuffle=True, rank=1, world_size=2, drop_remainder=True)
    assert "up to 4, rank 1 of 2, 2 rows left out, shuffled, epoch 0" in repr(loader)
    assert "up to 4, epoch 0" in repr(daskshard.load(tmp_path))


HANGING_TRANSFORM = """
import sys, threading
import daskshard

hangs = threading.Event()

def hang(batch):
    if batch["row"][0]:
        hangs.set()
        threading.Event().wait()
    return batch

loader = daskshard.load(sys.argv[1], transforms=hang)
batches = iter(loader)
next(batches), loader[0], hangs.wait()
"""


@pytest.mark.slow
def test_a_hanging_transform_lets_python_exit(tmp_path):
    run_program(HANGING_TRANSFORM, write_dataset(tmp_path, numbered(40)))


FIRST_BATCHES = """
import sys, tracemalloc
import daskshard

daskshard.load(sys.argv[1])[-1]  # so that all imports are done
loader = daskshard.load(sys.argv[1])
tracemalloc.start()
loader[0]
print(tracemalloc.get_traced_memory()[1])
"""


def test_an_index_is_parsed_in_little_more_than_its_own_size(tmp_path):
    write_dataset(tmp_path, {"row": np.arange(200_000)}, 1000, 200, layout="rows")
    (index,) = tmp_path.glob("*.tfindex")
    assert int(run_program(FIRST_BATCHES, tmp_path)) < 3 * index.stat().st_size


LITTLE_MEMORY = """
import resource, sys
import daskshard, psutil

loader = daskshard.load(sys.argv[1], batch_size=1024)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
try:
    loader.batch(0, 0)
except daskshard.DaskshardError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_a_row_too_long_to_pad_a_batch_to_is_named(tmp_path, layout):
    lengths = np.ones(1024, int)
    lengths[7] = 10**6
    column = Ragged(np.ones(lengths.sum(), np.float32), offsets_of(lengths))
    write_dataset(tmp_path, {"v": column}, 512, layout=layout)
    message = run_program(LITTLE_MEMORY, tmp_path)
    assert "'v' has length 1,000,000 in row 7 " in message
    assert "smaller batch_size" in message
