"""A tree's pieces and the sizes of its rows, from what its headers say of the baskets.

A basket is the run of one branch's rows that uproot decodes as a whole. For an RNTuple, that is a
field's part of a cluster.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT, Field
from daskshard.sources.base import TEXT_OVERHEAD, Extent, most_piece_rows

_SIZE_RUNS = 128
_OFFSET_BYTES = 8
# A cut through baskets has them decoded twice. So such a piece is some times as large as the
# baskets at a cut, but at most some times the size that was asked for.
_TIMES_BASKETS, _TIMES_ASKED = 4, 8


class Baskets(NamedTuple):
    """One field's baskets.

    Attributes
    ----------
    edges
        The first row of each, and then the number of rows.
    values, characters
        The numbers or texts in each, and the bytes of those texts.
    """

    field: Field
    edges: Array
    values: Array
    characters: Array

    @classmethod
    def of_fixed_size(cls, field: Field, edges: Array) -> Baskets:
        rows = np.diff(edges)
        return cls(field, edges, rows * math.prod(field.item_shape), np.zeros_like(rows))

    @property
    def nbytes(self) -> Array:
        """The size of each one's values, as `row_bytes` counts it."""
        each = 2 if self.field.dtype == TEXT else self.field.numpy_dtype.itemsize
        return self.values * each + self.characters

    @property
    def memory(self) -> Array:
        texts = self.values * TEXT_OVERHEAD if self.field.dtype == TEXT else 0
        offsets = np.diff(self.edges) * _OFFSET_BYTES if self.field.ragged else 0
        return self.nbytes + texts + offsets

    @property
    def extent(self) -> Extent:
        values = float(self.values.sum())
        length = values / int(self.edges[-1]) / max(1, math.prod(self.field.item_shape))
        return Extent(length=length, text=float(self.characters.sum()) / max(1, values))


class Cut(NamedTuple):
    """A piece's rows and memory, and whether it decodes far more of its baskets than it keeps."""

    start: int
    stop: int
    nbytes: int
    is_wasteful: bool = False


class Sizes:
    """The baskets of all wanted fields. Rows within a basket are taken to be of one size."""

    def __init__(self, fields: Sequence[Baskets], rows: int) -> None:
        self._fields, self._rows = fields, rows
        everywhere = [np.array([0, rows]), *(np.unique(field.edges) for field in fields)]
        self._edges, counts = np.unique(np.concatenate(everywhere), return_counts=True)
        self._clusters = np.union1d([0, rows], self._edges[counts >= len(fields)])

    def _summed(self, amounts: Iterable[Array]) -> Array:
        """Return, between each two edges, the sum of the amounts of the baskets that lie there."""
        steps = np.zeros(len(self._edges))
        for field, own in zip(self._fields, amounts, strict=True):
            places = np.searchsorted(self._edges, field.edges)
            np.add.at(steps, places, np.diff(own, prepend=0, append=0))
        return np.cumsum(steps)[:-1].clip(0)

    def _before_edges(self, sizes: Iterable[Array]) -> Array:
        """Return the size of the rows before each edge, given those of each field's baskets."""
        pairs = zip(self._fields, sizes, strict=True)
        row_sizes = self._summed(own / np.diff(field.edges).clip(1) for field, own in pairs)
        return np.append(0, np.cumsum(row_sizes * np.diff(self._edges)))

    def row_sizes(self) -> list[tuple[int, int]]:
        """Return the rows and bytes of short runs, or none if all rows have one size."""
        if all(baskets.field.fixed_size for baskets in self._fields):
            return []
        ends = np.unique(np.linspace(0, self._rows, _SIZE_RUNS + 1).astype(np.int64))
        before = self._before_edges(field.nbytes for field in self._fields)
        sizes = np.rint(np.interp(ends, self._edges, before)).astype(np.int64)
        return list(zip(np.diff(ends).tolist(), np.diff(sizes).tolist(), strict=True))

    def cuts(self, limit: int) -> list[Cut]:
        """Return whole clusters up to `limit` bytes, and parts of a cluster that is larger."""
        edges, most_rows = self._edges, most_piece_rows(limit)
        memories = [field.memory for field in self._fields]
        before, at_a_cut = self._before_edges(memories), self._summed(memories)
        largest = max((int(own.max()) for own in memories), default=0)
        cuts: list[Cut] = []
        for first, last in pairwise(np.searchsorted(edges, self._clusters).tolist()):
            start, stop = int(edges[first]), int(edges[last])
            size, baskets = round(before[last] - before[first]), at_a_cut[first:last].mean()
            if cuts and cuts[-1].nbytes + size <= limit and stop - cuts[-1].start <= most_rows:
                cuts[-1] = cuts[-1]._replace(stop=stop, nbytes=cuts[-1].nbytes + size)
                continue
            part = min(max(limit, _TIMES_BASKETS * baskets), _TIMES_ASKED * limit)
            parts = min(math.ceil(size / part), stop - start)
            shares = np.linspace(before[first], before[last], parts + 1)[1:-1]
            inner = np.interp(shares, before[first : last + 1], edges[first : last + 1])
            ends = _within_rows([start, *np.rint(inner).astype(int).tolist(), stop], 2 * most_rows)
            sizes = np.diff(np.interp(ends, edges, before))
            # One basket at a time is held whole, beside the rows that are kept.
            held = min(largest, baskets) if len(ends) > 2 else 0
            cuts += [
                Cut(*rows, round(max(own, held)), bool(baskets > 3 * own and len(ends) > 2))
                for rows, own in zip(pairwise(ends), sizes.tolist(), strict=True)
            ]
        return cuts


def _within_rows(ends: Sequence[int], most: int) -> list[int]:
    """Return these ends once each, and more between any that are over `most` rows apart."""
    starts = (
        start + (stop - start) * part // parts
        for start, stop in pairwise(ends)
        for parts in [math.ceil((stop - start) / most)]
        for part in range(parts)
    )
    return [*starts, ends[-1]]
