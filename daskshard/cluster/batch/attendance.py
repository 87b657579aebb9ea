"""Which jobs have workers. The scheduler tells of each that comes or goes, so nothing polls it."""

from __future__ import annotations

import time
from typing import Any

from distributed import SchedulerPlugin

from daskshard.cluster.batch.jobqueue import job_name_of


class Attendance(SchedulerPlugin):  # type: ignore[misc]
    """Changes in the scheduler's loop. Other threads may look single jobs up, by their names.

    Attributes
    ----------
    workers
        How many workers each job has now. A job that never had one is left out.
    left_at
        When each job last lost a worker.
    """

    name = "daskshard-attendance"

    def __init__(self) -> None:
        self.workers: dict[str, int] = {}
        self.left_at: dict[str, float] = {}
        self._jobs: dict[str, str] = {}  # by the addresses of their workers

    @property
    def is_empty(self) -> bool:
        """Whether no job has a worker."""
        return not self._jobs

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """Count a worker for its job."""
        if worker in scheduler.workers and worker not in self._jobs:
            job = self._jobs[worker] = job_name_of(scheduler.workers[worker].name)
            self.workers[job] = self.workers.get(job, 0) + 1

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        """Take a worker off its job."""
        if (job := self._jobs.pop(worker, None)) is not None:
            self.left_at[job] = time.monotonic()
            self.workers[job] -= 1
