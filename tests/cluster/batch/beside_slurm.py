"""Tests that need a running Slurm. test_real_systems.py runs them through with_slurm.sh."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import yaml
from distributed import Client, Security

from tests.cluster.batch.sites import calls, write_commands
from tests.cluster.builds import MID_WRITE, Build, contents, until
from tests.support import ROOT, environment

HELD = {"job-extra-directives": ["--hold"]}


def queue():
    return subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).split()


@pytest.fixture
def on_slurm(tmp_path, input):
    """Give a function that starts a build. Afterwards no job, process or key may be left."""
    keys, builds = tmp_path / "my keys; $(true)", []

    def start(jobs, settings, **options):
        usual = {"cores": 1, "memory": "2GB", "interface": "lo", "shared-temp-directory": str(keys)}
        (tmp_path / "slurm.yaml").write_text(yaml.dump({"jobqueue": {"slurm": usual | settings}}))
        flags = ["--cluster", "slurm", "--jobs", jobs, "--cluster-config", tmp_path / "slurm.yaml"]
        builds.append(Build(tmp_path / "home", input, tmp_path / "out", *flags, **options))
        return builds[0]

    start.keys = keys
    yield start
    until(lambda: not queue() and not builds[0].processes())
    assert not any(keys.iterdir())
    assert not list(tmp_path.rglob("slurm-*.out"))


def test_a_build_with_tls_outlives_a_cancelled_job(on_slurm, tmp_path, undisturbed):
    with on_slurm(2, {}, at=MID_WRITE) as build:
        worker = psutil.Process(build.held())
        (private,) = on_slurm.keys.iterdir()
        assert private.stat().st_mode & 0o777 == 0o700

        address = next(word for word in worker.parent().cmdline() if word.startswith("tls://"))
        files = {"tls_ca_file": "certificate.pem", "tls_client_cert": "certificate.pem"}
        keys = {name: str(private / file) for name, file in files.items()}
        own = Security(**keys, tls_client_key=str(private / "key.pem"))
        with Client(address, security=own, set_as_default=False) as client:
            assert all(name.startswith("tls://") for name in client.nthreads())
        other = Security.temporary()
        stranger = Security(  # trusts the scheduler, so only the scheduler can refuse
            tls_ca_file=keys["tls_ca_file"],
            tls_client_cert=other.tls_client_cert,
            tls_client_key=other.tls_client_key,
        )
        for scheme, security in ("tcp", None), ("tls", stranger):
            with pytest.raises(OSError, match=r"connect|handshake|closed"):
                Client(address.replace("tls", scheme), security=security, timeout=2)

        ours = [worker, worker.parent(), psutil.Process(build.process.pid)]
        sockets = [socket for process in ours for socket in process.net_connections("inet")]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        jobs = queue()
        subprocess.run(["scancel", worker.environ()["SLURM_JOB_ID"]], check=True)
        assert build.end() == 0, build.said
    assert len(jobs) == 2
    assert "ssh -N -L 8787:127.0.0.1:8787" in build.said
    assert "Error" not in build.said
    assert contents(tmp_path / "out") == undisturbed


def test_a_lost_job_is_replaced(on_slurm, tmp_path, undisturbed):
    with on_slurm(1, {}, at=r"rename .*/staged/2\.checkpoint") as build:
        build.held()
        (job,) = queue()
        subprocess.run(["scancel", "--signal=KILL", "--full", job], check=True)
        assert build.end() == 0, build.said
    assert f"Job {job} has ended. Another takes its place." in build.said
    assert contents(tmp_path / "out") == undisturbed


def test_a_job_that_cannot_start_gives_its_log(on_slurm):
    with on_slurm(2, {"job-script-prologue": ["module_x load python || exit"]}) as build:
        assert build.end() == 1
    assert "ended before a worker started (FAILED" in build.said
    assert "module_x: command not found" in build.said


def test_a_refused_job_gives_the_reason(on_slurm):
    with on_slurm(2, {"queue": "absent"}) as build:
        assert build.end() == 1
    assert "Error: sbatch refused a job: sbatch: error: invalid partition" in build.said


def test_a_banner_and_the_users_filters_leave_other_jobs_alone(on_slurm, tmp_path):
    other = subprocess.check_output(
        ["sbatch", "--parsable", "--hold", "--wrap=true"], text=True
    ).strip()
    banner = f'echo "{other} days until the maintenance"; exec {shutil.which("sbatch")} "$@"'
    path = f"{write_commands(tmp_path, sbatch=banner)}:{os.environ['PATH']}"
    filters = {"SQUEUE_NAMES": "another", "SCANCEL_NAME": "another"}
    with on_slurm(1, HELD, PATH=path, **filters) as build:
        build.until(lambda: len(queue()) == 2)
        (ours,) = set(queue()) - {other}
        build.until(lambda: f"job {ours} is PENDING: JobHeldUser" in build.said)
        build.signal_all(signal.SIGINT)
        assert build.end() == 130
    assert queue() == [other]
    subprocess.run(["scancel", other], check=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_wait_in_the_queue_is_shown_and_jobs_go_with_the_build(number, on_slurm):
    with on_slurm(2, HELD) as build:
        build.until(lambda: "Waiting for workers (jobs in the slurm queue:" in build.said)
        build.until(lambda: len(queue()) == 2)
        build.signal_all(number)
        assert build.end() == (-number if number == signal.SIGKILL else 128 + number)
        assert number == signal.SIGKILL or not queue()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_jobs_that_are_being_submitted_go_with_the_build(number, on_slurm, tmp_path):
    # From the fourth on, a job is queued, but its id is held back until the others are cancelled.
    sbatch = f"""answer=$({shutil.which("sbatch")} "$@")
        grep -q 'name daskshard_[012] ' "$1" ||
            until [ -e {tmp_path}/cancelled ]; do sleep 0.1; done
        echo "$answer" """
    scancel = f'{shutil.which("scancel")} "$@"; touch {tmp_path}/cancelled'
    path = f"{write_commands(tmp_path, sbatch=sbatch, scancel=scancel)}:{os.environ['PATH']}"
    with on_slurm(1000, HELD, PATH=path) as build:
        build.until(lambda: len(queue()) == 7)
        build.signal_all(number)
        assert build.end() == (-number if number == signal.SIGKILL else 128 + number)
        until(lambda: not queue())
    assert len(calls(tmp_path, "sbatch")) == 7


def test_the_batch_script_builds_inside_one_allocation(tmp_path, input):
    out, path = tmp_path / "the out", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    command = ["sbatch", "--cpus-per-task=1", ROOT / "deploy/build.sbatch", input, "-o", out]
    subprocess.run(command, cwd=tmp_path, env=environment(PATH=path), check=True)
    until(lambda: not queue())
    assert "rows written  400" in next(tmp_path.glob("daskshard-*.log")).read_text()
