"""How many of a build's tasks the scheduler and client get through in a second of their CPU."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import daskshard
from daskshard import sources, steps

PIECES, ROWS = 600, 10


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client,
    ):
        table = pa.table({"a": np.arange(PIECES * ROWS)})
        pq.write_table(table, Path(folder, "a.parquet"), row_group_size=ROWS)
        job = daskshard.Job(
            sources.Parquet(Path(folder, "a.parquet")),
            steps=[steps.Standardize("a")],
            batches=daskshard.Batches(2 * ROWS + 1),
            layout=daskshard.Layout(records_per_shard=1),
            piece_bytes=8 * ROWS,
        )
        __import__("daskshard.engine.stages")
        start = time.process_time()
        daskshard.build(job, Path(folder, "out"), quiet=True)
        seconds, tasks = time.process_time() - start, client.cluster.scheduler.n_tasks
        print(f"{tasks:,} tasks in {seconds:.1f} s of CPU: {tasks / seconds:.0f} a second")


if __name__ == "__main__":
    main()
