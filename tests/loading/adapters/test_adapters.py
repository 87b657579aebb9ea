import pickle
import sys

import numpy as np
import pytest

import daskshard
from daskshard.core.batch import Ragged, offsets_of
from daskshard.transforms import Concatenate, GaussianNoise, RandomCut
from tests.datasets import assert_rows_are_whole, assert_same, every_type, numbered, write_dataset
from tests.loading.adapters.training import order
from tests.support import ROOT


@pytest.fixture
def loader(tmp_path):
    return daskshard.load(write_dataset(tmp_path / "rows", numbered(30)), shuffle=True, seed=3)


@pytest.fixture
def linear(tmp_path):
    """A simulated linear relation, which any model can learn."""
    a, b = np.random.default_rng(0).normal(size=(2, 256, 2)).astype(np.float32)
    folder = write_dataset(tmp_path / "linear", {"a": a, "b": b, "y": a - 2 * b}, 32)
    return daskshard.load(folder, shuffle=True, transforms=[GaussianNoise("a", 0.01)])


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


def epoch_order(loader, epoch):
    return order(loader.iterate(epoch=epoch))


def shapes(dataset):
    return {name: spec.shape.as_list() for name, spec in dataset.element_spec.items()}


@pytest.mark.parametrize("adapter", ["to_keras", "to_tensorflow"])
def test_a_keras_model_with_two_inputs_learns(linear, adapter):
    import keras

    # Keras takes its seeds and its order from `random`, which other tests' cluster draws from too.
    layer = keras.layers.Dense(2, kernel_initializer=keras.initializers.GlorotUniform(seed=0))
    inputs = [keras.Input((2,)), keras.Input((2,))]
    model = keras.Model(inputs, layer(keras.layers.Concatenate()(inputs)))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    batches = getattr(linear, adapter)
    fitted = model.fit(batches(["a", "b"], "y"), epochs=4, shuffle=False, verbose=0)
    losses = fitted.history["loss"]
    assert losses[-1] < losses[0] / 20
    assert model.predict(batches(["a", "b"]), verbose=0).shape == (256, 2)


def test_keras_moves_the_epoch_on_and_follows_the_loader(loader):
    batches = loader.to_keras()
    for epoch in range(2):
        assert order(batches[i] for i in range(len(batches))) == epoch_order(loader, epoch)
        batches.on_epoch_end()
    assert loader.epoch == 0
    loader.set_epoch(7)
    assert order(pickle.loads(pickle.dumps(batches))) == epoch_order(loader, 7)


def test_tensorflow_knows_shapes_and_length_and_reorders_each_epoch(loader):
    dataset = loader.to_tensorflow()
    assert dataset.cardinality() == 8
    expected = {"row": [None], "x": [None, 3], "steps": [None, None], "steps_length": [None]}
    assert shapes(dataset) == expected
    batches = list(dataset.repeat(2).as_numpy_iterator())
    assert order(batches[:8]) != order(batches[8:])
    assert order(batches) == epoch_order(loader, 0) + epoch_order(loader, 1)
    for batch in batches:
        assert_rows_are_whole(batch)


def test_tensorflow_takes_every_type(tmp_path):
    loader = daskshard.load(write_dataset(tmp_path, every_type()))
    for found, batch in zip(loader.to_tensorflow().as_numpy_iterator(), loader, strict=True):
        for name, values in batch.items():
            assert_same(found[name], values)


def test_tensorflows_shapes_follow_transforms(tmp_path):
    # Only the second batch is longer, so a look at a few batches would miss it.
    lengths = [5, 5, 9, *[5] * 17]
    columns = {
        "ragged": Ragged(np.ones((sum(lengths), 5)), offsets_of(lengths)),
        "fixed": np.ones((20, 8), np.float32),
        "map": np.ones((20, 5, 5, 1), np.float32),
        "layer": np.ones((20, 4, 6, 1), np.float32),
    }
    transforms = [
        Concatenate(["layer"] * 3, "layers"),
        RandomCut("fixed", 2),
        lambda batch: batch | {"positive": batch["ragged"][..., 0] > 0},
    ]
    write_dataset(tmp_path, columns, 2)
    dataset = daskshard.load(tmp_path, transforms=transforms, drop_remainder=True).to_tensorflow()
    found = shapes(dataset)
    assert (found["ragged"], found["map"]) == ([2, None, 5], [2, 5, 5, 1])
    assert found["layers"] == [2, 4, 6, 3]
    assert found["fixed"] == found["positive"] == [2, None]
    assert {batch["fixed"].shape[1] for batch in dataset.repeat(2)} == {7, 8}


@pytest.mark.slow
def test_restore_takes_torch_predictions_as_they_are(torch):
    loader = daskshard.load(ROOT / "tests/promises/datasets/v1-batches", "train")
    batch = loader[0]
    restored = loader.restore("value", torch.tensor(batch["value"], requires_grad=True))
    np.testing.assert_allclose(restored, batch["row"] * 1.5 + 100, rtol=1e-6)


def test_a_torch_model_learns(linear, torch):
    torch.manual_seed(0)
    model, dataset = torch.nn.Linear(4, 2), linear.to_torch(["a", "b"], "y")
    losses = []
    for epoch in range(4):
        dataset.set_epoch(epoch)
        for a, b, y in torch.utils.data.DataLoader(dataset, batch_size=None):
            loss = torch.nn.functional.mse_loss(model(torch.cat([a, b], 1)), y)
            model.zero_grad()
            loss.backward()
            for weights in model.parameters():
                weights.data -= 0.1 * weights.grad
            losses.append(loss.item())
    assert losses[-1] < losses[0] / 20


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_torch_workers_give_each_epoch_once_in_order(loader, torch, start, persistent):
    dataset = pickle.loads(pickle.dumps(loader.to_torch())) if persistent else loader.to_torch()
    batches = torch.utils.data.DataLoader(
        dataset, None, num_workers=2, persistent_workers=persistent, multiprocessing_context=start
    )
    for epoch in (0, 5):
        dataset.set_epoch(epoch)
        assert order(batches) == epoch_order(loader, epoch)


def test_the_loaders_epoch_reaches_persistent_torch_workers(loader, torch):
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    batches = torch.utils.data.DataLoader(loader.to_torch(), None, **options)
    for epoch in (1, 2):
        loader.set_epoch(epoch)
        assert order(batches) == order(loader)


def test_torch_takes_every_type(tmp_path, torch):
    loader = daskshard.load(write_dataset(tmp_path, every_type()))
    for name, found in loader.to_torch()[0].items():
        if loader.fields[name].dtype == "bytes":
            assert found == loader[0][name].tolist()
        else:
            assert_same(found.numpy(), loader[0][name])


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [("X", None, "Did you mean 'x'"), (None, "x", "inputs too"), ([], "x", "list of names")],
)
def test_a_wrong_choice_of_fields_is_refused_at_once(loader, x, y, words):
    with pytest.raises(daskshard.UsageError, match=words):
        loader.to_tensorflow(x, y)


@pytest.mark.parametrize(
    ("adapter", "package"),
    [("to_keras", "tensorflow"), ("to_tensorflow", "tensorflow"), ("to_torch", "torch")],
)
def test_a_missing_framework_gives_its_install_command(loader, monkeypatch, adapter, package):
    monkeypatch.delitem(sys.modules, "daskshard.loading.adapters.keras_dataset", raising=False)
    for name in (package, "keras", "tf_keras"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(daskshard.DaskshardError, match=rf"install 'daskshard\[{package}]'$"):
        getattr(loader, adapter)()
