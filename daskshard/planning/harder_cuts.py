"""Filters that drop far more of new rows than of a dataset's own, as a wrong unit makes them."""

from __future__ import annotations

from collections.abc import Collection

from daskshard.core.causes import cause_in_words
from daskshard.format.manifest import Manifest
from daskshard.planning.distances import is_larger_share

_TIMES, _POINTS = 4, 0.2  # by which the odds of being dropped, and the share, must have grown


def warn_of_harder_cuts(
    model: Manifest, where: str, new: Manifest, filters: Collection[str]
) -> list[str]:
    """Warn of each of these causes under which far more rows are dropped than in the model."""
    warnings = []
    for cause in (cause for cause in filters if cause in model.cut_flow and cause in new.dropped):
        old, dropped = model.dropped.get(cause, 0), new.dropped[cause]
        old_left, left = model.cut_flow[cause], new.cut_flow[cause]
        old_share, share = old / max(old + old_left, 1), dropped / (dropped + left)
        is_far = share > old_share + _POINTS and dropped * old_left > _TIMES * old * left
        if is_far and is_larger_share(old, old + old_left, dropped, dropped + left):
            warnings.append(
                f"{share:.0%} of the new rows {cause_in_words(cause, new.origin.job)}, against "
                f"{old_share:.0%} in {where}. Their values may have drifted far: check the new "
                "files' units and fill values."
            )
    return warnings
