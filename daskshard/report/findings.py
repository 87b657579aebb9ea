"""What a user should know of a dataset before training on it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskshard.core.statistics.profile import SAMPLE, Distribution
from daskshard.core.wording import listing
from daskshard.display.captions import all_values, number
from daskshard.display.markup import percent
from daskshard.report.contents import Contents

MUCH_CLIPPING = 0.01
MUCH_DROPPING = 0.1
# Two distributions that are known to a twentieth each can seem this far apart.
_RESOLUTION = 0.1
_CHANCE = 1.95  # Kolmogorov and Smirnov's factor, for one false alarm in a thousand


@dataclass(frozen=True)
class Finding:
    title: str
    detail: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.title}: {self.detail}"


def findings_of(contents: Contents) -> list[Finding]:
    """One finding of a kind, however many fields it is about."""
    training, manifest = contents.splits[contents.training], contents.manifest
    clipped = dict(_clipped(contents))
    by_field = {
        "Constant": dict(_constant(contents)),
        "NaN or infinite values were written": dict(_not_finite(contents)),
        "Much clipping": clipped,
        "Values piled at an extreme, as if clipped or saturated": {
            name: pile
            for name, found in training.after.items()
            if name not in clipped and (pile := _pile(found))
        },
        **{
            f"Split {name} differs from {contents.training}": dict(_differing(contents, name))
            for name in list(contents.splits)[1:]
        },
    }
    findings = [
        Finding(title, listing(f"{n} ({what})" for n, what in fields.items()) + ".", tuple(fields))
        for title, fields in by_field.items()
        if fields
    ]
    if manifest is None:
        return findings
    if (dropped := sum(manifest.dropped.values())) >= MUCH_DROPPING * manifest.rows_read > 0:
        cause = max(manifest.dropped, key=manifest.dropped.__getitem__)
        share = percent(dropped / manifest.rows_read)
        findings.append(Finding("Many rows dropped", f"{share} of those read, mostly {cause}."))
    return findings + [Finding("The build warned", warning) for warning in manifest.warnings]


def _written(contents: Contents, name: str) -> list[Distribution]:
    return [split.after[name] for split in contents.splits.values() if name in split.after]


def _values(found: Distribution) -> set[float | None]:
    return ({found.minimum, found.maximum} - {None}) | ({0.0} if found.zeros else set())


def _constant(contents: Contents) -> Iterator[tuple[str, str]]:
    for name, found in contents.splits[contents.training].after.items():
        values = _values(found)
        # Beyond 2^53, different integers may be one float.
        if len(values) == 1 < all_values(found) and abs(value := values.pop() or 0) < 2**53:
            everywhere = set().union(*map(_values, _written(contents, name))) == {value}
            yield name, f"always {number(value)}" + f" in {contents.training}" * (not everywhere)


def _not_finite(contents: Contents) -> Iterator[tuple[str, str]]:
    for name in contents.dataset.format.fields:
        written = _written(contents, name)
        if missing := sum(found.missing for found in written):
            yield name, percent(missing / sum(map(all_values, written)))


def _clipped(contents: Contents) -> Iterator[tuple[str, str]]:
    for cause, count in contents.manifest.changed.items() if contents.manifest else ():
        if "clipped" not in cause:
            continue
        name = cause.removeprefix("values of ").rpartition(" clipped")[0] or cause
        splits = contents.splits.values()
        spreads = (split.after.get(name) or split.before.get(name) for split in splits)
        # A sparse field's zeros aren't clipped, and would hide how much of the rest is.
        whole = sum(found.count for found in spreads if found)
        if not whole:  # a later step renamed it
            yield name, f"{count:,} values"
        elif count >= MUCH_CLIPPING * whole:
            yield name, f"{count:,} values, {percent(min(count / whole, 1))}"


def _pile(found: Distribution) -> str | None:
    """A twentieth or more of the values at an end other than 0, where the rest vary smoothly."""
    inner = [value for value in found.quantiles if value not in (found.minimum, found.maximum)]
    if len(set(inner)) < max(len(inner), 5) or found.count < 100:
        return None
    ends = ((found.minimum, found.histogram), (found.maximum, found.histogram[::-1]))
    piles = [
        number(end)
        for end, bins in ends
        if end and found.quantiles.count(end) > 1 and bins[0] > 2 * max(bins[1:5], default=0)
    ]
    return f"at {' and '.join(piles)}" if piles else None


def _differing(contents: Contents, name: str) -> Iterator[tuple[str, str]]:
    training, split = contents.splits[contents.training], contents.splits[name]
    for field, one in training.after.items():
        other = split.after.get(field)
        if other is None or not (all_values(one) and all_values(other)):
            continue
        # The values of one row may move together, so only rows count as independent.
        rows = [min(own.rows, SAMPLE) for own in (training, split)]
        for what, counts in (("zeros", "zeros"), ("not finite", "missing")):
            usual, share = (getattr(found, counts) / all_values(found) for found in (one, other))
            if abs(share - usual) > _noise(*rows):
                yield field, f"{percent(share)} {what}, against {percent(usual)}"
        if one.quantiles and other.quantiles:
            gap = _largest_gap(one.quantiles, other.quantiles)
            if gap > _noise(min(rows[0], one.count), min(rows[1], other.count)):
                yield field, _contrast(one, other, contents.dataset.format.fields[field].unit)


def _noise(count: int, other: int) -> float:
    return _RESOLUTION + _CHANCE * math.sqrt(1 / count + 1 / other)


def _largest_gap(one: tuple[float, ...], other: tuple[float, ...]) -> float:
    """Between the cumulative distributions that two lists of quantiles give."""
    below = [np.searchsorted(own, one + other, "right") / len(own) for own in (one, other)]
    return float(np.abs(below[0] - below[1]).max())


def _contrast(one: Distribution, other: Distribution, unit: str | None) -> str:
    usual, found = (
        " to ".join(number(own.quantiles[place], unit) for place in (5, 15)) for own in (one, other)
    )
    if usual == found:
        return "the same values, in other shares"
    return f"middle half {found}, against {usual}"
