"""The second stage: read, filter and count all rows, and merge their statistics in a tree."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import get_worker

from daskshard.batch import Array, Batch, row_bytes, take
from daskshard.cluster.connection import Connection
from daskshard.engine import frames
from daskshard.engine.route import KEY, LEFT_OUT_CAUSE, Block, Route, output_frame
from daskshard.engine.staging import stage
from daskshard.errors import DaskshardError
from daskshard.fitting import Steps, apply_steps, fit_steps, plain_count, summarize_steps, unfitted
from daskshard.planner import Outline, Runs
from daskshard.progress import Progress
from daskshard.schema import Field
from daskshard.sources.base import Piece
from daskshard.splitting import LEFT_OUT, Labels, label_rows
from daskshard.statistics import Profile, merge
from daskshard.statistics.profile import profile_fields
from daskshard.survey import read_piece

_SPLIT = "\0split"
_FAN_IN = 8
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
    else:
        progress.say("Keeping the statistics of the earlier attempt.")

    blocks = [Block(*place, rows) for place, rows in sorted(found["rows"].items())]
    splits = [route.split_of(block.section) for block in blocks]
    counts = np.zeros(len(job.split_names), np.int64)
    np.add.at(counts, splits, [block.rows for block in blocks])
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
    training = [b for b, split in zip(blocks, splits, strict=True) if split == job.training_split]
    while any(map(unfitted, steps)):  # a step that needed another one fitted first
        name = f"summary-after-{len(statistics)}"
        if (more := work.recall(name)) is None:
            with frames.graph_options():
                frame = output_frame(route, outline, training)
                more = _reduce(connection, frame, _summarize_block, route, steps, outline.early)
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
    task = _Pass(route, outline.steps, outline.job.training_split, outline.varying)
    with (
        connection.listening(route.attempt, lambda done: progress.advance("summarize", *done)),
        frames.graph_options(),
    ):
        found: dict[str, Any] = _reduce(
            connection, input_frame(route, outline), _summarize_piece, task
        )
    return found


def input_frame(route: Route, outline: Outline) -> Any:
    """All input rows with their splits, a partition for each piece, indexed by row number."""
    survey, starts = outline.survey, outline.survey.starts.tolist()
    return dd.from_map(
        _read_piece,
        list(
            zip(range(route.pieces), survey.pieces, starts, outline.assignment.labels, strict=False)
        ),
        args=[route],
        meta=frames.empty_frame({**route.schema, _SPLIT: Field("int8")}),
        divisions=starts,
        label="read-and-summarize",  # Dask fuses the two, under the reader's name
        enforce_metadata=False,
    )


def reduction(frame: Any, chunk: Callable[..., Any], *args: Any) -> Any:
    """The merged summaries of all partitions, in a tree whose shape their number decides."""
    meta = pd.DataFrame({"summary": pd.Series(dtype=object)})
    boxes = frame.map_partitions(
        _boxed, chunk, args, meta=meta, enforce_metadata=False, token="summarize"
    )
    # Optimized here, so that a piece is read and summarized in one task, and never sent anywhere.
    return boxes.reduction(_merge_boxes, meta=meta, split_every=_FAN_IN).optimize()


def _reduce(connection: Connection, frame: Any, chunk: Callable[..., Any], *args: Any) -> Any:
    ((_, result),) = connection.results(reduction(frame, chunk, *args))
    return result["summary"].iloc[0]


def _boxed(frame: pd.DataFrame, summarize: Callable[..., Any], arguments: Any) -> pd.DataFrame:
    return pd.DataFrame({"summary": [summarize(frame, *arguments)]})


def _merge_boxes(boxes: pd.DataFrame) -> pd.DataFrame:
    # Dask also calls this on an example of its own, to learn the result's type.
    summaries = [summary for summary in boxes["summary"] if isinstance(summary, dict)]
    return pd.DataFrame({"summary": [functools.reduce(merge, summaries, {})]})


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
    batch, splits, keys = take(batch, kept), splits[kept], route.keys(numbers[kept])
    before = {
        split: profile_fields(take(batch, splits == split), route.split_rows[split], piece)
        for split in np.unique(splits).tolist()
    }
    changed, plain = Counter[str](), plain_count(task.steps)
    try:
        batch = apply_steps(task.steps[:plain], batch, changed)
        waiting = plain < len(task.steps)
        training = take(batch, splits == task.training) if waiting else batch
        summaries = summarize_steps(task.steps, training, plain)
    except DaskshardError as error:
        raise DaskshardError(f"{file}: {error}") from error
    sections = route.sections(splits, keys)
    present, counts = (part.tolist() for part in np.unique(sections, return_counts=True))
    where = None if route.shuffled else piece
    found = {
        "rows": {(section, where): n for section, n in zip(present, counts, strict=True)},
        "dropped": dropped,
        "changed": dict(changed) if route.staged else {},  # else the writers count them
        "steps": summaries,
        "before": before,
    }
    if task.weigh:
        found["sizes"] = _sizes(route, splits, keys, row_bytes(batch))
    if route.staged:
        table = frames.to_table({**batch, KEY: keys} if route.shuffled else batch)
        if len(present) > 1:
            order = np.argsort(sections, kind="stable")
            table, sections = table.take(order), sections[order]
        stage(route.work.staged, piece, table, sections, sum(route.buckets))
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
    return summarize_steps(steps, frames.to_batch(frame, route.early_schema), early)
