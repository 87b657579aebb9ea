"""A build from a simulated Zarr store beside zarr's plain read, and its memory at two sizes."""

from benchmarks.cases.plain_read import beside_plain_read
from benchmarks.comparison import Comparison, program
from benchmarks.programs import baselines

GRID, CHUNK_STEPS = (256, 512), 8  # 4 MiB in a chunk
STEP_BYTES = 4 * GRID[0] * GRID[1]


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


def zarr(settings):
    steps = settings.scaled(1e9 / STEP_BYTES, 4)
    sizes = [
        settings.input(f"steps-{count}.zarr", store, count) for count in (steps, steps // 4, 1)
    ]
    read = program(baselines.zarr_read, sizes[0])
    contenders = beside_plain_read(read, sizes, "zarr", settings.out)
    yield Comparison(f"{steps * STEP_BYTES / 1e9:.2f} GB of values in Zarr", contenders)
