"""The class of each group of a segment, so that an append can tell if a group changes its class.

The file is a CRC-32C and then, for each group, a hash of its key and one of its class, as uint64.
"""

from __future__ import annotations

import re

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.files import Folder, read_file
from daskshard.format.damage import damaged
from daskshard.format.frames import crc32c

MOST_GROUPS = 2**20
_CRC_BYTES, _PAIR_BYTES = 4, 16


def file_name(segment: int) -> str:
    return f"segment-{segment:05}.tfclasses"


def is_file_name(name: str) -> bool:
    return re.fullmatch(r"segment-\d+\.tfclasses", name) is not None


def encode(pairs: Array) -> bytes:
    content = pairs.astype("<u8").tobytes()
    return crc32c(content).to_bytes(_CRC_BYTES, "little") + content


def read_pairs(folder: Folder, name: str) -> Array:
    """Return a row for each group, with the hashes of its key and of its class."""
    content = read_file(folder.path(name), _CRC_BYTES + MOST_GROUPS * _PAIR_BYTES)
    crc, pairs = int.from_bytes(content[:_CRC_BYTES], "little"), content[_CRC_BYTES:]
    if len(content) % _PAIR_BYTES != _CRC_BYTES or crc32c(pairs) != crc:
        raise damaged(folder / name, "it is not the list of groups that was written")
    return np.frombuffer(pairs, "<u8").reshape(-1, 2)
