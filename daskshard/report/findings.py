"""What a user should know of a dataset before training on it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from daskshard.core.statistics.profile import SAMPLE, Distribution
from daskshard.core.wording import counted, listing
from daskshard.display.captions import all_values, number
from daskshard.display.markup import percent
from daskshard.format.manifest import Manifest
from daskshard.planning.skipping import error_lines
from daskshard.report.clipping import Clipping, clippings
from daskshard.report.contents import Contents

MUCH_CLIPPING = 0.01
MUCH_DROPPING = 0.1
# Two distributions that are known to a twentieth each can seem this far apart.
_RESOLUTION = 0.1
_CHANCE = 1.95  # Kolmogorov and Smirnov's factor, for one false alarm in a thousand
_QUARTILES = (5, 15)  # their places among a distribution's quantiles

Remarks: TypeAlias = Iterable[tuple[str, str]]  # a field's name, and what was seen in it


@dataclass(frozen=True)
class Finding:
    title: str
    detail: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.title}: {self.detail}"


def findings_of(contents: Contents) -> list[Finding]:
    """Return one finding of each kind that applies, however many fields it is about."""
    manifest = contents.dataset.manifest
    clipped = clippings(manifest, contents.steps)
    much_clipped = [one for one in clipped if one.share is not None and one.share >= MUCH_CLIPPING]
    # Where the number of values is unknown, a row is taken to have at least one.
    perhaps_much = [
        one for one in clipped if one.share is None and one.count >= MUCH_CLIPPING * manifest.rows
    ]
    explained = {one.name for one in much_clipped if one.written}
    by_title: dict[str, Remarks] = {
        "Constant": _constant(contents),
        "NaN or infinite values were written": _not_finite(contents),
        "Much clipping": map(_clipping, much_clipped),
        "Clipping of an unknown share": map(_clipping, perhaps_much),
        "Values piled at an extreme, as if clipped or saturated": _piled(contents, explained),
    }
    for name in list(contents.splits)[1:]:
        by_title[f"Split {name} differs from {contents.training}"] = _differing(contents, name)

    findings = []
    for title, remarks in by_title.items():
        if seen := list(remarks):
            detail = listing(f"{name} ({remark})" for name, remark in seen) + "."
            findings.append(Finding(title, detail, tuple(name for name, _ in seen)))
    return findings + list(_of_the_build(manifest))


def _of_the_build(manifest: Manifest) -> Iterator[Finding]:
    if skipped := manifest.skipped_files:
        title = f"{counted(len(skipped), 'bad file')} skipped"
        yield Finding(title, " ".join(error_lines(skipped)))
    dropped = sum(manifest.dropped.values())
    if manifest.rows_read > 0 and dropped >= MUCH_DROPPING * manifest.rows_read:
        cause = max(manifest.dropped, key=manifest.dropped.__getitem__)
        share = percent(dropped / manifest.rows_read)
        yield Finding("Many rows dropped", f"{share} of those read, mostly {cause}.")
    for warning in manifest.warnings:
        yield Finding("The build warned", warning)


def _known_values(found: Distribution) -> set[float]:
    """Return the values that a field is known to have: its extremes, and a sparse one's zero."""
    values = {end for end in (found.minimum, found.maximum) if end is not None}
    if found.zeros:
        values.add(0.0)
    return values


def _constant(contents: Contents) -> Remarks:
    for name, found in contents.splits[contents.training].after.items():
        values = _known_values(found)
        if len(values) != 1 or all_values(found) < 2:
            continue
        (value,) = values
        if abs(value) >= 2**53:  # there, different integers may be one float
            continue
        if all(_known_values(other) <= values for other in contents.as_written(name)):
            yield name, f"always {number(value)}"
        else:
            yield name, f"always {number(value)} in {contents.training}"


def _not_finite(contents: Contents) -> Remarks:
    for name in contents.dataset.format.fields:
        written = contents.as_written(name)
        if missing := sum(found.missing for found in written):
            yield name, percent(missing / sum(map(all_values, written)))


def _clipping(clipped: Clipping) -> tuple[str, str]:
    values = counted(clipped.count, "value")
    words = [values if clipped.exact else f"up to {values}"]
    if clipped.share is not None:
        share = percent(clipped.share)
        words.append(f"about {share} of the real ones" if clipped.estimated else share)
    if clipped.stacked_into is not None:
        words.append(f"then stacked into {clipped.stacked_into}")
    elif not clipped.written:
        words.append("then dropped")
    return clipped.name, ", ".join(words)


def _piled(contents: Contents, explained: set[str]) -> Remarks:
    for name, found in contents.splits[contents.training].after.items():
        if name not in explained and (ends := _piled_ends(found)):
            yield name, f"at {' and '.join(map(number, ends))}"


def _piled_ends(found: Distribution) -> list[float]:
    """Return the ends but 0 that hold a twentieth of the values, where the rest vary smoothly."""
    inner = [value for value in found.quantiles if value not in (found.minimum, found.maximum)]
    smooth = len(set(inner)) == len(inner) and len(inner) >= 5
    if not smooth or found.count < 100:
        return []
    ends = ((found.minimum, found.histogram), (found.maximum, found.histogram[::-1]))
    return [
        end
        for end, bins in ends
        if end and found.quantiles.count(end) > 1 and bins[0] > 2 * max(bins[1:5], default=0)
    ]


def _differing(contents: Contents, split_name: str) -> Remarks:
    training, split = contents.splits[contents.training], contents.splits[split_name]
    # The values of one row may move together, so only rows count as independent.
    usual_rows, rows = min(training.rows, SAMPLE), min(split.rows, SAMPLE)
    row_id = contents.dataset.manifest.origin.job.get("row_id")  # differs by design
    for name, usual in training.after.items():
        found = split.after.get(name)
        if (
            found is None
            or name in (*contents.split_by, row_id)
            or not (all_values(usual) and all_values(found))
        ):
            continue
        noise = _noise(min(usual_rows, usual.count), min(rows, found.count))
        if usual.quantiles and found.quantiles and _largest_gap(usual, found) > noise:
            yield name, _contrast(usual, found, contents.dataset.format.fields[name].unit)
        elif remark := _differing_share(usual, found, _noise(usual_rows, rows)):
            yield name, remark


def _differing_share(usual: Distribution, found: Distribution, noise: float) -> str | None:
    """Say how the shares of NaN, or else of zeros, differ by more than `noise`, if they do."""
    counts = {"not finite": (usual.missing, found.missing), "zeros": (usual.zeros, found.zeros)}
    for what, (usual_count, count) in counts.items():
        usual_share, share = usual_count / all_values(usual), count / all_values(found)
        if abs(share - usual_share) > noise:
            return f"{percent(share)} {what}, against {percent(usual_share)}"
    return None


def _noise(count: int, other: int) -> float:
    """Return how far apart chance may put the distributions of two samples of these sizes."""
    if not (count and other):
        return math.inf
    return _RESOLUTION + _CHANCE * math.sqrt(1 / count + 1 / other)


def _largest_gap(one: Distribution, other: Distribution) -> float:
    """Return the largest gap between the cumulative distributions that the quantiles give."""
    places = one.quantiles + other.quantiles
    first, second = (
        np.searchsorted(own.quantiles, places, "right") / len(own.quantiles) for own in (one, other)
    )
    return float(np.abs(first - second).max())


def _contrast(usual: Distribution, found: Distribution, unit: str | None) -> str:
    def middle_half(own: Distribution) -> str:
        return " to ".join(number(own.quantiles[place], unit) for place in _QUARTILES)

    if middle_half(usual) == middle_half(found):
        return "the same values, in other shares"
    return f"middle half {middle_half(found)}, against {middle_half(usual)}"
