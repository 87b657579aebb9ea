"""Saying what a build waits for while it makes no progress, and ending a wait that has no hope."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from daskshard.cluster import activity
from daskshard.cluster.activity import WorkerStatus
from daskshard.cluster.connection import Connection
from daskshard.cluster.failures import AGAIN, ClusterFailure
from daskshard.core.wording import counted, one_line, size_text
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError

_STALL_SECONDS = 30.0  # without progress, before the build says why
_NO_WORKERS_SECONDS = 2.0  # the same for a cluster that has no workers, unless it is local
_LOOK_SECONDS = 5.0  # between two looks at the cluster during a stall
_ANSWER_SECONDS = 15.0  # for the scheduler or a worker, before it counts as not answering
_REMIND_SECONDS = (60.0, 900.0)  # the time between two lines of a kind doubles from one to other
_PAUSE_SECONDS = 30.0  # for paused workers to free some memory, before the build stops
_FREED_SHARE = 0.01
_ASKED_WORKERS = 8  # those that have been busy for longest are asked where they are
_WORKERS_PER_SECOND = 50  # a large cluster is looked at more rarely, since that costs more

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def watching_for_stalls(connection: Connection, progress: Progress) -> Iterator[Callable[[], None]]:
    """Yield a function for the build to call during waits. It raises if waiting is no use."""
    watcher = _Watcher(connection, progress)
    # A thread of its own, since the build's may be the one that hangs.
    threading.Thread(target=watcher.run, daemon=True).start()
    try:
        yield watcher.watch
    finally:
        watcher.over.set()


class Reminders:
    """Lets a line of each kind through at once, and then ever more rarely."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[float, float]] = {}  # when it was due, and the gap after that

    def is_due(self, kind: str, now: float) -> bool:
        """Tell whether to say a line of this kind. If so, it counts as said."""
        then, gap = self._last.get(kind, (-math.inf, 0.0))
        if now < then + gap:
            return False
        least, most = _REMIND_SECONDS
        self._last[kind] = now, min(max(2 * gap, least), most)
        return True


class _Watcher:
    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.over = threading.Event()
        self._connection, self._client, self._progress = connection, connection.client, progress
        self._thread = threading.get_ident()
        self._reminders = Reminders()
        self._moved_at = self._waited_at = time.monotonic()
        self._pause: tuple[float, int] | None = None  # since when all are paused, and their memory
        self._error: DaskshardError | None = None
        self._worker_count = 0
        progress.listeners.append(self._moved)

    def watch(self) -> None:
        self._waited_at = time.monotonic()
        if self._error is not None:
            raise self._error

    def _moved(self, progress: Progress) -> None:
        self._moved_at, self._pause, self._error = time.monotonic(), None, None

    def run(self) -> None:
        delay = _NO_WORKERS_SECONDS
        while not self.over.wait(delay):
            still = time.monotonic() - self._moved_at
            delay = _NO_WORKERS_SECONDS
            if still >= _STALL_SECONDS:
                delay = max(_LOOK_SECONDS, self._worker_count / _WORKERS_PER_SECOND)
            try:
                self._look(still)
            except Exception:  # the build's own thread explains a scheduler that is lost
                logger.debug("The look at a stalled cluster failed.", exc_info=True)
                if still >= _STALL_SECONDS:
                    self._say("scheduler", lambda: "the scheduler, which doesn't answer.")

    def _look(self, still: float) -> None:
        busy_here = time.monotonic() - max(self._waited_at, self._moved_at)
        if busy_here >= _STALL_SECONDS:
            self._say("client", lambda: self._own_work(busy_here))
        elif still >= _STALL_SECONDS:
            self._explain(self._on_scheduler(activity.worker_statuses))
        elif still >= _NO_WORKERS_SECONDS and not self._connection.local:
            ask = self._client.scheduler.identity  # without its list of workers
            if not self._client.sync(ask, n_workers=0, callback_timeout=_ANSWER_SECONDS)[
                "n_workers"
            ]:
                self._explain([])

    def _explain(self, workers: list[WorkerStatus]) -> None:
        self._worker_count = len(workers)
        too_long = max(_ANSWER_SECONDS, activity.long_silence(len(workers)))
        silent = [worker for worker in workers if worker.silence > too_long]
        paused = [worker for worker in workers if worker.paused and not worker.busy]
        if workers and len(paused) == len(workers):
            self._wait_for_memory(paused)
            return
        self._pause = None
        if blocking := [worker.address for worker in paused if worker.tasks]:
            self._say("paused", lambda: f"{_paused(paused)}. Other workers take over.")
            self._on_scheduler(activity.reassign_tasks, blocking)
        elif not workers:
            self._say("workers", lambda: f"workers ({self._connection.describe()}).")
        elif all(worker.starting for worker in workers):
            count, first = counted(len(workers), "worker"), workers[0].address
            self._say("check", lambda: f"the check of {count}: {first} hasn't answered it.")
        elif holding := [worker for worker in silent if worker.tasks]:
            self._say("silent", lambda: _silent(holding))
        else:
            answering = [worker for worker in workers if worker.silence <= too_long]
            also = f" It also waits for {_paused(paused)}." if paused else ""
            self._say("tasks", lambda: self._tasks(answering) + also)

    def _wait_for_memory(self, paused: list[WorkerStatus]) -> None:
        """Give up on workers that are all paused, unless they are still spilling to disk."""
        self._say("paused", lambda: f"{_paused(paused)}.")
        now, memory = time.monotonic(), sum(worker.memory for worker in paused)
        pause = self._pause
        if pause is None or memory < pause[1] * (1 - _FREED_SHARE):
            self._pause = now, memory
        elif now >= pause[0] + _PAUSE_SECONDS:
            self._error = ClusterFailure(
                f"The build can't go on: it has only {_paused(paused)}, and no task is running "
                "that could free any memory. Restart the workers with more memory (--dry-run says "
                f"how much), and check that no step of your own holds on to its rows. {AGAIN}"
            )

    def _own_work(self, seconds: float) -> str:
        stages = list(self._progress.stages)
        work = f"the {stages[-1]} stage" if stages else "the check of the cluster"
        place = activity.place_of(self._thread)
        return f"{work}: this process has been busy for {_duration(seconds)}, and is in {place}."

    def _tasks(self, workers: list[WorkerStatus]) -> str:
        oldest = sorted(workers, key=lambda one: (one.seconds, bool(one.tasks)), reverse=True)
        addresses = [worker.address for worker in oldest[:_ASKED_WORKERS]]
        options = {"workers": addresses, "on_error": "ignore", "callback_timeout": _ANSWER_SECONDS}
        try:
            answers = self._client.run(activity.longest_task, **options)
        except asyncio.TimeoutError:
            return "workers that are slow to answer."
        tasks = {worker: task for worker, task in answers.items() if task is not None}
        if not tasks:
            return "the scheduler to hand out tasks, or for workers to fetch their data."
        worker, task = max(tasks.items(), key=lambda item: item[1].seconds)
        input = f" on {task.input}" if task.input else ""
        place = f", and is in {task.place}" if task.place else ""
        busy = len(tasks) + sum(one.busy for one in oldest[_ASKED_WORKERS:])
        others = f" It is the oldest on {busy:,} busy workers." if busy > 1 else ""
        return (
            f"the task {task.name}{input}: it has run for {_duration(task.seconds)} on the worker "
            f"{worker}{place}.{others}"
        )

    def _on_scheduler(self, *call: Any) -> Any:
        return self._client.run_on_scheduler(*call, callback_timeout=_ANSWER_SECONDS)

    def _say(self, kind: str, what: Callable[[], str]) -> None:
        if self._reminders.is_due(kind, time.monotonic()):
            line = one_line(f"Waiting for {what()}")
            if not self.over.is_set():
                self._progress.say(line)


def _paused(workers: list[WorkerStatus]) -> str:
    first = workers[0]
    return (
        f"{counted(len(workers), 'worker')} that Dask has paused for lack of memory "
        f"({first.address} holds {size_text(first.memory)} of {size_text(first.memory_limit)})"
    )


def _silent(workers: list[WorkerStatus]) -> str:
    first = max(workers, key=lambda worker: worker.silence)
    return (
        f"{counted(len(workers), 'worker')} with no heartbeat: {first.address} has been silent for "
        f"{_duration(first.silence)}, with the task {' or '.join(first.tasks)}."
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
