"""Kernels that read a parquet file's footer and its pages' headers, which are Thrift structs.

A column's two `types` are its physical type, and whether it may have nulls.
"""

from __future__ import annotations

import numpy as np

from daskshard.core.batch import Array
from daskshard.sources.parquet.sparse_pages.bytes import after_ones, read_byte, read_varint
from daskshard.sources.parquet.sparse_pages.kernels import helper, kernel

FACTS = CHUNK, KIND, START, STORED, SIZE, COUNT, ENCODING, COMPRESSED = tuple(range(8))
"""What `list_pages` tells of a page. `STORED` and `SIZE` are its bytes, packed and unpacked."""

DATA, DICTIONARY, DATA_V2 = 0, 2, 3
_RLE = 3
_TRUE, _FALSE, _I8, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
# At each depth, beside the fields: the latest one's number, and what is left of it if it is a list.
_FIELD, _LEFT, _ITEM = 0, 30, 31


def room_for_fields() -> Array:
    """Return the array that the kernels here take as `found`."""
    return np.empty((6, 32), np.int64)


@helper
def _list(data: Array, at: int) -> tuple[int, int, int]:
    """Return a Thrift list's length, the kind of its items, and where those start."""
    length, kind, at = read_byte(data, at) >> 4, read_byte(data, at) & 15, at + 1
    if length == 15:
        length, at = read_varint(data, at)
    return length, kind, at


@helper
def _struct(data: Array, at: int, found: Array, until: int) -> int:
    """Go through a Thrift struct, or up to its field `until`, and return the place reached.

    Its integers and flags go to `found`, by depth and field. At the first two depths, a field
    that it lacks is -1.
    """
    for field in range(_LEFT):
        found[0, field] = found[1, field] = -1
    depth = found[0, _FIELD] = found[0, _LEFT] = 0
    while depth >= 0:
        in_list = found[depth, _LEFT] > 0
        if in_list:
            kind = found[depth, _ITEM]
            found[depth, _LEFT] -= 1
        else:
            step, kind, at = read_byte(data, at) >> 4, read_byte(data, at) & 15, at + 1
            found[depth, _FIELD] += step
            if found[depth, _FIELD] >= _LEFT or (kind and not step):
                raise ValueError
            if kind and not depth and found[0, _FIELD] == until:
                return at
        if _I16 <= kind <= _I64 or kind == _BINARY:
            number, at = read_varint(data, at)
            if kind == _BINARY:
                at += number
            else:
                found[depth, found[depth, _FIELD]] = number >> 1 ^ -(number & 1)
        elif kind == _STRUCT:
            depth += 1
            found[depth, _FIELD] = found[depth, _LEFT] = 0
        elif in_list:
            raise ValueError
        elif kind == _LIST:
            found[depth, _LEFT], found[depth, _ITEM], at = _list(data, at)
        elif _TRUE <= kind <= _FALSE:
            found[depth, found[depth, _FIELD]] = kind == _TRUE
        elif kind == _I8:
            at += 1
        elif kind:
            raise ValueError
        else:
            depth -= 1
    return at


@kernel
def list_columns(footer: Array, found: Array, columns: Array, counts: Array) -> None:
    """Fill `columns` with each one's leaf, its `types`, and the start and end of its name.

    The leaf of a list or a struct is -1. `counts` are of columns, leaves and row groups.
    """
    elements, _, at = _list(footer, _struct(footer, 0, found, 2))
    at = _struct(footer, at, found, -1)  # the root
    count = leaves = members = 0
    for _ in range(elements - 1):
        length, name = read_varint(footer, _struct(footer, at, found, 4))
        at = _struct(footer, at, found, -1)
        physical, repetition, children = found[0, 1], found[0, 3], max(found[0, 5], 0)
        if members:
            members -= 1
        else:
            leaf = leaves if not children and 0 <= repetition <= 1 else -1
            for place, fact in enumerate((leaf, physical, repetition, name, name + length)):
                columns[count, place] = fact
            count += 1
        leaves += not children and physical >= 0
        members += children
    groups, _, _ = _list(footer, _struct(footer, 0, found, 4))
    counts[0], counts[1], counts[2] = count, leaves, groups


@kernel
def list_chunks(footer: Array, found: Array, chunks: Array, group_rows: Array) -> None:
    """Fill `chunks` with each one's type, codec, values, start and end, by row group and leaf."""
    _, _, at = _list(footer, _struct(footer, 0, found, 4))
    for group in range(len(chunks)):
        leaves, _, at = _list(footer, _struct(footer, at, found, 1))
        if leaves != chunks.shape[1]:
            raise ValueError
        for leaf in range(leaves):
            at = _struct(footer, at, found, -1)
            own = found[1]
            start = min(own[9], own[11]) if own[11] > 0 else own[9]
            for place, fact in enumerate((own[1], own[4], own[5], start, start + own[7])):
                chunks[group, leaf, place] = fact
        at = _struct(footer, at, found, -1)
        group_rows[group] = found[0, 2]  # field 3, counted from field 1


@kernel
def list_pages(
    data: Array, found: Array, starts: Array, ends: Array, types: Array, pages: Array
) -> int:
    """Put the `FACTS` of some column chunks' pages in `pages`, and return their number."""
    count = 0
    for chunk in range(len(starts)):
        at = starts[chunk]
        while at < ends[chunk]:
            at = _struct(data, at, found, -1)
            kind, size, stored, checksum = found[0, 1], found[0, 2], found[0, 3], found[0, 4]
            values, encoding, compressed = found[1, 1], found[1, 2], True
            known = kind == DICTIONARY or (kind == DATA and found[1, 3] == _RLE)
            if kind == DATA_V2:  # its levels come first, and are never compressed
                levels = after_ones(data, at, values) - at if types[chunk, 1] else 0
                known = found[1, 2] == found[1, 6] == 0 and found[1, 5] == levels
                encoding, compressed = found[1, 4], found[1, 7] != 0
                at, stored, size = at + levels, stored - levels, size - levels
            if not known or checksum != -1 or min(size, stored, values) < 0:
                raise ValueError
            if at + stored > ends[chunk]:
                raise ValueError
            facts = chunk, kind, at, stored, size, values, encoding, np.int64(compressed)
            for place, fact in enumerate(facts):
                pages[count, place] = fact
            at, count = at + stored, count + 1
    return count
