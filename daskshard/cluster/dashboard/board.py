"""The scheduler's side of the page: which builds run, and who looks at them.

A build keeps its state, as JSON, in the scheduler's metadata under a key of its own. Unlike an
event, each update then replaces the last, and unlike a function run there, it isn't logged.
"""

from __future__ import annotations

import json
from typing import Any

from distributed import SchedulerPlugin

from daskshard.cluster.dashboard.links import PAGE
from daskshard.cluster.dashboard.routes import MountedPage, has_dashboard


class Board(SchedulerPlugin):  # type: ignore[misc]
    """Serves the page. It leaves the scheduler once no build runs and no browser has the page."""

    name = "daskshard-page"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._clients: dict[str, str] = {}  # of the running builds, by their keys, oldest first
        self._ended: dict[str, Any] | None = None  # the state of the last build that ended
        self._viewers = 0
        self.route = MountedPage(scheduler, PAGE, self._show)
        scheduler.add_plugin(self, name=self.name)

    def begin(self, build: str, client: str) -> None:
        """Show a build until it ends, or until its client is gone."""
        self._clients[build] = client

    def end(self, build: str) -> None:
        """Keep a build's last state for the open pages only."""
        if self._clients.pop(build, None) is not None:
            self._ended = self._state(build, running=False) or self._ended
        self._scheduler.task_metadata.pop(build, None)  # Dask has no call that deletes metadata
        self._leave_if_unused()

    def latest(self) -> dict[str, Any] | None:
        """Return the state of the newest build that still runs, or else of the last that did."""
        if self._clients:
            return self._state(next(reversed(self._clients)), running=True)
        return self._ended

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

        Page(self.latest, document)
        self._viewers += 1
        document.on_session_destroyed(self._lose_viewer)

    def _lose_viewer(self, session_context: Any) -> None:
        self._viewers -= 1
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
