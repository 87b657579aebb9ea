"""Windows, slices and patches come back in the units of the input."""

import numpy as np
import pytest

import daskshard
from daskshard import Job, UsageError, steps
from daskshard.samplers import Windows
from daskshard.sources import Data
from daskshard.transforms import Concatenate, RandomCrop, Slice

MAPS = np.random.default_rng(0).normal(280, 9, (12, 2, 5, 6))


def loader_of(build, **options):
    scaled = [steps.Standardize("t", **options)]
    folder = build(Job(Data({"t": MAPS, "raw": MAPS}), steps=scaled))
    cuts = [RandomCrop(["t", "raw"], (3, 3)), Slice("t", 2, 3, into="y")]
    return daskshard.load(folder, sampler=Windows(3), transforms=cuts)


@pytest.mark.parametrize("options", [{}, {"axis": 1}])
def test_patches_are_restored_where_the_scale_is_the_same_at_each_place(build, options):
    loader = loader_of(build, **options)
    batch = loader[0]
    np.testing.assert_allclose(loader.restore("t", batch["t"]), batch["raw"], rtol=1e-6)
    np.testing.assert_allclose(loader.restore("y", batch["y"]), batch["raw"][:, 2:], rtol=1e-6)
    np.testing.assert_allclose(loader.restore("y", batch["y"][:, 0]), batch["raw"][:, 2], rtol=1e-6)


def test_joined_fields_dont_get_the_scale_of_the_slice_that_they_replace(build):
    columns = {"t": MAPS[:, 0, 0, 0], "p": MAPS[:, 0, 0, 1]}
    folder = build(Job(Data(columns), steps=[steps.Standardize("t")]))
    cuts = [Slice("t", 2, 3, into="y"), Slice("p", 2, 3), Concatenate(["y", "p"], "y")]
    loader = daskshard.load(folder, sampler=Windows(3), transforms=cuts)
    with pytest.raises(UsageError, match="no field 'y' to restore"):
        loader.restore("y", loader[0]["y"])


def test_patches_are_refused_where_the_scale_differs_from_place_to_place(build):
    loader = loader_of(build, per_channel=True)
    with pytest.raises(UsageError, match="'t' is scaled place by place"):
        loader.restore("y", loader[0]["y"])
