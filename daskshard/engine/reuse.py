"""Keeping the work of an earlier attempt, after some input has been repaired, touched or skipped.

Each piece and each shard gets a key: a digest of all that decides its result, besides the job.
Work is taken over where the keys are equal, so the dataset is the one that a fresh build gives.
"""

from __future__ import annotations

import hashlib
import io
import json
import pickle
from dataclasses import replace
from itertools import groupby, pairwise
from types import LambdaType

from dask.base import tokenize

from daskshard.core.batch import Array
from daskshard.core.declarations import as_data
from daskshard.display.progress import Progress
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.engine.output.workspace import Workspace
from daskshard.engine.summarize import RowSummary
from daskshard.engine.valid_ranges import counts_name
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.route import blocks_of_shards
from daskshard.planning.series import within
from daskshard.planning.shards import PlannedShard, PlannedSplit, shard_starts
from daskshard.planning.splits import Drawn, Labels
from daskshard.planning.staged_routes import Shuffled, Staged
from daskshard.sources.base import Piece


def keep_pieces(plan: BuildPlan, workspace: Workspace, progress: Progress) -> list[str]:
    """Take over the first pass's work on bundles that are as they were. Return all pieces' keys."""
    keys, checkpoints, kept = _piece_keys(plan), workspace.checkpoints, 0
    bundle_keys = [f"{own.start}/{len(keys)}:{_of_all(keys, own)}" for own in plan.bundles]
    checkpoints.save_keys("pieces", bundle_keys)
    for earlier in workspace.earlier_checkpoints:
        same = _same(bundle_keys, earlier.load_keys("pieces"))
        bundles = earlier.summarized(same, plan.route.stages_rows)
        pieces = [plan.survey.pieces[number] for own in bundles for number in plan.bundles[own]]
        _keep_counts(pieces, earlier, checkpoints)
        earlier.hand_over_bundles(bundles, plan.route.stages_rows, checkpoints)
        earlier.forget_rows()
        kept += len(pieces)
    if kept:
        progress.say(f"Keeping the work on {kept:,} of {len(keys):,} pieces.")
    return keys


def keep_shards(
    plan: BuildPlan,
    piece_keys: list[str],
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    workspace: Workspace,
) -> None:
    """Take over the shards that would be written as they were, and drop all other earlier work."""
    shards = [shard for split in splits.values() for shard in split.shards]
    starts, checkpoints = shard_starts(splits), workspace.checkpoints
    keys = _shard_keys(plan, piece_keys, summary, shards, starts)
    checkpoints.save_keys("shards", keys)
    for earlier in workspace.earlier_checkpoints:
        names, same = [shard.name for shard in shards], _same(keys, earlier.load_keys("shards"))
        finished = earlier.load_shards(sorted({*same} & {*earlier.listed_shards(names)}), names)
        if not plan.route.has_first_pass:  # then it is the writers who count invalid values
            blocks = plan.route.align(summary.blocks, starts, plan.job.source, plan.survey)
            held = blocks_of_shards(blocks, starts)
            pieces = [block.piece for n in finished for _, block in held[n] if block.piece]
            _keep_counts(pieces, earlier, checkpoints)
        earlier.hand_over_shards(finished, checkpoints)
        earlier.folder.remove_all()


def _digest(*parts: object) -> str:
    """Return a key of plain numbers, texts and lists, which Dask's token would walk one by one."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _of_all(keys: list[str], bundle: range) -> str:
    return keys[bundle.start] if len(bundle) == 1 else _digest(keys[bundle.start : bundle.stop])


class _PieceDigest(pickle.Pickler):
    """Digests the pickle of pieces, in a tenth of the time that Dask's token takes."""

    @classmethod
    def of(cls, *parts: object) -> str:
        pickler = cls(content := io.BytesIO(), protocol=4)
        pickler.fast = True  # or else equal values would differ by which objects they share
        pickler.dump(parts)
        return hashlib.sha256(content.getvalue()).hexdigest()[:32]

    def persistent_id(self, value: object) -> str | None:
        """Stand in for what has no pickle, or another in each process."""
        if isinstance(value, type):
            return f"{value.__module__}.{value.__qualname__}"
        return tokenize(value) if isinstance(value, (set, frozenset, LambdaType)) else None


def _same(keys: list[str], earlier: list[str]) -> list[int]:
    return [n for n, (key, old) in enumerate(zip(keys, earlier, strict=False)) if key == old]


def _keep_counts(pieces: list[Piece], earlier: Checkpoints, checkpoints: Checkpoints) -> None:
    earlier.hand_over_findings(set(map(counts_name, pieces)), checkpoints)


def _piece_keys(plan: BuildPlan) -> list[str]:
    """The counts of rows enter every key: they decide splits, shuffles and the size of samples."""
    survey, route = plan.survey, plan.route
    if isinstance(route, Staged):
        route = replace(route, wide=None)  # it knows every file's version
    schemas = (survey.input_fields, survey.schema, plan.route.block_schema, plan.format.fields)
    shared = tokenize(
        replace(route, schema={}),
        repr([route.schema, *schemas]),  # a dict's token ignores its order, and is slow if wide
        (plan.pipeline.orders, survey.rows, plan.assignment.counts, plan.rows_differ_in_size),
        json.dumps(as_data(plan.chooser.decision)),
    )
    pieces = zip(survey.pieces, survey.starts.tolist(), plan.assignment.labels, strict=False)
    keys: list[str] = []
    # One digest for the pieces of an input, since they change together.
    for _, group in groupby(pieces, lambda own: id(own[0].input)):
        own = list(group)
        digest = _PieceDigest.of(shared, own[0][0].input, [_particulars(*one) for one in own])
        keys += [f"{digest}.{place}" for place in range(len(own))]
    return keys


def _particulars(piece: Piece, start: int, labels: Labels) -> tuple[object, ...]:
    """Numbers go as one text, since the digest pays for each object."""
    numbers = f"{piece.start} {piece.stop} {piece.nbytes} {start}"
    if isinstance(labels, Drawn):
        return (
            f"{numbers} {labels.offset} {labels.ends} {labels.seed}",
            piece.detail,
            piece.named_by,
        )
    return numbers, piece.detail, piece.named_by, labels


def _shard_keys(
    plan: BuildPlan,
    piece_keys: list[str],
    summary: RowSummary,
    shards: list[PlannedShard],
    starts: Array,
) -> list[str]:
    fitted = json.dumps(as_data(summary.fitting.pipeline.steps))
    shared = _digest(fitted, starts.tolist(), [shard.split for shard in shards])
    if isinstance(plan.route, Shuffled):  # every piece has rows in every shard
        shared = _digest(shared, piece_keys)
        return [f"{shared} {shard.name} {shard.records.runs}" for shard in shards]
    contents = [
        [(at, piece_keys[one.number], one.rows) for at, one in blocks]
        for blocks in blocks_of_shards(summary.blocks, starts)
    ]
    # A break before a shard's first row depends on a piece that the shard has no row of.
    breaks = [within(summary.breaks.left_out, *ends).tolist() for ends in pairwise(starts)]
    return [
        _digest(shared, shard.name, shard.records.runs, *own)
        for shard, *own in zip(shards, contents, breaks, strict=True)
    ]
