"""Every worker is checked before it gets a task, whenever it joins."""

import contextlib
import dataclasses
import subprocess
import sys
import threading

import pytest
from distributed import Client, SchedulerPlugin, get_worker

import daskshard
from daskshard.cluster import Scheduler, admission, stalls
from daskshard.cluster.session import session
from daskshard.core.storage.files import File, Folder
from daskshard.display.progress import Progress
from tests.cluster.builds import LOOPBACK, Build, contents, job_of, until, write_input
from tests.cluster.test_existing import shards_held


class Assignments(SchedulerPlugin):
    """Records the workers that are given tasks."""

    def __init__(self, scheduler):
        self.scheduler, self.workers = scheduler, set()
        scheduler.add_plugin(self)

    def transition(self, key, start, finish, *_, **__):
        if finish == "processing":
            self.workers.add(self.scheduler.tasks[key].processing_on.address)


@pytest.fixture
def checked(cluster, input, tmp_path):
    """`with checked() as connection` stands for a build on a cluster that has one worker."""
    cluster.scale(1)
    until(lambda: cluster.scheduler.running)

    def start(path=input / "part-0.parquet", say=lambda line: None):
        files = [File.find(str(input / "part-1.parquet"))] * 20 + [File.find(str(path))]
        place, out = Scheduler(cluster.scheduler_address), Folder(str(tmp_path))
        return session(place, Progress(say), files, out, out, None)

    return start


def on_workers(monkeypatch, owner, name, instead):
    """Replace a function for the checks of workers only, which run in asyncio's threads."""
    real = getattr(owner, name)

    def either(*arguments, **options):
        if threading.current_thread().name.startswith("asyncio"):
            return instead(real, *arguments, **options)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, either)


def read_only(write, folder, name, *_, **__):
    raise daskshard.DaskshardError(f"Can't write {name}: Read-only file system.")


def resized(file):
    return dataclasses.replace(file, size=1)


FAULTS = {
    "doesn't see .*part-0": (File, "find", lambda find, p: None if "part-0" in p else find(p)),
    "sees another state of the input": (File, "find", lambda find, p: resized(find(p))),
    "doesn't see the output": (Folder, "find", lambda *_: None),
    "Can't write .*Read-only": (Folder, "write", read_only),
}


def test_a_held_worker_works_on_if_its_retirement_is_called_off(checked, cluster, monkeypatch):
    go_on, asked = threading.Event(), threading.Event()

    def slowly(find, path):
        asked.set()
        go_on.wait(60)
        return find(path)

    def retire():
        asked.wait(60)
        retired.append(client.retire_workers(list(cluster.scheduler.workers)))
        go_on.set()

    on_workers(monkeypatch, File, "find", slowly)
    with Client(cluster, set_as_default=False) as client:
        held, retired = client.submit(abs, -1), []  # which no other worker can take over
        held.result(60)
        threading.Thread(target=retire).start()
        with checked() as connection:
            assert connection.client.submit(abs, -2).result(60) == 2
    assert retired == [{}]


def is_left_alone(scheduler):
    running = len(scheduler.running) == len(scheduler.workers)
    return running and admission.Admission.name not in scheduler.plugins


def busy(connection, count=8):
    """Ask for more tasks than one worker takes at once, and wait for their results."""
    return list(connection.map(lambda *_: get_worker().address, range(count), None, name="where"))


@pytest.mark.parametrize("fault", FAULTS)
def test_workers_must_see_the_same_files(fault, checked, cluster, tmp_path, monkeypatch):
    on_workers(monkeypatch, *FAULTS[fault])
    with pytest.raises(daskshard.DaskshardError, match=f"worker tcp.* {fault}"), checked():
        pytest.fail("the build has started")
    assert is_left_alone(cluster.scheduler)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_late_worker_that_sees_other_files_gets_no_task(fault, checked, cluster, monkeypatch):
    given = Assignments(cluster.scheduler)
    with checked() as connection:
        first = set(cluster.scheduler.workers)
        on_workers(monkeypatch, *FAULTS[fault])
        cluster.scale(2)
        with pytest.raises(daskshard.DaskshardError, match=fault):
            until(lambda: busy(connection) and connection.watch())
    assert given.workers == first
    assert is_left_alone(cluster.scheduler)


@pytest.mark.slow
def test_a_late_worker_without_daskshard_stops_the_build_and_then_serves_others(
    cluster, tmp_path, input, monkeypatch
):
    (tmp_path / "daskshard.py").write_text("raise ModuleNotFoundError('No module daskshard')")
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    command += ["--no-nanny", "--no-dashboard", "--local-directory", tmp_path, "--name=bare"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in LOOPBACK.items()]
    cluster.scale(1)
    given, place = Assignments(cluster.scheduler), Scheduler(cluster.scheduler_address)
    with contextlib.ExitStack() as stack:

        def join_midway():
            reached.wait()
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path)).kill)

        reached = stack.enter_context(shards_held(monkeypatch))
        threading.Thread(target=join_midway, daemon=True).start()
        with pytest.raises(daskshard.DaskshardError, match=r"The worker .* can't run daskshard"):
            daskshard.build(job_of(input), tmp_path / "out", cluster=place)
        assert len(given.workers) == 1
        assert is_left_alone(cluster.scheduler)
        with Client(cluster, set_as_default=False) as other:
            assert other.submit(int, "7", workers=["bare"]).result(180) == 7


def test_a_worker_waits_for_the_check_of_each_build_and_is_asked_once(
    checked, cluster, input, monkeypatch
):
    answer, asked = threading.Event(), []

    def slow(find, path):
        if path.endswith("part-2.parquet"):
            asked.append(path)
            answer.wait(180)
        return find(path)

    given, scheduler = Assignments(cluster.scheduler), cluster.scheduler
    with checked() as quick, checked(input / "part-2.parquet") as other:
        first = set(scheduler.workers)
        on_workers(monkeypatch, File, "find", slow)
        cluster.scale(2)
        try:
            builds = scheduler.plugins[admission.Admission.name].builds.values()
            until(lambda: asked and [len(build.passed) for build in builds] == [2, 1])
            assert {where for _, where in busy(quick) + busy(other)} == first
            assert given.workers == first
        finally:
            answer.set()
        until(lambda: busy(other) and len(given.workers) == 2)
    assert len(asked) == 1
    assert is_left_alone(scheduler)


def test_a_wait_for_the_check_is_named(checked, monkeypatch):
    heard = threading.Event()
    monkeypatch.setattr(stalls, "_STALL_SECONDS", 0.7)
    monkeypatch.setattr(stalls, "_NO_WORKERS_SECONDS", 0.05)
    monkeypatch.setattr(stalls, "_LOOK_SECONDS", 0.05)
    on_workers(monkeypatch, File, "find", lambda find, path: heard.wait(60) and find(path))
    with checked(say=lambda line: "the check of 1 worker: tcp" in line and heard.set()):
        assert heard.is_set()


def test_an_input_that_has_changed_for_all_is_no_late_workers_fault(checked, cluster, tmp_path):
    path = write_input(tmp_path / "own", 1) / "part-0.parquet"
    with checked(path) as connection:
        path.unlink()
        cluster.scale(2)
        until(lambda: connection.watch() or len(cluster.scheduler.running) == 2)
        until(lambda: connection.watch() or len({where for _, where in busy(connection)}) == 2)


@pytest.mark.slow
def test_a_killed_client_leaves_nothing_behind(
    cluster, tmp_path, input, build, undisturbed, monkeypatch
):
    cluster.scale(1)
    out, answer = tmp_path / "out", threading.Event()
    on_workers(monkeypatch, File, "find", lambda find, path: answer.wait(180) and find(path))
    try:
        with Build(tmp_path, input, out, "--scheduler", cluster.scheduler_address) as killed:
            killed.until(lambda: admission.Admission.name in cluster.scheduler.plugins)
            until(lambda: cluster.scheduler.workers and not cluster.scheduler.running)
        until(lambda: is_left_alone(cluster.scheduler))
    finally:
        answer.set()
    assert list(out.rglob("probe-*"))
    assert contents(build(job_of(input), out)) == undisturbed
