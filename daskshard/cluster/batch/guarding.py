"""The guardian's program: it submits jobs as it is told, and cancels them when its input ends.

Even SIGKILL of the build ends that input. Messages are pickles: first the settings, then each
`Submission`, or a list of jobs that are over. Nothing here may import Dask.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

from daskshard.cluster.batch.queue import Queue, QueuedJob, Submission, cancellations
from daskshard.core.wording import counted

_LAST_SUBMIT_SECONDS = 20.0  # at the end, the wait for the ids of jobs that are being submitted


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Yield what the other process sends, until it sends None or is gone."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while (message := pickle.load(pipe)) is not None:
            yield message


def cancel(queue: Queue, jobs: Sequence[QueuedJob]) -> None:
    """Cancel jobs, the newest first, so that those that wait don't start in the others' place."""
    for command, _ in cancellations(jobs[::-1]):
        if problem := queue.cancel(command):
            _warn(f"Some jobs could not be cancelled ({problem}). Run: {shlex.join(command)}")


def remove(folder: str) -> None:
    """Remove the folder of the keys and logs."""
    for _ in range(2):  # a job that was just starting may add its log
        shutil.rmtree(folder, ignore_errors=True)


def _warn(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(f"Warning: {text}", file=sys.stderr)


class _Jobs:
    """The jobs that are in the queue, and those on their way there."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._queued: dict[QueuedJob, None] = {}
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def submit(self, submission: Submission) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threading.Thread(target=self._submit, args=(submission,)))
        self._threads[-1].start()

    def forget(self, jobs: list[QueuedJob]) -> None:
        with self._lock:
            for job in jobs:
                self._queued.pop(job, None)

    def take(self) -> list[QueuedJob]:
        """Return the queued jobs, oldest first, and forget them."""
        with self._lock:
            jobs, self._queued = list(self._queued), {}
        return jobs

    def end_submissions(self, deadline: float) -> None:
        """Wait for the submit commands that still run, and end those that take too long."""
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if hanging := [thread for thread in self._threads if thread.is_alive()]:
            self._queue.close()
            for thread in hanging:
                thread.join()
            _warn(f"{counted(len(hanging), 'submission')} got no answer. {self._queue.stray}")

    def _submit(self, submission: Submission) -> None:
        outcome: QueuedJob | Exception
        try:
            outcome = self._queue.submit(submission)
        except Exception as error:  # the build raises it
            outcome = error
        with self._lock, contextlib.suppress(BrokenPipeError):
            if isinstance(outcome, QueuedJob):
                self._queued[outcome] = None
            # Unbuffered, or a dead build would make this process fail as it exits.
            answer = pickle.dumps((submission.name, outcome))
            while answer:
                answer = answer[os.write(sys.stdout.fileno(), answer) :]


def guard() -> None:
    """Serve a build until it ends, and clean up after it."""
    received = messages(sys.stdin.buffer)
    folder, kind, settings, timeout = next(received)
    jobs, queue = _Jobs(Queue(kind, settings, timeout)), Queue(kind, settings, timeout)
    try:
        for message in received:
            if isinstance(message, Submission):
                jobs.submit(message)
            else:
                jobs.forget(message)
    finally:
        deadline = time.monotonic() + min(_LAST_SUBMIT_SECONDS, timeout / 3)
        cancel(queue, jobs.take())  # at once, whatever the submissions do
        jobs.end_submissions(deadline)
        cancel(queue, jobs.take())
        remove(folder)
