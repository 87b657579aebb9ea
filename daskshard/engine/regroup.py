"""The extra pass of a very large shuffle, from bands to buckets. `shuffle` says why."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from distributed import get_worker

from daskshard.core.batch import take
from daskshard.engine import frames
from daskshard.engine.route import Route
from daskshard.engine.staging import stage, tally, unstage
from daskshard.engine.tree import reduction
from daskshard.planning.shuffle import KEY, Shuffle, regrouped_name


def regrouping(route: Route, shuffle: Shuffle) -> Any:
    """A reduction that regroups the staged rows, and counts those of each bucket."""
    frame = frames.from_tasks(
        _read_band,
        list(product(shuffle.groups, range(shuffle.bands))),
        route,
        route.staged_schema,
        label="regroup",
    )
    return reduction(frame, _stage_buckets, route, shuffle)


def _read_band(task: tuple[range, int], route: Route) -> pd.DataFrame:
    group, band = task
    frame = pd.DataFrame()
    if route.work.recall(f"staged/{regrouped_name(group, band)}") is None:
        frame = frames.to_frame(
            unstage(route.work.staged, map(str, group), band, route.staged_schema)
        )
    frame.attrs = {"task": task}
    return frame


def _stage_buckets(frame: pd.DataFrame, route: Route, shuffle: Shuffle) -> dict[int, int]:
    group, band = frame.attrs["task"]
    name = regrouped_name(group, band)
    counts: dict[int, int] | None = route.work.recall(f"staged/{name}")
    if counts is None:
        batch = frames.to_batch(frame, route.staged_schema)
        buckets = shuffle.bucket_of(np.asarray(batch[KEY]))
        order = np.argsort(buckets, kind="stable")
        stage(
            route.work.staged, name, take(batch, order), buckets[order] % shuffle.band, shuffle.band
        )
        counts = tally(buckets)
        route.work.remember(f"staged/{name}", counts)
    get_worker().log_event(f"{route.attempt}-regroup", [name, sum(counts.values())])
    return counts
