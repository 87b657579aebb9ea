"""Keeps a number of jobs in a batch system, and notices those that are lost or can't start.

dask-jobqueue's own cluster does neither: it waits for ever for a job that failed.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from daskshard.cluster.batch.attendance import Attendance
from daskshard.cluster.batch.guardian import Guardian
from daskshard.cluster.batch.pace import Pace
from daskshard.cluster.batch.queue import (
    JobGroup,
    NoAnswer,
    Queue,
    QueuedJob,
    QueueError,
    Status,
    Submission,
    cancellations,
)
from daskshard.cluster.batch.scripts import JobScripts
from daskshard.cluster.failures import ClusterFailure
from daskshard.core.wording import counted, listing
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, warn

_TICK_SECONDS = 0.5
_UNLISTED_SECONDS = 60.0  # a new job may be missing from the listing this long,
_NO_LISTING_SECONDS = 300.0  # or this long, if the listing fails
_RESTART_SECONDS = 60.0  # a job's workers may be away this long, while their nanny restarts them
_REFUSALS = 5
_MOST_LOGS = 20
_WORKING = Status("working")


@dataclass
class _Submitted:
    job: QueuedJob
    since: float = field(default_factory=time.monotonic)
    status: Status = field(default_factory=lambda: Status("submitted"))
    was_listed: bool = False
    absences: int = 0  # the listings in a row that didn't show it


class JobPool:
    """A build's jobs. It has a thread of its own, so neither scheduler nor build waits for it."""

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
        self._queue = Queue(scripts.kind, scripts.settings)
        self._attendance, self._pace = Attendance(), Pace()
        self._jobs: dict[str, _Submitted] = {}  # by name, oldest first
        self._names = (f"daskshard_{number}" for number in itertools.count())
        self._lost: deque[str] = deque(maxlen=_MOST_LOGS)  # the last jobs that were dropped
        self._submitting = 0
        self._most_jobs = 0  # that the system has held at once
        self._refusal = ""  # its last one
        self._failures = 0  # jobs in a row that ended before a worker started
        self._started = 0  # the jobs that had started a worker when that row began
        self._listing_works = False  # whether a listing has ever shown a job of ours
        self._stop: Future[None] = Future()
        self._stop.set_running_or_notify_cancel()  # so that no wait for it can cancel it
        self._task: Future[None] = Future()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Keep the jobs submitted within the block. Cancelling them is the guardian's work."""
        self._scheduler.add_plugin(self._attendance)
        with ThreadPoolExecutor(1, "daskshard-jobs") as thread:
            try:
                self._task = thread.submit(lambda: asyncio.run(self._run()))
                yield
            finally:
                self._stop.set_result(None)
                self._queue.close()

    def watch(self) -> None:
        """Raise the error that has stopped the pool, if any has."""
        if self._task.done():
            self._task.result()

    def describe(self) -> str:
        """Say how many jobs there are, and the state of the oldest that has no worker."""
        jobs = self._jobs.copy()  # the pool changes them in another thread
        facts = [f"jobs in the {self._scripts.kind} queue: {len(jobs)}"]
        if idle := self._without_workers(jobs):
            facts.append(f"job {jobs[idle[0]].job.id} is {jobs[idle[0]].status}")
        if submitting := self._submitting:
            facts.append(f"submitting {counted(submitting, 'job')}")
        return "; ".join(facts)

    def groups(self) -> list[JobGroup]:
        """Count the jobs by state and reason, with those that are still to be submitted."""
        jobs, now = self._jobs.copy(), time.monotonic()
        alike: dict[Status, list[_Submitted]] = {}
        for name, submitted in jobs.items():
            status = _WORKING if self._attendance.workers.get(name) else submitted.status
            alike.setdefault(status, []).append(submitted)
        groups = [
            JobGroup(status.state, status.reason, len(own), own[0].job.id, now - own[0].since)
            for status, own in alike.items()
        ]
        if missing := self._size - len(jobs):
            reason = self._refusal if self._pace.refusals else ""
            groups.append(JobGroup("not submitted yet", reason, missing))
        return sorted(groups, key=lambda group: (group.state != _WORKING.state, -group.count))

    def logs(self) -> list[Path]:
        """Return the logs of jobs that were lost, then of those that lost a worker, then others."""
        attendance = self._attendance
        names = [*reversed(self._lost.copy()), *reversed(attendance.left_at.copy())]
        logs = map(self._scripts.log, dict.fromkeys([*names, *attendance.workers.copy()]))
        return list(itertools.islice(filter(os.path.isfile, logs), _MOST_LOGS))

    async def _run(self) -> None:
        """Submit and list side by side, so that a command that hangs holds up no other."""
        stop = asyncio.wrap_future(self._stop)
        tasks: set[asyncio.Future[None]] = {stop}
        look: asyncio.Future[None] | None = None
        try:
            while not self._stop.done():
                now = time.monotonic()
                while self._submitting < min(self._pace.at_once(now), self._size - len(self._jobs)):
                    self._submitting += 1
                    tasks.add(asyncio.create_task(self._submit()))
                if look not in tasks:
                    if not (idle := self._without_workers(self._jobs)):
                        self._pace.all_work(now)
                    elif self._pace.is_listing_due(len(idle), now):
                        tasks.add(look := asyncio.create_task(self._drop_ended(idle)))
                done, tasks = await asyncio.wait(
                    tasks, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for error in [task.exception() for task in done]:
                    if error is not None:
                        raise error
        finally:
            stop.cancel()
            self._queue.close()

    def _without_workers(self, jobs: dict[str, _Submitted]) -> list[str]:
        return [name for name in jobs if not self._attendance.workers.get(name)]

    async def _submit(self) -> None:
        address = self._scheduler.contact_address or self._scheduler.address
        name = next(self._names)
        submission = Submission.of(name, self._scripts.job(address, name))
        try:
            if not self._stop.done():
                queued = await asyncio.wrap_future(self._guardian.submit(submission))
                self._jobs[name] = _Submitted(queued)
                self._most_jobs = max(self._most_jobs, len(self._jobs))
                self._pace.accepted(time.monotonic())
        except QueueError as problem:
            self._count_refusal(problem)
        finally:
            self._submitting -= 1

    def _count_refusal(self, problem: QueueError) -> None:
        """Put the next submission off, or give up if there are no jobs and no hope of any."""
        self._pace.refused(time.monotonic())
        has_hope = self._attendance.workers and self._pace.refusals < _REFUSALS
        if not self._jobs and self._submitting == 1 and not has_hope:
            raise DaskshardError(f"{problem}\nCheck the cluster's configuration.") from None
        # At a site's limit, a refusal follows each job that is replaced.
        if not self._refusal or isinstance(problem, NoAnswer):
            warn(f"{problem}\nThe build goes on with fewer jobs, and will try to submit more.")
        self._refusal = str(problem)

    async def _drop_ended(self, idle: list[str]) -> None:
        """Drop those of the idle jobs that are over, or whose workers have been away too long."""
        jobs = [self._jobs[name].job for name in idle]
        statuses = await asyncio.to_thread(self._statuses, jobs)
        if self._stop.done():  # the listing may have been cut short
            return
        self._pace.listed(time.monotonic())
        for name, job in zip(idle, jobs, strict=True):
            self._record(name, statuses[job])
        lost = {name: self._jobs[name] for name in idle if self._is_lost(name)}
        if not lost:
            return
        for command, named in cancellations([submitted.job for submitted in lost.values()]):
            if not await asyncio.to_thread(self._queue.cancel, command):
                self._guardian.forget(named)
        for name in lost:
            del self._jobs[name]
        self._lost.extend(reversed(lost))
        self._pace.made_room()
        if not self._stop.done():
            self._report(lost)

    def _statuses(self, jobs: list[QueuedJob]) -> dict[QueuedJob, Status | QueueError | None]:
        """List jobs. A reason may cost a command, so only the oldest in each state gets one."""
        statuses, asked = self._queue.statuses(jobs), set()
        for job in jobs:
            status = statuses[job]
            if isinstance(status, Status) and not status.reason and status.state not in asked:
                asked.add(status.state)
                statuses[job] = replace(status, reason=self._queue.reason(job))
        return statuses

    def _record(self, name: str, status: Status | QueueError | None) -> None:
        submitted = self._jobs[name]
        if isinstance(status, Status):
            submitted.status, submitted.absences = status, 0
            submitted.was_listed = self._listing_works = True
        elif status is None:
            submitted.status = Status("not listed")
            submitted.absences += 1
        else:
            submitted.status = Status("in an unknown state", str(status))

    def _is_lost(self, name: str) -> bool:
        """Tell whether a job has no worker, and won't bring one."""
        if self._attendance.workers.get(name):
            return False
        submitted, now = self._jobs[name], time.monotonic()
        left_at = self._attendance.left_at.get(name)
        if submitted.status.over or (left_at is not None and now > left_at + _RESTART_SECONDS):
            return True
        if submitted.was_listed:
            return submitted.absences > 1
        # It may have ended before the first listing, or the listing may lag, or fail.
        if submitted.absences > 1:
            has_started = self._listing_works and self._scripts.log(name).exists()
            return has_started or now > submitted.since + _UNLISTED_SECONDS
        return left_at is None and now > submitted.since + _NO_LISTING_SECONDS

    def _report(self, lost: dict[str, _Submitted]) -> None:
        """Say in a line or two which jobs were lost, however many they are."""
        ended = [lost[name].job.id for name in lost if name in self._attendance.workers]
        if len(ended) == 1:
            self._say(f"Job {ended[0]} has ended. Another takes its place.")
        elif ended:
            self._say(f"Jobs {listing(ended)} have ended. Others take their place.")
        if failed := [name for name in lost if name not in self._attendance.workers]:
            self._count_failures(failed[0], lost[failed[0]], len(failed))

    def _count_failures(self, name: str, first: _Submitted, count: int) -> None:
        """Give up after a whole round of failed jobs: one may meet a bad node, or be cancelled."""
        if self._started != (started := len(self._attendance.workers)):
            self._started, self._failures = started, 0
        before, self._failures = self._failures, self._failures + count
        limit = max(2, self._most_jobs if self._refusal else self._size)
        job, status = first.job, first.status
        if first.was_listed:
            problem = f"Job {job.id} ended before a worker started ({status})."
        else:
            program = self._scripts.dialect.listing[0]
            cause = f" ({status.reason})" if status.reason else ""
            problem = f"Job {job.id} started no worker, and {program} never listed it{cause}."
        others = f" {counted(count - 1, 'other job')} started none either." if count > 1 else ""
        if self._failures < limit:
            replaced = "Others take their place." if others else "Another takes its place."
            self._say(f"{problem}{others} {replaced}")
        elif self._attendance.is_empty:
            raise ClusterFailure(f"{problem} {self._scripts.last_words(name)}")
        else:
            if before < limit:
                warn(f"{problem} {self._scripts.last_words(name)}")
            self._pace.failed(time.monotonic())
