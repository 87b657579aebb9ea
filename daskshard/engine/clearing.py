"""Removing a build's own numbered files on the workers, since there may be millions."""

from __future__ import annotations

import contextlib
import posixpath
from concurrent.futures import CancelledError

from daskshard.cluster.connection import Connection
from daskshard.core.storage.files import Folder
from daskshard.core.storage.numbering import FILES_A_FOLDER, numbered
from daskshard.engine.output.checkpoints import CHECKPOINT_ENDING, SHARD_PREFIX, Checkpoints
from daskshard.errors import DaskshardError
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.staged_routes import Shuffled


def clear_work(
    plan: BuildPlan, shards: int, checkpoints: Checkpoints, connection: Connection
) -> None:
    """Remove most of what a committed build has left."""
    prefix, count, route = "", len(plan.bundles) * plan.route.has_first_pass, plan.route
    if isinstance(route, Shuffled):
        prefix, count = route.way.prefix(route.way.passes), route.way.file_count(route.way.passes)
    # The dataset is whole, so a cluster that fails now only leaves the rest to the client.
    with contextlib.suppress(DaskshardError, CancelledError, OSError):
        if max(count, shards) > FILES_A_FOLDER and connection.client.nthreads():
            clear_if_many(checkpoints.staged, prefix, count, connection)
            clear_if_many(checkpoints.written, SHARD_PREFIX, shards, connection)


def clear(folder: Folder, prefix: str, count: int, connection: Connection) -> None:
    """Remove the files with a prefix and the numbers below `count`, and their checkpoints."""
    numbers = range(count)
    shares = [numbers[start : start + FILES_A_FOLDER] for start in numbers[::FILES_A_FOLDER]]
    for _ in connection.map(_remove, shares, (folder, prefix), name="remove-staged"):
        pass


def clear_if_many(folder: Folder, prefix: str, count: int, connection: Connection) -> None:
    """Do the same, but leave a few files to go with their folder."""
    if count > FILES_A_FOLDER:
        clear(folder, prefix, count, connection)


def _remove(numbers: range, shared: tuple[Folder, str]) -> None:
    folder, prefix = shared
    names = [numbered(number, prefix) for number in numbers]
    # A checkpoint says that its rows are there, so it goes first.
    folder.remove_many([name + CHECKPOINT_ENDING for name in names])
    folder.remove_many(names)
    if subfolder := posixpath.dirname(names[0]):
        (folder / subfolder).remove_if_empty()
