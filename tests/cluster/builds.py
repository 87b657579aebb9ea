"""A small shuffled job, and builds of it that a test can stop at any point."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import daskshard
from daskshard import sources, steps
from tests.support import ROOT, environment

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
SHARDS = 8
MID_WRITE = r"rename .*/shards/train-00004.*tfrecord$"
SCRIPT = """
import daskshard.cli
from tests.cluster.builds import job_of

daskshard.read_job = lambda path: job_of(path.removesuffix(".yaml"), {shards})
daskshard.cli.main()
"""


def write_input(folder, files=4, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for number in range(files):
        table = pa.table({"row": np.arange(100) + 100 * number, "x": random.normal(size=100)})
        pq.write_table(table, folder / f"part-{number}.parquet")
    return folder


def job_of(folder, shards=SHARDS, **options):
    options = {"layout": daskshard.Layout(records_per_shard=2), **options}
    return daskshard.Job(
        sources.Parquet(folder),
        steps=[steps.Standardize("x")],
        shuffle=True,
        batches=daskshard.Batches(200 // shards),
        **options,
    )


def scheduler_only(dashboard_port=0, **options):
    """Start a cluster with no workers in this process, with these options for its scheduler."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=f"127.0.0.1:{dashboard_port}",
        scheduler_kwargs=options,
    )


def contents(folder):
    """Return every file's bytes by name, hidden ones too, and None for a folder."""
    return {
        str(path.relative_to(folder)): None if path.is_dir() else path.read_bytes()
        for path in Path(folder).rglob("*")
    }


def until(condition, seconds=180):
    """Wait until a condition gives something true, and return that."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)
    return found


class Build:
    """`daskshard build` in a session of its own, held where a file operation matches `at`.

    `within` is a command that runs it, and `shards` is the number of those.
    """

    def __init__(self, home, input, out, *flags, at="^$", within=(), shards=SHARDS, **variables):
        self.home, self.temporary = home, home / "tmp"
        self.temporary.mkdir(parents=True, exist_ok=True)
        path = os.pathsep.join(map(str, [Path(__file__).parent / "gate", ROOT]))
        words = ["build", f"{input}.yaml", "-o", out, *flags]
        with (home / "said").open("w") as said:
            self.process = subprocess.Popen(
                [*within, sys.executable, "-c", SCRIPT.format(shards=shards), *map(str, words)],
                stdout=said,
                stderr=said,
                cwd=home,
                start_new_session=True,
                # A shell ignores SIGINT in what it starts in the background, as CI may pytest.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                env=environment(
                    PYTHONPATH=path,
                    GATE=str(home),
                    GATE_AT=at,
                    TMPDIR=str(self.temporary),
                    **variables,
                ),
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self.home / "open").touch()
        with contextlib.suppress(ProcessLookupError):
            self.signal_all(signal.SIGKILL)
        self.process.wait()

    @property
    def said(self):
        return (self.home / "said").read_text()

    def until(self, condition):
        """Wait for a condition, and fail if the build ends first."""
        until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.said

    def held(self):
        """Wait until a process is at the gate, and return its id."""
        self.until((self.home / "reached").is_symlink)
        return int(os.readlink(self.home / "reached"))

    def go_on(self):
        (self.home / "open").touch()

    def signal_all(self, number):
        os.killpg(self.process.pid, number)

    def processes(self):
        """Return all processes of this build, even orphans, by a variable that no other has."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("GATE") == str(self.home):
                    found.append(process)
        return found

    def listening(self):
        """Return the addresses that the build listens on, once the dashboard's is among them."""
        found = set()

        def has_dashboard():
            # The kernel's table is read in parts, and may skip sockets while others come and go.
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    sockets = process.net_connections("inet")
                    found.update(s.laddr for s in sockets if s.status == psutil.CONN_LISTEN)
            return any(f"127.0.0.1:{address.port}/" in self.said for address in found)

        self.until(has_dashboard)
        return found

    def end(self):
        """Wait for the build's end, and return its exit status."""
        status = self.process.wait(300)
        assert "Traceback" not in self.said, self.said
        return status
