"""Submits, lists and cancels jobs, and reads the batch system's answers.

Sites print banners around those answers, and an id that is misread is that of another job. So
only an answer's whole form counts, and an id is always used on the server that gave it.
"""

from __future__ import annotations

import itertools
import re
import shlex
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from daskshard.cluster.batch import commands
from daskshard.cluster.batch.dialects import DIALECTS
from daskshard.cluster.batch.directives import directives, values
from daskshard.core.wording import printable
from daskshard.errors import DaskshardError

SETTINGS = ("use-stdin", "submit-command-extra")  # all that a Queue reads
_MOST_IDS = 500  # in one cancel command, so that it ends in its time
_REASON_LENGTH = 300
_SCHEDD_OPTIONS = {"-name": "-name", "-remote": "-name", "-pool": "-pool", "-addr": "-addr"}


class QueueError(DaskshardError):
    """A command of the batch system has failed, and may work later."""


class NoAnswer(QueueError):
    """A submit command has timed out, and may have queued a job all the same."""


@dataclass(frozen=True)
class Submission:
    """A job's script, with the commands that submit and cancel it."""

    name: str
    script: str
    submit_command: str
    cancel_command: str

    @classmethod
    def of(cls, name: str, job: Any) -> Submission:
        """Take them from a job of dask-jobqueue's."""
        return cls(name, job.job_script(), job.submit_command, job.cancel_command)


@dataclass(frozen=True)
class QueuedJob:
    """A job that was accepted. `server` has the options that name its cluster or schedd."""

    id: str
    server: tuple[str, ...]
    cancel_command: tuple[str, ...]


@dataclass(frozen=True)
class Status:
    """A job's state, any reason for it, and whether the job will run no more."""

    state: str
    reason: str = ""
    over: bool = False

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


@dataclass(frozen=True)
class JobGroup:
    """How many jobs are in one state for one reason, and the id and age of the oldest."""

    state: str
    reason: str
    count: int
    oldest: str = ""
    seconds: float = 0.0


def cancellations(jobs: Sequence[QueuedJob]) -> Iterator[tuple[list[str], list[QueuedJob]]]:
    """Yield the few commands that cancel jobs, each with the jobs that it names."""
    for command in dict.fromkeys(job.cancel_command for job in jobs):
        there = [job for job in jobs if job.cancel_command == command]
        for start in range(0, len(there), _MOST_IDS):
            named = there[start : start + _MOST_IDS]
            yield [*command, *(job.id for job in named)], named


class Queue:
    """A batch system, with dask-jobqueue's settings for it. Each call waits for a command."""

    def __init__(
        self, kind: str, settings: dict[str, Any], timeout: float = commands.TIMEOUT_SECONDS
    ) -> None:
        self._kind, self._dialect, self._settings = kind, DIALECTS[kind], settings
        self._timeout, self._closed = timeout, threading.Event()

    @property
    def stray(self) -> str:
        """What to do about a submission that gave no id."""
        return f"If {self._dialect.listing[0]} shows that it queued a job, cancel that."

    def close(self) -> None:
        """End any command that is still running."""
        self._closed.set()

    def submit(self, job: Submission) -> QueuedJob:
        """Submit a job.

        dask-jobqueue's `start` takes the first digits that it sees for the id, may wait for ever,
        and throws LSF's errors away.
        """
        script, command = job.script, shlex.split(job.submit_command)
        program = command[0]
        if shutil.which(program) is None:
            raise DaskshardError(
                f"There is no {program} here. Start the build on a machine that can submit "
                f"{self._kind} jobs."
            )
        with tempfile.NamedTemporaryFile(suffix=".sh") as file:
            file.write(script.encode(errors="surrogateescape"))
            file.flush()
            file.seek(0)
            if self._settings.get("use-stdin"):  # LSF
                answer = commands.run(command, file.file, self._closed, self._timeout)
            else:
                answer = self._run(*command, file.name)
        if answer.status is None:
            raise NoAnswer(f"{answer.problem}. {self.stray}")
        if answer.status:
            raise QueueError(f"{program} refused a job: {answer.output or 'it gave no reason'}")
        if (found := self._acceptance(answer)) is None:
            # No QueueError: each new try might leave another job that nothing cancels.
            raise DaskshardError(
                f"Can't tell the job's id from what {program} printed: "
                f"{answer.output or 'nothing'}\n{self.stray} Check that no directive or wrapper "
                "script changes its answer."
            )
        return self._queued(found, script, shlex.split(job.cancel_command))

    def statuses(self, jobs: Sequence[QueuedJob]) -> dict[QueuedJob, Status | QueueError | None]:
        """Return each job's status, None if it isn't listed, or why the listing failed."""
        program, *words = self._dialect.listing
        words = [word.format(user=psutil.Process().username()) for word in words]
        found: dict[QueuedJob, Status | QueueError | None] = {}
        for server in {job.server for job in jobs}:
            there = [job for job in jobs if job.server == server]
            answer = self._run(program, *server, *words)
            if answer.status == 0 or re.search(r"No (\w+ )?job found", answer.stderr):  # LSF
                found |= self._read_listing(answer, there)
            else:
                found |= dict.fromkeys(there, QueueError(answer.problem))
        missing = [job for job in jobs if not isinstance(found[job], Status)]
        if missing and self._dialect.by_id:
            # It fails if any of the jobs has ended, and still lists the others.
            answer = self._run(*self._dialect.by_id, *(job.id for job in missing))
            listed = self._read_listing(answer, missing)
            found |= {job: status for job, status in listed.items() if status}
        return found

    def reason(self, job: QueuedJob) -> str:
        """Ask why a job waits or has ended, if the system's listing doesn't say."""
        if not self._dialect.details:
            return ""
        details = self._run(*self._dialect.details, job.id).stdout
        found = re.search(self._dialect.reason, details, re.MULTILINE)
        # PBS and LSF break long lines within words, and indent the rest like this.
        text = re.sub(r"\n(\t| {21}(?! ))", "", found[1]) if found else ""
        return printable(" ".join(text.split()))[:_REASON_LENGTH]

    def cancel(self, command: Sequence[str]) -> str:
        """Run one of the `cancellations`. Return why it gave no answer, or nothing if it gave one.

        It complains of jobs that have just ended, so any other status tells nothing.
        """
        answer = self._run(*command)
        return answer.problem if answer.status in (None, commands.NOT_STARTED) else ""

    def _run(self, *command: str) -> commands.Answer:
        return commands.run(command, abort=self._closed, seconds=self._timeout)

    def _acceptance(self, answer: commands.Answer) -> dict[str, str] | None:
        """Return the parts of the system's own answer, or None unless just one text can be it."""
        sentence, terse = self._dialect.submitted, self._dialect.terse
        lines = [line.strip() for line in answer.stdout.splitlines() if line]
        candidates = [re.fullmatch(sentence, line) for line in lines]
        if terse and lines and re.fullmatch(terse, lines[-1]):
            rivals = lines[-1:] if any(candidates) else lines
            candidates += [re.fullmatch(terse, line) for line in rivals]
        if not any(candidates):  # a wrapper may add to the line, or move it
            everything = f"{answer.stdout}\n{answer.stderr}"
            candidates = list(re.finditer(sentence, everything, re.MULTILINE))
        distinct = {match.groups(): match.groupdict() for match in candidates if match}
        return distinct.popitem()[1] if len(distinct) == 1 else None

    def _queued(self, found: dict[str, str], script: str, cancel: list[str]) -> QueuedJob:
        job_id, server = found["id"], []
        if self._kind == "slurm":
            # Of several clusters, sbatch chooses one, and names it.
            asked = values(directives(script, "#SBATCH"), "-M", "--clusters", "--cluster")
            only = asked[-1] if asked and not re.search(",|^all$", asked[-1]) else None
            if cluster := found["cluster"] or only:
                server = [f"--clusters={cluster}"]
            cancel = [*cancel, *server]
        elif self._kind == "htcondor":
            job_id, server = f"{job_id}.0", _schedd(cancel)
            if not server:
                server = _schedd(self._settings["submit-command-extra"] or [])
                cancel = [*cancel, *server]
        return QueuedJob(job_id, tuple(server), tuple(cancel))

    def _read_listing(
        self, answer: commands.Answer, jobs: Sequence[QueuedJob]
    ) -> dict[QueuedJob, Status | None]:
        by_number = {_number(job.id): job for job in jobs}
        found: dict[QueuedJob, Status | None] = dict.fromkeys(jobs)
        for line in re.finditer(f"^ *{self._dialect.line}", answer.stdout, re.MULTILINE):
            job = by_number.get(_number(line["id"]))
            listed = line["id"].rstrip("*")  # PBS cuts the server's name short
            if job and (job.id.startswith(listed) or listed.startswith(job.id)):
                state, reason = line["state"], line.groupdict().get("reason") or ""
                found[job] = Status(
                    self._dialect.words.get(state, state),
                    "" if reason == "None" else printable(reason),
                    over=bool(re.match(self._dialect.over, state)),
                )
        return found


def _number(job_id: str) -> str:
    return re.split(r"\D", job_id)[0]


def _schedd(arguments: Sequence[str]) -> list[str]:
    """Return the options that name a schedd, as condor_q and condor_rm take them."""
    found = []
    for word, value in itertools.pairwise(arguments):
        for option, general in _SCHEDD_OPTIONS.items():
            # HTCondor takes abbreviations, but -a is -append.
            if len(word) > 1 and word != "-a" and option.startswith(word.replace("--", "-")):
                found += [general, value]
    return found
