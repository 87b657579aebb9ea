"""One attempt at a dataset: find it up to date, or hold its folder and run the stages."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from daskshard.cluster.connection import Cluster, Connection
from daskshard.cluster.session import remove_log, session
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.inventory import has_files
from daskshard.core.storage.names import BUILD
from daskshard.display.progress import Progress
from daskshard.display.terminal import show_progress
from daskshard.engine.output.goal import Goal
from daskshard.engine.output.lease import Lease
from daskshard.engine.output.workspace import (
    Workspace,
    holding,
    refuse_holding_input,
    room_for_a_copy,
)
from daskshard.errors import warn
from daskshard.format.manifest import Manifest, Origin
from daskshard.job.job import Job
from daskshard.planning.appending import new_inputs
from daskshard.planning.origin import input_names, origin_of
from daskshard.planning.survey import NoRows
from daskshard.sources import Data
from daskshard.sources.base import Input


@dataclass(frozen=True)
class Attempt:
    """Where and how to build. The attributes are arguments of `build`."""

    folder: Folder
    overwrite: bool
    append: bool
    cluster: Cluster
    quiet: bool
    performance_report: str | None

    def run(self, job: Job) -> tuple[Manifest, bool]:
        """Return the job's dataset, and whether all of that was there already."""
        if isinstance(job.source, Data):
            return self._from_data(job, job.source)
        return self._from_files(job)

    def _from_files(self, job: Job) -> tuple[Manifest, bool]:
        folder = self.folder
        job.source.refresh()
        inputs, warnings = job.source.locate()
        for warning in warnings:
            warn(warning)
        goal = self._goal(job, origin_of(job, inputs))
        refuse_holding_input(folder, goal.origin)
        # Without unfinished work nothing is written, so a read-only folder can be up to date.
        if not has_files(folder / BUILD) and isinstance(found := goal.find(folder), Manifest):
            return found, True
        try:
            return self._from_inputs(goal, inputs, warnings)
        except NoRows as error:
            if not (self.append and (manifest := Manifest.find(folder))):
                raise
            warn(f"Nothing is appended to {folder}. {error}")
            return manifest, True

    def _from_inputs(
        self, goal: Goal, inputs: list[Input], warnings: list[str]
    ) -> tuple[Manifest, bool]:
        folder, job = self.folder, goal.job
        with self._holding() as lease, Workspace.open(folder, goal, lease) as work:
            if work.finished:
                return work.finished, True
            names = input_names(inputs)
            if work.base:
                inputs = new_inputs(job, work.base, goal.origin, inputs)
            files = [file for input in inputs for file in input.files]
            with self._connected(files, lease) as (connection, progress):
                # Only now, since it imports Dask: a dataset that is up to date needs none.
                from daskshard.engine.stages import run_stages

                return run_stages(job, inputs, names, warnings, work, connection, progress), False

    def _from_data(self, job: Job, source: Data) -> tuple[Manifest, bool]:
        """Compute the data first: nothing but its values can tell whether it has changed."""
        folder = self.folder
        self._refuse_other_dataset(job)
        with (
            self._holding() as lease,
            room_for_a_copy(folder) as copy,
            self._connected([], lease) as (connection, progress),
        ):
            from daskshard.engine.compute import compute_data
            from daskshard.engine.stages import run_stages

            source = compute_data(source, job.piece_bytes, copy, connection, progress)
            job, inputs = replace(job, source=source), source.locate()[0]
            with Workspace.open(folder, self._goal(job, origin_of(job, inputs)), lease) as work:
                if work.finished:
                    return work.finished, True
                names = input_names(inputs)
                return run_stages(job, inputs, names, [], work, connection, progress), False

    def _refuse_other_dataset(self, job: Job) -> None:
        """Raise before any data is computed, if the folder is in the way whatever its values."""
        folder, origin = self.folder, origin_of(job, [])
        refuse_holding_input(folder, origin)
        if not (self.overwrite or has_files(folder / BUILD)):
            if manifest := Manifest.find(folder):
                origin = replace(origin, inputs=manifest.origin.inputs)
            self._goal(job, origin).find(folder)

    def _goal(self, job: Job, origin: Origin) -> Goal:
        return Goal(job, origin, self.overwrite, self.append)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[Lease]:
        with holding(self.folder) as lease:
            remove_log(self.folder)
            yield lease

    @contextlib.contextmanager
    def _connected(
        self, files: Sequence[File], lease: Lease
    ) -> Iterator[tuple[Connection, Progress]]:
        """Start or join the cluster, whose workers must see the files and the folder."""
        report = self.performance_report
        with (
            show_progress(self.quiet) as progress,
            session(self.cluster, progress, files, self.folder, lease.folder, report) as connection,
        ):
            yield connection, progress
