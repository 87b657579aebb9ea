"""A cluster on this machine, on loopback only."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from typing import Any

import psutil

from daskshard.cluster.connection import Connection
from daskshard.cluster.local.launching import OUT_OF_MEMORY, Launcher, Order, launch
from daskshard.cluster.scheduler import dashboard_on_loopback, silenced, starting_scheduler
from daskshard.cluster.workers import LOOPBACK, WORKER_ENVIRONMENT
from daskshard.core.declarations import Count, declaration
from daskshard.core.wording import counted, size_text
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, UsageError, warn

_LOG_LINES = 5

# What the allocators keep, and Numba, each take up to a quarter of a gigabyte.
_SMALL_WORKER_BYTES = 10**9
_SMALL_WORKER_ENVIRONMENT = {
    "MIMALLOC_PURGE_DELAY": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**22),
    "MALLOC_MMAP_THRESHOLD_": str(2**22),
    "MALLOC_MMAP_MAX_": "65536",
    "DASKSHARD_NO_NUMBA": "1",
}


@declaration
class Local:
    """Worker processes on this machine.

    Parameters
    ----------
    workers
        By default, the cores that this process may use.
    memory_limit
        For each worker, such as ``"2GB"``. By default, an equal share of what this process may use.
    dashboard_address
        ``PORT`` or ``HOST:PORT``. If that port is taken, a free one is used.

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
        # First of all, so that the workers' imports run beside ours.
        with contextlib.closing(launch(self._environment())) as launcher:
            from dask.system import CPU_COUNT
            from distributed.system import MEMORY_LIMIT

            workers = self.workers or CPU_COUNT
            memory = self._memory(default=MEMORY_LIMIT // workers)
            with _connected(launcher, workers, memory, dashboard) as connection:
                yield connection
            if count := launcher.over_memory_count():
                warn(
                    f"Replaced {counted(count, 'worker')} that went over {size_text(memory)}. The "
                    "dataset is whole, but more memory would be quicker: see --memory-limit."
                )

    def _memory(self, default: int) -> int:
        """Return each worker's limit in bytes."""
        if not self.memory_limit:
            return default
        from dask.utils import parse_bytes

        try:
            return parse_bytes(self.memory_limit)
        except ValueError:
            raise UsageError(f"{self.memory_limit!r} is no size, such as 2GB.") from None

    def _environment(self) -> dict[str, str]:
        """Return the workers' settings. Their share of memory is estimated, to import no Dask."""
        share = psutil.virtual_memory().total // (self.workers or os.cpu_count() or 1)
        if self._memory(default=share) < _SMALL_WORKER_BYTES:
            return WORKER_ENVIRONMENT | _SMALL_WORKER_ENVIRONMENT
        return WORKER_ENVIRONMENT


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

        watch = functools.partial(_check_running, launcher, memory)
        yield Connection(client, watch, dashboard=dashboard_socket(cluster.scheduler), local=True)


def _scheduler(dashboard: str, scratch: str) -> Any:
    """Start a Dask cluster with no workers, and with none of Bokeh's pages yet."""
    from distributed import LocalCluster

    with starting_scheduler(f"the dashboard's address, {dashboard}"):
        return LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            dashboard_address=dashboard,
            silence_logs=logging.CRITICAL,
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
    if code is not None:
        lines = launcher.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        raise DaskshardError("\n  ".join(["The local workers stopped. Their log ends:", *lines]))
