"""Columns of each kind, and steps run over partitions as the engine runs them."""

import functools
import json
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from daskshard import steps as s
from daskshard.core.batch import (
    Masked,
    Ragged,
    Sparse,
    concat,
    offsets_of,
    row_count,
    take,
    with_zeros,
)
from daskshard.core.declarations import as_data
from daskshard.core.missing import flatten_schema
from daskshard.core.schema import schema_of
from daskshard.core.statistics import merge
from daskshard.steps.pipeline import Pipeline

seeds = st.integers(0, 2**16)
cuts = st.lists(st.integers(0, 12), max_size=4)
KINDS = ("dense", "sparse", "ragged")
STEP_CLASSES = [getattr(s, name) for name in s.__all__]


class Run(NamedTuple):
    batch: dict
    steps: tuple
    statistics: list
    warnings: list
    changed: Counter
    passes: int


def ragged(rows, dtype=None):
    values = np.concatenate([np.asarray(row, dtype) for row in rows])
    return Ragged(values, offsets_of([len(row) for row in rows]))


def drawn(kind, seed, nans=True):
    """Return twelve rows of shape (4 or ragged, 2, 3), half of them zeros."""
    rng = np.random.default_rng(seed)
    values = rng.normal(1, 3, (12, 4, 2, 3)) * (rng.random((12, 4, 2, 3)) < 0.5)
    values[rng.random(values.shape) < 0.05 * nans] = np.nan
    values[rng.integers(1, 12)] = 0
    values += 0.0
    if kind == "ragged":
        return ragged([values[0], *(row[: rng.integers(5)] for row in values[1:])])
    return Sparse.from_dense(values) if kind == "sparse" else values


def rows_of(column):
    column = with_zeros(column)
    if isinstance(column, Ragged):
        return [column.values[start:stop] for start, stop in pairwise(column.offsets)]
    return list(column)


def assert_rows(column, expected, rtol=1e-12, atol=1e-12):
    for row, other in zip(rows_of(column), expected, strict=True):
        assert np.shape(row) == np.shape(other)
        np.testing.assert_allclose(row, other, rtol, atol)


def run(steps, batch, cuts=()):
    """Fit and apply steps over read-only partitions, with the fitted steps sent through JSON."""
    given = pipeline = Pipeline(steps=tuple(steps))
    for column in batch.values():
        _make_read_only(column)
    rows = row_count(batch)
    edges = [0, *sorted(min(cut, rows) for cut in cuts), rows]
    parts = [take(batch, slice(*pair)) for pair in pairwise(edges)]
    numbered = list(zip(parts, np.split(np.arange(rows), edges[1:-1]), strict=True))

    statistics, warnings, passes = [], [], 0
    while pipeline.unfitted_count:
        summaries = functools.reduce(
            merge, [pipeline.summarize(part, 0, own) for part, own in numbered]
        )
        pipeline, measured, warned = pipeline.fit(summaries)
        statistics, warnings, passes = statistics + measured, warnings + warned, passes + 1
    text = json.dumps([as_data(pipeline.steps), statistics], allow_nan=False)
    data, statistics = json.loads(text)
    assert s.steps_from_data(data, "here") == pipeline.steps

    results, counts = zip(
        *(pipeline.apply(part, numbers=own) for part, own in numbered), strict=True
    )
    result = {name: concat([part[name] for part in results]) for name in results[0]}
    planned = given.schema_after(flatten_schema(schema_of(batch)), len(given.steps))
    assert _types(schema_of(result)) == _types(planned)
    changed = sum(map(Counter, counts), Counter())
    return Run(result, pipeline.steps, statistics, warnings, changed, passes)


def _make_read_only(column):
    if isinstance(column, np.ndarray):
        column.flags.writeable = False
    elif isinstance(column, (Masked, Ragged, Sparse)):
        for part in vars(column).values():
            _make_read_only(part)


def _types(schema):
    return [(name, field.dtype, field.shape) for name, field in flatten_schema(schema).items()]
