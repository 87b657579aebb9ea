"""The stretch of time that a file's rows cover."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskshard.core.meaning.span import Span
from daskshard.sources.index_spans import IndexSpan, sample_index
from daskshard.sources.parquet.file import UNNAMED_INDEX, ParquetFile
from daskshard.sources.parquet.surveying import extremes

_TIME_UNITS = {"days": "D", "milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_MOST_COLUMNS = 1000  # that are searched, besides those that are read


def span_of(file: ParquetFile, columns: Sequence[str], exact: bool) -> Span | None:
    """Return the span of pandas' time index, or else of the first column of dates, from the footer.

    Of a very wide file, only the index and the `columns` that are read count. With `exact`, the
    index is read, to tell whether the file is part of a time series.
    """
    index = [name for name in file.pandas_index if isinstance(name, str)]
    searched = file.names if len(file.names) <= _MOST_COLUMNS else columns
    name = next((name for name in [*index, *searched] if _stored_date_unit(file, name)), None)
    if name is None or (ends := extremes(file, name)) is None:
        return None
    span = Span.of(file.file, name, np.array(ends, np.int64), str(_stored_date_unit(file, name)))
    if UNNAMED_INDEX.fullmatch(name):
        span = replace(span, field="index")
    if exact and file.pandas_index == [name]:
        parts = (array.to_numpy(zero_copy_only=False) for array in file.arrays(name))
        if samples := sample_index(parts):
            return IndexSpan.sampled(span, samples, _constants(file, searched))
    return span


def _constants(file: ParquetFile, columns: Sequence[str]) -> dict[str, object]:
    """Return the stored value of those columns that the footer shows to have only one."""
    values = {}
    for column in filter(file.is_stored, columns):
        found = [chunk.statistics for chunk in file.chunks(column)]
        if all(own is not None and own.has_min_max for own in found):
            ends = {end for own in found for end in (own.min_raw, own.max_raw)}
            if len(ends) == 1:
                values[column] = ends.pop()
    return values


def _stored_date_unit(file: ParquetFile, column: str) -> str | None:
    """Return the NumPy unit in which a column of single dates is stored; None for any other."""
    if not file.is_stored(column):
        return None
    leaf = file.leaf(column)
    if leaf.physical_type not in ("INT32", "INT64") or leaf.path != column:
        return None
    logical = leaf.logical_type
    if leaf.max_repetition_level or logical.type not in ("DATE", "TIMESTAMP"):
        return None
    return f"datetime64[{_TIME_UNITS[json.loads(logical.to_json()).get('timeUnit', 'days')]}]"
