"""Signs of life from a task that works through many things, so that it isn't taken for stalled."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from distributed import get_worker

from daskshard.cluster.connection import Connection
from daskshard.display.progress import Progress

_Thing = TypeVar("_Thing")
_BEAT_SECONDS = 2.0


@dataclass(frozen=True)
class Heartbeat:
    """Tells the client, under a `topic` of its own, that tasks are getting on."""

    topic: str

    def during(self, things: Iterable[_Thing]) -> Iterator[_Thing]:
        """On a worker: yield the things, and beat now and then between two of them."""
        last = time.monotonic()
        for thing in things:
            if time.monotonic() - last >= _BEAT_SECONDS:
                get_worker().log_event(self.topic, None)
                last = time.monotonic()
            yield thing

    def heard(
        self, connection: Connection, progress: Progress
    ) -> contextlib.AbstractContextManager[None]:
        """On the client: count each beat within the block as progress."""
        return connection.listening(self.topic, lambda _: progress.changed())
