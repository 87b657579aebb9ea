"""Tasks that work through many bundles or shards give all that tasks of one give."""

import contextlib
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dask.utils import key_split
from distributed import get_task_stream

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, Split, sources, steps
from daskshard.cluster.connection import Connection
from daskshard.cluster.existing import ActiveClient
from daskshard.core.storage import numbering
from daskshard.core.storage.files import Folder
from daskshard.engine import clearing, mixed_groups, regroup
from daskshard.engine import stints as running
from daskshard.engine.context import TaskContext
from daskshard.engine.shard_writer import ShardWriter
from daskshard.planning import regrouping, stints
from daskshard.planning.regrouping import Regrouping
from tests.cluster.builds import contents, until
from tests.engine.grouping import FILES, JOBS, in_bundles, progress_after, refuse_a_row, write_mixed
from tests.engine.spoiling import (
    ROUTES,
    ROWS,
    files_read,
    job_on,
    spoil_page,
    stop_before_the_commit,
    touch,
    write_part,
    write_parts,
)

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_mixed(tmp_path_factory.mktemp("mixed"))


@contextlib.contextmanager
def as_if_large(passes=0):
    """Each pass then has three tasks, a folder takes four numbers, and a shuffle so many passes."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MOST_ALONE", "FEWEST_STINTS", "_LEAST_READS"):
            patch.setattr(stints, name, 1)
        patch.setattr(stints, "_STINTS_A_THREAD", 3)
        patch.setattr(Connection, "threads", lambda _: 1)
        patch.setattr(numbering, "FILES_A_FOLDER", 4)
        patch.setattr(clearing, "FILES_A_FOLDER", 4)
        if passes:
            patch.setattr(mixed_groups, "_ROWS_A_SECTION", 10)
            patch.setattr(Regrouping, "of", lambda n, m, *_: Regrouping._in_passes(n, m, passes))
        yield


def shuffle_of(folder):
    return job_on(folder, "shuffled", piece_bytes=ROWS * 16)


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_every_byte_is_that_of_a_small_build(name, mixed, build, client):
    sizes = {"batches": Batches(4), "layout": Layout(records_per_shard=2)}
    job = Job(sources.Parquet(mixed), **sizes, **JOBS[name])
    small = contents(build(job))
    with as_if_large(2 * (name in ("regrouped", "groups by class"))):
        with get_task_stream(client) as stream:
            assert contents(build(job)) == small
        with in_bundles():
            assert contents(build(job)) == small
    tasks = Counter(key_split(task["key"]) for task in stream.data)
    assert tasks["write-shards-chunk"] in (2, 3)
    assert tasks["merge-receipts"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fitted", "staged", "shuffled"])
def test_so_it_is_at_a_url(route, build, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", FILES)
    job, out = job_on(tmp_path / "in", route, piece_bytes=ROWS * 16), Folder(f"memory://{route}")
    small = contents(build(job))
    monkeypatch.setattr(regrouping, "MOST_READS", 1)
    with as_if_large():
        build(job, out.url)
    assert {name: out.read(name) for name in out.files()} == small
    out.remove_all()


def test_no_folder_of_the_work_grows_and_each_pass_clears_the_one_before(build, tmp_path):
    write_parts(tmp_path / "in", 40)
    with as_if_large(passes=2):
        stop_before_the_commit(build, shuffle_of(tmp_path / "in"), tmp_path / "out")
    (work,) = tmp_path.glob("out/.build/work-*")
    files = {folder: names for folder, _, names in os.walk(work) if not folder.endswith("shards")}
    assert max(map(len, files.values())) <= 2 * 4 + 1
    assert {path.name[:2] for path in work.glob("staged/**/*")} == {"2-", "re"}


@pytest.mark.slow
@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_regrouping_goes_on_where_it_was_cut(level, build, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", FILES)
    job, stage, staged = shuffle_of(tmp_path / "in"), regroup.stage, []

    def staging(folder, name, *rest):
        if name.endswith(f"{level}-2") and fails:
            raise DaskshardError("stopped")
        stage(folder, name, *rest)
        staged.append(os.path.basename(name))

    monkeypatch.setattr(regroup, "stage", staging)
    with as_if_large(passes=3):
        fails = True
        with pytest.raises(DaskshardError, match="stopped"):
            build(job, tmp_path / "out")
        fails, staged = False, []
        with files_read() as numbers:
            build(job, tmp_path / "out")
    assert not numbers
    assert min(name[0] for name in staged) == str(level)
    assert f"{level}-2" in staged
    assert not {f"{level}-0", f"{level}-1"} & {*staged}
    assert contents(tmp_path / "out") == contents(build(job))


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_another_cluster_keeps_the_work_of_these_tasks(route, build, tmp_path):
    parts, job = write_parts(tmp_path / "in", FILES), job_on(tmp_path / "in", route)
    with as_if_large(), pytest.MonkeyPatch.context() as patch:
        stop_before_the_commit(build, job, tmp_path / "out")
        patch.setattr(Connection, "threads", lambda _: 2)
        with files_read() as numbers:
            stop_before_the_commit(build, job, tmp_path / "out")
        assert not numbers
        touch(parts[9])
        with files_read() as numbers:
            build(job, tmp_path / "out")
    assert 9 in numbers
    assert {*numbers} <= {8, 9, 10}
    assert contents(tmp_path / "out") == contents(build(job))


@pytest.mark.slow
def test_each_task_may_run_twice_at_once(build, tmp_path, monkeypatch):
    """As when a worker that Dask has given up for lost is still running."""
    write_parts(tmp_path / "in", FILES)
    job, run = shuffle_of(tmp_path / "in"), running.Stints.run
    small = contents(build(job))

    def twice(*arguments):
        with ThreadPoolExecutor(1) as lost:
            other, own = lost.submit(run, *arguments), run(*arguments)
        assert other.exception() is None
        return own

    monkeypatch.setattr(running.Stints, "run", twice)
    monkeypatch.setattr(TaskContext, "report", lambda *_: None)
    monkeypatch.setattr(running, "stop_if_unwanted", lambda: None)
    with as_if_large(passes=2):
        assert contents(build(job)) == small


def test_no_task_writes_on_after_its_build_has_failed(client, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", FILES)
    prepare, prepared, waiting, failed = (
        ShardWriter.prepare,
        [],
        threading.Event(),
        threading.Event(),
    )

    def slow_or_failing(writer, task, *rest):
        prepared.append(task.number)
        if task.number == prepared[0]:
            waiting.wait(60)
            raise DaskshardError("stopped")
        waiting.set()
        failed.wait(60)
        return prepare(writer, task, *rest)

    def states():
        tasks = (
            task for one in client.cluster.workers.values() for task in [*one.state.tasks.values()]
        )
        return {task.state for task in tasks if key_split(task.key) == "write-shards-chunk"}

    monkeypatch.setattr(ShardWriter, "prepare", slow_or_failing)
    out = Folder(f"memory://{tmp_path.name}")
    with as_if_large():
        with pytest.raises(DaskshardError, match="stopped"):
            daskshard.build(
                job_on(tmp_path / "in"), out.url, cluster=ActiveClient(client), quiet=True
            )
        until(lambda: states() == {"cancelled"})
        failed.set()
        until(lambda: not states())
    assert not [name for name in out.files() if name.endswith(".tfrecord")]
    out.remove_all()


@pytest.mark.slow
def test_a_task_goes_on_past_bad_files_and_names_them_all(build, tmp_path):
    parts, job = write_parts(tmp_path / "in", FILES), job_on(tmp_path / "in")
    spoil_page(parts[5])
    spoil_page(parts[7])
    with as_if_large():
        with pytest.raises(DaskshardError, match=r"(?s)p5\.parquet.*p7\.parquet"):
            build(job, tmp_path / "out")
        write_part(tmp_path / "in", 5)
        write_part(tmp_path / "in", 7)
        with files_read() as numbers:
            build(job, tmp_path / "out")
    assert {*numbers} == {4, 5, 6, 7, 8}
    assert contents(tmp_path / "out") == contents(build(job))


@pytest.mark.parametrize("route", ["read once", "staged", "shuffled"])
def test_an_error_names_the_file_and_the_row(route, build, tmp_path):
    write_parts(tmp_path / "in", FILES)
    job = job_on(tmp_path / "in", route, steps=[steps.Standardize("x"), refuse_a_row])
    with as_if_large(2), pytest.raises(DaskshardError, match=r"p6\.parquet, row 17: .*not this"):
        build(job)


def test_a_group_of_two_classes_is_found_after_regrouping(mixed, build):
    job = Job(
        sources.Parquet(mixed), split=Split({"a": 0.5, "b": 0.5}, by="file", stratify="label")
    )
    with as_if_large(2), pytest.raises(DaskshardError, match="One group has two classes"):
        build(job)


BUFFERS = {}


def doubled_in_one_buffer(batch):
    buffer = BUFFERS.setdefault(threading.get_ident(), np.zeros(1000))
    return batch | {"x": np.multiply(batch["x"], 2, out=buffer[: len(batch["x"])])}


def test_a_step_may_fill_the_same_array_for_each_shard(build, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", FILES)
    job = job_on(tmp_path / "in", steps=[doubled_in_one_buffer])
    small = contents(build(job))
    # The latest that a thread may get to an ending is once the next one is ready.
    monkeypatch.setattr(running, "_beside_the_next", lambda endings: [e() for e in [*endings]])
    with as_if_large():
        assert contents(build(job)) == small


def test_progress_counts_each_piece_and_shard_once(build, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", FILES)
    reports = []
    monkeypatch.setattr(TaskContext, "report", lambda _, *report: reports.append(report))
    monkeypatch.setattr(running, "_MOST_SILENCE", 0)
    with as_if_large():
        split = daskshard.load(build(job_on(tmp_path / "in", "read twice")))
    kept = sum(len(batch["x"]) for batch in split)
    expected = {"summarize": (FILES, FILES * ROWS), "write": (-(-len(split) // 3), kept)}
    for name, counts in expected.items():
        progress = progress_after(reports, name)
        assert (progress.stages[name].done, progress.stages[name].rows) == counts
        assert sum(progress.dropped.values()) == counts[1] - kept
