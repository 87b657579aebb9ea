import numpy as np
import pytest

import daskshard
from daskshard import DaskshardWarning, UsageError
from daskshard.samplers import Weighted
from tests.datasets import write_dataset
from tests.loading.adapters import training
from tests.loading.adapters.training import run_ranks
from tests.support import qkeras_python

pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 24, 1)).astype(np.float32)
W, COUNT = RNG.uniform(0, 5, 24), RNG.integers(4, size=24)
ERRORS = (X - Y)[:, 0] ** 2  # of a model that gives its input


@pytest.fixture
def folder(tmp_path):
    columns = {"x": X, "y": Y, "w": W, "count": COUNT, "name": np.full(24, b"a", object)}
    return write_dataset(tmp_path, columns, 8)


@pytest.mark.slow
@pytest.mark.parametrize("version", [3, pytest.param(2, marks=pytest.mark.slow)])
def test_keras_weights_its_loss_as_numpy_does(folder, version):
    if version == 3:
        found = training.weighted_losses(folder, 0)
    else:
        (found,) = run_ranks(training.weighted_losses, folder, 1, python=qkeras_python())
    by_w, by_count = np.mean(W * ERRORS), np.mean(COUNT * ERRORS)
    expected = pytest.approx(
        [by_w, by_w, 2 * by_w, 2 * by_w, by_w + by_count, by_w + by_count], 1e-5
    )
    assert found == {"to_keras": expected, "to_tensorflow": expected}


def test_torch_gets_the_weight_last(folder):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    dataset = daskshard.load(folder, shuffle=True).to_torch(["x", "count"], "y", weight="w")
    factor = torch.ones(1, requires_grad=True)
    for x, _, y, weight in torch.utils.data.DataLoader(dataset, batch_size=None):
        losses = torch.nn.functional.mse_loss(factor * x, y, reduction="none")
        (weight * losses[:, 0]).sum().backward()
    assert factor.grad.item() == pytest.approx(np.sum(W * (2 * X * (X - Y))[:, 0]), 1e-5)


def test_a_transform_may_make_the_weight(folder):
    loader = daskshard.load(folder, transforms=lambda batch: batch | {"half": batch["w"] / 2})
    assert loader.to_keras("x", "y", "half")[0][2].tolist() == (W[:8] / 2).tolist()


def test_a_weight_that_would_count_twice_gets_a_warning(folder):
    loader = daskshard.load(folder, sampler=Weighted("w"))
    loader.to_keras("w", "y", weight="count")
    with pytest.warns(DaskshardWarning, match="drawn by 'w' already.* twice"):
        loader.to_keras("x", "y", weight="w")


@pytest.mark.parametrize(
    ("y", "weight", "words"),
    [
        (None, "w", "name the model's inputs and targets"),
        ("y", "W", "Did you mean 'w'"),
        ("y", W, "`weight` must be a field's name"),
        ("y", "name", "needs real numbers"),
        ("y", ["w", "count"], "lists 2 fields for 1 target"),
    ],
)
def test_a_wrong_weight_is_refused_at_once(folder, y, weight, words):
    with pytest.raises(UsageError, match=words):
        daskshard.load(folder).to_keras("x", y, weight=weight)
