"""A build's five stages, and the manifest that they lead to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from daskshard.cluster.connection import Connection
from daskshard.core.batch import offsets_of
from daskshard.core.declarations import as_data
from daskshard.core.statistics import Profile, merge
from daskshard.core.statistics.profile import Distribution
from daskshard.core.storage.names import MANIFEST
from daskshard.core.version import __version__
from daskshard.display.progress import Progress
from daskshard.engine.output.origin import changes, origin_of
from daskshard.engine.output.workspace import Workspace
from daskshard.engine.route import Route
from daskshard.engine.staging import DamagedStaging
from daskshard.engine.summarize import Summary, summarize
from daskshard.engine.write import Receipt, is_indexed, write_shards
from daskshard.errors import DaskshardError, warn
from daskshard.format import generator as generator_format
from daskshard.format.layout import index_name
from daskshard.format.manifest import FORMAT_VERSION, Manifest, Origin, StoredSplit
from daskshard.job.job import Job
from daskshard.planning import planner
from daskshard.planning.planner import Outline
from daskshard.planning.shards import PlannedSplit
from daskshard.planning.survey import changed_input, survey_inputs
from daskshard.sources.base import Description, Input

_SURVEY_TASKS = 2000


def run_stages(
    job: Job,
    inputs: list[Input],
    notes: list[str],
    workspace: Workspace,
    connection: Connection,
    progress: Progress,
) -> Manifest:
    progress.begin("survey", len(inputs), "files")
    on_workers = functools.partial(_describe_on_workers, connection, progress)
    survey = survey_inputs(job.source, inputs, job.piece_bytes, exact=True, map=on_workers)
    outline = planner.outline(job, survey)
    planner.check_pieces(survey, connection.memory_limit())
    if not (job.filters or outline.varying):  # the plan is known: refuse a bad one at once
        planner.plan_splits(
            outline, [outline.runs(*n) for n in enumerate(outline.assignment.counts)]
        )
    route = Route.of(outline, workspace.work)

    try:
        summary = summarize(connection, route, outline, progress)
        for note in survey.warnings + summary.warnings:
            warn(note)

        progress.begin("plan")
        splits = planner.plan_splits(outline, summary.runs)
        other_files = _other_files(outline, summary, splits)
        names = [shard.name for split in splits.values() for shard in split.shards]
        indexes = [index_name(name) for name in names if is_indexed(outline)]
        workspace.claim([*names, *indexes, *other_files, MANIFEST])

        receipts = write_shards(connection, route, outline, summary, splits, progress)
    except DamagedStaging:
        route.work.forget_rows()
        raise

    progress.begin("commit")
    if found := changes(workspace.origin, origin_of(job, job.source.locate()[0])):
        raise changed_input(f"The input ({found[0]})")
    notes = notes + survey.warnings + summary.warnings
    manifest = _manifest(workspace.origin, outline, summary, splits, receipts, notes, other_files)
    workspace.commit(manifest, other_files)
    progress.end()
    return manifest


def _describe_on_workers(
    connection: Connection,
    progress: Progress,
    describe: Callable[[Input], Description],
    inputs: Sequence[Input],
) -> Iterator[Description]:
    step = -(-len(inputs) // _SURVEY_TASKS)
    groups = [inputs[start : start + step] for start in range(0, len(inputs), step)]
    found = {}
    for place, descriptions in connection.map(_describe, groups, describe, name="survey-files"):
        found[place] = descriptions
        for number in range(len(descriptions)):
            progress.advance("survey", (place, number))
    return (description for place in range(len(groups)) for description in found[place])


def _describe(inputs: Sequence[Input], describe: Callable[[Input], Description]) -> list[Any]:
    return list(map(describe, inputs))


def _other_files(
    outline: Outline, summary: Summary, splits: dict[str, PlannedSplit]
) -> dict[str, bytes]:
    job, survey = outline.job, outline.survey
    if job.layout.metadata == "none":
        return {}
    rows = np.zeros((len(splits), len(survey.inputs)), np.int64)
    for block in () if job.shuffle else summary.blocks:
        rows[block.split, survey.input_numbers[block.number]] += block.rows
    return dict(
        generator_format.describe(
            job, summary.steps, split, None if job.shuffle else offsets_of(own)
        )
        for split, own in zip(splits.values(), rows, strict=True)
    )


def _manifest(
    origin: Origin,
    outline: Outline,
    summary: Summary,
    splits: dict[str, PlannedSplit],
    receipts: list[Receipt],
    notes: list[str],
    other_files: dict[str, bytes],
) -> Manifest:
    stored, waiting = {}, iter(receipts)
    for number, (name, split) in enumerate(splits.items()):
        own = [next(waiting) for _ in split.shards]
        before = [summary.before.get(number, {}), *(receipt["before"] for receipt in own)]
        stored[name] = StoredSplit(
            rows=split.batches.rows,
            batch_size=split.batch_size,
            batches=split.batches,
            shards=tuple(receipt["shard"] for receipt in own),
            before=_distributions(before),
            after=_distributions([receipt["after"] for receipt in own]),
        )
    changed = functools.reduce(merge, (receipt["changed"] for receipt in receipts), summary.changed)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        written_by=f"daskshard {__version__}",
        origin=origin,
        input_fields=outline.survey.schema,
        records=outline.format,
        splits=stored,
        rows_read=outline.survey.rows + sum(outline.survey.dropped.values()),
        steps=tuple(as_data(summary.steps)),
        statistics=tuple(summary.statistics),
        dropped=summary.dropped,
        changed={cause: count for cause, count in sorted(changed.items()) if count},
        warnings=tuple(notes),
        group_by=outline.job.batches.group_by,
        other_files=tuple(other_files),
    )
    written = sum(shard.rows for shard in manifest.shards)
    if written + sum(manifest.dropped.values()) != manifest.rows_read:
        raise DaskshardError(
            f"Of {manifest.rows_read:,} rows, {written:,} were written, and the rest doesn't match "
            "those dropped. Nothing was committed. This is a fault in daskshard: please report it."
        )
    return manifest


def _distributions(profiles: list[dict[str, Profile]]) -> dict[str, Distribution]:
    while len(profiles) > 1:  # in pairs, so that no sample is copied once for each shard
        profiles = [
            functools.reduce(merge, profiles[i : i + 2]) for i in range(0, len(profiles), 2)
        ]
    return {name: profile.distribution() for name, profile in profiles[0].items()}
