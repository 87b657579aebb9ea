"""A cluster on this machine, on loopback only."""

from __future__ import annotations

import contextlib
import functools
import logging
import signal
from collections.abc import Iterator
from typing import Any

from daskshard.cluster.connection import Connection
from daskshard.cluster.failures import AGAIN, ClusterFailure
from daskshard.cluster.local.launching import OUT_OF_MEMORY, Launcher, Order, ending, launch
from daskshard.cluster.local.limits import usable_cores, usable_memory
from daskshard.cluster.scheduler import (
    allow_open_files,
    dashboard_on_loopback,
    log_abandoned_waits,
    silenced,
    starting_scheduler,
)
from daskshard.cluster.workers import LOOPBACK, worker_environment
from daskshard.core.declarations import Count, declaration
from daskshard.core.wording import counted, size_text
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, UsageError, warn

_LOG_LINES = 5
_SYNC_SECONDS = 60  # Dask tells the scheduler the cluster's name this often
_LEAST_SHARE_BYTES = 500 * 10**6  # twice what an idle worker takes


@declaration
class Local:
    """Run a build in worker processes on this machine. This is the default.

    Parameters
    ----------
    workers
        The number of worker processes. By default there is one for each core that this process may
        use, or fewer if memory is short.
    memory_limit
        The most memory that one worker may take, such as ``"2GB"``. By default the workers share
        the available memory equally.
    dashboard_address
        Where the dashboard listens, as ``PORT`` or ``HOST:PORT``. If that port is taken, a free
        one is used.

    Examples
    --------
    >>> Local(workers=4, memory_limit="2GB").workers
    4
    """

    workers: Count | None = None
    memory_limit: str | None = None
    dashboard_address: str = "8787"

    @contextlib.contextmanager
    def start(self, progress: Progress) -> Iterator[Connection]:
        """Run a scheduler in this process, and workers beside it, for the length of the block."""
        dashboard = dashboard_on_loopback(self.dashboard_address)
        workers, memory = self._size()
        # First of all, so that the workers' imports run beside ours.
        with contextlib.closing(launch(worker_environment(memory))) as launcher:
            allow_open_files(workers)
            with _connected(launcher, workers, memory, dashboard) as connection:
                yield connection
            if count := launcher.over_memory_count():
                warn(
                    f"Replaced {counted(count, 'worker')} that went over {size_text(memory)}. The "
                    "dataset is complete, but a higher --memory-limit would make the build quicker."
                )

    def _size(self) -> tuple[int, int]:
        """Return the number of workers, and the bytes of memory for each."""
        total, each = usable_memory(), self._memory()
        room = max(1, total // (each or _LEAST_SHARE_BYTES))
        workers = self.workers or min(usable_cores(), room)
        return workers, total // workers if each is None else each

    def _memory(self) -> int | None:
        """Return each worker's limit in bytes, if one is given."""
        if not self.memory_limit:
            return None
        from dask.utils import parse_bytes

        try:
            return parse_bytes(self.memory_limit)
        except ValueError:
            raise UsageError(
                f"The memory limit must be a size such as 2GB, not {self.memory_limit!r}."
            ) from None


@contextlib.contextmanager
def _connected(
    launcher: Launcher, workers: int, memory: int, dashboard: str
) -> Iterator[Connection]:
    """Run a scheduler, the launcher's workers and a client. All have ended after the block."""
    from distributed import Client

    from daskshard.cluster.dashboard.routes import add_dasks_pages, dashboard_socket

    with contextlib.ExitStack() as stack:
        stack.enter_context(silenced())  # also while the scheduler's loop winds down
        cluster = stack.enter_context(_scheduler(dashboard, launcher.scratch))
        add_dasks_pages(cluster.scheduler)
        launcher.send(Order(cluster.scheduler_address, workers, memory))

        # The workers end while the client closes, and are gone before the scheduler closes.
        stack.callback(launcher.stop)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        stack.callback(launcher.process.terminate)
        log_abandoned_waits(client)

        watch = functools.partial(_check_running, launcher, memory)
        socket = dashboard_socket(cluster.scheduler)
        yield Connection(
            client,
            watch,
            lambda: "the local workers don't answer",
            socket,
            local=True,
            workers=workers,
            logs=lambda: [launcher.log],
        )


def _scheduler(dashboard: str, scratch: str) -> Any:
    """Start a Dask cluster with no workers, and with none of Bokeh's pages yet."""
    from distributed import LocalCluster

    with starting_scheduler(f"the dashboard's address, {dashboard}"):
        return LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            dashboard_address=dashboard,
            silence_logs=logging.CRITICAL,
            scheduler_sync_interval=_SYNC_SECONDS,
            scheduler_kwargs={"local_directory": scratch, "dashboard": False},
        )


def _check_running(launcher: Launcher, memory: int) -> None:
    """Raise if the launcher has ended, and say why it did."""
    code = launcher.process.poll()
    if code == OUT_OF_MEMORY:
        raise DaskshardError(
            f"The local workers can't run in {size_text(memory)} each. Raise --memory-limit, or "
            "use fewer --workers."
        )
    if code is None:
        return
    if code <= 0:  # the launcher answers SIGTERM with 0
        number = -code or signal.SIGTERM
        hint = " The system does that when memory runs out." if number == signal.SIGKILL else ""
        raise ClusterFailure(
            f"The process that runs the local workers {ending(-number)}.{hint} {AGAIN}"
        )
    lines = []
    with contextlib.suppress(OSError):
        lines = launcher.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
    log = "\n  ".join(["Its log ends:", *lines]) if lines else f"{launcher.log} says nothing."
    raise ClusterFailure(f"The process that runs the local workers {ending(code)}. {log}")
