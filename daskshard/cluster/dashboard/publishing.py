"""A build's own page on the scheduler's dashboard: mounting it, and sending it the state.

This leans on Dask's internals, and the scheduler may be anyone's, so any failure here is logged
and costs the page only.
"""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from typing import Any

from daskshard.display.progress import Progress

PAGE = "/daskshard"
MOST_FIELDS = 24
SEND_SECONDS = 0.5
SILENT_SECONDS = 20.0
_CALL_SECONDS = 5.0
_OPERATION = "daskshard_progress"

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def publishing(client: Any, progress: Progress) -> Iterator[str | None]:
    """Show a build on the dashboard. Yields the page's path with any prefix, or None."""
    try:
        path: str | None = client.run_on_scheduler(_mount, callback_timeout=_CALL_SECONDS)
    except Exception:
        logger.debug("The dashboard page could not be mounted.", exc_info=True)
        path = None
    if path is None:
        yield None
        return
    over = threading.Event()
    # It looks at `progress` by the clock, so that tasks and listeners never wait for it.
    sender = threading.Thread(target=_send_until, args=(over, client, progress), daemon=True)
    sender.start()
    try:
        yield path
    finally:
        over.set()
        sender.join(1.0)


def _send_until(over: threading.Event, client: Any, progress: Progress) -> None:
    build, last = secrets.token_hex(8), False
    while not last:
        last = over.wait(SEND_SECONDS)
        try:
            state = json.dumps(_state(progress) | {"build": build, "over": last})
            send = getattr(client.scheduler, _OPERATION)
            client.sync(send, state=state, callback_timeout=_CALL_SECONDS)
        except Exception:
            logger.debug("The dashboard page missed an update.", exc_info=True)


def _state(progress: Progress) -> dict[str, Any]:
    """Durations instead of times, since the scheduler's clock may differ."""
    distributions = list(progress.distributions.items())
    return {
        "stages": {
            name: vars(stage) | {"seconds": stage.seconds, "seconds_left": stage.seconds_left}
            for name, stage in progress.stages.items()
        },
        "dropped": progress.dropped,
        "fields": len(distributions),
        "distributions": {name: vars(found) for name, found in distributions[:MOST_FIELDS]},
    }


class Board:
    """On the scheduler: the builds' states, and the page, which is made when first asked for."""

    app_paths = (PAGE,)

    def __init__(self, scheduler: Any, prefix: str) -> None:
        self._scheduler, self._prefix = scheduler, prefix
        self.path = prefix + PAGE
        self._builds: dict[str, dict[str, Any]] = {}

    def receive(self, state: str) -> None:
        news = json.loads(state) | {"received": time.monotonic()}
        self._builds[news["build"]] = news
        for build, old in list(self._builds.items()):
            if old is not news and not is_running(old):
                del self._builds[build]

    def latest(self) -> dict[str, Any] | None:
        """The newest build that still runs, or else the last that did."""
        return max(reversed(self._builds.values()), key=is_running, default=None)

    def find_handler(self, request: Any, **options: Any) -> Any:
        """Called by Dask's router, for each request that nothing before has taken."""
        if request.path != self.path and not request.path.startswith(f"{self.path}/"):
            return None
        return self._application.find_handler(request, **options)

    def __repr__(self) -> str:
        return f"<bokeh page {self.path}>"  # with "bokeh" here, Dask's sitemap lists `app_paths`

    @functools.cached_property
    def _application(self) -> Any:
        from distributed.dashboard.core import BokehApplication
        from tornado.ioloop import IOLoop

        from daskshard.cluster.dashboard.page import Page

        pages = {PAGE: lambda scheduler, extra, document: Page(self, document)}
        application = BokehApplication(pages, self._scheduler, prefix=self._prefix)
        application.initialize(IOLoop.current())
        application.start()
        self._scheduler.http_application.add_application(application)  # so that Dask stops it
        return application


def is_running(state: dict[str, Any]) -> bool:
    return not state["over"] and time.monotonic() < state["received"] + SILENT_SECONDS


class OnFirstVisit:
    """Mounts Dask's own pages once a browser asks: Bokeh's import would delay each build."""

    app_paths = ()

    def __init__(self, scheduler: Any) -> None:
        self._waiting = [scheduler]
        scheduler.http_application.add_application(self)

    def find_handler(self, request: Any, **options: Any) -> None:
        """Dask's router goes on from here, to the pages that this appends."""
        if self._waiting:
            from distributed.dashboard.scheduler import connect

            scheduler = self._waiting.pop()
            connect(scheduler.http_application, scheduler.http_server, scheduler)

    def __repr__(self) -> str:
        return "<bokeh pages>"  # as for `Board`


def _mount(dask_scheduler: Any) -> str | None:
    """Mount the page once, unless the scheduler was started without a dashboard."""
    if _OPERATION not in dask_scheduler.handlers:
        router = dask_scheduler.http_application
        if not router.applications:
            return None
        board = Board(dask_scheduler, getattr(router.applications[0], "prefix", "").rstrip("/"))
        router.add_application(board)
        dask_scheduler.handlers[_OPERATION] = board.receive
    path: str = dask_scheduler.handlers[_OPERATION].__self__.path
    return path
