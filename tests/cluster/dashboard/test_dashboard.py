"""A build's page on the Dask dashboard."""

import json
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

from daskshard import Batches, Job, Layout, filters, sources, steps
from daskshard.cluster import Local
from daskshard.cluster.activity import working_on
from daskshard.cluster.batch.queue import JobGroup
from daskshard.cluster.connection import Connection
from daskshard.cluster.dashboard.board import Board
from daskshard.cluster.dashboard.publishing import publishing
from daskshard.core.storage.files import Folder
from daskshard.display.progress import Progress
from tests.browser import AWKWARD_NAMES, chromium
from tests.cluster.builds import scheduler_only, until


@pytest.fixture(scope="module")
def visit():
    with chromium() as visit:
        yield visit


@pytest.fixture
def job(tmp_path):
    values = np.random.default_rng(0).normal(size=1234)
    values[:34] = np.nan
    pq.write_table(pa.table(dict.fromkeys(AWKWARD_NAMES, values)), tmp_path / "in.parquet")
    return Job(
        sources.Parquet(tmp_path / "in.parquet"),
        filters=[filters.Finite(AWKWARD_NAMES[0])],
        steps=[steps.Standardize("[red]")],
        batches=Batches(300),
        layout=Layout(records_per_shard=1),
    )


def traces_of_builds(scheduler):
    """Return what builds have added to a scheduler: plugins, metadata and pages."""
    pages = map(repr, scheduler.http_application.applications)
    names = [*scheduler.plugins, *scheduler.task_metadata, *pages]
    return [name for name in names if "daskshard" in name]


def root_of(client):
    return f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}"


@pytest.mark.slow
def test_the_page_follows_a_running_build(visit, client, build, job, monkeypatch):
    real, turns, mounted = Folder.write, threading.Semaphore(0), threading.Event()

    def held(folder, name, *args, **options):
        if name.endswith(".tfrecord"):
            mounted.set()
            turns.acquire()
        real(folder, name, *args, **options)

    monkeypatch.setattr(Folder, "write", held)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(build, job)
        try:
            until(lambda: mounted.is_set() or running.done())
            assert mounted.is_set(), running.result()
            seen = visit(f"{root_of(client)}/daskshard")
            for text in ("0 of 4 shards", "34", *AWKWARD_NAMES):
                seen.shows(text)
            seen.page.get_by_text("had a NaN, infinite or missing value in").wait_for()
            for more, done in [(1, 1), (2, 3)]:
                turns.release(more)
                seen.shows(f"{done} of 4 shards")
                seen.shows(f"{done * 300}")
            assert seen.plots() == 2 + len(AWKWARD_NAMES)
        finally:
            turns.release(4)
        running.result()
    seen.page.get_by_text("Finished.").wait_for()
    seen.shows("1,200")
    assert not seen.problems


@pytest.mark.slow
def test_a_long_lived_scheduler_under_a_prefix_shows_one_build_after_another(visit):
    with scheduler_only(http_prefix="/user/me") as cluster:
        seen = None
        for files in (5, 7):
            with Client(cluster.scheduler_address, set_as_default=False) as client:
                progress = Progress()
                progress.begin("survey", files, "files")
                with publishing(Connection(client), progress) as path:
                    assert path == "/user/me/daskshard"
                    seen = seen or visit(root_of(client) + path)
                    seen.shows(f"0 of {files} files")
                seen.page.get_by_text("Stopped before its end.").wait_for()
                with urllib.request.urlopen(f"{root_of(client)}/user/me/health") as dasks_own:
                    assert dasks_own.read() == b"ok"
        assert not seen.problems
        assert traces_of_builds(cluster.scheduler)
        seen.page.close()
        until(lambda: not traces_of_builds(cluster.scheduler))


@pytest.mark.slow
@pytest.mark.parametrize("first", ["/", "/status", "/daskshard"])
def test_a_local_cluster_has_dasks_pages_and_ours_whichever_is_asked_for_first(visit, first):
    progress = Progress()
    progress.begin("survey", 5, "files")
    with Local(1, dashboard_address="0").start(progress) as connection:
        root = root_of(connection.client)
        with publishing(connection, progress):
            with urllib.request.urlopen(root + first) as page:
                assert b"Bokeh" in page.read()
            for path, text in (("/daskshard", "0 of 5 files"), ("/workers", "Total (1)")):
                seen = visit(root + path)
                seen.shows(text)
                seen.page.close()


@pytest.mark.slow
def test_the_page_shows_workers_jobs_and_the_slowest_tasks(visit, cluster, tmp_path):
    def step(input, gate=None):
        working_on(input)
        if gate is not None:
            until(gate.exists)

    def row(*texts):
        found = seen.page.get_by_role("row")
        for text in texts:
            found = found.filter(has=seen.page.get_by_text(text, exact=True))
        found.wait_for()

    jobs = [JobGroup("working", "", 2, "11", 65), JobGroup("PENDING", AWKWARD_NAMES[3], 1, "13", 5)]
    cluster.scale(2)
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        first, second = client.nthreads()
        connection, gate = Connection(client, workers=3, jobs=lambda: jobs), tmp_path / "open"
        with publishing(connection, Progress()):
            # This one ends before any browser looks, with a name that isn't valid Unicode.
            client.submit(step, "a\udcff.h5", key="quick-step-1", workers=[first]).result()
            slow = client.submit(step, AWKWARD_NAMES[0], gate, key="slow-step-1", workers=[second])
            try:
                seen = visit(f"{root_of(client)}/daskshard")
                seen.page.get_by_text("2 of 3 asked for · 1 host · memory").wait_for()
                for text in ("1 busy", "1 idle", "1 not here yet"):
                    seen.shows(text)
                row("PENDING", "1", AWKWARD_NAMES[3], "job 13", "5 s old")
                row("quick-step", "finished", first.removeprefix("tcp://"), r"a\udcff.h5")
                row("slow-step", "running", second.removeprefix("tcp://"), AWKWARD_NAMES[0])
            finally:
                gate.touch()
            slow.result()
            row("slow-step", "finished", AWKWARD_NAMES[0])
            seen.shows("2 idle")
        until(lambda: not [name for name in cluster.scheduler.get_events() if "daskshard" in name])
        assert not seen.problems
        seen.page.close()


def test_a_build_that_nobody_looks_at_sends_only_its_end_and_takes_its_page_with_it():
    sent = []
    with scheduler_only() as cluster, Client(cluster, set_as_default=False) as client:
        with publishing(Connection(client, jobs=lambda: sent.append(1) or []), Progress()):
            until(lambda: len(traces_of_builds(cluster.scheduler)) == 2)
            time.sleep(1)
            assert not sent
        assert sent == [1]
        until(lambda: not traces_of_builds(cluster.scheduler))


def test_a_build_whose_client_is_lost_leaves_nothing():
    with scheduler_only() as cluster:
        client = Client(cluster.scheduler_address, set_as_default=False)
        with publishing(Connection(client), Progress()):
            until(lambda: len(traces_of_builds(cluster.scheduler)) == 2)
            client.close()
            until(lambda: not traces_of_builds(cluster.scheduler))


def test_a_scheduler_without_a_dashboard_gets_no_page():
    with (
        scheduler_only(dashboard=False) as cluster,
        Client(cluster, set_as_default=False) as client,
        publishing(Connection(client), Progress()) as path,
    ):
        assert path is None


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("part", ["board.begin_build", "publishing._state"])
def test_a_failure_costs_the_page_only(build, job, monkeypatch, part):
    monkeypatch.setattr(f"daskshard.cluster.dashboard.{part}", lambda *_: 1 / 0)
    assert (build(job) / "manifest.json").exists()


def test_the_newest_running_build_is_shown_and_old_ones_are_forgotten():
    with scheduler_only() as cluster:
        board = Board(cluster.scheduler)
        shown = []
        for build in "ab":
            board.begin(build, "client")
            cluster.scheduler.set_metadata([build], json.dumps({}))
            shown.append(board.latest())
        for build in "ba":
            board.end(build)
            shown.append(board.latest())
        assert not cluster.scheduler.task_metadata.keys() & {"a", "b"}
    assert [state["build"] for state in shown] == ["a", "b", "a", "a"]
    assert [state["running"] for state in shown] == [True, True, True, False]
