"""Tracing a row in this process, and what `load` says of it."""

import numpy as np

import daskshard
from daskshard.report.tracing.tracer import open_traceable, trace_row
from tests.support import invoke_cli


def traced(out, file, row, functions=None):
    return trace_row(open_traceable(out), str(file), row, functions)


def said(out, file, row, *flags, status=0):
    """The command's output, with its errors."""
    result = invoke_cli("trace", out, file, row, *flags)
    assert result.exit_code == status, result.output
    return result.output


def loaded_at(out, place, field):
    return daskshard.load(out, place.split)[place.batch][field][place.in_batch]


def assert_agrees(trace):
    """It is written, and every stored field was computed again, to the bit."""
    assert trace.obstacles == ()
    assert trace.place is not None
    assert trace.split == trace.place.split
    assert not trace.disagrees
    assert set(trace.check.equal) == set(trace.stored)


def assert_is_loaded(out, trace):
    for name, value in trace.stored.items():
        row = loaded_at(out, trace.place, name)
        np.testing.assert_array_equal(row[: len(value.array)] if np.ndim(row) else row, value.array)
