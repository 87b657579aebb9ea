"""The row's side of the dataset: where a place lies, what is stored there, and who has an id."""

from __future__ import annotations

import bisect
from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.missing import Mask, fold_schema
from daskshard.format.shard import codec_of
from daskshard.loading.dataset import Dataset
from daskshard.loading.reading import Reader
from daskshard.report.tracing.counting import sort_keys
from daskshard.report.tracing.result import Check, Place, Value, Values, same_values

_LAST_BITS = 4  # times the spacing of floats at the row's largest value


def rows_of_segment(dataset: Dataset, segment: int, split: str) -> range:
    """Return the rows of a split that a segment added."""
    counts = [one.shards.get(split, 0) for one in dataset.manifest.all_segments]
    starts = offsets_of([shard.rows for shard in dataset.splits[split].shards])
    return range(*starts[offsets_of(counts)[segment : segment + 2]].tolist())


def place_of(dataset: Dataset, split: str, row: int) -> Place:
    stored = dataset.splits[split]
    first_records = offsets_of([shard.records for shard in stored.shards])
    record = codec_of(dataset.format).records(stored.batches).part_at(row)
    shard = int(first_records.searchsorted(record, "right")) - 1
    if dataset.group_by:
        batch, in_batch = _among_groups(*dataset.group_runs(split), row, stored.batch_size)
    else:
        batch = stored.batches.part_at(row)
        in_batch = row - stored.batches.start(batch)
    name = stored.shards[shard].name
    return Place(split, row, batch, in_batch, name, record - int(first_records[shard]))


def _among_groups(values: Array, lengths: Array, row: int, size: int) -> tuple[int, int]:
    """Return a row's batch and its place in that, where groups come whole, as they first appear."""
    starts = offsets_of(lengths)
    run = int(starts.searchsorted(row, "right")) - 1
    _, first_runs, groups = np.unique(values, return_index=True, return_inverse=True)
    batches = -(-np.bincount(groups, lengths).astype(np.int64) // size)
    earlier = int(batches[first_runs < first_runs[groups[run]]].sum())
    in_group = int(lengths[:run][groups[:run] == groups[run]].sum() + row - starts[run])
    return earlier + in_group // size, in_group % size


def place_of_id(
    dataset: Dataset, segment: int, field: str, number: int, seed: int | None, splits: list[str]
) -> Place | None:
    """Return the place of an id, by bisection: a segment's rows are sorted by their ids' keys."""
    own = dataset.manifest.all_segments[segment]

    def key(id: int) -> int:
        return int(sort_keys(np.array([id - own.first_row]) % own.rows, own.rows, seed)[0])

    features = [feature for feature in dataset.format.features() if feature.name == field]
    for split in splits:
        reader, rows = Reader(dataset, split, features), rows_of_segment(dataset, segment, split)

        def id_at(row: int, reader: Reader = reader) -> int:
            return int(reader.read(np.array([row]))[field][0])

        found = bisect.bisect_left(rows, key(number), key=lambda row: key(id_at(row)))
        if found < len(rows) and id_at(rows[found]) == number:
            return place_of(dataset, split, rows[found])
    return None


def stored_values(dataset: Dataset, place: Place) -> Values:
    """Read a row back. Its null masks are parts of their fields' values."""
    batch = Reader(dataset, place.split).read(np.array([place.row]))  # one row needs no padding
    values = {}
    for name, field in fold_schema(dataset.format.fields).items():
        values[name] = Value(
            batch[name][0, ...],
            field.unit,
            null_row=batch[Mask(name, False).name][0, ...] if field.null_rows else None,
            null_items=batch[Mask(name, True).name][0, ...] if field.null_items else None,
            channels=dataset.manifest.channels.get(name, ()),
        )
    return values


def compare(stored: Values, computed: Values) -> Check:
    equal, near, differing = [], [], {}
    for name in (name for name in stored if name in computed):
        one, other = stored[name], computed[name]
        alike = one.array.shape == other.array.shape and _same_masks(one, other)
        if alike and same_values(one.array, other.array):
            equal.append(name)
        elif alike and _are_near(one.array, other.array):
            near.append(name)
        else:
            differing[name] = other
    unchecked = tuple(name for name in stored if name not in computed)
    return Check(tuple(equal), tuple(near), differing, unchecked)


def _same_masks(one: Value, other: Value) -> bool:
    # Release 0.1.0 didn't link every mask to its field, so one side may hold it apart.
    if any(own.null_row is None and own.null_items is None for own in (one, other)):
        return True
    return bool(one.null_row) == bool(other.null_row) and np.array_equal(one.missing, other.missing)


def _are_near(one: Array, other: Array) -> bool:
    """Allow for arithmetic that depends on the processor, or on the number of rows."""
    if one.dtype != other.dtype or one.dtype.kind not in "fc":
        return False
    size = float(np.abs(one[np.isfinite(one)]).max(initial=0))
    tolerance = _LAST_BITS * float(np.finfo(one.dtype).eps) * size
    return np.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True)


def with_meanings(stored: Values, computed: Values) -> Values:
    """Return stored values with the units and class names that the steps led to."""
    return {
        name: replace(value, meaning=computed[name].meaning) if name in computed else value
        for name, value in stored.items()
    }
