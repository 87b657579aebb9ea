"""The check that no group has two classes, where groups are dealt class by class.

No summary of bounded size can tell that. So each piece stages its distinct pairs of group and
class by ranges of the groups' positions, and a task gathers each range. The dataset keeps the
pairs, unless they are very many, since an append reads no old file.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, row_count, take
from daskshard.core.schema import Field, Schema, row_width
from daskshard.core.storage.files import Folder
from daskshard.core.storage.numbering import numbered
from daskshard.core.tables import from_table
from daskshard.display.progress import Progress
from daskshard.engine import staging
from daskshard.engine.bundled_staging import BundledStaging
from daskshard.engine.context import TaskContext
from daskshard.engine.pieces import Bundle, PieceTask, piece_tasks
from daskshard.engine.regroup import StagedRows, regroup
from daskshard.errors import DaskshardError
from daskshard.format import group_classes
from daskshard.planning.base import REBUILD, Base
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Chosen
from daskshard.planning.regrouping import Regrouping
from daskshard.planning.stints import cut_stints, stint_count
from daskshard.planning.value_splits.classes import label_of
from daskshard.planning.value_splits.positions import positions_of
from daskshard.planning.value_splits.rule import Candidates

_ROWS_A_SECTION = 2**20
_PAIRS: Schema = {
    "position": Field("uint64"),
    "class": Field("uint64"),
    "piece": Field("int64"),
    "offset": Field("int64"),
}


def prepare(plan: BuildPlan, context: TaskContext) -> Regrouping | None:
    """On the client: return the pairs' way to their ranges, or None if no check is needed."""
    rule = plan.chooser.rule
    if not (rule and rule.has_groups and rule.split.stratify):
        return None
    _folder(context).create()
    ranges = plan.survey.rows // _ROWS_A_SECTION + 1
    return Regrouping.of(len(plan.bundles), ranges, _most_bytes(plan), plan.remote)


def hold(
    way: Regrouping, task: PieceTask, chosen: Chosen, candidates: Candidates, file: BundledStaging
) -> None:
    """On a worker: give the file the first row of each pair of group and class in a piece."""
    assert candidates.positions is not None
    assert candidates.strata is not None
    labels = np.array([str(label).encode() for label in candidates.strata.labels], object)
    pairs: Batch = {
        "position": candidates.positions,
        "class": positions_of(labels)[candidates.strata.codes],
        "piece": np.full(len(chosen.places), task.number, np.int64),
        "offset": chosen.places.astype(np.int64),
    }
    pairs = take(pairs, _distinct(pairs))
    file.stage(pairs, way.sections_of(0, _ranges_of(way.buckets, pairs)), way.fan_outs[0])


def stage(bundle: Bundle, file: BundledStaging, context: TaskContext) -> None:
    staging.stage(_folder(context), numbered(bundle.number), *file.joined())


def _ranges_of(count: int, pairs: Batch) -> Array:
    return (np.asarray(pairs["position"]) >> np.uint64(32)).astype(np.int64) * count >> 32


def _folder(context: TaskContext) -> Folder:
    return context.checkpoints.census / "pairs"


def _most_bytes(plan: BuildPlan) -> int:
    return plan.survey.rows * row_width(_PAIRS)


class _Section(NamedTuple):
    """The piece and offset of two rows of one group that differ in class; or else its pairs."""

    mixed: list[tuple[int, int]]
    pairs: Batch | None = None  # not if they are too many to keep


def check(
    way: Regrouping,
    plan: BuildPlan,
    context: TaskContext,
    connection: Connection,
    progress: Progress,
) -> list[str]:
    """On the client: refuse a group that has two classes, naming its rows. Return any warning."""
    sections, nbytes, folder = way.buckets, _most_bytes(plan), _folder(context)
    ranges_of = functools.partial(_ranges_of, sections)
    regroup(StagedRows(folder, _PAIRS, nbytes, way, ranges_of), context, connection, progress)
    stints = cut_stints([1] * sections, stint_count(sections, nbytes, connection.threads()))
    shared = context, way, 2 * group_classes.MOST_GROUPS // sections
    with context.heartbeat.heard(connection, progress):
        results = dict(connection.map(_find_in_each, stints, shared, name="check-groups"))
    found: list[_Section] = [one for number in sorted(results) for one in results[number]]
    if rows := next((section.mixed for section in found if section.mixed), None):
        first, second = _described(rows, plan, context, connection)
        raise DaskshardError(
            f"One group has two classes.\n  {first}\n  {second}\nA group stays whole, so "
            "`stratify` needs one class for each group. Give it a field that has one value in "
            "each group, or leave it out.",
            file=second.file,
        )
    if not (plan.job.split and plan.job.split.by):  # a file is in no later segment
        return []
    kept = [section.pairs for section in found if section.pairs is not None]
    if len(kept) < sections or sum(map(row_count, kept)) > group_classes.MOST_GROUPS:
        return _warn_of_unchecked(plan.base) if plan.base else []
    pairs = {name: np.concatenate([np.asarray(own[name]) for own in kept]) for name in _PAIRS}
    content = group_classes.encode(np.stack([pairs["position"], pairs["class"]], 1))
    context.checkpoints.save_group_classes(content)
    return _check_against(plan.base, pairs, plan, context, connection) if plan.base else []


def _check_against(
    base: Base,
    pairs: dict[str, Array],
    plan: BuildPlan,
    context: TaskContext,
    connection: Connection,
) -> list[str]:
    """Refuse a group that had another class in an earlier segment, and so maybe another split."""
    names = list(filter(group_classes.is_file_name, base.manifest.other_files))
    for name in names if len(pairs["position"]) else ():
        old = group_classes.read_pairs(base.folder, name)
        places = pairs["position"].searchsorted(old[:, 0]).clip(max=len(pairs["position"]) - 1)
        moved = (pairs["position"][places] == old[:, 0]) & (pairs["class"][places] != old[:, 1])
        if moved.any():
            place = places[moved.argmax()]
            row = int(pairs["piece"][place]), int(pairs["offset"][place])
            (error,) = _described([row], plan, context, connection)
            raise DaskshardError(
                f"{error}, but another in {base.where}. With `stratify`, a group's split depends "
                f"on its class, so this group could end up in two splits. {REBUILD}",
                file=error.file,
            )
    return _warn_of_unchecked(base) if len(names) < len(base.segments) else []


def _warn_of_unchecked(base: Base) -> list[str]:
    return [
        f"{base.where} has too many groups to record the class of each. A group that comes again "
        "with another class is not noticed, and may be in two splits."
    ]


def _described(
    rows: list[tuple[int, int]], plan: BuildPlan, context: TaskContext, connection: Connection
) -> list[DaskshardError]:
    pieces = piece_tasks(plan)
    tasks = [(pieces[number], offset) for number, offset in rows]
    found = dict(connection.map(_describe, tasks, context, name="trace-row"))
    return [
        plan.job.source.error_at(task.piece, offset, found[n])
        for n, (task, offset) in enumerate(tasks)
    ]


def _distinct(pairs: Batch) -> Array:
    """Return the place of each pair's first row, by rising position."""
    positions, classes = np.asarray(pairs["position"]), np.asarray(pairs["class"])
    # Regrouping mixes the pieces, and the first row of the input is the one to name.
    order = np.lexsort((np.asarray(pairs["piece"]), classes, positions))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(positions[order]) != 0) | (np.diff(classes[order]) != 0)
    return np.asarray(order[is_new])


def _find_in_each(sections: range, shared: tuple[TaskContext, Regrouping, int]) -> list[_Section]:
    return [_find(section, *shared) for section in shared[0].heartbeat.during(sections)]


def _find(section: int, context: TaskContext, way: Regrouping, most: int) -> _Section:
    staged = staging.unstage(_folder(context), *way.of_bucket(section), _PAIRS, context.attempt)
    pairs = from_table(staged, _PAIRS)
    pairs = take(pairs, _distinct(pairs))
    twice = np.flatnonzero(np.diff(np.asarray(pairs["position"])) == 0)
    if not twice.size:
        return _Section([], pairs if row_count(pairs) <= most else None)
    both = take(pairs, slice(twice[0], twice[0] + 2))
    rows = zip(*(np.asarray(both[n]).tolist() for n in ("piece", "offset")), strict=True)
    return _Section(sorted(rows))


def _describe(task: tuple[PieceTask, int], context: TaskContext) -> str:
    """Return a row's group and its class, in words."""
    (own, offset), chooser = task, context.chooser
    rule = chooser.rule
    assert rule is not None
    row = own.rows(context.read_fields(own.piece, chooser.inputs)).only(np.array([offset]))
    fields = chooser.selection.select(
        row.batch, np.ones(1, bool), rule.reads, input_rows=row.numbers
    ).fields
    (label,) = rule.classes(fields, "stratify").counts()
    group = "the file"
    if rule.split.by is not None:
        group = f"{rule.split.by} {label_of(rule.keys(fields).tolist()[0])!r:.80}"
    return f"{group} has {rule.split.stratify} {label!r:.80}"
