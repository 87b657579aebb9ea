"""Rows drawn in proportion to a field."""

from __future__ import annotations

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.wording import counted, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.columns import is_one_number
from daskshard.loading.dataset import Dataset
from daskshard.loading.orders import DRAWS, Request
from daskshard.loading.scalars import read_scalars
from daskshard.loading.seeding import generator

_LEAVE_OUT = "Build with a filter that leaves those rows out"


def read_weights(dataset: Dataset, split: str, name: str) -> Array:
    """Return a field's value in each row of a split, or raise if rows can't be drawn by it."""
    fields = {feature.name: feature.field for feature in dataset.format.loaded_features()}
    if name not in fields:
        raise UsageError(f"{dataset.folder} has no field {name!r}. {suggestion(name, fields)}")
    if not is_one_number(fields[name]):
        raise UsageError(
            f"Weighted needs one real number a row, but {name!r} is {fields[name]}. "
            "Name another field, or build one with steps.Weight."
        )
    masks = [mask for mask, field in fields.items() if field.mask_of == name]
    columns = read_scalars(dataset, split, [name, *masks])
    weights = columns[name]

    def refuse(bad: Array, cause: str, fix: str) -> None:
        if bad.any():
            raise DaskshardError(
                f"{dataset.folder}: the weight {name!r} is {cause} in "
                f"{counted(int(bad.sum()), 'row')} of split {split}, first in row "
                f"{bad.argmax():,}. {fix}."
            )

    for mask in masks:
        refuse(columns[mask], "missing", f"{_LEAVE_OUT}, or with steps.FillMissing")
    refuse(np.isnan(weights), "NaN", f"{_LEAVE_OUT}, or with steps.FillMissing")
    refuse(np.isinf(weights), "infinite", _LEAVE_OUT)
    refuse(weights < 0, "negative", f"Give it to the loss instead, with weight={name!r}")
    if not weights.any():
        raise DaskshardError(
            f"{dataset.folder}: the weight {name!r} is 0 in every row of split {split}, so none "
            "can be drawn. Name another field, or another split."
        )
    return weights


class WeightedDraws:
    """The order of `Weighted`. Each row owns a stretch of [0, 1) that is as long as its share."""

    left_out = 0

    def __init__(self, weights: Array, batch_count: int, request: Request) -> None:
        self._batch_count, self._request = batch_count, request
        ends = weights.astype(np.float64)
        ends /= ends.max()  # so that the sum can't overflow
        np.cumsum(ends, out=ends)
        ends /= ends[-1]  # exactly 1 from the last row that has weight, so no draw lies beyond
        self._ends = ends

    def __len__(self) -> int:
        return self._batch_count

    def rows(self, index: int, epoch: int) -> Array:
        request = self._request
        draws = generator(request.seed, DRAWS, epoch, index, request.rank).random(
            request.batch_size
        )
        # The first row that ends after the draw, which a row with an empty stretch never is.
        return self._ends.searchsorted(draws, "right")
