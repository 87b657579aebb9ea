"""What differs between batch systems, beyond what dask-jobqueue knows."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """One batch system.

    Attributes
    ----------
    job_class
        Its class in dask-jobqueue.
    directives
        Added to each job, so that the system leaves no log of its own in the working folder.
    listing
        The command that prints the user's jobs, a line each, which starts with the job's id.
    over
        Matches the rest of such a line if the job won't run any more.
    limit
        Matches the time limit in a job's header.
    units
        The seconds in each part of a limit with one, two and three parts.
    """

    job_class: str
    directives: tuple[str, ...]
    listing: tuple[str, ...]
    over: str
    limit: str
    units: tuple[tuple[int, ...], ...] = ((1,), (60, 1), (3600, 60, 1))

    def walltime(self, header: str) -> int | None:
        """Return the seconds that a job with this header may run, or None if it has no limit."""
        found = re.findall(self.limit + r"""["']?(?:(\d+)-)?(\d+(?::\d+){0,2})\b""", header, re.M)
        if not found:
            return None
        days, clock = found[-1]  # of several directives, the last counts
        parts = clock.split(":")
        units = (3600, 60, 1) if days else self.units[len(parts) - 1]
        seconds = sum(int(part) * unit for part, unit in zip(parts, units, strict=False))
        return (int(days or 0) * 86400 + seconds) or None


DIALECTS = {
    "slurm": Dialect(
        "dask_jobqueue.slurm.SLURMJob",
        ("-o {log}", "--open-mode=append"),
        ("squeue", "--noheader", "--user={user}", "--states=all", "--format=%i %T (%r)"),
        r"^(BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEM|PREEMPTED|TIMEOUT)",
        r"^#SBATCH (?:.* )?(?:-t ?|--time[= ])",
        ((60,), (60, 1), (3600, 60, 1)),
    ),
    "pbs": Dialect(
        "dask_jobqueue.pbs.PBSJob",
        ("-o /dev/null", "-e /dev/null"),
        ("qstat", "-u", "{user}"),
        r" [CF] \S+$",
        r"^#PBS .*\bwalltime=",
    ),
    "sge": Dialect(
        "dask_jobqueue.sge.SGEJob",
        ("-o /dev/null", "-S /bin/bash"),  # by default, a queue's shell is csh
        ("qstat", "-u", "{user}"),
        r" Eh?qw ",
        r"^#\$ .*\bh_rt=",
    ),
    "lsf": Dialect(
        "dask_jobqueue.lsf.LSFJob",
        ("-o /dev/null",),
        ("bjobs", "-a", "-w"),
        r"^\S+ (DONE|EXIT) ",
        r"^#BSUB (?:.* )?-W ",
        ((60,), (3600, 60), (3600, 60, 1)),
    ),
    "htcondor": Dialect(
        "dask_jobqueue.htcondor.HTCondorJob",
        (),
        ("condor_q", "{user}", "-af:j", "JobStatus", "HoldReason"),
        r"^[345] ",  # removed, completed, held
        r"(?i)^(?:(?:\+|MY\.)(?:MaxRuntime|RequestRuntime)|allowed_(?:job|execute)_duration) = ",
    ),
}
