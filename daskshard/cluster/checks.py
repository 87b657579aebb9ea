"""The check that a cluster runs this daskshard, and sees this input and output."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from daskshard.cluster import admission
from daskshard.cluster.connection import Connection, run_in_loop
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.remote import TEMPORARY_ENDING
from daskshard.core.version import __version__
from daskshard.errors import DaskshardError

_SAMPLE = 8  # of the inputs; each task checks the file that it reads
_END_SECONDS = 10.0  # the longest that a silent scheduler holds up the end of a build
_SHARE = "Use a filesystem or object store that all machines share, under one path."


@functools.cache
def fingerprint() -> str:
    """Return the version, and a digest of the code: checkouts of one version may differ."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{__version__} ({digest.hexdigest()[:8]})"


def check_scheduler(connection: Connection) -> None:
    """Refuse a scheduler that has another daskshard: it unpacks the graph, so it runs our code."""
    try:
        theirs = connection.client.run_on_scheduler(fingerprint)
    except (ImportError, AttributeError) as error:
        theirs = error
    if refusal := _other_code("The scheduler", theirs):
        raise refusal


def _other_code(who: str, theirs: object) -> DaskshardError | None:
    if theirs == fingerprint():
        return None
    found = f"has daskshard {theirs}"
    if isinstance(theirs, BaseException):
        found = f"can't run daskshard ({theirs})"
    return DaskshardError(
        f"{who} {found}, and this machine has {fingerprint()}. Install the same daskshard "
        "on every machine, and restart the cluster."
    )


@dataclass(frozen=True)
class _Check:
    """What a worker must see: some inputs, and a `probe` in a `folder` within the `output`."""

    inputs: list[File]
    output: Folder
    folder: Folder
    probe: str

    async def __call__(self, worker: str, ask: admission.Ask) -> DaskshardError | None:
        """On the scheduler: return what is wrong with a worker, or None."""
        if refusal := _other_code(f"The worker {worker}", await ask(fingerprint)):
            return refusal
        problem = await ask(_look_in_thread, self, worker)
        if isinstance(problem, BaseException):
            problem = f"On the worker {worker}: {problem}"
        return DaskshardError(problem) if problem else None

    def difference(self) -> str | None:
        """Return what this worker doesn't see as the client does, or None. It tries a write too."""
        for file in self.inputs:
            if problem := _difference_of(file):
                return problem
        if self.folder.find(self.probe) is None:
            return f"doesn't see the output's folder {self.output}"
        own = f"{secrets.token_hex(8)}-{self.probe}"
        self.folder.write(own, [], sync=False)
        self.folder.remove(own)
        return None


def _difference_of(file: File) -> str | None:
    if file.witness and (found := File.find(file.witness.path)) != file.witness:
        return f"sees another state of the input {file}" if found else f"doesn't see {file}"
    return None


async def _look_in_thread(check: _Check, worker: str) -> str | None:
    try:
        # In a thread, so that a slow filesystem doesn't stop the worker's heartbeat.
        difference = await asyncio.to_thread(check.difference)
    except DaskshardError as error:
        return f"On the worker {worker}: {error}"
    return difference and f"The worker {worker} {difference}. {_SHARE}"


class WorkerChecks:
    """The client's side of the checks, which the scheduler makes."""

    def __init__(self, client: Any, name: str, check: _Check) -> None:
        self._client, self._name, self._check = client, name, check
        client.run_on_scheduler(admission.begin_checks, name, client.id, check)
        self._listen()

    def wait_for_workers(self, connection: Connection) -> None:
        """Return once a worker has passed, and none that is there has failed.

        The connection's `watch` must call ours.
        """
        while connection.wait(self._calling(admission.first_answers)):
            connection.watch()  # the same refusal is on its way to `watch`

    def watch(self) -> None:
        """Raise if a worker has failed the check."""
        if not self._refusal.done():
            return
        if not isinstance(self._refusal.exception(), OSError):  # as from a proxy that timed out
            # An input that has changed here too is no worker's fault. Its tasks will tell.
            unchanged = [file for file in self._check.inputs if not _difference_of(file)]
            if unchanged == self._check.inputs:
                raise self._refusal.result()
            self._check = replace(self._check, inputs=unchanged)
            self._client.run_on_scheduler(admission.revise_check, self._name, self._check)
        self._listen()

    def _listen(self) -> None:
        # One call that waits on the scheduler, so nothing is polled.
        self._refusal = run_in_loop(self._client, self._calling(admission.next_refusal))

    def _calling(self, function: Callable[..., Any]) -> Any:
        return self._client.run_on_scheduler(function, self._name, asynchronous=True)


@contextlib.contextmanager
def checking_workers(
    client: Any, inputs: Sequence[File], output: Folder, folder: Folder
) -> Iterator[WorkerChecks]:
    """Keep tasks from workers that have another daskshard, or see other files than this process.

    The `folder` lies in the `output`, and lasts as long as the block.
    """
    sample = [*inputs[:: math.ceil(len(inputs) / _SAMPLE) or 1], *inputs[-1:]]
    token = secrets.token_hex(16)
    name, probe = f"keep-worker-{token}", f"probe-{token}{TEMPORARY_ENDING}"
    with contextlib.ExitStack() as stack:
        folder.write(probe, [], sync=False)
        stack.callback(_remove, folder, probe)
        stack.callback(_end, client, name)
        # An adaptive cluster grows only for tasks, and keeps the last worker that holds a result.
        stack.callback(client.submit(int, key=name).release)
        yield WorkerChecks(client, name, _Check(sample, output, folder, probe))


def _remove(folder: Folder, probe: str) -> None:
    with contextlib.suppress(DaskshardError):  # the next build removes it
        folder.remove(probe)


def _end(client: Any, name: str) -> None:
    with contextlib.suppress(Exception):  # the scheduler ends the checks of a client that it loses
        if client.status == "running":
            client.run_on_scheduler(admission.end_checks, name, callback_timeout=_END_SECONDS)
