"""The shapes and dtypes that all of a loader's batches have, which tf.data needs beforehand.

A transform may be any function, so its results have to be seen: a few batches are made as
samples. Their lengths can agree by chance, so an axis also counts as varying where it is known
to, or where it seems to follow one that is.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskshard.core.schema import Field
from daskshard.loading.adapters.base import BatchSource

_SAMPLES = 3

_Lengths: TypeAlias = "tuple[int, ...]"
"""The length of one axis in each of the samples."""


class ArraySpec(NamedTuple):
    """A field's shape in a batch, with None for a length that varies, and its dtype."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


def batch_specs(
    loader: BatchSource, rows: int | None, varying: Collection[tuple[str, int]] | None
) -> dict[str, ArraySpec]:
    """Describe each field after the loader's transforms. `rows` is None if batches differ.

    `varying` has the fields' axes that are known to vary then; it is None without transforms.
    """
    stored = loader.fields
    if varying is None:
        return {
            name: ArraySpec((rows, *field.shape), field.numpy_dtype)
            for name, field in stored.items()
        }

    axes_by_name, dtypes = _sample(loader)
    time_axes = {
        axes_by_name[name][axis] for name, axis in varying if axis < len(axes_by_name.get(name, ()))
    }

    def varies(name: str, axis: int) -> bool:
        axes = axes_by_name[name]
        if len(set(axes[axis])) > 1:
            return True
        if axis == 0:
            return rows is None
        if name in stored and _is_as_stored(stored[name], axes, axis):
            return (name, axis) in varying
        return axes[axis] in time_axes

    specs = {}
    for name, axes in axes_by_name.items():
        shape = (None if varies(name, axis) else lengths[0] for axis, lengths in enumerate(axes))
        specs[name] = ArraySpec(tuple(shape), dtypes[name])
    return specs


def _sample(loader: BatchSource) -> tuple[dict[str, list[_Lengths]], dict[str, np.dtype[Any]]]:
    """Return each field's axes and dtype, from the first, middle and last batch.

    Each is of another epoch, so that even a loader with one batch shows what is random.
    """
    samples = []
    for epoch in range(_SAMPLES):
        batch = loader.batch((len(loader) - 1) * epoch // (_SAMPLES - 1), epoch)
        samples.append({name: np.shape(values) for name, values in batch.items()})
    axes = {name: list(zip(*(shapes[name] for shapes in samples), strict=True)) for name in batch}
    return axes, {name: np.asarray(values).dtype for name, values in batch.items()}


def _is_as_stored(field: Field, axes: list[_Lengths], axis: int) -> bool:
    """Tell whether the transforms left a field its number of axes, and this axis its length."""
    row_axes = axes[1:]
    return len(row_axes) == len(field.shape) and row_axes[axis - 1][0] == field.shape[axis - 1]
