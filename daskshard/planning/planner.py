"""From a job and its row counts to batches and shards, and to what they need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts, best_batch_size, fill
from daskshard.core.schema import Schema, empty_batch
from daskshard.core.storage.files import Folder
from daskshard.core.wording import size_text, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format import generator as generator_format
from daskshard.format.layout import RECORD_LIMIT, RecordFormat
from daskshard.format.manifest import Manifest
from daskshard.job.job import Job
from daskshard.planning.raw_rows import RawRows
from daskshard.planning.shards import PlannedShard, PlannedSplit, cut_shards
from daskshard.planning.splits import Assignment, assign_splits
from daskshard.planning.survey import Survey, impose
from daskshard.steps import Function, steps_from_data
from daskshard.steps.chains import Steps, schema_after, unfitted
from daskshard.steps.fitting import adopt_steps, plain_count

Runs: TypeAlias = "tuple[Array, Array]"
"""The rows and the bytes of consecutive runs of a split."""

_IDLE_WORKER_BYTES = 250 * 10**6
_NUMBA_BYTES = 250 * 10**6
_SPARSE_SHARE = 0.25  # of its dense size that a sparse field is taken to need


@dataclass(frozen=True)
class Outline:
    """What follows from a job and its survey, before any row is read.

    Attributes
    ----------
    steps
        The job's steps, with the values of `statistics_from`.
    summarized
        Whether rows must be read once before the plan can be made.
    staged
        Whether that pass keeps its rows on disk for the next, after the first `early` steps.
    raw
        The fields that aren't staged with the others, if any.
    """

    job: Job
    survey: Survey
    assignment: Assignment
    steps: Steps
    format: RecordFormat
    summarized: bool
    staged: bool
    early: int
    early_schema: Schema
    raw: RawRows | None

    @property
    def varying(self) -> bool:
        """Whether rows differ in size."""
        return not all(field.fixed_size for field in self.format.fields.values())

    @property
    def staged_bytes(self) -> int:
        """About what waits on disk between the passes. A raw row leaves its number there."""
        unstaged = self.survey.rows * (self.raw.row_bytes - 8) if self.raw else 0
        return self.survey.nbytes - unstaged if self.staged else 0

    def runs(self, split: int, rows: int) -> Runs:
        """A split's runs, as far as headers tell."""
        if not self.varying:
            return np.array([rows]), np.array([rows * _row_bytes(self.format.fields)])
        survey, labels = self.survey, self.assignment.labels
        in_order = self.assignment.by_piece and not self.job.shuffle
        numbers = dict.fromkeys(
            number
            for number, label in zip(survey.input_numbers.tolist(), labels, strict=True)
            if not in_order or label == split
        )
        counts, sizes = np.array([run for n in numbers for run in survey.grains(n)]).T
        if in_order:
            return counts, sizes
        return np.array([rows]), np.array([int(sizes.sum()) * rows // survey.rows])


def outline(job: Job, survey: Survey) -> Outline:
    steps: Steps = tuple(job.steps)
    if job.statistics_from is not None:
        theirs, their_schema = read_statistics(job)
        where = str(Folder(job.statistics_from))
        survey, steps = impose(survey, their_schema, where), adopt_steps(steps, theirs, where)
    try:
        for row_filter in job.filters:
            row_filter.keep(empty_batch(survey.schema))
        format = _record_format(job, schema_after(steps, survey.schema))
    except UsageError:
        raise
    except DaskshardError as error:
        raise DaskshardError(f"{survey.inputs[0]}: {error}") from error
    generator_format.check(job)
    assignment = assign_splits(job, survey)
    plain = plain_count(steps)
    plain_schema = schema_after(steps[:plain], survey.schema)
    shrinks = 2 * _row_bytes(plain_schema) <= _row_bytes(survey.schema)
    rearranged = job.shuffle or not assignment.by_piece
    summarized = rearranged or shrinks or bool(job.filters) or any(map(unfitted, steps))
    # Dense rows in their own order are as soon read again as written out and read back.
    sparse = any(field.sparse for field in plain_schema.values())
    staged = summarized and (rearranged or shrinks or sparse)
    # Steps run in both passes on rows that stay in the input, and a user's own may be slow.
    slow = any(isinstance(step, Function) for step in steps[:plain])
    raw = RawRows.find(survey) if rearranged and not (shrinks or sparse or slow) else None
    early = (plain, plain_schema) if staged and not raw else (0, survey.schema)
    return Outline(job, survey, assignment, steps, format, summarized, staged, *early, raw)


def read_statistics(job: Job) -> tuple[Steps, Schema]:
    """The fitted steps and the input types of the dataset that `statistics_from` names."""
    folder = Folder(str(job.statistics_from))
    manifest, metadata = Manifest.find(folder), generator_format.read_metadata(folder)
    if metadata is not None:
        generator_format.check_columns(job, metadata, str(folder))
    if manifest is not None:
        return steps_from_data(manifest.steps, str(folder)), manifest.input_fields
    if metadata is None:
        raise DaskshardError(
            f"{folder} has no manifest.json or metadata.json to take statistics from. "
            "Name a dataset's folder."
        )
    return steps_from_data(generator_format.fitted_steps(metadata), str(folder)), {}


def _record_format(job: Job, schema: Schema) -> RecordFormat:
    layout, group_by = job.layout, job.batches.group_by
    for name in (*layout.tensors, *layout.lengths, *filter(None, [group_by])):
        if name not in schema:
            raise DaskshardError(f"No field {name!r} is written. {suggestion(name, schema)}")
    if group_by and (schema[group_by].shape or schema[group_by].numpy_dtype.kind not in "iu"):
        raise UsageError(f"`group_by` needs one integer a row; {group_by!r} is {schema[group_by]}.")
    fields = {name: replace(field, sparse=False) for name, field in schema.items()}
    format = RecordFormat(
        fields, layout.records, layout.compression, tuple(layout.tensors), layout.lengths
    )
    taken = set(schema)
    for name in (name for name, field in schema.items() if field.ragged):
        if format.length_name(name) in taken:
            raise DaskshardError(
                f"The lengths of {name!r} need the name {format.length_name(name)!r}, which is "
                "taken. Rename that field, or leave it out."
            )
        taken.add(format.length_name(name))
    return format


def _row_bytes(schema: Schema) -> int:
    return sum(field.item_bytes for field in schema.values())


def plan_splits(outline: Outline, runs: Sequence[Runs]) -> dict[str, PlannedSplit]:
    job, planned = outline.job, {}
    for name, (counts, sizes) in zip(job.split_names, runs, strict=True):
        rows, nbytes, size = int(counts.sum()), int(sizes.sum()), job.batches.size
        if job.batches.optimize:
            size = best_batch_size(rows, size)[0]
        batches = fill(rows, size, job.batches.tail_tol)
        records = batches if job.layout.records == "batches" else Cuts(((rows, 1),))
        _check_record(outline, records.largest, nbytes / rows)
        parts = cut_shards(records, job.layout.records_per_shard, job.layout.even, counts, sizes)
        shards = tuple(
            PlannedShard(job.layout.name(name, index, len(parts)), name, part)
            for index, part in enumerate(parts)
        )
        planned[name] = PlannedSplit(size, batches, shards, nbytes)
    return planned


def _check_record(outline: Outline, rows: int, row_bytes: float) -> None:
    room = RECORD_LIMIT - sum(len(name.encode()) + 128 for name in outline.format.fields)
    if rows * row_bytes > room:
        fits = int(room // row_bytes)
        fix = f"The largest batch size that fits is {fits:,}." if fits else "Make rows smaller."
        raise DaskshardError(
            f"{outline.survey.inputs[0]}: a record of {rows:,} rows would take "
            f"{size_text(rows * row_bytes)}, and must stay under 2 GiB. {fix}"
        )


def shard_memory(outline: Outline, splits: dict[str, PlannedSplit]) -> int:
    """About what the largest shard's rows take before they are encoded."""
    held = sum(
        field.item_bytes * (_SPARSE_SHARE if field.sparse else 1)
        for field in outline.early_schema.values()
    )
    return max(
        int(shard.records.rows * (split.nbytes / split.batches.rows if outline.varying else held))
        for split in splits.values()
        for shard in split.shards
    )


def worker_memory(outline: Outline, splits: dict[str, PlannedSplit]) -> int:
    """Enough for a worker with one thread: a task holds a few copies of a piece or a shard."""
    piece = max(piece.nbytes for piece in outline.survey.pieces)
    sparse = any(field.sparse for field in outline.survey.schema.values())
    decoder = _NUMBA_BYTES if sparse and outline.job.source.type == "parquet" else 0
    return _IDLE_WORKER_BYTES + decoder + 4 * max(piece, shard_memory(outline, splits))


def check_pieces(survey: Survey, limit: int | None) -> None:
    piece = max(survey.pieces, key=lambda piece: piece.nbytes)
    if limit and 2 * piece.nbytes > limit:
        raise DaskshardError(
            f"{piece.input}: {piece.rows:,} rows that must be read together need "
            f"{size_text(2 * piece.nbytes)}, and a worker has {size_text(limit)}. Give workers "
            "more memory, lower the job's piece_bytes, or save smaller row groups or chunks."
        )
