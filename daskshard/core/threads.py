"""Background threads that can't keep Python from exiting.

Python waits for those of `concurrent.futures` without end, so one hanging transform would hold a
failed or interrupted job until its walltime.
"""

from __future__ import annotations

import atexit
import itertools
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
_Work: TypeAlias = "queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]"

_SECONDS_AT_EXIT = 3
_running = weakref.WeakKeyDictionary[threading.Thread, _Work]()


class DaemonThreads:
    """Up to `count` threads, which start as work comes and end with this object."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name, self._numbers = count, name, itertools.count()
        self._work: _Work = queue.SimpleQueue()
        self.close = weakref.finalize(self, _stop, self._work, count)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Call a function in the background. Raise RuntimeError if that can't be done any more."""
        if not self.close.alive or not threading.main_thread().is_alive():
            raise RuntimeError("the threads have ended")
        if (number := next(self._numbers)) < self._count:
            name = f"{self._name}_{number}"
            thread = threading.Thread(target=_serve, args=[self._work], name=name, daemon=True)
            thread.start()
            _running[thread] = self._work
        future: Future[T] = Future()
        self._work.put((future, function))
        return future

    def submit_or_call(self, function: Callable[[], T]) -> Future[T]:
        """Do the same, but call it here once the main thread has ended: a user's own may go on."""
        try:
            return self.submit(function)
        except RuntimeError:
            _run(future := Future[T](), function)
            return future

    def cancel(self) -> None:
        """Cancel the work that hasn't begun."""
        if self.close.alive:
            _stop(self._work, 0)


def _serve(work: _Work) -> None:
    while item := work.get():
        _run(*item)
        del item  # or an idle thread would keep its last batch, and the loader, alive


def _run(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
            del future  # the error's traceback holds this frame, which would make a cycle


def _stop(work: _Work, count: int) -> None:
    """Cancel the work that hasn't begun, and tell each thread to end."""
    try:
        while item := work.get_nowait():
            item[0].cancel()
        count += 1  # the word to end that was just taken
    except queue.Empty:
        pass
    for _ in range(count):
        work.put(None)


@atexit.register
def _wait_briefly() -> None:
    """Let running work end: a thread that Python stops in a library's C++ aborts the process."""
    running = dict(_running)
    for work in running.values():
        _stop(work, len(running))
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for thread in running:
        thread.join(max(0, deadline - time.monotonic()))
