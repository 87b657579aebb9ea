"""One segment of a finished dataset, planned again from its files' headers."""

from __future__ import annotations

from typing import NamedTuple

from daskshard.format.manifest import Manifest
from daskshard.format.segments import Segment
from daskshard.job.job import Job
from daskshard.planning.choosing import Chooser
from daskshard.planning.splits import Assignment
from daskshard.planning.survey import Survey


class Replay(NamedTuple):
    """What decided a segment's rows. The survey numbers those from 0, as do shuffles and rules.

    Attributes
    ----------
    segment
        With its stretches and its true number of rows, also where the manifest has neither.
    survey
        Its pieces read in the dataset's types and meanings.
    chooser
        With the job's fitted pipeline, and what was decided for this segment.
    """

    segment: Segment
    survey: Survey
    assignment: Assignment
    chooser: Chooser


def replay(job: Job, manifest: Manifest, where: str, number: int) -> Replay:
    """Survey a segment's files here, or raise if they have changed. `job` is the `stored_job`."""
    raise NotImplementedError
