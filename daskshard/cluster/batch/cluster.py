"""A cluster whose workers are jobs of a batch system, and whose scheduler is in this process."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from daskshard.cluster.connection import Connection
from daskshard.cluster.scheduler import (
    allow_open_files,
    dashboard_on_loopback,
    log_abandoned_waits,
    silenced,
    starting_scheduler,
)
from daskshard.core.declarations import Count, Location, declaration
from daskshard.core.storage.failures import explained
from daskshard.display.progress import Progress
from daskshard.errors import UsageError

_ALLOWED_FAILURES = 10  # with Dask's 3, pre-emption alone would fail a long build's tasks


@declaration
class BatchSystem:
    """Run a build on workers that are submitted to a batch system, through dask-jobqueue.

    The scheduler runs in this process, and connections use TLS with a key made for this build.
    Jobs that end early are replaced, and all jobs are cancelled when the build ends.

    Parameters
    ----------
    kind
        The batch system: ``slurm``, ``pbs``, ``sge``, ``lsf`` or ``htcondor``.
    jobs
        How many jobs to keep running or queued.
    config
        A YAML file of dask-jobqueue's settings, such as each job's ``cores`` and ``memory``. They
        override those in Dask's own configuration.
    dashboard_address
        Where the dashboard listens, as ``PORT`` or ``HOST:PORT``. The default is port 8787, open
        to this machine only.

    Examples
    --------
    >>> BatchSystem("slurm", jobs=8, config="slurm.yaml").jobs
    8
    """

    kind: Literal["slurm", "pbs", "sge", "lsf", "htcondor"]
    jobs: Count
    config: Location | None = None
    dashboard_address: str | None = None

    @contextlib.contextmanager
    def start(self, progress: Progress) -> Iterator[Connection]:
        """Run a scheduler in this process, and keep jobs submitted, for the length of the block."""
        from distributed import Client

        from daskshard.cluster.batch.guardian import guarded
        from daskshard.cluster.batch.pool import JobPool
        from daskshard.cluster.batch.scripts import JobScripts
        from daskshard.cluster.batch.settings import configured
        from daskshard.cluster.dashboard.routes import dashboard_socket
        from daskshard.cluster.keys import temporary_security

        with contextlib.ExitStack() as stack:
            settings, worker_config = stack.enter_context(configured(self.kind, self.config))
            private = _private_folder(settings["shared-temp-directory"] or "~")
            guardian = stack.enter_context(guarded(private, self.kind, settings))
            security = temporary_security()
            scripts = JobScripts(self.kind, settings, worker_config, private)
            scripts.prepare(security)

            workers = self.jobs * (settings["processes"] or settings["cores"])
            allow_open_files(workers)
            # Dask logs tracebacks for every worker that the batch system ends.
            stack.enter_context(silenced())
            cluster = stack.enter_context(self._scheduler(settings, security))
            client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
            log_abandoned_waits(client)
            stack.callback(guardian.finish)  # before the scheduler, which would wait for workers
            pool = JobPool(scripts, self.jobs, cluster.scheduler, guardian, progress)
            stack.enter_context(pool.running())
            yield Connection(
                client,
                pool.watch,
                pool.describe,
                dashboard_socket(cluster.scheduler),
                workers=workers,
                jobs=pool.groups,
                logs=pool.logs,
            )

    def _scheduler(self, settings: dict[str, Any], security: Any) -> Any:
        """Start a scheduler with the options of dask-jobqueue's settings."""
        from daskshard.cluster.batch.scheduler import tls_scheduler

        given = settings["scheduler-options"] or {}
        options = {name.replace("-", "_"): value for name, value in given.items()}
        dashboard = self.dashboard_address or options.get("dashboard_address") or "8787"
        if "host" not in options:
            options.setdefault("interface", settings["interface"])
        options.setdefault("allowed_failures", _ALLOWED_FAILURES)
        options["dashboard_address"] = dashboard_on_loopback(str(dashboard))
        suspects = f"interface and scheduler-options in jobqueue.{self.kind}"
        with starting_scheduler(f"{suspects}, and the dashboard's address"):
            return tls_scheduler(options, security)


def _private_folder(parent: str) -> Path:
    """Make a folder that only this user can enter, for the keys and the jobs' logs."""
    parent = os.path.abspath(os.path.expanduser(os.path.expandvars(parent)))
    if not parent.isprintable():
        raise UsageError(f"A job script can't name {parent!r}. Set another shared-temp-directory.")
    with explained(parent, "keep the workers' keys in the shared-temp-directory"):
        os.makedirs(parent, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=".daskshard-", dir=parent))
