"""Processes that make checks which one interpreter can't make side by side.

A process only ever vouches for a check. One that fails there, for whatever reason, is for the
caller to make again, so findings and their words never depend on these processes.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable
from typing import IO, cast

from daskshard.errors import DaskshardError

# A new interpreter, since a fork is unsafe beside threads, and `multiprocessing` would run the
# user's script again.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Checkers:
    """A process for each thread that asks at one time. They end with `close`, or with this one."""

    def __init__(self) -> None:
        self._idle = queue.SimpleQueue[subprocess.Popen[bytes]]()
        self._started: list[subprocess.Popen[bytes]] = []
        self._numbers, self._usable = itertools.count(), bool(sys.executable)

    def passes(self, check: Callable[[], object]) -> bool:
        """Tell whether a check, which must pickle, ran in another process without an error."""
        if not self._usable:
            return False
        number, answer = next(self._numbers), b""
        with contextlib.suppress(OSError):
            process = self._free_process()
            requests, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
            pickle.dump((number, check), requests)
            requests.flush()
            answer = answers.readline()
        if answer in (_answer(number, True), _answer(number, False)):
            self._idle.put(process)
        else:  # as where memory or processes are limited, and another would fare no better
            self._usable = False
        return answer == _answer(number, True)

    def _free_process(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(queue.Empty):
            return self._idle.get_nowait()
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # or after Ctrl-C, the caller would make its check again
        )
        self._started.append(process)
        return process

    def close(self) -> None:
        self._usable = False
        for process in self._started:
            with contextlib.suppress(OSError), process:
                process.kill()


def serve() -> None:
    """Make the checks that come in, until no more do."""
    while True:
        try:
            number, check = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            check()
            passed = True
        except DaskshardError:
            passed = False
        sys.stdout.buffer.write(_answer(number, passed))
        sys.stdout.buffer.flush()


def _answer(number: int, passed: bool) -> bytes:
    return f"check {number} {'passed' if passed else 'failed'}\n".encode()
