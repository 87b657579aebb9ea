"""What is read past h5py's own slow calls is what those give."""

import os

import h5py
import numpy as np
import pytest

from daskshard import DaskshardError, sources
from daskshard.sources.hdf5 import source as hdf5_source
from daskshard.sources.hdf5.members import names_in
from tests.sources.support import rows_of, surveyed


@pytest.mark.parametrize("tracked", [False, True])
def test_members_come_in_the_order_of_h5py(tracked, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", track_order=tracked) as file:
        group = file.create_group("inner", track_order=not tracked)
        assert names_in(group) == []
        for name in np.random.default_rng(0).permutation([*"abcdefghijklmnopqrsté"]).tolist():
            file[name] = group[name] = 0
    with h5py.File(tmp_path / "a.h5") as file:
        assert [names_in(own) for own in (file, file["inner"])] == [[*file], [*file["inner"]]]


@pytest.mark.parametrize("userblock", [0, 1024])
def test_rows_that_lie_as_in_memory_are_read_without_the_library(userblock, tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(0, 50, (23, 2, 3))
    arrays = {name: values.astype(name) for name in ("i1", "i8", "f2", "f4", "c16")}
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=userblock) as file:
        file.update(arrays | {"swapped": values.astype(">f8")})
        file.create_dataset("packed", data=values, compression="gzip")
    opened, open_hdf5 = [], hdf5_source.open_hdf5
    monkeypatch.setattr(hdf5_source, "open_hdf5", lambda f: opened.append(f) or open_hdf5(f))
    np.testing.assert_equal(rows_of(sources.HDF5(tmp_path, [*arrays]), 1000), arrays)
    assert len(opened) == 1  # by the survey
    for name in "swapped", "packed":
        found = rows_of(sources.HDF5(tmp_path, ["i1", name]), 1000)
        np.testing.assert_equal(found, {"i1": arrays["i1"], name: values})


def test_a_file_that_is_cut_after_the_survey_gives_no_rows(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(1000.0)
    source = sources.HDF5(tmp_path)
    survey = surveyed(source)
    os.truncate(tmp_path / "a.h5", os.path.getsize(tmp_path / "a.h5") - 1)
    with pytest.raises(DaskshardError, match=r"a\.h5 is cut short"):
        source.read_rows(survey.pieces[0], survey.schema)


def test_small_and_large_members_of_groups_come_to_their_own_rows(tmp_path):
    random = np.random.default_rng(0)
    rows = [random.normal(size=(length, 2)) for length in (3, 2000, 0, 512, 513, 1)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, row in enumerate(rows):
            file[f"row{number}/x"] = row.astype(">f8") if number == 5 else row
    source = sources.HDF5Groups(tmp_path)
    survey = surveyed(source)
    column = source.read_rows(survey.pieces[0], survey.schema)["x"]
    np.testing.assert_equal(np.split(column.values, column.offsets[1:-1]), rows)
