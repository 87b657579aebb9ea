"""Starting a Dask scheduler in this process, and keeping Dask's chatter off the terminal."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Iterator

from daskshard.cluster.workers import LOOPBACK
from daskshard.errors import DaskshardError, UsageError

_NEEDLESS_WARNINGS = (
    "Port .* is already in use",  # Dask then takes a free one, and we print the address
    "Creating scratch directories is taking",  # as it may on any busy machine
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
    try:
        with warnings.catch_warnings():
            for message in _NEEDLESS_WARNINGS:
                warnings.filterwarnings("ignore", message)
            yield
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise DaskshardError(f"Can't start the scheduler: {cause}. Check {suspects}.") from error


def silenced(below: int = logging.CRITICAL) -> contextlib.AbstractContextManager[None]:
    """Keep Dask's log records below a level off standard error. The dashboard still has them."""
    from distributed.utils import silence_logging_cmgr

    return silence_logging_cmgr(below)
