"""`daskshard export` at two sizes, beside NumPy on all rows at once."""

import h5py
import numpy as np

import daskshard
from benchmarks.comparison import Comparison, Contender, daskshard_command, program
from benchmarks.programs import baselines

SHAPE, BATCH_SIZE = (16, 16, 2), 5000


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


def export(settings):
    for rows in (settings.scaled(25_000), settings.scaled(100_000)):
        source = settings.input(f"export-{rows}", dataset, rows) / "dataset"
        for format in ("npy", "dat"):
            ours = daskshard_command("export", source, "-o", settings.out, "--format", format)
            theirs = program(baselines.numpy_export, source, settings.out, format)
            yield Comparison(
                f"{rows:,} rows of {np.prod(SHAPE)} values, as {format}",
                [
                    Contender("daskshard export", ours, against=(["NumPy"],)),
                    Contender("NumPy", theirs, ours=False),
                ],
            )
