"""The client's side of the page: sending a build's state to the scheduler.

The scheduler may be anyone's, so any failure here is logged, and costs the page only.
"""

from __future__ import annotations

import contextlib
import json
import logging
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from daskshard.cluster.connection import Connection
from daskshard.display.progress import Progress

_MOST_FIELDS = 24
_SEND_SECONDS = 0.5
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
    over = threading.Event()
    # It looks at `progress` by the clock, so that tasks and listeners never wait for it.
    sender = threading.Thread(target=_send_until, args=(over, client, build, progress), daemon=True)
    sender.start()
    try:
        yield path
    finally:
        over.set()
        if client.status == "running":
            sender.join(_LAST_SEND_SECONDS)


def _send_until(over: threading.Event, client: Any, build: str, progress: Progress) -> None:
    """Send the state now and then, and once more when the build is over; then take it away."""
    from daskshard.cluster.dashboard.board import end_build

    last = False
    while not last:
        last = over.wait(_SEND_SECONDS)
        with _logging_failure("The dashboard page missed an update."):
            client.set_metadata(build, json.dumps(_state(progress)))
    with _logging_failure("The dashboard page missed the build's end."):
        client.run_on_scheduler(end_build, build)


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
        "dropped": progress.dropped,
        "fields": len(distributions),
        "distributions": {name: vars(found) for name, found in distributions[:_MOST_FIELDS]},
    }
