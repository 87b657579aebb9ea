"""The manifest of a dataset after an append, from the old one and that of the new segment alone."""

from __future__ import annotations

from dataclasses import replace

from daskshard.core.cuts import Cuts
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.statistics import merge
from daskshard.core.statistics.mixing import mixed
from daskshard.core.statistics.profile import Distribution
from daskshard.engine.cut_flow import cut_flow
from daskshard.format.manifest import Manifest, Spread, StoredSplit
from daskshard.format.meanings import meanings_as_data
from daskshard.format.segments import Segment
from daskshard.job.job import Job, fitted_splits
from daskshard.planning.appending import with_its_statistics
from daskshard.planning.base import Base
from daskshard.planning.build_plan import BuildPlan


def joined(plan: BuildPlan, own: Manifest) -> Manifest:
    """Return the manifest of the plan's base with a new segment, or without a base, `own`."""
    if (base := plan.base) is None:
        return own
    old, dropped = base.manifest, merge(base.manifest.dropped, own.dropped)
    rows_read = old.rows_read + own.rows_read
    flow = cut_flow(plan, dropped, rows_read)
    numbers = {name: number for number, name in enumerate(own.origin.inputs)}
    moved = [numbers.get(name, -1) for name in old.origin.inputs]  # a bad file may be gone
    classes = _classes(old, own)
    # Where paths or coordinates tell series apart, the new files can't be known to go on with one.
    apart = any(input.constants for input in plan.survey.inputs) or any(
        split.new_series for manifest in (old, own) for split in manifest.splits.values()
    )
    return replace(
        old,
        format_version=max(old.format_version, own.format_version),
        written_by=own.written_by,
        origin=with_its_statistics(plan.job, base, own.origin),
        splits={
            name: replace(_split(split, own.splits[name], apart), classes=classes[name])
            if name in own.splits
            else replace(split, classes=classes[name])
            for name, split in old.splits.items()
        },
        rows_read=rows_read,
        steps=own.steps or old.steps,
        dropped={cause: dropped[cause] for cause in flow if cause in dropped},
        cut_flow=flow,
        changed=dict(sorted(merge(old.changed, own.changed).items())),
        warnings=tuple(dict.fromkeys((*old.warnings, *own.warnings))),
        other_files=tuple(dict.fromkeys((*old.other_files, *own.other_files))),
        meanings=_meanings(base, plan.survey.meanings),
        skipped_files=own.skipped_files,
        row_order=own.row_order if old.row_order == "input" else old.row_order,
        segments=(*(_renumbered(one, moved) for one in base.segments), *own.segments),
        footprints=own.footprints,
        as_fitted=old.as_fitted or _as_fitted(plan.job, old),
    )


def _as_fitted(job: Job, old: Manifest) -> dict[str, Spread]:
    """Keep the measure for drift, which drifted rows would shift. It is of no use without steps."""
    names = [job.split_names[number] for number in fitted_splits(job)] if old.steps else []
    splits = {name: old.splits[name] for name in names}
    return {name: Spread(own.rows, own.before, own.after) for name, own in splits.items()}


def _split(old: StoredSplit, own: StoredSplit, apart: bool) -> StoredSplit:
    seams = {
        "new_series": (*old.new_series, *(old.rows + row for row in own.new_series)),
        "new_files": (*old.new_files, *(old.rows + row for row in own.new_files)),
    }
    kind = "new_series" if apart else "new_files"
    seams[kind] = tuple(sorted((*seams[kind], old.rows)))
    return replace(
        old,
        rows=old.rows + own.rows,
        batches=Cuts.of([*old.batches.runs, *own.batches.runs]),
        shards=old.shards + own.shards,
        before=_distributions(old.before, own.before),
        after=_distributions(old.after, own.after),
        new_series=seams["new_series"],
        new_files=seams["new_files"],
    )


def _distributions(
    old: dict[str, Distribution], own: dict[str, Distribution]
) -> dict[str, Distribution]:
    return {name: mixed(one, own[name]) for name, one in old.items() if name in own}


def _classes(old: Manifest, own: Manifest) -> dict[str, dict[str, dict[str, int]]]:
    """Return each split's `classes`, for the fields whose classes both list."""
    classes: dict[str, dict[str, dict[str, int]]] = {name: {} for name in old.splits}
    for field, counts in old.classes.items():
        new = own.classes.get(field, {})
        if new or not own.splits:
            none = {label: 0 for one in (*counts.values(), *new.values()) for label in one}
            for name, rows in counts.items():
                classes[name][field] = none | merge(rows, new.get(name, {}))
    return classes


def _meanings(base: Base, own: Meanings) -> dict[str, object]:
    """Return the dataset's meanings with any new classes, whose numbers are now taken for good."""
    meanings = dict(base.as_other.meanings)
    for name in meanings.keys() & own.keys():
        known = meanings[name].classes
        names, numbers = {label for label, _ in known}, {number for _, number in known}
        new = [(a, b) for a, b in own[name].classes if a not in names and b not in numbers]
        if known and new:
            meanings[name] = replace(meanings[name], classes=(*known, *new))
    if base.manifest.has_meanings and meanings == base.as_other.meanings:
        return base.manifest.meanings
    # The first release kept none, so the new files' are the best that is known.
    return meanings_as_data(meanings if base.manifest.has_meanings else {**own, **meanings})


def _renumbered(segment: Segment, numbers: list[int]) -> Segment:
    """Return a segment with the numbers that its files have among the inputs now."""
    return replace(
        segment,
        inputs=tuple(numbers[input] for input in segment.inputs),
        stretches=tuple(one._replace(input=numbers[one.input]) for one in segment.stretches),
        beside=tuple(one._replace(input=numbers[one.input]) for one in segment.beside),
        periods=tuple(one._replace(input=numbers[one.input]) for one in segment.periods),
    )
