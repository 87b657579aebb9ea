"""The rows of a shard before which input rows are left out: in the manifest if few, or in a file.

The file has a bit for each row, the lowest bit of a byte first, and no header.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.files import Folder
from daskshard.format.frames import crc32c
from daskshard.format.layout import breaks_name
from daskshard.format.manifest import Shard
from daskshard.format.side_files import read_side_file

MANIFEST_BREAKS = 2**10  # that a dataset's shards share
_LEAST_SHARE = 16


def most_listed(shards: int) -> int:
    """Return how many breaks the manifest lists for one of a dataset's shards."""
    return max(MANIFEST_BREAKS // shards, _LEAST_SHARE)


def with_breaks(shard: Shard, flags: Array, folder: Folder, shards: int) -> Shard:
    """Return one of so many shards with its flagged rows. Many go to a file in `folder`."""
    if np.count_nonzero(flags) <= most_listed(shards):
        return replace(shard, breaks=tuple(np.flatnonzero(flags).tolist()))
    content = np.packbits(flags, bitorder="little").tobytes()
    folder.write(breaks_name(shard.name), [content])
    return replace(shard, breaks_crc32c=crc32c(content))


def file_bytes(shard: Shard) -> int:
    """Return the size of a shard's file of breaks."""
    return -(-shard.rows // 8)


def read_breaks(folder: Folder, shard: Shard) -> Array:
    """Return the numbers, within a shard, of the rows before which input rows are left out."""
    if shard.breaks_crc32c is None:
        return np.array(shard.breaks, np.int64)
    name, what = breaks_name(shard.name), f"the list of breaks that was written for {shard.name}"
    content = read_side_file(folder, name, file_bytes(shard), shard.breaks_crc32c, what)
    bits = np.unpackbits(np.frombuffer(content, np.uint8), count=shard.rows, bitorder="little")
    return np.flatnonzero(bits)
