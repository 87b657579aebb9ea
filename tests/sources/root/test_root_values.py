"""A ROOT source gives the values that uproot reads, however its rows are cut."""

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from daskshard import DaskshardError
from daskshard.sources import ROOT, PathField
from daskshard.sources.reading import read_piece
from tests.sources.root.support import KINDS, TYPES, write
from tests.sources.support import as_lists, rows_of, surveyed

DTYPES = ["bool", "float32", "float64"] + [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)]
ROWS = range(20)  # of the trees in TYPES


def numbers(rng, dtype, *shape):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * 8), dtype)[: np.prod(shape)].reshape(shape)


def drawn_column(rng, form, dtype, rows):
    if form == "text":
        return ak.Array(["é\0x "[: rng.integers(5)] for _ in range(rows)])
    if form == "jagged":
        lengths = rng.integers(0, 4, rows)
        return ak.unflatten(numbers(rng, dtype, lengths.sum()), lengths)
    return ak.from_numpy(numbers(rng, dtype, rows, *form), regulararray=True)


@pytest.mark.slow
@KINDS
@settings(max_examples=30)
@given(data=st.data())
def test_drawn_entries_equal_those_that_uproot_reads(tmp_path_factory, kind, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    rows = data.draw(st.integers(1, 40))
    forms = st.sampled_from([(), (3,), (2, 2), "jagged", "text"])
    types = data.draw(st.lists(st.tuples(forms, st.sampled_from(DTYPES)), min_size=1, max_size=4))
    columns = {f"x{i}": drawn_column(rng, *own, rows) for i, own in enumerate(types)}
    cuts = data.draw(st.lists(st.integers(0, rows), max_size=4))
    path = write(tmp_path_factory.mktemp("drawn") / "a.root", columns, kind, cuts)
    found = rows_of(ROOT(path), data.draw(st.sampled_from([1, 10, 100, 2**20])))
    with uproot.open(path) as file:
        expected = file["Events"].arrays()
    assert list(found) == expected.fields
    for name, own in found.items():
        if expected[name].type.content.parameter("__array__") == "string":
            assert own.tolist() == [text.encode() for text in expected[name].tolist()]
            continue
        if isinstance(own, list):
            assert list(map(len, own)) == ak.num(expected[name]).tolist()
            own, values = np.concatenate(own), ak.flatten(expected[name]).to_numpy()
        else:
            values = expected[name].to_numpy()
        assert (own.dtype, own.shape, own.tobytes()) == (
            values.dtype,
            values.shape,
            values.tobytes(),
        )
        assert own.dtype.isnative


@KINDS
@pytest.mark.parametrize("length", [0, 2])
def test_a_jagged_branch_is_ragged_even_if_its_rows_have_one_length(tmp_path, kind, length):
    column = ak.unflatten(np.ones(3 * length, "f4"), [length] * 3)
    source = ROOT(write(tmp_path / "a.root", {"x": column}, kind), ["x"])
    assert str(surveyed(source).schema["x"]) == "float32 (ragged)"
    assert as_lists(rows_of(source)) == {"x": [[1] * length] * 3}


@pytest.mark.parametrize("piece_bytes", [1, 2**20])
def test_records_are_members_and_optional_values_have_masks(tmp_path, piece_bytes):
    columns = {
        "count": [1, None, 3],
        "mass": [None, 0.5, 1.5],
        "name": ["a", "b", None],
        "hits": [[1, None], None, []],
        "pair": ak.to_regular(ak.Array([[1, None], None, [5, 6]])),
        "lead": [{"id": 1, "at": {"x": 2}}, None, {"id": None, "at": {"x": 4}}],
        "jets": [[{"id": 1, "tag": "b"}, None], [], [{"id": 2, "tag": "c"}]],
    }
    found = rows_of(ROOT(write(tmp_path / "a.root", columns, "RNTuple", [2])), piece_bytes)
    np.testing.assert_array_equal(found.pop("mass"), [np.nan, 0.5, 1.5])
    assert as_lists(found) == {
        "count": [1, 0, 3],
        "count_missing": [False, True, False],
        "name": [b"a", b"b", b""],
        "name_missing": [False, False, True],
        "hits": [[1, 0], [], []],
        "hits_missing": [False, True, False],
        "hits_item_missing": [[False, True], [], []],
        "pair": [[1, 0], [0, 0], [5, 6]],
        "pair_missing": [False, True, False],
        "pair_item_missing": [[False, True], [False, False], [False, False]],
        "lead.id": [1, 0, 0],
        "lead.id_missing": [False, True, True],
        "lead.at.x": [2, 0, 4],
        "lead.at.x_missing": [False, True, False],
        "jets.id": [[1, 0], [], [2]],
        "jets.id_item_missing": [[False, True], [], [False]],
        "jets.tag": [[b"b", b""], [], [b"c"]],
        "jets.tag_item_missing": [[False, True], [], [False]],
    }


def test_a_missing_integer_is_nan_where_another_file_has_floats(tmp_path):
    write(tmp_path / "a.root", {"x": [1, None], "y": [[None], [2]]}, "RNTuple")
    write(tmp_path / "b.root", {"x": [2.5], "y": [[3.5]]})
    found = rows_of(ROOT(tmp_path, ["x", "y"]))
    assert list(found) == ["x", "y"]
    np.testing.assert_array_equal(found["x"], [1, np.nan, 2.5])
    np.testing.assert_array_equal(found["y"], [[np.nan], [2], [3.5]])


def test_any_of_the_fields_can_be_read_alone(tmp_path):
    columns = {"a": [1, 2], "r": [{"x": 3, "y": {"z": 4}}, {"x": 5, "y": {"z": 6}}]}
    source = ROOT(write(tmp_path / "a.root", columns, "RNTuple"))
    survey = surveyed(source)
    for name, values in {"a": [1, 2], "r.x": [3, 5], "r.y.z": [4, 6]}.items():
        batch = read_piece(source, survey.pieces[0], {name: survey.schema[name]})
        assert as_lists(batch) == {name: values}


def test_a_field_from_the_path_may_be_the_only_one(tmp_path):
    write(tmp_path / "run7.root", {"x": [1, 2]})
    run = PathField(r"run(\d+)\.root", numbers=True)
    assert as_lists(rows_of(ROOT(tmp_path, ["run"], path_fields={"run": run}))) == {"run": [7, 7]}


def bits(number):
    return [bool(number >> bit & 1) for bit in range(3)]


@pytest.mark.parametrize("piece_bytes", [20, 2**20])
def test_the_types_of_a_tree_that_root_wrote(piece_bytes):
    source = ROOT(TYPES, tree="tree")
    event = {
        "number": list(ROWS),
        "first.energy": [2 * i for i in ROWS],
        "hits.energy": [[3 * i] * (i % 4) for i in ROWS],
        "bits": [bits(i) for i in ROWS],
    }
    assert as_lists(rows_of(source, piece_bytes)) == {
        "n": [i % 4 for i in ROWS],
        "packed": [i / 2 for i in ROWS],
        "half": [i / 2 for i in ROWS],
        "flags": [[i % 2 == 1, True] for i in ROWS],
        "pairs": [[[i, k] for k in range(i % 4)] for i in ROWS],
        "list.p": [[i, 2] for i in ROWS],
        "list.q": [-i for i in ROWS],
        "words": [[b"%d" % i] * (i % 4) for i in ROWS],
        **{f"{top}.{name}": own for top in ("event", "dotted") for name, own in event.items()},
    }
    survey = surveyed(source)
    types = [str(survey.schema[name]) for name in ("packed", "half", "flags", "pairs")]
    assert types == ["float64", "float32", "bool (2)", "float32 (ragged, 2)"]
    assert survey.warnings == [
        "Left out branches that can't be fields: ranged, nested, object, twice."
    ]


@pytest.mark.parametrize("piece_bytes", [2, 2**20])
def test_the_types_of_an_rntuple_that_root_wrote(piece_bytes):
    source = ROOT(TYPES, tree="ntuple")
    assert as_lists(rows_of(source, piece_bytes)) == {
        "bits": [bits(i) for i in ROWS],
        "pair.0": list(ROWS),
        "pair.1": [i / 2 for i in ROWS],
        "half": [i / 2 for i in ROWS],
        "late": [[i] * (i % 4) * (i >= 9) for i in ROWS],
    }
    assert surveyed(source).warnings == [
        "Left out branches that can't be fields: variant, streamed."
    ]


def test_a_tntuple_and_baskets_that_were_never_flushed():
    assert as_lists(rows_of(ROOT(TYPES, tree="floats"))) == {"a": [1], "b": [2]}
    found = rows_of(ROOT(TYPES, ["x"], tree="unflushed"), 10)
    assert as_lists(found) == {"x": [[i] * (i % 4) for i in ROWS]}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("object", "holds objects"),
        ("nested", "is jagged below its first level"),
        ("ranged", "is an array with a range of values, which uproot misreads"),
        ("twice", "is the name of several branches"),
        ("variant", "holds values of several types"),
        ("streamed", "holds objects"),
    ],
)
def test_a_branch_that_no_field_can_hold_is_an_error_if_it_is_named(name, cause):
    with pytest.raises(DaskshardError) as raised:
        surveyed(ROOT(TYPES, [name]))
    assert str(raised.value) == (
        f"{TYPES}: {name!r} can't be a field: it {cause}. Leave it out of the fields."
    )


def test_a_branch_with_more_entries_than_its_tree_is_refused():
    with pytest.raises(DaskshardError, match="'longer' has 2 entries, but its tree has 1"):
        surveyed(ROOT(TYPES, tree="uneven"))
    assert as_lists(rows_of(ROOT(TYPES, ["even"]))) == {"even": [1]}
