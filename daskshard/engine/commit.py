"""The last stage: account for every row in a manifest, and put the dataset in its place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from daskshard.core.statistics import Profile, merge
from daskshard.core.statistics.profile import Distribution
from daskshard.display.progress import Progress
from daskshard.engine.cut_flow import cut_flow, listed_classes
from daskshard.engine.draft import Draft
from daskshard.engine.drifted_files import drifted_files
from daskshard.engine.joining import joined
from daskshard.engine.manifest_room import within_limit
from daskshard.engine.receipts import Receipts
from daskshard.engine.summarize import RowSummary
from daskshard.engine.valid_ranges import warn_of_invalid
from daskshard.errors import DaskshardError, warn
from daskshard.format.layout import breaks_name
from daskshard.format.manifest import Manifest, StoredSplit, version_for
from daskshard.job.stored import SlicedJob
from daskshard.planning.adoption import late_departures
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.drift import warn_of_drift
from daskshard.planning.harder_cuts import warn_of_harder_cuts
from daskshard.planning.origin import changes, origin_of
from daskshard.planning.series import within
from daskshard.planning.shards import PlannedSplit
from daskshard.sources.base import ChangedInput
from daskshard.steps.footprints import recorded


def commit(
    draft: Draft,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    written: Receipts,
    warnings: list[str],
    progress: Progress,
    tidy: Callable[[], None],
) -> Manifest:
    """Commit the dataset, unless the input has changed or a row is unaccounted for."""
    progress.begin("commit")
    plan, workspace = draft.plan, draft.workspace
    if found := changes(workspace.origin, origin_of(plan.job, plan.job.source.locate()[0])):
        raise ChangedInput(f"The input ({found[0]})")
    extra_files = draft.extra_files(summary, splits)
    changed = merge(summary.changed, written.changed)
    earlier = plan.base.manifest.footprints if plan.base else {}
    pipeline, input_fields = summary.fitting.pipeline, plan.survey.input_fields
    footprints, changed = recorded(pipeline, input_fields, changed, earlier)
    takes_steps = plan.base or isinstance(plan.job, SlicedJob)
    if takes_steps and plan.model and not plan.model[0].footprints:  # so the old rows' are unknown
        footprints = {}
    with_file = [shard for shard in written.shards if shard.breaks_crc32c is not None]
    own = replace(
        draft.manifest(splits, summary),
        format_version=max(
            [version_for(written.shards)] + [step.format_version for step in plan.pipeline.steps]
        ),
        splits=_stored_splits(plan, summary, splits, written),
        dropped=summary.dropped,
        footprints=footprints,
        cut_flow=cut_flow(plan, summary.dropped, plan.survey.rows_read),
        changed={cause: count for cause, count in sorted(changed.items()) if count},
        other_files=(*extra_files, *(breaks_name(shard.name) for shard in with_file)),
    )
    late = warn_of_invalid(plan.survey, workspace.checkpoints)
    if plan.model:
        late += warn_of_drift(*plan.model, own, drifted_files(plan.survey, workspace.checkpoints))
        late += warn_of_harder_cuts(*plan.model, own, plan.chooser.selection.filters)
    if plan.base is None:
        late += late_departures(plan.job, plan.survey, plan.pipeline.steps, own)
    for warning in late:
        warn(warning)
    own = replace(own, warnings=(*warnings, *plan.survey.warnings, *summary.warnings, *late))
    manifest = joined(plan, own)
    _check_accounts(manifest)
    fitted = within_limit(manifest, workspace.folder)
    for warning in fitted.warnings[len(manifest.warnings) :]:
        warn(warning)
    workspace.commit(fitted, extra_files, tidy)
    progress.end()
    return fitted


def _check_accounts(manifest: Manifest) -> None:
    written = sum(shard.rows for shard in manifest.shards)
    if written + sum(manifest.dropped.values()) != manifest.rows_read:
        raise DaskshardError(
            f"Of {manifest.rows_read:,} rows, {written:,} were written, and the rest doesn't match "
            "those dropped. Nothing was committed. This is a fault in daskshard: please report it."
        )


def _stored_splits(
    plan: BuildPlan,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    written: Receipts,
) -> dict[str, StoredSplit]:
    stored, remaining, stop = {}, iter(written.shards), 0
    for number, (name, split) in enumerate(splits.items()):
        own = [next(remaining) for _ in split.shards]
        start, stop = stop, stop + split.batches.rows
        if not own:  # as an append may leave it
            continue
        stored[name] = StoredSplit(
            rows=split.batches.rows,
            batch_size=split.batch_size,
            batches=split.batches,
            shards=tuple(own),
            before=_distributions(merge(summary.before.get(number, {}), written.before[name])),
            after=_distributions(written.after[name]),
            classes=listed_classes(plan, summary.classes, number),
            new_series=tuple(within(summary.breaks.new_series, start, stop).tolist()),
            new_files=tuple(within(summary.breaks.new_files, start, stop).tolist()),
        )
    return stored


def _distributions(profiles: dict[str, Profile]) -> dict[str, Distribution]:
    return {name: profile.distribution() for name, profile in profiles.items()}
