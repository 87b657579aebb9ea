"""What each written field is for, as far as the job and the field's name tell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daskshard.core.dates import holds_dates
from daskshard.format.manifest import Manifest
from daskshard.report.history import History
from daskshard.report.keys import is_named_like_key
from daskshard.steps import Compute, Weight
from daskshard.steps.base import Step

MOST_OF_A_KIND = 8
_LABEL = re.compile(r"(?i)(^|[._/])(label|class|target|y)s?$")
_EVENT = re.compile(r"(?i)event|evt")
_COUNTER = re.compile(r"(?i)(^|[._/])(entry|row|index|idx)$|^__index_level_\d+__$")


def job_option(manifest: Manifest, kind: type, *path: str) -> Any:
    """Return an option of the dataset's job. It is an empty one of its kind if the job has none."""
    value: Any = manifest.origin.job
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else kind()


@dataclass(frozen=True)
class Roles:
    """Written fields by what they are for.

    Attributes
    ----------
    split_key
        The field that holds the key of the job's split, if that is written.
    keys
        The other fields that are named like a patient's, an event's or another group's identifier.
    labels
        The fields of classes that the manifest doesn't count.
    weights
        Each field of weights, with the field of the classes that it evens out, if that is written.
    balanced
        The field that holds the classes of the split's `balance`, if that is written.
    bookkeeping
        Keys, row numbers, dates and weights, and what the split goes by. No one expects those to be
        spread alike in all splits.
    contents
        Sets of fields in which a row's copy is the same, even in another file and under another
        number: all that tell anything, and then just the floats and arrays among those.
    null_masks
        The mask of missing values of each key that has one.
    """

    split_key: str | None
    keys: tuple[str, ...]
    labels: tuple[str, ...]
    weights: dict[str, str | None]
    balanced: str | None
    bookkeeping: frozenset[str]
    contents: tuple[tuple[str, ...], ...]
    null_masks: dict[str, str]

    @classmethod
    def of(cls, manifest: Manifest, steps: Sequence[Step], histories: dict[str, History]) -> Roles:
        fields = manifest.records.fields
        single = [n for n, own in fields.items() if own.shape in ((), (1,)) and not own.mask_of]

        def holding(*sources: object) -> list[str]:
            return [name for name in single if histories[name].source in sources]

        def named(test: Any, kinds: str) -> list[str]:
            return [
                name
                for name in single
                if fields[name].numpy_dtype.kind in kinds
                if test(name) or test(histories[name].source or "")
            ]

        def of_split(option: str) -> list[str]:
            return holding(job_option(manifest, str, "split", option))

        weights: dict[str, str | None] = {}
        for step in steps:
            if isinstance(step, Weight):
                classes = [step.field] if step.field in single else holding(step.field)
                weights |= dict.fromkeys(holding(step.into), next(iter(classes), None))
            elif isinstance(step, Compute) and (read := weights.keys() & step.reads):
                weights |= dict.fromkeys(holding(step.into), weights[min(read)])
        row_id, split_key = job_option(manifest, str, "row_id"), of_split("by")
        identifiers = named(is_named_like_key, "iuOf")
        # Every split is meant to have each value of these.
        shared = [*of_split("stratify"), *of_split("within"), manifest.group_by, *weights.values()]
        by = job_option(manifest, str, "split", "by")
        parts = holding(
            *(n for s in steps if isinstance(s, Compute) and s.into == by for n in s.reads)
        )
        # Events are numbered within runs. A patient in a key with their session can still leak.
        shared += [name for name in parts if _EVENT.search(name)]
        keys = [name for name in identifiers if name not in (*shared, *split_key, row_id)]
        counted = holding(*manifest.classes)
        labels = [name for name in named(_LABEL.search, "biuO") if name not in counted]
        conditions = job_option(manifest, dict, "split", "where").values()
        tested = holding(*(own.get("field") for own in conditions if isinstance(own, dict)))
        times = [name for name, own in fields.items() if holds_dates(own.unit)]
        bookkeeping = {row_id, *split_key, *identifiers, *named(_COUNTER.search, "iu"), *weights}
        bookkeeping |= {*times, *tested, *parts}
        of_paths = holding(*job_option(manifest, dict, "source", "path_fields"))
        content = tuple(name for name in fields if name not in bookkeeping.union(of_paths))
        measured = tuple(
            n for n in content if fields[n].shape or fields[n].numpy_dtype.kind in "fc"
        )
        keys = keys[:MOST_OF_A_KIND]
        return cls(
            split_key=next(iter(split_key), None),
            keys=tuple(keys),
            labels=tuple(labels[:MOST_OF_A_KIND]),
            weights=weights,
            balanced=next(iter(of_split("balance")), None),
            bookkeeping=frozenset(bookkeeping),
            contents=tuple(filter(None, dict.fromkeys([content, measured]))),
            null_masks={
                own.mask_of: name
                for name, own in fields.items()
                if own.mask_of and own.mask_of in keys and not own.shape
            },
        )

    @property
    def whole_columns(self) -> list[str]:
        """The fields of which a report needs every row, and not just a sample."""
        names = [self.split_key, *self.keys, *self.labels, *self.weights, *self.weights.values()]
        return list(filter(None, dict.fromkeys([*names, *self.null_masks.values()])))
