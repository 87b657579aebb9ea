"""Keeping Dask's log for a build that fails by no fault of its input or its options."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import Any

from distributed import KilledWorker

from daskshard.cluster.connection import Connection, run_in_loop
from daskshard.cluster.failures import ClusterFailure
from daskshard.core.storage.failures import without_secrets
from daskshard.core.storage.files import File, Folder
from daskshard.errors import DaskshardError

_RECORDS = 2_000  # of this process, and of the scheduler
_WORKERS, _WORKER_RECORDS = 20, 200
_PART_BYTES, _WORKER_BYTES = 2**19, 2**15  # the end of each log is kept: under 3 MiB in all
_ANSWER_SECONDS = 5.0
_SIGNED_INPUTS = 100  # whose secrets are sought also where they stand outside of a URL


class _Recorder(logging.Handler):
    """Holds the latest records as text, since a record keeps its arguments alive."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.setFormatter(logging.Formatter("%(asctime)s - %(name)s - %(levelname)s - %(message)s"))
        self.lines: collections.deque[str] = collections.deque(maxlen=_RECORDS)

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):
            self.lines.append(_end_of(self.format(record), _WORKER_BYTES))


@contextlib.contextmanager
def keeping_log(
    connection: Connection, folder: Folder, name: str, inputs: Sequence[File]
) -> Iterator[None]:
    """If the block fails for a cause that Dask's log may explain, save that, and say where."""
    logger, recorder = logging.getLogger("distributed"), _Recorder()
    logger.addHandler(recorder)
    try:
        yield
    except Exception as error:
        if _needs_log(error):
            parts = _collect(connection, error, "\n".join(recorder.lines.copy()))
            text = "".join(f"==== {title} ====\n{log}\n\n" for title, log in parts if log)
            urls = " ".join([folder.url, *(file.path for file in inputs[:_SIGNED_INPUTS])])
            with contextlib.suppress(OSError):  # the build's own error matters more
                _tell(error, _save(without_secrets(text, urls), folder, name))
        raise
    finally:
        logger.removeHandler(recorder)


def _needs_log(error: Exception) -> bool:
    if isinstance(error, DaskshardError):
        died = isinstance(error.__cause__, (KilledWorker, MemoryError))
        return died or isinstance(error, ClusterFailure)
    return not isinstance(error, Warning)  # the user has asked for those to be raised


def _collect(connection: Connection, error: Exception, own: str) -> list[tuple[str, str]]:
    """Return the title and the end of each log that can be had."""
    has_scheduler = connection.dashboard is not None
    parts = [
        ("The error", _end_of("".join(traceback.format_exception(error)), _WORKER_BYTES)),
        ("The client and the scheduler" if has_scheduler else "The client", _end_of(own)),
    ]
    with contextlib.suppress(Exception):
        if connection.client.status == "running":
            asking = _ask_cluster(connection.client, error, ask_scheduler=not has_scheduler)
            parts += run_in_loop(connection.client, asking).result(3 * _ANSWER_SECONDS)
    for path in connection.logs()[:_WORKERS]:
        with contextlib.suppress(OSError):
            parts.append((path.name, _end_of_file(path)))
    return parts


async def _ask_cluster(client: Any, error: Exception, ask_scheduler: bool) -> list[tuple[str, str]]:
    """Return the logs of the scheduler, and of some workers and their nannies."""
    scheduler, cause = client.scheduler, error.__cause__
    workers = (await asyncio.wait_for(scheduler.identity(n_workers=-1), _ANSWER_SECONDS))["workers"]
    # A dead worker's nanny may know why it died, and has started another by now.
    nanny = cause.last_worker.nanny if isinstance(cause, KilledWorker) else None
    chosen = sorted(workers, key=lambda address: workers[address]["nanny"] != nanny)[:_WORKERS]

    async def part(title: str, asking: Awaitable[Any], size: int) -> tuple[str, str]:
        try:
            answer = await asyncio.wait_for(asking, _ANSWER_SECONDS)
        except Exception as failure:
            return title, f"It gave no log: {failure!r}"
        records = next(iter(answer.values())) if isinstance(answer, dict) else answer
        return title, _end_of("\n".join(line for _, line in reversed(records)), size)

    parts = []
    if ask_scheduler:
        parts.append(part("The scheduler", scheduler.logs(n=_RECORDS), _PART_BYTES))
    for address in chosen:
        options = {"n": _WORKER_RECORDS, "workers": [address]}
        parts.append(part(f"The worker {address}", scheduler.worker_logs(**options), _WORKER_BYTES))
        if workers[address]["nanny"]:
            asking = scheduler.worker_logs(nanny=True, **options)
            parts.append(part(f"The nanny of {address}", asking, _WORKER_BYTES // 4))
    return await asyncio.gather(*parts)


def _end_of(text: str, size: int = _PART_BYTES) -> str:
    """Return a text's end. It starts at a whole word, since a secret is known by its URL."""
    if len(text) <= size:
        return text
    return " ".join(["[...]", *text[-size:].split(maxsplit=1)[1:]])


def _end_of_file(path: Path) -> str:
    with path.open("rb") as file:
        # Up to four bytes are a character, so a file that is cut here is cut by `_end_of` too.
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4 * (_WORKER_BYTES + 1)))
        return _end_of(file.read().decode(errors="replace"), _WORKER_BYTES)


def _save(text: str, folder: Folder, name: str) -> str:
    """Write the log, on this machine if the folder fails too, and return where it is."""
    content = text.encode(errors="replace")
    with contextlib.suppress(Exception):
        folder.write(name, [content], sync=False)
        return str(folder / name)
    with tempfile.NamedTemporaryFile(prefix="daskshard-", suffix=".log", delete=False) as file:
        file.write(content)
    return file.name


def _tell(error: Exception, place: str) -> None:
    line = f"Dask's log is in {place}"
    if isinstance(error, DaskshardError):
        separator = "\n" if "\n" in str(error) else " "
        error.args = (f"{error}{separator}{line}",)
    elif sys.version_info >= (3, 11):
        error.add_note(line)
    else:
        print(line, file=sys.stderr)
