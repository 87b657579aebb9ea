"""Each field of a split as one rectangular array, which is never in memory as a whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Ragged, values_of
from daskshard.core.schema import TEXT
from daskshard.format.layout import Columns, Feature

_CHUNK_BYTES = 2**20
_LEAST_VALUE_BYTES = 8  # a narrow number grows on its way to text


@dataclass(frozen=True)
class WholeArray:
    """A field's array: ragged rows are padded to the longest, and text has the longest's width.

    Attributes
    ----------
    padded
        Whether either was needed.
    ends_in_null
        Whether some text ends in a zero byte, which can't be told from its padding.
    """

    field: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    padded: bool = False
    ends_in_null: bool = False

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def chunks(self, column: Array | Ragged) -> Iterator[Array]:
        """Yield what some rows add to the array, flat and in C order, in chunks of bounded size."""
        most = max(1, _CHUNK_BYTES // max(self.dtype.itemsize, _LEAST_VALUE_BYTES))
        parts = self._padded(column, most) if isinstance(column, Ragged) else [column]
        for part in parts:
            values = part.reshape(-1)
            for start in range(0, len(values), most):
                yield np.ascontiguousarray(values[start : start + most], self.dtype)

    def _padded(self, column: Ragged, most: int) -> Iterator[Array]:
        """Yield a few padded rows at a time, or for long rows, each row and then its padding."""
        if self.row_size > most:
            for start, stop in pairwise(column.offsets.tolist()):
                row = column.values[start:stop]
                yield row
                yield np.broadcast_to(np.zeros((), self.dtype), self.row_size - row.size)
        elif self.row_size:
            step = most // self.row_size
            for start in range(0, len(column), step):
                rows = column[start : start + step]
                padded = np.zeros((len(rows), *self.shape[1:]), self.dtype)
                padded[np.arange(self.shape[1]) < rows.lengths[:, None]] = rows.values
                yield padded


def whole_arrays(
    features: Sequence[Feature], rows: int, read: Callable[[Sequence[Feature]], Iterable[Columns]]
) -> list[WholeArray]:
    """Return each feature's array. Ragged fields and text are measured in a pass of `read`."""
    varying = [feature for feature in features if not feature.field.fixed_size]
    longest, widest, ends_in_null = dict[str, int](), dict[str, int](), set()
    for block in read(varying) if varying else ():
        for name, column in block.items():
            if isinstance(column, Ragged):
                longest[name] = max(longest.get(name, 0), int(column.lengths.max()))
            if (values := values_of(column)).dtype == object:
                texts = values.reshape(-1).tolist()
                widest[name] = max(widest.get(name, 1), max(map(len, texts), default=0))
                if any(text.endswith(b"\0") for text in texts):
                    ends_in_null.add(name)
    return [
        WholeArray(
            field=name,
            dtype=np.dtype(f"S{widest[name]}" if field.dtype == TEXT else field.dtype),
            shape=(rows, *(longest[name] if length is None else length for length in field.shape)),
            padded=not field.fixed_size,
            ends_in_null=name in ends_in_null,
        )
        for name, field, *_ in features
    ]
