"""Wide rows that are read from the input give the dataset that staging them gives."""

import os
from dataclasses import replace

import h5py
import numpy as np
import pytest

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, Split, steps
from daskshard.filters import Where
from daskshard.planning.build_plan import plan_build
from daskshard.planning.disk import staged_row_bytes
from daskshard.sources import HDF5
from daskshard.sources.hdf5.contiguous import ContiguousRows
from tests.sources.support import surveyed
from tests.support import manifest_of, shard_bytes, tensorflow_batches

ROWS, WIDTH = 240, 1024
WIDE = (np.arange(ROWS)[:, None] + np.arange(WIDTH) / WIDTH).astype("f4")
HALVES = Split({"train": 0.7, "val": 0.3})


@pytest.fixture
def job(tmp_path):
    """Three files with rows, each with its data at another offset, and one with none."""
    for number, rows in enumerate(np.split(np.arange(ROWS), [100, 100, 101])):
        with h5py.File(tmp_path / f"{number}.h5", "w", userblock_size=512 << number) as file:
            file.update({"row": rows, "wide": WIDE[rows], "twin": -WIDE[rows].reshape(-1, 4, 256)})
    source = HDF5([tmp_path / f"{number}.h5" for number in range(4)])
    layout = Layout(records_per_shard=2)
    return Job(source, shuffle=True, batches=Batches(25), layout=layout, piece_bytes=30_000)


pytestmark = pytest.mark.filterwarnings("ignore:Skipped files with no rows")


@pytest.mark.slow
def test_each_row_gets_its_own_wide_values(build, job):
    survey = surveyed(job.source, job.piece_bytes)
    assert ROWS * staged_row_bytes(plan_build(job, survey)) < WIDE.nbytes / 100
    batches = tensorflow_batches(build(job), {"row": "int64", "wide": "float32", "twin": "float32"})
    found = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    assert found["row"].tolist() != sorted(found["row"]) == [*range(ROWS)]
    np.testing.assert_array_equal(found["wide"], WIDE[found["row"]])
    np.testing.assert_array_equal(found["twin"].reshape(ROWS, -1), -WIDE[found["row"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"split": HALVES, "shuffle": False, "filters": [Where("row", above=30)]},
        {
            "split": HALVES,
            "steps": [steps.Clip("wide", minimum=10, maximum=200), steps.Standardize("wide")],
        },
        {"steps": [steps.Standardize("wide"), steps.Standardize("wide"), steps.Drop("row")]},
    ],
)
@pytest.mark.parametrize("most_reads", [1, 2**20])
def test_the_dataset_is_that_of_staged_rows(build, job, monkeypatch, options, most_reads):
    monkeypatch.setattr("daskshard.planning.regrouping.MOST_READS", most_reads)
    job = replace(job, **options)
    assert "The temporary files leave out twin, wide," in str(daskshard.plan(job))
    fetched = build(job)
    monkeypatch.setattr(HDF5, "row_reader", lambda *_: None)
    staged = build(job)
    assert shard_bytes(fetched) == shard_bytes(staged)
    assert manifest_of(fetched) == manifest_of(staged)


def row_reader(source):
    survey = surveyed(source)
    return source.row_reader(survey.descriptions, survey.schema)


def shifted_bits(file):
    type = h5py.h5t.STD_I32LE.copy()
    type.set_precision(24)
    type.set_offset(3)
    h5py.h5d.create(file.id, b"x", type, h5py.h5s.create_simple(WIDE.shape))
    file["x"][:] = WIDE.astype("i4")


def linked(file):
    with h5py.File(f"{file.filename}.other", "w") as other:
        other["x"] = WIDE
    file["x"] = h5py.ExternalLink(f"{file.filename}.other", "x")


NOT_CONTIGUOUS = {
    "big-endian": lambda file: file.create_dataset("x", data=WIDE.astype(">f4")),
    "chunked": lambda file: file.create_dataset("x", data=WIDE, chunks=(8, WIDTH)),
    "unwritten": lambda file: file.create_dataset("x", WIDE.shape, "f4", fillvalue=3),
    "compound": lambda file: file.create_dataset("x", data=WIDE.view([("a", "f4", WIDTH)])),
    "narrow": lambda file: file.create_dataset("x", data=WIDE[:, :1000]),
    "in a raw file": lambda file: file.create_dataset(
        "x", data=WIDE, external=f"{file.filename}.raw"
    ),
    "24 bits of 32": shifted_bits,
    "linked": linked,
}


@pytest.mark.parametrize("kind", NOT_CONTIGUOUS)
def test_other_datasets_are_staged(tmp_path, kind):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        NOT_CONTIGUOUS[kind](file)
    assert row_reader(HDF5(tmp_path / "a.h5")) is None


def test_a_field_whose_type_differs_between_files_is_staged(job):
    with h5py.File(job.source.paths[3], "r+") as file:
        file["wide"] = file.pop("wide")[:].astype("f8")
    assert list(row_reader(job.source).schema) == ["twin"]


@pytest.mark.slow
@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 9999), os.utime])
def test_an_input_that_changes_between_the_passes_is_an_error(
    build, job, tmp_path, monkeypatch, change
):
    def take_after_a_change(self, numbers, take=ContiguousRows.take):
        change(job.source.paths[0])
        return take(self, numbers)

    monkeypatch.setattr(ContiguousRows, "take", take_after_a_change)
    with pytest.raises(DaskshardError, match=r"0\.h5 changed during the build"):
        build(job, tmp_path / "out")
    assert not list(tmp_path.glob("out/**/*.tfrecord"))
