"""What a cluster is busy with. These functions run on its workers and its scheduler."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

from dask.utils import key_split
from distributed import Reschedule, get_worker
from distributed.worker import thread_state

from daskshard.core.wording import one_line

INPUT = "daskshard-input"  # in a task's metadata, for the dashboard
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_inputs: dict[int, tuple[object, str]] = {}  # by thread: the key of its last task, and the input


@dataclass(frozen=True)
class RunningTask:
    """A task on a worker. `input` and `place` are empty if they aren't known."""

    name: str
    seconds: float
    input: str
    place: str


@dataclass(frozen=True)
class WorkerStatus:
    """A worker as its scheduler sees it.

    Attributes
    ----------
    silence
        The seconds since its last heartbeat.
    tasks
        The names of the tasks that it was given.
    busy
        Whether it is in one of them.
    seconds
        For how long it had been in its oldest, at its last heartbeat.
    starting
        Whether it gets no tasks yet, as before it has passed the check.
    """

    address: str
    silence: float
    tasks: list[str]
    busy: bool
    paused: bool
    memory: int
    memory_limit: int
    seconds: float = 0.0
    starting: bool = False


def heartbeat_seconds(workers: int) -> float:
    """Return the time between two heartbeats of one of so many workers, where it is over 1 s."""
    return max(min(workers / 10, 10), workers / 200)


def long_silence(workers: int) -> float:
    """Return the seconds without a heartbeat that are unusual for one of so many workers."""
    return 3 * heartbeat_seconds(workers)


def working_on(input: object) -> None:
    """In a task: record which input it is in from here on, in case it takes long."""
    key = getattr(thread_state, "key", None)
    _inputs[threading.get_ident()] = key, str(input)
    if key is not None and (task := thread_state.execution_state["worker"].state.tasks.get(key)):
        task.metadata[INPUT] = one_line(str(input))  # Dask sends it on with the task's end


def stop_if_unwanted() -> None:
    """In a task: end it if it was cancelled, or its worker is closing. Dask would let it run on."""
    worker = get_worker()
    task = worker.state.tasks.get(thread_state.key)
    if task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed"):
        raise Reschedule  # no error, since it may be wanted again by the time that it has ended


def place_of(thread: int) -> str:
    """Return where a thread is: in the function that daskshard called last, such as a step."""
    top = sys._current_frames().get(thread)
    frames = list(traceback.walk_stack(top)) if top else []
    for depth, (frame, _) in enumerate(frames):
        if frame.f_code.co_filename.startswith(_PACKAGE):
            called, line = frames[max(depth - 1, 0)]
            name, file = called.f_code.co_name, called.f_code.co_filename
            # A step that was sent by value has no file.
            return f"{name} (line {line})" if file.startswith("<") else f"{name} ({file}:{line})"
    return ""


def longest_task(dask_worker: Any) -> RunningTask | None:
    """On a worker: return the task that it has been in for longest, or None if it is in none."""
    with dask_worker.active_threads_lock:
        keys = dict(dask_worker.active_threads)
    tasks = dask_worker.state.tasks
    starts = {thread: tasks[key].start_time for thread, key in keys.items() if key in tasks}
    if not starts:
        return None
    thread = min(starts, key=starts.__getitem__)
    key, input = _inputs.get(thread, (None, ""))
    return RunningTask(
        name=key_split(keys[thread]),
        seconds=time.time() - starts[thread],
        input=input if key == keys[thread] else "",
        place=place_of(thread),
    )


def worker_statuses(dask_scheduler: Any) -> list[WorkerStatus]:
    """On the scheduler: return the status of each worker."""
    return [
        WorkerStatus(
            address=worker.address,
            silence=time.time() - worker.last_seen,
            tasks=sorted({task.prefix.name for task in worker.processing}),
            busy=bool(worker.executing),
            paused=worker.status.name == "paused",
            memory=worker.metrics.get("memory", 0),
            memory_limit=worker.memory_limit or 0,
            seconds=max(worker.executing.values(), default=0.0),
            starting=worker.status.name == "init",
        )
        for worker in dask_scheduler.workers.values()
    ]


def reassign_tasks(addresses: list[str], dask_scheduler: Any) -> None:
    """On the scheduler: give other workers the tasks that wait on these paused ones."""
    keys = [
        task.key
        for address in addresses
        if address in dask_scheduler.workers
        for task in dask_scheduler.workers[address].processing
    ]
    # A released task that is still wanted is scheduled anew, and never on a paused worker.
    dask_scheduler.transitions(dict.fromkeys(keys, "released"), f"daskshard-{time.time()}")
