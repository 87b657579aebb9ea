"""Time a build from a simulated Zarr store beside zarr's plain read, and compare their memory."""

import argparse
import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import DATA, race_with_plain_read, run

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
    print(f"{steps * STEP_BYTES / 1e9:.2f} GB of simulated values")
    race_with_plain_read(
        lambda: run(sys.executable, "-c", PLAIN_READ, whole),
        (whole, quarter, tiny),
        options.data / "zarr-out",
        options.runs,
    )


if __name__ == "__main__":
    main()
