"""The numbers that all kernels read from bytes.

A kernel raises at damage, and at anything else that isn't as expected. The layouts are those of
parquet.thrift and Encodings.md.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.sources.parquet.sparse_pages.kernels import helper
from daskshard.sources.parquet.sparse_pages.unchecked import load_word

SLACK = 16
"""The spare bytes that must follow pages in memory, since kernels take several at a time."""


@helper
def read_byte(data: Array, at: int) -> int:
    """Return a byte as a signed number: Numba mixes signed and unsigned ones as floats."""
    wide: Any = np.int64(data[at])
    return wide


@helper
def read_word(data: Array, at: int) -> int:
    """Return eight bytes as one number, the first of them lowest."""
    if at < 0 or at > len(data) - 8:
        raise IndexError
    return load_word(data, at)


@helper
def read_varint(data: Array, at: int) -> tuple[int, int]:
    """Return a number of up to 56 bits, and the place after it."""
    value = shift = 0
    while shift < 56:
        byte = read_byte(data, at)
        value, at, shift = value | (byte & 0x7F) << shift, at + 1, shift + 7
        if byte < 0x80:
            return value, at
    raise ValueError


@helper
def after_ones(data: Array, at: int, length: int) -> int:
    """Return the end of the levels of a page with no null, which are one run of ones."""
    header, at = read_varint(data, at)
    if header != 2 * length or read_byte(data, at) != 1:
        raise ValueError
    return at + 1
