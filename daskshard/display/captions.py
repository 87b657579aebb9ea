"""Numbers, durations and distributions in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from daskshard.core.dates import holds_dates
from daskshard.core.statistics.profile import Distribution
from daskshard.core.units import counts_dates, value_text
from daskshard.display.markup import percent


def number(value: float, unit: str | None = None, digits: int = 4) -> str:
    """Write a value as a time if its unit is one, in full if it is whole, or else to `digits`.

    Four digits get no comma, since they may be a year.

    Examples
    --------
    >>> number(2018.0), number(20180), number(54321.5), number(0.000123456)
    ('2018', '20,180', '54,322', '0.0001235')
    """
    if unit and holds_dates(unit) and abs(value) < 2**63:
        if not counts_dates(unit):
            return value_text(value, unit).removesuffix(":00").removesuffix(" 00:00")
        time = np.array(int(value)).astype(unit).astype("datetime64[m]")
        return str(time).replace("T", " ").removesuffix(" 00:00")
    if abs(value) < 1e9 and (value == int(value) or abs(value) >= 10**digits - 0.5):
        return f"{round(value):,}" if abs(value) >= 10_000 else str(round(value))
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    """Write a duration in its two largest units, as in ``3 min 20 s``."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def all_values(found: Distribution) -> int:
    """Count a distribution's values, with those that its histogram leaves out."""
    return found.count + found.missing + found.zeros


def spread(found: Distribution, unit: str | None = None) -> str:
    """Return a histogram's caption: its range, and what it leaves out."""
    parts = []
    if found.minimum is not None and found.maximum is not None:
        ends = dict.fromkeys(number(end, unit) for end in (found.minimum, found.maximum))
        parts.append(" to ".join(ends))
    left_out = {"zeros, not drawn": found.zeros, "missing or infinite": found.missing}
    parts += [f"{percent(n / all_values(found))} {what}" for what, n in left_out.items() if n]
    return " · ".join(parts) or "no values"


def effective_sizes(statistics: Iterable[dict[str, Any]]) -> list[str]:
    """Say what the weighted training rows are worth, for each step's statistics that tell it."""
    return [
        f"by {own.get('field')}: an effective sample size of {effective:,.0f}, "
        f"from {rows:,} training rows"
        for own in statistics
        if isinstance(effective := own.get("effective_rows"), (int, float))
        and isinstance(rows := own.get("rows"), int)
    ]
