"""The memory that a build needs on each worker. `benchmarks/dry_run.py` holds it to account."""

from __future__ import annotations

import math

from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.disk import staged_row_bytes, summary_bytes
from daskshard.planning.shards import PlannedSplit
from daskshard.planning.staged_routes import Shuffled
from daskshard.planning.survey import Survey

_IDLE_WORKER_BYTES = 250 * 10**6
_COPIES = 4  # of a piece or a shard, that a worker may hold at once
_SORTING_BYTES = 64  # for each row of a piece: its number, split, key and place
_WORKING_BYTES = 9  # for each value that a step works on: a float64 and a flag
_GROUP_BYTES, _RECORD_BYTES = 30 * 10**6, 32  # to encode rows as records, and to index each
_BLOCKS = 2  # that wait for the next shard while one is written
_FAN_IN = 8  # of the tree that merges summaries


def worker_memory(plan: BuildPlan, splits: dict[str, PlannedSplit]) -> int:
    """Return enough memory for a worker with one thread."""
    reader = plan.job.source.reader_bytes(plan.survey.schema)
    tasks = max(_first_pass(plan), _writing(plan, splits))
    return int(_IDLE_WORKER_BYTES + reader + tasks)


def _first_pass(plan: BuildPlan) -> float:
    pieces = plan.survey.pieces
    if not plan.route.has_first_pass:
        return _COPIES * _largest_bundle(plan)
    last = len(plan.pipeline.steps) if plan.pipeline.unfitted_count else plan.route.steps_before
    work, at_once = _step_bytes(plan, range(last)), plan.route.rows_at_once or math.inf
    task = max(
        _COPIES * piece.nbytes + _SORTING_BYTES * piece.rows + work * min(piece.rows, at_once)
        for piece in pieces
    )
    # A bundle of several pieces is held as it was read, and as it is to be staged.
    shared = (pieces[own.start : own.stop] for own in plan.bundles if len(own) > 1)
    row = plan.rows_along[0].memory + staged_row_bytes(plan) * plan.route.stages_rows
    bundle = _COPIES * row * max((sum(piece.rows for piece in own) for own in shared), default=0)
    return max(task, bundle) + _waiting_summaries(plan)


def _largest_bundle(plan: BuildPlan) -> int:
    return max(sum(plan.survey.pieces[number].nbytes for number in own) for own in plan.bundles)


def _waiting_summaries(plan: BuildPlan) -> float:
    """Return the size of the summaries that wait at each level of the tree, and of a merge."""
    count, total = len(plan.survey.pieces), 0.0
    while count > 1:
        total += min(count, _FAN_IN) * summary_bytes(plan, 1 / count)
        count = math.ceil(count / _FAN_IN)
    return total + 3 * summary_bytes(plan, 1)


def _writing(plan: BuildPlan, splits: dict[str, PlannedSplit]) -> float:
    route, along = plan.route, plan.rows_along
    steps = range(route.steps_before, len(along) - 1)
    rows = max(shard.records.rows for split in splits.values() for shard in split.shards)
    arriving, written = along[route.steps_before].memory, along[-1].memory
    row = max(_COPIES * arriving, 2 * arriving + _step_bytes(plan, steps) + written)
    if isinstance(route, Shuffled):
        bucket_rows = sum(plan.assignment.counts) / sum(route.shuffle.buckets)
        block = bucket_rows * staged_row_bytes(plan)
    else:
        block = _largest_bundle(plan)
    encoding = _GROUP_BYTES + rows * _RECORD_BYTES if plan.format.layout == "rows" else 0
    return rows * row + encoding + _BLOCKS * block


def _step_bytes(plan: BuildPlan, numbers: range) -> float:
    """Return the most that one of these steps needs for a row, besides the row as it came."""
    most = 0.0
    for number in numbers:
        step, before, after = plan.pipeline.steps[number], *plan.rows_along[number : number + 2]
        read = [name for name in step.reads or before.fields if name in before.fields]
        made = [name for name in step.writes or after.fields if name in after.fields]
        values = max(sum(map(before.held_values, read)), sum(map(after.held_values, made)))
        most = max(most, _WORKING_BYTES * values * step.rescales + after.memory)
    return most


def check_pieces(survey: Survey, limit: int | None, advice: str) -> None:
    """Refuse a piece that a worker with `limit` bytes certainly can't read."""
    piece = max(survey.pieces, key=lambda piece: piece.nbytes)
    if limit and 2 * piece.nbytes > limit:
        raise DaskshardError(
            f"{piece.input}: {piece.rows:,} rows that must be read together need "
            f"{size_text(2 * piece.nbytes)}, and a worker has {size_text(limit)}. {advice}"
        )
