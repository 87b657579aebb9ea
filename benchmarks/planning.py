"""Time the client's work for 10^10 rows in simulated pieces, with a split and a shuffle.

No file is read and no task runs. Usage: python -m benchmarks.planning [PIECES]
"""

import re
import sys
import time
from pathlib import Path

import numpy as np

from daskshard import Job, Split
from daskshard.core.cuts import even
from daskshard.core.schema import Field
from daskshard.core.storage.files import File, Folder
from daskshard.engine.context import TaskContext
from daskshard.engine.first_pass import first_pass
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.engine.regroup import regroup_pass
from daskshard.engine.summarize import RowSummary
from daskshard.engine.write import write_pass
from daskshard.planning.build_plan import plan_build
from daskshard.planning.route import Block
from daskshard.planning.series import Breaks
from daskshard.planning.staged_routes import Regrouped
from daskshard.planning.survey import survey_inputs
from daskshard.sources import Parquet
from daskshard.sources.base import Description, Piece
from daskshard.sources.file_source import FileInput

PIECE_ROWS = 100_000
SCHEMA = {"features": Field("float32", (78,)), "label": Field("int64")}


def describe(_, inputs):
    return [Description(SCHEMA, [Piece(i, 0, PIECE_ROWS, PIECE_ROWS * 320)]) for i in inputs]


def main(pieces):
    start = time.perf_counter()

    def report(stage):
        # getrusage would start from the peak of the process that ran this one.
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
        print(f"{stage:<44} {time.perf_counter() - start:5.1f} s {peak:6.0f} MB", flush=True)

    job = Job(Parquet("simulated"), split=Split({"train": 0.8, "val": 0.2}), shuffle=True)
    inputs = [FileInput((File(f"/simulated/part.{n}.parquet", 1, "1"),)) for n in range(pieces)]
    survey = survey_inputs(job.source, inputs, job.piece_bytes, exact=False, map=describe)
    plan = plan_build(job, survey)
    splits = plan.shards()
    shards = sum(len(split.shards) for split in splits.values())
    report(f"plan of {survey.rows:,} rows, {shards:,} shards")

    context = TaskContext.of(plan, Checkpoints(Folder("/simulated/work"), Folder("/simulated/out")))
    sizes = [
        (split, stop - first)
        for split, buckets in enumerate(plan.route.shuffle.buckets)
        for first, stop in even(plan.assignment.counts[split], buckets)
    ]
    blocks = [Block(split, number, rows) for number, (split, rows) in enumerate(sizes)]
    no_breaks = Breaks(*np.zeros((3, 0), np.int64))
    summary = RowSummary(blocks, no_breaks, [], plan.pipeline.fit({}), {}, {}, {})
    passes = {"summarize": first_pass(plan, context)}
    if isinstance(plan.route, Regrouped):
        passes["regroup"] = regroup_pass(plan.route, context)
    passes["write"] = write_pass(plan, summary, splits, context, [*range(shards)])
    report("the dataframes of all passes")
    # In a build, the scheduler does this, for one pass at a time.
    for name, tasks in passes.items():
        report(f"{name}: {tasks.task_count():,} tasks")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
