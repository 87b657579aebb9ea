"""A process that cancels a build's jobs and removes its keys, however the build ends.

It reads a line of JSON for each job, and acts when its input closes, which even SIGKILL brings
about. It runs as a script, and needs the standard library alone.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence

_CANCEL_SECONDS = 60


class Guardian:
    """The build's handle on that process, which removes `folder` at the end."""

    def __init__(self, folder: os.PathLike[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of signals to the build's process group
        )

    def remember(self, job_id: str, cancel_command: Sequence[str]) -> None:
        """Have a job cancelled at the end, by this command with the job's id after it."""
        self._send([job_id, cancel_command])

    def forget(self, job_id: str) -> None:
        """Leave a job that has ended alone."""
        self._send([job_id, None])

    def finish(self) -> None:
        """Have the jobs cancelled and the folder removed now, and wait for that."""
        if self._process.returncode is None:
            self._send(None)  # a fork of this process may hold the pipe open
            self._process.communicate()

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")


@contextlib.contextmanager
def guarded(folder: os.PathLike[str]) -> Iterator[Guardian]:
    """Run a guardian, which finishes with the block at the latest."""
    guardian = Guardian(folder)
    try:
        yield guardian
    finally:
        guardian.finish()


def _read_jobs() -> dict[str, list[str]]:
    """Wait for the build's end, and return the cancel command of each job that is left, by id."""
    jobs = {}
    for message in map(json.loads, sys.stdin):
        if message is None:
            break
        job_id, command = message
        jobs[job_id] = command
    return {job_id: command for job_id, command in jobs.items() if command}


def _guard(folder: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # when all is ended at once, this goes last
    jobs = _read_jobs()
    try:
        if jobs:
            command = next(iter(jobs.values()))  # all of a build's jobs have the same
            # It complains of jobs that have just ended, so its status tells nothing.
            subprocess.run([*command, *jobs], capture_output=True, timeout=_CANCEL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        print(f"Warning: Cancel the jobs {' '.join(jobs)} yourself: {error}", file=sys.stderr)
    finally:
        for _ in range(2):  # a job that was just starting may add its log
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(sys.argv[1])
