"""The tasks of the first pass: each filters, counts and measures pieces, and may stage them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, concat, portions, row_bytes, take
from daskshard.core.missing import expose_masks, flatten_batch
from daskshard.core.permutation import sorting_order
from daskshard.core.statistics import Profile, SizeCounts, Summary, merge
from daskshard.core.statistics.profile import profile_input
from daskshard.core.statistics.sizes import SIZE_BINS
from daskshard.core.tables import to_table
from daskshard.display.progress import Progress
from daskshard.engine.bundled_staging import BundledStaging
from daskshard.engine.context import TaskContext
from daskshard.engine.doubts import Doubts, Watcher
from daskshard.engine.frames import Finished, Names
from daskshard.engine.merging import Branches
from daskshard.engine.passes import Pass
from daskshard.engine.pieces import Bundle, PieceTask, bundle_tasks, naming_the_row
from daskshard.engine.stints import Advance, Ending
from daskshard.job.job import fitted_splits
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Chosen
from daskshard.planning.route import Counts, SortedRows, Stage, Table, tally
from daskshard.planning.series import Ends
from daskshard.planning.staged_routes import Shuffled
from daskshard.planning.value_splits.classes import ClassCounts, Classes
from daskshard.sources.bad_files import BadFiles

MOST_LISTED_CLASSES = 1000

# Gives the keys of rows, from their splits and their numbers in the input
_SortKeys = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class PassSummary(Summary):
    """What the first pass finds in some pieces.

    Attributes
    ----------
    blocks
        The kept rows of each block.
    dropped, changed
        The other rows, and the values that steps changed before staging, by cause.
    steps
        The summary of the training rows for each step that can be fitted now, by its number.
    before
        The profile of each field as it was read, by split.
    sizes
        Where rows differ in size: each split's rows and bytes, by range of keys.
    doubts
        What the rows show of conditions that may be mistaken.
    bad
        The files that can't be read, with their errors, by the number of the piece.
    classes
        The rows of each class, by split and by field.
    ends
        Where each split's part of each piece starts and ends in the input, unless it is shuffled.
    """

    blocks: Counts
    dropped: dict[str, int]
    changed: dict[str, int] = field(default_factory=dict)
    steps: dict[int, Any] = field(default_factory=dict)
    before: dict[int, dict[str, Profile]] = field(default_factory=dict)
    sizes: dict[int, SizeCounts] = field(default_factory=dict)
    doubts: Doubts = field(default_factory=Doubts)
    bad: dict[int, BadFiles] = field(default_factory=dict)
    classes: dict[int, dict[str, ClassCounts]] = field(default_factory=dict)
    ends: Ends = field(default_factory=dict)

    def merge(self, other: PassSummary) -> PassSummary:
        names = [part.name for part in fields(self)]
        return PassSummary(*(merge(getattr(self, name), getattr(other, name)) for name in names))


class _Stepped(NamedTuple):
    """The rows to stage, any sizes of the rows to fit on, the changed values and the summaries."""

    carried: Batch
    nbytes: Array
    changed: dict[str, int]
    summaries: dict[int, Any]


def first_pass(
    plan: BuildPlan, context: TaskContext, connection: Connection, progress: Progress
) -> PassSummary:
    """Return the summary of all pieces."""
    survey, bundles = plan.survey, bundle_tasks(plan)
    progress.begin("summarize", len(survey.pieces), "pieces")
    work = FirstPass(
        context=context,
        schema=survey.schema,
        all_rows=survey.rows,
        split_rows=tuple(plan.assignment.counts),
        fitted_splits=fitted_splits(plan.job),
        class_fields=plan.class_fields,
        measures_sizes=plan.rows_differ_in_size,
    )
    found: PassSummary = work.run(
        bundles, [one.nbytes for one in bundles], connection, progress
    ).root
    return found


@dataclass(frozen=True)
class FirstPass(Pass[Bundle]):
    """Gives each bundle's `Branches`, of `PassSummary`."""

    all_rows: int
    split_rows: tuple[int, ...]
    fitted_splits: tuple[int, ...]
    class_fields: tuple[str, ...]
    measures_sizes: bool

    stage = "summarize"
    names = Names("read", "summarize", "merge-summaries")

    def read(self, bundle: Bundle) -> Table | Finished:
        """A bad file doesn't stop the pass: the others are to be found too, and the work kept."""
        if not (found := self.context.checkpoints.load_bundle(bundle.number)):
            batch, bad = bundle.read(self.context.read_input, self.context)
            if not bad:
                return to_table(batch)
            found = bundle.failed(PassSummary({}, {}, bad=bad), PassSummary({}, {}))
        return Finished(found)

    def summarize(self, bundle: Bundle, batch: Batch) -> Ending:
        file = BundledStaging(len(bundle.tasks))
        of_piece = functools.partial(self._of_piece, file.stage, self._sort_keys(bundle))
        found = bundle.summarize(of_piece, batch, self.context)

        def ending() -> tuple[Branches, Advance]:
            if self.context.route.stages_rows:
                self.context.stage(bundle.number, *file.joined())
            self.context.checkpoints.save_bundle(bundle.number, found)
            return self.ended(bundle, found)

        return ending

    def advance(self, bundle: Bundle, summary: Branches) -> Advance:
        dropped = functools.reduce(merge, (own.dropped for own in summary.summaries))
        return Advance(bundle.rows, bundle.nbytes, dropped, len(bundle.tasks))

    def _sort_keys(self, bundle: Bundle) -> _SortKeys:
        """Return the route's `sort_keys`. Small pieces look theirs up among those of the bundle."""
        sort_keys = functools.partial(self.context.route.sort_keys, all_rows=self.all_rows)
        if len(bundle.tasks) == 1:
            return sort_keys
        start = bundle.tasks[0].start
        ranks = sort_keys(np.zeros(bundle.rows, np.int8), np.arange(start, start + bundle.rows))
        return lambda splits, rows: splits.astype(np.int64) * self.all_rows + ranks[rows - start]

    def _of_piece(
        self, stage: Stage, sort_keys: _SortKeys, task: PieceTask, batch: Batch
    ) -> PassSummary:
        """Filter and sort a piece's rows, measure them, and hand them to the route."""
        route, watcher = self.context.route, Watcher(task.piece.input)
        touches: dict[str, int] = {}  # of a user's steps, in rows that are dropped too
        chosen = self._choose(task, batch, watcher, touches)
        rows = self._in_order(task, batch, chosen, sort_keys)
        spans = self._spans(rows.splits)
        self.context.note_drift(task.piece, rows.batch)
        before = {
            split: profile_input(take(rows.batch, span), self.split_rows[split], task.number)
            for split, span in enumerate(spans)
            if span.start < span.stop
        }

        def run_on(places: Array) -> None:
            self._run_steps(take(rows.batch, places), rows.numbers[places], rows.splits[places])

        with naming_the_row(self.context, task, run_on, rows.numbers - task.start):
            carried, nbytes, changed, steps = self._run_steps(rows.batch, rows.numbers, rows.splits)
        sizes = self._sizes(nbytes, rows.keys, spans) if self.measures_sizes else {}
        blocks = route.keep(task.number, rows._replace(batch=carried), stage)

        measured = changed | touches, steps, before, sizes, watcher.doubts
        ends = {
            (split, task.number): (int(rows.numbers[span.start]), int(rows.numbers[span.stop - 1]))
            for split, span in enumerate(spans)
            if span.start < span.stop and not isinstance(route, Shuffled)
        }
        classes = self._classes(chosen)
        return PassSummary(blocks, chosen.dropped, *measured, classes=classes, ends=ends)

    def _run_steps(self, batch: Batch, numbers: Array, splits: Array) -> _Stepped:
        """Take rows through the steps that are ready, in the route's portions."""
        carried, nbytes, measured = [], [], None
        for own in portions(len(numbers), self.context.route.rows_at_once):
            part = self._run_on_portion(take(batch, own), numbers[own], splits[own])
            carried.append(part.carried)
            nbytes.append(part.nbytes)
            found = part.changed, part.summaries
            measured = found if measured is None else merge(measured, found)
        assert measured is not None
        joined = {name: concat([own[name] for own in carried]) for name in carried[0]}
        return _Stepped(joined, np.concatenate(nbytes), *measured)

    def _run_on_portion(self, batch: Batch, numbers: Array, splits: Array) -> _Stepped:
        route, pipeline = self.context.route, self.context.pipeline
        carried, changed = pipeline.apply(batch, 0, route.steps_before, numbers)
        if not (pipeline.unfitted_count or self.measures_sizes):
            return _Stepped(carried, np.zeros(0, np.int64), changed, {})
        # The writers apply these steps again, and it is they who count the changed values.
        ready, _ = pipeline.apply(carried, route.steps_before, pipeline.ready_count, numbers)
        training = self._training(splits)
        summaries = pipeline.summarize(
            take(ready, training), pipeline.ready_count, numbers[training]
        )
        nbytes = row_bytes(flatten_batch(ready)) if self.measures_sizes else np.zeros(0, np.int64)
        return _Stepped(carried, nbytes, changed, summaries)

    def _choose(
        self, task: PieceTask, batch: Batch, watcher: Watcher, touches: dict[str, int]
    ) -> Chosen:
        rows, choose = task.rows(batch), self.context.chooser.choose
        with naming_the_row(
            self.context, task, lambda own: choose(rows.only(own), self.class_fields)
        ):
            return choose(rows, self.class_fields, watcher, touches)

    def _in_order(
        self, task: PieceTask, batch: Batch, chosen: Chosen, sort_keys: _SortKeys
    ) -> SortedRows:
        """Return the chosen rows in the order of the output."""
        places, splits = chosen.places, chosen.splits
        keys = sort_keys(splits, task.start + places)
        if not (keys[1:] > keys[:-1]).all():  # then one copy both filters and sorts
            order = sorting_order(keys)
            places = order if len(places) == task.piece.rows else places.take(order)
            splits, keys = splits.take(order), keys.take(order)
            batch = take(batch, places)
        elif len(places) < task.piece.rows:
            batch = take(batch, places)
        return SortedRows(batch, splits, task.start + places, keys, task.piece, places)

    def _training(self, splits: Array) -> slice | Array:
        """Return the rows that statistics come from; as a slice, they need no copy."""
        is_fitted = np.array([own in self.fitted_splits for own in range(len(self.split_rows))])
        rows = np.flatnonzero(is_fitted[splits])
        if rows.size and rows[-1] - rows[0] + 1 == rows.size:
            return slice(int(rows[0]), int(rows[-1]) + 1)
        return rows

    def _classes(self, chosen: Chosen) -> dict[int, dict[str, ClassCounts]]:
        if not self.class_fields:
            return {}
        fields = expose_masks(chosen.fields, self.class_fields)[0]
        classes = {name: Classes.of(fields[name]) for name in self.class_fields}
        return {
            split: {
                name: ClassCounts.of(own.counts(chosen.splits == split), MOST_LISTED_CLASSES)
                for name, own in classes.items()
            }
            for split in tally(chosen.splits)
        }

    def _spans(self, splits: Array) -> list[slice]:
        """Return where each split lies among sorted rows."""
        ends = splits.searchsorted(range(len(self.split_rows) + 1)).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def _sizes(self, nbytes: Array, keys: Array, spans: list[slice]) -> dict[int, SizeCounts]:
        width = -(-self.all_rows // SIZE_BINS)
        bins = keys % self.all_rows // width
        return {split: SizeCounts.of(bins[span], nbytes[span]) for split, span in enumerate(spans)}
