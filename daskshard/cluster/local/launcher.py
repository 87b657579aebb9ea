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
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil

from daskshard.cluster import start_up
from daskshard.cluster.local.cluster import OVER_MEMORY
from daskshard.cluster.local.launching import LOG, SCRATCH_PREFIX

_MEMORY_SHARE = 0.95  # as Dask's nanny, which this stands in for
_WATCH_SECONDS = 0.1
_EARLY_SECONDS, _EARLY_DEATHS = 2.0, 10


def main(scratch: str, client: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the client decides what Ctrl-C means
    start_up.own_process = True
    start_up.import_dataframes()
    importlib.import_module("daskshard.engine.stages")
    gc.freeze()  # or else collections in the workers would copy all shared pages
    gc.set_threshold(20_000)  # a wide file's footer is many objects, and no garbage
    gc.enable()  # it was off for the imports
    workers: dict[Any, float] = {}
    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        if line := sys.stdin.readline():
            _supervise(workers, json.loads(line), scratch, client)
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()
        if sys.exc_info()[0] is SystemExit:
            os._exit(0)
    shutil.rmtree(scratch, ignore_errors=True)  # the client is gone, and can't


def _supervise(workers: dict[Any, float], order: dict[str, Any], scratch: str, client: int) -> None:
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    if _is_over(os.getpid(), order["memory"]):  # a worker starts as a copy of this process
        sys.exit()
    early_deaths, swept = 0, False
    while os.getppid() == client:
        while len(workers) < order["workers"]:
            worker = context.Process(target=_work, args=(order, scratch))
            worker.start()
            workers[worker] = time.monotonic()
        if not swept:  # now that the workers are on their way
            _remove_abandoned(Path(scratch).parent)
            swept = True
        wait([worker.sentinel for worker in workers], _WATCH_SECONDS)
        for worker in list(workers):
            if worker.is_alive():
                with contextlib.suppress(psutil.NoSuchProcess):
                    if _is_over(worker.pid, order["memory"]):
                        worker.kill()
            else:
                early = time.monotonic() - workers.pop(worker) < _EARLY_SECONDS
                early_deaths = early_deaths + 1 if early else 0
        if early_deaths > _EARLY_DEATHS * order["workers"]:
            sys.exit()


def _remove_abandoned(temporary: Path) -> None:
    """Remove the scratch folders of builds that were killed along with their launchers."""
    for folder in temporary.glob(f"{SCRATCH_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / LOG).open("r+b") as log:
                    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


def _is_over(pid: int, limit: int) -> bool:
    if over := psutil.Process(pid).memory_info().rss > _MEMORY_SHARE * limit:
        print(OVER_MEMORY, flush=True)
    return over


def _work(order: dict[str, Any], scratch: str) -> None:
    from distributed import Worker

    def end_with_launcher() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    async def serve() -> None:
        worker = await Worker(
            order["scheduler"],
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            nthreads=1,
            memory_limit=order["memory"],
            local_directory=scratch,
        )
        await worker.finished()

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_launcher, daemon=True).start()
    asyncio.run(serve())
