"""Many calls on Dask's delayed values, as one collection with one layer of tasks.

A delayed call for each partition would add a layer each, and Dask's work on a graph grows with its
layers times its keys.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef


def _together(*results: Any) -> tuple[Any, ...]:
    return results


@dataclass(frozen=True)
class Calls:
    """A Dask collection whose keys are `(name, number)`. It computes to a list of the results."""

    graph: Mapping[Any, Any]
    name: str
    count: int

    __dask_optimize__ = staticmethod(Delayed.__dask_optimize__)
    __dask_scheduler__ = staticmethod(Delayed.__dask_scheduler__)

    @classmethod
    def of(cls, function: Callable[..., Any], calls: Sequence[Sequence[Any]], name: str) -> Calls:
        """Return `function(*arguments)` for each call. Delayed arguments are computed first."""
        name, tasks = f"{name}-{secrets.token_hex(16)}", {}
        for number, arguments in enumerate(calls):
            given = (TaskRef(one.key) if isinstance(one, Delayed) else one for one in arguments)
            tasks[name, number] = Task((name, number), function, *given)
        delayed = (one for arguments in calls for one in arguments if isinstance(one, Delayed))
        # The partitions of one collection share its graph, so one stands for all.
        needed = {tuple(one.__dask_layers__()): one for one in delayed}
        return cls(
            HighLevelGraph.from_collections(name, tasks, [*needed.values()]), name, len(calls)
        )

    def in_groups(self, size: int, name: str) -> Calls:
        """Return a collection of the same results, as tuples of up to `size` consecutive ones."""
        name, keys, tasks = f"{name}-{secrets.token_hex(16)}", self.__dask_keys__(), {}
        for number, start in enumerate(range(0, self.count, size)):
            results = map(TaskRef, keys[start : start + size])
            tasks[name, number] = Task((name, number), _together, *results)
        return Calls(HighLevelGraph.from_collections(name, tasks, [self]), name, len(tasks))

    def __dask_graph__(self) -> Mapping[Any, Any]:
        return self.graph

    def __dask_keys__(self) -> list[tuple[str, int]]:
        return [(self.name, number) for number in range(self.count)]

    def __dask_layers__(self) -> tuple[str]:
        return (self.name,)

    def __dask_tokenize__(self) -> str:
        return self.name

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[str, int]]:
        return Calls, (self.name, self.count)
