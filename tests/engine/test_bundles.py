"""Tasks that take several pieces give all that tasks of one piece give."""

import threading
import time

import dask
import numpy as np
import pytest

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, Split, sources, steps
from daskshard.cluster.connection import Connection
from daskshard.display.progress import Progress
from daskshard.engine import heartbeat, stages
from daskshard.engine.context import TaskContext
from daskshard.planning import regrouping
from tests.cluster.builds import contents
from tests.engine.grouping import (
    FILES,
    JOBS,
    SHARES,
    in_bundles,
    progress_after,
    refuse_a_row,
    write_mixed,
)
from tests.engine.spoiling import (
    ROUTES,
    ROWS,
    files_read,
    job_on,
    spoil_page,
    stop_before_the_commit,
    write_part,
    write_parts,
)

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_mixed(tmp_path_factory.mktemp("mixed"))


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_every_byte_is_that_of_single_pieces(name, mixed, build, monkeypatch):
    if name == "regrouped":
        monkeypatch.setattr(regrouping, "MOST_READS", 1)
    sizes = {"batches": Batches(8), "layout": Layout(records_per_shard=4)}
    job = Job(sources.Parquet(mixed), **sizes, **JOBS[name])
    alone = contents(build(job))
    with in_bundles():
        assert contents(build(job)) == alone


def test_a_bundle_stages_one_file_and_counts_all_its_pieces(build, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", FILES)
    reports = []
    monkeypatch.setattr(TaskContext, "report", lambda _, *report: reports.append(report))
    with in_bundles():
        stop_before_the_commit(build, job_on(tmp_path / "in", "shuffled"), tmp_path / "out")
    assert len(list(tmp_path.glob("out/.build/*/staged/*"))) == 2 * 4  # with their checkpoints
    stage = progress_after(reports, "summarize").stages["summarize"]
    assert (stage.done, stage.rows) == (FILES, FILES * ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["read once", "staged"])
def test_all_bad_files_of_a_bundle_are_named_and_a_repair_keeps_the_others(route, build, tmp_path):
    parts, out = write_parts(tmp_path / "in", FILES), tmp_path / "out"
    spoil_page(parts[5])
    spoil_page(parts[7])
    job = job_on(tmp_path / "in", route)
    with in_bundles():
        with pytest.raises(DaskshardError, match=r"(?s)p5\.parquet.*p7\.parquet"):
            build(job, out)
        write_part(tmp_path / "in", 5)
        write_part(tmp_path / "in", 7)
        with files_read() as numbers:
            build(job, out)
    # Where rows are read once, a shard that failed has rows of the bundles on either side too.
    assert sorted(numbers) == [*(range(4, 8) if route == "staged" else range(12))]
    assert contents(out) == contents(build(job))


def test_a_skipped_file_takes_no_other_of_its_bundle_along(build, tmp_path):
    spoil_page(write_parts(tmp_path / "in", FILES)[6])
    with in_bundles():
        out = build(job_on(tmp_path / "in", "shuffled", skip_bad_files=1))
    ids = np.concatenate([batch["id"] for batch in daskshard.load(out)])
    assert sorted(ids) == [n * 1000 + row for n in range(FILES) if n != 6 for row in range(ROWS)]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fitted", "staged", "shuffled"])
def test_the_dry_run_knows_the_room_that_bundles_take(route, build, tmp_path, monkeypatch):
    for number in range(64):
        write_part(tmp_path / "in", number, rows=5)
    job = job_on(tmp_path / "in", route, layout=Layout())
    commit, waiting = stages.commit, []

    def before_the_commit(*arguments):
        files = {
            *tmp_path.glob("out/.build/*/staged/**/*"),
            *tmp_path.glob("out/.build/*/**/*.checkpoint"),
        }
        waiting.append(sum(path.stat().st_size for path in files))
        return commit(*arguments)

    monkeypatch.setattr(stages, "commit", before_the_commit)
    with in_bundles():
        build(job, tmp_path / "out")
        assert 0.5 < waiting[0] / daskshard.plan(job).staging_bytes < 2


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_long_list_of_files_draws_no_advice_from_dask(build, mixed):
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "3kB"}):
        build(Job(sources.Parquet(mixed), shuffle=True))


@pytest.mark.slow
@pytest.mark.parametrize("route", ["read once", "staged", "shuffled"])
@pytest.mark.parametrize("fits", [[], [steps.Standardize("x")]])
def test_an_error_names_the_file_and_the_row(route, fits, build, tmp_path):
    write_parts(tmp_path / "in", FILES)
    job = Job(sources.Parquet(tmp_path / "in"), steps=[*fits, refuse_a_row], **ROUTES[route])
    with in_bundles(), pytest.raises(DaskshardError, match=r"p6\.parquet, row 17: .*not this one"):
        build(job)


def test_a_long_task_shows_that_it_is_not_stalled(client, monkeypatch):
    monkeypatch.setattr(heartbeat, "_BEAT_SECONDS", 0)
    own, progress, beats = heartbeat.Heartbeat("long-task"), Progress(), []
    progress.listeners.append(beats.append)
    with own.heard(Connection(client), progress):
        assert client.submit(lambda: list(own.during("abc"))).result() == ["a", "b", "c"]
        deadline = time.monotonic() + 60
        while len(beats) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
    assert len(beats) == 3


BUFFERS = {}


def read_into_one_buffer(path):
    buffer = BUFFERS.setdefault(threading.get_ident(), np.zeros(3))
    buffer[:] = np.load(path)
    return buffer


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_reader_may_fill_the_same_array_at_each_call(shuffled, build, tmp_path):
    for number, rows in enumerate(np.arange(3.0 * FILES).reshape(FILES, 3)):
        np.save(tmp_path / f"{number}.npy", rows)
    with in_bundles():
        out = build(Job(sources.Custom(tmp_path, read_into_one_buffer), shuffle=shuffled))
    (batch,) = daskshard.load(out)
    assert sorted(batch["x"]) == [*range(3 * FILES)]


def read_much_into_one_buffer(path):
    buffer = BUFFERS.setdefault(("much", threading.get_ident()), np.zeros(600_000))
    buffer[:] = np.load(path)
    return buffer


def test_so_may_a_reader_of_large_files(build, tmp_path):
    for number in range(4):
        np.save(tmp_path / f"{number}.npy", number)
    out = build(Job(sources.Custom(tmp_path, read_much_into_one_buffer), batches=Batches(10**6)))
    found = np.concatenate([batch["x"] for batch in daskshard.load(out)])
    assert np.array_equal(found, np.arange(4).repeat(600_000))


def keep_small(batch):
    return {"id": batch["id"] + 1}


def enlarge(batch):
    return {"image": np.zeros((len(batch["id"]), 2**20), np.float32)}


def spell(batch):
    return {"text": np.array([b"%d" % number for number in batch["id"]], object)}


@pytest.mark.parametrize(("step", "expected"), [(keep_small, 4), (enlarge, FILES), (spell, FILES)])
def test_pieces_stay_alone_if_a_step_may_make_them_large(step, expected, build, tmp_path):
    class Planned(Exception):
        pass

    def stop(plan, *others):
        raise Planned(len(plan.bundles))

    write_parts(tmp_path, FILES)
    with in_bundles(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "summarize", stop)
        with pytest.raises(Planned) as planned:
            build(Job(sources.Parquet(tmp_path), split=Split(SHARES), steps=[step]))
    assert planned.value.args == (expected,)


def double_into_one_buffer(batch):
    buffer = BUFFERS.setdefault(("step", threading.get_ident()), np.zeros(1024, np.int64))
    return {"id": np.multiply(batch["id"], 2, out=buffer[: len(batch["id"])])}


def test_a_step_may_fill_the_same_array_at_each_call(build, tmp_path):
    write_parts(tmp_path, FILES)
    with in_bundles():
        out = build(job_on(tmp_path, "shuffled", steps=[double_into_one_buffer]))
    ids = np.concatenate([batch["id"] for batch in daskshard.load(out)])
    assert sorted(ids // 2) == [n * 1000 + row for n in range(FILES) for row in range(ROWS)]
