"""The runs of a grouping field's values in a shard: in the manifest if few, or else in a file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.files import Folder
from daskshard.format.damage import damaged
from daskshard.format.frames import crc32c
from daskshard.format.layout import groups_name
from daskshard.format.manifest import Manifest, Shard
from daskshard.format.side_files import read_side_file

MANIFEST_RUNS = 2**14  # that a dataset's shards share
_LEAST_SHARE = 16


def most_listed(shards: int) -> int:
    """Return how many runs the manifest lists for one of a dataset's shards."""
    return max(MANIFEST_RUNS // shards, _LEAST_SHARE)


def _run_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([("value", dtype.newbyteorder("<")), ("rows", "<u4")])


def with_groups(shard: Shard, values: Array, folder: Folder, shards: int) -> Shard:
    """Return one of so many shards with the runs of its values. Many go to a file in `folder`."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    runs = np.empty(len(starts), _run_type(values.dtype))
    runs["value"], runs["rows"] = values[starts], np.diff(starts, append=len(values))
    if len(runs) <= most_listed(shards):
        return replace(shard, groups=tuple(runs.tolist()))
    content = runs.tobytes()
    folder.write(groups_name(shard.name), [content])
    return replace(shard, group_runs=len(runs), groups_crc32c=crc32c(content))


def file_bytes(manifest: Manifest, shard: Shard) -> int:
    """Return the size of a shard's file of groups."""
    return shard.group_runs * _run_type(_dtype(manifest)).itemsize


def read_groups(folder: Folder, manifest: Manifest, shard: Shard) -> tuple[Array, Array]:
    """Return the value and the number of rows of each run in a shard."""
    if shard.groups_crc32c is None:
        values, rows = zip(*shard.groups, strict=True)
        return np.array(values, _dtype(manifest)), np.array(rows, np.int64)
    name, size = groups_name(shard.name), file_bytes(manifest, shard)
    what = f"the list of groups that was written for {shard.name}"
    content = read_side_file(folder, name, size, shard.groups_crc32c, what)
    runs = np.frombuffer(content, _run_type(_dtype(manifest)))
    lengths = runs["rows"].astype(np.int64)
    if lengths.sum() != shard.rows or not lengths.all():
        raise damaged(folder / name, f"it doesn't list the rows of {shard.name}")
    return runs["value"], lengths


def _dtype(manifest: Manifest) -> np.dtype[Any]:
    assert manifest.group_by is not None
    return manifest.records.fields[manifest.group_by].numpy_dtype
