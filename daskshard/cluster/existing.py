"""Clusters that someone else started."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from daskshard.cluster.connection import Connection
from daskshard.cluster.scheduler import log_abandoned_waits, silenced
from daskshard.core.calls import WrongCall, checking_calls, shown
from daskshard.core.storage.files import read_file
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError

_FILE_LIMIT = 16 * 2**20


@checking_calls
@dataclass(frozen=True)
class Scheduler:
    """Run a build on a Dask scheduler that is already running. The build leaves it running.

    Parameters
    ----------
    address
        The scheduler's address, or the path of its scheduler file. Any TLS keys come from Dask's
        configuration.

    Examples
    --------
    >>> Scheduler("tcp://127.0.0.1:8786").address
    'tcp://127.0.0.1:8786'
    """

    address: str | os.PathLike[str]

    def __post_init__(self) -> None:
        if not isinstance(self.address, (str, os.PathLike)):
            wrong = shown(self.address)
            raise WrongCall(f"Scheduler: address: expected HOST:PORT or a file, not {wrong}.")

    @contextlib.contextmanager
    def start(self, progress: Progress) -> Iterator[Connection]:
        """Connect to the scheduler for the length of the block."""
        import asyncio

        from distributed import Client

        address = _address_in(os.path.expanduser(self.address))
        with silenced():  # a lost scheduler gets our own error
            try:
                client = Client(address, set_as_default=False)
            except (OSError, ValueError, TypeError, RuntimeError, asyncio.TimeoutError) as error:
                raise DaskshardError(
                    f"Can't reach a Dask scheduler at {address}: {error}. Check that it runs, and "
                    "that Dask's configuration has any TLS keys that it needs."
                ) from error
            log_abandoned_waits(client)
            try:
                yield Connection(client)
            finally:
                # Closing can fail while the client tries to reconnect to a scheduler that is lost.
                # That must take the place of neither the build's own error nor its result.
                with contextlib.suppress(RuntimeError, OSError, asyncio.TimeoutError):
                    client.close()


def _address_in(given: str) -> str:
    """Return the address in a scheduler file, or `given` itself if it is an address."""
    if not os.path.isfile(given):
        if ":" not in given:
            raise DaskshardError(
                f"{given} is neither a scheduler file nor HOST:PORT. Give the address that "
                "`dask scheduler` prints, or the path of its --scheduler-file."
            )
        return given
    try:
        return str(json.loads(read_file(given, _FILE_LIMIT))["address"])
    except (ValueError, KeyError, TypeError):
        raise DaskshardError(
            f"{given} is not a scheduler file. Give the one that `dask scheduler` wrote.",
            file=given,
        ) from None


@dataclass(frozen=True)
class ActiveClient:
    """The cluster of a Dask client that the user made. Both are left running."""

    client: Any

    @classmethod
    def find(cls) -> ActiveClient | None:
        """Return Dask's default client, or None if there is none."""
        if "distributed" not in sys.modules:  # then there is none, and its import is slow
            return None
        from distributed import default_client

        try:
            client = default_client()
        except ValueError:
            return None
        if client.asynchronous:
            raise DaskshardError(
                "The active Dask client is asynchronous, and `build` would block its loop. "
                "Make one without `asynchronous=True`, or name a `cluster`."
            )
        return cls(client)

    @contextlib.contextmanager
    def start(self, progress: Progress) -> Iterator[Connection]:
        """Yield a connection through the client."""
        yield Connection(self.client, describe=self._describe)

    def _describe(self) -> str:
        # Not every kind of cluster tells what it has asked for.
        if count := len(getattr(self.client.cluster, "requested", ())):
            return f"the cluster has asked for {count:,}, but none has started"
        return "the cluster has none"
