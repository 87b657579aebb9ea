"""Clusters that someone else started."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from daskshard.cluster.connection import Connection
from daskshard.errors import DaskshardError
from daskshard.progress import Progress


@dataclass(frozen=True)
class Scheduler:
    """A running Dask scheduler, by its address or its scheduler file."""

    address: str | os.PathLike[str]

    @contextlib.contextmanager
    def start(self, progress: Progress) -> Iterator[Connection]:
        from distributed import Client

        address = os.fspath(self.address)
        is_file = os.path.isfile(address)
        if not is_file and ":" not in address:
            raise DaskshardError(f"{address} is neither a scheduler file nor HOST:PORT. Check it.")
        try:
            client = Client(
                **{"scheduler_file" if is_file else "address": address}, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise DaskshardError(
                f"Can't reach a Dask scheduler at {address}: {error}. Check that it runs."
            ) from error
        with client:
            yield Connection(client)


@dataclass(frozen=True)
class ActiveClient:
    client: Any

    @classmethod
    def find(cls) -> ActiveClient | None:
        if "distributed" in sys.modules:
            with contextlib.suppress(ValueError):
                return cls(sys.modules["distributed"].default_client())
        return None

    @contextlib.contextmanager
    def start(self, progress: Progress) -> Iterator[Connection]:
        yield Connection(self.client)
