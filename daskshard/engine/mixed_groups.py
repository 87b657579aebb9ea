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
from daskshard.core.schema import Field, Schema
from daskshard.core.tables import from_table
from daskshard.engine import staging
from daskshard.engine.bundled_staging import BundledStaging
from daskshard.engine.context import TaskContext
from daskshard.engine.pieces import Bundle, PieceTask, piece_tasks
from daskshard.errors import DaskshardError
from daskshard.format import group_classes
from daskshard.planning.base import REBUILD, Base
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Chosen
from daskshard.planning.value_splits.classes import label_of
from daskshard.planning.value_splits.positions import positions_of
from daskshard.planning.value_splits.rule import Candidates, Rule

_ROWS_A_SECTION = 2**20
_PAIRS: Schema = {
    "position": Field("uint64"),
    "class": Field("uint64"),
    "piece": Field("int64"),
    "offset": Field("int64"),
}


def section_count(rule: Rule, rows: int) -> int:
    """Return the number of ranges to check, which is 0 if the rule needs no check."""
    return rows // _ROWS_A_SECTION + 1 if rule.has_groups and rule.split.stratify else 0


def staging_of(bundle: Bundle, context: TaskContext) -> BundledStaging:
    """On a worker: return what takes the pairs of a bundle's pieces."""
    write = functools.partial(staging.stage, context.checkpoints.census, _name(bundle.number))
    return BundledStaging(write, len(bundle.tasks))


def stage(
    sections: int, task: PieceTask, chosen: Chosen, candidates: Candidates, file: BundledStaging
) -> None:
    """On a worker: save the first row of each pair of group and class in a piece."""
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
    own = (np.asarray(pairs["position"]) >> np.uint64(32)).astype(np.int64) * sections >> 32
    file.stage(pairs, own, sections)


class _Section(NamedTuple):
    """The piece and offset of two rows of one group that differ in class; or else its pairs."""

    mixed: list[tuple[int, int]]
    pairs: Batch | None = None  # not if they are too many to keep


def check(
    sections: int, plan: BuildPlan, context: TaskContext, connection: Connection
) -> list[str]:
    """On the client: refuse a group that has two classes, naming its rows. Return any warning."""
    shared = context, len(plan.bundles), 2 * group_classes.MOST_GROUPS // max(sections, 1)
    results = dict(connection.map(_find, range(sections), shared, name="check-groups"))
    found: list[_Section] = [results[number] for number in range(sections)]
    if rows := next((section.mixed for section in found if section.mixed), None):
        first, second = _described(rows, plan, context, connection)
        raise DaskshardError(
            f"One group has two classes.\n  {first}\n  {second}\n`stratify` deals whole groups "
            "class by class. Give it a field that has one value in each group, or leave it out.",
            file=second.file,
        )
    if not (found and plan.job.split and plan.job.split.by):  # a file is in no later segment
        return []
    kept = [section.pairs for section in found if section.pairs is not None]
    if len(kept) < sections or sum(map(row_count, kept)) > group_classes.MOST_GROUPS:
        return _warn_of_unchecked(plan.base) if plan.base else []
    pairs = {name: np.concatenate([np.asarray(own[name]) for own in kept]) for name in _PAIRS}
    content = group_classes.encode(np.stack([pairs["position"], pairs["class"]], 1))
    context.checkpoints.save_group_classes(content)
    return _check_against(plan.base, pairs, plan, context, connection) if plan.base else []


def _check_against(
    base: Base, pairs: dict[str, Array], plan: BuildPlan, context: TaskContext, link: Connection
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
            (error,) = _described([row], plan, context, link)
            raise DaskshardError(
                f"{error}, but another in {base.where}. `stratify` deals whole groups class by "
                f"class, so this one could come into two splits. {REBUILD}",
                file=error.file,
            )
    return _warn_of_unchecked(base) if len(names) < len(base.segments) else []


def _warn_of_unchecked(base: Base) -> list[str]:
    return [
        f"A segment of {base.where} has too many groups to keep their classes. A group that "
        "comes again with another class is not noticed, and may be in two splits."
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


def _name(bundle: int) -> str:
    return f"pairs-{bundle}"


def _distinct(pairs: Batch) -> Array:
    """Return the place of each pair's first row, by rising position."""
    positions, classes = np.asarray(pairs["position"]), np.asarray(pairs["class"])
    order = np.lexsort((classes, positions))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(positions[order]) != 0) | (np.diff(classes[order]) != 0)
    return np.asarray(order[is_new])


def _find(section: int, shared: tuple[TaskContext, int, int]) -> _Section:
    context, bundles, most = shared
    names = map(_name, range(bundles))
    pairs = from_table(staging.unstage(context.checkpoints.census, names, section, _PAIRS), _PAIRS)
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
