"""Which inputs share a task of the survey. That decides its cost, and nothing of its result.

A task costs the scheduler about as much as a header costs a worker. So each worker gets a few
tasks, with an even share of the files and of their bytes, since a source may read any of those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from daskshard.planning.describing import stored_bytes
from daskshard.sources.base import Input, Source

_TASKS_A_THREAD, _FEWEST_TASKS = 4, 16
_FEW_FILES, _FEW_BYTES = 8, 2**25  # which aren't worth a further task
# A task's work is lost with its worker, and must end well within a walltime.
_MOST_FILES, _MOST_BYTES, _MOST_BYTES_READ = 256, 2**34, 2**28


@dataclass(frozen=True)
class Share:
    """The files, and their bytes, at which a task has enough."""

    files: int
    nbytes: int

    @classmethod
    def of(cls, source: Source, inputs: Sequence[Input], threads: int) -> Share:
        """Return the share of a task, on a cluster with this many threads."""
        files, nbytes = sum(map(_files, inputs)), sum(map(stored_bytes, inputs))
        tasks = max(_FEWEST_TASKS, threads, min(_TASKS_A_THREAD * threads, files // _FEW_FILES))
        most_bytes = _MOST_BYTES_READ if source.describes_by_reading else _MOST_BYTES
        return cls(
            min(math.ceil(files / tasks), _MOST_FILES),
            min(max(math.ceil(nbytes / tasks), 1), most_bytes),
        )

    def is_exceeded_by(self, input: Input) -> bool:
        """Tell whether several tasks should share an input's files."""
        return len(input.files) > 1 and (
            len(input.files) > max(self.files, _FEW_FILES)
            or stored_bytes(input) > max(self.nbytes, _FEW_BYTES)
        )

    def cut(self, inputs: Sequence[Input]) -> list[range]:
        """Return the places of each task's inputs."""
        tasks, start, files, nbytes = [], 0, 0, 0
        for stop, input in enumerate(inputs, 1):
            files, nbytes = files + _files(input), nbytes + stored_bytes(input)
            if files >= self.files or nbytes >= self.nbytes or stop == len(inputs):
                tasks.append(range(start, stop))
                start, files, nbytes = stop, 0, 0
        return tasks


def _files(input: Input) -> int:
    return len(input.files) or 1
