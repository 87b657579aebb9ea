"""Hints on steps. Each works by itself, and together with any of the others."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice
from typing import Any

import numpy as np

from daskshard.core.batch import Ragged, unmasked
from daskshard.core.meaning.meaning import UNKNOWN
from daskshard.core.schema import TEXT
from daskshard.job.job import Job
from daskshard.job.template import Hint, inline
from daskshard.report.field_table import Run, with_runs
from daskshard.report.hints.sample import Sample
from daskshard.report.keys import is_named_like_key
from daskshard.sources import Parquet
from daskshard.steps.chain import named_by

_MOST_OF_A_KIND = 3  # of the fields that one hint treats one by one
_MOST_GROUPS = 2  # of lists, such as jets and muons
_MOST_CHARACTERS = 300  # of the names in one step
_MOST_CLASSES = 100
_MOST_CHANNELS = 64  # a longer last axis is more likely a series, or the width of an image
_RARE = 10  # a class with fewer rows may be missing from the training split
_LABEL = re.compile(r"(?i)(^|[\W_])(class|flavou?r|label|target)s?$")
_NO_FEATURE = re.compile(r"(?i)((^|[\W_])(class|label|target)|weight)s?$")
_MASK = re.compile(r"(?i)(^|[\W_])(mask|valid)$")

Step = dict[str, Any]


def step_hints(job: Job, sample: Sample) -> list[Hint]:
    """Suggest steps for the fields that the job's own steps leave alone."""
    used = {name for step in job.steps for name in named_by(step)}
    hinter = _Hinter(sample, [name for name in sample.fields if name not in used])
    takes_all_columns = isinstance(job.source, Parquet) and job.source.fields is None
    return [
        *(hinter.numbered_columns() if takes_all_columns else ()),
        *hinter.columns(),
        *islice(hinter.lists(), _MOST_GROUPS),
        *islice(hinter.padded_lists(), _MOST_GROUPS),
        *hinter.tensors(),
        *hinter.labels(),
        *hinter.missing_integers(),
    ]


class _Hinter:
    """Makes hints one after another, so that no two take the same field or give the same name."""

    def __init__(self, sample: Sample, names: Sequence[str]) -> None:
        self.sample = sample
        self.free = {name: sample.fields[name] for name in names}
        self.names = set(sample.fields)

    def numbered_columns(self) -> Iterator[Hint]:
        """Parquet columns named 0, 1, 2 and so on, as pandas saves an array."""
        for run, field in with_runs(self.free):
            if not isinstance(run, Run) or field.shape or field.numpy_dtype.kind != "f":
                continue
            if run.name(run.numbers[0]) == str(run.numbers[0]):  # no prefix, and no leading zeros
                self._take([run.name(number) for number in run.numbers])
                tensor = {"columns": [[run.numbers[0], run.numbers[-1]]]}
                advice = "Read the numbered columns as one tensor, which is also far quicker."
                yield Hint(advice, "source", {"tensors": {self._new_name("x"): tensor}})
                return

    def columns(self) -> Iterator[Hint]:
        """Floats with one value in a row."""
        floats = [name for name in self._of_kind("f") if not self.free[name].shape]
        floats = [n for n in floats if not (_NO_FEATURE.search(n) or is_named_like_key(n))]
        names = self._take(_first_few(floats))
        if len(names) == 1:
            yield Hint("Scale to mean 0 and standard deviation 1.", "steps", self._scaled(names))
        elif names:
            which = "the" if names == floats else f"the first {len(names)} of {len(floats):,}"
            advice = f"Join {which} floats in one tensor, and scale each. Leave your target out."
            yield Hint(advice, "steps", self._scaled(names, "features", per_channel=True))

    def lists(self) -> Iterator[Hint]:
        """Ragged numbers. Those with the same lengths in every row describe the same items."""
        groups: dict[bytes, list[str]] = defaultdict(list)
        for name in self._of_kind("fiub"):
            if (
                isinstance(column := unmasked(self.sample.rows[name]), Ragged)
                and column.values.size
            ):
                groups[column.offsets.tobytes()].append(name)
        for group in sorted(groups.values(), key=len, reverse=True):
            names = self._take(_first_few(group))
            column = unmasked(self.sample.rows[names[0]])
            assert isinstance(column, Ragged)
            length, prefix = int(column.lengths.max()), _shared_prefix(names)
            mask = self._new_name(f"{prefix}valid")
            steps = [{"type": "pad", "fields": names, "length": length, "mask": mask}]
            which = "these" if names == group else f"{len(names)} of {len(group):,}"
            advice = f"Pad or cut {which} lists to one length, with a mask of the real items."
            if scaled := self._scaled_items(names, mask):
                advice += " Scale only the real items."
            yield Hint(advice, "steps", steps + scaled)

    def padded_lists(self) -> Iterator[Hint]:
        """Tensors beside flags that are named like a mask of them."""
        for mask in filter(_MASK.search, self._of_kind("b")):
            shape = self.free[mask].shape
            if len(shape) != 1 or None in shape or self.sample.has_missing(mask):
                continue
            prefix = re.sub(r"(?i)(mask|valid)$", "", mask)
            group = [name for name in self._of_kind("f") if self.free[name].shape[:1] == shape]
            group = [name for name in group if name.startswith(prefix)] or group
            if steps := self._scaled_items(self._take(_first_few(group)), mask):
                self._take(group)  # without the mask, the others would be scaled wrongly
                yield Hint(
                    f"Scale only the items that {inline(mask)} marks as real.", "steps", steps
                )

    def tensors(self) -> Iterator[Hint]:
        """Floats of one shape in every row."""
        names = [n for n in self._of_kind("f") if self.free[n].shape and not self.free[n].ragged]
        names = [name for name in names if not _NO_FEATURE.search(name)]
        by_advice: dict[str, list[Step]] = defaultdict(list)
        for name in self._take(names[:_MOST_OF_A_KIND]):
            advice, options = self._how_to_scale(name)
            by_advice[advice] += self._scaled([name], **options)
        for advice, steps in by_advice.items():
            yield Hint(advice, "steps", steps)

    def labels(self) -> Iterator[Hint]:
        """Text of a few classes, and integer labels that don't count from 0."""
        steps = []
        for name in self._take(list(islice(filter(self._is_label, self.free), _MOST_OF_A_KIND))):
            may_be_unknown = self.sample.has_missing(name) or self.sample.counts(name).min() < _RARE
            unknown = {"unknown": "extra"} if may_be_unknown else {}
            steps.append({"type": "vocabulary", "field": name, **unknown})
        if steps:
            yield Hint("Replace labels by class numbers from 0.", "steps", steps)

    def missing_integers(self) -> Iterator[Hint]:
        """Integers with missing values. Dates, identifiers and classes have no use for a median."""
        names = [
            name
            for name in self._of_kind("iu")
            if self.sample.has_missing(name) and not (self.free[name].shape or self.free[name].unit)
            if not (is_named_like_key(name) or _LABEL.search(name))
        ]
        if names := self._take(names[:_MOST_OF_A_KIND]):
            steps = [{"type": "fill_missing", "field": n, "statistic": "median"} for n in names]
            yield Hint("Fill missing values with the training rows' median.", "steps", steps)

    def _of_kind(self, kinds: str) -> list[str]:
        return [name for name, field in self.free.items() if field.numpy_dtype.kind in kinds]

    def _take(self, names: list[str]) -> list[str]:
        for name in names:
            self.free.pop(name, None)
        return names

    def _new_name(self, wish: str) -> str:
        choices = (f"{wish}_{number}" if number > 1 else wish for number in count(1))
        name = next(name for name in choices if name not in self.names)
        self.names.add(name)
        return name

    def _scaled(self, names: list[str], into: str = "", **options: Any) -> list[Step]:
        """Return steps that stack any several fields, scale them, and fill what is missing."""
        field, steps = names[0], list[Step]()
        if len(names) > 1:
            field = self._new_name(into)
            steps.append({"type": "stack", "fields": names, "into": field})
        steps.append({"type": "standardize", "field": field, **options})
        if any(map(self.sample.has_missing, names)):
            mask = {"mask": options["mask"]} if "mask" in options else {}
            steps.append({"type": "fill_missing", "field": field, "value": 0, **mask})
        return steps

    def _scaled_items(self, names: list[str], mask: str) -> list[Step]:
        """Return steps that scale the floats among fields whose padding a mask tells."""
        fields = self.sample.fields
        floats = [name for name in names if fields[name].numpy_dtype.kind == "f"]
        single = [name for name in floats if len(fields[name].shape) == 1]
        steps = []
        if len(single) > 1:
            into = _shared_prefix(single)[:-1] or "items"
            steps += self._scaled(single, into, per_channel=True, mask=mask)
        elif single:
            steps += self._scaled(single, mask=mask)
        for name in [name for name in floats if name not in single][:_MOST_OF_A_KIND]:
            steps += self._scaled([name], per_channel=True, mask=mask)
        return steps

    def _how_to_scale(self, name: str) -> tuple[str, dict[str, Any]]:
        """Return the advice for a tensor, and the options of its `Standardize`."""
        shape, axes = self.sample.fields[name].shape, self.sample.meanings.get(name, UNKNOWN).axes
        for number, axis in enumerate(axes, len(shape) - len(axes) + 1):
            if axis.coordinate is not None and axis.coordinate.role == "level":
                return "Scale each level by its own mean and deviation.", {"axis": number}
        *others, last = self.sample.fields[name].item_shape
        is_grid = bool(axes) and axes[-1].coordinate is not None
        if not is_grid and 1 < last <= _MOST_CHANNELS and all(last < other for other in others):
            return "Scale each channel (a place along the last axis) apart.", {"per_channel": True}
        return "Scale all of a field's values by one mean and deviation.", {}

    def _is_label(self, name: str) -> bool:
        field = self.sample.fields[name]
        is_integer = field.numpy_dtype.kind in "iu" and _LABEL.search(name)
        if field.shape or is_named_like_key(name) or not (field.dtype == TEXT or is_integer):
            return False
        values = self.sample.values(name)
        classes = np.unique(values).tolist()
        is_few = 1 < len(classes) <= min(_MOST_CLASSES, len(values) / 2)
        return is_few and classes != list(range(len(classes)))


def _first_few(names: list[str]) -> list[str]:
    """Return as many of the names as one step can list in a few lines, and at least one."""
    ends = accumulate(len(inline(name)) + 2 for name in names[:_MOST_CHARACTERS])
    return names[: max(1, sum(end <= _MOST_CHARACTERS for end in ends))]


def _shared_prefix(names: list[str]) -> str:
    """Return what names begin with, up to a separator, such as `Jet_` or `tracks.`."""
    prefixes = [names[0][: found.end()] for found in re.finditer(r"[._/]", names[0])]
    shared = (prefix for prefix in prefixes if all(name.startswith(prefix) for name in names))
    return max(shared, key=len, default="")
