"""From a choice of cluster to workers that are ready for a build."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence

from daskshard.cluster.connection import Cluster, Connection
from daskshard.progress import Progress
from daskshard.storage import File, Folder


@contextlib.contextmanager
def session(
    cluster: Cluster,
    progress: Progress,
    inputs: Sequence[File],
    work: Folder,
    performance_report: str | None,
) -> Iterator[Connection]:
    with cluster.start(progress) as connection:
        progress.say(f"Dashboard: {connection.client.dashboard_link}")
        importlib.import_module("dask.dataframe")  # while the workers start
        connection.wait_for_a_worker()
        yield connection
