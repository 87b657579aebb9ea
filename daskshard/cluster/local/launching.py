"""Starting the process that a local cluster's workers fork from: `cluster.launcher`.

Its imports take as long as the client's. This module imports nothing slow, so both can run at once.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX, LOG = "daskshard-workers-", "workers.log"

WORKER_ENVIRONMENT = {
    # A worker is one core's worth of work.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Keep freed memory for the next task: fresh pages cost a third of a build's CPU time.
    "MIMALLOC_PURGE_DELAY": "1000",  # Arrow's allocator, in milliseconds
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    # With one thread, nothing would end a pause.
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
}

_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:];"
    "from daskshard.cluster.local.launcher import main; main(sys.argv[1], int(sys.argv[2]))"
)
_early: list[Launcher] = []


class Launcher:
    """A new interpreter, so the user's script isn't run again, and needs no `__main__` guard."""

    def __init__(self, settings: dict[str, str]) -> None:
        self.surroundings = environment, path = _surroundings(settings)
        self._folder = tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True
        )
        self.scratch = self._folder.name
        self.log = Path(self.scratch, LOG)
        with self.log.with_suffix(".new").open("wb") as output:
            # The workers inherit this lock, so a log without one marks a killed build's folder.
            with contextlib.suppress(OSError):
                fcntl.flock(output, fcntl.LOCK_EX)
            os.rename(output.name, self.log)
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, self.scratch, str(os.getpid()), *path],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
            )

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()

    def close(self) -> None:
        self.stop()
        self._folder.cleanup()


def _surroundings(settings: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    return {**os.environ, **settings}, list(map(os.path.abspath, sys.path))


def launch(settings: dict[str, str]) -> Launcher:
    """The launcher with a head start, if a new one would be just like it. Close it after use."""
    if _early and _early[0].surroundings == _surroundings(settings):
        return _early.pop()
    _close_early()
    return Launcher(settings)


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """Start a launcher before it is certain that a build in the block will need it."""
    with contextlib.suppress(OSError):  # `launch` then meets the same
        _early.append(Launcher(WORKER_ENVIRONMENT))
    try:
        yield
    finally:
        _close_early()


def _close_early() -> None:
    while _early:
        _early.pop().close()
