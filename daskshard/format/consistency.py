"""The check of a manifest's counts, for a reader that opens it and a build that commits it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from daskshard.core.cuts import Cuts
from daskshard.format.columns import is_one_number
from daskshard.format.damage import damaged
from daskshard.format.frames import DEFLATE_RATIO, FRAME_BYTES
from daskshard.format.manifest import Manifest, Shard, StoredSplit
from daskshard.format.shard import codec_of


def check_splits(manifest: Manifest, names: Iterable[str], file: object) -> None:
    """Raise unless the shards of these splits hold just their records, groups and side fields."""
    codec = codec_of(manifest.records)
    for name in names:
        split = manifest.splits[name]
        if not _records_add_up(split.shards, codec.records(split.batches)):
            raise damaged(file, f"the records of split {name!r} don't add up")
        if not all(_groups_add_up(manifest, shard) for shard in split.shards):
            raise damaged(file, f"the groups of split {name!r} don't add up")
        if not _side_fields_add_up(manifest, split.shards):
            raise damaged(file, f"the side fields of split {name!r} don't add up")
        if not _breaks_add_up(split):
            raise damaged(file, f"the breaks of split {name!r} don't add up")


def _breaks_add_up(split: StoredSplit) -> bool:
    return (
        all(0 < row < split.rows for row in (*split.new_series, *split.new_files))
        and all(0 <= row < shard.rows for shard in split.shards for row in shard.breaks)
        and 0 not in split.shards[0].breaks
    )


def _records_add_up(shards: tuple[Shard, ...], records: Cuts) -> bool:
    """Tell whether shards hold just these records, and claim no more than their bytes can hold."""
    row = record = 0
    for shard in shards:
        row, record = row + shard.rows, record + shard.records
        if (
            row != records.start(record)
            or shard.records * FRAME_BYTES > shard.bytes
            or shard.rows > shard.bytes * DEFLATE_RATIO
            or (shard.records > 1 and shard.index_crc32c is None)
        ):
            return False
    return record == len(records)


def _side_fields_add_up(manifest: Manifest, shards: tuple[Shard, ...]) -> bool:
    names, fields = manifest.side_fields, manifest.records.fields
    return (
        len(set(names)) == len(names)
        and all(name in fields and is_one_number(fields[name]) for name in names)
        and all((shard.columns_crc32c is not None) == bool(names) for shard in shards)
    )


def _groups_add_up(manifest: Manifest, shard: Shard) -> bool:
    if not manifest.group_by:
        return shard.groups_crc32c is None
    field = manifest.records.fields.get(manifest.group_by)
    if field is None or field.numpy_dtype.kind not in "iu":
        return False
    if shard.groups_crc32c is not None:
        return 1 <= shard.group_runs <= shard.rows
    limits = np.iinfo(field.numpy_dtype)
    low, high = limits.min, limits.max
    in_range = all(low <= value <= high and rows >= 1 for value, rows in shard.groups)
    return in_range and sum(rows for _, rows in shard.groups) == shard.rows
