"""The cut flow for the manifest: the rows left after each cut, and each split's classes."""

from __future__ import annotations

import functools

from daskshard.core.dates import holds_dates
from daskshard.core.meaning.meaning import UNKNOWN, Meaning
from daskshard.core.statistics import merge
from daskshard.core.units import value_text
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.value_splits.classes import ClassCounts, Label
from daskshard.steps.chain import fields_after, meanings_after

_LONGEST_LABEL = 200


def cut_flow(plan: BuildPlan, dropped: dict[str, int], rows_read: int) -> dict[str, int]:
    """Return the rows left after each cut, by its cause. A filter that drops none is listed too."""
    filters = plan.chooser.selection.filters
    flow, left, causes = {}, rows_read, plan.causes
    # An earlier segment's source may have left rows out, where this one's hasn't.
    for cause in [*(cause for cause in dropped if cause not in causes), *causes]:
        if cause in dropped or cause in filters:
            flow[cause] = left = left - dropped.get(cause, 0)
    return flow


def listed_classes(
    plan: BuildPlan, classes: dict[int, dict[str, ClassCounts]], split: int
) -> dict[str, dict[str, int]]:
    """Return the rows of each class in a split, for each field whose classes all splits list."""
    if split not in classes:
        return {}
    derive = plan.pipeline.steps[: plan.pipeline.derived]
    fields = fields_after(derive, plan.survey.input_fields)
    meanings = meanings_after(derive, plan.survey.meanings)
    listed = {}
    for name in classes[split]:
        everywhere = functools.reduce(merge, (own[name] for own in classes.values()))
        labels, rows = everywhere.in_order(), classes[split][name].in_order()
        texts = _texts(list(labels), fields[name].unit, meanings.get(name, UNKNOWN))
        if labels and len(set(texts)) == len(labels) and max(map(len, texts)) <= _LONGEST_LABEL:
            listed[name] = {text: rows.get(own, 0) for own, text in zip(labels, texts, strict=True)}
    return listed


def _texts(labels: list[Label], unit: str | None, meaning: Meaning) -> list[str]:
    """Spell labels, with the names that the input has for its class numbers."""
    names: dict[Label, str] = {number: f"{name} ({number})" for name, number in meaning.classes}
    names[None] = "(missing)"
    unit = unit if holds_dates(unit) else None
    return [names.get(label) or value_text(label, unit) for label in labels]
