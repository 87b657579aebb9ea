"""Columns of each kind, and steps run over partitions as the engine runs them."""

import functools
import json
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from daskshard.core.batch import Ragged, Sparse, concat, offsets_of, row_count, take, with_zeros
from daskshard.core.declarations import as_data
from daskshard.core.schema import schema_of
from daskshard.core.statistics import merge
from daskshard.steps import steps_from_data
from daskshard.steps.chains import schema_after, unfitted
from daskshard.steps.fitting import apply_steps, fit_steps, summarize_steps

seeds = st.integers(0, 2**16)
cuts = st.lists(st.integers(0, 12), max_size=4)
KINDS = ("dense", "sparse", "ragged")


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
    """Twelve rows of shape (4 or ragged, 2, 3), half of them zeros."""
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
    given = steps = tuple(steps)
    for column in batch.values():
        for array in [column] if isinstance(column, np.ndarray) else vars(column).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
    rows = row_count(batch)
    edges = [0, *sorted(min(cut, rows) for cut in cuts), rows]
    parts = [take(batch, slice(*pair)) for pair in pairwise(edges)]
    statistics, warnings, passes, changed = [], [], 0, Counter()
    while any(map(unfitted, steps)):
        summaries = functools.reduce(merge, [summarize_steps(steps, part) for part in parts])
        steps, measured, warned = fit_steps(steps, summaries)
        statistics, warnings, passes = statistics + measured, warnings + warned, passes + 1
    data, statistics = json.loads(json.dumps([as_data(steps), statistics], allow_nan=False))
    assert steps_from_data(data, "here") == steps
    results = [apply_steps(steps, part, changed) for part in parts]
    result = {name: concat([part[name] for part in results]) for name in results[0]}
    assert _types(schema_of(result)) == _types(schema_after(given, schema_of(batch)))
    return Run(result, steps, statistics, warnings, changed, passes)


def _types(schema):
    return [(name, field.dtype, field.shape) for name, field in schema.items()]
