"""From a choice of cluster to workers that are ready for a build."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from daskshard.cluster.connection import Cluster, Connection
from daskshard.cluster.failures import AGAIN, ClusterFailure, lost_scheduler
from daskshard.cluster.workers import PRELOAD
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.names import BUILD
from daskshard.core.storage.urls import is_url
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError, UsageError, warn

_LOG = "daskshard.log"


@contextlib.contextmanager
def session(
    cluster: Cluster,
    progress: Progress,
    inputs: Sequence[File],
    output: Folder,
    probes: Folder,
    performance_report: str | None,
) -> Iterator[Connection]:
    """Start or join a cluster, and yield it once it has a worker that sees `inputs` and `output`.

    Workers try a write in `probes`, a folder in the output that lasts as long as the block.
    """
    if performance_report is not None:
        performance_report = os.path.expanduser(performance_report)
        _check_report_path(performance_report)
    with _unwinding_on_signals() as check_signals, cluster.start(progress) as started:
        # Only now, so that a local cluster's workers start before Dask is imported here.
        from daskshard.cluster.checks import check_scheduler, checking_workers
        from daskshard.cluster.dashboard.links import dashboard_lines
        from daskshard.cluster.dashboard.publishing import publishing
        from daskshard.cluster.logs import keeping_log
        from daskshard.cluster.stalls import watching_for_stalls

        with contextlib.ExitStack() as stack:
            stack.enter_context(keeping_log(started, output / BUILD, _LOG, inputs))
            stack.enter_context(_explained(started.client))
            importlib.import_module(PRELOAD)  # the client needs it too: now, while workers start
            watches = [check_signals, stack.enter_context(watching_for_stalls(started, progress))]
            checks = None
            if not started.local:
                check_scheduler(started)
                checking = checking_workers(started.client, inputs, output, probes)
                checks = stack.enter_context(checking)
                watches.append(checks.watch)
            connection = dataclasses.replace(started, watch=_watcher(started, watches))
            page = stack.enter_context(publishing(connection, progress))
            for line in dashboard_lines(connection, has_page=page is not None):
                progress.say(line)
            if checks:
                checks.wait_for_workers(connection)
            else:
                connection.wait_for_a_worker()
            if performance_report is not None:
                stack.enter_context(_reporting(connection.client, performance_report))
            yield connection


def remove_log(output: Folder) -> None:
    """Remove the log of an earlier build that failed, from an output that this one holds."""
    with contextlib.suppress(DaskshardError):
        if (output / BUILD).find(_LOG):
            (output / BUILD).remove(_LOG)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[Callable[[], None]]:
    """Clean up after SIGTERM or a closed terminal as after Ctrl-C, unless they are handled.

    Yield a watch that raises again. Python drops what is raised in a callback of the garbage
    collector, such as Dask's: it would print a traceback, and the build would go on.
    """
    received: list[int] = []
    usual_hook = sys.unraisablehook

    def watch() -> None:
        if received:
            raise (
                KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
            )

    def leave(number: int, frame: object) -> None:
        received[:] = [number]
        # For all errors from now on, since a callback that was cut short fails at its next call.
        sys.unraisablehook = lambda dropped: None
        watch()

    usual: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        usual = dict.fromkeys((signal.SIGTERM, signal.SIGHUP), signal.SIG_DFL)
        usual[signal.SIGINT] = signal.default_int_handler
    unhandled = [number for number in usual if signal.getsignal(number) == usual[number]]
    try:
        for number in unhandled:
            signal.signal(number, leave)
        yield watch
    finally:
        for number in unhandled:
            signal.signal(number, usual[number])
        if received:
            sys.unraisablehook = usual_hook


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
            raise lost_scheduler() from error
        if isinstance(error, CancelledError):
            raise ClusterFailure(
                f"The build's tasks were cancelled, perhaps by a restart of the cluster. {AGAIN}"
            ) from error
        raise


def _watcher(connection: Connection, others: list[Callable[[], None]]) -> Callable[[], None]:
    """Return a watch that also raises for a lost scheduler, and calls the others."""

    def watch() -> None:
        connection.watch()
        if connection.client.status != "running":
            raise lost_scheduler()
        for other in others:
            other()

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
