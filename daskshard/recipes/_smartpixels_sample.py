"""Simulated Smart Pixels files, for the demo, the tests and the benchmarks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.core.batch import Array

_PITCH = (12.5, 50.0)  # micrometres, along y and x
_THICKNESS = 100.0
_DEPOSITS = 24


def simulate_clusters(
    rows: int, seed: int = 0, sensor: tuple[int, int] = (16, 16), slices: int = 20
) -> dict[str, Array]:
    """Return one file's columns: straight tracks, and the charge that they leave over time."""
    rng = np.random.default_rng(seed)
    labels = {
        "x-midplane": rng.uniform(-75, 75, rows),
        "y-midplane": rng.uniform(-18.75, 18.75, rows),
        "cotAlpha": rng.uniform(-4, 4, rows),
        "cotBeta": rng.normal(0, 0.4, rows),
        "chargeOriginal_atEdge": rng.exponential(45, rows),
    }
    depth = np.linspace(-0.5, 0.5, _DEPOSITS)[:, None] * _THICKNESS
    y = (labels["y-midplane"] + labels["cotBeta"] * depth) / _PITCH[0] + sensor[0] / 2
    x = (labels["x-midplane"] + labels["cotAlpha"] * depth) / _PITCH[1] + sensor[1] / 2
    hit = (y.astype(int).clip(0, sensor[0] - 1), x.astype(int).clip(0, sensor[1] - 1))
    charge = np.zeros((*sensor, rows))
    np.add.at(charge, (*hit, np.arange(rows)), rng.lognormal(6, 0.6, (_DEPOSITS, rows)))
    # Neighbours see a small signal of either sign, which fades as the charge is collected.
    beside = sum(np.roll(charge, step, axis) for axis in (0, 1) for step in (1, -1))
    induced = beside * rng.normal(0, 0.03, charge.shape)
    pixels: list[Array] = []
    for time in range(1, slices + 1):
        image = charge * -np.expm1(-time / 4) + induced * np.exp(-time / 5)
        pixels.extend(image.round(2).reshape(-1, rows))
    at_edge = {"original_atEdge": labels["chargeOriginal_atEdge"] >= 50}
    return {str(number): column for number, column in enumerate(pixels)} | labels | at_edge


def write_clusters(folder: Path, files: int, rows: int, seed: int = 0) -> None:
    """Write `part.N.parquet` files of about `rows` rows each."""
    folder.mkdir(parents=True, exist_ok=True)
    counts = rows * np.random.default_rng(seed).uniform(0.9, 1.1, files)
    for number, count in enumerate(counts.astype(int).tolist()):
        table = pa.table(simulate_clusters(count, seed * files + number))
        pq.write_table(table, folder / f"part.{number}.parquet")
