"""Batches made in the background, ahead of the one that is asked for."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Protocol, TypeAlias, TypeVar

from daskshard.core.batch import Array
from daskshard.loading.reading import Reader
from daskshard.loading.threads import DaemonThreads

T = TypeVar("T")
Arrays = dict[str, Array]
Coming: TypeAlias = Callable[[], Arrays]  # does what is left to do for a batch, or waits for it

AHEAD = 3  # batches in the making, beside the one that is asked for
_STRETCHES_AHEAD = 2
_GROWTH = 8  # a stretch has one batch more for each so many that came before it


def thread_count(most: int) -> int:
    """Return a thread for each usable core, up to `most`. One core gets two, as reads wait."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(most, max(2, cores or 1))


def stretches(first: int, stop: int, longest: int) -> Iterator[range]:
    """Cut batches into stretches. These start short, so that a look costs no more than it needs."""
    start = first
    while start < stop:
        length = min(longest, 1 + (start - first) // _GROWTH, stop - start)
        yield range(start, start + length)
        start += length


class Maker(Protocol):
    """What a `Prefetcher` needs of a `BatchMaker`, which says what these members do."""

    batches: int
    longest_stretch: int

    @property
    def has_transforms(self) -> bool: ...

    def make(self, reader: Reader, index: int, epoch: int) -> Arrays: ...

    def read_stretch(self, reader: Reader, stretch: range, epoch: int) -> list[Coming]: ...


class Prefetcher:
    """Threads that work ahead for as long as batches are asked for in order. They end with it."""

    def __init__(self, maker: Maker, reader: Reader, first: int = 0) -> None:
        self._maker, self._reader = maker, reader
        self._lock = threading.Lock()
        self._next, self._epoch = first, 0
        self._coming: Iterator[Coming] | None = None  # from `_next` on, in `_epoch`
        self._reading = DaemonThreads(_STRETCHES_AHEAD, "daskshard-read")
        self._making = DaemonThreads(thread_count(AHEAD), "daskshard-prefetch")

    def get(self, index: int, epoch: int) -> Arrays:
        """Return a batch. If it comes in turn, start on those after it."""
        with self._lock:
            # Held here meanwhile: an interrupt would leave an ended generator behind.
            coming, self._coming = self._coming, None
            if coming is None or index != self._next or epoch != self._epoch:
                del coming  # cancels its work, before any more is queued
                coming = self._start(index, epoch) if index in (0, self._next) else None
            batch = None if coming is None else next(coming)
            self._coming, self._next, self._epoch = coming, index + 1, epoch
        return self._maker.make(self._reader, index, epoch) if batch is None else batch()

    def _start(self, first: int, epoch: int) -> Iterator[Coming]:
        maker, reader = self._maker, self._reader
        if maker.longest_stretch == 1:
            numbers = range(first, maker.batches)
            work = (functools.partial(maker.make, reader, index, epoch) for index in numbers)
            return _ahead(self._making, work, AHEAD)
        batches = _in_stretches(maker, reader, self._reading, first, epoch)
        # Without transforms, what is left to do takes less than a hand-over between threads.
        return _ahead(self._making, batches, AHEAD) if maker.has_transforms else batches

    def close(self) -> None:
        """Drop the batches that nobody has asked for, without waiting for the threads."""
        self._coming = None
        self._reading.close()
        self._making.close()


def _in_stretches(
    maker: Maker, reader: Reader, threads: DaemonThreads, first: int, epoch: int
) -> Iterator[Coming]:
    """Yield each batch from `first` on, while the threads read the stretches after its own."""
    to_read, to_give = itertools.tee(stretches(first, maker.batches, maker.longest_stretch))
    work = (functools.partial(maker.read_stretch, reader, own, epoch) for own in to_read)
    for read, stretch in zip(_ahead(threads, work, _STRETCHES_AHEAD), to_give, strict=True):
        read = functools.cache(read)
        for place in range(len(stretch)):
            yield functools.partial(_finish, read, place)


def _finish(read: Callable[[], list[Coming]], place: int) -> Arrays:
    return read()[place]()


def _handles(future: Future[T]) -> tuple[Callable[[], T], Callable[[], object]]:
    return future.result, future.cancel


def _ahead(
    threads: DaemonThreads, work: Iterator[Callable[[], T]], count: int
) -> Iterator[Callable[[], T]]:
    """Yield a way to get each function's result, while the threads call the next `count`."""
    started = collections.deque[tuple[Callable[[], T], Callable[[], object]]]()
    try:
        for function in work:
            try:
                started.append(_handles(threads.submit(function)))
            except RuntimeError:  # while Python exits, no thread can be started
                started.append((function, lambda: None))
            if len(started) > count:
                yield started.popleft()[0]
        while started:
            yield started.popleft()[0]
    finally:
        for _, cancel in started:
            cancel()
