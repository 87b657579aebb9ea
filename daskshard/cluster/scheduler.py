"""Starting a Dask scheduler in this process, and keeping Dask's chatter off the terminal."""

from __future__ import annotations

import contextlib
import logging
import resource
import warnings
from collections.abc import Iterator
from typing import Any

from daskshard.cluster.workers import LOOPBACK
from daskshard.errors import DaskshardError, UsageError, warn

_NEEDLESS_WARNINGS = (
    "Port .* is already in use",  # Dask then takes a free one, and we print the address
    "Creating scratch directories is taking",  # as it may on any busy machine
)
_OPEN_FILES = (2**16, 10_240)  # macOS may refuse the first, whatever its hard limit
_FILES_PER_WORKER = 4  # the scheduler's connections, or the launcher's pipes
_OTHER_FILES = 64
_LESS_HOUSEKEEPING = {
    "distributed.admin.tick.interval": "500ms",  # it only measures how late the event loop is
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # It weighs every worker to drop spare copies of results, and ours are soon released anyway.
    "distributed.scheduler.active-memory-manager.start": False,
}


def allow_open_files(workers: int) -> None:
    """Raise this process's limit of open files, often 1,024, and warn if it is still too low."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    for wanted in _OPEN_FILES:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if limit > soft:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
    if soft < (needed := _OTHER_FILES + _FILES_PER_WORKER * workers):
        warn(
            f"This process may open {soft:,} files, and its {workers:,} workers may need "
            f"{needed:,}. Raise `ulimit -Hn`, or use fewer workers."
        )


def dashboard_on_loopback(address: str) -> str:
    """Return HOST:PORT, on loopback if no host is given: Dask would open it to every machine."""
    host, _, port = address.rpartition(":")
    if not (port.isdigit() and int(port) < 2**16):
        raise UsageError(f"The dashboard's address must be PORT or HOST:PORT, not {address!r}.")
    return f"{host or LOOPBACK}:{port}"


@contextlib.contextmanager
def starting_scheduler(suspects: str) -> Iterator[None]:
    """Explain a scheduler's failure to start in the block, and name the settings to check."""
    import dask

    # Or else it would remove scratch folders of other machines, whose locks it may not see.
    no_sweep = {"distributed.worker.use-file-locking": False}
    try:
        with warnings.catch_warnings(), dask.config.set(no_sweep | _less_housekeeping()):
            for message in _NEEDLESS_WARNINGS:
                warnings.filterwarnings("ignore", message)
            yield
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise DaskshardError(f"Can't start the scheduler: {cause}. Check {suspects}.") from error


def _less_housekeeping() -> dict[str, object]:
    """Return our settings of a scheduler's periodic work, but for those that the user has set."""
    import dask
    import distributed  # noqa: F401, for its defaults

    defaults = dask.config.merge(*dask.config.defaults)
    return {
        name: value
        for name, value in _LESS_HOUSEKEEPING.items()
        if dask.config.get(name) == dask.config.get(name, config=defaults)
    }


def log_abandoned_waits(client: Any) -> None:
    """Have a client's own event loop put timeouts and broken connections in Dask's log.

    Dask's streams wait with timers. If one runs out just as the loop stops, nobody hears of it,
    and asyncio would print a traceback for that.
    """
    import asyncio

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if "future" in context and isinstance(error, (asyncio.TimeoutError, OSError)):
            logging.getLogger("distributed").info("%s: %r", context["message"], error)
        else:
            loop.default_exception_handler(context)

    client.loop.asyncio_loop.set_exception_handler(handle)


def silenced(below: int = logging.CRITICAL) -> contextlib.AbstractContextManager[None]:
    """Keep Dask's log records below a level off standard error. The dashboard still has them."""
    from distributed.utils import silence_logging_cmgr

    return silence_logging_cmgr(below)
