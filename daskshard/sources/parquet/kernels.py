"""Loops over the bytes of parquet pages, which Numba compiles on their first use.

Every index is checked, so a damaged page raises `IndexError`, and anything else that isn't as
expected raises `ValueError`. The layouts are those of parquet.thrift and Encodings.md.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

from daskshard.batch import Array

FACTS = CHUNK, KIND, START, STORED, SIZE, COUNT, ENCODING, COMPRESSED = tuple(range(8))
"""What `list_pages` tells of a page. `STORED` and `SIZE` are its bytes, packed and unpacked."""

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _helper(function: _Function) -> _Function:
    return cast(_Function, numba.njit(function, boundscheck=True))


def _kernel(function: _Function) -> _Function:
    """Compiled once, and kept on disk.

    Processes that save two forms of a function at once can mix up their files. So each kernel is
    called with one set of types only, and has another name on each kind of processor.
    """
    function.__qualname__ += "_" + get_host_cpu_name().replace("-", "_")
    options = {"boundscheck": True, "nogil": True}
    try:
        return cast(_Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no folder can be written
        return cast(_Function, numba.njit(function, **options))


@_helper
def _varint(data: Array, at: int) -> tuple[int, int]:
    """A number of up to 56 bits, and the place after it."""
    value = 0
    for shift in range(0, 56, 7):
        byte = np.int64(data[at])
        value, at = value | (byte & 0x7F) << shift, at + 1
        if byte < 0x80:
            return value, at
    raise ValueError


@_helper
def _header(data: Array, at: int, found: Array) -> int:
    """Put a Thrift struct's integers and flags in `found`, by depth and field. Gives its end."""
    depth = found[0, 0] = 0  # no field has the number 0, so that place holds the latest number
    while depth >= 0:
        step, kind, at = data[at] >> 4, data[at] & 15, at + 1
        if not kind:
            depth -= 1
            continue
        if not step:
            raise ValueError
        field = found[depth, 0] = found[depth, 0] + step
        if kind == _STRUCT:
            depth += 1
            found[depth, 0] = 0
        elif kind in (_TRUE, _FALSE):
            found[depth, field] = kind == _TRUE
        else:
            number, at = _varint(data, at)
            if kind == _BINARY:
                at += number
            elif kind in (_I32, _I64) and not number & 1:  # the last bit is the sign
                found[depth, field] = number >> 1
            else:
                raise ValueError
    return at


@_kernel
def list_pages(data: Array, starts: Array, ends: Array, pages: Array) -> int:
    """Put the `FACTS` of some column chunks' pages in `pages`. Gives their number."""
    found, count = np.empty((3, 16), np.int64), 0
    for chunk in range(len(starts)):
        at = starts[chunk]
        while at < ends[chunk]:
            found.fill(-1)
            at = _header(data, at, found)
            kind, size, stored, checksum = found[0, 1], found[0, 2], found[0, 3], found[0, 4]
            values, encoding, compressed = found[1, 1], found[1, 2], True
            known = kind == _DICTIONARY or (kind == _DATA and found[1, 3] == _RLE)
            if kind == _DATA_V2:  # it counts its nulls, and its levels come first, unpacked
                nulls, encoding, levels = found[1, 2], found[1, 4], found[1, 5]
                known, compressed = nulls == found[1, 6] == 0 and levels >= 0, found[1, 7] != 0
                at, stored, size = at + levels, stored - levels, size - levels
            if not known or checksum >= 0 or min(size, stored, values) < 0:
                raise ValueError
            if at + stored > ends[chunk]:
                raise ValueError
            facts = chunk, kind, at, stored, size, values, encoding, np.int64(compressed)
            for place, fact in enumerate(facts):
                pages[count, place] = fact
            at, count = at + stored, count + 1
    return count


@_helper
def _after_levels(page: Array, length: int) -> Array:
    """The values of a page that has no null: its levels are their size, and one run of ones."""
    header, after = _varint(page, 4)
    sized = page[0] == after - 3 and page[1] == page[2] == page[3] == 0
    if not (sized and header == 2 * length and page[after] == 1):
        raise ValueError
    return page[after + 1 :]


@_helper
def _plain(page: Array, length: int, width: int) -> Array:
    if length * width > len(page):
        raise ValueError
    stored = page[: length * width]
    if width == 4:
        return stored.view(np.float32).astype(np.float64)
    return stored.view(np.float64).copy()


@_helper
def _indexed(
    page: Array, row: int, end: int, dictionary: Array, rows: Array, values: Array, count: int
) -> int:
    """Runs of one index, and groups of eight packed ones. A run of zeros costs nothing."""
    width, at = np.int64(page[0]), 1
    if width > 32:
        raise ValueError
    while row < end:
        header, at = _varint(page, at)
        length, packed = header >> 1, header & 1
        if not 0 < length < 2**31:
            raise ValueError
        stop = min(row + (length * 8 if packed else length), end)  # the last run may be padded
        bits = held = 0
        if packed:
            while row < stop:
                while held < width:
                    bits, held, at = bits | np.int64(page[at]) << held, held + 8, at + 1
                rows[count] = row
                values[count] = value = dictionary[bits & (1 << width) - 1]
                count += value != 0  # without a branch, which would often be guessed wrong
                bits, held, row = bits >> width, held - width, row + 1
        else:
            while held < width:
                bits, held, at = bits | np.int64(page[at]) << held, held + 8, at + 1
            value = dictionary[bits]
            while value != 0 and row < stop:
                rows[count], values[count] = row, value
                count, row = count + 1, row + 1
            row = stop
    return count


@_kernel
def decode_pages(
    data: Array, pages: Array, types: Array, total: int, rows: Array, values: Array, ends: Array
) -> None:
    """Find the non-zero `values` of chunks of `total` rows, their `rows`, and each chunk's end.

    `data` is the unpacked pages, back to back. A chunk's type is the bytes of its floats, and
    whether it may have nulls.
    """
    at = count = number = 0
    for chunk in range(len(ends)):
        width, nullable, dictionary, row = types[chunk, 0], types[chunk, 1], values[:0], 0
        while number < len(pages) and pages[number, CHUNK] == chunk:
            facts = pages[number]
            kind, length, encoding = facts[KIND], facts[COUNT], facts[ENCODING]
            page, at, number = data[at : at + facts[SIZE]], at + facts[SIZE], number + 1
            if kind == _DICTIONARY:
                if row or len(dictionary) or encoding not in (_PLAIN, _PLAIN_DICTIONARY):
                    raise ValueError
                dictionary = _plain(page, length, width)
                continue
            if kind == _DATA and nullable:
                page = _after_levels(page, length)
            if row + length > total:
                raise ValueError
            if encoding in (_RLE_DICTIONARY, _PLAIN_DICTIONARY):
                count = _indexed(page, row, row + length, dictionary, rows, values, count)
            elif encoding == _PLAIN:
                for place, value in enumerate(_plain(page, length, width)):
                    rows[count], values[count] = row + place, value
                    count += value != 0
            else:
                raise ValueError
            row += length
        if row != total:
            raise ValueError
        ends[chunk] = count


@_kernel
def place_by_row(
    rows: Array, values: Array, ends: Array, first: int, free: Array, to: Array, cells: Array
) -> None:
    """Put the values of the columns from `first` on in their rows' next `free` places."""
    at = 0
    for column in range(len(ends)):
        while at < ends[column]:
            place = free[rows[at]]
            to[place], cells[place], free[rows[at]] = values[at], first + column, place + 1
            at += 1
