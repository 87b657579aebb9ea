"""Finding out all that can be known of one input row."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from daskshard.core.causes import cause_in_words
from daskshard.core.storage.urls import PathLike
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.format.segments import Segment, next_row
from daskshard.job.job import Job, Split, steps_of
from daskshard.job.stored import stored_option
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.planning.base import Base
from daskshard.report.tracing import shards
from daskshard.report.tracing.counting import MOST_THREADS, Counter, Say
from daskshard.report.tracing.files import input_named, row_number
from daskshard.report.tracing.following import Way, fate_of, follow, steps_before
from daskshard.report.tracing.reading import Reading, job_of
from daskshard.report.tracing.result import Cut, Trace
from daskshard.steps.stored import Functions, warn_of_other_code


def open_traceable(path: PathLike) -> Dataset:
    """Open a whole dataset, also by the folder of one split, if it records its input."""
    dataset = open_dataset(path)
    if not dataset.description.is_manifest:
        raise UsageError(
            f"{dataset.folder} was written by another program, which doesn't record where its rows "
            "came from. Build the dataset with daskshard to trace them."
        )
    return replace(dataset, splits=dataset.manifest.splits)


def trace_row(
    dataset: Dataset, file: str, row: int, functions: Functions | None = None, say: Say = print
) -> Trace:
    """Trace a row of the file that a user names. `say` is told if that will take long."""
    return _Tracer(dataset, file, row, functions, say).trace()


class _Tracer:
    """Asks one question after another. What stands in the way of one needn't stop the next."""

    def __init__(
        self, dataset: Dataset, file: str, row: int, functions: Functions | None, say: Say
    ) -> None:
        self.dataset, self.manifest, self.where = dataset, dataset.manifest, str(dataset.folder)
        self.input, self.row = input_named(self.manifest, self.where, file), row
        self.file = list(self.manifest.origin.inputs)[self.input]
        self.functions, self.say = functions, say
        self.segments = Base(self.manifest, dataset.folder).segments
        self.index = next((n for n, s in enumerate(self.segments) if self.input in s.inputs), 0)
        self.id_field = self._option("row_id", str | None, None)
        self.seed = self._option("seed", int, 0)
        self.shuffle_seed = self.seed if self._option("shuffle", bool, False) else None
        self.obstacles: list[DaskshardError] = []

    def _option(self, name: str, hint: object, default: object) -> Any:
        return stored_option(self.manifest, self.where, name, hint, default)

    @contextlib.contextmanager
    def _if_possible(self) -> Iterator[None]:
        try:
            yield
        except DaskshardError as error:
            self.obstacles.append(error)

    def trace(self) -> Trace:
        job, reading = None, None
        with self._if_possible():
            job = job_of(self.manifest, self.where, self.functions)
            reading = Reading.whole(job, self.manifest, self.where, self.index)
        segment = reading.replayed.segment if reading else self.segments[self.index]
        if not (reading or self.manifest.segments):  # only its files would tell the row's number
            raise self.obstacles[0]
        number = row_number(segment, self.input, self.row, self.file, self._left_out(reading))
        if job and not reading:
            reading = self._around(job, segment, number)

        found = Trace(self.file, self.row, number, segment.width, id_field=self.id_field)
        found, way = self._followed(found, reading) if reading else (found, Way({}, (), {}))
        found = self._placed(found, reading)
        if not (found.place or found.is_absent or found.as_read):
            raise self.obstacles[0]
        if found.place:
            found = self._checked(found, way)
        return replace(found, obstacles=tuple(self.obstacles))

    def _left_out(self, reading: Reading | None) -> list[str]:
        """Return the causes for which the source itself may have left out rows of the file."""
        if reading is None:  # the source's causes come first, and are the rows without a number
            lacking = self.manifest.rows_read - next_row(self.segments)
            return list(self.manifest.cut_flow)[:1] if lacking else []
        survey = reading.replayed.survey
        return [
            cause
            for input, description in zip(survey.inputs, survey.descriptions, strict=True)
            if any(self.file == str(file) for file in input.files)
            for cause in description.dropped
        ]

    def _around(self, job: Job, segment: Segment, number: int) -> Reading | None:
        """Survey the row's own files, unless the others decide which steps make a window."""
        try:
            if segment.width == 1:
                return Reading.around(job, self.manifest, self.where, segment, number)
        except DaskshardError as error:
            if error.file == self.file:  # any other only follows from the first obstacle
                self.obstacles.insert(0, error)
        return None

    def _followed(self, found: Trace, reading: Reading) -> tuple[Trace, Way]:
        """Read the row, and take it through the cuts and the steps."""
        survey, chooser = reading.replayed.survey, reading.chooser(self.manifest.dropped)
        steps, way = steps_of(reading.job), Way({}, (), {})
        with self._if_possible():
            row = reading.row(self.input, self.row, self._in_segment(found))
            with self._if_possible():
                fate = fate_of(chooser, row, survey.input_fields, survey.meanings)
                if isinstance(fate, Cut):
                    reason = cause_in_words(fate.cause, self.manifest.origin.job, rows=1)
                    found = replace(found, cut=fate, reason=reason)
                    steps = steps[: steps_before(fate, chooser)]
                elif reading.job.split or not self._option("split", Split | None, None):
                    found = replace(found, split=reading.job.split_names[fate])
            way = follow(
                row.batch,
                found.number,
                survey.input_fields,
                survey.meanings,
                steps,
                self.manifest.steps,
            )
            self.obstacles += [stage.error for stage in way.stages if stage.error]
            for text in warn_of_other_code(steps, self.manifest.origin.dependencies):
                warn(text)
        return replace(found, as_read=way.as_read, stages=way.stages), way

    def _in_segment(self, found: Trace) -> int:
        return found.number - self.segments[self.index].first_row

    def _placed(self, found: Trace, reading: Reading | None) -> Trace:
        """Find the row's place by arithmetic, or else by its id, or else by reading other rows."""
        names = list(self.manifest.splits)
        counter = self._counter(reading)
        if counter and counter.deciding is None and not (found.cut or found.split):
            found = replace(found, split=names[counter.label_of(self._in_segment(found))])
        if counter and found.split and not (self.id_field and counter.reads_values):
            rows = shards.rows_of_segment(self.dataset, self.index, found.split)
            with self._if_possible():
                split = names.index(found.split)
                rank = counter.rank(self._in_segment(found), split, len(rows), self.say)
                if not 0 <= rank < len(rows):
                    return replace(found, is_absent=True)
                return replace(found, place=shards.place_of(self.dataset, found.split, rows[rank]))
        if self.id_field is None:
            return found
        names.sort(key=lambda name: name != found.split)
        place = shards.place_of_id(
            self.dataset, self.index, self.id_field, found.number, self.shuffle_seed, names
        )
        return replace(found, place=place, is_absent=place is None)

    def _counter(self, reading: Reading | None) -> Counter | None:
        if reading and reading.is_whole:
            _, survey, assignment, _ = reading.replayed
            chooser = reading.chooser(self.manifest.dropped)
            if not (chooser.rule or chooser.selection.filters):
                return Counter(survey, assignment, self.shuffle_seed)
            # A user's function needn't be fit for threads.
            threads = 1 if self.functions else MOST_THREADS
            deciding = reading.job.source.for_tasks(), chooser
            return Counter(survey, assignment, self.shuffle_seed, deciding, threads)
        written = (shards.rows_of_segment(self.dataset, self.index, n) for n in self.dataset.splits)
        if sum(map(len, written)) < self.segments[self.index].rows:
            return None
        split = self._option("split", Split | None, None)
        return Counter.without_files(
            self.segments[: self.index + 1], split, self.seed, self.shuffle_seed
        )

    def _checked(self, found: Trace, way: Way) -> Trace:
        """Read the row back, and hold it against the one that was computed."""
        assert found.place is not None
        stored = shards.stored_values(self.dataset, found.place)
        stored_id = int(stored.pop(self.id_field).array) if self.id_field else None
        computed = {} if found.cut else way.final
        return replace(
            found,
            stored=shards.with_meanings(stored, computed),
            stored_id=stored_id,
            check=shards.compare(stored, computed),
        )
