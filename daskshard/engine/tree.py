"""Tree reductions of summaries over a dataframe's partitions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from daskshard.cluster.connection import Connection
from daskshard.core.statistics import merge

_FAN_IN = 8


def reduction(frame: Any, summarize: Callable[..., dict[Any, Any]], *args: Any) -> Any:
    """Each `summarize(partition, *args)`, merged in a tree whose shape their number decides."""
    meta = pd.DataFrame({"summary": pd.Series(dtype=object)})
    boxes = frame.map_partitions(
        _boxed, summarize, args, meta=meta, enforce_metadata=False, token="summarize"
    )
    # Optimized here, so that rows are read and summarized in one task, and never sent anywhere.
    return boxes.reduction(_merge_boxes, meta=meta, split_every=_FAN_IN).optimize()


def compute(connection: Connection, reduced: Any) -> dict[Any, Any]:
    ((_, result),) = connection.results(reduced)
    summary: dict[Any, Any] = result["summary"].iloc[0]
    return summary


def _boxed(frame: pd.DataFrame, summarize: Callable[..., Any], arguments: Any) -> pd.DataFrame:
    return pd.DataFrame({"summary": [summarize(frame, *arguments)]})


def _merge_boxes(boxes: pd.DataFrame) -> pd.DataFrame:
    # Dask also calls this on an example of its own, to learn the result's type.
    summaries = [summary for summary in boxes["summary"] if isinstance(summary, dict)]
    return pd.DataFrame({"summary": [functools.reduce(merge, summaries, {})]})
