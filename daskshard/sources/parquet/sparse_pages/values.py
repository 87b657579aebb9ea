"""Kernels that find the non-zero values in unpacked pages, and order them by row."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.sources.parquet.sparse_pages.bytes import (
    SLACK,
    after_ones,
    read_byte,
    read_varint,
    read_word,
)
from daskshard.sources.parquet.sparse_pages.headers import (
    CHUNK,
    COUNT,
    DATA,
    DICTIONARY,
    ENCODING,
    KIND,
    SIZE,
    START,
)
from daskshard.sources.parquet.sparse_pages.kernels import helper, kernel, unchecked_helper
from daskshard.sources.parquet.sparse_pages.unchecked import load_word

GROUP = 8
"""Packed indices come in groups of so many, and the last one may be padded."""

_ROWS_AT_ONCE = 256
_FLOAT = 4
_PLAIN, _PLAIN_DICTIONARY, _RLE_DICTIONARY = 0, 2, 8
_LOW_HALF = 2**32 - 1


@helper
def _plain_value(data: Array, at: int, width: int) -> float:
    """Return a float of `width` bytes in parquet's PLAIN encoding."""
    word = read_word(data, at)
    value: Any = np.int64(word).view(np.float64)
    if width == 4:
        value = np.float64(np.int32(word).view(np.float32))
    return value


@helper
def _index_of_zero(data: Array, at: int, entries: int, width: int) -> int:
    """Return the index of 0.0 in the dictionary that starts `at` a place, or -1."""
    for index in range(entries):
        if not read_word(data, at + index * width) << 64 - 8 * width:
            return index
    return -1


@unchecked_helper
def _list_indices(data: Array, at: int, end: int, length: int, zero: int, listed: Array) -> int:
    """List the rows of a dictionary-encoded page whose index isn't `zero`, and count them.

    An item has the row in its high half, and the index in its low one. The page has runs of one
    index, and groups of packed ones. A run of zeros costs nothing.
    """
    bits, at = read_byte(data, at), at + 1
    if bits > 32 or end > len(data) - SLACK or length + GROUP > len(listed):
        raise ValueError
    row = count = 0
    while row < length:
        header, at = read_varint(data, at)
        run, packed = header >> 1, header & 1
        after = at + (run * bits if packed else (bits + 7) // 8)
        if not 0 < run < 2**31 or after > end:
            raise ValueError
        if packed:
            while run and row < length:
                for place in range(GROUP):
                    bit = place * bits
                    index = load_word(data, at + (bit >> 3)) >> (bit & 7) & (1 << bits) - 1
                    listed[np.uint64(count)] = (row + place) << 32 | index
                    count += index != zero  # without a branch, which would often be guessed wrong
                at, row, run = at + bits, row + GROUP, run - 1
        else:
            index = load_word(data, at) & (1 << 8 * (after - at)) - 1
            if index != zero:
                for place in range(row, min(row + run, length)):
                    listed[count], count = place << 32 | index, count + 1
            row += run
        at = after
    while count and listed[count - 1] >> 32 >= length:  # the last group's padding
        count -= 1
    return count


@kernel
def decode_pages(
    data: Array,
    pages: Array,
    types: Array,
    with_zeros: bool,
    listed: Array,
    rows: Array,
    values: Array,
    ends: Array,
) -> None:
    """Find the non-zero `values` of some chunks, or all of them, their `rows`, and each one's end.

    The pages lie unpacked in `data`. `listed` is room for a chunk's rows, and a `GROUP` more.
    """
    count, number, total = 0, 0, len(listed) - GROUP
    for chunk in range(len(ends)):
        width, nullable = 4 if types[chunk, 0] == _FLOAT else 8, types[chunk, 1]
        dictionary, entries, zero, row = 0, 0, -1, 0
        while number < len(pages) and pages[number, CHUNK] == chunk:
            facts, number = pages[number], number + 1
            kind, length, encoding = facts[KIND], facts[COUNT], facts[ENCODING]
            at, end = facts[START], facts[START] + facts[SIZE]
            if kind == DICTIONARY:
                known = encoding in (_PLAIN, _PLAIN_DICTIONARY)
                if row or entries or not known or length * width > end - at:
                    raise ValueError
                dictionary, entries = at, length
                zero = -1 if with_zeros else _index_of_zero(data, at, entries, width)
                continue
            if kind == DATA and nullable:
                after = after_ones(data, at + 4, length)
                if read_word(data, at) & _LOW_HALF != after - at - 4:  # their size comes first
                    raise ValueError
                at = after
            if row + length > total or at > end:
                raise ValueError
            if encoding == _PLAIN:  # the page is like a dictionary with an entry for each row
                items, source, limit = length, at, (end - at) // width
                for place in range(length):
                    listed[place] = place << 32 | place
            elif encoding in (_RLE_DICTIONARY, _PLAIN_DICTIONARY):
                items = _list_indices(data, at, end, length, zero, listed)
                source, limit = dictionary, entries
            else:
                raise ValueError
            for place in range(items):
                index = listed[place] & _LOW_HALF
                if index >= limit:
                    raise IndexError
                value = _plain_value(data, source + index * width, width)
                rows[np.uint64(count)] = row + (listed[place] >> 32)
                values[np.uint64(count)] = value
                count += with_zeros | (value != 0)
            row += length
        if row != total:
            raise ValueError
        ends[chunk] = count


@kernel
def count_by_row(rows: Array, counts: Array) -> None:
    for row in rows:
        counts[row] += 1


@kernel
def place_by_row(
    rows: Array,
    values: Array,
    cursors: Array,
    ends: Array,
    first: int,
    free: Array,
    to: Array,
    cells: Array,
) -> None:
    """Put the values of the columns from `first` on in their rows' next `free` places.

    Each row is written in another page of memory, so a few rows at a time take all their values,
    and the `cursors` go from each column's start to its end.
    """
    for stop_row in range(_ROWS_AT_ONCE, len(free) + _ROWS_AT_ONCE, _ROWS_AT_ONCE):
        for column in range(len(ends)):
            at, end = cursors[column], ends[column]
            # Numba checks an unsigned index in fewer steps.
            while at < end and rows[np.uint64(at)] < stop_row:
                row = rows[np.uint64(at)]
                place = free[row]
                to[np.uint64(place)] = values[np.uint64(at)]
                cells[np.uint64(place)] = first + column
                free[row], at = place + 1, at + 1
            cursors[column] = at
