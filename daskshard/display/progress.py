"""How far a build is. The terminal and the dashboard both show this."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from daskshard.core.statistics.profile import Distribution

STAGES = ("compute", "survey", "split", "summarize", "regroup", "plan", "write", "commit")
RARE_STAGES = ("compute", "split", "regroup")  # shown only in the builds that have them


@dataclass
class Stage:
    """`done` of `total` units, of which `resumed` were done by an earlier attempt."""

    unit: str
    total: int
    done: int = 0
    resumed: int = 0
    rows: int = 0
    bytes: int = 0
    started: float = field(default_factory=time.time)
    ended: float | None = None

    @property
    def seconds(self) -> float:
        return (self.ended or time.time()) - self.started

    @property
    def seconds_left(self) -> float | None:
        """An estimate from this attempt's own pace, or None before it has done a unit."""
        own = self.done - self.resumed
        return self.seconds * (self.total - self.done) / own if own else None


class Progress:
    """The state of a build. Each of `listeners` is called after a change, from any thread."""

    def __init__(self, say: Callable[[str], None] = lambda text: None) -> None:
        self.say = say
        # `stages` and `dropped` are replaced, not changed, so other threads can read them unlocked.
        self.stages: dict[str, Stage] = {}
        self.dropped: dict[str, int] = {}
        self.job: dict[str, Any] = {}  # as data, for the wording of the causes in `dropped`
        self.distributions: dict[str, Distribution] = {}
        self.listeners: list[Callable[[Progress], None]] = []
        self._seen: dict[Hashable, tuple[int, int, int, dict[str, int]]] = {}
        self._lock = threading.Lock()

    def start_over(self) -> None:
        """Forget the stages from the survey on, which are to run again."""
        with self._lock:
            self.stages = {name: one for name, one in self.stages.items() if name == "compute"}
            self.dropped = {}

    def begin(self, name: str, total: int = 1, unit: str = "", resumed: int = 0) -> None:
        """Start a stage, which ends the one before."""
        self.end()
        with self._lock:
            self._seen = {}
            self.stages = {**self.stages, name: Stage(unit, total, done=resumed, resumed=resumed)}
        self.changed()

    def advance(
        self,
        name: str,
        key: Hashable,
        rows: int = 0,
        nbytes: int = 0,
        dropped: dict[str, int] | None = None,
        units: int = 1,
    ) -> None:
        """Count all that a task has done so far.

        Nothing counts twice, though Dask runs finished tasks again after losing a worker.
        """
        with self._lock:
            stage = self.stages.get(name)
            had_units, had_rows, had_bytes, had_dropped = self._seen.get(key, (0, 0, 0, {}))
            if stage is None or stage.ended or units <= had_units:
                return
            self._seen[key] = units, rows, nbytes, dropped or {}
            stage.done += units - had_units
            stage.rows += rows - had_rows
            stage.bytes += nbytes - had_bytes
            totals = dict(self.dropped)
            for cause, count in (dropped or {}).items():
                totals[cause] = totals.get(cause, 0) + count - had_dropped.get(cause, 0)
            self.dropped = totals
        self.changed()

    def end(self) -> None:
        """End the running stage, and count all of its units as done."""
        with self._lock:
            for stage in self.stages.values():
                stage.done = stage.total
                stage.ended = stage.ended or time.time()
        self.changed()

    def changed(self) -> None:
        """Call the listeners."""
        for listener in self.listeners:
            listener(self)
