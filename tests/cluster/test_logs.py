"""Dask's log is kept for a build whose cluster fails, and for no fault of the input."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

import daskshard
from daskshard import steps
from daskshard.cluster import Local, Scheduler, logs
from daskshard.cluster.connection import Connection
from daskshard.cluster.failures import ClusterFailure
from daskshard.core.storage.files import File, Folder
from daskshard.display.progress import Progress
from tests.cluster.builds import contents, job_of


def place_in(error):
    return str(error).partition("Dask's log is in ")[2]


def fail(connection, folder, inputs=(), before=lambda: None):
    """Return the place that the error of a failed cluster names."""
    error = ClusterFailure("It broke.")
    with contextlib.suppress(ClusterFailure), logs.keeping_log(connection, folder, "log", inputs):
        before()
        raise error
    return place_in(error)


@pytest.mark.slow
def test_dead_workers_leave_a_log_which_the_next_build_removes(tmp_path, input, build, undisturbed):
    def crash(batch):
        if len(batch["x"]) and "launcher" in " ".join(sys.orig_argv):
            print("last words", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    job = daskshard.Job(daskshard.sources.Parquet(input), steps=[steps.Function(crash)])
    with pytest.raises(daskshard.DaskshardError, match="Several workers died") as caught:
        daskshard.build(job, tmp_path, cluster=Local(1, dashboard_address="0"), quiet=True)
    log = tmp_path / ".build/daskshard.log"
    assert place_in(caught.value) == str(log)
    for words in ("marked as failed because 4 workers died", "last words", "ended by signal 9"):
        assert words in log.read_text()
    assert contents(build(job_of(input), tmp_path, overwrite=True)) == undisturbed


def test_an_unexpected_error_names_the_logs_of_the_scheduler_and_the_workers(
    client, tmp_path, input, build, undisturbed, monkeypatch, capsys
):
    build(job_of(input), tmp_path)
    place = Scheduler(client.scheduler.address)
    monkeypatch.setattr("daskshard.engine.stages.survey", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        daskshard.build(job_of(input, seed=1), tmp_path, cluster=place, overwrite=True)
    log = tmp_path / ".build/daskshard.log"
    told = [*getattr(caught.value, "__notes__", ()), *capsys.readouterr().err.splitlines()]
    assert f"Dask's log is in {log}" in told
    parts = dict(part.split(" ====\n", 1) for part in f"\n{log.read_text()}".split("\n==== ")[1:])
    assert "ZeroDivisionError" in parts["The error"]
    assert "Receive client connection" in parts["The scheduler"]
    for worker in client.nthreads():
        assert "distributed.worker - INFO" in parts[f"The worker {worker}"]

    assert daskshard.build(job_of(input), tmp_path, cluster=place).up_to_date
    assert contents(tmp_path) == undisturbed


def test_an_error_in_the_job_leaves_no_log(tmp_path, input, build):
    with pytest.raises(daskshard.DaskshardError, match="absent") as caught:
        build(daskshard.Job(daskshard.sources.Parquet(input, ["absent"])), tmp_path / "out")
    assert not place_in(caught.value)
    assert not (tmp_path / "out").exists()


def test_a_log_at_a_url_is_bounded_and_holds_no_secret(client, tmp_path):
    url = "https://ada:hunter2@example.org/a.parquet?signature=sesame"
    (tmp_path / "job.log").write_text(f"{url} " * 50_000 + "the job's end")

    def chatter():
        for _ in range(5_000):
            logging.getLogger("distributed.ours").info("%s: bad signature=sesame", f"{url} " * 5)
        logging.getLogger("distributed.ours").info("the client's end")

    connection = Connection(client, logs=lambda: [tmp_path / "absent", tmp_path / "job.log"])
    folder = Folder(f"memory://{tmp_path.name}")
    assert fail(connection, folder, [File(url, 1, "")], chatter) == f"{folder}/log"
    text = folder.read("log").decode()
    folder.remove_all()
    assert "the client's end" in text
    assert "the job's end" in text
    assert "https://example.org/a.parquet" in text
    assert "hunter2" not in text
    assert "sesame" not in text
    assert len(text) < 2**20


def test_a_log_stays_on_this_machine_if_the_output_fails_too(client, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    log = Path(fail(Connection(client), Folder(str(tmp_path / "gone"))))
    assert log.parent == tmp_path
    assert "It broke." in log.read_text()


@pytest.mark.slow
def test_a_timeout_that_nobody_waits_for_is_no_traceback(client, caplog):
    async def abandon(error):
        asyncio.get_running_loop().create_future().set_exception(error)
        gc.collect()

    with Scheduler(client.scheduler.address).start(Progress()) as connection:
        connection.client.sync(abandon, asyncio.TimeoutError())
        connection.client.sync(abandon, KeyError())
    printed = [record.exc_info[0] for record in caplog.records if record.name == "asyncio"]
    assert printed == [KeyError]
