"""A kernel that decompresses Snappy, as format_description.txt of that library describes it.

Floats make very short literals and copies, in no order that a processor could guess. So tables
stand in for branches, and both kinds move 16 bytes, of which the next element overwrites the
excess. On such pages that is over twice as quick as a call of Arrow's codec for each.
"""

from __future__ import annotations

import numpy as np

from daskshard.core.batch import Array
from daskshard.sources.parquet.sparse_pages.bytes import SLACK, read_varint, read_word
from daskshard.sources.parquet.sparse_pages.kernels import kernel
from daskshard.sources.parquet.sparse_pages.unchecked import move_16

_LONGEST_IN_TAG = 60  # a longer literal's length follows its tag, in up to four bytes


def _element(tag: int) -> tuple[int, int, int, int]:
    """Return an element's stored bytes, its length, and a mask and an addend for its distance."""
    kind, length = tag & 3, (tag >> 2) + 1
    if kind == 0:  # a literal, whose bytes follow
        return 1 + length, length, 0, 0
    if kind == 1:
        return 2, (tag >> 2 & 7) + 4, 0xFF, tag >> 5 << 8
    return (3, length, 0xFFFF, 0) if kind == 2 else (5, length, 0xFFFF_FFFF, 0)


_STEPS, _LENGTHS, _MASKS, _ADDENDS = np.array([_element(tag) for tag in range(256)]).T.copy()


@kernel
def decompress(data: Array, places: Array) -> None:
    """Decompress parts of `data` into later parts of it, in turn.

    A row of `places` has the start and end of what is stored, and those of what it becomes.
    """
    for number in range(len(places)):
        end, first, stop = places[number, 1], places[number, 2], places[number, 3]
        size, at = read_varint(data, places[number, 0])
        if size != stop - first or end > first or stop > len(data) - SLACK:
            raise ValueError
        to = first
        while at < end:
            word = read_word(data, at)
            tag = word & 0xFF
            length, after, is_copy = _LENGTHS[tag], at + _STEPS[tag], _MASKS[tag] & 1
            distance = (word >> 8 & _MASKS[tag]) + _ADDENDS[tag]
            if length > _LONGEST_IN_TAG and not is_copy:
                extra = length - _LONGEST_IN_TAG
                at, length = at + extra, (word >> 8 & (1 << 8 * extra) - 1) + 1
                after = at + 1 + length
            # With these, all that is read and written below lies before `stop + SLACK`.
            if after > end or length > stop - to or distance > to - first or distance < is_copy:
                raise ValueError
            source = at + 1 + ((to - distance - at - 1) & -is_copy)  # chosen without a branch
            if to - source >= min(length, 16):
                move_16(data, source, to)
                done = 16
                while done < length:
                    move_16(data, source + done, to + done)
                    done += 16
            else:  # the copy repeats what it writes
                for done in range(length):
                    data[to + done] = data[source + done]
            at, to = after, to + length
        if at != end or to != stop:
            raise ValueError
