"""Changes to batches as they are loaded, for `load(..., transforms=[...])`.

A transform is a callable ``(batch, rng) -> batch``. These ones change one field, and leave a
ragged field's padding alone. Their `lengths` names the field that holds the rows' lengths, where
that is neither known to the loader nor ``<field>_length``.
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
