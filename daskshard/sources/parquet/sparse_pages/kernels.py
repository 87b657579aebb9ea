"""Loops over the bytes of parquet footers and pages, which Numba compiles on their first use.

Every index is checked, so damage raises `IndexError`, and anything else that isn't as
expected raises `ValueError`. The layouts are those of parquet.thrift and Encodings.md.
A column's two `types` are its physical type, and whether it may have nulls.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.sources.parquet.sparse_pages.compiling import helper, kernel

FACTS = CHUNK, KIND, START, STORED, SIZE, COUNT, ENCODING, COMPRESSED = tuple(range(8))
"""What `list_pages` tells of a page. `STORED` and `SIZE` are its bytes, packed and unpacked."""

_ROWS_AT_ONCE = 512
_FLOAT = 4
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_TRUE, _FALSE, _I8, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
# At each depth, beside the fields: the latest one's number, and what is left of it if it is a list.
_FOUND, _FIELD, _LEFT, _ITEM = (6, 32), 0, 30, 31


@helper
def _byte(data: Array, at: int) -> int:
    """Return a byte as a signed number: Numba mixes signed and unsigned ones as floats."""
    wide: Any = np.int64(data[at])
    return wide


@helper
def _varint(data: Array, at: int) -> tuple[int, int]:
    """Return a number of up to 56 bits, and the place after it."""
    value = 0
    for shift in range(0, 56, 7):
        byte = _byte(data, at)
        value, at = value | (byte & 0x7F) << shift, at + 1
        if byte < 0x80:
            return value, at
    raise ValueError


@helper
def _list(data: Array, at: int) -> tuple[int, int, int]:
    """Return a Thrift list's length, the kind of its items, and where those start."""
    length, kind, at = _byte(data, at) >> 4, _byte(data, at) & 15, at + 1
    if length == 15:
        length, at = _varint(data, at)
    return length, kind, at


@helper
def _struct(data: Array, at: int, found: Array, until: int = -1) -> int:
    """Go through a Thrift struct, or up to its field `until`, and return the place reached.

    Its integers and flags go to `found`, by depth and field.
    """
    found.fill(-1)
    depth = found[0, _FIELD] = found[0, _LEFT] = 0
    while depth >= 0:
        in_list = found[depth, _LEFT] > 0
        if in_list:
            kind = found[depth, _ITEM]
            found[depth, _LEFT] -= 1
        else:
            step, kind, at = _byte(data, at) >> 4, _byte(data, at) & 15, at + 1
            found[depth, _FIELD] += step
            if found[depth, _FIELD] >= _LEFT or (kind and not step):
                raise ValueError
            if kind and not depth and found[0, _FIELD] == until:
                return at
        if kind in (_I16, _I32, _I64, _BINARY):
            number, at = _varint(data, at)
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
        elif kind in (_TRUE, _FALSE):
            found[depth, found[depth, _FIELD]] = kind == _TRUE
        elif kind == _I8:
            at += 1
        elif kind:
            raise ValueError
        else:
            depth -= 1
    return at


@kernel
def list_chunks(footer: Array, first: int, chunks: Array) -> None:
    """Fill `chunks` with each one's type, codec, values, start and end, from row group `first` on.

    Arrow knows these too, but can end the process when it is asked about a damaged chunk.
    """
    found = np.empty(_FOUND, np.int64)
    groups, _, at = _list(footer, _struct(footer, 0, found, 4))
    for group in range(first + len(chunks)):
        columns, _, at = _list(footer, _struct(footer, at, found, 1))
        if group >= groups or columns != chunks.shape[1]:
            raise ValueError
        for column in range(columns):
            at = _struct(footer, at, found)
            own = found[1]
            start = min(own[9], own[11]) if own[11] > 0 else own[9]
            if group >= first:
                for place, fact in enumerate((own[1], own[4], own[5], start, start + own[7])):
                    chunks[group - first, column, place] = fact
        at = _struct(footer, at, found)


@helper
def _after_ones(data: Array, at: int, length: int) -> int:
    """Return the end of the levels of a page with no null, which are one run of ones."""
    header, at = _varint(data, at)
    if header != 2 * length or data[at] != 1:
        raise ValueError
    return at + 1


@kernel
def list_pages(data: Array, starts: Array, ends: Array, types: Array, pages: Array) -> int:
    """Put the `FACTS` of some column chunks' pages in `pages`, and return their number."""
    found, count = np.empty(_FOUND, np.int64), 0
    for chunk in range(len(starts)):
        at = starts[chunk]
        while at < ends[chunk]:
            at = _struct(data, at, found)
            kind, size, stored, checksum = found[0, 1], found[0, 2], found[0, 3], found[0, 4]
            values, encoding, compressed = found[1, 1], found[1, 2], True
            known = kind == _DICTIONARY or (kind == _DATA and found[1, 3] == _RLE)
            if kind == _DATA_V2:  # its levels come first, and are never compressed
                levels = _after_ones(data, at, values) - at if types[chunk, 1] else 0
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


@helper
def _plain_values(page: Array, length: int, width: int) -> Array:
    """Return `length` floats in parquet's PLAIN encoding, as float64."""
    if length * width > len(page):
        raise ValueError
    stored = page[: length * width]
    if width == 4:
        return stored.view(np.float32).astype(np.float64)
    return stored.view(np.float64).copy()


@helper
def _indexed(
    page: Array, row: int, end: int, dictionary: Array, rows: Array, values: Array, count: int
) -> int:
    """Append a dictionary-encoded page's non-zero values, and return the new `count`.

    The page has runs of one index, and groups of eight packed ones. A run of zeros costs nothing.
    """
    width, at = _byte(page, 0), 1
    if width > 32:
        raise ValueError
    while row < end:
        header, at = _varint(page, at)
        length, packed = header >> 1, header & 1
        if not 0 < length < 2**31 or at + packed * length * width > len(page):
            raise ValueError
        stop = min(row + (length * 8 if packed else length), end)  # the last run may be padded
        bits = held = 0
        if packed:
            while row < stop:
                while held < width:
                    bits, held, at = bits | _byte(page, at) << held, held + 8, at + 1
                rows[count] = row
                values[count] = value = dictionary[bits & (1 << width) - 1]
                count += value != 0  # without a branch, which would often be guessed wrong
                bits, held, row = bits >> width, held - width, row + 1
        else:
            while held < width:
                bits, held, at = bits | _byte(page, at) << held, held + 8, at + 1
            value = dictionary[bits]
            while value != 0 and row < stop:
                rows[count], values[count] = row, value
                count, row = count + 1, row + 1
            row = stop
    return count


@kernel
def decode_pages(
    data: Array, pages: Array, types: Array, total: int, rows: Array, values: Array, ends: Array
) -> None:
    """Find the non-zero `values` of chunks of `total` rows, their `rows`, and each chunk's end.

    `data` is the unpacked pages, back to back.
    """
    at = count = number = 0
    for chunk in range(len(ends)):
        width, nullable = 4 if types[chunk, 0] == _FLOAT else 8, types[chunk, 1]
        dictionary, row = values[:0], 0
        while number < len(pages) and pages[number, CHUNK] == chunk:
            facts = pages[number]
            kind, length, encoding = facts[KIND], facts[COUNT], facts[ENCODING]
            page, at, number = data[at : at + facts[SIZE]], at + facts[SIZE], number + 1
            if kind == _DICTIONARY:
                if row or len(dictionary) or encoding not in (_PLAIN, _PLAIN_DICTIONARY):
                    raise ValueError
                dictionary = _plain_values(page, length, width)
                continue
            if kind == _DATA and nullable:
                after = _after_ones(page, 4, length)
                if page[0] != after - 4 or page[1] or page[2] or page[3]:  # their size comes first
                    raise ValueError
                page = page[after:]
            if row + length > total:
                raise ValueError
            if encoding in (_RLE_DICTIONARY, _PLAIN_DICTIONARY):
                count = _indexed(page, row, row + length, dictionary, rows, values, count)
            elif encoding == _PLAIN:
                for place, value in enumerate(_plain_values(page, length, width)):
                    rows[count], values[count] = row + place, value
                    count += value != 0  # without a branch, as in `_indexed`
            else:
                raise ValueError
            row += length
        if row != total:
            raise ValueError
        ends[chunk] = count


@kernel
def place_by_row(
    rows: Array, values: Array, ends: Array, first: int, free: Array, to: Array, cells: Array
) -> None:
    """Put the values of the columns from `first` on in their rows' next `free` places.

    Each row is written in another page of memory, so a few rows at a time take all their values.
    """
    cursors = np.zeros(len(ends), np.int64)
    for column in range(1, len(ends)):
        cursors[column] = ends[column - 1]
    for stop_row in range(_ROWS_AT_ONCE, len(free) + _ROWS_AT_ONCE, _ROWS_AT_ONCE):
        for column in range(len(ends)):
            at, end = cursors[column], ends[column]
            while at < end and rows[at] < stop_row:
                place = free[rows[at]]
                to[place], cells[place], free[rows[at]] = values[at], first + column, place + 1
                at += 1
            cursors[column] = at
