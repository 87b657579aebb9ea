"""Choosing the cheapest route for a job's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.missing import flatten_schema
from daskshard.core.schema import row_width
from daskshard.job.job import Job
from daskshard.planning.bundles import bundles_of
from daskshard.planning.regrouping import Regrouping
from daskshard.planning.route import ReadOnce, ReadTwice, Route
from daskshard.planning.row_sizes import rows_along
from daskshard.planning.series import row_order
from daskshard.planning.shuffle import Shuffle
from daskshard.planning.splits import Assignment
from daskshard.planning.staged_routes import Regrouped, Shuffled, Staged
from daskshard.planning.survey import Survey
from daskshard.sources.base import most_piece_rows
from daskshard.steps.fitting import unfitted
from daskshard.steps.pipeline import Pipeline

_MOST_PIECES_A_BUCKET = 16  # the writers of all its shards wait for one task
_SMALL_BUCKET_BYTES = 2**23
_LEAST_READ_BYTES, _LEAST_COLUMN_BYTES, _MOST_SMALL_READS = 2**17, 2**12, 2**16
_LEAST_REQUEST_BYTES = 2**21
_MOST_PARTS = 16
_NUMBER_BYTES = 8
_MOST_GROWTH = 4  # of a row in memory, beyond which a whole piece isn't held or staged


def choose_route(
    job: Job, survey: Survey, pipeline: Pipeline, assignment: Assignment, remote: bool = False
) -> Route:
    """Return the route of a job's rows, for an output on a disk or a `remote` one.

    Every route would give the same rows in the same order.
    """
    ready = pipeline.ready_count
    rows_at_once, staged_after = _sparing_memory(job, survey, pipeline)
    after_ready_steps = pipeline.schema_after(survey.input_fields, ready)
    steps_shrink_rows = 2 * row_width(flatten_schema(after_ready_steps)) <= row_width(
        survey.input_fields
    )
    as_staged = after_ready_steps
    if staged_after < ready:
        as_staged = pipeline.schema_after(survey.input_fields, staged_after)
    sparse = any(field.sparse for field in as_staged.values())
    rows_keep_their_order = assignment.keeps_inputs_whole(survey) and not job.shuffle
    options: dict[str, Any] = {
        "further_fits": pipeline.further_fits(survey.schema),
        "numbers_rows": job.row_id is not None or pipeline.is_random,
        "rows_at_once": rows_at_once,
    }
    listed = any(isinstance(labels, np.ndarray) for labels in assignment.labels)
    picks_rows = bool(pipeline.filters) or assignment.by_value or listed
    flags_breaks = picks_rows and row_order(job, survey) == "input"

    if rows_keep_their_order and not steps_shrink_rows:
        if not (pipeline.filters or pipeline.unfitted_count):
            return ReadOnce(schema=survey.schema, **options)
        if not sparse:
            return ReadTwice(schema=survey.schema, flags_breaks=flags_breaks, **options)

    # Steps run in both passes on fields that stay in the input, and a user's own may be slow.
    wide = None
    if not (steps_shrink_rows or sparse or pipeline.runs_user_code(ready)):
        converted = {name for piece in survey.pieces for name in piece.input.conversions}
        as_stored = {name: f for name, f in survey.schema.items() if name not in converted}
        wide = job.source.row_reader(survey.descriptions, as_stored)
    options["splits"] = len(job.split_names)
    if wide is None:
        staging_bytes = survey.nbytes
        options |= {"schema": as_staged, "steps_before": staged_after}
    else:
        staging_bytes = survey.nbytes - survey.rows * (row_width(wide.schema) - _NUMBER_BYTES)
        options |= {"schema": survey.schema, "wide": wide}
    if not job.shuffle:
        block_bytes = staging_bytes / len(survey.pieces) / len(job.split_names)
        least = _least_read(len(as_staged)) + _LEAST_REQUEST_BYTES * remote
        parts = int(np.clip(block_bytes / least, 1, _MOST_PARTS))
        return Staged(flags_breaks=flags_breaks, parts=parts, **options)

    buckets = _bucketed_bytes(survey, pipeline, staging_bytes) / job.piece_bytes
    buckets = max(buckets, survey.rows / most_piece_rows(job.piece_bytes))
    files = len(bundles_of(survey, pipeline, job.piece_bytes))
    if pipeline.unfitted_count <= 1 and not remote:
        buckets = max(buckets, _small_buckets(files, staging_bytes, len(as_staged)))
    shuffle = Shuffle.of(job.seed, survey.rows, assignment.counts, buckets)
    way = Regrouping.of(files, sum(shuffle.buckets), staging_bytes, remote)
    kind = Regrouped if way.passes else Shuffled
    return kind(shuffle=shuffle, way=way, **options)


def _sparing_memory(job: Job, survey: Survey, pipeline: Pipeline) -> tuple[int | None, int]:
    """Return the route's `rows_at_once`, and after how many steps rows are best staged.

    Pieces are cut by the size of sparse rows. A step that fills in their zeros, as noise does, may
    make them a hundred times as large.
    """
    ready = pipeline.ready_count
    if not any(field.sparse for field in survey.schema.values()):
        return None, ready
    sizes = [row.memory for row in rows_along(survey, pipeline)]
    small = _MOST_GROWTH * sizes[0]
    waiting = [number for number, step in enumerate(pipeline.steps) if unfitted(step)]
    largest = max(sizes[: max(waiting, default=ready) + 1])
    if largest <= small:
        return None, ready
    staged_after = max(number for number in range(ready + 1) if sizes[number] <= small)
    if any(step.runs_user_code for step in pipeline.steps[staged_after:ready]):
        staged_after = ready  # or else that would run twice
    return max(1, int(job.piece_bytes / largest)), staged_after


def _bucketed_bytes(survey: Survey, pipeline: Pipeline, staging_bytes: int) -> float:
    """Return the bytes that a shuffle cuts into buckets, of which each should hold a piece's."""
    if pipeline.unfitted_count > 1:
        # A further fit may summarize whole buckets. Its last bits depend on their size, too.
        return survey.nbytes
    # Where little is staged, fewer buckets mean fewer reads.
    return max(staging_bytes, survey.nbytes / _MOST_PIECES_A_BUCKET)


def _small_buckets(files: int, staging_bytes: int, fields: int) -> float:
    """Return a number of buckets that fit the cache, as far as reads stay few and large.

    Shards then also share little of a bucket, so that each can gather its own rows.
    """
    reads = staging_bytes / _least_read(fields)
    return min(staging_bytes / _SMALL_BUCKET_BYTES, min(reads, _MOST_SMALL_READS) / files)


def _least_read(fields: int) -> int:
    """Return the size of a staged section whose fixed costs matter little."""
    return _LEAST_READ_BYTES + _LEAST_COLUMN_BYTES * fields
