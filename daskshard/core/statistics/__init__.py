"""Summaries of rows that merge, so that a tree of tasks can describe a whole data set."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.statistics.moments import Moments
from daskshard.core.statistics.profile import Profile
from daskshard.core.statistics.sketch import Estimate, Sketch

__all__ = ["Estimate", "Moments", "Profile", "Sketch", "merge"]


def merge(one: Any, other: Any) -> Any:
    """Merge two summaries: objects with `merge`, counts, or tuples and dicts of summaries."""
    if isinstance(one, dict):
        shared = {key: merge(one[key], other[key]) for key in one.keys() & other.keys()}
        return {**one, **other, **shared}
    if isinstance(one, tuple):
        return tuple(merge(*pair) for pair in zip(one, other, strict=True))
    if isinstance(one, (int, np.ndarray)):
        return one + other
    return one.merge(other)
