"""The scheduler's side of the check of workers: no worker gets a task until it has passed.

Dask gives no tasks to a worker that is still starting. So the scheduler keeps a worker in that
state until it has answered the check of each build that runs. Nothing is installed on workers.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from distributed import SchedulerPlugin
from distributed.protocol import Serialize, Serialized, deserialize
from distributed.protocol.pickle import dumps

from daskshard.cluster.failures import ClusterFailure, lost_scheduler
from daskshard.errors import DaskshardError

Ask: TypeAlias = "Callable[..., Awaitable[object]]"
"""Calls a function on one worker. An `OSError` is raised if the worker can't be reached."""
Check: TypeAlias = "Callable[[str, Ask], Awaitable[DaskshardError | None]]"
"""Returns what is wrong with the worker at an address, or None."""

_ATTEMPTS = 3  # to reach a worker, before a build that has no other stops
_RETRY_SECONDS = 1.0
_STRAGGLER_SECONDS = 10.0  # that a build's start waits for the others, once a worker has passed
_CANCEL_SECONDS = 5.0  # for the cancellation of a build's tasks to arrive


@dataclass
class _Build:
    client: str
    check: Check
    passed: set[str] = field(default_factory=set)
    pending: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # the other workers
    refusal: DaskshardError | None = None
    over: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition, a refusal or the build's end."""
        while not (condition() or self.refusal or self.over):
            await self.changed.wait()


class Admission(SchedulerPlugin):  # type: ignore[misc]
    """Checks the workers for all builds on a scheduler, and leaves it with the last."""

    name = "daskshard-admission"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.builds: dict[str, _Build] = {}
        self._held: set[str] = set()
        scheduler.add_plugin(self, name=self.name)

    def begin(self, name: str, build: _Build) -> None:
        """Check the workers that are there for a build, and from now on all that join."""
        self.builds[name] = build
        for address in list(self._scheduler.workers):
            self.add_worker(self._scheduler, address)

    def end(self, name: str) -> None:
        """Let the workers that a build holds back go on."""
        build = self.builds.pop(name)
        build.over = True
        build.announce()
        for address, examination in build.pending.items():
            examination.cancel()
            self._release(address)
        if not self.builds:
            self._scheduler.remove_plugin(self.name)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        for build in self.builds.values():
            if worker not in build.passed and worker not in build.pending:
                build.pending[worker] = asyncio.create_task(self._examine(build, worker))
        self._hold(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        """Hold a worker that says it runs. Dask logs that before it hands out tasks."""
        if isinstance(msg, dict) and msg.get("action") == "worker-status-change":
            if (msg["prev-status"], msg["status"]) == ("closing_gracefully", "init"):
                self._wake(topic)
            self._hold(topic)

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        """Forget a worker: another may come at its address."""
        self._held.discard(worker)
        for build in self.builds.values():
            build.passed.discard(worker)
            if examination := build.pending.pop(worker, None):
                examination.cancel()
                build.announce()

    def remove_client(self, scheduler: Any, client: str) -> None:
        """End the builds of a client that Dask has lost, as when it was killed."""
        for name in [name for name, build in self.builds.items() if build.client == client]:
            self.end(name)

    async def before_close(self) -> None:
        for name in list(self.builds):
            self.end(name)

    def _is_pending(self, address: str) -> bool:
        return any(address in build.pending for build in self.builds.values())

    def _hold(self, address: str) -> None:
        if self._is_pending(address) and self._change(address, "running", "init"):
            self._held.add(address)

    def _release(self, address: str) -> None:
        if address in self._held and not self._is_pending(address):
            self._held.remove(address)
            self._change(address, "init", "running")

    def _wake(self, address: str) -> None:
        """Dask has called off a held worker's retirement, and sent it our status as its own."""
        for status in ("paused", "running"):  # only from a pause does it take up its tasks again
            order = {
                "op": "worker-status-change",
                "status": status,
                "stimulus_id": "daskshard-wake",
            }
            self._scheduler.worker_send(address, order)

    def _change(self, address: str, old: str, new: str) -> bool:
        """Change a worker's status, unless it has another by now, as when it retires."""
        worker = self._scheduler.workers.get(address)
        if worker is None or worker.status.name != old:
            return False
        self._scheduler.handle_worker_status_change(new, address, f"daskshard-{time.time()}")
        return True

    async def _examine(self, build: _Build, address: str) -> None:
        """Ask a worker until it passes. It may leave meanwhile, or the build may end."""
        ask = functools.partial(ask_worker, self._scheduler, address)
        for attempt in itertools.count(1):
            check = build.check
            try:
                refusal = await check(address, ask)
            except OSError as error:
                refusal = _unreachable(error) if attempt >= _ATTEMPTS and not build.passed else None
            else:
                if refusal is None:
                    break
            if refusal and check is build.check and not build.refusal:
                build.refusal = refusal
                build.announce()
            await asyncio.sleep(_RETRY_SECONDS)
        del build.pending[address]
        build.passed.add(address)
        self._release(address)
        build.announce()


async def ask_worker(
    scheduler: Any, address: str, function: Callable[..., Any], *arguments: Any
) -> object:
    """Return a function's short result on a worker, or else an exception that says why not."""
    try:
        answer = await scheduler.rpc(address).run(function=dumps(function), args=dumps(arguments))
    except OSError:
        raise
    except Exception as error:  # as when the worker can't import the function
        return error
    if answer["status"] != "OK":
        return Exception(answer["exception_text"])
    # A scheduler leaves results packed, and those of a worker in its process are only marked.
    result = answer["result"]
    if isinstance(result, Serialized):
        return deserialize(result.header, result.frames)
    return result.data if isinstance(result, Serialize) else result


def _unreachable(error: OSError) -> ClusterFailure:
    return ClusterFailure(
        f"The scheduler can't reach its workers: {error}. Check their network interface, and any "
        "firewall."
    )


def _find(name: str, scheduler: Any) -> _Build | None:
    admission: Admission | None = scheduler.plugins.get(Admission.name)
    return admission.builds.get(name) if admission else None


def begin_checks(name: str, client: str, check: Check, dask_scheduler: Any) -> None:
    """Have all workers checked for a build, until it ends or its client is gone."""
    if client in dask_scheduler.clients:
        admission = dask_scheduler.plugins.get(Admission.name) or Admission(dask_scheduler)
        admission.begin(name, _Build(client, check))


def revise_check(name: str, check: Check, dask_scheduler: Any) -> None:
    """Take back a refusal, and put another check to the workers that haven't passed."""
    if build := _find(name, dask_scheduler):
        build.check, build.refusal = check, None


async def first_answers(name: str, dask_scheduler: Any) -> DaskshardError | None:
    """Wait until a worker has passed, and the others have had their say. Return any refusal."""
    if (build := _find(name, dask_scheduler)) is None:
        return lost_scheduler()
    first = set(build.pending)
    await build.until(lambda: build.passed)
    with contextlib.suppress(asyncio.TimeoutError):
        answered = build.until(lambda: first.isdisjoint(build.pending))
        await asyncio.wait_for(answered, _STRAGGLER_SECONDS)
    return lost_scheduler() if build.over else build.refusal


async def next_refusal(name: str, dask_scheduler: Any) -> DaskshardError:
    """Wait until a worker fails a build's check, or until there are no more checks."""
    if (build := _find(name, dask_scheduler)) is None:
        return lost_scheduler()
    await build.until(lambda: False)
    return build.refusal or lost_scheduler()


async def end_checks(name: str, dask_scheduler: Any) -> None:
    """End a build's checks. Its client has released the task `name`, after all its others.

    That news comes by another connection, and a worker that is let go before it would get tasks.
    """
    end = time.monotonic() + _CANCEL_SECONDS
    while build := _find(name, dask_scheduler):
        if build.pending and name in dask_scheduler.tasks and time.monotonic() < end:
            await asyncio.sleep(0.01)
        else:
            dask_scheduler.plugins[Admission.name].end(name)
