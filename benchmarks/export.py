"""Time `daskshard export` at two sizes, beside NumPy on all rows at once, on simulated rows."""

import argparse
import itertools
import shutil
import statistics
import sys
from pathlib import Path

import h5py
import numpy as np

import daskshard
from benchmarks import inputs
from benchmarks.measuring import DATA, run

SHAPE, BATCH_SIZE = (16, 16, 2), 5000
WITH_NUMPY = """
import sys, numpy, daskshard
dataset, path = sys.argv[1:]
rows = numpy.concatenate([batch["X"] for batch in daskshard.load(dataset)])
if path.endswith("npy"):
    numpy.save(path, rows)
else:
    numpy.savetxt(path, rows.reshape(len(rows), -1), "%.9g")
"""


def dataset(folder, rows):
    """Build rows of noise, whose text is the longest and the slowest."""
    rng, source = np.random.default_rng(0), folder / "input.h5"
    with h5py.File(source, "w") as file:
        pixels = file.create_dataset("X", (rows, *SHAPE), "f4")
        for start in range(0, rows, BATCH_SIZE):
            count = min(BATCH_SIZE, rows - start)
            pixels[start : start + count] = rng.standard_normal((count, *SHAPE), "f4")
    job = daskshard.recipes.auto(source, batch_size=BATCH_SIZE)
    daskshard.build(job, folder / "dataset", quiet=True)
    source.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 200_000])
    options = parser.parse_args()
    out = options.data / "exported"
    for rows, format in itertools.product(options.rows, ("npy", "dat")):
        source = inputs.kept(options.data / f"export-{rows}", dataset, rows) / "dataset"
        contenders = {
            "export": ("-m", "daskshard", "export", source, "-o", out, "--format", format),
            "NumPy": ("-c", WITH_NUMPY, source, out / f"X.{format}"),
        }
        runs = {name: [] for name in contenders}
        for _, name in itertools.product(range(options.runs), contenders):
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            runs[name].append(run(sys.executable, *contenders[name]))
        shutil.rmtree(out)
        print(f"{rows:,} rows of {np.prod(SHAPE)} values, as {format}")
        for name, own in runs.items():
            seconds = statistics.median(one.seconds for one in own)
            print(f"  {name:<7} {seconds:6.1f} s, {max(one.peak for one in own) / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
