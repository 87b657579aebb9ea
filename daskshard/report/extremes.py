"""Each written field's exact extremes over all splits: the manifest's, or else the shards'."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, values_of
from daskshard.core.schema import Field
from daskshard.core.statistics.profile import Distribution
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError
from daskshard.loading.blocks import blocks_of, read_blocks
from daskshard.loading.dataset import Dataset
from daskshard.report.fixed_point import Bits, least_bits
from daskshard.report.scan import require_small

_EXACT_INTEGERS = 2**53  # a manifest's extremes are doubles


@dataclass(frozen=True)
class Extremes:
    """The least and the greatest of some finite values, and a count of the other values."""

    minimum: float = math.inf
    maximum: float = -math.inf
    not_finite: int = 0

    @classmethod
    def of(cls, values: Array) -> Extremes:
        """Return the extremes of values. Those of integers are Python's, which nothing rounds."""
        finite = np.isfinite(values)
        kept = values if finite.all() else values[finite]
        if not kept.size:
            return cls(not_finite=values.size)
        return cls(kept.min().item(), kept.max().item(), values.size - kept.size)

    def merge(self, other: Extremes) -> Extremes:
        return Extremes(
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.not_finite + other.not_finite,
        )

    @property
    def empty(self) -> bool:
        return self.minimum > self.maximum

    @property
    def bits(self) -> Bits | None:
        """What the finite values need; None if any type holds them."""
        return None if self.empty else least_bits(self.minimum, self.maximum)


@dataclass(frozen=True)
class FieldExtremes:
    """The extremes of each field of real numbers. Where they are None, `unknown` says why."""

    fields: dict[str, Extremes | None]
    unknown: str | None = None


def extremes_of(dataset: Dataset, progress: Progress | None = None) -> FieldExtremes:
    """Return the extremes. Shards are read only for fields whose bits the manifest leaves open."""
    fields = {
        name: _recorded(field, [split.after.get(name) for split in dataset.splits.values()])
        for name, field in dataset.format.fields.items()
        if field.numpy_dtype.kind in "biuf"
    }
    if open_fields := {name for name, found in fields.items() if found is None}:
        try:
            fields |= _read(dataset, open_fields, progress)
        except DaskshardError as error:  # the rest of the page needs no shard
            return FieldExtremes(fields, str(error))
    return FieldExtremes(fields)


def _recorded(field: Field, splits: list[Distribution | None]) -> Extremes | None:
    """Return the extremes that the splits' distributions give, if those settle the bits."""
    found = Extremes()
    for own in splits:
        if own is None:
            return None
        found = found.merge(Extremes(not_finite=own.missing))
        if own.minimum is not None and own.maximum is not None:
            found = found.merge(Extremes(own.minimum, own.maximum))
        if own.zeros:
            found = found.merge(Extremes(0.0, 0.0))
    if found.empty:
        return found
    if not math.isfinite(found.minimum) or not math.isfinite(found.maximum):
        return None  # which no build records
    if field.numpy_dtype.kind == "f":
        return found
    (lowest, low), (high, highest) = _unrounded(found.minimum), _unrounded(found.maximum)
    return found if least_bits(lowest, highest) == least_bits(low, high) else None


def _unrounded(value: float) -> tuple[float, float]:
    """Return bounds on the integers that may have been rounded to a double."""
    if abs(value) < _EXACT_INTEGERS:
        return value, value
    return int(value) - int(math.ulp(value)), int(value) + int(math.ulp(value))


def _read(
    dataset: Dataset, names: Collection[str], progress: Progress | None
) -> dict[str, Extremes]:
    features = [feature for feature in dataset.format.features() if feature.name in names]
    found = dict.fromkeys(names, Extremes())
    for split in dataset.splits:
        require_small(dataset, split, blocks_of(dataset, split).largest)
    for split in dataset.splits:
        for block in read_blocks(dataset, split, features, progress, stage=f"read {split}"):
            for name, column in block.items():
                found[name] = found[name].merge(Extremes.of(values_of(column)))
    return found
