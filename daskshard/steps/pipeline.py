"""A job's filters and steps as one value, before and after they are fitted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from daskshard.core.batch import Array, Batch
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import fold_schema, lookalikes
from daskshard.core.schema import Field, Schema, empty_batch, schema_of
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage, explaining_absence, fields_after, fields_along, named_by
from daskshard.steps.changes import Change
from daskshard.steps.channels import fitted_channels
from daskshard.steps.fitting import FittedStep, unfitted
from daskshard.steps.matching import find_match, needs_match
from daskshard.steps.restoring import restore
from daskshard.steps.touches import touch_counts


class RowFilter(Protocol):
    """A test that each row passes or fails by itself."""

    @property
    def reads(self) -> tuple[str, ...]:
        """The fields that it tests."""

    @property
    def cause(self) -> str:
        """The words under which the rows that fail are counted."""

    def keep(self, batch: Batch) -> Array:
        """Return whether each row passes."""


class Fitting(NamedTuple):
    """A pipeline with more of its steps fitted, what those measured, and their warnings."""

    pipeline: Pipeline
    statistics: list[dict[str, Any]]
    warnings: list[str]


@dataclass(frozen=True)
class Pipeline:
    """All that happens to a row between its source and its record.

    Attributes
    ----------
    derived
        How many of the steps come first, so that filters and splits see their results.
    orders
        For each step that reads all fields, by its number: the order in which it gets them. That
        is the order of writing, which a batch in memory doesn't know for its null masks.
    channels
        For each step that fits channels apart, by its number: their names, if they have any.
    first_row
        The input rows that earlier segments of the dataset have, from which random steps count on.
    """

    filters: tuple[RowFilter, ...] = ()
    steps: tuple[Step, ...] = ()
    derived: int = 0
    orders: dict[int, tuple[str, ...]] = field(default_factory=dict)
    channels: dict[int, tuple[str, ...]] = field(default_factory=dict)
    first_row: int = 0

    def for_fields(self, fields: Schema, meanings: Meanings) -> Pipeline:
        """Return the pipeline with each step as it is applied to an input's flat fields."""
        steps, known = list(self.steps), 0
        for number, step in enumerate(steps):
            if step.needs_fields:
                with explaining_absence(steps, known):
                    fields, known = fields_after(steps[known:number], fields), number
                with explaining_absence(steps, number):
                    steps[number] = step.for_fields(fields, meanings, steps[:number])
        return replace(self, steps=tuple(steps))

    def for_input(self, input_fields: Schema) -> tuple[Pipeline, list[str]]:
        """Return the pipeline with `orders` and `channels` for flat fields, and any warnings."""
        along = fields_along(self.steps, input_fields)
        orders = {n: tuple(along[n]) for n, step in enumerate(self.steps) if step.reads is None}
        channels = fitted_channels(self.steps, along)
        warnings = _warn_of_lookalikes(along)
        for number, step in enumerate(self.steps):
            warnings += step.doubts(along[number], self.steps[number + 1 :])
        return replace(self, orders=orders, channels=channels), warnings

    @property
    def unfitted_count(self) -> int:
        """How many steps still need statistics."""
        return sum(map(unfitted, self.steps))

    @property
    def ready_count(self) -> int:
        """How many steps come before the first that still needs statistics."""
        waiting = (number for number, step in enumerate(self.steps) if unfitted(step))
        return next(waiting, len(self.steps))

    def further_fits(self, schema: Schema) -> int:
        """Return how many passes over the training rows the fit needs after the first."""
        if self.unfitted_count < 2:
            return 0
        pipeline, passes = self, 0
        while pipeline.unfitted_count:
            pipeline = pipeline.fit(pipeline.summarize(empty_batch(schema), 0)).pipeline
            passes += 1
        return passes - 1

    def runs_user_code(self, stop: int) -> bool:
        """Tell whether a step before number `stop` is a user's own, which may be slow."""
        return any(step.runs_user_code for step in self.steps[:stop])

    @property
    def is_random(self) -> bool:
        """Whether a step needs the rows' numbers in the input."""
        return any(step.is_random for step in self.steps)

    def _for_rows(self, step: Step, numbers: Array | None) -> Step:
        if step.is_random and numbers is not None:
            return step.for_rows(self.first_row + numbers)
        return step

    def apply(
        self, batch: Batch, start: int = 0, stop: int | None = None, numbers: Array | None = None
    ) -> tuple[Batch, dict[str, int]]:
        """Run the steps from `start` up to `stop`, and count the values they change, by cause.

        The counts also tell which fields a user's step changed. `for_people` leaves those out.
        A pipeline that `is_random` needs the rows' `numbers` in the input.
        """
        changed, touches = Counter[Change](), dict[str, int]()
        for number, step in enumerate(self.steps[start:stop], start):
            step = self._for_rows(step, numbers)
            before, batch = batch, step.apply(batch, changed, self.orders.get(number, ()))
            if step.writes is None:
                touches |= touch_counts(number, before, batch)
        return batch, {str(change): number for change, number in changed.items()} | touches

    def schema_after(self, input_fields: Schema, stop: int) -> Schema:
        """Return the fields in memory after the steps before number `stop`, from flat ones."""
        return fold_schema(fields_after(self.steps[:stop], input_fields))

    def written_fields(self, input_fields: Schema) -> Schema:
        """Return the fields of the records, in order, after checking every step.

        Both schemas are flat, as a manifest lists them.
        """
        return fields_after(self.steps, input_fields)

    def summarize(self, batch: Batch, start: int, numbers: Array | None = None) -> dict[int, Any]:
        """Summarize rows for each unfitted step whose input is known, by the step's number.

        The rows have been through the steps before `start`. A step whose input comes from an
        unfitted one has to wait for another pass.
        """
        unfitted_numbers = [number for number, step in enumerate(self.steps) if unfitted(step)]
        if not unfitted_numbers:
            return {}
        steps = self.steps[start : unfitted_numbers[-1] + 1]
        lineage = Lineage.of(steps, schema_of(batch))
        summaries = {}
        waiting: set[str] = set()  # the fields that this pass can't know
        for number, step in enumerate(steps, start):
            if step.reads is None and waiting:
                break
            fields = lineage.fields(named_by(step))
            # A fitted step removes no field, so what it only reads, such as a mask, stays known.
            changes = lineage.fields(step.writes) if isinstance(step, FittedStep) else fields
            if fields & waiting:
                waiting |= changes
            elif unfitted(step):
                summaries[number] = step.summarize(batch)
                waiting |= changes
            else:
                step = self._for_rows(step, numbers)
                batch = step.apply(batch, Counter(), self.orders.get(number, ()))
        return summaries

    def fit(self, summaries: dict[int, Any]) -> Fitting:
        """Fill in the values of the steps that have merged summaries."""
        steps, statistics, warnings = list(self.steps), [], list[str]()
        for number, summary in sorted(summaries.items()):
            step = steps[number]
            assert isinstance(step, FittedStep)
            fit = step.fit(summary)
            steps[number] = fit.step
            names = self.channels.get(number, ())
            named = {"channels": list(names)} if names else {}
            statistics.append({"step": number, "field": step.field, **named, **fit.statistics})
            warnings += [w if isinstance(w, str) else step.worded(w, names) for w in fit.warnings]
        return Fitting(replace(self, steps=tuple(steps)), statistics, warnings)

    def restore(
        self, input_fields: Schema, name: str, values: Any, written: Field | None = None
    ) -> Array:
        """Bring values of a written field back to the units of the input, whose fields are flat."""
        return restore(self.steps, input_fields, name, values, written)

    def adopt(self, theirs: tuple[Step, ...], where: str, input_fields: Schema) -> Pipeline:
        """Give each unfitted step the values of its match among another dataset's steps.

        The flat `input_fields` tell which names are null masks.
        """
        lineage = Lineage.of(self.steps + theirs, fold_schema(input_fields))
        steps: list[Step] = []
        for step in self.steps:
            if unfitted(step) and needs_match(step, theirs):
                step = step.adopt(find_match(step, steps, theirs, lineage, where))
            steps.append(step)
        return replace(self, steps=tuple(steps))


def _warn_of_lookalikes(along: list[Schema]) -> list[str]:
    """Warn where steps compute what seems meant as a null mask, in a job that has real ones."""
    if not any(field.mask_of for field in along[0].values()):
        return []
    made = {
        name: other
        for fields in along[1:]
        for name, other in lookalikes(fields).items()
        if name not in along[0] or along[0][name].mask_of
        if fields[other].numpy_dtype.kind not in "fc"
    }
    return [
        f"A step makes {name!r} an ordinary field, and no null mask: later steps take every value "
        f"of {other!r} as present. If some are missing, make {other!r} floats with NaN for those."
        for name, other in made.items()
    ]
