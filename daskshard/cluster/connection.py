"""A build's use of a running cluster: tasks out, results back, and failures explained."""

from __future__ import annotations

import contextlib
import functools
import queue
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from daskshard.cluster.long_errors import Envelope, keeping_errors_whole
from daskshard.errors import DaskshardError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from daskshard.cluster.batch.queue import JobGroup
    from daskshard.display.progress import Progress

Tolerated: TypeAlias = "tuple[type[Exception], ...]"

_POLL_SECONDS = 0.5
_FEWEST_PLANNED_THREADS = 64
_MORE_MEMORY = (
    "Give each worker more memory (--dry-run says how much), then run the same command again."
)


def run_in_loop(owner: Any, call: Coroutine[Any, Any, Any]) -> Future[Any]:
    """Start a coroutine in the event loop of a Dask client or scheduler, from another thread."""
    import asyncio

    return asyncio.run_coroutine_threadsafe(call, owner.loop.asyncio_loop)


@keeping_errors_whole()
def _call(function: Callable[..., Any], item: Any, shared: Any) -> Any:
    return function(item, shared)


class WorkersDied(DaskshardError):
    """Dask has given up the tasks of workers that kept dying, those that only waited there too."""

    suspects: Sequence[int] = ()  # their numbers, if they are the tasks that were asked for


class Cluster(Protocol):
    """A place where a build can run."""

    def start(self, progress: Progress) -> contextlib.AbstractContextManager[Connection]:
        """Start the cluster, or join it. Its workers may still be on their way."""


@dataclass(frozen=True)
class Connection:
    """A Dask client, and what is known of its cluster.

    Attributes
    ----------
    watch
        Called during waits. It raises if no result can come.
    describe
        Says where workers are to come from, while there are none.
    dashboard
        The host and port of the dashboard, if this process serves it.
    local
        Whether the workers share this process's code and files for certain.
    workers
        How many the build has asked for, if it starts them itself.
    jobs
        Counts the build's jobs in a batch system, by their state.
    logs
        Gives the files that its workers log to, the most telling first, if this process sees any.
    """

    client: Any
    watch: Callable[[], None] = lambda: None
    describe: Callable[[], str] = lambda: "the cluster has none"
    dashboard: tuple[str, int] | None = None
    local: bool = False
    workers: int | None = None
    jobs: Callable[[], list[JobGroup]] = list
    logs: Callable[[], Sequence[Path]] = tuple

    def wait(self, call: Coroutine[Any, Any, Any]) -> Any:
        """Return the result of an asynchronous call of the client, calling `watch` meanwhile."""
        from concurrent.futures import wait

        # If `watch` raises, the call is left to end as its futures are cancelled. A gather that is
        # cancelled itself leaves parts behind, which log tracebacks.
        task = run_in_loop(self.client, call)
        while not wait([task], _POLL_SECONDS).done:
            self.watch()
        return task.result()

    def wait_for_a_worker(self) -> None:
        """Return once the cluster has a worker."""
        while not self.client.nthreads():
            self.watch()
            time.sleep(0.02)

    def threads(self) -> int:
        """Return how many tasks at once to plan for. Someone else's cluster may yet grow."""
        return self.workers or max(sum(self.client.nthreads().values()), _FEWEST_PLANNED_THREADS)

    def memory_limit(self) -> int | None:
        """Return the least memory that a worker has, or None if none has a limit."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return min(filter(None, (worker["memory_limit"] for worker in workers)), default=None)

    def map(
        self,
        function: Callable[..., Any],
        items: Sequence[Any],
        shared: Any,
        *,
        name: str,
        label: Callable[[int], str] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Yield the number and result of each `function(item, shared)`, as they finish.

        `label` names an item by its number, should workers die of it.
        """
        return self._finished(self.submit(function, items, shared, name=name), (), label)

    def submit(
        self, function: Callable[..., Any], items: Sequence[Any], shared: Any, *, name: str
    ) -> list[Any]:
        """Return a future of each `function(item, shared)`, which a later item's list may hold."""
        token = secrets.token_hex(16)
        keys = [(f"{name}-{token}", number) for number in range(len(items))]
        task = functools.partial(_call, function)
        return list(self.client.map(task, items, [shared] * len(items), key=keys))

    def finishing(
        self, futures: list[Any], label: Callable[[int], str], *, gather: bool
    ) -> Iterator[tuple[int, Any]]:
        """Yield each future's number and result. Without `gather`, that stays on its worker."""
        return self._finished(futures, (), label, gather)

    def results(
        self, frame: Any, despite: Tolerated = (), priority: Callable[[Any], int] | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Yield the number and content of each partition of a dataframe, as they finish.

        An error of a kind in `despite` stands for its partition, and the others go on. `priority`
        gives that of a task by its key.
        """
        from distributed import futures_of

        # Not `dask.annotate`, under which a dataframe warns.
        futures = futures_of(self.client.persist(frame, priority=priority or 0))
        # A partition's key is its frame's name and its number.
        return self._finished(sorted(futures, key=lambda future: future.key[1]), despite)

    def _finished(
        self,
        futures: list[Any],
        despite: Tolerated,
        label: Callable[[int], str] | None = None,
        gather: bool = True,
    ) -> Iterator[tuple[int, Any]]:
        """Yield each future's place and result as they finish. Closing cancels the others."""
        from dask.utils import key_split
        from distributed import KilledWorker

        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        waiting = {future.key: (number, future) for number, future in enumerate(futures)}
        for future in futures:
            future.add_done_callback(done.put)
        watch_at = time.monotonic() + _POLL_SECONDS
        try:
            while waiting:
                if time.monotonic() >= watch_at:
                    self.watch()
                    watch_at = time.monotonic() + _POLL_SECONDS
                try:
                    ready = [done.get(timeout=_POLL_SECONDS)]
                except queue.Empty:
                    continue
                ready += [done.get() for _ in range(done.qsize())]
                for future in [one for one in ready if despite and one.status == "error"]:
                    error = future.exception()
                    error = error.error if isinstance(error, Envelope) else error
                    if isinstance(error, despite):
                        ready.remove(future)
                        yield waiting.pop(future.key)[0], error
                for future in [one for one in ready if not gather and one.status == "finished"]:
                    ready.remove(future)
                    yield waiting.pop(future.key)[0], future
                results = self.wait(self.client.gather(ready, asynchronous=True))
                for future, result in zip(ready, results, strict=True):
                    yield waiting.pop(future.key)[0], result
                    future.release()  # so that it isn't computed again if its worker is lost
        except Envelope as envelope:
            raise envelope.error from None
        except KilledWorker as error:
            failed = [number for number, future in waiting.values() if future.status == "error"]
            suspects = failed if error.task in waiting else []
            on = f" on {' or '.join(map(label, suspects))}" if label and suspects else ""
            died = WorkersDied(
                f"Several workers died in the task {key_split(error.task)}{on}, most likely "
                f"because they ran out of memory. {_MORE_MEMORY} If that doesn't help, an input "
                "file may be damaged."
            )
            died.suspects = suspects
            raise died from error
        except MemoryError as error:
            raise DaskshardError(f"A worker ran out of memory. {_MORE_MEMORY}") from error
        finally:
            with contextlib.suppress(OSError, RuntimeError):
                if waiting and self.client.status == "running":
                    self.client.cancel([future for _, future in waiting.values()])

    @contextlib.contextmanager
    def listening(self, topic: str, hear: Callable[[Any], None]) -> Iterator[None]:
        """Pass on the messages that tasks log under a topic."""
        self.client.subscribe_topic(topic, lambda event: hear(event[1]))
        try:
            yield
        finally:
            with contextlib.suppress(OSError, RuntimeError):
                if self.client.status == "running":
                    self.client.unsubscribe_topic(topic)
