"""Tasks that each work through several bundles or shards, and report on them together."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from distributed.protocol import pickle

from daskshard.cluster.activity import stop_if_unwanted
from daskshard.core.statistics import merge
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import Names, Results

_LEAST_SILENCE, _MOST_SILENCE = 0.5, 20.0  # seconds between a task's reports
_REPORTS_A_SECOND = 5  # of all tasks


class Advance(NamedTuple):
    """What some work adds to `Progress`."""

    rows: int = 0
    nbytes: int = 0
    dropped: dict[str, int] = {}  # noqa: RUF012
    units: int = 1


Ending: TypeAlias = "Callable[[], tuple[Any, Advance]]"
"""Writes what the work on one bundle or shard leaves on storage, and returns its summary."""


@dataclass(frozen=True)
class Stints:
    """The way that the tasks of a pass work.

    Attributes
    ----------
    work
        Does a stint's work bit by bit, and yields the ending of each bit.
    threads
        Those of the cluster. The more there are, the less often each reports.
    waits
        Whether the endings mostly wait for storage. Each then runs beside the next bit's work.
    """

    work: Callable[[Any], Iterable[Ending]]
    context: TaskContext
    stage: str
    threads: int
    waits: bool

    def reduction(self, stints: Iterable[Any], names: Names) -> Results:
        """Return a task for each stint, and the tree that merges all their summaries in order."""
        # As bytes, which the scheduler passes on. Objects it would rebuild, and pickle anew.
        shared = pickle.dumps(self)
        tasks = [(shared, number, pickle.dumps(own)) for number, own in enumerate(stints)]
        return Results.reduction(_work_through, tasks, names)

    def run(self, number: int, stint: Any) -> Any:
        """On a worker: return the merged summary of a stint."""
        silence = min(max(self.threads / _REPORTS_A_SECOND, _LEAST_SILENCE), _MOST_SILENCE)
        merged, done, due = None, Advance(units=0), time.monotonic() + silence
        # A user's step may fill the same arrays again, while an ending still needs them.
        is_safe = not self.context.pipeline.runs_user_code(len(self.context.pipeline.steps))
        finish = _beside_the_next if self.waits and is_safe else _in_turn
        for summary, advance in finish(_while_wanted(self.work(stint))):
            merged = summary if merged is None else merge(merged, summary)
            done = merge(done, advance)
            if time.monotonic() >= due:
                self.context.report(self.stage, number, *done)
                due = time.monotonic() + silence
        self.context.report(self.stage, number, *done)
        return merged


def _work_through(task: tuple[bytes, int, bytes]) -> Any:
    shared, number, stint = task
    return pickle.loads(shared).run(number, pickle.loads(stint))


def _while_wanted(endings: Iterable[Ending]) -> Iterator[Ending]:
    """Write nothing more for a build that has ended: the next may give a shard the same name."""
    for ending in endings:
        stop_if_unwanted()
        yield ending
        del ending
        stop_if_unwanted()


def _in_turn(endings: Iterable[Ending]) -> Iterator[tuple[Any, Advance]]:
    return map(lambda ending: ending(), endings)  # noqa: C417 (a loop would keep the last rows)


def _beside_the_next(endings: Iterable[Ending]) -> Iterator[tuple[Any, Advance]]:
    """Run each ending in a thread, one at a time, so that slow storage doesn't pile up rows."""
    last: Future[tuple[Any, Advance]] | None = None
    with ThreadPoolExecutor(1, "daskshard-writing") as thread:
        for ending in endings:
            if last is not None:
                yield last.result()
            last = thread.submit(ending)
            del ending  # and with it its rows, as soon as they are written
        if last is not None:
            yield last.result()
