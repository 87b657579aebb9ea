"""From a choice of cluster to workers that are ready for a build."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from daskshard.cluster.connection import Cluster, Connection
from daskshard.cluster.workers import PRELOAD
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.urls import is_url
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, UsageError, warn

_AGAIN = "The same command again goes on from here."


@contextlib.contextmanager
def session(
    cluster: Cluster,
    progress: Progress,
    inputs: Sequence[File],
    work: Folder,
    performance_report: str | None,
) -> Iterator[Connection]:
    """Start or join a cluster, and yield it once it has a worker that sees `inputs` and `work`."""
    if performance_report is not None:
        _check_report_path(performance_report)
    with _unwinding_on_signals(), cluster.start(progress) as started, _explained(started.client):
        # Only now, so that a local cluster's workers start before Dask is imported here.
        from daskshard.cluster.checks import check_scheduler, check_workers
        from daskshard.cluster.dashboard.links import dashboard_lines
        from daskshard.cluster.dashboard.publishing import publishing
        from daskshard.cluster.stalls import watching_for_stalls

        with contextlib.ExitStack() as stack:
            if not started.local:
                stack.enter_context(_asking_for_a_worker(started.client))
            importlib.import_module(PRELOAD)  # the client needs it too: now, while workers start
            check_stall = stack.enter_context(watching_for_stalls(started, progress))
            connection = dataclasses.replace(started, watch=_watcher(started, check_stall))
            if not connection.local:
                check_scheduler(connection)
            page = stack.enter_context(publishing(connection, progress))
            for line in dashboard_lines(connection, has_page=page is not None):
                progress.say(line)
            connection.wait_for_a_worker()
            if not connection.local:
                check_workers(connection, inputs, work)
            if performance_report is not None:
                stack.enter_context(_reporting(connection.client, performance_report))
            yield connection


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Clean up after SIGTERM or a closed terminal as after Ctrl-C, unless they are handled."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    unhandled = []
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        numbers = (signal.SIGTERM, signal.SIGHUP)
        unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in unhandled:
            signal.signal(number, leave)
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _lost_scheduler() -> DaskshardError:
    return DaskshardError(f"The connection to the Dask scheduler was lost. {_AGAIN}")


@contextlib.contextmanager
def _explained(client: Any) -> Iterator[None]:
    """Turn Dask's errors about a lost or restarted scheduler into ours."""
    from concurrent.futures import CancelledError

    from distributed.comm import CommClosedError

    try:
        yield
    except DaskshardError:
        raise
    except Exception as error:
        if client.status != "running" or isinstance(error, CommClosedError):
            raise _lost_scheduler() from error
        if isinstance(error, CancelledError):
            raise DaskshardError(
                f"The build's tasks were cancelled on the cluster, as by a restart. {_AGAIN}"
            ) from error
        raise


@contextlib.contextmanager
def _asking_for_a_worker(client: Any) -> Iterator[None]:
    """Have an adaptive cluster start a worker, and keep one between the stages.

    It grows only for tasks, and keeps the last worker that holds a result.
    """
    future = client.submit(int, key=f"keep-worker-{secrets.token_hex(16)}")
    try:
        yield
    finally:
        future.release()


def _watcher(connection: Connection, check_stall: Callable[[], None]) -> Callable[[], None]:
    """Return a watch that also raises for a lost scheduler, and for a stall that can't end."""

    def watch() -> None:
        connection.watch()
        if connection.client.status != "running":
            raise _lost_scheduler()
        check_stall()

    return watch


def _check_report_path(path: str) -> None:
    folder = os.path.dirname(os.path.abspath(path))
    if not is_url(path) and (os.path.isdir(path) or not os.path.isdir(folder)):
        raise UsageError(
            f"Can't save the performance report as {path}. Name a file in a folder that exists.",
            file=path,
        )


@contextlib.contextmanager
def _reporting(client: Any, path: str) -> Iterator[None]:
    """Save Dask's performance report of the block, if the block succeeds."""
    from distributed import performance_report

    # The client is current only at both ends: in between, the user's own Dask calls would find it.
    recording = contextlib.ExitStack()
    with client.as_current():
        # Inline, so that it opens with no network. The code that it quotes is this function's.
        recording.enter_context(performance_report(path, stacklevel=3, mode="inline"))
    yield
    try:
        with client.as_current():
            recording.close()
    except (OSError, ImportError) as error:  # the dataset is committed by now
        warn(f"Can't save the performance report as {path}: {error}.")
