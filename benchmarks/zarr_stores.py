"""Time a build from a simulated Zarr store beside zarr's plain read, and compare their memory."""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import DATA, build, run

GRID, CHUNK_STEPS = (256, 512), 8  # 4 MiB in a chunk
STEP_BYTES = 4 * GRID[0] * GRID[1]
# One process takes all values, 32 MiB at a time, as our pieces do.
PLAIN_READ = """
import sys, zarr
array = zarr.open_array(sys.argv[1] + "/temperature", mode="r")
for start in range(0, array.shape[0], 64):
    array[start : start + 64]
"""


def store(folder, steps):
    """A smooth field with noise, in hundredths of a kelvin, with the default compression."""
    import dask.array as da
    import numpy as np
    import pandas as pd
    import xarray as xr

    noise = da.random.default_rng(0).normal(size=(steps, *GRID), chunks=(CHUNK_STEPS, *GRID))
    latitudes = np.linspace(-90, 90, GRID[0])
    values = (noise + 250 + 50 * np.cos(np.radians(latitudes))[:, None]).round(2).astype("f4")
    coordinates = {"time": pd.date_range("2000", periods=steps, freq="h"), "lat": latitudes}
    dataset = xr.Dataset({"temperature": (("time", "lat", "lon"), values)}, coordinates)
    dataset.to_zarr(folder, mode="a", consolidated=False)


def median(runs, name):
    return statistics.median(getattr(one, name) for one in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="GB of values, before compression")
    options = parser.parse_args()
    steps = max(4, round(options.size * 1e9 / STEP_BYTES))
    whole, quarter, tiny = (
        inputs.kept(options.data / f"steps-{count}.zarr", store, count)
        for count in (steps, steps // 4, 1)
    )
    out = options.data / "zarr-out"
    contenders = {
        "zarr's plain read": lambda: run(sys.executable, "-c", PLAIN_READ, whole),
        "our start-up": lambda: build(tiny, out),
        "a build": lambda: build(whole, out),
        "a build of a quarter": lambda: build(quarter, out),
    }
    runs = {name: [] for name in contenders}
    for _ in range(options.runs):
        for name, contender in contenders.items():
            runs[name].append(contender())
    shutil.rmtree(out)
    print(f"{steps * STEP_BYTES / 1e9:.2f} GB of simulated values")
    for name, own in runs.items():
        print(
            f"{name:<21} {median(own, 'seconds'):5.1f} s, {median(own, 'peak') / 1e9:.2f} GB in "
            f"all, {median(own, 'largest') / 1e9:.2f} GB in the largest"
        )
    rounds = zip(runs["zarr's plain read"], runs["our start-up"], runs["a build"], strict=True)
    ratios = [(ours.seconds - start.seconds) / plain.seconds for plain, start, ours in rounds]
    print(
        f"After its start-up, a build takes {statistics.median(ratios):.2f} times the plain read "
        f"({min(ratios):.2f} to {max(ratios):.2f}). The target is at most 2."
    )


if __name__ == "__main__":
    main()
