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
    """Tell whether a field gets pictures. Text and short lists read better in a table."""
    return field.dtype != TEXT and (field.ragged or math.prod(field.item_shape) > _MOST_LISTED)


def picture(row: Array, field: Field) -> tuple[Any, str]:
    """Return a plot of a row, or None, and a caption that says what was done to draw it."""
    if not row.size:
        return None, "empty"
    # A ragged axis stays, so that all rows of a field are drawn alike.
    axes = [axis for axis, length in enumerate(field.shape) if length != 1]
    row = row.reshape([row.shape[axis] for axis in axes])
    caption = []
    with np.errstate(all="ignore"):  # a mean may overflow, or be of no finite value
        if row.dtype.kind == "c" and row.ndim == 1:
            row = np.stack([row.real, row.imag], 1)
            caption.append("real and imaginary parts")
        elif row.dtype.kind == "c":
            row = np.abs(row)
            caption.append("magnitude")
        row = row.astype(np.float32)
        if not np.isfinite(row).any():
            return None, "no value that can be drawn"
        if row.ndim > 2:
            first = _plane(row.shape)
            others = [axis for axis in range(row.ndim) if axis not in (first, first + 1)]
            row = _mean(row, tuple(others))
            caption.append(f"mean over axis {' and '.join(str(axes[axis] + 1) for axis in others)}")
        plot, cut = _plot(row.reshape(len(row), -1), field.ragged)
    if cut:
        caption.append(cut)
    return plot, ", ".join(caption)


def _plot(values: Array, ragged: bool) -> tuple[Any, str | None]:
    """Draw two axes as traces if one is short, or else as an image. Say if they had to shrink."""
    if not ragged and len(values) <= _MOST_CHANNELS and len(values) < values.shape[1]:
        values = values.T
    length, channels = values.shape
    if channels <= _MOST_CHANNELS and (ragged or length > _MOST_CHANNELS):
        cut = f"first {MOST_POINTS:,} of {length:,}" if length > MOST_POINTS else None
        return plots.traces(_finite(values[:MOST_POINTS])), cut
    cut = "scaled down" if max(values.shape) > MOST_PIXELS else None
    if ragged:
        return plots.image(_shrunk(values.T), None), cut
    return plots.image(_shrunk(values), channels / length), cut


def _plane(shape: tuple[int, ...]) -> int:
    """Return the first of the two neighbouring axes most like an image's: square, else largest."""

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
    """Return the means of blocks, which keep a lone pixel that a stride would miss."""
    steps = [math.ceil(length / MOST_PIXELS) for length in image.shape]
    padding = [(0, -length % step) for length, step in zip(image.shape, steps, strict=True)]
    padded = np.pad(image, padding, constant_values=np.nan)
    return _finite(_mean(padded.reshape(len(padded) // steps[0], steps[0], -1, steps[1]), (1, 3)))
