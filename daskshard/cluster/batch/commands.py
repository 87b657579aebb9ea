"""Runs a batch system's commands, which may hang, and which sites wrap in scripts of their own."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from daskshard.core.wording import printable

TIMEOUT_SECONDS = 60.0
NOT_STARTED = 127  # the status of a command that can't be run, as in a shell
_POLL_SECONDS = 0.1
_OUTPUT_LENGTH = 1000
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


@dataclass(frozen=True)
class Answer:
    """What a command printed, and its exit status, which is None if it didn't end in time."""

    program: str
    status: int | None
    stdout: str
    stderr: str
    seconds: float = 0.0  # that it was given

    @property
    def output(self) -> str:
        """The end of all that it printed, on one line, for a message."""
        text = printable(" ".join(f"{self.stdout} {self.stderr}".split()))
        return text if len(text) <= _OUTPUT_LENGTH else f"...{text[-_OUTPUT_LENGTH:]}"

    @property
    def problem(self) -> str:
        """Why it failed."""
        if self.status is None:
            silence = f"{self.program} didn't finish within {self.seconds:.0f} seconds"
            return f"{silence}: {self.output}" if self.output else silence
        return f"{self.program} failed: {self.output or 'it gave no reason'}"


def environment() -> dict[str, str]:
    """Return our variables, without those that would make squeue or scancel pass over jobs."""
    filters = ("SQUEUE_", "SCANCEL_")
    return {name: text for name, text in os.environ.items() if not name.startswith(filters)}


def run(
    command: Sequence[str],
    stdin: IO[bytes] | None = None,
    abort: threading.Event | None = None,
    seconds: float = TIMEOUT_SECONDS,
) -> Answer:
    """Run a command until it ends, its time is up or `abort` is set."""
    # Files, for a process that a wrapper leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command,
                stdin=stdin or subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                env=environment(),
                start_new_session=True,  # Ctrl-C mustn't come between a job and its id
            )
        except OSError as error:
            return Answer(command[0], NOT_STARTED, "", error.strerror or str(error))
        status = _wait(process, abort or threading.Event(), seconds)
        return Answer(command[0], status, _text(out), _text(errors), seconds)


def _wait(process: subprocess.Popen[bytes], abort: threading.Event, seconds: float) -> int | None:
    end = time.monotonic() + seconds
    try:
        while time.monotonic() < end and not abort.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
        return None
    finally:
        if process.returncode is None:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)  # a wrapper, and what it has started
                process.wait(1)


def _text(file: IO[bytes]) -> str:
    """Return a file's text, without colours, and without spaces at the ends of its lines."""
    file.seek(0)
    text = _COLOURS.sub("", file.read().decode(errors="replace"))
    return "\n".join(line.rstrip() for line in text.splitlines())
