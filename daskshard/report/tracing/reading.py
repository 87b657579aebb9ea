"""Reading the input again: all of a segment's headers if they are as they were, or one file's."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from daskshard.core.storage.probing import status
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest
from daskshard.format.segments import Segment
from daskshard.job.job import Job
from daskshard.job.stored import stored_job
from daskshard.planning.choosing import Chooser, Rows
from daskshard.planning.replay import Replay, replay
from daskshard.planning.splits import label_rows
from daskshard.sources.file_source import FileSource
from daskshard.sources.reading import read_piece
from daskshard.steps.stored import Functions


def is_from_data(manifest: Manifest) -> bool:
    source = manifest.origin.job.get("source")
    return isinstance(source, dict) and source.get("type") == "data"


def job_of(manifest: Manifest, where: str, functions: Functions | None) -> Job:
    """Return the stored job, without any of its listed files that are gone from a disk."""
    if is_from_data(manifest):
        raise DaskshardError(
            f"{where} was built from data in Python, whose rows can't be read again."
        )
    job = stored_job(manifest, where, functions)
    assert isinstance(job.source, FileSource)
    files, paths = manifest.origin.inputs, job.source.paths
    left = [path for path in paths if path not in files or is_url(path) or status(path)]
    if 0 < len(left) < len(paths):
        return replace(job, source=replace(job.source, paths=left))
    return job


@dataclass(frozen=True)
class Reading:
    """Surveyed files, among which is the row's.

    Attributes
    ----------
    is_whole
        Whether they are all of its segment. If not, the job has a split only if values decide that.
    """

    job: Job
    replayed: Replay
    is_whole: bool

    @classmethod
    def whole(cls, job: Job, manifest: Manifest, where: str, segment: int) -> Reading:
        return cls(job, replay(job, manifest, where, segment), is_whole=True)

    @classmethod
    def around(
        cls, job: Job, manifest: Manifest, where: str, segment: Segment, number: int
    ) -> Reading:
        """Survey just the files of one input row, and those whose values belong to every row."""
        stretches, offset = (*segment.stretches, *segment.beside), number - segment.first_row
        own = {one.input for one in stretches if one.start <= offset < one.start + one.rows}
        rowless = set(segment.inputs) - {one.input for one in stretches}
        alone = replace(segment, inputs=tuple(sorted(own | rowless)), stretches=(), beside=())
        if job.split and not (job.split.where or job.split.by or job.split.stratify):
            job = replace(job, split=None)
        return cls(job, replay(job, replace(manifest, segments=(alone,)), where, 0), is_whole=False)

    def row(self, input: int, row: int, in_segment: int) -> Rows:
        """Read a file's row, whose number in its true segment is known."""
        segment, survey, assignment, _ = self.replayed
        if (number := segment.number_of(input, row)) is None:
            raise DaskshardError("Its file doesn't give that row without the other files.")
        index = int(survey.starts.searchsorted(number - segment.first_row, "right")) - 1
        piece, offset = survey.pieces[index], number - segment.first_row - survey.starts[index]
        rows = Rows(
            piece,
            read_piece(self.job.source, piece, survey.schema),
            np.full(piece.rows, in_segment),
            label_rows(assignment.labels[index], piece.rows),
        )
        return rows.only(np.array([offset]))

    def chooser(self, dropped: Collection[str]) -> Chooser:
        """Return the chooser without the filters that dropped nothing, by a manifest's causes."""
        chooser = self.replayed.chooser
        selection, known = chooser.selection, {*chooser.causes, *self.replayed.survey.dropped}
        plain = {one.cause for one in selection.filters.values()}
        if not known.issuperset(dropped) or plain != selection.filters.keys():
            return chooser  # leaving one out might change the causes of the others
        filters = tuple(one for one in selection.pipeline.filters if one.cause in dropped)
        pipeline = replace(selection.pipeline, filters=filters)
        return replace(chooser, selection=replace(selection, pipeline=pipeline))
