"""The last stage: account for every row in a manifest, and put the dataset in its place."""

from __future__ import annotations

import functools
import posixpath
from dataclasses import replace

import numpy as np

from daskshard.core.batch import offsets_of
from daskshard.core.declarations import as_data
from daskshard.core.statistics import Profile, merge
from daskshard.core.statistics.profile import Distribution
from daskshard.core.storage.names import MANIFEST
from daskshard.core.version import __version__
from daskshard.display.progress import Progress
from daskshard.engine.cut_flow import cut_flow, listed_classes
from daskshard.engine.manifest_room import require_room, require_room_for_others, within_limit
from daskshard.engine.output.checkpoints import FinishedShard
from daskshard.engine.output.workspace import Workspace
from daskshard.engine.summarize import RowSummary
from daskshard.engine.valid_ranges import warn_of_invalid
from daskshard.errors import DaskshardError, warn
from daskshard.format import breaks, descriptions, groups
from daskshard.format.frames import FRAME_BYTES
from daskshard.format.layout import breaks_name, groups_name
from daskshard.format.manifest import FIRST_VERSION, Manifest, Shard, StoredSplit, version_for
from daskshard.format.meanings import meanings_as_data
from daskshard.format.segments import Segment
from daskshard.format.shard import TAIL_BYTES
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.drift import warn_of_drift
from daskshard.planning.origin import changes, origin_of
from daskshard.planning.other_dataset import OtherDataset
from daskshard.planning.series import row_order, within
from daskshard.planning.shards import PlannedSplit
from daskshard.planning.skipping import locations
from daskshard.planning.stretches import with_stretches
from daskshard.sources.base import ChangedInput
from daskshard.steps.channels import channel_names
from daskshard.steps.footprints import recorded


def check_sizes(plan: BuildPlan, workspace: Workspace) -> None:
    """Refuse, before any row is read, a record or a manifest that headers show to be too large."""
    splits = {} if plan.job.filters or plan.rows_differ_in_size else plan.shards()
    require_room(_draft(plan, splits, workspace), workspace.folder)


def claim_names(
    plan: BuildPlan, summary: RowSummary, splits: dict[str, PlannedSplit], workspace: Workspace
) -> None:
    """Make sure, before any shard is written, that the commit has room, and names of its own."""
    draft = _with_fitted_steps(_draft(plan, splits, workspace), summary)
    require_room(draft, workspace.folder)
    names, shards = draft.files(), draft.shards
    if plan.job.batches.group_by:
        most = groups.most_listed(len(shards))
        names += [groups_name(shard.name) for shard in shards if shard.rows > most]
    most = breaks.most_listed(len(shards))
    if plan.route.flags_breaks or len(summary.breaks.left_out) > most:
        names += [breaks_name(shard.name) for shard in shards if shard.rows > most]
    extra_files = _extra_files(plan, summary, splits)
    require_room_for_others(extra_files, workspace.folder)
    workspace.claim([*names, *extra_files, MANIFEST])


def commit(
    plan: BuildPlan,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    shards: list[FinishedShard],
    warnings: list[str],
    workspace: Workspace,
    progress: Progress,
) -> Manifest:
    """Commit the dataset, unless the input has changed or a row is unaccounted for."""
    progress.begin("commit")
    if found := changes(workspace.origin, origin_of(plan.job, plan.job.source.locate()[0])):
        raise ChangedInput(f"The input ({found[0]})")
    extra_files = _extra_files(plan, summary, splits)
    changed = functools.reduce(merge, (shard.changed for shard in shards), summary.changed)
    footprints, changed = recorded(summary.fitting.pipeline, plan.survey.input_fields, changed, {})
    invalid = warn_of_invalid(plan.survey, workspace.checkpoints)
    for warning in invalid:
        warn(warning)
    with_file = [one.shard for one in shards if one.shard.breaks_crc32c is not None]
    manifest = replace(
        _with_fitted_steps(_draft(plan, splits, workspace), summary),
        format_version=max(
            [version_for(finished.shard for finished in shards)]
            + [step.format_version for step in plan.pipeline.steps]
        ),
        splits=_stored_splits(plan, summary, splits, shards),
        dropped=summary.dropped,
        footprints=footprints,
        cut_flow=cut_flow(plan, summary.dropped),
        changed={cause: count for cause, count in sorted(changed.items()) if count},
        warnings=(*warnings, *plan.survey.warnings, *summary.warnings, *invalid),
        other_files=(*extra_files, *(breaks_name(shard.name) for shard in with_file)),
    )
    _check_accounts(manifest)
    told = len(manifest.warnings)
    if plan.job.statistics_from is not None and (model := OtherDataset.of(plan.job)).manifest:
        drifted = warn_of_drift(model.manifest, model.where, manifest)
        manifest = replace(manifest, warnings=(*manifest.warnings, *drifted))
    fitted = within_limit(manifest, workspace.folder)
    for warning in fitted.warnings[told:]:
        warn(warning)
    workspace.commit(fitted, extra_files)
    progress.end()
    return fitted


def _draft(plan: BuildPlan, splits: dict[str, PlannedSplit], workspace: Workspace) -> Manifest:
    """Return what a plan tells of the manifest, which is no larger than the manifest will be."""
    crc = 10**8  # nearly every checksum has as many digits, and most have one more
    stored = {
        name: StoredSplit(
            split.batches.rows,
            split.batch_size,
            split.batches,
            tuple(
                Shard(
                    shard.name,
                    shard.records.rows,
                    len(shard.records),
                    bytes=len(shard.records) * FRAME_BYTES,
                    crc32c=crc,
                    tail=bytes(TAIL_BYTES).hex(),
                    index_crc32c=crc if plan.indexed else None,
                    columns_crc32c=crc if plan.side_fields else None,
                )
                for shard in split.shards
            ),
        )
        for name, split in splits.items()
    }
    return Manifest(
        format_version=FIRST_VERSION,
        written_by=f"daskshard {__version__}",
        origin=workspace.origin,
        input_fields=plan.survey.input_fields,
        records=plan.format,
        splits=stored,
        rows_read=plan.survey.rows_read,
        group_by=plan.job.batches.group_by,
        meanings=meanings_as_data(plan.survey.meanings),
        fitted_under=plan.fitted_under,
        skipped_files=workspace.skipped,
        side_fields=plan.side_fields,
        channels=channel_names(plan.pipeline.steps, plan.survey.input_fields),
        row_order=row_order(plan.job, plan.survey),
        segments=(_segment(plan, splits, workspace),),
    )


def _segment(plan: BuildPlan, splits: dict[str, PlannedSplit], workspace: Workspace) -> Segment:
    places = {name: number for number, name in enumerate(workspace.origin.inputs)}
    names = workspace.input_names
    numbers = {location: places[names[location]] for location in locations(plan.survey.inputs)}
    segment = Segment(
        inputs=tuple(numbers.values()),
        first_row=plan.first_row,
        rows=plan.survey.rows,
        shards={name: len(split.shards) for name, split in splits.items()},
        split_cuts=as_data(plan.chooser.decision) or {},
        listed=plan.assignment.listed,
    )
    return with_stretches(segment, plan.job.source, plan.survey, numbers)


def _with_fitted_steps(manifest: Manifest, summary: RowSummary) -> Manifest:
    steps = tuple(as_data(summary.fitting.pipeline.steps))
    return replace(manifest, steps=steps, statistics=tuple(summary.fitting.statistics))


def _check_accounts(manifest: Manifest) -> None:
    written = sum(shard.rows for shard in manifest.shards)
    if written + sum(manifest.dropped.values()) != manifest.rows_read:
        raise DaskshardError(
            f"Of {manifest.rows_read:,} rows, {written:,} were written, and the rest doesn't match "
            "those dropped. Nothing was committed. This is a fault in daskshard: please report it."
        )


def _extra_files(
    plan: BuildPlan, summary: RowSummary, splits: dict[str, PlannedSplit]
) -> dict[str, bytes]:
    """Return the files that the job's layout asks for besides the shards' and the manifest."""
    survey, in_input_order = plan.survey, not plan.job.shuffle
    rows_by_input = np.zeros((len(splits), len(survey.inputs)), np.int64)
    if in_input_order:
        for block in summary.blocks:
            rows_by_input[block.split, survey.input_numbers[block.number]] += block.rows
    written = [
        descriptions.WrittenSplit(
            folder=posixpath.dirname(split.shards[0].name),
            batch_size=split.batch_size,
            batches=split.batches,
            input_offsets=offsets_of(rows) if in_input_order else None,
        )
        for split, rows in zip(splits.values(), rows_by_input, strict=True)
    ]
    return descriptions.extra_files(plan.job, summary.fitting.pipeline.steps, written)


def _stored_splits(
    plan: BuildPlan,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    shards: list[FinishedShard],
) -> dict[str, StoredSplit]:
    stored, remaining, stop = {}, iter(shards), 0
    for number, (name, split) in enumerate(splits.items()):
        own = [next(remaining) for _ in split.shards]
        start, stop = stop, stop + split.batches.rows
        stored[name] = StoredSplit(
            rows=split.batches.rows,
            batch_size=split.batch_size,
            batches=split.batches,
            shards=tuple(finished.shard for finished in own),
            before=_distributions([summary.before.get(number, {}), *(one.before for one in own)]),
            after=_distributions([one.after for one in own]),
            classes=listed_classes(plan, summary.classes, number),
            new_series=tuple(within(summary.breaks.new_series, start, stop).tolist()),
            new_files=tuple(within(summary.breaks.new_files, start, stop).tolist()),
        )
    return stored


def _distributions(profiles: list[dict[str, Profile]]) -> dict[str, Distribution]:
    while len(profiles) > 1:  # in pairs, so that no sample is copied once for each shard
        pairs = (profiles[start : start + 2] for start in range(0, len(profiles), 2))
        profiles = [functools.reduce(merge, pair) for pair in pairs]
    return {name: profile.distribution() for name, profile in profiles[0].items()}
