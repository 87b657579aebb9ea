"""A build's five stages. Importing this module gives a worker all that its tasks need."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Iterator

from daskshard.cluster.connection import Connection
from daskshard.display.progress import Progress
from daskshard.engine.census import take_census
from daskshard.engine.clearing import clear_work
from daskshard.engine.commit import commit
from daskshard.engine.context import TaskContext
from daskshard.engine.draft import Draft, check_sizes, claim_names
from daskshard.engine.output.workspace import Workspace
from daskshard.engine.reuse import keep_pieces, keep_shards
from daskshard.engine.staging import DamagedStaging
from daskshard.engine.summarize import summarize
from daskshard.engine.survey import Known, survey
from daskshard.engine.write import write
from daskshard.format.manifest import Manifest
from daskshard.job.job import Job
from daskshard.planning.skipping import despite_bad_files
from daskshard.sources.base import Input

_FULL_COLLECTIONS_EVERY = 500  # partial ones; Python's own choice is 10


def run_stages(
    job: Job,
    inputs: list[Input],
    names: dict[str, str],
    warnings: list[str],
    workspace: Workspace,
    connection: Connection,
    progress: Progress,
) -> Manifest:
    """Build a job's dataset on a running cluster, going on from the workspace's checkpoints.

    In an append, the `inputs` are just the new ones. `names` are the `input_names` of all.
    """
    places = {name: number for number, name in enumerate(workspace.origin.inputs)}
    numbers = {location: places[name] for location, name in names.items()}
    known: Known = {}
    progress.job = workspace.origin.job

    def attempt(good: list[Input], bad: dict[str, str]) -> Manifest:
        workspace.skip({names[location]: error for location, error in bad.items()})
        progress.start_over()
        return _run_once(job, good, numbers, known, warnings, workspace, connection, progress)

    skipped = workspace.skipped
    found_before = {location: skipped[name] for location, name in names.items() if name in skipped}
    with _collecting_less_often():
        return despite_bad_files(job, inputs, attempt, found_before, workspace.base is not None)


def _run_once(
    job: Job,
    inputs: list[Input],
    numbers: dict[str, int],
    known: Known,
    warnings: list[str],
    workspace: Workspace,
    connection: Connection,
    progress: Progress,
) -> Manifest:
    """Run the stages. One that meets bad files finishes its other work, and raises `BadFiles`."""
    # 1. Survey: headers give the schema and the pieces, and so each row's split and the route.
    plan = survey(job, inputs, workspace.base, known, connection, progress).for_output(
        workspace.folder
    )
    workspace.require_content(job.source.surveyed_content(plan.survey.pieces))
    with _forgetting_damaged_rows(workspace):  # a split by value needs a look at some fields too
        plan = take_census(plan, workspace.checkpoints, connection, progress)
    draft = Draft(plan, workspace, numbers)
    check_sizes(draft)
    piece_keys = keep_pieces(plan, workspace, progress)
    context = TaskContext.of(plan, workspace.checkpoints)
    with context.telling_of_bad_files(connection, progress), _forgetting_damaged_rows(workspace):
        # 2. Summarize: a tree `reduction` counts the kept rows, and fits the steps.
        summary = summarize(plan, context, connection, progress)

        # 3. Plan the shards: the counts are cut into batches and shards, on the client.
        progress.begin("plan")
        splits = plan.shards(summary.sizes)
        claim_names(draft, summary, splits)
        keep_shards(plan, piece_keys, summary, splits, workspace)

        # 4. Write: `repartition` matches the shards, and `map_partitions` writes them.
        written = write(plan, summary, splits, context, connection, progress)

    # 5. Commit: the manifest accounts for every row, and goes in last.
    tidy = functools.partial(clear_work, plan, len(written.shards), context.checkpoints, connection)
    return commit(draft, summary, splits, written, warnings, progress, tidy)


@contextlib.contextmanager
def _collecting_less_often() -> Iterator[None]:
    """Spare most of Python's full collections, each of which walks a plan's million objects."""
    young, middle, old = gc.get_threshold()
    if old >= _FULL_COLLECTIONS_EVERY:  # as in a second build at once
        yield
        return
    gc.set_threshold(young, middle, _FULL_COLLECTIONS_EVERY)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


@contextlib.contextmanager
def _forgetting_damaged_rows(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except DamagedStaging:
        workspace.checkpoints.forget_rows()  # so that the next attempt stages them again
        raise
