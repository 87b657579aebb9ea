"""Variants of the notebooks' projects: jets from other formats, and all folds from one build."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from tests.support import shard_bytes

JETS, PLACES = 6000, 20
JET_JOB = """\
source: {type: TYPE, paths: FILE}
derive:
  - {type: compute, into: abs_eta, expression: "abs(`jets.eta`)"}
  - {type: compute, into: tracks.share, expression: "tracks.pt / jets.pt"}
filters:
  - {type: where, field: abs_eta, below: 2.5}
  - {type: where, field: jets.pt, above: 25}
split:
  fractions: {train: 0.8, val: 0.2}
  by: jets.event
steps:
  - type: weight
    field: jets.flavour
    bins: {jets.pt: [25, 50, 90, 250], abs_eta: [0, 1.2, 2.5]}
  - {type: vocabulary, field: jets.flavour}
  - {type: pad, fields: [tracks.share, tracks.d0], length: 12, mask: tracks.valid, sort_by: tracks.pt}
  - {type: stack, fields: [tracks.pt, tracks.share, tracks.d0], into: tracks}
  - {type: standardize, field: tracks, per_channel: true, mask: tracks.valid}
shuffle: true
"""  # noqa: E501


@pytest.fixture(scope="module")
def jets():
    rng = np.random.default_rng(0)
    flavour = rng.choice([0, 4, 5], JETS, p=[0.7, 0.1, 0.2])
    jets = np.rec.fromarrays(
        [
            np.arange(JETS),
            10**12 + rng.integers(0, JETS // 3, JETS),
            flavour.astype("i4"),
            (20 + rng.exponential(40 + 6 * flavour)).astype("f4"),
            rng.normal(0, 1.6, JETS).astype("f4"),
        ],
        names="number,event,flavour,pt,eta",
    )
    valid = np.arange(PLACES) < rng.integers(1, PLACES, (JETS, 1))
    pt = rng.lognormal(size=valid.shape)
    d0 = rng.normal(0.4 * flavour[:, None], 1, valid.shape)
    columns = [np.where(valid, pt, -999).astype("f4"), np.where(valid, d0, np.nan).astype("f4")]
    return jets, np.rec.fromarrays([*columns, valid], names="pt,d0,valid")


@pytest.fixture(scope="module")
def built(build, jets, tmp_path_factory):
    """The datasets from compound HDF5 with padded tracks, and from jagged parquet."""
    (jets, tracks), folder = jets, tmp_path_factory.mktemp("jets")
    with h5py.File(folder / "jets.h5", "w") as file:
        file.update(jets=np.asarray(jets), tracks=np.asarray(tracks))
    real = pa.StructArray.from_arrays(
        [tracks.pt[tracks.valid], tracks.d0[tracks.valid]], ["pt", "d0"]
    )
    names = jets.dtype.names
    table = {
        "jets": pa.StructArray.from_arrays([jets[name].copy() for name in names], names),
        "tracks": pa.ListArray.from_arrays(np.append(0, tracks.valid.sum(1).cumsum()), real),
    }
    pq.write_table(pa.table(table), folder / "jets.parquet")
    outs = []
    for kind, name in (("hdf5", "jets.h5"), ("parquet", "jets.parquet")):
        (folder / "job.yaml").write_text(JET_JOB.replace("TYPE", kind).replace("FILE", name))
        outs.append(build(daskshard.read_job(folder / "job.yaml")))
    return outs


def whole(out, split):
    return daskshard.load(out, split, batch_size=JETS)[0]


def test_padded_and_jagged_jets_give_the_same_rows(built):
    assert len(JET_JOB.splitlines()) < 30
    for split in ("train", "val"):
        padded, jagged = (whole(out, split) for out in built)
        assert padded.keys() == jagged.keys()
        for name in padded:
            np.testing.assert_array_equal(padded[name], jagged[name])


@pytest.mark.slow
def test_twenty_patients_give_five_folds_from_one_build(build, tmp_path):
    rng = np.random.default_rng(0)
    labels = pd.DataFrame({"patient": range(101, 121), "dx": ["ill"] * 10 + ["well"] * 10})
    labels.to_csv(tmp_path / "labels.csv", sep=";", index=False, encoding="utf-8-sig")
    for patient in labels.patient:
        with h5py.File(tmp_path / f"sub-{patient}.h5", "w") as file:
            file["eeg"] = rng.normal(patient, [1, 2, 3], (rng.integers(28, 33), 16, 3))
    (tmp_path / "job.yaml").write_text(
        """
        source:
          type: hdf5
          paths: "*.h5"
          path_fields: {patient: {match: 'sub-(\\d+)', numbers: true}}
        derive: [{type: lookup, key: patient, table: labels.csv, fields: [dx]}]
        split:
          fractions: {f1: 0.2, f2: 0.2, f3: 0.2, f4: 0.2, f5: 0.2}
          by: patient
          stratify: dx
          fit_on: [f1, f2, f3, f4]
        steps: [{type: standardize, field: eeg, axis: 2}, {type: vocabulary, field: dx}]
        """
    )
    job = daskshard.read_job(tmp_path / "job.yaml")
    out, folds = build(job), job.split_names
    for fold in folds:
        held_out, others = whole(out, fold), whole(out, [own for own in folds if own != fold])
        patients = set(held_out["patient"])
        assert (len(patients), sum(patient > 110 for patient in patients)) == (4, 2)
        assert set(others["patient"]) == set(labels.patient) - patients
        assert (held_out["dx"] == (held_out["patient"] > 110)).all()
    fitted = whole(out, list(folds[:4]))["eeg"]
    assert fitted.mean((0, 1), float) == pytest.approx([0] * 3, abs=1e-6)
    assert fitted.std((0, 1), float) == pytest.approx([1] * 3)
    assert shard_bytes(build(job)) == shard_bytes(out)
