import h5py
import numpy as np
import pytest

import daskshard
from daskshard import recipes
from daskshard.errors import DaskshardWarning, UsageError
from tests.support import manifest_of

FILES = [("RC01", 1, 23), ("RC01", 2, 30), ("RC10", 1, 27), ("RC10", 2, 20)]
SPLIT = {"train": 0.7, "val": 0.3}


@pytest.fixture(scope="module")
def showers(tmp_path_factory):
    """Simulate showers, whose `energy` is their row number; the altered light fewer cells."""
    folder, rng = tmp_path_factory.mktemp("showers"), np.random.default_rng(0)
    labels = np.concatenate([np.full(rows, tag == "RC10") for tag, _, rows in FILES])
    layers = np.zeros((len(labels), 30**3))
    for row, altered in enumerate(labels):
        hits = rng.poisson(200 if altered else 300)
        layers[row, rng.integers(30**3, size=hits)] = rng.exponential(1 + row / 50, hits)
    layers[5], layers[6, 0] = 0, 1  # an empty shower, and a cell whose logarithm is 0
    layers, start = layers.reshape(-1, 30, 30, 30), 0
    for tag, number, rows in FILES:
        with h5py.File(folder / f"showers-10kE10GeV-{tag}-{number}.hdf5", "w") as file:
            file[f"group{number}/layers"] = layers[start : start + rows]
            file[f"group{number}/energy"] = np.arange(start, start + rows, dtype=float)[:, None]
        start += rows
    return folder, layers, labels


def loaded(out, split=None):
    batches = list(daskshard.load(out, split))
    fields = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return fields, fields["energy"][:, 0].astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("normalize", ["none", "per_image", "global", "log10"])
def test_normalizations_and_features_equal_numpy_and_no_event_is_lost(build, showers, normalize):
    folder, layers, labels = showers
    out = build(recipes.calorimeter(folder, normalize=normalize, split=SPLIT, batch_size=16))
    splits = {name: loaded(out, name) for name in SPLIT}
    assert sorted(np.concatenate([rows for _, rows in splits.values()])) == list(range(100))
    peaks = layers.max((1, 2, 3), keepdims=True)
    expected = {
        "none": layers,
        "per_image": layers / np.where(peaks, peaks, 1),
        "global": layers / peaks[splits["train"][1]].max(),
        "log10": np.log10(np.where(layers, layers, 1)),
    }[normalize]
    features = np.stack([expected.sum((1, 2, 3)), (expected != 0).mean((1, 2, 3))], axis=1)
    for found, rows in splits.values():
        assert set(found) == {"layers", "energy", "label", "features"}
        assert {values.dtype.name for values in found.values()} == {"float32"}
        np.testing.assert_array_equal(found["layers"], expected[rows, None].astype("f4"))
        np.testing.assert_array_equal(found["label"], labels[rows, None])
        np.testing.assert_allclose(found["features"], features[rows], rtol=1e-6)


def test_the_global_maximum_is_that_of_the_training_rows_alone(build, showers):
    folder, layers, _ = showers
    assert layers[70:].max() > layers[:70].max()
    job = recipes.calorimeter(folder, normalize="global", split=SPLIT, contiguous=True)
    (fitted,) = (step for step in manifest_of(build(job))["steps"] if "maximum" in step)
    assert fitted["maximum"] == layers[:70].max()


@pytest.fixture(scope="module")
def out(build, showers):
    return build(recipes.calorimeter(showers[0], batch_size=20))


def test_every_batch_mixes_the_classes(out):
    assert [set(batch["label"].flat) for batch in daskshard.load(out)] == [{0, 1}] * 5


def test_a_pytorch_classifier_learns_to_tell_the_classes_apart(out):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    torch.manual_seed(0)
    batches = daskshard.load(out).to_torch(x=["layers", "features"], y="label")
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2, eps=1e-12), torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(15):
        right = 0
        for layers, features, label in torch.utils.data.DataLoader(batches, batch_size=None):
            assert layers.shape == (20, 1, 30, 30, 30)
            logits = model(features)
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, label).backward()
            optimizer.step()
            right += int(((logits > 0) == label).sum())
    assert right >= 90


@pytest.mark.parametrize("features", [["sparsity"], []])
def test_files_with_another_tag_are_left_out_and_named(build, showers, features):
    with pytest.warns(DaskshardWarning, match="No file has the tag RC05"):
        job = recipes.calorimeter(showers[0], nominal="RC05", features=features)
    with pytest.warns(DaskshardWarning, match=r"RC01-1\.hdf5, .*RC01-2\.hdf5"):
        found, rows = loaded(build(job))
    assert sorted(rows) == list(range(53, 100))
    assert found.get("features", np.zeros((47, 0))).shape == (47, len(features))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["edeps"]}, "Did you mean 'edep'"),
        ({"normalize": "log"}, "Did you mean 'log10'"),
        ({"altered": "RC01"}, "two tags"),
    ],
)
def test_wrong_options_are_refused(showers, options, message):
    with pytest.raises(UsageError, match=message):
        recipes.calorimeter(showers[0], **options)
