"""Changes to batches as they are loaded, for `load(..., transforms=[...])`.

A transform is a callable ``(batch, rng) -> batch``. The transforms here leave a ragged field's
padding at zero. They take the rows' lengths from the loader, or else from ``<field>_length``.
Those that change a single field's values, and `RandomCut`, accept another name as `lengths`.
"""

from __future__ import annotations

from daskshard.transforms._fields import Concatenate
from daskshard.transforms._levels import Digitize, QuantizedBits
from daskshard.transforms._noise import GaussianNoise, RandomGain, RandomOffset, RandomWalk
from daskshard.transforms._parts import RandomCrop, Slice
from daskshard.transforms._series import GaussianSmooth, RandomCut

__all__ = [
    "Concatenate",
    "Digitize",
    "GaussianNoise",
    "GaussianSmooth",
    "QuantizedBits",
    "RandomCrop",
    "RandomCut",
    "RandomGain",
    "RandomOffset",
    "RandomWalk",
    "Slice",
]
