"""The client's side of the page: sending a build's state to the scheduler, when a browser asks.

The scheduler may be anyone's, so any failure here is logged, and costs the page only.
"""

from __future__ import annotations

import contextlib
import json
import logging
import math
import secrets
import threading
import time
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

from daskshard.cluster.connection import Connection, run_in_loop
from daskshard.core.causes import cause_in_words
from daskshard.display.progress import Progress

_MOST_FIELDS = 24
_INPUTS_SECONDS = 5.0  # between two questions to the workers of the slowest tasks
_LAST_SEND_SECONDS = 10.0  # the longest that a silent scheduler holds up the end of a build

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def publishing(connection: Connection, progress: Progress) -> Iterator[str | None]:
    """Show a build on the dashboard. Yield the page's path with any prefix, or None for no page."""
    from daskshard.cluster.dashboard.board import begin_build

    client = connection.client
    build, path = f"daskshard-{secrets.token_hex(8)}", None
    with _logging_failure("The dashboard page could not be added."):
        path = client.run_on_scheduler(begin_build, build, client.id)
    if path is None:
        yield None
        return
    sender = _Sender(connection, build, progress)
    # A thread of its own, so that tasks and listeners never wait for it.
    thread = threading.Thread(target=sender.run, daemon=True)
    thread.start()
    try:
        yield path
    finally:
        sender.stop()
        if client.status == "running":
            thread.join(_LAST_SEND_SECONDS)


class _Sender:
    """Sleeps until the page asks, by an event that names the workers of the slowest tasks."""

    def __init__(self, connection: Connection, build: str, progress: Progress) -> None:
        self._connection, self._client = connection, connection.client
        self._build, self._progress = build, progress
        self._wanted, self._is_over = threading.Event(), False
        self._slow_workers: Sequence[str] = ()
        self._unanswered: set[str] = set()  # those of them that are being asked
        self._inputs: dict[str, dict[str, str]] = {}  # their answers: the inputs, by task
        self._asked_at = -math.inf

    def stop(self) -> None:
        self._is_over = True
        self._wanted.set()

    def run(self) -> None:
        """Send the state when it is wanted, and once more at the end; then take it away."""
        from daskshard.cluster.dashboard.board import end_build

        with (
            _logging_failure("The dashboard page can't ask for updates."),
            self._connection.listening(self._build, self._hear),
        ):
            while not self._is_over:
                self._wanted.wait()
                self._wanted.clear()
                if not self._is_over:
                    self._send()
                    self._ask_for_inputs()
        self._send()
        with _logging_failure("The dashboard page missed the build's end."):
            self._client.run_on_scheduler(end_build, self._build)

    def _hear(self, slow_workers: Sequence[str]) -> None:
        self._slow_workers = slow_workers
        self._wanted.set()

    def _send(self) -> None:
        with _logging_failure("The dashboard page missed an update."):
            state = _state(self._progress) | {
                "workers": self._connection.workers,
                "jobs": [vars(group) for group in self._connection.jobs()],
                "inputs": dict(ChainMap(*self._inputs.copy().values())),
            }
            self._client.set_metadata(self._build, json.dumps(state))

    def _ask_for_inputs(self) -> None:
        """Ask each of those workers by itself, and wait for none: a slow one may never answer."""
        if not self._slow_workers or time.monotonic() < self._asked_at + _INPUTS_SECONDS:
            return
        self._asked_at, workers = time.monotonic(), set(self._slow_workers)
        for worker in self._inputs.copy().keys() - workers:
            del self._inputs[worker]
        for worker in workers - self._unanswered:
            self._unanswered.add(worker)
            run_in_loop(self._client, self._ask(worker))

    async def _ask(self, worker: str) -> None:
        from daskshard.cluster.dashboard.snapshot import running_inputs

        with _logging_failure("A worker didn't name its input."):
            answers = await self._client.run(running_inputs, workers=[worker], asynchronous=True)
            self._inputs[worker] = answers[worker]
        self._unanswered.discard(worker)


@contextlib.contextmanager
def _logging_failure(message: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.debug(message, exc_info=True)


def _state(progress: Progress) -> dict[str, Any]:
    """Return what the page shows, with durations for times: the scheduler's clock may differ."""
    distributions = list(progress.distributions.items())
    return {
        "stages": {
            name: vars(stage) | {"seconds": stage.seconds, "seconds_left": stage.seconds_left}
            for name, stage in progress.stages.items()
        },
        "dropped": {
            cause_in_words(cause, progress.job): n for cause, n in progress.dropped.items()
        },
        "fields": len(distributions),
        "distributions": {name: vars(found) for name, found in distributions[:_MOST_FIELDS]},
    }
