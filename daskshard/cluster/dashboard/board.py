"""The scheduler's side of the page: which builds run, and who looks at them.

A build keeps its state, as JSON, in the scheduler's metadata under a key of its own. Unlike an
event, each update then replaces the last, and unlike a function run there, it isn't logged.
The build sends it only when an open page asks, by an event under the same key.
"""

from __future__ import annotations

import json
import math
import time
from typing import Any

from distributed import SchedulerPlugin

from daskshard.cluster.dashboard.links import PAGE
from daskshard.cluster.dashboard.routes import MountedPage, has_dashboard
from daskshard.cluster.dashboard.snapshot import FinishedTasks, Snapshot, take_snapshot

_ASK_SECONDS = 0.4  # a little under the time between two updates of a page
_SNAPSHOT_SECONDS = 0.9
_SLOW_SECONDS = 2.0  # a running task's input is worth a question to its worker from here on


class Board(SchedulerPlugin):  # type: ignore[misc]
    """Serves the page. It leaves the scheduler once no build runs and no browser has the page."""

    name = "daskshard-page"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._clients: dict[str, str] = {}  # of the running builds, by their keys, oldest first
        self._ended: dict[str, Any] | None = None  # the state of the last build that ended
        self._viewers = 0
        self._asked_at = self._snapshot_at = -math.inf
        self._snapshot: Snapshot | None = None
        self.finished = FinishedTasks()  # since the newest build began
        self.route = MountedPage(scheduler, PAGE, self._show)
        scheduler.add_plugin(self, name=self.name)

    def begin(self, build: str, client: str) -> None:
        """Show a build until it ends, or until its client is gone."""
        self._clients[build] = client
        self.finished = FinishedTasks()

    def end(self, build: str) -> None:
        """Keep a build's last state for the open pages only."""
        if self._clients.pop(build, None) is not None:
            self._ended = self._state(build, running=False) or self._ended
        self._scheduler.task_metadata.pop(build, None)  # Dask has no call that deletes metadata
        self._scheduler._broker.truncate(build)  # nor one for events
        self._leave_if_unused()

    def latest(self) -> dict[str, Any] | None:
        """Return the state of the newest build that still runs, or else of the last that did."""
        if self._clients:
            return self._state(next(reversed(self._clients)), running=True)
        return self._ended

    def look(self) -> Snapshot:
        """Return the cluster's state, and ask the build for its own. All open pages share both."""
        now = time.monotonic()
        if self._snapshot is None or now >= self._snapshot_at + _SNAPSHOT_SECONDS:
            self._snapshot, self._snapshot_at = take_snapshot(self._scheduler), now
        if self._clients and now >= self._asked_at + _ASK_SECONDS:
            self._asked_at = now
            slow = [task.worker for task in self._snapshot.running if task.seconds >= _SLOW_SECONDS]
            self._scheduler.log_event(next(reversed(self._clients)), slow)
        return self._snapshot

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        """Count a task that has finished."""
        if finish == "memory" and self._clients:
            for step in details.get("startstops", ()):
                if step["action"] == "compute":
                    seconds = step["stop"] - step["start"]
                    self.finished.add(self._scheduler.tasks[key], seconds, details["worker"])

    def remove_client(self, scheduler: Any, client: str) -> None:
        """End the builds of a client that Dask has lost, as when it was killed."""
        for build in [build for build, owner in self._clients.items() if owner == client]:
            self.end(build)

    async def close(self) -> None:
        """Leave with the scheduler."""
        self._leave()

    def _state(self, build: str, running: bool) -> dict[str, Any] | None:
        text = self._scheduler.get_metadata([build], None)
        return None if text is None else json.loads(text) | {"build": build, "running": running}

    def _show(self, document: Any) -> None:
        from daskshard.cluster.dashboard.page import Page

        Page(self, document)
        self._viewers += 1
        document.on_session_destroyed(self._lose_viewer)

    def _lose_viewer(self, session_context: Any) -> None:
        self._viewers -= 1
        if not self._viewers:  # or the next page would begin with an old state
            for build in self._clients:
                self._scheduler.task_metadata.pop(build, None)
        self._leave_if_unused()

    def _leave_if_unused(self) -> None:
        if not self._clients and not self._viewers:
            self._leave()

    def _leave(self) -> None:
        if self._scheduler.plugins.get(self.name) is self:
            self._scheduler.remove_plugin(self.name)
            self.route.remove()


def begin_build(build: str, client: str, dask_scheduler: Any) -> str | None:
    """Show a build, and return its page's path; or None if the scheduler has no dashboard."""
    if not has_dashboard(dask_scheduler):
        return None
    board: Board = dask_scheduler.plugins.get(Board.name) or Board(dask_scheduler)
    board.begin(build, client)
    return board.route.path


def end_build(build: str, dask_scheduler: Any) -> None:
    """Take a build off the scheduler."""
    dask_scheduler.plugins[Board.name].end(build)
