"""What the page shows of workers and tasks, from what their scheduler knows anyway.

The size of a snapshot doesn't grow with the cluster, and none is taken unless a browser looks.
"""

from __future__ import annotations

import heapq
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from daskshard.cluster.activity import INPUT, long_silence

STATES = ("busy", "idle", "joining", "retiring", "paused", "silent")
_OTHER_STATUSES = {"init": "joining", "paused": "paused"}  # by the names of Dask's
_TROUBLES = ("paused", "silent")
_MOST_WORKERS = 5
_MOST_TASKS = 5
_SILENT_SECONDS = 15.0


@dataclass(frozen=True)
class Worker:
    """One worker. Its `memory_limit` is 0 if it has none."""

    name: str
    address: str
    state: str
    memory: int
    memory_limit: int


@dataclass(frozen=True)
class Task:
    """A task that runs or has finished. `input` is the last that it began, if that is known."""

    key: str
    name: str
    seconds: float
    worker: str
    input: str = ""


@dataclass(frozen=True)
class Snapshot:
    """A cluster at one moment.

    Attributes
    ----------
    states
        How many workers are in each of `STATES`.
    memory_limit
        That of all workers together, or 0 if any has none.
    workers
        A few: those in trouble, and then those with the fullest memory.
    running
        The tasks that have run for longest.
    """

    states: Counter[str]
    hosts: int
    memory: int
    memory_limit: int
    workers: list[Worker]
    running: list[Task]


class FinishedTasks:
    """The slowest tasks so far, and the mean time of each kind."""

    def __init__(self) -> None:
        self.slowest: list[Task] = []
        self._totals: dict[str, tuple[int, float]] = {}  # by name: how many, and their seconds

    def add(self, task: Any, seconds: float, worker: str) -> None:
        """Count one of the scheduler's tasks. This runs for each, so it must stay quick."""
        name = task.prefix.name
        count, total = self._totals.get(name, (0, 0.0))
        self._totals[name] = count + 1, total + seconds
        if len(self.slowest) < _MOST_TASKS or seconds > self.slowest[-1].seconds:
            input = (task.metadata or {}).get(INPUT, "")
            self.slowest.append(Task(str(task.key), name, seconds, worker, input))
            self.slowest.sort(key=lambda task: -task.seconds)
            del self.slowest[_MOST_TASKS:]

    def mean_seconds(self, name: str) -> float | None:
        """Return the mean time of the tasks of a name, or None if none has finished."""
        count, total = self._totals.get(name, (0, 0.0))
        return total / count if count else None


def take_snapshot(scheduler: Any) -> Snapshot:
    """Go through a scheduler's workers, in its event loop."""
    workers, now = list(scheduler.workers.values()), time.time()
    silent_since = now - max(_SILENT_SECONDS, long_silence(len(workers)))
    states = [_state(worker, silent_since) for worker in workers]
    memories = [worker.metrics.get("memory", 0) for worker in workers]
    limits = [worker.memory_limit or 0 for worker in workers]

    def urgency(place: int) -> tuple[bool, float, int]:
        share = memories[place] / limits[place] if limits[place] else 0
        return states[place] in _TROUBLES, share, memories[place]

    places: Any = range(len(workers))
    if len(workers) > _MOST_WORKERS:
        places = heapq.nlargest(_MOST_WORKERS, places, key=urgency)
    shown = [
        Worker(str(workers[n].name), workers[n].address, states[n], memories[n], limits[n])
        for n in places
    ]
    limit = sum(limits) if all(limits) else 0
    hosts = len(scheduler.host_info)
    return Snapshot(Counter(states), hosts, sum(memories), limit, shown, _running(workers, now))


def _state(worker: Any, silent_since: float) -> str:
    if worker.last_seen < silent_since:
        return "silent"
    if (status := worker.status.name) == "running":
        return "busy" if worker.processing else "idle"
    return _OTHER_STATUSES.get(status, "retiring")


def _running(workers: list[Any], now: float) -> list[Task]:
    """Return the oldest tasks. Each heartbeat tells of them, and some have finished since."""
    running = (
        (seconds + now - worker.last_seen, task, worker)
        for worker in workers
        for task, seconds in worker.executing.items()
        if task.processing_on is worker
    )
    return [
        Task(str(task.key), task.prefix.name, seconds, worker.address)
        for seconds, task, worker in heapq.nlargest(_MOST_TASKS, running, key=lambda one: one[0])
    ]


def running_inputs(dask_worker: Any) -> dict[str, str]:
    """On a worker: return the input of each task that it is in, by the task's key."""
    return {str(task.key): task.metadata.get(INPUT, "") for task in dask_worker.state.executing}
