"""Batches made in the background, ahead of the one that is asked for."""

from __future__ import annotations

import collections
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

from daskshard.core.batch import Array
from daskshard.core.threads import DaemonThreads
from daskshard.loading.pace import Pace
from daskshard.loading.reading import Reader

T = TypeVar("T")
Arrays = dict[str, Array]
Coming: TypeAlias = Callable[[], Arrays]  # does what is left to do for a batch, or waits for it

AHEAD = 3  # batches in the making, beside the one that is asked for
_GROWTH, _REMOTE_GROWTH = 8, 2  # a stretch has one batch more for each so many that came before it


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def thread_count(most: int) -> int:
    """Return a thread for each usable core, up to `most`. One core gets two, as reads wait."""
    return min(most, max(2, usable_cores()))


def stretches(first: int, stop: int, longest: int, *, remote: bool = False) -> Iterator[range]:
    """Cut batches into stretches. These start short, so that a look costs no more than it needs."""
    start, growth = first, _REMOTE_GROWTH if remote else _GROWTH
    while start < stop:
        length = min(longest, 1 + (start - first) // growth, stop - start)
        yield range(start, start + length)
        start += length


class Maker(Protocol):
    """What a `Prefetcher` needs of a `BatchMaker`, which says what these members do."""

    batches: int
    pace: Pace

    @property
    def has_transforms(self) -> bool: ...

    def make(self, reader: Reader, index: int, epoch: int) -> Arrays: ...

    def read_stretch(self, reader: Reader, stretch: range, epoch: int) -> list[Coming] | None: ...


class Prefetcher:
    """Threads that work ahead for as long as batches are asked for in order. They end with it.

    With a `step`, the order is that of one of so many processes that take the batches in turns.
    """

    def __init__(self, maker: Maker, reader: Reader, first: int = 0, step: int = 1) -> None:
        self._maker, self._reader, self._step = maker, reader, step
        self._lock = threading.Lock()
        self._next, self._epoch = first, 0
        self._coming: Iterator[Coming] | None = None  # from `_next` on, in `_epoch`
        self._reading = DaemonThreads(maker.pace.ahead, "daskshard-read")
        self._making = DaemonThreads(thread_count(AHEAD), "daskshard-prefetch")

    def get(self, index: int, epoch: int) -> Arrays:
        """Return a batch. If it comes in turn, start on those after it."""
        with self._lock:
            # Held here meanwhile: an interrupt would leave an ended generator behind.
            coming, self._coming = self._coming, None
            if coming is None or index != self._next or epoch != self._epoch:
                self._reading.cancel()
                self._making.cancel()
                in_turn = index < self._step or index == self._next
                coming = self._start(index, epoch) if in_turn else None
            batch = None if coming is None else next(coming)
            self._coming, self._next, self._epoch = coming, index + self._step, epoch
        return self._maker.make(self._reader, index, epoch) if batch is None else batch()

    def _start(self, first: int, epoch: int) -> Iterator[Coming]:
        batches = _Batches(self._maker, self._reader, epoch, self._reading, self._making)
        return batches.of(range(first, self._maker.batches, self._step))

    def close(self) -> None:
        """Drop the batches that nobody has asked for, without waiting for the threads."""
        self._coming = None
        self._reading.close()
        self._making.close()


@dataclass(frozen=True)
class _Batches:
    """An epoch's batches in turn. Its generators hold no `Prefetcher`, which so ends at once."""

    maker: Maker
    reader: Reader
    epoch: int
    reading: DaemonThreads
    making: DaemonThreads

    def of(self, numbers: range) -> Iterator[Coming]:
        if self.maker.pace.longest == 1 and not self.maker.pace.remote:
            return _ahead(self.making, self._singly(numbers), AHEAD)
        batches = self._in_stretches(numbers)
        # Without transforms, what is left to do takes less than a hand-over between threads.
        return _ahead(self.making, batches, AHEAD) if self.maker.has_transforms else batches

    def _singly(self, numbers: range) -> Iterator[Coming]:
        return (partial(self.maker.make, self.reader, index, self.epoch) for index in numbers)

    def _in_stretches(self, numbers: range) -> Iterator[Coming]:
        maker, pace = self.maker, self.maker.pace
        places = stretches(0, len(numbers), pace.longest, remote=pace.remote)
        to_read, to_give = itertools.tee(numbers[own.start : own.stop] for own in places)
        work = (partial(maker.read_stretch, self.reader, own, self.epoch) for own in to_read)
        for read, own in zip(_ahead(self.reading, work, pace.ahead), to_give, strict=True):
            if (batches := read()) is not None:
                yield from batches
            elif maker.has_transforms:
                yield from self._singly(own)
            else:
                yield from _ahead(self.making, self._singly(own), AHEAD)


def _ahead(
    threads: DaemonThreads, work: Iterator[Callable[[], T]], count: int
) -> Iterator[Callable[[], T]]:
    """Yield a way to get each function's result, while the threads call the next `count`."""
    started = collections.deque[Callable[[], T]]()
    for function in work:
        try:
            started.append(partial(_result, threads.submit(function), function))
        except RuntimeError:  # while Python exits, no thread can be started
            started.append(function)
        if len(started) > count:
            yield started.popleft()
    while started:
        yield started.popleft()


def _result(future: Future[T], function: Callable[[], T]) -> T:
    try:
        return future.result()
    except CancelledError:  # another thread has asked out of turn
        return function()
