"""The room that a build needs on disk: for its records, and for its temporary files."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from daskshard.core.missing import fold_schema
from daskshard.core.schema import TEXT, empty_batch
from daskshard.core.statistics import Moments, Sketch, Sketches
from daskshard.core.statistics.profile import SAMPLE
from daskshard.core.statistics.sizes import SIZE_BINS
from daskshard.job.job import fitted_splits
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.shards import PlannedSplit, record_overhead
from daskshard.planning.staged_routes import Shuffled, Staged
from daskshard.steps.fitting import unfitted

# An integer in a list takes 1 to 10 bytes, by its value. A negative one takes the 10.
_LISTED_BYTES = {"bool": 1, "uint8": 1.5, "uint16": 2.5}
_LISTED_INTEGER_BYTES = 3.5
_KEY_BYTES = 8
CENSUS_BYTES = 10  # a row's split, position and class
_ENTRY_BYTES = 16  # of each section of a staged file
_SECTION_BYTES, _COLUMN_BYTES = 98, 60  # of the header and checksum of a section that holds rows
_SUMMARY_BYTES, _PROFILE_BYTES = 700, 110  # that pickle adds
_BLOCK_BYTES = 30  # for the count and the ends of a split's rows in each further piece
_FILLED_SHARE = 0.75  # of a sketch's bins, since a further shift about halves them


def output_bytes(plan: BuildPlan, splits: dict[str, PlannedSplit]) -> int:
    """Return the size of all shards and their indexes, before any compression."""
    row, format = plan.rows_along[-1], plan.format
    change = 0.0  # of a row's size, by its encoding
    for name, field in format.fields.items():
        if format.encoding(name) == "int64":
            listed = _LISTED_BYTES.get(field.dtype, _LISTED_INTEGER_BYTES)
            change += row.values(name) * (listed - row.value_bytes(name))
        elif format.encoding(name) == "float":
            change += row.values(name) * (4 - row.value_bytes(name))
    total = 0.0
    for split in splits.values():
        rows = split.batches.rows
        records = rows if format.layout == "rows" else len(split.batches)
        overhead = record_overhead(format, round(rows / records))
        index_line = len(f"{split.nbytes // len(split.shards)} {split.nbytes // records}\n")
        total += split.nbytes + rows * change + records * (overhead + index_line * plan.indexed)
    return int(total)


def staging_bytes(plan: BuildPlan, splits: dict[str, PlannedSplit]) -> int:
    """Return the size of the staged rows, and of the checkpoints of all bundles and shards."""
    bundles, shards = len(plan.bundles), sum(len(split.shards) for split in splits.values())
    share = len(splits) / shards  # of its split, in a shard
    total = shards * _SUMMARY_BYTES + _profile_bytes(plan, -1, share) / share
    if plan.route.has_first_pass:
        total += bundles * summary_bytes(plan, 1 / bundles) + summary_bytes(plan, 1)
    elif plan.pipeline.steps:  # the writers profile their rows before the steps, too
        total += _profile_bytes(plan, 0, share) / share
    census = CENSUS_BYTES * plan.survey.rows * plan.awaits_census  # gone before rows are staged
    return int(total + max(_staged_rows(plan), census))


def staged_row_bytes(plan: BuildPlan, *, on_disk: bool = False) -> float:
    """Return what a row takes between the passes, if it is staged: in memory, or `on_disk`."""
    route = plan.route
    row = plan.rows_along[route.steps_before]
    wide = route.wide.schema if isinstance(route, Staged) and route.wide else {}
    row, keys = row.without(wide), bool(wide) + isinstance(route, Shuffled)
    return row.table_bytes - row.spared_bytes * on_disk + _KEY_BYTES * keys


def _staged_rows(plan: BuildPlan) -> float:
    route, bundles, rows = plan.route, len(plan.bundles), sum(plan.assignment.counts)
    if not isinstance(route, Staged):
        return 0
    header = _SECTION_BYTES + _COLUMN_BYTES * (len(route.block_schema) + 1)
    values = rows * staged_row_bytes(plan, on_disk=True)

    def files(sections: int) -> float:
        return values + sections * _ENTRY_BYTES + min(sections, rows) * header

    if not isinstance(route, Shuffled):
        return files(bundles * route.splits * route.parts)
    levels = [files(route.way.section_count(level)) for level in range(route.way.passes + 1)]
    # A level stays until the next is whole.
    return max(map(sum, pairwise(levels)), default=levels[0])


def summary_bytes(plan: BuildPlan, share: float) -> float:
    """Return the size of the summary of a share of all rows."""
    pieces = len(plan.survey.pieces)
    total = _SUMMARY_BYTES + _profile_bytes(plan, 0, share, pieces)
    total += _BLOCK_BYTES * (pieces * share - 1) * len(plan.assignment.counts)
    if plan.rows_differ_in_size:
        bins = min(SIZE_BINS, plan.survey.rows) * (1 if plan.job.shuffle else share)
        total += 6 * sum(min(bins, rows * share) for rows in plan.assignment.counts)
    rows = sum(plan.assignment.counts[number] for number in fitted_splits(plan.job)) * share
    for step, row in zip(plan.pipeline.steps, plan.rows_along, strict=False):
        if unfitted(step) and step.field in row.fields and row.fields[step.field].dtype != TEXT:
            values, itemsize = rows * row.held_values(step.field), row.value_bytes(step.field)
            of_no_rows = step.summarize(empty_batch(fold_schema(row.fields)))
            total += sum(_fit_bytes(of_no_rows, values, int(itemsize)))
    return total


def _fit_bytes(summary: Any, values: float, itemsize: int) -> Iterator[float]:
    """Yield the size that each part of a step's summary reaches with so many values."""
    if isinstance(summary, tuple):
        for part in summary:
            yield from _fit_bytes(part, values, itemsize)
    elif isinstance(summary, Moments):
        yield 5 * 8 * summary.count.size
    elif isinstance(summary, Sketch):
        yield 3 * 8 * min(values, 256**itemsize, _FILLED_SHARE * summary.bins)
    elif isinstance(summary, Sketches):
        distinct, edge = min(values / len(summary), 256**itemsize), max(itemsize, 4)
        if distinct <= summary.bins:
            yield len(summary) * distinct * (edge + 1)
        else:
            yield len(summary) * _FILLED_SHARE * summary.bins * (2 * edge + 2)


def _profile_bytes(plan: BuildPlan, place: int, share: float, parts: int = 1) -> float:
    """Return the size of the profiles of a share of the rows, at a place along the steps.

    Each of the `parts` that all rows are profiled in adds a value to the sample, at the least.
    """
    row, total = plan.rows_along[place], 0.0
    for name, field in row.fields.items():
        if field.numpy_dtype.kind in "biuf":
            for rows in plan.assignment.counts:
                sample = math.ceil(min(max(SAMPLE, parts), rows * row.held_values(name)) * share)
                total += _PROFILE_BYTES + 8 * sample
    return total
