"""Findings of drift: channels that are spread otherwise in a held-out split than in training."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, Ragged, values_of
from daskshard.display.captions import number
from daskshard.display.markup import percent
from daskshard.report.channels import FieldChannels
from daskshard.report.contents import Contents
from daskshard.report.findings.finding import Finding, Remark, gathered
from daskshard.report.findings.leaks import keys_in
from daskshard.report.fingerprints import hashes_of
from daskshard.report.roles import job_option
from daskshard.report.scan import Columns, Scanned

_HARMLESS = 0.1  # a gap between two cumulative distributions
# For one false alarm in a thousand: Kolmogorov and Smirnov's factor, and the Gaussian's.
_BY_ROWS, _BY_GROUPS = 1.95, 3.3
# How far beyond the training rows' range, in widths of it: a few of the values, or any one.
_FEW, _FAR, _VERY_FAR = 0.01, 10, 1000
_LEAST_VALUES = 100
_MOST_VALUES = 2**13


@dataclass(frozen=True, eq=False)
class _Values:
    """Some of a channel's values in order, with missing ones last, and the group of each.

    Attributes
    ----------
    rows
        How many rows they come from. A row's values may move together, so only rows count.
    """

    ordered: Array
    groups: Array | None
    rows: int

    @classmethod
    def of(cls, values: Array, groups: Array | None) -> _Values:
        rows, places = np.nonzero(~np.isnan(values))
        if len(rows) > _MOST_VALUES:
            drawn = np.random.default_rng(0).integers(len(rows), size=_MOST_VALUES)
            rows, places = rows[drawn], places[drawn]
        order = values[rows, places].argsort()
        rows, places = rows[order], places[order]
        own_groups = None if groups is None else groups[rows]
        return cls(values[rows, places], own_groups, len(np.unique(rows)))

    def share_up_to(self, values: Array) -> Array:
        return np.asarray(self.ordered.searchsorted(values, "right") / len(self.ordered))

    @property
    def missing(self) -> float:
        return float(np.isinf(self.ordered).mean())

    def percentiles(self, *levels: int) -> list[float]:
        finite = self.ordered[np.isfinite(self.ordered)]
        return [float(finite[(len(finite) - 1) * level // 100]) for level in levels]


def drift_findings(contents: Contents) -> Iterator[Finding]:
    samples = {
        name: _like_training(contents, own) for name, own in contents.scanned_held_out.items()
    }
    if not samples:
        return
    key = _group_key(contents)
    usual_groups = _groups(contents.scanned_training.sample, key)
    groups = {split: _groups(sample, key) for split, sample in samples.items()}
    remarks: dict[str, list[Remark]] = {split: [] for split in samples}
    for name, field in contents.channels.items():
        if name in contents.roles.bookkeeping:
            continue
        usual = [_Values.of(values, usual_groups) for values in field.values()]
        for split, sample in samples.items():
            found = [_Values.of(values, groups[split]) for values in field.values(sample)]
            differing = list(_differing(field, usual, found))
            remarks[split] += differing or _far_out(field, sample)
    advice = (
        "Check that these rows have the same units and calibration, and that the split doesn't "
        "cut off a season or a class by accident."
    )
    split_options = job_option(contents.dataset.manifest, dict, "split")
    if key is None and (split_options.get("by") or split_options.get("by_file")):
        advice += (
            " A few patients or files may also differ so by chance, which the report can only "
            "allow for if their key is a written field."
        )
    for split, seen in remarks.items():
        yield from gathered(f"Drift from {contents.all_training} to {split}", seen, advice)


def _like_training(contents: Contents, held_out: Scanned) -> Columns:
    """Return a held-out sample, with its classes made equal if those of training were."""
    if (name := contents.roles.balanced) is None:
        return held_out.sample
    classes = _numbered(held_out.sample[name])
    counts, rng = np.bincount(classes), np.random.default_rng(0)
    rows = [
        rng.choice(np.flatnonzero(classes == n), counts.min(), False) for n in range(len(counts))
    ]
    kept = np.sort(np.concatenate(rows))
    return {name: column[kept] for name, column in held_out.sample.items()}


def _group_key(contents: Contents) -> str | None:
    """Return a written key whose groups of rows lie in one split each."""
    if contents.roles.split_key:
        return contents.roles.split_key
    for name in contents.roles.keys:
        held_out = hashes_of(keys_in(contents, name, list(contents.scanned_held_out)))
        if not np.isin(held_out, hashes_of(keys_in(contents, name, contents.fitted))).any():
            return name
    return None


def _groups(sample: Columns, key: str | None) -> Array | None:
    return None if key is None else _numbered(sample[key])


def _numbered(column: Array | Ragged) -> Array:
    """Number a column's different values from 0."""
    return np.unique(hashes_of(values_of(column)), return_inverse=True)[1]


def _differing(
    field: FieldChannels, usual: list[_Values], found: list[_Values]
) -> Iterator[Remark]:
    for channel, one, other in zip(field.channels, usual, found, strict=True):
        if not (one.rows and other.rows):
            continue
        values = np.concatenate([one.ordered, other.ordered])
        gaps = np.abs(one.share_up_to(values) - other.share_up_to(values))
        where, gap = float(values[gaps.argmax()]), float(gaps.max())
        if gap > _HARMLESS and gap > _HARMLESS + _by_chance(one, other, where):
            words = _contrast(one, other, where, field.field.unit)
            yield Remark(field.name, f"{field.title(channel)} {words}", channel.name)


def _far_out(field: FieldChannels, sample: Columns) -> Iterator[Remark]:
    """Remark on scaled values far beyond training's, as of one file in another unit."""
    if not any(channel.scaling for channel in field.channels):
        return
    for channel, usual, values in zip(
        field.channels, field.spreads, field.values(sample), strict=True
    ):
        if not (channel.scaling and usual and usual.std and usual.count >= _LEAST_VALUES):
            continue
        finite = values[np.isfinite(values)]
        spans = np.maximum(usual.minimum - finite, finite - usual.maximum) / (
            usual.maximum - usual.minimum
        )
        share = float(np.mean(spans > _FAR)) if finite.size else 0.0
        if share >= _FEW or (spans > _VERY_FAR).any():
            farthest = number(float(finite[spans.argmax()]), digits=3)
            ends = " to ".join(number(end, digits=3) for end in (usual.minimum, usual.maximum))
            words = f"has {percent(share)} of its values far out, up to {farthest}"
            yield Remark(
                field.name,
                f"{field.title(channel)} {words}, against {ends} in training",
                channel.name,
            )


def _by_chance(usual: _Values, found: _Values, where: float) -> float:
    """Return how far apart chance may put the two samples' shares of values up to `where`."""
    noise = _BY_ROWS * math.sqrt(1 / usual.rows + 1 / found.rows)
    if usual.groups is None or found.groups is None:
        return noise
    # A few patients differ from the others as much as patients differ among themselves.
    shares = [_shares_by_group(own.groups, own.ordered <= where) for own in (usual, found)]
    freedom = sum(len(own) - 1 for own in shares)
    variance = sum(len(own) * own.var() for own in shares) / max(freedom, 1)
    return max(noise, _BY_GROUPS * math.sqrt(variance * sum(1 / len(own) for own in shares)))


def _shares_by_group(groups: Array | None, flags: Array) -> Array:
    assert groups is not None
    counts = np.bincount(groups)
    return np.asarray(np.bincount(groups, flags)[counts > 0] / counts[counts > 0])


def _contrast(usual: _Values, found: _Values, where: float, unit: str | None) -> str:
    if abs(found.missing - usual.missing) > _HARMLESS or 1 in (found.missing, usual.missing):
        shares = percent(found.missing), percent(usual.missing)
        return f"is missing in {shares[0]} of its values, against {shares[1]} in training"
    halves = [
        " to ".join(number(end, unit, 3) for end in own.percentiles(25, 75))
        for own in (found, usual)
    ]
    if halves[0] != halves[1]:
        return (
            f"has the middle half of its values from {halves[0]}, against {halves[1]} in training"
        )
    there, here = (percent(float(own.share_up_to(np.array(where)))) for own in (found, usual))
    return f"has {there} of its values up to {number(where, unit)}, against {here} in training"
