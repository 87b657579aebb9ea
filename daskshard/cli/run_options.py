"""The flags that say where a build runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from daskshard.cluster import Local, Scheduler
from daskshard.cluster.connection import Cluster

_OPTIONS = [
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        help="Local worker processes.  [default: the cores that this process may use]",
    ),
    click.option("--memory-limit", metavar="SIZE", help="Each local worker's memory, as in 2GB."),
    click.option("--scheduler", metavar="ADDRESS-OR-FILE", help="Use a running Dask cluster."),
    click.option(
        "--dashboard-address",
        metavar="[HOST:]PORT",
        help="Where the dashboard listens.  [default: 127.0.0.1:8787]",
    ),
]


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def pop_cluster(options: dict[str, Any]) -> Cluster:
    """Take the flags of `cluster_options` out of a command's options."""
    local = {name: options.pop(name) for name in ("workers", "memory_limit", "dashboard_address")}
    given = {name: value for name, value in local.items() if value is not None}
    if (scheduler := options.pop("scheduler")) is None:
        return Local(**given)
    if given:
        raise click.UsageError(
            f"--scheduler doesn't go with --{next(iter(given)).replace('_', '-')}."
        )
    return Scheduler(scheduler)
