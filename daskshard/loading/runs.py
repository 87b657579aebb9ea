"""A split's runs: the stretches of rows that follow one another without a break."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.schema import Schema
from daskshard.core.spacing import are_usual, evened, rounding_of, usual_step
from daskshard.core.units import calendar_of, counts_dates
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError, warn
from daskshard.format.breaks import read_breaks
from daskshard.format.columns import is_one_number
from daskshard.format.manifest import Manifest
from daskshard.loading.dataset import Dataset
from daskshard.loading.scalars import read_scalars

_IN_STRETCHES = "a split by `contiguous=True`, `by` or `where`"
_REFUSALS = {
    "shuffled": "was shuffled when it was built. Build it without `shuffle`, and shuffle at load.",
    "drawn": f"has its rows split at random, one by one. Build it with {_IN_STRETCHES}.",
    "unknown": "lacks rows that its source left out, and doesn't record where they were. "
    "Build it with a source that takes every row, and drop rows with a filter.",
}
_NOT_RECORDED = (
    "doesn't record which of its rows follow one another. Build it again with this release and "
    f"--overwrite, without `shuffle`, and with no split or {_IN_STRETCHES}."
)


@dataclass(frozen=True)
class Runs:
    """Where each run starts and the last one ends, and how many breaks each cause made.

    `doubtful` counts the breaks between files that may be one series after all.
    """

    edges: Array
    causes: dict[str, int]
    doubtful: int


def find_runs(dataset: Dataset, split: str, along: str | None) -> Runs:
    """Return a split's runs, or raise `UsageError` if the dataset can't tell them."""
    _require_order(dataset)
    breaks = _recorded_breaks(dataset)
    breaks["dropped rows or rows of another split"] = _left_out(dataset, split)
    if dataset.group_by:
        values, lengths = dataset.group_runs(split)
        changes = offsets_of(lengths)[1:-1][values[1:] != values[:-1]]
        breaks[f"a change of {dataset.group_by!r}"] = changes
    new_files = _in_joined(dataset, "new_files")
    known, doubtful = np.concatenate(list(breaks.values())), 0
    if along is None:
        breaks["the start of a file (give `along` if the files are one series)"] = new_files
        doubtful = len(np.setdiff1d(new_files, known))
    else:
        breaks[f"a gap in {along!r}"] = _gaps(dataset, split, along, known)
    edges = np.unique(np.concatenate([[0, dataset.splits[split].rows], *breaks.values()]))
    return Runs(edges, {cause: len(rows) for cause, rows in breaks.items() if len(rows)}, doubtful)


def _require_order(dataset: Dataset) -> None:
    manifest = dataset.manifest
    order = manifest.row_order or _evident_order(manifest)
    if order != "input":
        cause = _REFUSALS[order] if order else _NOT_RECORDED
        raise UsageError(f"Windows needs rows in their order, but {dataset.folder} {cause}")


def _evident_order(manifest: Manifest) -> str | None:
    """Return the order that a manifest with no record of it proves, if any."""
    job = manifest.origin.job
    if job.get("shuffle"):
        return "shuffled"
    split = job.get("split") or {}
    # With `within`, a split has a block of each group, and nothing tells where those meet.
    one_block = len(manifest.splits) == 1 or (split.get("contiguous") and not split.get("within"))
    whole_file = len(manifest.origin.inputs) == 1 and not manifest.dropped
    return "input" if one_block and whole_file else None


def _recorded_breaks(dataset: Dataset) -> dict[str, Array]:
    return {
        "the start of another split": _split_starts(dataset)[1:],
        "a file with other path fields or coordinates": _in_joined(dataset, "new_series"),
    }


def _split_starts(dataset: Dataset) -> Array:
    return offsets_of([part.rows for part in dataset.parts])[:-1]


def _in_joined(dataset: Dataset, name: str) -> Array:
    """Return rows that each of the chosen splits lists, as rows of all of them together."""
    parts = zip(dataset.parts, _split_starts(dataset), strict=True)
    return np.concatenate(
        [np.array(getattr(part, name), np.int64) + start for part, start in parts]
    )


def _left_out(dataset: Dataset, split: str) -> Array:
    starts = offsets_of([shard.rows for shard in dataset.splits[split].shards])
    found = dataset.beside_shards(split, lambda folder, _, shard: read_breaks(folder, shard))
    return np.concatenate([rows + start for rows, start in zip(found, starts, strict=False)])


def _gaps(dataset: Dataset, split: str, name: str, known: Array) -> Array:
    """Return the rows, besides the `known` breaks, that aren't one usual step after the last."""
    fields = dataset.format.fields
    if name not in fields:
        raise UsageError(f"{dataset.folder} has no field {name!r}. {suggestion(name, fields)}")
    if not is_one_number(field := fields[name]):
        raise UsageError(
            f"`along` needs one number or date a row, but {name!r} is {field}. Name another field."
        )
    masks = [mask for mask, other in fields.items() if other.mask_of == name]
    columns = read_scalars(dataset, split, [name, *masks])
    values = columns.pop(name)
    missing = np.any([~np.isfinite(values), *columns.values()], axis=0)
    values[missing] = 0

    rounding: float | None
    if values.dtype.kind == "f":
        rounding = float(np.spacing(np.abs(values).max()))
        steps = np.diff(values.astype(np.float64, copy=False))
    else:
        rounding = rounding_of(field.unit)
        steps = evened(np.diff(values.astype(np.int64, copy=False)), field.unit)
    unbroken = np.ones(len(steps), bool)
    unbroken[known - 1] = False
    goes_on = unbroken & ~(missing[1:] | missing[:-1])
    if goes_on.any():
        if not (usual := usual_step(steps[goes_on], rounding)):
            raise UsageError(
                f"{dataset.folder}: {name!r} mostly repeats from row to row in split {split}, so "
                "it has no usual step. Name a finer field, or sort the input so that the rows of "
                "each series lie together."
            )
        goes_on &= are_usual(steps, usual, rounding)
    return np.flatnonzero(unbroken & ~goes_on) + 1


class GapWatch:
    """Warns once if windows without `along` cross a gap in dates, as far as batches show it."""

    def __init__(self, fields: Schema) -> None:
        self._units = {
            name: field.unit
            for name, field in fields.items()
            if not field.shape and (counts_dates(field.unit) or calendar_of(field.unit))
        }

    def look_at(self, windows: Mapping[str, Array]) -> None:
        for name, unit in self._units.items():
            steps = np.diff(windows[name]).reshape(-1)
            if not steps.size or not 0 < steps.min() < steps.max():
                continue  # even, or no series
            steps = evened(steps, unit)
            usual = are_usual(
                steps, float(np.sort(steps)[(len(steps) - 1) // 2]), rounding_of(unit)
            )
            if 0.5 <= usual.mean() < 1:
                self._units = {}
                warn(
                    f"Some windows cross a gap in {name!r}. To leave those windows out, give "
                    f"Windows along={name!r}."
                )
                return
