"""The job that a dataset was built by, as far as its manifest tells."""

from __future__ import annotations

from daskshard.format.manifest import Manifest
from daskshard.job.job import Job
from daskshard.steps.stored import Functions


def stored_job(manifest: Manifest, where: str, functions: Functions | None = None) -> Job:
    """Return the job, with the `stored_steps` as its own, and no `statistics_from`.

    Of the code that it names, in steps or as a reader, only `functions` are ever imported.
    """
    raise NotImplementedError
