"""Pages on a scheduler's web server, whose Bokeh applications are made at their first visit.

Bokeh's import would delay every build, and most are never looked at. Dask has no public way to add
a page to a running scheduler, so all that leans on its web server's insides is here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tornado import web
from tornado.ioloop import IOLoop


def dashboard_socket(scheduler: Any) -> tuple[str, int]:
    """Return the host and port that the dashboard of a scheduler in this process listens on."""
    return scheduler.http_server.address, scheduler.http_server.port


def has_dashboard(scheduler: Any) -> bool:
    """Tell whether a scheduler has Dask's pages, or will have them at the first visit."""
    return bool(_applications(scheduler))


def add_dasks_pages(scheduler: Any) -> None:
    """Give a scheduler that started without a dashboard the usual one, once a browser asks."""
    _applications(scheduler).append(_DasksPages(scheduler))


def _applications(scheduler: Any) -> list[Any]:
    """Return the list that Dask's router goes through, until an application takes a request."""
    return scheduler.http_application.applications


class _DasksPages(web.Application):
    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._added = False

    def find_handler(self, request: Any, **options: Any) -> Any:
        """Append Dask's pages and take no request, so that the router goes on to them."""
        if not self._added:
            from distributed.dashboard.scheduler import connect

            self._added = True
            connect(self._scheduler.http_application, self._scheduler.http_server, self._scheduler)
        return None


class MountedPage(web.Application):
    """A page beside Dask's own, until it is removed. `fill` gets each visitor's Bokeh document."""

    def __init__(self, scheduler: Any, page: str, fill: Callable[[Any], None]) -> None:
        super().__init__()
        self._scheduler, self._page, self._fill = scheduler, page, fill
        self._prefix = getattr(_applications(scheduler)[0], "prefix", "").rstrip("/")
        self._bokeh: Any = None
        self.path: str = self._prefix + page
        _applications(scheduler).append(self)

    def find_handler(self, request: Any, **options: Any) -> Any:
        """Return Bokeh's handler for the page and what lies below it, and None for other paths."""
        if request.path != self.path and not request.path.startswith(f"{self.path}/"):
            return None
        if self._bokeh is None:
            self._bokeh = self._start_bokeh()
        return self._bokeh.find_handler(request, **options)

    def remove(self) -> None:
        """Take the page off the server, and stop Bokeh's timers."""
        _applications(self._scheduler).remove(self)
        if self._bokeh is not None:
            self._bokeh.stop()

    def _start_bokeh(self) -> Any:
        from distributed.dashboard.core import BokehApplication

        pages = {self._page: lambda scheduler, extra, document: self._fill(document)}
        application = BokehApplication(pages, self._scheduler, prefix=self._prefix)
        application.initialize(IOLoop.current())
        application.start()
        return application
