"""The build's handle on a process that submits its jobs, and cancels them however it ends.

Only the process that runs a submit command learns the job's id. So that is the guardian, which
outlives even a build that is killed while it submits. `guarding.py` is its program.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from daskshard.cluster.batch import commands, guarding
from daskshard.cluster.batch.queue import SETTINGS, Queue, QueuedJob, Submission
from daskshard.cluster.failures import AGAIN
from daskshard.errors import DaskshardError

# When all processes are ended at once, it goes last.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: None);"
    f"sys.path[:] = sys.argv[1:]; from {guarding.__name__} import guard; guard()"
)
_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))


class Guardian:
    """Starts that process, which also removes `folder` at the end."""

    def __init__(self, folder: os.PathLike[str], kind: str, settings: dict[str, Any]) -> None:
        self._folder, self._queue = os.fspath(folder), Queue(kind, settings)
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-I",
                "-S",
                "-B",
                "-c",
                _PROGRAM,
                *map(str, sys.path),
                _PACKAGE_PARENT,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of reach of signals to the build's process group
        )
        self._lock = threading.Lock()
        self._awaited: dict[str, Future[QueuedJob]] = {}
        self._jobs: dict[QueuedJob, None] = {}  # in case the guardian itself is killed
        self._has_ended = self._has_finished = False
        self._reader = threading.Thread(target=self._read_answers, daemon=True)
        self._reader.start()
        needed = {name: settings.get(name) for name in SETTINGS}
        self._send((self._folder, kind, needed, commands.TIMEOUT_SECONDS))

    def submit(self, submission: Submission) -> Future[QueuedJob]:
        """Have a job submitted now, and cancelled at the end."""
        answer: Future[QueuedJob] = Future()
        answer.set_running_or_notify_cancel()
        self._awaited[submission.name] = answer
        if self._has_ended:
            raise _gone()
        self._send(submission)
        return answer

    def forget(self, jobs: list[QueuedJob]) -> None:
        """Leave jobs that have ended alone."""
        for job in jobs:
            self._jobs.pop(job, None)
        self._send(jobs)

    def finish(self) -> None:
        """Have the jobs cancelled and the folder removed now, and wait for that."""
        if self._has_finished:
            return
        self._send(None)  # a fork of this process may hold the pipe open
        status = self._process.wait()
        self._has_finished = True
        self._reader.join()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with self._lock, contextlib.suppress(BrokenPipeError):
                pipe.close()
        if status:
            guarding.cancel(self._queue, list(self._jobs))
            guarding.remove(self._folder)

    def _send(self, message: object) -> None:
        pipe = self._process.stdin
        assert pipe is not None
        with self._lock, contextlib.suppress(BrokenPipeError):
            if not pipe.closed:
                pipe.write(pickle.dumps(message))
                pipe.flush()

    def _read_answers(self) -> None:
        assert self._process.stdout is not None
        for name, outcome in guarding.messages(self._process.stdout):
            if isinstance(outcome, QueuedJob):
                self._jobs[outcome] = None
                self._awaited.pop(name).set_result(outcome)
            else:
                self._awaited.pop(name).set_exception(outcome)
        self._has_ended = True
        for answer in list(self._awaited.values()):
            answer.set_exception(_gone())


def _gone() -> DaskshardError:
    return DaskshardError(
        "The process that submits the build's jobs was ended. Cancel any job that is left in the "
        f"queue. {AGAIN}"
    )


@contextlib.contextmanager
def guarded(folder: os.PathLike[str], kind: str, settings: dict[str, Any]) -> Iterator[Guardian]:
    """Run a guardian, which finishes with the block at the latest."""
    guardian = Guardian(folder, kind, settings)
    try:
        yield guardian
    finally:
        guardian.finish()
