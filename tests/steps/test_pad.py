"""`Pad` against Python's own sorting of each row."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard import steps as s
from daskshard.core.batch import Masked, Ragged, Sparse, offsets_of
from daskshard.core.meaning.meaning import Meaning
from daskshard.core.missing import flatten_batch, flatten_schema
from daskshard.core.schema import Field, schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.chain import meanings_after
from daskshard.steps.pipeline import Pipeline
from tests.steps.columns import cuts, ragged, rows_of, run, seeds

KEYS = [
    np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2], np.float32),
    np.array([-(2**63), 2**63 - 1, 2**63 - 2, 0, -1]),
    np.array([0, 1, 255], np.uint8),
    np.array([False, True]),
]


def lists(batch):
    return {
        name: [row.tolist() for row in rows_of(column)]
        for name, column in flatten_batch(batch).items()
    }


@given(
    lengths=st.lists(st.integers(0, 7), min_size=1, max_size=12),
    kind=st.sampled_from(["ragged", "dense", "sparse", "mixed"]),
    keys=st.sampled_from(KEYS),
    length=st.integers(1, 8),
    sort=st.booleans(),
    had_mask=st.booleans(),
    seed=seeds,
    cuts=cuts,
)
def test_rows_equal_those_padded_one_by_one(
    lengths, kind, keys, length, sort, had_mask, seed, cuts
):
    rng = np.random.default_rng(seed)
    lengths = lengths if kind == "ragged" else [lengths[0] + 1] * len(lengths)
    size, offsets = sum(lengths), offsets_of(lengths)
    items = {
        "key": rng.choice(keys, size),
        "id": np.arange(size, dtype=np.int16),
        "x": rng.normal(size=(size, 2, 3)).astype(np.float32),
        "valid": rng.random(size) < (0.6 if had_mask else 2),
    }

    def column(name):
        if kind == "ragged" or (kind == "mixed" and name in ("id", "valid")):
            return Ragged(items[name], offsets)
        dense = items[name].reshape(len(lengths), -1, *items[name].shape[1:])
        return Sparse.from_dense(dense) if kind == "sparse" else dense

    batch = {name: column(name) for name in items if name != "valid" or had_mask}
    fields = ["id", "x"] if sort else ["id", "x", "key"]
    step = s.Pad(fields, length, value=1, mask="valid", sort_by="key" if sort else None)
    found = run([step], batch, cuts)

    key, lost = items["key"].tolist(), []
    for row in range(len(lengths)):
        real = [n for n in range(offsets[row], offsets[row + 1]) if items["valid"][n]]
        if sort:
            numbers = sorted((n for n in real if key[n] == key[n]), key=lambda n: -key[n])
            real = numbers + [n for n in real if key[n] != key[n]]
        lost.append(len(real[length:]))
        for name, values in items.items():
            expected = np.full((length, *values.shape[1:]), name != "valid", values.dtype)
            expected[: len(real)] = values[real[:length]]
            np.testing.assert_array_equal(found.batch[name][row], expected, strict=True)
    assert found.changed["rows of id cut to the padded length"] == np.count_nonzero(lost)
    assert found.changed["items of id lost beyond the padded length"] == sum(lost)


def test_null_items_move_along_and_sort_last_and_a_missing_list_is_empty():
    null_rows = np.array([False, True, False])
    null_items = ragged([[True, False, False], [], [False]], bool)
    batch = {"n": Masked(ragged([[0, -5, -2], [], [7]], np.int32), null_rows, null_items)}
    found = run([s.Pad("n", 3, value=-1, mask="valid", sort_by="n")], batch, [1])
    assert lists(found.batch) == {
        "n": [[-2, -5, 0], [-1, -1, -1], [7, -1, -1]],
        "n_item_missing": [[False, False, True], [False] * 3, [False] * 3],
        "valid": [[True] * 3, [False] * 3, [True, False, False]],
    }
    assert found.changed == {"missing lists of n padded as empty ones": 1}


def test_a_missing_dense_row_has_no_real_item():
    null_items = np.array([[False, False], [True, False]])
    batch = {"n": Masked(np.array([[0, 0], [0, 2]]), np.array([True, False]), null_items)}
    assert lists(run([s.Pad("n", 2, value=9, mask="valid")], batch).batch) == {
        "n": [[9, 9], [0, 2]],
        "n_item_missing": null_items.tolist(),
        "valid": [[False, False], [True, True]],
    }


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_a_mask_of_zeros_and_ones_is_read_and_may_be_among_the_fields(dtype):
    batch = {"a": np.array([[np.nan, 4, -999]]), "ok": np.array([[0, 1, 0]], dtype)}
    found = run([s.Pad(["ok", "a"], 2, value=-1, mask="ok")], batch).batch
    assert lists(found) == {"a": [[4, -1]], "ok": [[True, False]]}
    assert found["ok"].dtype == bool


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", np.nan, np.nan),
        ("float16", -np.inf, -np.inf),
        ("float32", 0.1, 0.1),
        ("complex64", -1, -1),
        ("int64", 2**63 - 1, 2**63 - 1),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int8", -1.0, -1),
        ("bool", True, True),
        (object, 0, b""),
        (object, "é", "é".encode()),
        ("int8", {"a": -3}, -3),
        ("int8", {"b": -3}, 0),
    ],
)
def test_the_padding_is_the_value_in_the_fields_dtype(dtype, value, expected):
    batch = {"a": ragged([[]], dtype), "b": ragged([[]], dtype)}
    found = run([s.Pad(["a", "b"], 1, value=value)], batch).batch["a"]
    np.testing.assert_array_equal(found, np.array([[expected]], dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", -1),
        ("uint64", -1),
        ("int8", 128),
        ("int64", 2**70),
        ("int64", 0.5),
        ("int64", np.nan),
        ("bool", -999),
        ("float16", 1e6),
        ("float16", -9999),
        ("float32", "none"),
        (object, -1),
    ],
)
def test_a_value_that_the_dtype_cant_hold_is_refused_without_any_row(dtype, value):
    field = Field("bytes" if dtype is object else dtype, (None,))
    with pytest.raises(DaskshardError, match=r"'a' .* so it can't"):
        Pipeline(steps=(s.Pad("a", 2, value=value),)).written_fields({"a": field})


@pytest.mark.parametrize(
    ("other", "options", "words"),
    [
        (ragged([[1], [2, 3]]), {"sort_by": "b"}, "length 2 in a row where 'b' has 1"),
        (np.ones((2, 3), bool), {"mask": "b"}, "length 2 in a row where 'b' has 3"),
        (np.ones(2), {"sort_by": "b"}, "a list in each row"),
        (np.ones((2, 2, 2)), {"sort_by": "b"}, "one number for each item"),
        (ragged([[b"a", b"b"], [b"c"]], object), {"mask": "b"}, "one flag for each item"),
        (ragged([[1, 2], [0]]), {"mask": "b"}, "neither 0 nor 1"),
        (ragged([[1, np.nan], [0]]), {"mask": "b"}, "neither 0 nor 1"),
        (
            Masked(ragged([[1, 0], [0]], bool), null_items=ragged([[0, 1], [0]], bool)),
            {"mask": "b"},
            "is missing",
        ),
        (np.ones(2), {"sort_by": "c"}, "no field 'c'"),
        (np.ones(2), {"mask": "a"}, "'a' is the mask"),
        (np.ones(2), {"mask": "b", "sort_by": "b"}, "'b' is the mask"),
        (np.ones(2), {"value": {"b": 1}}, "'b', which isn't padded"),
    ],
)
def test_fields_that_dont_fit_together_are_refused(other, options, words):
    with pytest.raises(DaskshardError, match=words):
        run([s.Pad("a", 2, **options)], {"a": ragged([[1, 2], [3]]), "b": other})


DENSE, JAGGED = np.array([[1, 2]]), ragged([[1, 2]])


def warnings_of(steps, batch):
    return Pipeline(steps=tuple(steps)).for_input(schema_of(batch))[1]


@pytest.mark.parametrize(
    ("batch", "options"),
    [
        ({"t.a": JAGGED, "t.b": JAGGED}, {"sort_by": "t.a"}),
        ({"t.a": DENSE, "t.b": DENSE, "m": DENSE > 1}, {"mask": "m"}),
        ({"a": DENSE, "b": DENSE}, {"sort_by": "a"}),
        ({"pt": JAGGED, "eta": JAGGED}, {"sort_by": "pt"}),
        ({"Jet_pt": JAGGED, "Jet_eta": JAGGED}, {"sort_by": "Jet_pt"}),
    ],
)
def test_a_field_of_the_same_items_that_is_left_behind_is_warned_of(batch, options):
    padded, other, *_ = batch
    (warning,) = warnings_of([s.Pad(padded, 2, **options)], batch)
    assert f"leaves those of {other!r} in their old order" in warning
    assert not warnings_of([s.Pad(padded, 2, **options), s.Drop(other)], batch)


def test_a_mask_of_another_name_is_not_passed_over():
    with pytest.raises(UsageError, match=r"If 't\.valid' marks the real"):
        run([s.Pad("t.a", 2, mask="valid")], {"t.a": DENSE, "t.valid": DENSE > 1})


@pytest.mark.parametrize(
    ("batch", "options"),
    [
        ({"t.a": JAGGED, "t.b": JAGGED}, {"mask": "m"}),
        ({"t.a": DENSE, "hits.b": DENSE}, {"sort_by": "t.a"}),
        ({"Jet_pt": JAGGED, "Muon_pt": JAGGED}, {"sort_by": "Jet_pt"}),
    ],
)
def test_other_lists_stay_as_they_are(batch, options):
    padded, other = batch
    assert lists(run([s.Pad(padded, 3, **options)], batch).batch)[other] == [[1, 2]]
    assert not warnings_of([s.Pad(padded, 3, **options)], batch)


def test_each_field_keeps_its_own_unit():
    fields = {"t": Field("int64", (None,), "datetime64[s]"), "n": Field("int64", (None,))}
    written = Pipeline(steps=(s.Pad(["t", "n"], 2, mask="valid"),)).written_fields(fields)
    assert (written["n"], written["valid"]) == (Field("int64", (2,)), Field("bool", (2,)))
    assert written["t"] == Field("int64", (2,), "datetime64[s]")


def test_a_meaning_lasts():
    meanings = {"pt": Meaning(unit="GeV")}
    assert meanings_after([s.Pad("pt", 2, mask="valid")], meanings) == meanings


def test_labels_are_restored_though_a_field_padded_with_them_was_scaled():
    batch = {"kind": ragged([[b"mu", b"e"]], object), "pt": ragged([[1.0, 2.0]])}
    steps = [s.Standardize("pt"), s.Pad("kind", 2, sort_by="pt"), s.Vocabulary("kind")]
    assert restored(steps, batch, "kind").tolist() == [[b"e", b"mu"]]


def restored(steps, batch, name):
    found, fields = run(steps, batch), flatten_schema(schema_of(batch))
    return Pipeline(steps=found.steps).restore(fields, name, found.batch[name])


@pytest.mark.parametrize("length", [2, 4, 9])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], []),
        ([s.Standardize("x", per_channel=True)], []),
        ([s.LogCompress("x"), s.ScaleMinMax("key")], [s.Standardize("x", per_channel=True)]),
        ([s.Standardize("x", per_channel=True), s.Reshape("x", (-1, 3, 1))], []),
    ],
)
def test_restore_passes_through(before, after, dense, length):
    rng = np.random.default_rng(0)
    batch = {"x": rng.lognormal(size=(5, 4, 3)) * [1, 30, 900], "key": rng.random((5, 4))}
    if not dense:
        batch = {name: ragged([r[:n] for n, r in enumerate(rows)]) for name, rows in batch.items()}
    pad = s.Pad("x", length, mask="valid", sort_by="key")
    plain, steps = run([pad], batch).batch, [*before, pad, *after]
    found, valid = restored(steps, batch, "x").reshape(5, length, 3), plain["valid"]
    np.testing.assert_allclose(found[valid], plain["x"][valid], 1e-4)
    np.testing.assert_array_equal(restored(steps, batch, "valid"), valid, strict=True)


@pytest.mark.parametrize("length", [2, 3, 5])
def test_scales_by_place_are_restored_only_if_no_item_moved(length):
    batch = {"x": np.array([[1.0, 20, 300], [2, 50, 900]])}
    scale = s.Standardize("x", per_channel=True)
    found = restored([scale, s.Pad("x", length, mask="valid")], batch, "x")
    np.testing.assert_allclose(found[:, :3], batch["x"][:, :length], 1e-6)
    with pytest.raises(DaskshardError, match="scaled by place"):
        restored([scale, s.Pad("x", length, sort_by="x")], batch, "x")
    with pytest.raises(DaskshardError, match="scaled by place"):
        restored([scale, s.Pad("x", length, mask="ok")], batch | {"ok": batch["x"] > 1}, "x")


def test_padding_that_is_no_class_is_restored_as_none():
    batch = {"kind": ragged([[b"mu", b"e"], [b"mu"]], object)}
    steps = [s.Vocabulary("kind"), s.Pad("kind", 2, value=-1, sort_by="kind")]
    assert restored(steps, batch, "kind").tolist() == [[b"mu", b"e"], [b"mu", None]]


@pytest.mark.parametrize(
    "batch",
    [
        {"X": DENSE, "tracks.origin": DENSE, "tracks.valid": DENSE > 1},
        {"pt": DENSE, "d0_sig": DENSE, "tracks.valid": DENSE > 1},
        {"tracks/pt": DENSE, "tracks/d0_sig": DENSE, "tracks.valid": DENSE > 1},
    ],
)
def test_a_list_is_told_by_its_length_unless_its_name_tells_otherwise(batch):
    padded, other, mask = batch
    (warning,) = warnings_of([s.Pad(padded, 2, mask=mask)], batch)
    assert f"leaves those of {other!r}" in warning


def test_a_mask_that_one_pad_has_rewritten_serves_no_other():
    batch = {"trk_pt": DENSE, "d0": DENSE, "valid": DENSE > 1}
    with pytest.raises(UsageError, match="the mask no longer fits 'd0'"):
        warnings_of([s.Pad("trk_pt", 2, mask="valid"), s.Pad("d0", 2, mask="valid")], batch)


def test_dense_lists_without_their_mask_are_not_taken_as_real_in_silence():
    with pytest.raises(UsageError, match="If 'valid' marks the real"):
        warnings_of([s.Pad("trk_pt", 2, mask="Valid")], {"trk_pt": DENSE, "valid": DENSE > 1})
    (warning,) = warnings_of([s.Pad("pt", 2, mask="mask")], {"pt": DENSE, "valid": DENSE - 1})
    assert "takes every item as real" in warning


@pytest.mark.parametrize("mask", ["valid", "real"])
def test_padding_in_statistics_is_warned_of(mask):
    batch, padding = {"a": JAGGED}, [s.Pad("a", 3, mask=mask), s.Stack("a", "x")]
    (warning,) = warnings_of([*padding, s.Standardize("x")], batch)
    assert warning.startswith("The standardize step of 'x' counts")
    assert f"mask={mask!r}" in warning
    assert not warnings_of([*padding, s.Standardize("x", mask=mask)], batch)
    assert not warnings_of([*padding, s.Reduce("x", "sum"), s.Standardize("x")], batch)


def test_so_is_that_of_input_which_is_padded_already():
    (warning,) = warnings_of([s.Clip("t.a")], {"t.a": DENSE, "t.valid": DENSE > 1})
    assert "give the step mask='t.valid'" in warning
    assert not warnings_of([s.Clip("t.a")], {"t.a": DENSE, "t.invalid": DENSE > 1})
