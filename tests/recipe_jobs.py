"""A small job of each recipe, on simulated input."""

import h5py
import numpy as np

from benchmarks import inputs
from daskshard import recipes
from daskshard.recipes._smartpixels_sample import write_clusters

_SPLIT = {"train": 0.7, "val": 0.3}


def _smartpixels(folder):
    write_clusters(folder, files=1, rows=120)
    options = {"time_slices": [0, 19], "log_compress": True, "standardize": True}
    return recipes.smartpixels(folder, batch_size=30, split=_SPLIT, **options)


def _calorimeter(folder):
    rng = np.random.default_rng(0)
    for tag in ("RC01", "RC10"):
        layers = np.zeros((20, 30, 30, 30))
        cells = rng.normal(15, 3, (3, 20, 300)).astype(int).clip(0, 29)
        np.add.at(layers, (np.arange(20)[:, None], *cells), rng.exponential(0.5, (20, 300)))
        with h5py.File(folder / f"showers-10kE10GeV-{tag}-1.hdf5", "w") as file:
            file.update({"30x30/layers": layers, "30x30/energy": np.full((20, 1), 10.0)})
    return recipes.calorimeter(folder, normalize="per_image", batch_size=8, split=_SPLIT)


def _radioml(folder):
    inputs.radioml(folder, rows=200)
    lists = {f"{name}_indexes": folder / f"{name}.csv" for name in ("train", "test")}
    return recipes.radioml(folder / "frames.hdf5", n_per_shard=60, batch_size=32, **lists)


def _brain2text(folder):
    inputs.brain2text(folder, days=2, trials=6)
    return recipes.brain2text(folder, feature_subset=range(16), batch_size=4)


def _aerosol(folder):
    inputs.aerosol(folder, days=10)
    return recipes.aerosol(folder, n_per_shard=4, batch_size=2)


JOBS = {
    make.__name__[1:]: make
    for make in (_smartpixels, _calorimeter, _radioml, _brain2text, _aerosol)
}
