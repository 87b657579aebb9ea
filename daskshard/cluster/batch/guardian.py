"""A process that cancels a build's jobs and removes its keys, however the build ends.

It reads a line for each job, and acts when its input closes, which even SIGKILL brings about.
It runs as a script, and needs the standard library alone.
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
_END = "end"


class Guardian:
    def __init__(self, folder: os.PathLike[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of signals to the build's process group
        )

    def remember(self, job_id: str, cancel_command: Sequence[str]) -> None:
        self._send([job_id, cancel_command])

    def forget(self, job_id: str) -> None:
        self._send([job_id, None])

    def finish(self) -> None:
        if self._process.returncode is None:
            self._send(_END)  # a fork of this process may hold the pipe open
            self._process.communicate()

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")


@contextlib.contextmanager
def guarded(folder: os.PathLike[str]) -> Iterator[Guardian]:
    guardian = Guardian(folder)
    try:
        yield guardian
    finally:
        guardian.finish()


def _guard(folder: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # when all is ended at once, this goes last
    jobs = {}
    for message in map(json.loads, sys.stdin):
        if message == _END:
            break
        jobs[message[0]] = message[1]
    ids = [job_id for job_id, command in jobs.items() if command]
    try:
        if ids:  # it complains of jobs that have just ended, so its status tells nothing
            subprocess.run([*jobs[ids[0]], *ids], capture_output=True, timeout=_CANCEL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        print(f"Warning: Cancel the jobs {' '.join(ids)} yourself: {error}", file=sys.stderr)
    finally:
        for _ in range(2):  # a job that was just starting may add its log
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(sys.argv[1])
