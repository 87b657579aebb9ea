"""The jobs that run workers: dask-jobqueue's, with TLS, a log, and an end before the walltime."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed.utils import import_term

from daskshard.cluster.batch.dialects import DIALECTS, Dialect
from daskshard.cluster.local.cluster import LOOPBACK
from daskshard.cluster.local.launching import WORKER_ENVIRONMENT
from daskshard.core.storage.failures import explained
from daskshard.errors import UsageError

_KEY, _CERTIFICATE = "key.pem", "certificate.pem"


def quoted(text: object) -> str:
    """One word for the shell. A `$` is set apart, or HTCondor would expand what follows it."""
    return shlex.quote(str(text)).replace("$", "$''")


def _with_variables(path: str) -> str:
    """One word for the shell, in which only the node's variables, such as $TMPDIR, are expanded."""
    parts = re.split(r"(\$\w+|\$\{\w+(?::-[\w/.-]*)?\})", re.sub(r"^~(?=/|$)", "$HOME", path))
    return "".join(f'"{part}"' if n % 2 else quoted(part) for n, part in enumerate(parts) if part)


@dataclass(frozen=True)
class JobScripts:
    """Makes the jobs of one build. Only the user can enter `private`, which the nodes see too."""

    kind: str
    settings: dict[str, Any]
    worker_config: dict[str, Any]
    private: Path

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.kind]

    @property
    def listing_command(self) -> list[str]:
        program, *words = self.dialect.listing
        schedd = self.settings.get("cancel-command-extra") or []  # HTCondor's -name and -pool
        user = psutil.Process().username()
        return [program, *schedd, *(word.format(user=user) for word in words)]

    def log(self, name: str) -> Path:
        if not (kept := self.settings["log-directory"]):
            return self.private / f"{name}.log"
        folder = Path(os.path.expandvars(kept)).expanduser().absolute()
        return folder / f"{name}-{self.private.name.partition('-')[2]}.log"

    def prepare(self, security: Any) -> None:
        """Write the workers' keys, and make room for their logs."""
        for name, content in (_KEY, security.tls_worker_key), (_CERTIFICATE, security.tls_ca_file):
            with explained(str(self.private / name), "write"):
                (self.private / name).touch(0o600)
                (self.private / name).write_text(content)
        logs = self.log("any").parent
        if not str(logs).isprintable():
            raise UsageError(f"A job script can't name {str(logs)!r}. Set another log-directory.")
        with explained(str(logs), "create"):
            logs.mkdir(parents=True, exist_ok=True)

    def job(self, scheduler: str, name: str) -> Any:
        """A job of dask-jobqueue's, not yet submitted."""
        given, log = self.settings, self.log(name)
        environment = dict(WORKER_ENVIRONMENT)
        if self.worker_config:
            environment["DASK_INTERNAL_INHERIT_CONFIG"] = dask.config.serialize(self.worker_config)
        own = {
            "python": given["python"] or quoted(sys.executable),
            "processes": given["processes"] or given["cores"],  # HDF5 doesn't scale over threads
            "local-directory": _with_variables(given["local-directory"] or "") or None,
            "log-directory": None,  # dask-jobqueue wouldn't quote it
            "job-script-prologue": [
                f"exec >>{quoted(log)} 2>&1",
                "export " + " ".join(f"{key}={quoted(text)}" for key, text in environment.items()),
                *(given["job-script-prologue"] or given["env-extra"] or []),
            ],
        }
        if self.dialect.directives:
            # Directives have no common way of quoting.
            plain = log if re.fullmatch(r"[\w/.-]+", str(log)) else os.devnull
            own["job-extra-directives"] = [
                *(directive.format(log=plain) for directive in self.dialect.directives),
                *(given["job-extra-directives"] or given["job-extra"] or []),
            ]
        draft = self._job(scheduler, name, own)
        header = draft.job_script() if self.kind == "htcondor" else draft.job_header
        own["worker-extra-args"] = [
            *("--protocol", "tls", "--tls-key", quoted(self.private / _KEY)),
            *("--tls-cert", quoted(self.private / _CERTIFICATE)),
            *("--tls-ca-file", quoted(self.private / _CERTIFICATE)),
            *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
            *("--preload", "daskshard.engine.stages"),  # else it takes tasks, and then imports
            *_retirement(self.dialect.walltime(header)),
            *(given["worker-extra-args"] or given["extra"] or []),  # last, so that these win
        ]
        return self._job(scheduler, name, own)

    def _job(self, scheduler: str, name: str, own: dict[str, Any]) -> Any:
        job_class = import_term(self.dialect.job_class)
        with dask.config.set({"jobqueue.daskshard": self.settings | own}):
            return job_class(quoted(scheduler), name=name, config_name="daskshard")


def _retirement(walltime: int | None) -> list[str]:
    """Workers hand their results on before their job is killed, and not all at one moment."""
    if walltime is None:
        return []
    margin = min(max(walltime // 10, 60), 600, walltime // 2)
    return ["--lifetime", f"{walltime - margin}s", "--lifetime-stagger", f"{margin // 4}s"]
