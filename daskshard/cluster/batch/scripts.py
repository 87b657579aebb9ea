"""The jobs that run workers: dask-jobqueue's, with TLS, a log, and an end before the walltime."""

from __future__ import annotations

import functools
import os
import re
import secrets
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes

from daskshard.cluster.batch import gridengine
from daskshard.cluster.batch.dialects import DIALECTS, Dialect
from daskshard.cluster.batch.jobqueue import make_job
from daskshard.cluster.workers import LOOPBACK, PRELOAD, worker_environment
from daskshard.core.storage.failures import explained
from daskshard.errors import UsageError

_KEY, _CERTIFICATE = "key.pem", "certificate.pem"
_LOG_LINES, _LOG_BYTES = 12, 4000
_VARIABLE = re.compile(r"(\$\w+|\$\{\w+(?::-[\w/.-]*)?\})")


def quoted(text: object) -> str:
    """Return one word for the shell. A `$` is set apart, or HTCondor would expand what follows."""
    return shlex.quote(str(text)).replace("$", "$''")


def _with_variables(path: str) -> str:
    """Return one word for the shell, in which only variables, such as $TMPDIR, are expanded."""
    parts = _VARIABLE.split(re.sub(r"^~(?=/|$)", "$HOME", path))
    words = (f'"{part}"' if _VARIABLE.fullmatch(part) else quoted(part) for part in parts if part)
    return "".join(words)


@dataclass(frozen=True)
class JobScripts:
    """Makes the jobs of one build. Only the user can enter `private`, which the nodes see too."""

    kind: str
    settings: dict[str, Any]
    worker_config: dict[str, Any]
    private: Path
    token: str = field(default_factory=lambda: secrets.token_hex(4))  # tells builds' logs apart

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.kind]

    @functools.cached_property
    def _requests(self) -> list[str]:
        """The directives that ask for cores and memory, where dask-jobqueue writes none."""
        if self.kind != "sge":
            return []
        draft = make_job(self.kind, "", "draft", self.settings | {"log-directory": None})
        return gridengine.requests(draft.job_script(), self.settings)

    def log(self, name: str) -> Path:
        """Return where the job of this name writes its output."""
        if not (kept := self.settings["log-directory"]):
            return self.private / f"{name}.log"
        folder = Path(os.path.expandvars(kept)).expanduser().absolute()
        return folder / f"{name}-{self.token}.log"

    def last_words(self, name: str) -> str:
        """Return the end of a job's log, or advice if it has none."""
        log = self.log(name)
        try:
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _LOG_BYTES))
                lines = file.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        except OSError:
            return (
                f"It left no log in {log.parent}. If the nodes don't see that folder, set "
                "shared-temp-directory, and any log-directory, to one that they do."
            )
        if not lines:
            return "Its log is empty. Check job-script-prologue and python in the configuration."
        return "\n  ".join(["Its log ends:", *lines])

    def prepare(self, security: Any) -> None:
        """Write the workers' keys, make room for their logs, and look up what jobs ask for."""
        _ = self._requests  # here, so that its errors and warnings come before any job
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
        """Return a job of dask-jobqueue's, not yet submitted."""
        settings = self.settings | self._own_settings(self.log(name))
        # Any of several settings may give the walltime, so it is read from a draft of the script.
        draft = make_job(self.kind, quoted(scheduler), name, settings)
        # These two also take directives from among the commands.
        header = draft.job_script() if self.kind in ("htcondor", "sge") else draft.job_header
        settings["worker-extra-args"] = self._worker_arguments(self.dialect.walltime(header))
        return make_job(self.kind, quoted(scheduler), name, settings)

    def _own_settings(self, log: Path) -> dict[str, Any]:
        """Return the settings that replace the user's, or add to them."""
        given = self.settings
        share = parse_bytes(given["memory"]) // (given["processes"] or given["cores"])
        environment = worker_environment(share)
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
            unquoted = log if re.fullmatch(r"[\w/.-]+", str(log)) else os.devnull
            own["job-extra-directives"] = [
                *(directive.format(log=unquoted) for directive in self.dialect.directives),
                *self._requests,
                *(given["job-extra-directives"] or given["job-extra"] or []),
            ]
        return own

    def _worker_arguments(self, walltime: int | None) -> list[str]:
        given = self.settings["worker-extra-args"] or self.settings["extra"] or []
        return [
            *("--protocol", "tls", "--tls-key", quoted(self.private / _KEY)),
            *("--tls-cert", quoted(self.private / _CERTIFICATE)),
            *("--tls-ca-file", quoted(self.private / _CERTIFICATE)),
            *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
            *("--preload", PRELOAD),
            *_retirement(walltime),
            *given,  # last, so that these win
        ]


def _retirement(walltime: int | None) -> list[str]:
    """Return flags that make workers hand their results on before the walltime, not all at once."""
    if walltime is None:
        return []
    margin = min(max(walltime // 10, 60), 600, walltime // 2)
    return ["--lifetime", f"{walltime - margin}s", "--lifetime-stagger", f"{margin // 4}s"]
