"""Steps whose values come from the training rows. Each declares its fit as an `Aggregation`."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeGuard

import numpy as np

from daskshard.core.batch import Batch, Column
from daskshard.core.missing import expose_masks
from daskshard.core.schema import Field
from daskshard.steps.base import FieldStep, Step
from daskshard.steps.measure import PlaceWarning, Warnings


class Estimates(NamedTuple):
    """What a step concludes from the summary of all training rows.

    A NumPy value has an item for each place, or one for the whole field. Any other is JSON data.

    Attributes
    ----------
    values
        The step's `fitted_options`.
    statistics
        What was measured, for the manifest.
    """

    values: dict[str, Any]
    statistics: dict[str, Any]
    warnings: Warnings = ()


class Aggregation(NamedTuple):
    """How a step is fitted: parts of the rows are summarized, merged, and then finalized.

    Attributes
    ----------
    summarize
        The kind of summary: a function of a field's name, its column and `per_channel`, whose
        results `statistics.merge` takes.
    finalize
        The function from the merged summary to the step's values.
    per_channel
        Whether those are lists, with an item for each channel or other place.
    """

    summarize: Callable[[str, Column, bool], Any]
    finalize: Callable[[Any], Estimates]
    per_channel: bool = False


class Fit(NamedTuple):
    """A step with its values filled in, what was measured (JSON data), and what to warn of."""

    step: Step
    statistics: dict[str, Any]
    warnings: Warnings


class FittedStep(FieldStep):
    """A step whose values come from the training rows, unless they are given."""

    fitted_options: ClassVar[tuple[str, ...]]
    """The options that hold its values."""
    percentile_options: ClassVar[tuple[str, ...]] = ()
    """The options that name the percentiles to fit, and do nothing once it has its values."""
    output_options: ClassVar[tuple[str, ...]] = ()
    """The options that only say what is done with those values."""

    @property
    @abstractmethod
    def aggregation(self) -> Aggregation:
        """How it is fitted."""

    @property
    def fitted(self) -> bool:
        """Whether it has the values that it needs."""
        return any(getattr(self, name) is not None for name in self.fitted_options)

    @property
    def measuring_options(self) -> list[str]:
        """The options that say what is measured: all that aren't declared to be otherwise."""
        others = {*self.fitted_options, *self.output_options, *self.incidental_options}
        return [option.name for option in dataclasses.fields(self) if option.name not in others]

    def fits_channels(self, field: Field) -> bool:
        """Tell whether its innermost lists of values run along the last axis of such a field."""
        return self.aggregation.per_channel

    def worded(self, warning: PlaceWarning, names: Sequence[str]) -> str:
        """Return the text of one of its warnings, given any names of the channels that it fits."""
        return warning.text(names)

    def measured(self, batch: Batch) -> Column:
        """Return the values that are summarized."""
        return self.operand(batch)

    def summarize(self, batch: Batch) -> Any:
        """Return the summary of some training rows."""
        exposed, _ = expose_masks(batch, self.reads)
        aggregation = self.aggregation
        return aggregation.summarize(self.field, self.measured(exposed), aggregation.per_channel)

    def fit(self, summary: Any) -> Fit:
        """Return this step with the values that the summary of all training rows gives."""
        aggregation = self.aggregation
        estimates = aggregation.finalize(summary)
        values = _as_json(estimates.values, aggregation.per_channel)
        statistics = _as_json(estimates.statistics, aggregation.per_channel)
        return Fit(dataclasses.replace(self, **values), statistics, estimates.warnings)

    def adopt(self, other: FittedStep) -> Step:
        """Return this step with the values that `other`, of the same type, was fitted to."""
        values = {name: getattr(other, name) for name in self.fitted_options}
        return dataclasses.replace(self, **values)


def unfitted(step: Step) -> TypeGuard[FittedStep]:
    """Tell whether a step still needs statistics."""
    return isinstance(step, FittedStep) and not step.fitted


def _as_json(values: dict[str, Any], per_channel: bool) -> dict[str, Any]:
    """Turn each NumPy value into lists by place, or for a whole field into its only item."""
    data = dict(values)
    for name, value in values.items():
        if isinstance(value, (np.ndarray, np.generic)):
            data[name] = np.atleast_1d(value).tolist() if per_channel else value.item(0)
    return data
