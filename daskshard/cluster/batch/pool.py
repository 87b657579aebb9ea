"""Keeps a number of jobs in a batch system, and notices those that are lost or can't start.

dask-jobqueue's own cluster does neither: it waits for ever for a job that failed.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from daskshard.cluster.batch.guardian import Guardian
from daskshard.cluster.batch.jobqueue import job_name_of, refusal_in
from daskshard.cluster.batch.scripts import JobScripts
from daskshard.cluster.connection import run_in_loop
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, warn

_TICK_SECONDS = 0.2
_LISTING_SECONDS = (1.0, 30.0)  # the wait between two looks at the queue grows from one to other
_COMMAND_SECONDS = 60.0
_RESTART_SECONDS = 60.0  # a job's workers may be away this long, while their nanny restarts them
_RETRY_SECONDS = 60.0
_REFUSALS = 5
_LOG_LINES, _LOG_BYTES = 12, 4000


@dataclass
class _Submitted:
    job: Any
    last_worker: float | None = None  # when the scheduler last had a worker of this job
    state: str = "submitted"  # as the batch system lists it
    absences: int = 0  # the listings in a row that didn't show it


class JobPool:
    """A build's jobs. It runs in the scheduler's loop, whatever the build is waiting for."""

    def __init__(
        self,
        scripts: JobScripts,
        size: int,
        scheduler: Any,
        guardian: Guardian,
        progress: Progress,
    ) -> None:
        self._scripts, self._size, self._scheduler = scripts, size, scheduler
        self._guardian, self._say = guardian, progress.say
        self._jobs: dict[str, _Submitted] = {}
        self._names = (f"daskshard_{number}" for number in itertools.count())
        self._failures = 0  # jobs in a row that ended before a worker started
        self._refusals = 0  # submissions in a row that were refused
        self._submit_at = self._list_at = 0.0  # the earliest times for the next of each
        self._changed_at = 0.0  # when a job was last submitted, or all had workers
        self._has_worked = False  # whether any job has started a worker
        self._listing_works = False  # whether a listing has ever shown a job of ours
        self._stopping = False
        self._task: Future[None] = Future()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Keep the jobs submitted within the block. Cancelling them is the guardian's work."""
        self._task = run_in_loop(self._scheduler, self._run())
        try:
            yield
        finally:
            self._stopping = True
            wait([self._task], _COMMAND_SECONDS)  # a job that is being submitted needs its id
            self._task.cancel()

    def watch(self) -> None:
        """Raise the error that has stopped the pool, if any has."""
        if self._task.done():
            self._task.result()

    def describe(self) -> str:
        """Say how many jobs there are, and the state of the oldest."""
        jobs = list(self._jobs.values())
        first = f"; job {jobs[0].job.job_id} is {jobs[0].state}" if jobs else ""
        return f"jobs in the {self._scripts.kind} queue: {len(jobs)}{first}"

    async def _run(self) -> None:
        while not self._stopping:
            now = time.monotonic()
            if len(self._jobs) < self._size and now >= self._submit_at:
                await self._submit()
                continue
            idle = self._without_workers()
            if not idle:
                self._list_at = self._changed_at = now
            elif now >= self._list_at:
                least, most = _LISTING_SECONDS
                self._list_at = now + min(max((now - self._changed_at) / 4, least), most)
                await self._drop_ended(idle)
            await asyncio.sleep(_TICK_SECONDS)

    def _without_workers(self) -> list[str]:
        """Return the names of the jobs that have no worker, and record that the others have one."""
        working = {job_name_of(worker.name) for worker in self._scheduler.workers.values()}
        for name in working & self._jobs.keys():
            if self._jobs[name].last_worker is None:
                self._failures, self._has_worked = 0, True
            self._jobs[name].last_worker = time.monotonic()
        return [name for name in self._jobs if name not in working]

    async def _submit(self) -> None:
        address = self._scheduler.contact_address or self._scheduler.address
        job = self._scripts.job(address, next(self._names))
        program = shlex.split(job.submit_command)[0]
        if shutil.which(program) is None:
            raise DaskshardError(
                f"There is no {program} here. Start the build on a machine that can submit "
                f"{self._scripts.kind} jobs."
            )
        try:
            await job.start()
        except (RuntimeError, ValueError, OSError) as error:
            self._count_refusal(program, error)
        else:
            self._guardian.remember(job.job_id, shlex.split(job.cancel_command))
            self._jobs[job.name] = _Submitted(job)
            self._refusals = 0
            self._list_at = self._changed_at = time.monotonic()

    def _count_refusal(self, program: str, error: Exception) -> None:
        """Put the next submission off, or give up if there are no jobs and no hope of any."""
        self._refusals += 1
        problem = f"{program} refused a job: {refusal_in(error) or 'it gave no reason'}"
        if not self._jobs and (not self._has_worked or self._refusals >= _REFUSALS):
            raise DaskshardError(f"{problem}\nCheck the cluster's configuration.") from error
        if self._refusals == 1:
            warn(f"{problem}\nIt will be tried again.")
        self._submit_at = time.monotonic() + _RETRY_SECONDS

    async def _drop_ended(self, idle: list[str]) -> None:
        """Drop those of the idle jobs that are over, or whose workers have been away too long."""
        listing = await asyncio.to_thread(_output_of, self._scripts.listing_command)
        for name in set(idle).intersection(self._without_workers()):
            submitted = self._jobs[name]
            last = submitted.last_worker
            away = last is not None and time.monotonic() > last + _RESTART_SECONDS
            if (listing is not None and self._is_over(submitted, listing)) or away:
                await submitted.job.close()
                self._guardian.forget(submitted.job.job_id)
                del self._jobs[name]
                if last is None:
                    self._count_failure(submitted)
                else:
                    self._say(f"Job {submitted.job.job_id} has ended. Another takes its place.")

    def _is_over(self, submitted: _Submitted, listing: str) -> bool:
        """Take a job's state from a listing, and tell whether the job will run no more."""
        line = re.search(rf"^ *{re.escape(submitted.job.job_id)}\b\S*(.*)", listing, re.M)
        if line is None:
            # A listing that has never shown a job of ours may be that of another server.
            if self._listing_works:
                submitted.absences += 1
            submitted.state = "not listed"
            return submitted.absences > 1
        self._listing_works = True
        submitted.state, submitted.absences = " ".join(line[1].split()), 0
        return bool(re.search(self._scripts.dialect.over, submitted.state))

    def _count_failure(self, submitted: _Submitted) -> None:
        """Give up after a whole round of failed jobs: one may meet a bad node, or be cancelled."""
        self._failures += 1
        job, limit = submitted.job, max(2, self._size)
        problem = f"Job {job.job_id} ended before a worker started ({submitted.state})."
        if self._failures < limit:
            self._say(f"{problem} Another takes its place.")
        elif not self._scheduler.workers:
            raise DaskshardError(f"{problem} {self._last_words(job.name)}")
        else:
            if self._failures == limit:
                warn(f"{problem} {self._last_words(job.name)}")
            self._submit_at = time.monotonic() + _RETRY_SECONDS

    def _last_words(self, name: str) -> str:
        """Return the end of a job's log, or advice if it has none."""
        log = self._scripts.log(name)
        try:
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _LOG_BYTES))
                lines = file.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        except OSError:
            return (
                f"It left no log in {log.parent}. If the nodes don't see that folder, set "
                "shared-temp-directory, and any log-directory, to one that they do."
            )
        if not lines:
            return "Its log is empty. Check job-script-prologue and python in the configuration."
        return "\n  ".join(["Its log ends:", *lines])


def _output_of(command: list[str]) -> str | None:
    """Return what a command prints, or None if it fails, as while a batch system is busy."""
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, timeout=_COMMAND_SECONDS, errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return None
