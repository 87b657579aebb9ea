"""The stretch of time that a file's rows cover."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.units import NANOSECONDS, counts_dates


@dataclass(frozen=True)
class Span:
    """The first and the last time of a file's rows. `Span.of` makes one.

    Attributes
    ----------
    field
        The name of those times.
    first, last
        In `unit`. NumPy's dates are all counted in nanoseconds, as Python's unbounded integers.
    step
        All its times are a multiple of this apart; 0 if that isn't known, or there is only one.
    track
        Files of one track should hold each time once. None for tables, whose rows may share times.
    place
        Its coordinates by name, which may tell it from another site's or member's file.
    rises
        Whether its rows are known to be in the order of their times.
    """

    file: str
    field: str
    first: int | float
    last: int | float
    unit: str
    step: int = 0
    rounding: float = 0.0
    track: Hashable | None = None
    place: frozenset[tuple[str, Hashable]] = frozenset()
    rises: bool = False

    @classmethod
    def of(
        cls,
        file: object,
        field: str,
        times: Array,
        unit: str,
        *,
        rounding: float = 0.0,
        track: Hashable | None = None,
    ) -> Span:
        """Return the span of some times. Without a `track`, the extremes alone will do."""
        first, last, step = times.min().item(), times.max().item(), 0
        if track is not None and times.dtype.kind == "i":
            step = int(np.gcd.reduce(times - first))
        if counts_dates(unit):
            if np.datetime_data(unit)[0] in "YM":  # these have no fixed length
                first, last = np.array([first, last], unit).astype("M8[D]").view("i8").tolist()
                unit, step = "datetime64[D]", 0
            tick = int(np.ones((), np.int64).view(unit).astype(NANOSECONDS).view(np.int64))
            first, last, step, rounding = first * tick, last * tick, step * tick, rounding * tick
            unit = NANOSECONDS
        rises = track is not None and bool((times[1:] > times[:-1]).all())
        return cls(str(file), field, first, last, unit, step, rounding, track, rises=rises)

    def meets(self, later: Span) -> bool:
        """Tell whether a span that starts no earlier may have a time of this one."""
        rounding = max(self.rounding, later.rounding)
        if later.first > self.last + rounding:
            return False
        # Files of the mornings and files of the evenings run side by side, and share nothing.
        step = math.gcd(self.step, later.step)
        apart = (later.first - self.first) % step if step else 0
        return min(apart, step - apart) <= rounding
