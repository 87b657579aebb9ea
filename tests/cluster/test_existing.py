import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import types
from pathlib import Path

import dask
import pytest
from distributed import Client

import daskshard
from daskshard.cluster import Scheduler
from daskshard.cluster.connection import Connection
from daskshard.cluster.dashboard.links import dashboard_lines
from daskshard.cluster.existing import ActiveClient
from tests.cluster.builds import LOOPBACK, MID_WRITE, Build, contents, job_of, until
from tests.support import ROOT, environment, run_cli


def test_a_scheduler_is_named_by_address_or_file(
    cluster, tmp_path, input, undisturbed, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    cluster.scale(1)
    with Client(cluster, set_as_default=False) as client:
        client.write_scheduler_file(tmp_path / "file.json")
    for number, address in enumerate([cluster.scheduler_address, Path("~/file.json")]):
        daskshard.build(job_of(input), tmp_path / str(number), cluster=Scheduler(address))
        assert contents(tmp_path / str(number)) == undisturbed


@pytest.mark.slow
def test_a_performance_reports_path_may_start_at_home(client, tmp_path, input, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = {"cluster": ActiveClient(client), "performance_report": "~/dask.html"}
    daskshard.build(job_of(input), tmp_path / "out", **options)
    assert "Dask Performance Report" in (tmp_path / "dask.html").read_text()


@pytest.mark.slow
def test_the_active_client_is_used_and_its_workers_are_awaited(
    cluster, tmp_path, input, undisturbed, monkeypatch
):
    said = []

    def hear(text):
        said.append(text)
        if text.startswith("Waiting for workers"):
            cluster.scale(1)

    monkeypatch.setattr("daskshard.display.terminal._say", hear)
    with Client(cluster) as client:
        daskshard.build(job_of(input), tmp_path)
        assert client.status == "running"
    assert "Waiting for workers (the cluster has none)." in said
    assert contents(tmp_path) == undisturbed


def test_an_adaptive_cluster_grows_from_nothing_and_shrinks_again(
    cluster, tmp_path, input, undisturbed
):
    cluster.adapt(minimum=0, maximum=2, interval="20ms", wait_count=1)
    with Client(cluster, set_as_default=False) as client:
        daskshard.build(job_of(input), tmp_path, cluster=ActiveClient(client))
        until(lambda: not cluster.scheduler.workers)
    assert contents(tmp_path) == undisturbed


@pytest.mark.slow
def test_a_missing_scheduler_is_a_short_error(tmp_path, input):
    # In a process of its own: here, so short a timeout would hold for the shared cluster too.
    variables = environment(DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="0.2s")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = run_cli(
            "build", input, "-o", tmp_path / "out", "--scheduler", address, env=variables
        )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Can't reach a Dask scheduler")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent.json", "neither a scheduler file nor HOST:PORT"),
        ("other.json", "is not a scheduler file"),
    ],
)
def test_a_wrong_scheduler_file_is_a_short_error(name, words, tmp_path, input):
    (tmp_path / "other.json").write_text(json.dumps([1]))
    with pytest.raises(daskshard.DaskshardError, match=words):
        daskshard.build(job_of(input), tmp_path / "out", cluster=Scheduler(tmp_path / name))
    assert not (tmp_path / "out").exists()


@contextlib.contextmanager
def shards_held(monkeypatch):
    """Stop this process's workers at a shard, and yield the event of their getting there."""
    reached, over, replace = threading.Event(), threading.Event(), os.replace

    def held(source, target):
        if "train-00004" in str(target):
            reached.set()
            over.wait()
        replace(source, target)

    monkeypatch.setattr(os, "replace", held)
    try:
        yield reached
    finally:
        over.set()


@pytest.mark.slow
def test_a_lost_scheduler_is_a_short_error(tmp_path, input, build, undisturbed):
    file, out = tmp_path / "scheduler.json", tmp_path / "out"
    serve = f"""
import os, threading, distributed
options = dict({LOOPBACK}, protocol="tcp://", worker_dashboard_address="127.0.0.1:0")
with distributed.Client(n_workers=1, processes=False, **options) as client:
    client.write_scheduler_file("new.json")
    os.rename("new.json", "scheduler.json")
    threading.Event().wait()
"""
    gate = {"GATE": str(tmp_path), "GATE_AT": MID_WRITE, "TMPDIR": str(tmp_path)}
    gate["PYTHONPATH"] = f"{ROOT}/tests/cluster/gate{os.pathsep}{ROOT}"
    server = subprocess.Popen([sys.executable, "-c", serve], cwd=tmp_path, env=os.environ | gate)
    try:
        until(lambda: file.exists() or server.poll() is not None)
        with Build(tmp_path / "client", input, out, "--scheduler", file) as lost:
            lost.until((tmp_path / "reached").is_symlink)
            server.kill()
            assert lost.end() == 1
    finally:
        server.kill()
        server.wait()
    assert lost.said.splitlines()[-1].startswith("Error: The connection to the Dask scheduler was")
    log = out / ".build/daskshard.log"
    assert lost.said.endswith(f"Dask's log is in {log}\n")
    assert "The connection to the Dask scheduler was lost" in log.read_text()
    assert contents(build(job_of(input), out)) == undisturbed


def test_a_client_that_fails_to_close_hides_no_outcome(client, tmp_path, input, monkeypatch):
    close, closed = Client.close, []

    def fail(self):
        if self is not client and self.status == "running":
            close(self)
            closed.append(self.status)
            raise RuntimeError("Cannot change state of expiring Timeout")

    monkeypatch.setattr(Client, "close", fail)
    options = {"cluster": Scheduler(client.scheduler.address), "quiet": True}
    assert daskshard.build(job_of(input), tmp_path / "out", **options).rows == {"train": 400}
    wrong = daskshard.Job(daskshard.sources.Parquet(input, ["absent"]))
    with pytest.raises(daskshard.DaskshardError, match="absent"):
        daskshard.build(wrong, tmp_path / "other", **options)
    assert closed == ["closed", "closed"]


def test_cancelled_tasks_are_a_short_error(cluster, tmp_path, input, monkeypatch):
    cluster.scale(1)
    with Client(cluster, set_as_default=False) as client, shards_held(monkeypatch) as reached:

        def cancel():
            reached.wait()
            client.sync(_restart, cluster.scheduler)

        threading.Thread(target=cancel, daemon=True).start()
        with pytest.raises(daskshard.DaskshardError, match="tasks were cancelled"):
            daskshard.build(job_of(input), tmp_path, cluster=ActiveClient(client))


async def _restart(scheduler):
    """Tell the clients what they hear when somebody restarts the cluster."""
    scheduler.report({"op": "restart"})


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["can't run daskshard", "has daskshard 0.0.1"])
def test_workers_must_have_the_same_daskshard(problem, cluster, tmp_path, input):
    package = tmp_path / "daskshard"
    if "can't" in problem:
        package.mkdir()
        (package / "__init__.py").write_text("raise ModuleNotFoundError('No module daskshard')")
    else:
        # Other processes write and rename files in the caches meanwhile.
        shutil.copytree(ROOT / "daskshard", package, ignore=shutil.ignore_patterns("__pycache__"))
        with (package / "core/version.py").open("a") as file:
            file.write("__version__ = '0.0.1'\n")
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    command += ["--no-nanny", "--no-dashboard", "--local-directory", tmp_path]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in LOOPBACK.items()]
    with subprocess.Popen(command, cwd=tmp_path) as worker:
        try:
            with pytest.raises(daskshard.DaskshardError, match=f"The worker .* {problem}"):
                daskshard.build(
                    job_of(input), tmp_path / "out", cluster=Scheduler(cluster.scheduler_address)
                )
        finally:
            worker.kill()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("template", "link"),
    [
        ("{scheme}://{host}:{port}/status", "/user/ada/proxy/8790/daskshard"),
        ("{JUPYTERHUB_SERVICE_PREFIX}via/{port}/status", "/user/ada/via/8790/daskshard"),
        ("{NO_SUCH_VARIABLE}/status", None),
    ],
)
def test_the_link_goes_through_jupyterhub(template, link, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    monkeypatch.delenv("JUPYTERHUB_PUBLIC_URL", raising=False)
    connection = Connection(types.SimpleNamespace(), dashboard=("127.0.0.1", 8790))
    with dask.config.set({"distributed.dashboard.link": template}):
        assert dashboard_lines(connection, has_page=True) == (
            [f"Dashboard: {link}"] if link else []
        )
