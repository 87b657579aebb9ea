"""Many calls on storage, made side by side where each mostly waits."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from itertools import chain
from typing import TypeVar

from daskshard.core.threads import DaemonThreads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MOST_AT_ONCE = 16
_LONG_WAIT_SECONDS = 2e-4  # longer than the page cache takes, and shorter than a disk or a server
_LONG_WAITS = 3  # in a row, since a busy processor makes single calls wait too
_SHARES_A_THREAD, _ITEMS_A_ROUND = 8, 512


def side_by_side(
    call: Callable[[_Item], _Result], items: Iterable[_Item], *, remote: bool
) -> list[_Result]:
    """Return `call(item)` for each item, in order. After an error, no further call starts.

    A disk that answers from memory is quickest without threads, so those start only once calls
    have had to wait, as on a network filesystem. A `remote` store gets them at once.
    """
    listed, results = list(items), list[_Result]()
    if remote and len(listed) > 1:
        return _in_threads(call, listed)
    waits = 0
    while (done := len(results)) < len(listed):
        if waits >= _LONG_WAITS and len(listed) - done > 1:
            # Only for a while, since the waits may have been another program's doing.
            results += _in_threads(call, listed[done : done + _ITEMS_A_ROUND])
            waits = 0
            continue
        start = _idle_seconds()
        results.append(call(listed[done]))
        waits = waits + 1 if _idle_seconds() - start > _LONG_WAIT_SECONDS else 0
    return results


def _idle_seconds() -> float:
    """Return a clock that stands still while any thread runs: one may be holding Python's lock."""
    return time.perf_counter() - time.process_time()


def _in_threads(call: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    step, given_up = len(items) // (MOST_AT_ONCE * _SHARES_A_THREAD) + 1, False

    def share(start: int) -> list[_Result]:
        nonlocal given_up
        try:
            return [call(item) for item in items[start : start + step] if not given_up]
        except BaseException:
            given_up = True
            raise

    threads = DaemonThreads(MOST_AT_ONCE, "daskshard-storage")
    shares: list[Future[list[_Result]]] = []
    try:
        for start in range(0, len(items), step):
            shares.append(threads.submit_or_call(partial(share, start)))
        return list(chain.from_iterable(own.result() for own in shares))
    finally:
        given_up = True  # as after Ctrl-C
        wait([own for own in shares if not own.cancel()])
        threads.close()
