"""Steps that rearrange the values within a row."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from daskshard.batch import Column, Ragged, Sparse
from daskshard.declarations import declaration, tag
from daskshard.errors import UsageError
from daskshard.schema import field_of
from daskshard.steps.base import Changed, FieldStep


@declaration
class Transpose(FieldStep):
    """Reorder a field's axes, as `numpy.transpose` does a batch's: 0, the rows, stays first."""

    axes: tuple[int, ...]
    type: Literal["transpose"] = tag("transpose")

    def transform(self, column: Column, changed: Changed) -> Column:
        field = field_of(column)
        fixed = (0, 1) if field.ragged else (0,)
        if (
            sorted(self.axes) != list(range(len(field.shape) + 1))
            or self.axes[: len(fixed)] != fixed
        ):
            raise UsageError(
                f"{self.field!r} is {field}, so its transpose must be an order of 0 to "
                f"{len(field.shape)} that starts with {', '.join(map(str, fixed))}, "
                f"not {list(self.axes)}."
            )
        inner = [axis - 1 for axis in self.axes[1:]]
        if isinstance(column, Ragged):
            return Ragged(column.values.transpose(inner), column.offsets)
        if not isinstance(column, Sparse):
            return column.transpose(self.axes)
        shape = tuple(column.shape[axis] for axis in inner)
        places = np.arange(math.prod(shape), dtype=column.cells.dtype).reshape(shape)
        moved = places.transpose(np.argsort(inner)).reshape(-1)
        return Sparse(column.values, moved.take(column.cells), column.offsets, shape)
