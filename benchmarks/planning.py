"""Time the client's work for 10^10 rows in simulated pieces, with a split and a shuffle.

No file is read and no task runs. Usage: python -m benchmarks.planning [PIECES]
"""

import resource
import sys
import time

from daskshard import Job, Split
from daskshard.core.cuts import even
from daskshard.core.schema import Field
from daskshard.core.storage.files import File, Folder
from daskshard.engine import frames
from daskshard.engine.output.checkpoints import Work
from daskshard.engine.regroup import regrouping
from daskshard.engine.route import Block, Route
from daskshard.engine.summarize import Summary, first_reduction
from daskshard.engine.write import receipt_frame
from daskshard.planning import planner
from daskshard.planning.survey import survey_inputs
from daskshard.sources import Parquet
from daskshard.sources.base import Description, Input, Piece

PIECE_ROWS = 100_000
SCHEMA = {"features": Field("float32", (78,)), "label": Field("int64")}


def describe(_, inputs):
    return [Description(SCHEMA, [Piece(i, 0, PIECE_ROWS, PIECE_ROWS * 320)]) for i in inputs]


def main(pieces):
    start = time.perf_counter()

    def report(stage):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{stage:<44} {time.perf_counter() - start:5.1f} s {peak:6.0f} MB", flush=True)

    job = Job(Parquet("simulated"), split=Split({"train": 0.8, "val": 0.2}), shuffle=True)
    inputs = [Input((File(f"/simulated/part.{n}.parquet", 1, "1"),)) for n in range(pieces)]
    survey = survey_inputs(job.source, inputs, job.piece_bytes, exact=False, map=describe)
    outline = planner.outline(job, survey)
    counts = outline.assignment.counts
    runs = [outline.runs(split, rows) for split, rows in enumerate(counts)]
    splits = planner.plan_splits(outline, runs)
    shards = sum(len(split.shards) for split in splits.values())
    report(f"plan of {survey.rows:,} rows, {shards:,} shards")

    route = Route.of(outline, Work(Folder("/simulated/work"), Folder("/simulated/out")))
    sizes = [
        (split, stop - first)
        for split, buckets in enumerate(route.shuffle.buckets)
        for first, stop in even(counts[split], buckets)
    ]
    blocks = [Block(split, number, rows) for number, (split, rows) in enumerate(sizes)]
    summary = Summary(blocks, runs, (), [], [], {}, {}, {})
    passes = {
        "summarize": lambda: first_reduction(route, outline),
        "regroup": lambda: regrouping(route, route.shuffle),
        "write": lambda: receipt_frame(route, outline, summary, splits).optimize(),
    }
    if route.shuffle.band == 1:
        del passes["regroup"]
    with frames.graph_options():
        graphs = {name: make() for name, make in passes.items()}
        report("the dataframes of all passes")
        # In a build, the scheduler does this, for one pass at a time.
        for name, frame in graphs.items():
            report(f"{name}: {len(frame.__dask_graph__()):,} tasks")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
