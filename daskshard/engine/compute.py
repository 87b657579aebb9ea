"""Before the survey of a user's own data: compute it once, and keep a copy for the stages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import dask
from distributed.comm import CommClosedError

from daskshard.cluster.connection import Connection
from daskshard.core.storage.files import Folder
from daskshard.display.progress import Progress
from daskshard.sources.data.copying import Computed, copy_table
from daskshard.sources.data.partitions import Partitions, computing
from daskshard.sources.data.source import Data

_FEWEST_ANSWERS, _MOST_IN_AN_ANSWER = 64, 32


def compute_data(
    source: Data, piece_bytes: int, folder: Folder, connection: Connection, progress: Progress
) -> Data:
    """Return a source of the same rows, which reads them from their copy in `folder`."""
    options = {
        "scheduler": connection.client,  # Dask computes while it optimizes, as for `set_index`
        # Of its other shuffles, one needs a single host, and the other gives rows in any order.
        "dataframe.shuffle.method": dask.config.get("dataframe.shuffle.method", None) or "tasks",
    }
    with computing(but=(CancelledError, CommClosedError)):
        data = source.data.get()
        with dask.config.set(options):
            partitions = source.partitions(data)
        progress.begin("compute", len(partitions.parts), "partitions")
        copy = functools.partial(copy_table, folder, piece_bytes)
        found: dict[int, Computed] = {}
        for number, computed in _as_finished(partitions, copy, connection):
            found[number] = computed
            progress.advance("compute", number, sum(one.rows for one in computed.copies))
    return source.copied_to(folder, [found[number] for number in sorted(found)])


def _as_finished(
    partitions: Partitions, copy: Callable[[Any], Computed], connection: Connection
) -> Iterator[tuple[int, Computed]]:
    count = len(partitions.parts)
    if not (partitions.delayed and count):
        # What only this process holds goes straight to the folder, and not through the scheduler.
        return enumerate(partitions.apply(copy, number) for number in range(count))
    # Partitions may be large, so no task holds several. But each answer costs as much as a task.
    calls, size = partitions.tasks(copy), min(count // _FEWEST_ANSWERS, _MOST_IN_AN_ANSWER)
    if size < 2:
        return connection.results(calls)
    groups = connection.results(calls.in_groups(size, "gather-data"))
    return (one for number, group in groups for one in enumerate(group, number * size))
