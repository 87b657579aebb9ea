"""A 64-bit hash of each row, by which identical rows are found without keeping the rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from daskshard.core.batch import Array, Ragged, values_of
from daskshard.core.permutation import mixed

_ODD = np.uint64(0x9E3779B97F4A7C15)
_WORDS_AT_ONCE = 2**15  # so that the rounds of the hash stay in the cache


def fingerprints_of(columns: Sequence[Array | Ragged]) -> Array:
    """Return a hash of each row of some columns. Those of text last only as long as the process."""
    found = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        own = hashes_of(values_of(column))
        if isinstance(column, Ragged):
            places = np.arange(len(own)) - np.repeat(column.offsets[:-1], column.lengths)
            own = mixed(own + places.astype(np.uint64) * _ODD)
            sums = np.concatenate([np.zeros(1, np.uint64), own.cumsum()])
            own = np.diff(sums[column.offsets])
        found = mixed(found + own + _ODD)
    return found


def hashes_of(values: Array) -> Array:
    """Return a hash of each item along the first axis."""
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    if flat.dtype == object:
        flat = np.fromiter(map(hash, flat.flat), np.int64, flat.size).reshape(flat.shape)
    raw = np.ascontiguousarray(flat).view(np.uint8)
    if rest := -raw.shape[1] % 8:
        raw = np.pad(raw, ((0, 0), (0, rest)))
    words = raw.view(np.uint64)
    places = np.arange(1, words.shape[1] + 1, dtype=np.uint64) * _ODD
    found, rows = np.empty(len(words), np.uint64), _WORDS_AT_ONCE // max(len(places), 1) or 1
    for start in range(0, len(words), rows):
        found[start : start + rows] = mixed(words[start : start + rows] + places).sum(1)
    return found


def blank_rows(columns: Sequence[Array | Ragged]) -> Array:
    """Tell which rows hold nothing in any list or image: no item, or one item over and over.

    Two empty images, or two jets without tracks, are alike without being copies.
    """
    lists = [own for own in columns if isinstance(own, Ragged) or own.shape[1:2] > (1,)]
    blank = np.full(len(columns[0]), bool(lists))
    for column in lists:
        if isinstance(column, Ragged):
            blank &= column.lengths == 0
        else:
            first = column[:, :1]
            alike = (column == first) | ((column != column) & (first != first))
            blank &= alike.all(tuple(range(1, column.ndim)))
    return blank
