"""A cluster on this machine, on loopback only."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pydantic

from daskshard.cluster.connection import Connection
from daskshard.cluster.dashboard.publishing import OnFirstVisit
from daskshard.cluster.local.launching import WORKER_ENVIRONMENT, launch
from daskshard.core.declarations import Count, checker, declaration
from daskshard.core.wording import counted, size_text
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, UsageError, warn

LOOPBACK = "127.0.0.1"
OVER_MEMORY = "A worker went over its memory limit."

# What the allocators keep, and Numba, each take up to a quarter of a gigabyte.
_SMALL_WORKER_BYTES = 10**9
_THRIFTY = {
    "MIMALLOC_PURGE_DELAY": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**22),
    "MALLOC_MMAP_THRESHOLD_": str(2**22),
    "MALLOC_MMAP_MAX_": "65536",
    "DASKSHARD_NO_NUMBA": "1",
}


def dashboard_on_loopback(address: str) -> str:
    """An address with no host would be open to every machine."""
    host, _, port = address.rpartition(":")
    if not (port.isdigit() and int(port) < 2**16):
        raise UsageError(f"The dashboard's address must be PORT or HOST:PORT, not {address!r}.")
    return f"{host or LOOPBACK}:{port}"


@contextlib.contextmanager
def taking_any_port() -> Iterator[None]:
    """Dask moves a dashboard whose port is taken. We print the address, so it needs no warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")
        yield


def start_failure(error: BaseException, suspects: str) -> DaskshardError:
    while error.__cause__ is not None:
        error = error.__cause__
    return DaskshardError(f"Can't start the scheduler: {error}. Check {suspects}.")


def dashboard_socket(cluster: Any) -> tuple[str, int]:
    server = cluster.scheduler.http_server
    return server.address, server.port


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
        dashboard = dashboard_on_loopback(self.dashboard_address)
        with contextlib.ExitStack() as stack:
            # First of all, so that the workers' imports run beside ours.
            launcher = stack.enter_context(contextlib.closing(launch(self._environment())))
            process, scratch, log = launcher.process, launcher.scratch, launcher.log

            from dask.system import CPU_COUNT
            from dask.utils import parse_bytes
            from distributed import Client, LocalCluster
            from distributed.system import MEMORY_LIMIT

            workers = self.workers or CPU_COUNT
            try:
                memory = parse_bytes(self.memory_limit or MEMORY_LIMIT // workers)
            except ValueError:
                raise UsageError(f"{self.memory_limit!r} is no size, such as 2GB.") from None
            try:
                with taking_any_port():
                    cluster = LocalCluster(
                        n_workers=0,
                        host=LOOPBACK,
                        dashboard_address=dashboard,
                        silence_logs=logging.CRITICAL,
                        scheduler_kwargs={"local_directory": scratch, "dashboard": False},
                    )
            except RuntimeError as error:
                raise start_failure(error, f"the dashboard's address, {dashboard}") from error
            stack.enter_context(cluster)
            OnFirstVisit(cluster.scheduler)
            client = stack.enter_context(Client(cluster, set_as_default=False))
            stack.callback(launcher.stop)

            def watch() -> None:
                if process.poll() is not None:
                    raise _stopped(log, memory)

            order = {"scheduler": cluster.scheduler_address, "workers": workers, "memory": memory}
            with contextlib.suppress(BrokenPipeError):  # `watch` says why
                assert process.stdin is not None
                process.stdin.write(json.dumps(order).encode() + b"\n")
            yield Connection(client, watch, dashboard=dashboard_socket(cluster), local=True)
            if count := log.read_text(errors="replace").count(OVER_MEMORY):
                warn(
                    f"Replaced {counted(count, 'worker')} that went over {size_text(memory)}. The "
                    "dataset is whole, but more memory would be quicker: see --memory-limit."
                )

    def _environment(self) -> dict[str, str]:
        """The workers' settings. Dask isn't imported yet, so their memory is only estimated."""
        memory = psutil.virtual_memory().total // (self.workers or os.cpu_count() or 1)
        with contextlib.suppress(ValueError):  # `start` says what is wrong with it
            memory = checker(pydantic.ByteSize).validate_python(self.memory_limit or memory)
        return WORKER_ENVIRONMENT | (_THRIFTY if memory < _SMALL_WORKER_BYTES else {})


def _stopped(log: Path, memory: int) -> DaskshardError:
    last = [line for line in log.read_text(errors="replace").splitlines() if "- INFO -" not in line]
    if OVER_MEMORY in last[-5:]:
        return DaskshardError(
            f"The local workers can't run in {size_text(memory)} each. Raise --memory-limit, or "
            "use fewer --workers."
        )
    return DaskshardError("\n  ".join(["The local workers stopped. Their log ends:", *last[-5:]]))
