"""A small real build, for how long the work takes and for what its tasks return."""

import time
from collections import Counter
from typing import NamedTuple
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import key_split
from distributed import Client, get_task_stream

import daskshard
from benchmarks.programs.builds import float_columns, table_job
from benchmarks.tables import Table
from daskshard.engine import stages
from daskshard.planning import regrouping, stints

COLUMNS, ROW_BYTES, PIECE_ROWS = 28, 28 * 4 + 8, 2**18
TASKS = {
    "read-summarize-chunk": "summarize",
    "regroup-rows-chunk": "regroup",
    "write-shards-chunk": "write",
}


class Sample(NamedTuple):
    """The seconds that a header takes, and a row in each pass; and real results of tasks."""

    seconds: dict
    description: object
    summary: object
    receipts: object


def job_of(folder):
    return table_job(folder, COLUMNS)


def measure(folder, pieces):
    """Build so many pieces on one thread, in the way of a large build."""
    table, job = Table(pieces, PIECE_ROWS, COLUMNS), job_of(folder / "sample")
    (folder / "sample").mkdir()
    for file in range(pieces):
        floats, labels = table.simulate(file)
        columns = dict(zip(float_columns(COLUMNS), floats, strict=True), label=labels)
        pq.write_table(pa.table(columns), folder / "sample" / f"part.{file}.parquet")
    results, commit = [], stages.commit

    def keeping_results(draft, summary, splits, receipts, *rest):
        first_pass = draft.workspace.checkpoints.load_pass(0)
        results.extend([draft.plan.survey.descriptions[0], first_pass, receipts])
        return commit(draft, summary, splits, receipts, *rest)

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(processes=False, n_workers=1, threads_per_worker=1, **loopback) as client,
        mock.patch.object(stages, "commit", keeping_results),
        mock.patch.object(regrouping, "MOST_READS", 1),
        mock.patch.multiple(stints, MOST_ALONE=1, FEWEST_STINTS=1, _STINTS_A_THREAD=1),
        mock.patch.object(stages.Connection, "threads", return_value=1),
        mock.patch("daskshard.planning.routing._small_buckets", return_value=1),
    ):
        daskshard.build(job, folder / "warm-up", quiet=True)
        results.clear()
        with get_task_stream(client) as stream:
            daskshard.build(job, folder / "sample-out", quiet=True)
    seconds = Counter()
    for task in stream.data:
        if stage := TASKS.get(key_split(task["key"])):
            (span,) = (own for own in task["startstops"] if own["action"] == "compute")
            seconds[stage] += (span["stop"] - span["start"]) / table.rows
    assert len(seconds) == len(TASKS), seconds

    start = time.perf_counter()
    for input in job.source.locate()[0]:
        job.source.describe(input, job.piece_bytes, exact=True)
    return Sample({**seconds, "survey": (time.perf_counter() - start) / pieces}, *results)
