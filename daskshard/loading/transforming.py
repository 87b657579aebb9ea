"""Applying a loader's transforms to a batch, each with the randomness that is its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskshard.loading.orders import STEP_TRANSFORMS, TRANSFORMS, Request, generator
from daskshard.loading.prefetch import Arrays
from daskshard.transforms._base import Transform
from daskshard.transforms._calls import Call
from daskshard.transforms._streams import StepGenerator


def transformed(
    batch: Arrays, calls: Sequence[Call], request: Request, epoch: int, index: int, place: int
) -> Arrays:
    """Return a batch after all calls. `place` is where its rows start in a global batch."""
    for position, call in enumerate(calls):
        rng = generator(request.seed, TRANSFORMS, epoch, index, request.rank, position)
        if request.shared_by and isinstance(call.function, Transform):
            key = STEP_TRANSFORMS, epoch, index, position
            rng = StepGenerator(rng, np.random.SeedSequence(request.seed, spawn_key=key), place)
        batch = call(batch, rng)
    return batch
