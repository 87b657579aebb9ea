"""The check that no group has two classes, where groups are dealt class by class.

No summary of bounded size can tell that. So each piece stages its distinct pairs of group and
class by ranges of the groups' positions, and a task gathers each range.
"""

from __future__ import annotations

import numpy as np

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, take
from daskshard.core.schema import Field, Schema
from daskshard.core.tables import from_table
from daskshard.engine import staging
from daskshard.engine.context import TaskContext
from daskshard.engine.pieces import PieceTask
from daskshard.errors import DaskshardError
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Chosen
from daskshard.planning.value_splits.classes import label_of
from daskshard.planning.value_splits.positions import positions_of
from daskshard.planning.value_splits.rule import Candidates, Rule
from daskshard.sources.base import Piece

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


def stage(
    sections: int, task: PieceTask, chosen: Chosen, candidates: Candidates, context: TaskContext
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
    staging.stage(context.checkpoints.census, _name(task.number), pairs, own, sections)


def refuse(sections: int, plan: BuildPlan, context: TaskContext, connection: Connection) -> None:
    """On the client: raise an error that names two rows of one group, if they differ in class."""
    shared = context, len(plan.survey.pieces)
    results = dict(connection.map(_find, range(sections), shared, name="check-groups"))
    rows = next(filter(None, map(results.get, range(sections))), None)
    if rows is None:
        return
    tasks = [(plan.survey.pieces[number], offset) for number, offset in rows]
    found = dict(connection.map(_describe, tasks, context, name="trace-row"))
    first, second = (plan.job.source.error_at(*tasks[n], found[n]) for n in range(2))
    raise DaskshardError(
        f"One group has two classes.\n  {first}\n  {second}\n`stratify` deals whole groups class "
        "by class. Give it a field that has one value in each group, or leave it out.",
        file=second.file,
    )


def _name(piece: int) -> str:
    return f"pairs-{piece}"


def _distinct(pairs: Batch) -> Array:
    """Return the place of each pair's first row, by rising position."""
    positions, classes = np.asarray(pairs["position"]), np.asarray(pairs["class"])
    order = np.lexsort((classes, positions))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(positions[order]) != 0) | (np.diff(classes[order]) != 0)
    return np.asarray(order[is_new])


def _find(section: int, shared: tuple[TaskContext, int]) -> list[tuple[int, int]] | None:
    """Return the piece and the offset of two rows of one group that differ in class, if any do."""
    context, pieces = shared
    names = map(_name, range(pieces))
    pairs = from_table(staging.unstage(context.checkpoints.census, names, section, _PAIRS), _PAIRS)
    pairs = take(pairs, _distinct(pairs))
    twice = np.flatnonzero(np.diff(np.asarray(pairs["position"])) == 0)
    if not twice.size:
        return None
    both = take(pairs, slice(twice[0], twice[0] + 2))
    return sorted(zip(*(np.asarray(both[n]).tolist() for n in ("piece", "offset")), strict=True))


def _describe(task: tuple[Piece, int], context: TaskContext) -> str:
    """Return a row's group and its class, in words."""
    (piece, offset), chooser = task, context.chooser
    rule = chooser.rule
    assert rule is not None
    batch = context.read_fields(piece, chooser.inputs)
    fields = chooser.selection.select(batch, np.arange(piece.rows) == offset, rule.reads).fields
    (label,) = rule.classes(fields, "stratify").counts()
    group = "the file"
    if rule.split.by is not None:
        group = f"{rule.split.by} {label_of(rule.keys(fields).tolist()[0])!r:.80}"
    return f"{group} has {rule.split.stratify} {label!r:.80}"
