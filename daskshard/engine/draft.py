"""What a plan tells of the manifest, so that a build knows early whether it can commit."""

from __future__ import annotations

import json
import posixpath
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskshard.core.batch import offsets_of
from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data
from daskshard.core.storage.names import MANIFEST
from daskshard.core.version import __version__
from daskshard.engine.joining import joined
from daskshard.engine.manifest_room import has_room, require_room, require_room_for_others
from daskshard.engine.output.workspace import Workspace
from daskshard.engine.summarize import RowSummary
from daskshard.format import breaks, descriptions, group_classes, groups
from daskshard.format.frames import FRAME_BYTES
from daskshard.format.layout import breaks_name, columns_name, groups_name, index_name
from daskshard.format.manifest import FIRST_VERSION, Manifest, Shard, StoredSplit
from daskshard.format.meanings import meanings_as_data
from daskshard.format.segments import Segment
from daskshard.format.shard import TAIL_BYTES
from daskshard.planning.appending import table_digests
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.periods import periods_of
from daskshard.planning.series import row_order
from daskshard.planning.shards import PlannedShard, PlannedSplit
from daskshard.planning.skipping import locations
from daskshard.planning.stretches import with_stretches
from daskshard.steps.channels import channel_names

_CRC = 10**8  # nearly every checksum has as many digits, and most have one more
_MOST_SHARD_BYTES = 256  # of a planned shard in the manifest, besides its name


@dataclass(frozen=True)
class Draft:
    """A build's own segment. `numbers` has each file's among the origin's inputs, by location."""

    plan: BuildPlan
    workspace: Workspace
    numbers: dict[str, int]

    def manifest(
        self, splits: dict[str, PlannedSplit], summary: RowSummary | None = None
    ) -> Manifest:
        """Return the segment's own manifest, as yet without its shards."""
        plan, survey = self.plan, self.plan.survey
        stored = {
            name: StoredSplit(split.batches.rows, split.batch_size, split.batches, ())
            for name, split in splits.items()
            if split.shards
        }
        shards = {name: len(split.shards) for name, split in splits.items()}
        return Manifest(
            format_version=FIRST_VERSION,
            written_by=f"daskshard {__version__}",
            origin=self.workspace.origin,
            input_fields=survey.input_fields,
            records=plan.format,
            splits=stored,
            rows_read=survey.rows_read,
            steps=tuple(as_data(summary.fitting.pipeline.steps)) if summary else (),
            statistics=tuple(summary.fitting.statistics) if summary else (),
            group_by=plan.job.batches.group_by,
            meanings=meanings_as_data(survey.meanings),
            fitted_under=plan.fitted_under,
            skipped_files=self.workspace.skipped,
            side_fields=plan.side_fields,
            channels=channel_names(plan.pipeline.steps, survey.input_fields),
            row_order=row_order(plan.job, survey),
            segments=(replace(self._segment, shards=shards),),
        )

    def require_room(
        self, splits: dict[str, PlannedSplit], summary: RowSummary | None = None
    ) -> None:
        """Refuse a manifest that would be too large, by a draft that is no larger than it."""
        own = self.manifest(splits, summary)
        names = [shard.name for split in splits.values() for shard in split.shards]
        if has_room(
            joined(self.plan, own), len(json.dumps(names)) + _MOST_SHARD_BYTES * len(names)
        ):
            return
        stored = {
            name: replace(split, shards=tuple(map(self._shard, splits[name].shards)))
            for name, split in own.splits.items()
        }
        require_room(joined(self.plan, replace(own, splits=stored)), self.workspace.folder)

    def _shard(self, planned: PlannedShard) -> Shard:
        return Shard(
            planned.name,
            planned.records.rows,
            len(planned.records),
            bytes=len(planned.records) * FRAME_BYTES,
            crc32c=_CRC,
            tail=bytes(TAIL_BYTES).hex(),
            index_crc32c=_CRC if self.plan.indexed else None,
            columns_crc32c=_CRC if self.plan.side_fields else None,
        )

    @cached_property
    def _segment(self) -> Segment:
        plan = self.plan
        segment = Segment(
            inputs=tuple(self.numbers[location] for location in locations(plan.survey.inputs)),
            first_row=plan.pipeline.first_row,
            rows=plan.survey.rows,
            shards={},
            split_cuts=as_data(plan.chooser.decision) or {},
            drawn=plan.assignment.drawn,
            listed=plan.assignment.listed,
            tables=table_digests(plan.job),
            periods=periods_of(plan.job.source, plan.survey, self.numbers),
        )
        return with_stretches(segment, plan.job.source, plan.survey, self.numbers)

    def extra_files(self, summary: RowSummary, splits: dict[str, PlannedSplit]) -> dict[str, bytes]:
        """Return the files that the build writes besides the shards' and the manifest."""
        plan, written = self.plan, self._written_splits(summary, splits)
        files = descriptions.extra_files(plan.job, summary.fitting.pipeline.steps, written)
        if content := self.workspace.checkpoints.load_group_classes():
            files[group_classes.file_name(len(plan.base.segments) if plan.base else 0)] = content
        return files

    def _written_splits(
        self, summary: RowSummary, splits: dict[str, PlannedSplit]
    ) -> list[descriptions.WrittenSplit]:
        plan, survey = self.plan, self.plan.survey
        in_input_order = not (plan.job.shuffle or plan.base)
        rows_by_input = np.zeros((len(splits), len(survey.inputs)), np.int64)
        if in_input_order:
            for block in summary.blocks:
                rows_by_input[block.split, survey.input_numbers[block.number]] += block.rows
        earlier = plan.base.manifest.splits if plan.base else {}
        return [
            descriptions.WrittenSplit(
                folder=posixpath.dirname(split.shards[0].name),
                batch_size=split.batch_size,
                batches=Cuts.of(
                    (*(earlier[name].batches.runs if earlier else ()), *split.batches.runs)
                ),
                input_offsets=offsets_of(rows) if in_input_order else None,
            )
            for (name, split), rows in zip(splits.items(), rows_by_input, strict=True)
            if split.shards
        ]


def check_sizes(draft: Draft) -> None:
    """Refuse, before any row is read, a record or a manifest that headers show to be too large."""
    plan = draft.plan
    splits = {} if plan.job.filters or plan.rows_differ_in_size else plan.shards()
    draft.require_room(splits)


def claim_names(draft: Draft, summary: RowSummary, splits: dict[str, PlannedSplit]) -> None:
    """Make sure, before any shard is written, that the commit has room, and names of its own."""
    plan, folder = draft.plan, draft.workspace.folder
    draft.require_room(splits, summary)
    shards = [shard for split in splits.values() for shard in split.shards]
    names = [shard.name for shard in shards]
    if plan.indexed:
        names += [index_name(shard.name) for shard in shards]
    if plan.side_fields:
        names += [columns_name(shard.name) for shard in shards]
    if plan.job.batches.group_by and shards:
        most = groups.most_listed(len(shards))
        names += [groups_name(shard.name) for shard in shards if shard.records.rows > most]
    most = breaks.most_listed(len(shards) or 1)
    if plan.route.flags_breaks or len(summary.breaks.left_out) > most:
        names += [breaks_name(shard.name) for shard in shards if shard.records.rows > most]
    extra_files = draft.extra_files(summary, splits)
    require_room_for_others(extra_files, folder)
    draft.workspace.claim([*names, *extra_files, MANIFEST])
