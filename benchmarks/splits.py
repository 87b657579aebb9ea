"""Time splits by value beside the plain split, on a simulated table, and compare their memory."""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import DATA, run

FILES, ROWS, KEYS = 22, 500_000, 5_000_000
COLUMNS = [f"x{number}" for number in range(28)]
# Each way's options and the key that it needs. A way is held against the plain one of its key.
WAYS = {
    "plain": ({}, "key"),
    "by a key": ({"by": "key"}, "key"),
    "by class": ({"stratify": "label"}, "key"),
    "by a key and class": ({"by": "key", "stratify": "label"}, "key"),
    "plain, with a text": ({}, "name"),
    "by that text": ({"by": "name"}, "name"),
}


def table(folder):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(parents=True, exist_ok=True)
    for number in range(FILES):
        rng = np.random.default_rng(number)
        # Each value comes two or three times, in different files.
        keys = (np.arange(ROWS) + number * ROWS) * 7919 % KEYS
        columns = dict(zip(COLUMNS, rng.standard_normal((len(COLUMNS), ROWS), "f4"), strict=True))
        columns |= {"label": keys % 2, "key": keys, "name": pa.array(keys).cast(pa.string())}
        pq.write_table(pa.table(columns), folder / f"part.{number}.parquet")


def build(source, out, way):
    import daskshard
    from daskshard import sources, steps

    options, key = WAYS[way]
    job = daskshard.Job(
        sources.Parquet(source, [*COLUMNS, "label", key]),
        steps=[steps.Stack(COLUMNS, into="x"), steps.Standardize("x", per_channel=True)],
        split=daskshard.Split({"train": 0.9, "val": 0.1}, **options),
        shuffle=True,
        batches=daskshard.Batches(1024),
    )
    daskshard.build(job, out, quiet=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only-build", choices=WAYS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    source, out = inputs.kept(options.data / "table", table), options.data / "table-out"
    if options.only_build:
        return build(source, out, options.only_build)
    runs = {way: [] for way in WAYS}
    for _ in range(options.runs):
        for way in WAYS:
            shutil.rmtree(out, ignore_errors=True)
            command = ("-m", "benchmarks.splits", "--data", options.data, "--only-build", way)
            runs[way].append(run(sys.executable, *command))
    shutil.rmtree(out)
    for way, own in runs.items():
        plain = runs[next(name for name in WAYS if WAYS[name] == ({}, WAYS[way][1]))]
        ratios = [one.seconds / other.seconds for one, other in zip(own, plain, strict=True)]
        seconds, peak, largest = (
            statistics.median(getattr(one, name) for one in own)
            for name in ("seconds", "peak", "largest")
        )
        print(
            f"{way:<20} {seconds:5.1f} s, {statistics.median(ratios):.2f} times plain "
            f"({min(ratios):.2f} to {max(ratios):.2f}), {peak / 1e9:.2f} GB in all, "
            f"{largest / 1e9:.2f} GB in the largest"
        )


if __name__ == "__main__":
    main()
