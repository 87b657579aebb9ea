"""Seeded, simulated inputs in the recipes' layouts."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from daskshard.recipes._smartpixels_sample import simulate_clusters, write_clusters


def pixels(folder, files=24, rows=5000):
    write_clusters(folder, files, rows)


def copies(folder, source, files):
    """More files of the same kind, sooner than they could be simulated."""
    originals = sorted(source.ready().glob("*.parquet"))
    for number in range(files):
        shutil.copy(originals[number % len(originals)], folder / f"part.{number}.parquet")


def wide_pixels(folder, rows):
    """Two files of a 48x192 sensor: 184,320 pixel columns, with all rows in one row group."""
    table = pa.table(simulate_clusters(rows, sensor=(48, 192)))
    pq.write_table(table, folder / "part.0.parquet")
    shutil.copy(folder / "part.0.parquet", folder / "part.1.parquet")


def radioml(folder, rows=200_000):
    """One contiguous file, sorted by class and then by SNR, with its two lists of rows."""
    rng = np.random.default_rng(0)
    cell = np.arange(rows) * 24 * 26 // rows
    frames = rng.standard_normal((10_000, 1024, 2), dtype="f4")
    with h5py.File(folder / "frames.hdf5", "w") as file:
        signal = file.create_dataset("X", (rows, 1024, 2), "f4")
        for start in range(0, rows, len(frames)):
            signal[start : start + len(frames)] = frames[: rows - start]
        file["Y"] = np.eye(24, dtype="i8")[cell // 26]
        file["Z"] = (cell % 26 * 2 - 20)[:, None]
    train, test = np.split(rng.permutation(rows), [rows * 4 // 5])
    np.savetxt(folder / "train.csv", np.sort(train), fmt="%d")
    np.savetxt(folder / "test.csv", np.sort(test), fmt="%d")


def brain2text(folder, days=6, trials=180):
    """A folder a day and a group a trial; test files have no labels."""
    rng = np.random.default_rng(0)
    for day in pd.date_range("2023-08-11", periods=days, freq="2D"):
        (own := folder / f"t15.{day:%Y.%m.%d}").mkdir()
        for split, count in (("train", trials), ("val", trials // 6), ("test", trials // 6)):
            with h5py.File(own / f"data_{split}.hdf5", "w") as file:
                for number in range(count):
                    steps, length = rng.integers(360, 1400), rng.integers(8, 50)
                    trial = file.create_group(f"trial_{number:04}")
                    trial["input_features"] = rng.standard_normal((steps, 512), dtype="f4")
                    block, place = divmod(number, 20)
                    trial.attrs.update(n_time_steps=steps, block_num=block + 1, trial_num=place)
                    if split != "test":
                        labels = np.pad(rng.integers(1, 41, length, "i4"), (0, 500 - length))
                        trial["seq_class_ids"] = trial["transcription"] = labels
                        trial.attrs["seq_len"] = length


def aerosol(folder, days=365):
    """Three-hourly optical depth, and a satellite's swaths, which are NaN where unseen."""
    rng, steps = np.random.default_rng(0), days * 8
    axes = {
        "time": pd.date_range("2006-01-01", periods=steps, freq="3h"),
        "lat": np.linspace(88.57, -88.57, 96),
        "lon": np.arange(192) * 1.875,
    }
    depth = np.exp(rng.standard_normal((steps, 96, 192), dtype="f4").cumsum(axis=2) / 14 - 2)
    unseen = (np.arange(192) + 7 * np.arange(steps)[:, None, None]) % 48 > 0
    count = np.where(unseen, np.nan, rng.integers(1, 5, depth.shape)).astype("f4")
    xr.Dataset({"TAU_2D_550nm": (list(axes), depth)}, axes).to_netcdf(folder / "CTL_AOD550.nc")
    xr.Dataset({"Count": (list(axes), count)}, axes).to_netcdf(folder / "SPEXone_Mask.nc")
