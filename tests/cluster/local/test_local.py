import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import daskshard
from daskshard.cluster import Local
from daskshard.display.progress import Progress
from tests.cluster.builds import MID_WRITE, Build, contents, job_of, until
from tests.support import environment, invoke_cli

STAGES = {
    "survey": r"open .*part-2\.parquet",
    "summarize": r"rename .*/staged/2\.checkpoint",
    "plan": r"mkdir .*/shards$",
    "write": MID_WRITE,
    "commit": r"rename .*/out/train-00003.*tfrecord$",
}


def identities(paths):
    """Return what changes when a file is written again, by name."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def finished_shards(out):
    numbers = [
        int(path.stem.split("-")[1]) for path in out.glob(".build/*/written/shard-*.checkpoint")
    ]
    return identities(p for n in numbers for p in out.rglob(f"train-{n:05}-*.tfrecord"))


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_build_resumes_on_other_workers(stage, tmp_path, input, build, undisturbed):
    out = tmp_path / "out"
    with Build(tmp_path, input, out, "--workers", 1, at=STAGES[stage]) as killed:
        killed.held()
        if stage == "write":
            killed.until(lambda: finished_shards(out))
        killed.process.kill()
        until(lambda: not killed.processes())
    assert not any(killed.temporary.iterdir())
    assert not (out / "manifest.json").exists()
    finished = finished_shards(out)

    assert contents(build(job_of(input), out)) == undisturbed
    assert finished.items() <= identities(out.iterdir()).items()


@pytest.mark.slow
def test_the_next_build_clears_up_after_all_processes_were_killed(tmp_path, input, undisturbed):
    out = tmp_path / "out"
    with Build(tmp_path, input, out, "--workers", 2, at=MID_WRITE) as killed:
        killed.held()
        killed.until(lambda: len(finished_shards(out)) == 7)
        killed.signal_all(signal.SIGKILL)
        until(lambda: not killed.processes())
    assert list(out.rglob("*.partial"))
    assert any(killed.temporary.iterdir())

    with Build(tmp_path, input, out, "--workers", 1) as again:
        assert again.end() == 0
        assert not again.processes()
    assert "Keeping the statistics" in again.said
    assert "Keeping 7 finished shards" in again.said
    assert contents(out) == undisturbed
    assert not any(again.temporary.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_build_leaves_only_its_finished_work(
    number, status, tmp_path, input, build, undisturbed
):
    out = tmp_path / "out"
    with Build(tmp_path, input, out, "--workers", 1, at=MID_WRITE) as interrupted:
        interrupted.held()
        interrupted.signal_all(number)
        assert interrupted.end() == status
        assert not interrupted.processes()
    assert not any(interrupted.temporary.iterdir())
    assert not list(out.rglob("*.partial"))
    assert contents(build(job_of(input), out)) == undisturbed


@pytest.mark.slow
def test_a_build_on_loopback_outlives_a_rival_a_taken_port_and_its_worker(
    tmp_path, input, build, undisturbed
):
    out = tmp_path / "out"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = ["--workers", 1, "--dashboard-address", port, "--performance-report", "dask.html"]
        with Build(tmp_path, input, out, *flags, at=MID_WRITE, SSH_CONNECTION="a login") as first:
            worker = first.held()
            sockets = first.listening()
            with pytest.raises(daskshard.DaskshardError, match=f"process {first.process.pid} on"):
                build(job_of(input, seed=1), out, overwrite=True)
            os.kill(worker, signal.SIGKILL)
            assert first.end() == 0
            assert not first.processes()
    assert contents(out) == undisturbed
    assert {address.ip for address in sockets} == {"127.0.0.1"}
    assert any(f"ssh -N -L {s.port}:127.0.0.1:{s.port} " in first.said for s in sockets)
    assert any(f"Dashboard: http://127.0.0.1:{s.port}/daskshard\n" in first.said for s in sockets)
    assert "Warning" not in first.said
    assert "write-shard" in (tmp_path / "dask.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_launcher_is_an_error_that_names_the_signal(number, tmp_path, input):
    with Build(tmp_path, input, tmp_path / "out", "--workers", 1, at=MID_WRITE) as orphaned:
        psutil.Process(orphaned.held()).parent().send_signal(number)
        assert orphaned.end() == 1
    last = orphaned.said.splitlines()[-1]
    assert last.startswith("Error: The process that runs the local workers was ended by signal")
    assert f"signal {number:d} " in last
    assert "Register worker" in Path(last.partition("Dask's log is in ")[2]).read_text()
    assert ("memory runs out" in last) == (number == signal.SIGKILL)


@pytest.mark.slow
def test_a_script_needs_no_guard_and_may_be_in_a_running_loop(tmp_path, input, undisturbed):
    (tmp_path / "script.py").write_text(f"""
import asyncio, dask, psutil, signal, sys, daskshard
from daskshard.display.progress import Progress
from tests.cluster.builds import job_of

print("started")

async def cell():
    daskshard.build(job_of({str(input)!r}), "out", quiet=True)

asyncio.run(cell())
assert not psutil.Process().children()
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
assert dask.config.get("scheduler", None) is None
assert "bokeh" not in sys.modules  # since nobody looked at the dashboard
""")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment(), capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"started\n", b"")
    assert contents(tmp_path / "out") == undisturbed


@pytest.mark.slow
def test_the_dashboard_is_on_loopback_by_default(tmp_path, input):
    with Build(tmp_path, input, tmp_path / "out", at=STAGES["survey"]) as default:
        default.held()
        assert {address.ip for address in default.listening()} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--workers 2 --scheduler a:1", "--workers doesn't go with --scheduler"),
        ("--cluster slurm --jobs 2 --workers 2", "--workers doesn't go with --cluster"),
        ("--cluster slurm", "needs --jobs"),
        ("--jobs 2", "--jobs needs --cluster"),
        ("--dashboard-address here", "PORT or HOST:PORT"),
        ("--performance-report no/such/folder.html", "a folder that exists"),
    ],
)
def test_flags_at_odds_are_a_wrong_call(flags, words, tmp_path, input):
    result = invoke_cli("build", input, "-o", tmp_path / "out", *flags.split())
    assert result.exit_code == 2
    assert words in result.output
    assert not (tmp_path / "out").exists()


def test_a_memory_limit_must_be_a_size(tmp_path, input):
    with pytest.raises(daskshard.UsageError, match="must be a size such as 2GB, not 'lots'"):
        daskshard.build(job_of(input), tmp_path, cluster=Local(1, "lots"))


@pytest.mark.slow
def test_a_worker_that_goes_over_its_memory_is_replaced_with_a_warning(tmp_path):
    def greedy_once(tried):
        if not tried.exists():
            tried.touch()
            held = b"x" * 600_000_000
            while held:
                time.sleep(1)
        return "done"

    with (
        pytest.warns(
            daskshard.DaskshardWarning, match=r"Replaced 1 worker that went over 600.0 MB"
        ),
        Local(1, "600MB", "0").start(Progress()) as connection,
    ):
        assert connection.client.submit(greedy_once, tmp_path / "tried").result(300) == "done"


@pytest.mark.slow
def test_workers_that_cannot_fit_their_memory_are_a_short_error(tmp_path, input):
    with pytest.raises(daskshard.DaskshardError, match=r"can't run in 10.0 MB each"):
        daskshard.build(job_of(input), tmp_path, cluster=Local(1, "10MB", "0"))
    assert not any(tmp_path.iterdir())
