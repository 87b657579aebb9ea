"""One row of a field as an image or as traces, of a bounded size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT, Field
from daskshard.display import plots

MOST_POINTS = 1024
MOST_PIXELS = 128
_MOST_CHANNELS = 4
_MOST_LISTED = 8


def is_drawn(field: Field) -> bool:
    """Text and short lists of numbers read better in a table."""
    return field.dtype != TEXT and (field.ragged or math.prod(field.item_shape) > _MOST_LISTED)


def picture(row: Array, field: Field) -> tuple[Any, str]:
    """A plot, and what was done to the row to draw it."""
    if not row.size:
        return None, "empty"
    # A ragged axis stays, so that all rows of a field are drawn alike.
    axes = [axis for axis, length in enumerate(field.shape) if length != 1]
    row, notes = row.reshape([row.shape[axis] for axis in axes]), []
    with np.errstate(all="ignore"):  # a mean may overflow, or be of no finite value
        if row.dtype.kind == "c":
            notes = ["real and imaginary parts" if row.ndim == 1 else "magnitude"]
            row = np.stack([row.real, row.imag], 1) if row.ndim == 1 else np.abs(row)
        row = row.astype(np.float32)
        if not np.isfinite(row).any():
            return None, "no value that can be drawn"
        if row.ndim > 2:
            first = _plane(row.shape)
            others = [axis for axis in range(row.ndim) if axis not in (first, first + 1)]
            row = _mean(row, tuple(others))
            notes.append(f"mean over axis {' and '.join(str(axes[axis]) for axis in others)}")
        row = row.reshape(len(row), -1)
        if not field.ragged and len(row) <= _MOST_CHANNELS and len(row) < row.shape[1]:
            row = row.T
        if row.shape[1] <= _MOST_CHANNELS and (field.ragged or len(row) > _MOST_CHANNELS):
            notes += [f"first {MOST_POINTS:,} of {len(row):,}"] * (len(row) > MOST_POINTS)
            return plots.traces(_finite(row[:MOST_POINTS])), ", ".join(notes)
        notes += ["scaled down"] * (max(row.shape) > MOST_PIXELS)
        aspect = None if field.ragged else row.shape[1] / len(row)
        return plots.image(_shrunk(row.T if field.ragged else row), aspect), ", ".join(notes)


def _plane(shape: tuple[int, ...]) -> int:
    """The first of two neighbouring axes that look most like an image's: square, else largest."""

    def merit(first: int) -> tuple[bool, int]:
        height, width = shape[first : first + 2]
        return height == width > _MOST_CHANNELS, height * width

    return max(reversed(range(len(shape) - 1)), key=merit)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.float32("nan"))


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    finite = np.isfinite(values)
    mean: Array = values.sum(axes, where=finite) / finite.sum(axes, np.float32)
    return mean


def _shrunk(image: Array) -> Array:
    """Means of blocks, which keep a lone pixel that a stride would miss."""
    steps = [math.ceil(length / MOST_PIXELS) for length in image.shape]
    padding = [(0, -length % step) for length, step in zip(image.shape, steps, strict=True)]
    padded = np.pad(image, padding, constant_values=np.nan)
    return _finite(_mean(padded.reshape(len(padded) // steps[0], steps[0], -1, steps[1]), (1, 3)))
