"""Warnings of new values that lie far from those that a dataset's steps were fitted on.

Only what is scaled is compared, since ids, times and counters rightly move on. An input is compared
as it was read, where no clipping or logarithm hides a wrong unit. A written field is compared too,
which shows a computed field, and one channel among many that are scaled apart.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import urlsplit

import numpy as np

from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest, Spread, StoredSplit
from daskshard.job.job import TRAIN
from daskshard.planning.distances import Sample, Sizes, factor_between, far_share, offset_between
from daskshard.steps import (
    ArgMax,
    AxisLength,
    Compute,
    Drop,
    FillMissing,
    Function,
    Gradient,
    Log10,
    LogCompress,
    Lookup,
    Rename,
    ScaleRows,
    Stack,
    Vocabulary,
    Weight,
)
from daskshard.steps.base import FieldStep, Step
from daskshard.steps.fitting import FittedStep
from daskshard.steps.stored import stored_steps

_MOST_WARNINGS = 5  # further fields are only named
_MOST_HOPS = 8  # from a dataset to the one whose statistics it took
_PLAIN_FACTOR = 100  # for what a scaled field is only computed from
_ADVICE = "Check the new files' units and fill values."

_When: TypeAlias = Literal["before", "after"]
_Test: TypeAlias = "Callable[[Sample, Sample], str | None]"
"""Says how new values differ from old ones, if they lie far from them."""

DriftedFiles: TypeAlias = "dict[str, dict[str, float]]"
"""By field: the files in which it has drifted, each with its median magnitude."""


class _Origins(NamedTuple):
    """Where a field's values come from.

    Attributes
    ----------
    held, computed
        The inputs whose own values it holds, and those that it is only computed from.
    scalings, formulas
        The steps that scaled those values, and the expressions or code that computed them.
    """

    held: frozenset[str] = frozenset()
    computed: frozenset[str] = frozenset()
    scalings: tuple[Any, ...] = ()
    formulas: frozenset[str] = frozenset()

    def is_made_like(self, other: _Origins) -> bool:
        return (self.scalings, self.formulas) == (other.scalings, other.formulas)


@dataclass(frozen=True)
class _Dataset:
    manifest: Manifest
    where: str

    @cached_property
    def _traced(self) -> tuple[dict[str, _Origins], list[_Origins]]:
        """The origins of each written field, and those of what each scaling gave."""
        manifest = self.manifest
        fields = {name: _Origins(frozenset([name])) for name in manifest.input_fields}
        scaled = []
        for step in stored_steps(manifest.steps, manifest.footprints, self.where):
            fields = _after(step, fields)
            if isinstance(step, FieldStep) and _scales(step):
                own = fields.get(step.field, _Origins())
                fields[step.field] = own._replace(scalings=(*own.scalings, _values_of(step)))
                scaled.append(fields[step.field])
        return fields, scaled

    @cached_property
    def written(self) -> dict[str, _Origins]:
        """The written fields that were scaled."""
        fields, _ = self._traced
        written = self.manifest.records.fields
        return {name: own for name, own in fields.items() if own.scalings and name in written}

    @cached_property
    def inputs(self) -> dict[str, list[Any]]:
        """The scalings that each input has a part in."""
        found: dict[str, list[Any]] = {}
        for own in self._traced[1]:
            for name in own.held | own.computed:
                found.setdefault(name, []).append(own.scalings[-1])
        return found

    @cached_property
    def scaled_inputs(self) -> set[str]:
        """The inputs whose own values are scaled."""
        return {name for own in self._traced[1] for name in own.held}

    def samples(self, name: str, when: _When, fitted: bool = False) -> list[Sample]:
        """Return a field's values in each split, or in those that statistics came from."""
        splits: dict[str, StoredSplit | Spread] = dict(self.manifest.splits)
        names = list(splits)
        if fitted:
            splits |= self.manifest.as_fitted
            chosen = self.manifest.origin.job.get("split", {}).get("fit_on") or [TRAIN]
            names = [split for split in names if split in chosen] or names[:1]
        found = ((getattr(splits[split], when).get(name), splits[split].rows) for split in names)
        return [Sample(own, rows) for own, rows in found if own and len(own.quantiles) > 3]


def usual_sizes(model: Manifest, where: str, schema: Schema) -> dict[str, Sizes]:
    """Return the sizes of those of a model's scaled inputs that new rows of a schema have."""
    dataset, found = _Dataset(model, where), {}
    for name, field in schema.items():
        is_scaled = name in dataset.scaled_inputs and field.numpy_dtype.kind in "iuf"
        if is_scaled and (sizes := Sizes.of(dataset.samples(name, "before", fitted=True))):
            found[name] = sizes
    return found


def warn_of_drift(
    model: Manifest, where: str, new: Manifest, files: DriftedFiles | None = None
) -> list[str]:
    """Hold the distributions of `new` against those of the dataset whose values it took.

    `new` is a dataset with `statistics_from`, or one segment of an append, with only those splits
    that got rows. It may have fewer fields than the model, and its splits other names.
    """
    ours = _Dataset(new, where)
    if not (ours.inputs or ours.written):
        return []
    models = list(_models(_Dataset(model, where)))
    with np.errstate(all="ignore"):
        found = dict(_of_inputs(models, ours))
        found |= dict(_of_files(models[0], ours, files or {}))
        found |= dict(_of_written(models, ours, set(found)))
    warnings, others = list(found.values())[:_MOST_WARNINGS], list(found)[_MOST_WARNINGS:]
    if others:
        warnings.append(f"{listing(map(repr, others))} drifted far from {where} too. {_ADVICE}")
    return warnings


def _models(dataset: _Dataset) -> Iterator[_Dataset]:
    """Yield a dataset, the one whose statistics it took, and so on while those are at hand."""
    for _ in range(_MOST_HOPS):
        yield dataset
        location, manifest = dataset.manifest.origin.job.get("statistics_from"), None
        with contextlib.suppress(DaskshardError, ValueError):
            # A downloaded dataset mustn't send us to a server that the user never named.
            if isinstance(location, str) and urlsplit(location)[:2] == urlsplit(dataset.where)[:2]:
                manifest = Manifest.find(Folder(location))
        if manifest is None:
            return
        dataset = _Dataset(manifest, str(location))


def _of_inputs(models: Sequence[_Dataset], ours: _Dataset) -> Iterator[tuple[str, str]]:
    for name, field in ours.manifest.input_fields.items():
        if name not in ours.inputs or name not in models[0].inputs:
            continue
        # One that was built again since has other values, and is no longer where ours came from.
        scaling = models[0].inputs[name][0]
        model = [one for one in models if scaling in one.inputs.get(name, ())][-1]
        if name in ours.scaled_inputs:
            tests: list[_Test] = [_by_factor, _by_offset, _in_part]
        elif field.numpy_dtype.kind in "iuf" and not field.unit:
            tests = [_by_plain_factor]
        else:
            continue
        if found := _drift(model, ours, name, "before", tests):
            how, old, new = found
            ranges = _ranges(old, new, model.where)
            yield name, f"{name!r} has drifted far: {how}. It has {ranges}. {_ADVICE}"


def _of_files(model: _Dataset, ours: _Dataset, files: DriftedFiles) -> Iterator[tuple[str, str]]:
    for name, own in files.items():
        fitted = model.samples(name, "before", fitted=True)
        if name in ours.scaled_inputs and (sizes := Sizes.of(fitted)):
            how = _times(next(iter(own.values())) / sizes.median)
            yield (
                name,
                f"{name!r} has drifted far in {listing(own, 3)}: {how} than in the training rows "
                f"of {model.where}, which have {_span(fitted)}. {_ADVICE}",
            )


def _of_written(
    models: Sequence[_Dataset], ours: _Dataset, told: set[str]
) -> Iterator[tuple[str, str]]:
    for name, own in ours.written.items():
        alike = [one for one in models if own.is_made_like(one.written.get(name, _Origins()))]
        if not alike or told & (own.held | own.computed):
            continue
        model = alike[-1]
        if found := _drift(model, ours, name, "after", [_by_offset, _in_part]):
            how, old, new = found
            text = f"{name!r} has drifted far once it is scaled: {how}. "
            text += f"It has {_ranges(old, new, model.where)}. "
            for source in sorted(own.held | own.computed)[:3]:
                theirs, read = model.samples(source, "before", True), ours.samples(source, "before")
                if theirs and read:
                    text += f"The input {source!r} has {_span(read)}, and had {_span(theirs)}. "
            yield name, text + _ADVICE


def _drift(
    model: _Dataset, ours: _Dataset, name: str, when: _When, tests: Sequence[_Test]
) -> tuple[str, list[Sample], Sample] | None:
    """Return how one of our splits lies far from all that were fitted on, those, and ours."""
    fitted = model.samples(name, when, fitted=True)
    for new in ours.samples(name, when):
        hows = [next(filter(None, (test(old, new) for test in tests)), "") for old in fitted]
        if hows and all(hows):
            return hows[0], fitted, new
    return None


def _by_factor(old: Sample, new: Sample) -> str | None:
    factor = factor_between(old, new)
    return None if factor is None or _is_shifted(old, new, factor) else _times(factor)


def _is_shifted(old: Sample, new: Sample, factor: float) -> bool:
    """Tell whether an offset, as of Kelvin, explains a factor better: it leaves the width alone."""
    ratio = _width_ratio(old, new)
    return bool(offset_between(old, new) and abs(np.log(ratio)) < abs(np.log(ratio / factor)))


def _by_plain_factor(old: Sample, new: Sample) -> str | None:
    """Ask for a large factor in size and in width, which no time shows by just moving on."""
    if (factor := factor_between(old, new)) is None:
        return None
    ratios = np.array([factor, _width_ratio(old, new)])
    plain = (ratios > _PLAIN_FACTOR).all() or (ratios < 1 / _PLAIN_FACTOR).all()
    return _times(factor) if plain else None


def _by_offset(old: Sample, new: Sample) -> str | None:
    offset = offset_between(old, new)
    if offset is None:
        return None
    return f"its values are about {_number(abs(offset))} {'higher' if offset > 0 else 'lower'}"


def _in_part(old: Sample, new: Sample) -> str | None:
    if not (share := far_share(old, new)):
        return None
    return f"about {100 * share:.2g}% of its values, such as a channel's, are far out of range"


def _width_ratio(old: Sample, new: Sample) -> Any:
    return np.ptp(new.central) / np.ptp(old.central)


def _times(factor: float) -> str:
    size = _number(max(factor, np.reciprocal(factor)), digits=2)
    return f"its values are about {size} times {'larger' if factor > 1 else 'smaller'}"


def _ranges(old: Sequence[Sample], new: Sample, where: str) -> str:
    return f"{_span([new])} in the new rows, and {_span(old)} in the training rows of {where}"


def _span(samples: Sequence[Sample]) -> str:
    points = np.concatenate([sample.points for sample in samples])
    return f"{_number(points.min())} to {_number(points.max())}"


def _number(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):,.8g}"


def _scales(step: Step) -> bool:
    """Tell whether a step has values, or a logarithm, that suit a field in one unit only."""
    if isinstance(step, FillMissing):
        return step.statistic is not None
    if isinstance(step, FittedStep):
        return not isinstance(step, Vocabulary | Weight)
    return isinstance(step, Log10 | LogCompress)


def _values_of(step: FieldStep) -> Any:
    options = step.fitted_options if isinstance(step, FittedStep) else ()
    return (step.type, *(getattr(step, option) for option in options))


def _after(step: Step, fields: dict[str, _Origins]) -> dict[str, _Origins]:
    """Return the origins of the fields after a step, which may change the dict."""
    if step.keeps_fields_apart:
        return fields
    if isinstance(step, FieldStep):  # whatever else it reads, such as a mask, only picks values
        reads: Sequence[str] = [step.field]
    else:
        reads = list(fields) if step.reads is None else step.reads
    sources = [fields.get(name, _Origins()) for name in reads]
    held = frozenset[str]().union(*(own.held for own in sources))
    computed = frozenset[str]().union(*(own.computed for own in sources))
    formulas = frozenset[str]().union(*(own.formulas for own in sources))
    if isinstance(step, Lookup | Vocabulary | Weight | ArgMax | AxisLength | ScaleRows):
        made = _Origins()  # it has no unit of its input's
    elif isinstance(step, Compute | Gradient | Function):
        formula = step.digest if isinstance(step, Function) else repr(step)
        made = _Origins(computed=held | computed, formulas=formulas | {formula})
    else:
        scalings = tuple(one for own in sources for one in own.scalings)
        made = _Origins(held, computed, scalings, formulas)
    if isinstance(step, Drop | Rename | Stack):
        for name in reads:
            fields.pop(name, None)
    if step.writes is not None:
        fields.update(dict.fromkeys(step.writes, made))
    return fields  # a user's step whose footprint is unknown is taken to change none
