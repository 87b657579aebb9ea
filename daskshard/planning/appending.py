"""Whether a job can be appended to a dataset: it is the same job, with unchanged old inputs."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Origin
from daskshard.format.segments import Segment
from daskshard.job.job import Job, fitted_splits, steps_of
from daskshard.planning.base import Base
from daskshard.planning.origin import changes
from daskshard.sources import Data
from daskshard.sources.base import Input
from daskshard.steps import Lookup
from daskshard.steps.sheets import SIZE_LIMIT, read_sheet

_OR_REBUILD = "or rebuild the dataset with --overwrite"


def new_files(base: Base, origin: Origin) -> list[str]:
    """Return the inputs that no segment has. A bad file is tried again once anything is new."""
    old, held = base.manifest.origin.inputs, set(base.files_of(base.segments))
    new = [name for name in origin.inputs if name not in held]
    return new if any(old.get(name) != origin.inputs[name] for name in new) else []


def new_inputs(job: Job, base: Base, origin: Origin, inputs: list[Input]) -> list[Input]:
    """Return the inputs that an append reads, given all of the origin's."""
    return base.inputs_among(job.source, inputs, set(new_files(base, origin)))


def with_its_statistics(job: Job, base: Base, origin: Origin) -> Origin:
    """Return the origin with `statistics_from` as it was: an append takes the dataset's values."""
    name, old = redact(job.statistics_from or ""), base.manifest.origin.dependencies
    kept = {name: old[name]} if name in old and name in origin.dependencies else {}
    return replace(origin, dependencies=origin.dependencies | kept)


def obstacle(job: Job, base: Base, origin: Origin) -> str | None:
    """Return why the origin's new files can't be appended, with the way out, if they can't."""
    old, held = base.manifest.origin, base.files_of(base.segments)
    if isinstance(job.source, Data):
        return (
            "an append tells old rows from new ones by their files, and these rows come from "
            f"Python. Save the rows as files, {_OR_REBUILD}"
        )
    if gone := [name for name in held if name not in origin.inputs]:
        return (
            f"its input {listing(gone, 3)} {'is' if len(gone) == 1 else 'are'} no longer among "
            "the job's files. An append needs the old files too, and knows them by their full "
            "paths. If you have moved their folder, move it back, or leave a symbolic link in "
            "its old place and give the old paths. Otherwise put the old files back, "
            f"{_OR_REBUILD}"
        )
    if changed := [name for name in held if origin.inputs[name] != old.inputs[name]]:
        return (
            f"its input {listing(changed, 3)} {'has' if len(changed) == 1 else 'have'} changed in "
            "size or modification time. Restore the old files with their times (`cp -p` keeps "
            f"those), and save new rows in new files, {_OR_REBUILD}"
        )
    lists = list(map(redact, job.split.rows.values())) if job.split else []
    growing = {*lists, *(redact(step.table) for step in _lookups(job).values())}
    grown = {name: digest for name, digest in origin.dependencies.items() if name in growing}
    same = _with_extra_classes(old.job, origin.job)
    old = replace(old, job=same, inputs=origin.inputs, dependencies=old.dependencies | grown)
    if found := changes(old, with_its_statistics(job, base, origin)):
        return (
            f"it was built by another job: {listing(found, 4)}. Give the options that it was "
            f"built with, {_OR_REBUILD}"
        )
    if lists and list(origin.inputs)[: len(held)] != held:
        return (
            "the lists of row numbers count the old files' rows first, but the new file "
            f"{new_files(base, origin)[0]} comes before an old one. List the new files last, "
            f"{_OR_REBUILD}"
        )
    if base.manifest.taken_for_masks and (job.filters or job.steps):
        masks = listing(base.manifest.taken_for_masks)
        return f"{base.manifest.written_by} took {masks} for a null mask. Build it with --overwrite"
    if edit := edited_table(_lookups(job), base.segments[-1]):
        return f"{edit}. Undo that, and add new rows only at the table's end, {_OR_REBUILD}"
    return None


def _with_extra_classes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Let a vocabulary gain its class for unknown labels. No old row has one, or it had failed."""
    old = copy.deepcopy(old)
    for option in ("derive", "steps"):
        for step, now in zip(old.get(option, ()), new.get(option, ()), strict=False):
            if step["type"] == now["type"] == "vocabulary" and "unknown" in now:
                step.setdefault("unknown", now["unknown"])
    return old


def require_appendable(job: Job, base: Base, origin: Origin) -> None:
    if cause := obstacle(job, base, origin):
        hazard = rebuild_hazard(job, base, origin)
        raise DaskshardError(
            f"Nothing can be appended to {base.where}: {cause}. {hazard}".rstrip(), file=base.where
        )


def rebuild_hazard(job: Job, base: Base, new: Origin) -> str:
    """Return a sentence for a message, if building anew would draw the rows' splits anew."""
    split, old = job.split, base.manifest.origin
    if not (split and len(split.fractions) > 1 and old.job.get("split")):
        return ""
    deciding = ["split", "seed"]
    if split.by or split.by_file or split.stratify:
        deciding += ["derive", "filters"]
    same_job = all(old.job.get(option) == new.job.get(option) for option in deciding)
    sizes = [[(name, size) for name, (size, _) in own.inputs.items()] for own in (old, new)]
    if same_job and sizes[0] == sizes[1] and len(base.segments) == 1:
        return ""
    training = job.split_names[fitted_splits(job)[0]]
    return (
        f"A rebuild splits all rows again, which would move held-out rows into {training!r}, and "
        "training rows into the held-out splits. "
    )


def table_digests(job: Job) -> dict[str, tuple[int, str]]:
    """Return a segment's `tables`."""
    tables = {number: _rows_of(step) for number, step in _lookups(job).items()}
    return {str(number): (len(rows), _digest(rows)) for number, rows in tables.items()}


def edited_table(lookups: Mapping[int, Lookup], segment: Segment) -> str | None:
    """Tell of a table that has changed since a segment. New keys at its end are no change."""
    for number, step in lookups.items():
        count, digest = segment.tables.get(str(number), (0, ""))
        if _digest(_rows_of(step)[:count]) != digest:
            return f"the first {count:,} rows of {redact(step.table)} have changed since the build"
    return None


def _lookups(job: Job) -> dict[int, Lookup]:
    return {n: step for n, step in enumerate(steps_of(job)) if isinstance(step, Lookup)}


def _rows_of(step: Lookup) -> list[tuple[str, ...]]:
    names = (step.key, *step.fields)
    sheet = read_sheet(read_file(step.table, SIZE_LIMIT), redact(step.table), names)
    return list(zip(*(sheet.cells[name] for name in names), strict=True))


def _digest(rows: list[tuple[str, ...]]) -> str:
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
