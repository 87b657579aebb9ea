"""The flags that say where a build runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from daskshard.cluster import BatchSystem, Local, Scheduler
from daskshard.cluster.batch.dialects import DIALECTS
from daskshard.cluster.connection import Cluster

_OPTIONS = [
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        help="Start this many workers on this machine.  [default: one for each core]",
    ),
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Give each worker on this machine this much memory, such as 2GB.",
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS-OR-FILE",
        help="Use the Dask cluster that already runs at this address, or that wrote this file.",
    ),
    click.option(
        "--cluster",
        type=click.Choice(list(DIALECTS)),
        help="Run the workers as jobs of this batch system.",
    ),
    click.option(
        "--jobs",
        type=click.IntRange(min=1),
        help="With --cluster, keep this many batch jobs queued or running.",
    ),
    click.option(
        "--cluster-config",
        type=click.Path(exists=True, dir_okay=False),
        help="With --cluster, read dask-jobqueue's settings from this YAML file.  [default: those "
        "in Dask's configuration]",
    ),
    click.option(
        "--dashboard-address",
        metavar="[HOST:]PORT",
        help="Serve the dashboard at this address.  [default: 127.0.0.1:8787]",
    ),
]
# The flags that each kind of cluster takes, by the flag that chooses it; None is the local one.
_GOES_WITH = {
    None: ("workers", "memory_limit", "dashboard_address"),
    "scheduler": ("scheduler",),
    "cluster": ("cluster", "jobs", "cluster_config", "dashboard_address"),
}
_NAMES = dict.fromkeys(name for names in _GOES_WITH.values() for name in names)


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that choose a cluster to a command."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def pop_cluster(options: dict[str, Any]) -> Cluster:
    """Take the flags of `cluster_options` out of a command's options, and return their cluster."""
    given = {name: value for name in _NAMES if (value := options.pop(name)) is not None}
    choice = next((name for name in ("scheduler", "cluster") if name in given), None)
    if other := next((name for name in given if name not in _GOES_WITH[choice]), None):
        problem = f"doesn't go with --{choice}" if choice else "needs --cluster"
        raise click.UsageError(f"--{other.replace('_', '-')} {problem}.")
    if choice == "scheduler":
        return Scheduler(given["scheduler"])
    if choice is None:
        return Local(**given)
    if "jobs" not in given:
        raise click.UsageError("--cluster needs --jobs N, the number of jobs to submit.")
    return BatchSystem(
        given["cluster"], given["jobs"], given.get("cluster_config"), given.get("dashboard_address")
    )
