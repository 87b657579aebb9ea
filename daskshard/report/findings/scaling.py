"""Findings of the scaling: channels that it left too narrow or too wide, and fits on padding."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from daskshard.display.captions import number
from daskshard.display.markup import percent
from daskshard.report.channels import FieldChannels, Spread
from daskshard.report.contents import Contents
from daskshard.report.findings.finding import Finding, Remark, gathered
from daskshard.report.history import Channel, Fit
from daskshard.steps import Log10, ScaleByPercentile, ScaleMinMax, Standardize
from daskshard.steps.places import PlacewiseStep

# How many times its standard deviation may be off the 1 that a step aims at. The other scalings
# go by extremes or percentiles, which leave a channel with long tails narrow.
_STANDARDIZED, _OTHERWISE_SCALED = 5, 100
_OFF_CENTRE = 2  # standard deviations, for a standardized channel
_FOR_A_GUESS = 4  # places that may be no channels may be so many times further off
_CROWDED = 0.1  # the width of nine tenths of a standardized channel; a Gaussian's is 3.3
_UNSCALED = 10  # the size of a channel that was left out, beside scaled ones
_NEARLY_RIGHT = 0.2
_LEAST_VALUES = 20
_LEAST_PADDING = 0.02


def scaling_findings(contents: Contents) -> Iterator[Finding]:
    padded = [remark for own in contents.channels.values() for remark in _padded(contents, own)]
    yield from gathered(
        "Padding in the statistics",
        padded,
        "Give the step a `mask` of the real places, which `pad` can write, or scale the lists "
        "before they are padded.",
    )
    yield from gathered(
        "Zeros among logarithms",
        _zeros_among_logarithms(contents),
        "`log10` keeps 0 as 0, so a 0 now looks like a 1, which is larger than most values. Bring "
        "the field to a unit in which its values are above 1, and use `log_compress`.",
    )
    explained = {remark.field for remark in padded}
    others = (own for name, own in contents.channels.items() if name not in explained)
    yield from gathered(
        "Badly scaled",
        (remark for own in others for remark in _badly_scaled(own)),
        "Scale each channel by its own statistics, with `per_channel: true` for the last axis or "
        "`axis` for another. Compress long tails before that, and fill missing values after it. "
        "Far outliers may come from a file in another unit.",
    )


def _zeros_among_logarithms(contents: Contents) -> Iterator[Remark]:
    """Remark on inputs like rain in metres, whose zeros `Log10` puts above the other values."""
    read = contents.dataset.splits[contents.training].before
    changed: set[str] = set()
    for step in contents.steps:
        if isinstance(step, Log10) and step.field in read.keys() - changed:
            found = read[step.field]
            others = [value for value in found.quantiles if value]
            if (found.zeros or found.minimum == 0) and others and np.median(others) < 1:
                yield Remark(step.field, f"{step.field} has zeros, and is mostly below 1 otherwise")
        changed.update(read if step.writes is None else step.writes)


def _padded(contents: Contents, field: FieldChannels) -> Iterator[Remark]:
    if not field.field.shape:
        return
    fits = {fit.number: fit for channel in field.channels for fit in channel.fits}
    if not fits or (share := field.padded_share) < _LEAST_PADDING:
        return
    for fit in fits.values():
        # Padding that was NaN at the time is in no count.
        if _counted_share(contents, field, fit) > 1 - share / 2:
            words = f"{percent(share)} of {field.name} is padding"
            if field.padding and np.ptp(item := field.padding.item) <= field.padding.tolerance:
                words += f" (rows end in runs of {number(round(float(item.flat[0]), 3))})"
            step = f"{fit.step.type} of {fit.step.field}"
            yield Remark(field.name, f"{words}, and {step} took that for real values")


def _counted_share(contents: Contents, field: FieldChannels, fit: Fit) -> float:
    """Return the share of a field's places that a fit counted; 0 if padding can't harm it."""
    manifest = contents.dataset.manifest
    measured = [own for own in manifest.statistics if own.get("step") == fit.number]
    if not measured or not isinstance(fit.step, PlacewiseStep | ScaleByPercentile):
        return 0.0
    rows = sum(manifest.as_fitted.get(name, contents.splits[name]).rows for name in contents.fitted)
    places = rows * (fit.row_size or math.prod(field.field.item_shape))
    return float(np.sum(measured[0].get("count", places))) / places


def _badly_scaled(field: FieldChannels) -> Iterator[Remark]:
    scaled = any(channel.scaling for channel in field.channels)
    if not (scaled or field.history.stacked):
        return
    judged = [
        (channel, spread)
        for channel, spread in zip(field.channels, field.spreads, strict=True)
        if spread and spread.count >= _LEAST_VALUES and spread.std > 0
        # A sparse image's pixels are nearly always 0, each to another degree.
        if not (channel.guessed and _is_mostly_one_value(spread))
    ]
    narrowest = min((_width(spread) for _, spread in judged), default=0.0)
    for channel, spread in judged:
        if channel.scaling:
            words = _scaled_fault(channel, spread) or _wrong_axis(field, channel, spread)
        elif scaled and (_width(spread) < 1 / _OTHERWISE_SCALED or _size(spread) > _UNSCALED):
            words = f"{_moments(spread)}, since no step scales it"
        elif not scaled and spread.std > _OTHERWISE_SCALED * narrowest:
            other = number(narrowest, digits=2)
            words = f"{_moments(spread)}, against {other} for another channel. No step scales them"
        else:
            words = None
        if words:
            yield Remark(field.name, f"{field.title(channel)} {words}", channel.name)


def _scaled_fault(channel: Channel, spread: Spread) -> str | None:
    assert channel.scaling is not None
    standardized = isinstance(channel.scaling, Standardize)
    leniency = _FOR_A_GUESS if channel.guessed else 1
    limit = (_STANDARDIZED if standardized else _OTHERWISE_SCALED) * leniency
    off_centre = abs(spread.mean) > max(0.5, _OFF_CENTRE * leniency * spread.std)
    width = spread.std if standardized else _width(spread)
    if not 1 / limit < width < limit or (standardized and off_centre):
        words = f"{_moments(spread)} after {channel.scaling.type}"
        for filler in channel.fillers:
            if filler.as_read and not filler.is_padding:
                words += f", which counted the {number(filler.value)} that fill_missing put in"
        return words
    span = spread.maximum - spread.minimum
    if isinstance(channel.scaling, ScaleMinMax) and span < 1 / (_STANDARDIZED * leniency):
        ends = " to ".join(number(end, digits=3) for end in (spread.minimum, spread.maximum))
        return f"runs only from {ends} after {channel.scaling.type}"
    low, *_, high = spread.middle
    if standardized and high - low < _CROWDED / leniency and not _is_mostly_one_value(spread):
        farthest = max(spread.minimum, spread.maximum, key=abs)
        return (
            f"has 90% of its values from {number(low, digits=3)} to {number(high, digits=3)}, "
            f"since outliers as far as {number(farthest, digits=3)} set its scale"
        )
    return None


def _wrong_axis(field: FieldChannels, channel: Channel, spread: Spread) -> str | None:
    """Say if `per_channel` left a channel off its scale, since channels lie along another axis."""
    places = field.history.places
    lie_elsewhere = places.ndim > 1 and places.shape[-1] == 1
    step = channel.scaling
    if not (lie_elsewhere and isinstance(step, Standardize) and step.per_channel):
        return None
    if abs(spread.mean) < _NEARLY_RIGHT and abs(spread.std - 1) < _NEARLY_RIGHT:
        return None
    return f"{_moments(spread)}, since `per_channel` goes by the last axis, which isn't its own"


def _is_mostly_one_value(spread: Spread) -> bool:
    return spread.middle[1] == spread.middle[3]


def _width(spread: Spread) -> float:
    """Return how widely a channel varies. Of rare flags or rain, only the range tells that."""
    return spread.maximum - spread.minimum if _is_mostly_one_value(spread) else spread.std


def _size(spread: Spread) -> float:
    return math.hypot(spread.mean, spread.std)


def _moments(spread: Spread) -> str:
    mean, std = number(spread.mean, digits=3), number(spread.std, digits=2)
    return f"has mean {mean} and standard deviation {std}"
