"""What a manifest says of each split and of its shards."""

from __future__ import annotations

import dataclasses
import functools
import json
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data
from daskshard.core.statistics.profile import Distribution
from daskshard.format.layout import breaks_name, columns_name, groups_name, index_name

_SHARDS_AT_ONCE = 2**10  # that are held as JSON data

as_json = functools.partial(json.dumps, allow_nan=False)


@dataclass(frozen=True, slots=True)
class Shard:
    """One file of records.

    Attributes
    ----------
    name
        Its path within the dataset's folder.
    crc32c, tail
        The checksum of the whole file, and its last bytes in hex. Those end in the last record's
        checksum, so that a reader can tell one shard from another without reading it all.
    index_crc32c
        The checksum of its `.tfindex`, if it has one.
    groups
        Where batches are grouped by a field: runs of its values, as (value, rows).
    group_runs, groups_crc32c
        Where there are too many runs for `groups`: their number, and their `.tfgroups`' checksum.
    columns_crc32c
        The checksum of its `.tfcolumns`, if the dataset has `side_fields`.
    breaks
        Its rows before which input rows are left out of the split.
    breaks_crc32c
        Where there are too many for `breaks`: the checksum of their `.tfbreaks`.
    """

    name: str
    rows: int
    records: int
    bytes: int
    crc32c: int | None = None
    tail: str | None = None
    index_crc32c: int | None = None
    groups: tuple[tuple[int, int], ...] = ()
    group_runs: int = 0
    groups_crc32c: int | None = None
    columns_crc32c: int | None = None
    breaks: tuple[int, ...] = ()
    breaks_crc32c: int | None = None

    def files(self) -> list[str]:
        """Return the names of the shard and of the files beside it."""
        names = [self.name]
        if self.index_crc32c is not None:
            names.append(index_name(self.name))
        if self.groups_crc32c is not None:
            names.append(groups_name(self.name))
        if self.columns_crc32c is not None:
            names.append(columns_name(self.name))
        if self.breaks_crc32c is not None:
            names.append(breaks_name(self.name))
        return names


@dataclass(frozen=True)
class StoredSplit:
    """One split's shards, in the order of its rows.

    Attributes
    ----------
    batches
        The planned batches. In the ``batches`` layout these are the records.
    before, after
        The spread of each field of numbers, as read and as written.
    classes
        For each field that the job took for classes, if they are few: the rows of each.
    new_series
        The rows that start a file whose path fields or coordinates differ from the one before.
    new_files
        The rows that start any other file, unless its times show that it continues the one before.
    """

    rows: int
    batch_size: int
    batches: Cuts
    shards: tuple[Shard, ...]
    before: dict[str, Distribution] = dataclasses.field(default_factory=dict)
    after: dict[str, Distribution] = dataclasses.field(default_factory=dict)
    classes: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    new_series: tuple[int, ...] = ()
    new_files: tuple[int, ...] = ()


@dataclass(frozen=True)
class Spread:
    """A split's rows and distributions, as in a `StoredSplit`, before any append."""

    rows: int
    before: dict[str, Distribution] = dataclasses.field(default_factory=dict)
    after: dict[str, Distribution] = dataclasses.field(default_factory=dict)


def split_json_parts(split: StoredSplit) -> Iterator[str]:
    """Yield the JSON text of `as_data(split)` in parts, which is quicker for many shards."""
    names = [field.name for field in dataclasses.fields(Shard)]
    defaults = [field.default for field in dataclasses.fields(Shard)]
    values_of = operator.attrgetter(*names)

    def data_of(shard: Shard) -> dict[str, Any]:
        options = zip(names, values_of(shard), defaults, strict=True)
        return {name: value for name, value, default in options if value != default}

    for number, (key, value) in enumerate(as_data(dataclasses.replace(split, shards=())).items()):
        yield f'{", " if number else "{"}"{key}": '
        if key != "shards":
            yield as_json(value)
            continue
        yield "["
        for start in range(0, len(split.shards), _SHARDS_AT_ONCE):
            some = split.shards[start : start + _SHARDS_AT_ONCE]
            yield (", " if start else "") + as_json(list(map(data_of, some)))[1:-1]
        yield "]"
    yield "}"


def rows_add_up(split: StoredSplit) -> bool:
    """Tell whether a split, its batches and its shards all count the same rows."""
    counts = [split.rows, split.batch_size]
    for run in split.batches.runs:
        counts += run
    for shard in split.shards:
        counts += [shard.rows, shard.records, shard.bytes]
    in_shards = sum(shard.rows for shard in split.shards)
    in_range = min(counts) >= 1 and max(counts) < 2**62
    return in_range and split.rows == split.batches.rows == in_shards
