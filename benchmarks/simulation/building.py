"""One simulated build, and what it costs the process that runs its scheduler and client."""

import contextlib
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

from distributed import Client

import daskshard
from benchmarks.simulation import sleeping
from benchmarks.simulation.sample import PIECE_ROWS, ROW_BYTES, job_of
from daskshard.cluster.batch.scheduler import tls_scheduler
from daskshard.cluster.connection import Connection
from daskshard.cluster.keys import temporary_security
from daskshard.cluster.scheduler import allow_open_files, silenced, starting_scheduler

FILE_BYTES = sleeping.FILE_PIECES * PIECE_ROWS * ROW_BYTES
WORKERS_A_PROCESS = 100
MOST_CPU, MOST_BYTES = 1e-3, 2e9  # for each second of work; and in all
SPAWN = multiprocessing.get_context("spawn")


class SleepingCluster:
    """A scheduler in this process, with TLS, as a batch system's build has it."""

    def __init__(self, workers, sample, scratch):
        self.workers, self.sample, self.scratch = workers, sample, scratch
        self.slept, self.tasks, self.cpu_at = SPAWN.Value("d"), 0, {}

    @contextlib.contextmanager
    def start(self, progress):
        security = temporary_security()
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        allow_open_files(self.workers)
        with contextlib.ExitStack() as stack:
            stack.enter_context(silenced())
            with starting_scheduler("the loopback interface"):
                cluster = stack.enter_context(tls_scheduler(options, security))
            client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
            for first in range(0, self.workers, WORKERS_A_PROCESS):
                count = min(WORKERS_A_PROCESS, self.workers - first)
                shared = self.sample, self.slept, self.scratch
                arguments = cluster.scheduler_address, security, count, *shared
                process = SPAWN.Process(target=sleeping.run, args=arguments, daemon=True)
                process.start()
                stack.callback(process.join)
                stack.callback(process.kill)
            while len(cluster.scheduler.workers) < self.workers:
                time.sleep(0.2)
            progress.listeners.append(self.note_stage)
            yield Connection(client, workers=self.workers)
            self.tasks = cluster.scheduler.n_tasks

    def note_stage(self, progress):
        if progress.stages:
            self.cpu_at.setdefault(next(reversed(progress.stages)), time.process_time())


def simulate(terabytes, workers, sample, folder):
    """Build in this process, which must have done nothing else. Return whether it met the aims."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        raw, out = Path(scratch, "raw"), Path(scratch, "out")
        raw.mkdir()
        files = -(-int(terabytes * 1e12) // FILE_BYTES)
        for number in range(files):
            with open(raw / f"part.{number}.parquet", "wb") as file:
                file.truncate(FILE_BYTES)
        cluster = SleepingCluster(workers, sample, scratch)
        start, started = time.perf_counter(), time.process_time()
        daskshard.build(job_of(raw), out, cluster=cluster, quiet=True)
        seconds, ended = time.perf_counter() - start, time.process_time()
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        shards = len([*out.glob("*.tfrecord")])
    cpu, work = ended - started, cluster.slept.value
    marks = {"start": started, **cluster.cpu_at}
    spans = zip(marks, marks.values(), [*cluster.cpu_at.values(), ended], strict=True)
    print(
        f"{files * FILE_BYTES / 1e12:.2f} TB in {files:,} files, {shards:,} shards, {workers:,} "
        f"workers: {cluster.tasks:,} tasks, {work:,.1f} s of work in {seconds:.0f} s\n"
        f"  scheduler and client: {cpu:.1f} s of CPU, or {cpu / work * 1e3:.2f} ms for each second "
        f"of work, in {peak / 1e9:.2f} GB\n"
        f"  by stage: {', '.join(f'{name} {stop - first:.1f} s' for name, first, stop in spans)}",
        flush=True,
    )
    return cpu / work < MOST_CPU and peak < MOST_BYTES
