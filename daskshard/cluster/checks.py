"""The check that a cluster runs this daskshard, and sees this input and output."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import math
import secrets
from collections.abc import Sequence
from pathlib import Path

from daskshard.cluster.connection import Connection
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.remote import TEMPORARY_ENDING
from daskshard.core.version import __version__
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError

_ATTEMPTS = 3
_SAMPLE = 8  # of the inputs; each task checks the file that it reads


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
    _require_same_code("The scheduler", theirs)


def check_workers(connection: Connection, inputs: Sequence[File], work: Folder) -> None:
    """Refuse workers that have another daskshard, or that see other files than this process."""
    for worker, theirs in _ask_workers(connection, fingerprint).items():
        _require_same_code(f"The worker {worker}", theirs)

    sample = [*inputs[:: math.ceil(len(inputs) / _SAMPLE) or 1], *inputs[-1:]]
    probe = f"probe-{secrets.token_hex(8)}{TEMPORARY_ENDING}"
    work.write(probe, [], sync=False)
    answers = _ask_workers(connection, _look_in_thread, sample, work, probe)
    work.remove(probe)
    for worker, problem in answers.items():
        if isinstance(problem, BaseException):
            raise DaskshardError(f"On the worker {worker}: {problem}")
        if problem:
            raise DaskshardError(
                f"The worker {worker} {problem}. Use a filesystem or object store that all "
                "machines share, under one path."
            )


def _ask_workers(connection: Connection, *call: object) -> dict[str, object]:
    """Return each worker's answer or exception. A worker that has just left has no say."""
    for _ in range(_ATTEMPTS):
        connection.wait_for_a_worker()
        answers = connection.client.run(*call, on_error="return")
        reached = {
            worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)
        }
        if reached:
            return reached
    raise DaskshardError(
        f"The scheduler can't reach its workers: {listing(answers.values(), 1)}. "
        "Check their network interface, and any firewall."
    )


def _require_same_code(who: str, theirs: object) -> None:
    if theirs != fingerprint():
        found = f"has daskshard {theirs}"
        if isinstance(theirs, BaseException):
            found = f"can't run daskshard ({theirs})"
        raise DaskshardError(
            f"{who} {found}, and this machine has {fingerprint()}. Install the same on the whole "
            "cluster, and restart it."
        )


async def _look_in_thread(files: Sequence[File], work: Folder, probe: str) -> str | None:
    # In a thread, so that a slow filesystem doesn't stop the worker's heartbeat.
    return await asyncio.to_thread(_difference, files, work, probe)


def _difference(files: Sequence[File], work: Folder, probe: str) -> str | None:
    """Return what this worker doesn't see as the client does, or None. It also tries a write."""
    for file in files:
        if file.witness and (found := File.find(file.witness.path)) != file.witness:
            return f"sees another state of the input {file}" if found else f"doesn't see {file}"
    if work.find(probe) is None:
        return f"doesn't see the output's folder {work}"
    own = f"{secrets.token_hex(8)}-{probe}"
    work.write(own, [], sync=False)
    work.remove(own)
    return None
