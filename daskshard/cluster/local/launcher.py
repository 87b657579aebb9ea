"""The process that starts a local cluster's workers, replaces lost ones, and ends with its client.

It imports once and forks, so that any number of workers start in the time of one.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import gc
import importlib
import json
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NoReturn

import psutil
from distributed import Worker

from daskshard.cluster.local.launching import (
    LOG,
    OUT_OF_MEMORY,
    OVER_MEMORY_COUNT,
    Order,
    ending,
    scratch_prefix,
)
from daskshard.cluster.scheduler import allow_open_files, silenced
from daskshard.cluster.workers import LOOPBACK, PRELOAD

_MEMORY_SHARE = 0.95  # as Dask's nanny, which this stands in for
_WATCH_SECONDS = 0.1
_EARLY_SECONDS = 2.0
_EARLY_DEATHS = 10  # for each worker, in a row, before the launcher gives up


def main(scratch: str, client: int) -> None:
    """Import, wait for an `Order` on standard input, and follow it while the client lives."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the client decides what Ctrl-C means
    importlib.import_module(PRELOAD)
    gc.freeze()  # or else collections in the workers would copy all shared pages
    gc.set_threshold(20_000)  # a wide file's footer is many objects, and no garbage
    gc.enable()  # it was off for the imports
    if line := sys.stdin.readline():
        order = Order(*json.loads(line))
        allow_open_files(order.workers)
        _Supervisor(order, scratch).run(client)
    shutil.rmtree(scratch, ignore_errors=True)  # the client is gone, and can't


class _WorkerProcess:
    """A Dask worker in a process of its own, which says through a pipe when it has connected."""

    def __init__(self, order: Order, scratch: str) -> None:
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        # The writing end stays open here too, so that a worker's death leaves nothing to read.
        self._connected, self._writing_end = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(order, scratch, self._writing_end))
        self.process.start()
        self._started = time.monotonic()
        self.over_memory = False

    def died_early(self) -> bool:
        """Tell whether it died at once, or before it connected, however long that took."""
        return not self._connected.poll() or time.monotonic() < self._started + _EARLY_SECONDS


class _Supervisor:
    """Keeps the ordered number of workers running, each within its memory."""

    def __init__(self, order: Order, scratch: str) -> None:
        self._order, self._scratch = order, scratch
        self._workers: list[_WorkerProcess] = []
        self._early_deaths = 0
        self._over_memory_count = 0

    def run(self, client: int) -> None:
        """Supervise until the client is gone. SIGTERM, or giving up, ends the process instead."""
        # The handler itself exits: Python drops an exception from a finalizer or a fork hook.
        signal.signal(signal.SIGTERM, lambda *_: self._exit(0))
        if self._is_over_memory(os.getpid()):  # a worker starts as a copy of this process
            self._exit(OUT_OF_MEMORY)
        try:
            self._start_workers()
            _remove_abandoned(Path(self._scratch).parent)  # now that the workers are on their way
            while os.getppid() == client:
                self._start_workers()
                wait([worker.process.sentinel for worker in self._workers], _WATCH_SECONDS)
                for worker in list(self._workers):
                    if worker.process.is_alive():
                        self._limit_memory(worker)
                    else:
                        self._count_death(worker)
        finally:
            self._kill_workers()

    def _start_workers(self) -> None:
        while len(self._workers) < self._order.workers:
            self._workers.append(_WorkerProcess(self._order, self._scratch))

    def _is_over_memory(self, pid: int) -> bool:
        return psutil.Process(pid).memory_info().rss > _MEMORY_SHARE * self._order.memory

    def _limit_memory(self, worker: _WorkerProcess) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            if not worker.over_memory and self._is_over_memory(worker.process.pid):
                worker.over_memory = True
                self._over_memory_count += 1
                worker.process.kill()

    def _count_death(self, worker: _WorkerProcess) -> None:
        self._workers.remove(worker)
        self._early_deaths = self._early_deaths + 1 if worker.died_early() else 0
        if self._early_deaths <= 1:  # a run of early deaths would crowd out its cause
            why = " It went over its memory." if worker.over_memory else ""
            how = ending(worker.process.exitcode)
            print(f"{time.strftime('%F %T')} - A worker {how}.{why}", flush=True)
        if self._early_deaths > _EARLY_DEATHS * self._order.workers:
            last = ending(worker.process.exitcode)  # a crash leaves no other trace in the log
            print(f"Workers keep dying as they start. The last {last}.", flush=True)
            self._exit(OUT_OF_MEMORY if worker.over_memory else 1)

    def _kill_workers(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def _exit(self, code: int) -> NoReturn:
        """End the workers and this process. The client waits, so Python's teardown is skipped."""
        try:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self._kill_workers()
            Path(self._scratch, OVER_MEMORY_COUNT).write_text(str(self._over_memory_count))
        finally:
            os._exit(code)


def _remove_abandoned(temporary: Path) -> None:
    """Remove the scratch folders of builds that were killed along with their launchers."""
    for folder in temporary.glob(f"{scratch_prefix()}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / LOG).open("r+b") as log:
                    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


def _work(order: Order, scratch: str, connected: Any) -> None:
    """Run one worker until its scheduler or its launcher ends."""

    def end_with_launcher() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    async def serve() -> None:
        worker = await Worker(
            order.scheduler,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            nthreads=1,
            memory_limit=order.memory,
            local_directory=scratch,
        )
        connected.send(True)
        await worker.finished()

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_launcher, daemon=True).start()
    with silenced(logging.WARNING):  # so that the log's last lines say what went wrong
        asyncio.run(serve())
