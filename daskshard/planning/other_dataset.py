"""The dataset that `statistics_from` names: what it offers, and what its takers hand on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from daskshard.core.meaning.meaning import Meanings
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.storage.urls import redact
from daskshard.format.descriptions import fitted_values
from daskshard.format.manifest import Manifest
from daskshard.format.meanings import meanings_from_data
from daskshard.job.job import Job, steps_of
from daskshard.sources.path_fields import PathField, tag_meanings
from daskshard.steps.base import Step
from daskshard.steps.chain import named_by
from daskshard.steps.departures import Digests, Processing
from daskshard.steps.fitting import FittedStep, unfitted
from daskshard.steps.function import Function
from daskshard.steps.stored import stored_steps


@dataclass(frozen=True)
class OtherDataset:
    """A dataset whose statistics are taken. Another program's has no manifest, and no fields."""

    where: str
    steps: tuple[Step, ...]
    input_fields: Schema
    manifest: Manifest | None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: Job) -> OtherDataset:
        folder = Folder(str(job.statistics_from))
        steps, input_fields, manifest, warnings = fitted_values(job, folder)
        stored = stored_steps(steps, manifest.footprints if manifest else {}, str(folder))
        return cls(str(folder), stored, input_fields, manifest, tuple(warnings))

    @cached_property
    def inherited_meanings(self) -> Meanings:
        """The meanings that came with statistics which it took itself, where its own differ."""
        if self.manifest is None:
            return {}
        return meanings_from_data(self.manifest.fitted_under.meanings, self.where)

    @cached_property
    def meanings(self) -> Meanings:
        """What the input fields meant where its statistics were fitted."""
        if self.manifest is None:
            return {}
        if self.manifest.has_meanings:
            return meanings_from_data(self.manifest.meanings, self.where) | self.inherited_meanings
        origin = self.manifest.origin
        if "statistics_from" in origin.job:
            return {}  # the first release ranked its own tags, whatever the statistics' were
        stored = origin.job.get("source", {}).get("path_fields", {})
        declared = {name: PathField(**options) for name, options in stored.items()}
        return tag_meanings(declared, list(origin.inputs))

    def whose_meaning(self, name: str) -> str:
        """Return the words for the dataset in which a field had its meaning."""
        if name in self.inherited_meanings:
            return f"the dataset whose statistics {self.where} took"
        return self.where

    @cached_property
    def fitted(self) -> set[int]:
        """The numbers of the steps whose values its job didn't give."""
        job = self.manifest.origin.job if self.manifest else {}
        declared = dict(enumerate([*job.get("derive", ()), *job.get("steps", ())]))
        return {
            number
            for number, step in enumerate(self.steps)
            if isinstance(step, FittedStep)
            for option in step.fitted_options
            if getattr(step, option) is not None and option not in declared.get(number, ())
        }

    def processing(self, ours: Digests) -> Processing:
        """Return its steps, with its functions as they were where its statistics were fitted.

        A function whose digest it didn't keep counts as this job's, which has those of `ours`.
        """
        if self.manifest is None:
            written = {name for step in self.steps for name in named_by(step)}
            # Only scalings are compared: the description has warned of its other differences.
            steps = [step for step in self.steps if step.rescales or step.only_measures]
            fitted = {n for n, step in enumerate(steps) if isinstance(step, FittedStep)}
            return Processing(steps, fitted, {}, written)
        kept, digests = self.manifest.origin.dependencies, {}
        names = Counter(str(step.function) for step in self.steps if isinstance(step, Function))
        for name, count in names.items():
            key = redact(name)
            own = [kept.get(f"{key} (number {n + 1})", kept.get(key, "")) for n in range(count)]
            # Of functions with one name, such as lambdas, the first release kept the last.
            if not self.manifest.has_meanings and len(ours.get(name, ())) == count:
                own[:-1] = ours[name][:-1]
            digests[name] = own
        digests |= other_digests(digests, self.manifest.fitted_under.functions)
        return Processing(self.steps, self.fitted, digests, self.manifest.records.fields)


def own_processing(job: Job, steps: Sequence[Step], written: Schema) -> Processing:
    """Return what a job does, whose `steps` have their values by now."""
    digests = defaultdict(list)
    for step in steps:
        if isinstance(step, Function):
            digests[str(step.function)].append(step.digest)
    fitted = {number for number, step in enumerate(steps_of(job)) if unfitted(step)}
    return Processing(steps, fitted, digests, written)


def other_digests(own: Digests, model: Digests) -> dict[str, list[str]]:
    """Return the model's digests of the functions that it ran as often, but with other code."""
    return {
        name: list(model[name])
        for name, digests in own.items()
        if len(model.get(name, ())) == len(digests) and list(model[name]) != list(digests)
    }
