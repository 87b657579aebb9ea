"""Restoring values that a loader gave in another shape than their field's: windows and patches."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import fill
from daskshard.core.schema import Field
from daskshard.errors import UsageError

Restore = Callable[[Array], Array]

_VALUES_AT_ONCE = 2**22


def in_windows(restore: Restore, values: Array) -> Array:
    """Restore each step of each window."""
    windows, length, *shape = values.shape
    rows = restore(values.reshape(windows * length, *shape))
    return rows.reshape(windows, length, *rows.shape[1:])


def is_patch(values: Array, field: Field, cropped_axes: int) -> bool:
    """Tell whether rows are smaller than the field's in just its last axes that were cropped."""
    if field.ragged or not values.size or not 0 < len(field.shape) <= values.ndim:
        return False
    room = np.subtract(field.item_shape, values.shape[-len(field.shape) :])
    return bool(room.any() and room.min() >= 0 and not room[: -cropped_axes or None].any())


def in_patches(restore: Restore, values: Array, name: str, field: Field) -> Array:
    """Restore patches as corners of whole rows, if it makes no difference where they lay."""
    whole, patch = field.item_shape, values.shape[-len(field.shape) :]
    cut = [axis for axis in range(len(whole)) if patch[axis] < whole[axis]]
    for value in (np.nanmin(values), np.nanmax(values)):
        row = restore(np.full((1, *whole), value))[0]
        first = row[tuple(slice(1 if axis in cut else None) for axis in range(len(whole)))]
        if ((row != first) & (row == row)).any():
            raise UsageError(
                f"{name!r} is scaled place by place, and a patch doesn't say where it was cut. "
                "Restore whole rows, from a loader without RandomCrop."
            )
    rows, parts = values.reshape(-1, *patch), []
    padding = [(0, 0), *((0, full - own) for full, own in zip(whole, patch, strict=True))]
    for start, stop in fill(len(rows), max(1, _VALUES_AT_ONCE // math.prod(whole))):
        restored = restore(np.pad(rows[start:stop], padding, "edge"))
        parts.append(restored[(slice(None), *map(slice, patch))].copy())
    return np.concatenate(parts).reshape(values.shape)
