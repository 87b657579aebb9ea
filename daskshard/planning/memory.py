"""The memory that a build needs on each worker."""

from __future__ import annotations

from daskshard.core.missing import flatten_schema
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.shards import PlannedSplit
from daskshard.planning.survey import Survey

_IDLE_WORKER_BYTES = 250 * 10**6
_SPARSE_SHARE = 0.25  # of its dense size that a sparse field is taken to need
_COPIES = 4  # of a piece or a shard, that a task may hold at once


def worker_memory(plan: BuildPlan, splits: dict[str, PlannedSplit]) -> int:
    """Return enough memory for a worker with one thread."""
    piece = max(piece.nbytes for piece in plan.survey.pieces)
    shard = max(_largest_shard(plan, split) for split in splits.values())
    reader = plan.job.source.reader_bytes(plan.survey.schema)
    return _IDLE_WORKER_BYTES + reader + _COPIES * max(piece, shard)


def _largest_shard(plan: BuildPlan, split: PlannedSplit) -> int:
    """Return about what the rows of a split's largest shard take before they are encoded."""
    if plan.rows_differ_in_size:
        row_bytes = split.nbytes / split.batches.rows
    else:
        fields = flatten_schema(plan.route.schema).values()
        row_bytes = sum(f.item_bytes * (_SPARSE_SHARE if f.sparse else 1) for f in fields)
    return int(max(shard.records.rows for shard in split.shards) * row_bytes)


def check_pieces(survey: Survey, limit: int | None) -> None:
    """Refuse a piece that a worker with `limit` bytes certainly can't read."""
    piece = max(survey.pieces, key=lambda piece: piece.nbytes)
    if limit and 2 * piece.nbytes > limit:
        raise DaskshardError(
            f"{piece.input}: {piece.rows:,} rows that must be read together need "
            f"{size_text(2 * piece.nbytes)}, and a worker has {size_text(limit)}. Give workers "
            "more memory, lower the job's piece_bytes, or save smaller row groups or chunks."
        )
