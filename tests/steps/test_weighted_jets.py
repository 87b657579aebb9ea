"""`Weight` and `Pad` in real builds of simulated jets."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Job, Split, sources
from daskshard import steps as s
from tests.support import manifest_of

JETS, SLOTS, KEPT = 600, 12, 5
EDGES = [20, 50, 100, 250]
STEPS = [
    s.Weight("jets.flavour", bins={"jets.pt": EDGES}),
    s.LogCompress("tracks.pt"),
    s.Pad(["tracks.pt", "tracks.hits"], KEPT, mask="tracks.valid", sort_by="tracks.pt"),
]
SPLIT = Split({"train": 0.75, "val": 0.25})


@pytest.fixture(scope="module")
def jets(tmp_path_factory):
    """The same jets as padded compound HDF5 and as jagged parquet, and as arrays."""
    folder, rng = tmp_path_factory.mktemp("jets"), np.random.default_rng(0)
    jets = np.zeros(JETS, [("number", "i8"), ("flavour", "i4"), ("pt", "f4")])
    jets["number"], jets["pt"] = np.arange(JETS), rng.uniform(10, 260, JETS)
    jets["flavour"] = rng.choice([0, 4, 5], JETS, p=[0.6, 0.15, 0.25])
    tracks = np.zeros((JETS, SLOTS), [("pt", "f4"), ("hits", "i2"), ("valid", "?")])
    valid = tracks["valid"] = rng.random((JETS, SLOTS)) < rng.random((JETS, 1))
    tracks["pt"] = np.where(valid, rng.lognormal(size=valid.shape), np.nan)
    tracks["hits"] = np.where(valid, rng.integers(1, 30, valid.shape), -999)
    with h5py.File(folder / "jets.h5", "w") as file:
        file["jets"], file["tracks"] = jets, tracks

    def structs(rows, names):
        return pa.StructArray.from_arrays([pa.array(rows[name].copy()) for name in names], names)

    offsets = np.append(0, valid.sum(axis=1).cumsum())
    table = {
        "jets": structs(jets, jets.dtype.names),
        "tracks": pa.ListArray.from_arrays(offsets, structs(tracks[valid], ["pt", "hits"])),
    }
    pq.write_table(pa.table(table), folder / "jets.parquet", row_group_size=100)
    return folder, jets, tracks


@pytest.fixture(scope="module")
def from_hdf5(jets, build):
    return build(Job(sources.HDF5(jets[0] / "jets.h5"), steps=STEPS, split=SPLIT))


def rows(folder, split):
    batch = daskshard.load(folder, split, batch_size=JETS)[0]
    return {name: values[batch["jets.number"].argsort()] for name, values in batch.items()}


def test_a_build_pads_and_weights_as_numpy_does(jets, from_hdf5):
    (_, _, tracks), train = jets, rows(from_hdf5, "train")
    own = tracks[train["jets.number"]]
    own = np.take_along_axis(own, np.argsort(-own["pt"], axis=1), axis=1)[:, :KEPT]
    np.testing.assert_array_equal(train["tracks.valid"], own["valid"])
    np.testing.assert_array_equal(train["tracks.hits"], own["hits"] * own["valid"], strict=True)
    pt = daskshard.load(from_hdf5, "train").restore("tracks.pt", train["tracks.pt"])
    np.testing.assert_allclose(pt, np.nan_to_num(own["pt"]), 1e-6)

    pt, weights = train["jets.pt"].clip(20, 250), train["weight"]
    for flavour in (0, 4, 5):
        found, _ = np.histogram(pt, EDGES, weights=weights * (train["jets.flavour"] == flavour))
        np.testing.assert_allclose(found, np.histogram(pt, EDGES)[0] / 3, 1e-4)

    manifest, lost = manifest_of(from_hdf5), (tracks["valid"].sum(axis=1) - KEPT).clip(0)
    assert manifest["statistics"][0]["rows"] == 450
    assert manifest["changed"] == {
        "rows of tracks.pt cut to the padded length": np.count_nonzero(lost),
        "items of tracks.pt lost beyond the padded length": lost.sum(),
        "values of jets.pt outside the edges weighted as in the nearest bin": (
            JETS - np.histogram(jets[1]["pt"], EDGES)[0].sum()
        ),
    }


def test_the_same_steps_give_the_same_rows_from_jagged_parquet(jets, from_hdf5, build):
    source = sources.Parquet(jets[0] / "jets.parquet")
    out = build(Job(source, steps=STEPS, split=SPLIT, piece_bytes=4096))
    for split in ("train", "val"):
        found, expected = rows(out, split), rows(from_hdf5, split)
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(found[name], values, strict=True)


def test_statistics_from_gives_each_jet_the_same_weight(jets, from_hdf5, build):
    out = build(Job(sources.HDF5(jets[0] / "jets.h5"), steps=STEPS, statistics_from=from_hdf5))
    weights = rows(out, None)["weight"]
    for split in ("train", "val"):
        theirs = rows(from_hdf5, split)
        np.testing.assert_array_equal(weights[theirs["jets.number"]], theirs["weight"])
