import json

import h5py
import numpy as np
import pytest

from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError
from daskshard.sources import HDF5Groups
from daskshard.sources.hdf5.groups import row_groups
from tests.sources.support import as_lists, rows_of, surveyed

NUMBERS = (1, 2, 10)


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "walks.h5", "w") as file:
        for number in NUMBERS:
            group = file.create_group(f"walk_{number}")
            group["track"] = np.full((number, 2), number, "f4")
            group.attrs["lap"] = number
    return tmp_path / "walks.h5"


def test_datasets_and_attributes_of_every_type_are_fields_in_natural_order(path):
    with h5py.File(path, "r+") as file:
        for number in NUMBERS:
            group = file[f"walk_{number}"]
            group.update({"in/pair": np.array([number, 0], ">i2"), "title": "é" * number})
            group["stops"] = np.ones(number, [("at", "f4"), ("name", "S1")])
            group.create_dataset("wide", data=[number], dtype=f"f{4 if number < 5 else 8}")
            group.attrs.update(who=f"w{number}", ok=number > 1, gains=[0.5, number])
    assert as_lists(rows_of(HDF5Groups(path), 300)) == {
        "in/pair": [[n, 0] for n in NUMBERS],
        "stops.at": [[1] * n for n in NUMBERS],
        "stops.name": [[b"1"] * n for n in NUMBERS],
        "title": ["é".encode() * n for n in NUMBERS],
        "track": [[[n, n]] * n for n in NUMBERS],
        "wide": [[n] for n in NUMBERS],
        "gains": [[0.5, n] for n in NUMBERS],
        "lap": list(NUMBERS),
        "ok": [False, True, True],
        "who": [b"w1", b"w2", b"w10"],
    }


def test_pieces_and_row_sizes_follow_the_bytes_of_rows(path):
    survey = surveyed(HDF5Groups(path), 50)
    assert survey.row_sizes(0) == [(1, 16), (1, 24), (1, 88)]
    assert [(piece.rows, piece.nbytes) for piece in survey.pieces] == [(2, 40), (1, 88)]


@pytest.mark.parametrize("fields", [None, ["track", "lap"]])
@pytest.mark.parametrize("row", ["walk_1", "walk_2"])
def test_a_member_may_be_lacking_only_where_that_is_declared(path, fields, row):
    with h5py.File(path, "r+") as file:
        del file[row]["track"], file[row].attrs["lap"]
    defaults = {"track": [], "lap": -1}
    for options in ({}, {"defaults": defaults, "defaults_in": "other*"}):
        with pytest.raises(DaskshardError, match=rf"walks\.h5: '{row}' has no dataset or attr"):
            surveyed(HDF5Groups(path, fields, **options))
    found = rows_of(HDF5Groups(path, fields, defaults=defaults))
    kept = [n if f"walk_{n}" != row else 0 for n in NUMBERS]
    assert [track.shape for track in found["track"]] == [(n, 2) for n in kept]
    assert found["lap"].tolist() == [n or -1 for n in kept]


def test_groups_whose_types_conflict_are_both_named(path):
    with h5py.File(path, "r+") as file:
        file["walk_11/track"] = np.ones((4, 3), "f4")
    with pytest.raises(DaskshardError, match=r"in 'walk_1', but float32 \(4, 3\) in 'walk_11'"):
        surveyed(HDF5Groups(path, "track"))


def test_an_unreadable_group_is_named_with_its_file(path):
    with h5py.File(path, "r+") as file:
        dataset = file.create_dataset("walk_5/track", (4, 2), "f4", compression="gzip")
        dataset.id.write_direct_chunk((0, 0), b"no gzip")
    with pytest.raises(DaskshardError, match=r"walks\.h5: 'walk_5/track' can't be read"):
        rows_of(HDF5Groups(path, "track"))


def test_groups_are_picked_by_a_glob_below_another_group(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"all/row_1/x": 1, "all/row_2/x": 2, "all/notes/x": 3})
    source = HDF5Groups(tmp_path, groups="all/row_*")
    assert as_lists(rows_of(source)) == {"x": [1, 2]}
    assert "notes" in surveyed(source).warnings[0]
    with pytest.raises(DaskshardError, match=r"no group 'row_\*', only all"):
        surveyed(HDF5Groups(tmp_path, groups="row_*"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("skip_by", "listed", "unmatched"),
    [
        ("{group}", ["walk_2", "walk_3"], "group walk_3"),
        (["{file}", "lap"], {"walks.h5": ["02"], "b.h5": [1.0]}, "file b.h5, lap 1"),
    ],
)
def test_listed_rows_are_skipped_and_counted(path, encoding, skip_by, listed, unmatched):
    with h5py.File(path, "r+") as file:
        del file["walk_2/track"]  # which may be why it is listed
    (skip := path.with_name("skip.json")).write_text(json.dumps(listed), encoding)
    source = HDF5Groups(path, skip=skip, skip_by=skip_by)
    survey = surveyed(source)
    assert rows_of(source)["lap"].tolist() == [1, 10]
    assert survey.dropped == {"listed to be skipped": 1}
    assert survey.warnings == [f"{skip} lists a row that no input has: {unmatched}."]


@pytest.mark.parametrize("text", ["", "[1]", '{"a": 1}', '{"a": [[1]]}', "[" * 10**5])
def test_a_faulty_list_is_refused_with_the_form_that_it_needs(path, text):
    (skip := path.with_name("skip.json")).write_text(text)
    with pytest.raises(DaskshardError, match=r"skip\.json: .* JSON: \{file: \[lap, \.\.\.\]\}"):
        surveyed(HDF5Groups(path, skip=skip, skip_by=["{file}", "lap"]))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["e_1/x", "e_2/x", "e_10/x"], True),
        ([f"{letter}/x" for letter in "abcdefghijklmnopqrstuvwxyz"], True),
        (["train/x", "val/x", "test/x"], False),
        (["x1", "x2", "x3"], False),
        (["g1/a", "g2/b", "g3/c"], False),
    ],
)
def test_the_form_of_one_group_a_row_is_told_from_others(tmp_path, names, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({name: [1] for name in names})
    assert (row_groups(File.find(str(tmp_path / "a.h5"))) is not None) is expected
