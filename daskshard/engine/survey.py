"""The first stage: read the inputs' headers on the workers, and decide what to do with them."""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeAlias

import cloudpickle
import dask

from daskshard.cluster.activity import working_on
from daskshard.cluster.connection import Connection, WorkersDied
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.wording import listing
from daskshard.display.progress import Progress
from daskshard.engine.frames import LARGE_GRAPHS
from daskshard.engine.heartbeat import Heartbeat
from daskshard.job.job import Job
from daskshard.planning.base import Base
from daskshard.planning.build_plan import BuildPlan, plan_build
from daskshard.planning.describing import Described, Describer, is_remote, sharing
from daskshard.planning.memory import check_pieces
from daskshard.planning.splits import with_file_splits
from daskshard.planning.survey import survey_inputs
from daskshard.planning.survey_tasks import Share
from daskshard.sources.base import Input

Known: TypeAlias = "dict[str, tuple[Input, Described]]"
"""The inputs that this build has described, by their names. Skipping a file leaves those alone."""


def survey(
    job: Job,
    inputs: list[Input],
    base: Base | None,
    known: Known,
    connection: Connection,
    progress: Progress,
) -> BuildPlan:
    """Return the plan of a build. What headers show to be impossible is refused here."""

    def on_workers(describe: Describer, inputs: Sequence[Input]) -> list[Described]:
        heartbeat = Heartbeat(f"survey-{secrets.token_hex(8)}")
        with heartbeat.heard(connection, progress):
            return _Surveyor(describe, heartbeat, connection, progress).describe_new(inputs, known)

    inputs = with_file_splits(job.split, inputs)
    found = survey_inputs(job.source, inputs, job.piece_bytes, exact=True, map=on_workers)
    plan = plan_build(job, found, base)
    check_pieces(found, connection.memory_limit(), job.source.smaller_pieces)
    return plan


@dataclass(frozen=True)
class _Parcel:
    """Values in one pickle. Dask would search a list, and pickle each value apart at each hop."""

    content: bytes = field(repr=False)  # Dask logs arguments, and a URL may hold a secret

    @classmethod
    def of(cls, values: list[Any]) -> _Parcel:
        return cls(cloudpickle.dumps(values))

    def __sizeof__(self) -> int:  # by which Dask decides where a task runs, and what to spill
        return len(self.content)

    def open(self) -> list[Any]:
        return list(pickle.loads(self.content))


_Item: TypeAlias = "tuple[Input, Sequence[Any]]"
"""An input or a part, and futures of what tasks have found in its parts, if any have."""
_Shared: TypeAlias = "tuple[Describer, Heartbeat]"


@dataclass(frozen=True)
class _Surveyor:
    """Describes inputs in two rounds of tasks: the parts of those with many files, and then all."""

    describe: Describer
    heartbeat: Heartbeat
    connection: Connection
    progress: Progress

    def describe_new(self, inputs: Sequence[Input], known: Known) -> list[Described]:
        """Return each input's description, and add those that are new to `known`."""
        names, found = list(map(str, inputs)), dict[int, Described]()
        for number, (name, input) in enumerate(zip(names, inputs, strict=True)):
            if (earlier := known.get(name)) and earlier[0] == input:
                found[number] = earlier[1]
        numbers = [number for number in range(len(inputs)) if number not in found]
        new, source = [inputs[number] for number in numbers], self.describe.source
        share = Share.of(source, new, self.connection.threads())
        parts = {
            place: own
            for place, input in enumerate(new)
            if share.is_exceeded_by(input) and (own := source.parts_of(input))
        }
        total = len(inputs) + sum(len(own) - 1 for own in parts.values())
        self.progress.begin("survey", total, "files")

        of_parts, cuts = self._describe_parts(parts, share), share.cut(new)
        tasks = [[(new[place], of_parts.get(place, ())) for place in cut] for cut in cuts]
        for task, parcel in self._run(_describe, tasks):
            for place, one in zip(cuts[task], parcel.open(), strict=True):
                found[numbers[place]] = one
                known[names[numbers[place]]] = new[place], one
            units = sum(place not in parts for place in cuts[task])
            self.progress.advance("survey", task, units=units)
        return [found[number] for number in range(len(inputs))]

    def _describe_parts(
        self, parts: dict[int, Sequence[Input]], share: Share
    ) -> dict[int, list[Any]]:
        """Return futures of what each input's parts hold. That may be much, as every time step."""
        cuts = [(place, cut) for place, own in parts.items() for cut in share.cut(own)]
        tasks = [[(parts[place][number], ()) for number in cut] for place, cut in cuts]
        parcels = {}
        for task, parcel in self._run(_describe_parts, tasks, gather=False):
            parcels[task] = parcel
            self.progress.advance("survey", ("parts", task), units=len(tasks[task]))
        by_input: dict[int, list[Any]] = {place: [] for place in parts}
        for task, (place, _) in enumerate(cuts):
            by_input[place].append(parcels[task])
        return by_input

    def _run(
        self,
        function: Callable[[list[_Parcel], _Shared], _Parcel],
        tasks: Sequence[Sequence[_Item]],
        gather: bool = True,
    ) -> Iterator[tuple[int, Any]]:
        """Yield the number and the result of each task, as they finish."""
        if not tasks:
            return
        with dask.config.set(LARGE_GRAPHS):
            shared = self.describe, self.heartbeat
            futures = self.connection.submit(
                function, list(map(_arguments, tasks)), shared, name="survey-files"
            )
        try:
            yield from self.connection.finishing(
                futures, lambda task: listing(input for input, _ in tasks[task]), gather=gather
            )
        except WorkersDied as error:
            items = [item for task in error.suspects for item in tasks[task]]
            if len(items) > 1:
                # With no other task on its worker, only the very file that workers die of fails.
                for item in items:
                    list(self._run(function, [[item]], gather))
            raise


def _arguments(task: Sequence[_Item]) -> list[Any]:
    """Return a parcel of the inputs and their numbers of futures, and then all those futures."""
    inputs = _Parcel.of([(input, len(futures)) for input, futures in task])
    return [inputs, *(future for _, futures in task for future in futures)]


def _describe_parts(task: list[_Parcel], shared: _Shared) -> _Parcel:
    parts = [part for part, _ in task[0].open()]
    return _Parcel.of(list(_in_runs(shared[0].part, parts, shared)))


def _describe(task: list[_Parcel], shared: _Shared) -> _Parcel:
    describe, inputs, parcels = shared[0], [], iter(task[1:])
    for input, count in task[0].open():
        found = [one for parcel in islice(parcels, count) for one in parcel.open()]
        inputs.append(describe.source.with_parts(input, found) if count else input)
    return _Parcel.of(sharing(_in_runs(describe, inputs, shared)))


def _in_runs(call: Callable[[Input], Any], inputs: list[Input], shared: _Shared) -> Iterator[Any]:
    describe, heartbeat = shared
    for run in heartbeat.during(describe.runs(inputs)):
        working_on(listing(run, 3))
        yield from side_by_side(call, run, remote=is_remote(run[0]))
