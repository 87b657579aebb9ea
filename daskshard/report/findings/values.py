"""Findings of each field's values: constant, not finite, clipped or piled up."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.statistics.profile import Distribution
from daskshard.core.wording import counted
from daskshard.display.captions import all_values, number
from daskshard.display.markup import percent
from daskshard.report.clipping import Clipping, clippings
from daskshard.report.contents import Contents
from daskshard.report.findings.finding import Finding, Remark, gathered

MUCH_CLIPPING = 0.01
_USUALLY_CLIPPED = 0.02  # what the default percentiles ask for
_PILED, _TALLER = 0.02, 5  # a pile's least share, and its least height over its neighbours
_LEAST_DISTINCT, _LEAST_VALUES = 20, 100


def value_findings(contents: Contents) -> Iterator[Finding]:
    manifest = contents.dataset.manifest
    clipped = clippings(manifest, contents.steps)
    much_clipped = [
        one
        for one in clipped
        if (one.share or 0) >= MUCH_CLIPPING + (_USUALLY_CLIPPED if one.fitted else 0)
    ]
    # Where the number of values is unknown, a row is taken to have at least one.
    perhaps_much = [
        one for one in clipped if one.share is None and one.count >= MUCH_CLIPPING * manifest.rows
    ]
    yield from gathered(
        "Constant",
        [*_constant(contents), *_constant_channels(contents)],
        "A model can learn nothing from a constant.",
    )
    yield from gathered(
        "NaN or infinite values were written",
        _not_finite(contents),
        "They can make the loss NaN. Fill them with `fill_missing`, or drop their rows with the "
        "filter `finite`.",
    )
    widen = "Widen the bounds if these values matter."
    yield from gathered("Much clipping", map(_clipping, much_clipped), widen)
    yield from gathered("Clipping of an unknown share", map(_clipping, perhaps_much), widen)
    yield from gathered(
        "Values piled at an extreme",
        _piled(contents, explained={one.stacked_into or one.name for one in clipped}),
        "They may be saturated or clipped. If the number stands for a missing value, make it NaN "
        "before any scaling, with a `compute` step such as `where(x == -999, nan, x)`.",
    )


def _known_values(found: Distribution) -> set[float]:
    """Return the values that a field is known to have: its extremes, and a sparse one's zero."""
    values = {end for end in (found.minimum, found.maximum) if end is not None}
    if found.zeros:
        values.add(0.0)
    return values


def _constant(contents: Contents) -> Iterator[Remark]:
    for name, found in contents.splits[contents.training].after.items():
        fitted = (contents.splits[split].after.get(name, found) for split in contents.fitted)
        values = set().union(*map(_known_values, fitted))
        if len(values) != 1 or all_values(found) < 2:
            continue
        (value,) = values
        if abs(value) >= 2**53:  # there, different integers may be one float
            continue
        if all(_known_values(other) <= values for other in contents.as_written(name)):
            yield Remark(name, f"{name} is always {number(value)}")
        else:
            yield Remark(name, f"{name} is always {number(value)} in {contents.all_training}")


def _constant_channels(contents: Contents) -> Iterator[Remark]:
    """Remark on the named channels that have one value in a sample of all training rows."""
    rows = sum(contents.splits[name].rows for name in contents.fitted)
    for name, field in contents.channels.items():
        if (
            len(contents.histories[name].channels) == 1
            or contents.scanned_training.sampled_rows < rows
        ):
            continue
        for channel, spread in zip(field.channels, field.spreads, strict=True):
            if spread and spread.count > 1 and spread.std == 0 and not channel.guessed:
                words = f"is always {number(spread.minimum)} in {contents.all_training}"
                yield Remark(name, f"{field.title(channel)} {words}", channel.name)


def _not_finite(contents: Contents) -> Iterator[Remark]:
    for name in contents.dataset.format.fields:
        written = contents.as_written(name)
        if missing := sum(found.missing for found in written):
            share = percent(missing / sum(map(all_values, written)))
            yield Remark(name, f"{name} has {missing:,} of them ({share})")


def _clipping(clipped: Clipping) -> Remark:
    values = counted(clipped.count, "value")
    words = [values if clipped.exact else f"up to {values}"]
    if clipped.share is not None:
        share = percent(clipped.share)
        words.append(f"about {share} of the real ones" if clipped.estimated else share)
    if clipped.stacked_into is not None:
        words.append(f"then stacked into {clipped.stacked_into}")
    elif not clipped.written:
        words.append("then dropped")
    return Remark(clipped.name, f"{clipped.name} was clipped ({', '.join(words)})")


def _piled(contents: Contents, explained: set[str]) -> Iterator[Remark]:
    for name, field in contents.channels.items():
        if name in explained or name in contents.roles.bookkeeping:
            continue
        piles = [_piles(values) for values in field.values()]
        if not any(piles) or (as_read := field.values_before_scaling()) is None:
            continue
        for channel, own, values in zip(field.channels, piles, as_read, strict=True):
            for place, share in own:
                if not _is_natural_end(value := float(f"{values.flat[place]:.5g}"), values):
                    words = f"{percent(share)} of the values of {field.title(channel)}"
                    yield Remark(name, f"{words} are {number(value)}", channel.name)


def _is_natural_end(value: float, values: Array) -> bool:
    """Tell whether a pile is usual: at 0, like dry days, or at a share's top, like cloud cover."""
    finite = values[np.isfinite(values)]
    return value == 0 or (value in (1, 100) and finite.min() >= 0 and finite.mean() < value)


def _piles(values: Array) -> list[tuple[int, float]]:
    """Return a place and the share of each extreme that is far commoner than the values near it."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < _LEAST_DISTINCT or counts.sum() < _LEAST_VALUES:
        return []
    return [
        (int(np.argmax(values == end)), float(own[0] / counts.sum()))
        for end, own in ((distinct[0], counts), (distinct[-1], counts[::-1]))
        if own[0] >= max(_PILED * counts.sum(), _TALLER * own[1:_LEAST_DISTINCT].max())
    ]
