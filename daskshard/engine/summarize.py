"""The second stage: read, filter and count all rows, and merge their statistics in a tree."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from distributed import get_worker

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, row_bytes, take
from daskshard.core.schema import Field
from daskshard.core.statistics import Profile, merge
from daskshard.core.statistics.profile import profile_fields
from daskshard.display.progress import Progress
from daskshard.engine import frames
from daskshard.engine.regroup import regrouping
from daskshard.engine.route import LEFT_OUT_CAUSE, Block, Route, output_frame
from daskshard.engine.staging import DamagedStaging, stage, tally
from daskshard.engine.tree import compute, reduction
from daskshard.errors import DaskshardError
from daskshard.planning.planner import Outline, Runs
from daskshard.planning.shuffle import KEY, Shuffle
from daskshard.planning.splits import LEFT_OUT, Labels, label_rows
from daskshard.planning.survey import read_piece
from daskshard.sources.base import Piece
from daskshard.steps.chains import Steps, unfitted
from daskshard.steps.fitting import apply_steps, fit_steps, plain_count, summarize_steps

_SPLIT = "\0split"
_SIZE_BINS = 2**14  # ranges of keys whose bytes are counted, to balance rows of unequal size


@dataclass(frozen=True)
class Summary:
    """What the plan and the manifest need to know of the rows."""

    blocks: list[Block]
    runs: list[Runs]
    steps: Steps
    statistics: list[dict[str, Any]]
    warnings: list[str]
    dropped: dict[str, int]
    changed: dict[str, int]
    before: dict[int, dict[str, Profile]]


@dataclass(frozen=True)
class _Pass:
    route: Route
    steps: Steps
    training: int
    weigh: bool

    def __dask_tokenize__(self) -> str:
        return self.route.attempt


def summarize(
    connection: Connection, route: Route, outline: Outline, progress: Progress
) -> Summary:
    job, work = outline.job, route.work
    if not outline.summarized:
        found = _from_headers(outline)
    elif (found := work.recall("summary")) is None:
        found = _first_pass(connection, route, outline, progress)
        work.remember("summary", found)
        if route.shuffle and route.shuffle.band > 1:
            for piece in range(route.pieces):
                work.staged.remove(str(piece))
    else:
        progress.say("Keeping the statistics of the earlier attempt.")

    blocks = [Block(split, n, rows) for (split, n), rows in sorted(found["rows"].items())]
    counts = np.zeros(len(job.split_names), np.int64)
    np.add.at(counts, [block.split for block in blocks], [block.rows for block in blocks])
    dropped = dict(sorted(merge(found["dropped"], outline.survey.dropped).items()))
    for name in np.array(job.split_names)[counts == 0]:
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in dropped.items())
        raise DaskshardError(
            f"No row of {outline.survey.inputs[0]} or the other inputs is left in split "
            f"{str(name)!r} ({causes}). Check the filters."
        )
    progress.dropped = dropped
    before = found["before"].get(job.training_split, {})
    progress.distributions = {name: profile.distribution() for name, profile in before.items()}

    steps, statistics, notes = fit_steps(outline.steps, found["steps"])
    training = [block for block in blocks if block.split == job.training_split]
    while any(map(unfitted, steps)):  # a step that needed another one fitted first
        name = f"summary-after-{len(statistics)}"
        if (more := work.recall(name)) is None:
            with frames.graph_options():
                frame = output_frame(route, outline, training)
                more = compute(
                    connection, reduction(frame, _summarize_block, route, steps, outline.early)
                )
            work.remember(name, more)
        steps, measured, warned = fit_steps(steps, more)
        statistics, notes = statistics + measured, notes + warned

    sizes = found.get("sizes")
    runs = [
        outline.runs(split, rows) if sizes is None else tuple(sizes[:, split])
        for split, rows in enumerate(counts.tolist())
    ]
    changed = found["changed"]
    return Summary(blocks, runs, steps, statistics, notes, dropped, changed, found["before"])


def _from_headers(outline: Outline) -> dict[str, Any]:
    pieces = zip(outline.survey.pieces, outline.assignment.labels, strict=True)
    rows = {(split, n): p.rows for n, (p, split) in enumerate(pieces) if split != LEFT_OUT}
    left_out = outline.survey.rows - sum(rows.values())
    dropped = {LEFT_OUT_CAUSE: left_out} if left_out else {}
    return {"rows": rows, "dropped": dropped, "changed": {}, "steps": {}, "before": {}}


def _first_pass(
    connection: Connection, route: Route, outline: Outline, progress: Progress
) -> dict[str, Any]:
    progress.begin("summarize", route.pieces, "pieces")
    with (
        connection.listening(route.attempt, lambda done: progress.advance("summarize", *done)),
        frames.graph_options(),
    ):
        found = compute(connection, first_reduction(route, outline))
    if route.shuffle:
        found["rows"] = _bucket_rows(connection, route, route.shuffle, found["rows"], progress)
    return found


def first_reduction(route: Route, outline: Outline) -> Any:
    task = _Pass(route, outline.steps, outline.job.training_split, outline.varying)
    return reduction(_input_frame(route, outline), _summarize_piece, task)


def _bucket_rows(
    connection: Connection,
    route: Route,
    shuffle: Shuffle,
    bands: dict[int, int],
    progress: Progress,
) -> dict[tuple[int, int], int]:
    buckets = bands
    if shuffle.band > 1:
        progress.begin("regroup", len(shuffle.groups) * shuffle.bands, "pieces")
        topic = f"{route.attempt}-regroup"
        with (
            connection.listening(topic, lambda done: progress.advance("regroup", *done)),
            frames.graph_options(),
        ):
            buckets = compute(connection, regrouping(route, shuffle))
        if sum(buckets.values()) != sum(bands.values()):
            raise DamagedStaging(route.work.staged)
    return {(shuffle.split_of(bucket), bucket): rows for bucket, rows in buckets.items()}


def _input_frame(route: Route, outline: Outline) -> Any:
    """All input rows with their splits, a partition for each piece, indexed by row number."""
    survey, starts = outline.survey, outline.survey.starts.tolist()
    return frames.from_tasks(
        _read_piece,
        list(
            zip(range(route.pieces), survey.pieces, starts, outline.assignment.labels, strict=False)
        ),
        route,
        {**route.schema, _SPLIT: Field("int8")},
        divisions=starts,
        label="read",
    )


def _read_piece(task: tuple[int, Piece, int, Labels], route: Route) -> pd.DataFrame:
    number, piece, start, labels = task
    # A staged piece is never read again, whether a worker or the whole build was lost.
    earlier = route.work.recall(f"staged/{number}") if route.staged else None
    if earlier is None:
        batch = read_piece(route.source, piece, route.schema)
        frame = frames.to_frame(
            frames.to_table({**batch, _SPLIT: label_rows(labels, piece.rows)}), start
        )
    else:
        frame = pd.DataFrame()
    frame.attrs = {"piece": (number, str(piece.input), piece.rows, piece.nbytes)}
    return frame


def _summarize_piece(frame: pd.DataFrame, task: _Pass) -> dict[str, Any]:
    route = task.route
    number, file, rows, nbytes = frame.attrs["piece"]
    frame.attrs = {}
    if frame.empty:
        found: dict[str, Any] = route.work.recall(f"staged/{number}")
    else:
        batch = frames.to_batch(frame, {**route.schema, _SPLIT: Field("int8")})
        splits = np.asarray(batch.pop(_SPLIT))
        found = _summarize_rows(task, number, file, batch, splits, frame.index.to_numpy())
    get_worker().log_event(route.attempt, [number, rows, nbytes, found["dropped"]])
    return found


def _summarize_rows(
    task: _Pass, piece: int, file: str, batch: Batch, splits: Array, numbers: Array
) -> dict[str, Any]:
    route = task.route
    kept, dropped = route.keep(batch, splits)
    splits, keys, shuffle = splits[kept], numbers[kept], route.shuffle
    sections, count = splits, len(route.split_rows)
    if shuffle:
        keys = shuffle.keys(splits, keys)
        sections, count = shuffle.bucket_of(keys) // shuffle.band, shuffle.bands
    # One copy filters and sorts the rows; each split and each section is then a slice.
    if shuffle or (np.diff(splits) < 0).any():
        order = np.argsort(keys if shuffle else splits, kind="stable")
        kept, splits, keys, sections = (
            np.flatnonzero(kept)[order],
            splits[order],
            keys[order],
            sections[order],
        )
    batch = take(batch, kept)
    light = route.raw.leave(batch, numbers[kept]) if route.raw else None
    spans = [
        slice(*pair) for pair in pairwise(splits.searchsorted(range(len(route.split_rows) + 1)))
    ]
    before = {
        split: profile_fields(take(batch, spans[split]), route.split_rows[split], piece)
        for split in tally(splits)
    }
    changed, plain = Counter[str](), plain_count(task.steps)
    try:
        batch = apply_steps(task.steps[:plain], batch, changed)
        summaries = summarize_steps(task.steps, take(batch, spans[task.training]), plain)
    except DaskshardError as error:
        raise DaskshardError(f"{file}: {error}") from error
    found: dict[str, Any] = {
        "rows": {n if shuffle else (n, piece): rows for n, rows in tally(sections).items()},
        "dropped": dropped,
        "changed": dict(changed) if route.staged and not light else {},  # or the writers count
        "steps": summaries,
        "before": before,
    }
    if task.weigh:
        found["sizes"] = _sizes(route, splits, keys % route.rows, row_bytes(batch))
    if route.staged:
        batch = {**(light or batch), **({KEY: keys} if shuffle else {})}
        stage(route.work.staged, str(piece), batch, sections, count)
        route.work.remember(f"staged/{piece}", found)
    return found


def _sizes(route: Route, splits: Array, keys: Array, nbytes: Array) -> Array:
    """Rows and bytes, by split and by range of keys."""
    width = -(-route.rows // _SIZE_BINS)
    sizes = np.zeros((2, len(route.split_rows), -(-route.rows // width)), np.int64)
    np.add.at(sizes[0], (splits, keys // width), 1)
    np.add.at(sizes[1], (splits, keys // width), nbytes)
    return sizes


def _summarize_block(frame: pd.DataFrame, route: Route, steps: Steps, early: int) -> Any:
    return summarize_steps(steps, route.rows_in(frame), early)
