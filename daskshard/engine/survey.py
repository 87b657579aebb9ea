"""The first stage: read the inputs' headers on the workers, and decide what to do with them."""

from __future__ import annotations

import functools
import secrets
from collections import UserList
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import dask

from daskshard.cluster.activity import working_on
from daskshard.cluster.connection import Connection
from daskshard.core.wording import listing
from daskshard.display.progress import Progress
from daskshard.engine.frames import LARGE_GRAPHS
from daskshard.engine.heartbeat import Heartbeat
from daskshard.job.job import Job
from daskshard.planning.base import Base
from daskshard.planning.build_plan import BuildPlan, plan_build
from daskshard.planning.bundles import bundle
from daskshard.planning.memory import check_pieces
from daskshard.planning.splits import with_file_splits
from daskshard.planning.survey import Describe, Described, survey_inputs
from daskshard.sources.base import Input

_MOST_TASKS = 2000


Known: TypeAlias = "dict[str, tuple[Input, Described]]"
"""The inputs that this build has described, by their names. Skipping a file leaves those alone."""


def survey(
    job: Job,
    inputs: list[Input],
    base: Base | None,
    known: Known,
    connection: Connection,
    progress: Progress,
) -> BuildPlan:
    """Return the plan of a build. What headers show to be impossible is refused here."""
    progress.begin("survey", len(inputs), "files")
    on_workers = functools.partial(
        _describe_on_workers, job.piece_bytes, known, connection, progress
    )
    inputs = with_file_splits(job.split, inputs)
    found = survey_inputs(job.source, inputs, job.piece_bytes, exact=True, map=on_workers)
    plan = plan_build(job, found, base)
    check_pieces(found, connection.memory_limit(), job.source.smaller_pieces)
    return plan


def _describe_on_workers(
    piece_bytes: int,
    known: Known,
    connection: Connection,
    progress: Progress,
    describe: Describe,
    inputs: Sequence[Input],
) -> list[Described]:
    found = {}
    for number, input in enumerate(inputs):
        if (earlier := known.get(str(input))) and earlier[0] == input:
            found[number] = earlier[1]
    new = [number for number in range(len(inputs)) if number not in found]
    sizes = [sum(size for _, size, _ in inputs[number].versions()) for number in new]
    bundles = bundle(sizes, piece_bytes)  # by size, since some sources read all of a file
    step = len(bundles) // _MOST_TASKS + 1
    starts = [own.start for own in bundles[::step]]
    groups = [new[start:stop] for start, stop in pairwise([*starts, len(new)])]
    # Not plain lists, which Dask would search for futures, down to each input's attributes.
    tasks = [UserList(inputs[number] for number in group) for group in groups]
    heartbeat = Heartbeat(f"survey-{secrets.token_hex(8)}")
    with heartbeat.heard(connection, progress):
        with dask.config.set(LARGE_GRAPHS):
            results = connection.map(
                _describe,
                tasks,
                (describe, heartbeat),
                name="survey-files",
                label=lambda place: listing(tasks[place]),
            )
        for place, described in results:
            for number, one in zip(groups[place], described, strict=True):
                found[number] = one
                known[str(inputs[number])] = inputs[number], one
            progress.advance("survey", place, units=len(described))
    return [found[number] for number in range(len(inputs))]


def _describe(inputs: Sequence[Input], shared: tuple[Describe, Heartbeat]) -> list[Described]:
    describe, heartbeat = shared
    descriptions = []
    for input in heartbeat.during(inputs):
        working_on(input)
        descriptions.append(describe(input))
    return descriptions
