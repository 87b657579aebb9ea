"""How batches ride in Dask dataframes. No other module knows it.

A partition is a pandas frame around a table of `core.tables`, indexed by its rows' numbers. A
task's result is the one cell of a frame of its own. Callers see only batches and results.
"""

from __future__ import annotations

import functools
import secrets
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr import new_collection

from daskshard.cluster.connection import Connection, Tolerated
from daskshard.cluster.long_errors import keeping_errors_whole
from daskshard.core.batch import Batch
from daskshard.core.schema import Schema, empty_batch
from daskshard.core.statistics import merge
from daskshard.core.tables import from_table, to_table
from daskshard.engine.merging import FAN_IN

# A graph lists the pieces, and never holds rows. So Dask's advice on large ones doesn't apply.
LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1TB"}
# These keep Dask from turning our columns into strings, and from joining our partitions.
GRAPH_OPTIONS = {
    "dataframe.convert-string": False,
    "optimization.tune.active": False,
    **LARGE_GRAPHS,
}

# Dask and pandas pay for each column at every step, so a wider table rides as one of structs.
_MOST_COLUMNS = 100
_ALL = "\0all"


class Names(NamedTuple):
    """The dashboard's names for a reduction's tasks. Dask joins the first two, of a word each."""

    reading: str
    working: str
    merging: str


@dataclass(frozen=True)
class Finished:
    """What a reader gives in the place of rows whose summary an earlier attempt has saved."""

    summary: Any


@dataclass(frozen=True)
class BatchFrame:
    """A Dask dataframe whose partitions are batches of `schema`, which tasks of a `name` read."""

    frame: Any
    schema: Schema
    name: str

    @classmethod
    def read(
        cls,
        read: Callable[[Any], Any],
        tasks: Sequence[Any],
        schema: Schema,
        *,
        name: str,
        starts: list[int] | None = None,
    ) -> BatchFrame:
        """Make a partition of the table `read(task)` for each task.

        `starts` has the number of each partition's first row, and then the number of rows.
        """
        with dask.config.set(GRAPH_OPTIONS):
            frame = dd.from_map(
                _read_partition,
                _Tasks(zip(tasks, starts or repeat(0), strict=False)),
                args=[_Shared(read)],
                meta=to_frame(to_table(empty_batch(schema))),
                divisions=starts,
                label=name,
                enforce_metadata=False,
            )
        return cls(frame, schema, name)

    def reduction(self, summarize: Callable[[Any, Batch], Any], names: Names) -> Results:
        """Merge the results of `summarize(task, batch)` in a tree.

        Results merge in the order of their partitions. As `Branches`, their floats add up alike
        whatever a partition holds.
        """
        with dask.config.set(GRAPH_OPTIONS):
            summaries = self.frame.map_partitions(
                _summarize_partition,
                _Shared((summarize, self.schema)),
                meta=_no_results(),
                enforce_metadata=False,
                token=names.working,
            )
            tree = summaries.reduction(_merge_results, meta=_no_results(), split_every=FAN_IN)
            # Optimized here, so that rows are read and summarized in one task, and never travel.
            # Dask would call the tree "customreduction", but for the name of its function.
            named = {"combine": _Merging(names.merging), "combine_kwargs": {}}
            return Results(new_collection(tree.optimize().expr.substitute_parameters(named)))

    def repartition(self, starts: list[int]) -> BatchFrame:
        """Cut the rows anew, at these first rows. The last entry is the number of rows."""
        # No row has that last number, so it does no harm that Dask's last division is closed.
        with dask.config.set(GRAPH_OPTIONS):
            return replace(self, frame=self.frame.repartition(divisions=starts))

    def map_partitions(
        self, function: Callable[[int, Batch], Any], *, name: str, only: list[int]
    ) -> Results:
        """Call `function(first row's number, batch)` for the partitions that `only` lists.

        The function may be large: each worker gets it once.
        """
        shared = _Shared((function, self.schema))
        with dask.config.set(GRAPH_OPTIONS):
            results = self.frame.map_partitions(
                _map_partition,
                dask.delayed(shared, name=f"{name}-plan-{shared.token}", traverse=False),
                meta=_no_results(),
                enforce_metadata=False,
                transform_divisions=False,
                token=name,
            )
            chosen = results.partitions[only] if len(only) < results.npartitions else results
        return Results(chosen, functools.partial(_in_reading_order, self.name))


@dataclass(frozen=True)
class Results:
    """The results of tasks that haven't run yet, one in each partition.

    `priority` gives that of a task by its key, where Dask's own order won't do.
    """

    frame: Any
    priority: Callable[[Any], int] | None = None

    @staticmethod
    def reduction(summarize: Callable[[Any], Any], tasks: Sequence[Any], names: Names) -> Results:
        """Merge the results of `summarize(task)` in a tree, where tasks read their own rows."""
        listed = BatchFrame.read(_no_rows, tasks, {}, name=names.reading)
        return listed.reduction(functools.partial(_without_rows, summarize), names)

    def as_finished(
        self, connection: Connection, despite: Tolerated = ()
    ) -> Iterator[tuple[int, Any]]:
        """Run the tasks, and yield the place and the value of each result as it comes.

        An error of a kind in `despite` stands for its result, and the other tasks go on.
        """
        with dask.config.set(GRAPH_OPTIONS):
            # The very expressions that Dask sends are held here until the end. A scheduler in this
            # process looks them up in a weak table, and fails if one is freed at that moment.
            optimized = self.frame.optimize()
            partitions = connection.results(optimized, despite, self.priority)
        for place, found in partitions:
            yield place, found if isinstance(found, despite) else found["result"].iloc[0].value

    def compute(self, connection: Connection) -> Any:
        """Run the tasks of a reduction, and return its result."""
        ((_, result),) = self.as_finished(connection)
        return result


class _Shared:
    """A value that Dask and pandas neither search, copy nor hash.

    Its token is new each time, so Dask takes no task's result from an earlier build.
    """

    def __init__(self, value: Any) -> None:
        self.value, self.token = value, secrets.token_hex(16)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __deepcopy__(self, memo: Any) -> _Shared:  # pandas copies a frame's attrs at every step
        return self


class _Tasks(UserList[Any]):
    """A list with a token, which spares Dask the hashing of all its items."""

    def __init__(self, items: Any) -> None:
        super().__init__(items)
        self.token = secrets.token_hex(16)

    def __dask_tokenize__(self) -> str:
        return self.token


def _in_reading_order(name: str, key: Any) -> int:
    """Have partitions read in turn, and all that follows from one come first.

    Dask would start on shards all over the input, each of which leaves the rest of a piece in
    memory until its neighbour's turn. Memory would then grow with the input.
    """
    return -1 - key[1] if isinstance(key, tuple) and key[0].startswith(name) else 0


def to_frame(table: Any, start: int = 0) -> pd.DataFrame:
    """Return a frame of the table's rows, whose index counts from `start`."""
    if table.num_columns > _MOST_COLUMNS:
        parts = [part.to_struct_array() for part in table.to_batches()]
        table = pa.table({_ALL: pa.chunked_array(parts, pa.struct(table.schema))})
    columns = map(pd.arrays.ArrowExtensionArray, table.columns)
    index = pd.RangeIndex(start, start + table.num_rows)
    return pd.DataFrame(dict(zip(table.column_names, columns, strict=True)), index, copy=False)


def to_batch(frame: pd.DataFrame, schema: Schema) -> Batch:
    table = pa.table({name: column.array.__arrow_array__() for name, column in frame.items()})
    if table.column_names == [_ALL]:
        table = pa.table(table[_ALL].flatten(), [member.name for member in table[_ALL].type])
    return from_table(table, schema)


def _no_rows(task: Any) -> Any:
    return pa.table({})


def _without_rows(summarize: Callable[[Any], Any], task: Any, batch: Batch) -> Any:
    return summarize(task)


@keeping_errors_whole()
def _read_partition(item: tuple[Any, int], read: _Shared) -> pd.DataFrame:
    task, start = item
    rows = read.value(task)
    if isinstance(rows, Finished):
        frame, task = pd.DataFrame(), rows
    else:
        frame = to_frame(rows, start)
    frame.attrs = {"task": _Shared(task)}
    return frame


@keeping_errors_whole()
def _summarize_partition(frame: pd.DataFrame, shared: _Shared) -> pd.DataFrame:
    summarize, schema = shared.value
    task = frame.attrs["task"].value
    if isinstance(task, Finished):
        return _result_frame(task.summary)
    return _result_frame(summarize(task, to_batch(frame, schema)))


@keeping_errors_whole()
def _map_partition(frame: pd.DataFrame, shared: _Shared) -> pd.DataFrame:
    function, schema = shared.value
    # Dask may renumber partitions, so only the index tells which one this is.
    return _result_frame(function(int(frame.index[0]), to_batch(frame, schema)))


@keeping_errors_whole()
def _merge_results(results: pd.DataFrame) -> pd.DataFrame:
    # Dask also calls this on an example of its own, to learn the result's type.
    summaries = [cell.value for cell in results["result"] if isinstance(cell, _Shared)]
    return _result_frame(functools.reduce(merge, summaries) if summaries else None)


class _Merging:
    """Merges the results of several tasks, under a name for the dashboard."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, results: list[pd.DataFrame]) -> pd.DataFrame:
        return _merge_results(pd.concat(results))


def _result_frame(result: Any) -> pd.DataFrame:
    return pd.DataFrame({"result": [_Shared(result)]})


def _no_results() -> pd.DataFrame:
    return pd.DataFrame({"result": pd.Series(dtype=object)})
