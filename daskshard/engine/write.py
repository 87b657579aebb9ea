"""The fourth stage: repartition the rows to the planned shards, and write each."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd
from distributed import secede

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, offsets_of
from daskshard.core.schema import field_of
from daskshard.core.statistics.profile import profile_fields
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.display.progress import Progress
from daskshard.engine import frames
from daskshard.engine.route import Route, output_frame
from daskshard.engine.summarize import Summary
from daskshard.errors import DaskshardError
from daskshard.format.layout import RecordFormat, index_name
from daskshard.format.manifest import Shard
from daskshard.format.shard import ShardEncoder
from daskshard.format.wire import crc32c
from daskshard.planning.planner import Outline
from daskshard.planning.shards import PlannedShard, PlannedSplit
from daskshard.steps.chains import Steps
from daskshard.steps.fitting import apply_steps

Receipt = dict[str, Any]
"""Of a finished shard: its `shard`, `changed` values, and profiles `before` and `after` steps."""

_SYNCING = threading.BoundedSemaphore(1)


@dataclass(frozen=True, eq=False)
class _Order:
    """What the writers need. It grows with the shards, so a worker gets it once."""

    route: Route
    steps: Steps
    format: RecordFormat
    shards: Sequence[PlannedShard]
    starts: Array
    split_rows: dict[str, int]
    indexed: bool
    group_by: str | None
    profile_before: bool


def is_indexed(outline: Outline) -> bool:
    return outline.job.layout.records_per_shard != 1


def write_shards(
    connection: Connection,
    route: Route,
    outline: Outline,
    summary: Summary,
    splits: dict[str, PlannedSplit],
    progress: Progress,
) -> list[Receipt]:
    """Write the shards that no earlier attempt finished. Gives the receipts of all."""
    shards = [shard for split in splits.values() for shard in split.shards]
    notes, files = route.work.folder.files(), route.work.shards.files()
    receipts = {
        number: receipt
        for number, shard in enumerate(shards)
        if f"shard-{number}.note" in notes
        and (receipt := _finished(route, number, files.get(shard.name)))
    }
    if receipts:
        progress.say(f"Keeping {len(receipts):,} finished shards of the earlier attempt.")
    progress.begin("write", len(shards), "shards", resumed=len(receipts))
    if missing := [number for number in range(len(shards)) if number not in receipts]:
        with frames.graph_options():
            written = receipt_frame(route, outline, summary, splits)
            if receipts:
                written = written.partitions[missing]
            for place, result in connection.results(written):
                receipts[missing[place]] = receipt = result.iloc[0]
                progress.advance("write", place, receipt["shard"].rows, receipt["shard"].bytes)
    return [receipts[number] for number in range(len(shards))]


def receipt_frame(
    route: Route, outline: Outline, summary: Summary, splits: dict[str, PlannedSplit]
) -> Any:
    """A partition for each shard, which writes it."""
    shards = [shard for split in splits.values() for shard in split.shards]
    starts = offsets_of([shard.records.rows for shard in shards])
    order = _Order(
        route=route,
        steps=summary.steps[outline.early :],
        format=outline.format,
        shards=shards,
        starts=starts,
        split_rows={name: split.batches.rows for name, split in splits.items()},
        indexed=is_indexed(outline),
        group_by=outline.job.batches.group_by,
        profile_before=not outline.summarized,
    )
    # The last division is the number of rows. No row has it, so Dask's closed end does no harm.
    rows = output_frame(route, outline, summary.blocks, starts)
    return rows.repartition(divisions=starts.tolist()).map_partitions(
        _write_shard,
        dask.delayed(order, name=f"shard-plan-{route.attempt}", traverse=False),
        meta=pd.Series(dtype=object),
        enforce_metadata=False,
        transform_divisions=False,
        token="write-shard",
    )


def _finished(route: Route, number: int, file: File | None) -> Receipt | None:
    receipt: Receipt | None = route.work.recall(f"shard-{number}") if file else None
    return receipt if receipt and file and file.size == receipt["shard"].bytes else None


def _write_shard(frame: pd.DataFrame, order: _Order) -> pd.Series:
    # Dask may renumber partitions, so the index tells which shard this is.
    number = int(order.starts.searchsorted(frame.index[0]))
    route, planned = order.route, order.shards[number]
    if (frame.index[0], len(frame)) != (order.starts[number], planned.records.rows):
        raise DaskshardError(f"Dask gave {planned.name} other rows than were planned for it.")
    receipt = _finished(route, number, route.work.shards.find(planned.name))
    if receipt is None:
        receipt = _write_rows(route.rows_in(frame), planned, number, order)
        route.work.remember(f"shard-{number}", receipt)
    return pd.Series([receipt])


def _write_rows(batch: Batch, planned: PlannedShard, number: int, order: _Order) -> Receipt:
    folder, all_rows = order.route.work.shards, order.split_rows[planned.split]
    changed = Counter[str]()
    before = profile_fields(batch, all_rows, number) if order.profile_before and order.steps else {}
    try:
        batch = apply_steps(order.steps, batch, changed)
    except DaskshardError as error:
        source = redact(order.route.source.paths[0])
        raise DaskshardError(f"{source}, in the rows for {planned.name}: {error}") from error
    _check(batch, order.format)
    after = profile_fields(batch, all_rows, number)
    encoder = ShardEncoder(batch, planned.records, order.format)
    folder.write(planned.name, encoder, waiting=_making_way)
    index = encoder.index() if order.indexed else None
    if index is not None:
        folder.write(index_name(planned.name), [index])
    shard = Shard(
        name=planned.name,
        rows=planned.records.rows,
        records=len(planned.records),
        bytes=encoder.size,
        crc32c=encoder.crc32c,
        tail=encoder.tail.hex(),
        index_crc32c=None if index is None else crc32c(index),
        groups=_runs(np.asarray(batch[order.group_by])) if order.group_by else (),
    )
    if order.profile_before and not order.steps:
        before = after
    return {"shard": shard, "changed": dict(changed), "before": before, "after": after}


def _check(batch: Batch, format: RecordFormat) -> None:
    found = {name: field_of(column) for name, column in batch.items()}
    for name in found.keys() | format.fields.keys():
        field, expected = found.get(name), format.fields.get(name)
        if not (field and expected) or (field.dtype, field.shape) != (
            expected.dtype,
            expected.shape,
        ):
            raise DaskshardError(
                f"The steps made {name!r} {field or 'vanish'} for some rows, and "
                f"{expected or 'not at all'} for others. A step must give one type for all rows."
            )


def _runs(values: Array) -> tuple[tuple[int, int], ...]:
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return tuple(
        zip(values[starts].tolist(), np.diff(starts, append=len(values)).tolist(), strict=True)
    )


@contextlib.contextmanager
def _making_way() -> Iterator[None]:
    """Let the worker start its next task while this one only waits for the disk."""
    with _SYNCING:  # one at a time, so that a slow disk doesn't pile shards up in memory
        secede()
        yield
