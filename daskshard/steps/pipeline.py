"""A job's filters and steps as one value, before and after they are fitted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from daskshard.core.batch import Array, Batch
from daskshard.core.missing import flatten_batch, flatten_schema, fold_batch, fold_schema
from daskshard.core.schema import Schema, empty_batch, schema_of
from daskshard.steps import chains, fitting, restoring
from daskshard.steps.base import Step
from daskshard.steps.function import Function


class RowFilter(Protocol):
    """A test that each row passes or fails by itself."""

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
    """All that happens to a row between its source and its record."""

    filters: tuple[RowFilter, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def unfitted_count(self) -> int:
        """How many steps still need statistics."""
        return sum(map(chains.unfitted, self.steps))

    @property
    def ready_count(self) -> int:
        """How many steps come before the first that still needs statistics."""
        return fitting.plain_count(self.steps)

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
        return any(isinstance(step, Function) for step in self.steps[:stop])

    def keep(self, batch: Batch, kept: Array) -> tuple[Array, dict[str, int]]:
        """Return which of the `kept` rows pass all filters, and how many each one drops first."""
        dropped = Counter[str]()
        for row_filter in self.filters:
            passed = row_filter.keep(flatten_batch(batch))
            dropped[row_filter.cause] += int((kept & ~passed).sum())
            kept = kept & passed
        return kept, dict(+dropped)

    def apply(
        self, batch: Batch, start: int = 0, stop: int | None = None
    ) -> tuple[Batch, dict[str, int]]:
        """Run the steps from `start` up to `stop`, and count the values they change, by cause."""
        changed = Counter[str]()
        if not (steps := self.steps[start:stop]):
            return batch, {}
        schema = fold_schema(chains.schema_after(steps, flatten_schema(schema_of(batch))))
        flat = fitting.apply_steps(steps, flatten_batch(batch), changed)
        return fold_batch(flat, schema), dict(changed)

    def schema_after(self, schema: Schema, stop: int) -> Schema:
        """Return the fields in memory after the steps before number `stop`."""
        return fold_schema(chains.schema_after(self.steps[:stop], flatten_schema(schema)))

    def written_fields(self, input_fields: Schema) -> Schema:
        """Return the fields of the records, in order, after checking every filter and step.

        Both schemas are flat, as a manifest lists them.
        """
        for row_filter in self.filters:
            row_filter.keep(empty_batch(input_fields))
        return chains.schema_after(self.steps, input_fields)

    def summarize(self, batch: Batch, start: int) -> dict[int, Any]:
        """Summarize rows for each unfitted step whose input is known, by the step's number.

        The rows have been through the steps before `start`.
        """
        return fitting.summarize_steps(self.steps, flatten_batch(batch), start)

    def fit(self, summaries: dict[int, Any]) -> Fitting:
        """Fill in the values of the steps that have merged summaries."""
        steps, statistics, warnings = fitting.fit_steps(self.steps, summaries)
        return Fitting(replace(self, steps=steps), statistics, warnings)

    def restore(self, input_fields: Schema, name: str, values: Any) -> Array:
        """Bring values of a written field back to the units of the input, whose fields are flat."""
        return restoring.restore(self.steps, input_fields, name, values)

    def adopt(self, theirs: tuple[Step, ...], where: str) -> Pipeline:
        """Give each unfitted step the values of its match among another dataset's steps."""
        return replace(self, steps=fitting.adopt_steps(self.steps, theirs, where))
