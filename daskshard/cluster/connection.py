"""A build's use of a running cluster: tasks out, results back, and failures in plain words."""

from __future__ import annotations

import contextlib
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from daskshard.errors import DaskshardError

if TYPE_CHECKING:
    from daskshard.progress import Progress

_POLL_SECONDS = 0.5


class Cluster(Protocol):
    def start(self, progress: Progress) -> contextlib.AbstractContextManager[Connection]:
        """Start the cluster, or join it. Its workers may still be on their way."""


@dataclass(frozen=True)
class Connection:
    """A Dask client. `watch` is called during waits, and raises if no result can come."""

    client: Any
    watch: Callable[[], None] = lambda: None

    def wait_for_a_worker(self) -> None:
        while not self.client.nthreads():
            self.watch()
            time.sleep(0.02)

    def memory_limit(self) -> int | None:
        """The least memory that a worker has, if any has a limit."""
        workers = self.client.scheduler_info()["workers"].values()
        return min(filter(None, (worker["memory_limit"] for worker in workers)), default=None)

    def map(
        self, function: Callable[..., Any], items: Sequence[Any], shared: Any, *, name: str
    ) -> Iterator[tuple[int, Any]]:
        """The number and result of each `function(item, shared)`, as they finish."""
        token = secrets.token_hex(16)
        keys = [(f"{name}-{token}", number) for number in range(len(items))]
        return self._finished(self.client.map(function, items, [shared] * len(items), key=keys))

    def results(self, frame: Any) -> Iterator[tuple[int, Any]]:
        """The number and content of each partition of a dataframe, as they finish."""
        from distributed import futures_of

        futures = futures_of(self.client.persist(frame))
        return self._finished(sorted(futures, key=lambda future: future.key[1]))

    def _finished(self, futures: list[Any]) -> Iterator[tuple[int, Any]]:
        from distributed import KilledWorker

        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        waiting = {future.key: (number, future) for number, future in enumerate(futures)}
        for future in futures:
            future.add_done_callback(done.put)
        try:
            while waiting:
                try:
                    ready = [done.get(timeout=_POLL_SECONDS)]
                except queue.Empty:
                    self.watch()
                    continue
                ready += [done.get() for _ in range(done.qsize())]
                for future, result in zip(ready, self.client.gather(ready), strict=True):
                    yield waiting.pop(future.key)[0], result
                    future.release()  # so that it isn't computed again if its worker is lost
        except KilledWorker as error:
            raise DaskshardError(
                f"Several workers died in the task {error.task}, most likely for want of memory. "
                "Give each more (--dry-run says how much), then run the same command again."
            ) from error
        finally:
            with contextlib.suppress(OSError, RuntimeError):
                if waiting:
                    self.client.cancel([future for _, future in waiting.values()])

    @contextlib.contextmanager
    def listening(self, topic: str, hear: Callable[[Any], None]) -> Iterator[None]:
        """Pass on the messages that tasks log under a topic."""
        self.client.subscribe_topic(topic, lambda event: hear(event[1]))
        try:
            yield
        finally:
            with contextlib.suppress(OSError, RuntimeError):
                self.client.unsubscribe_topic(topic)
