"""Keys and rows that training shares with a held-out split are found, and look-alikes aren't."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskshard import Batches, Layout, Split, sources
from daskshard.report import scan
from daskshard.steps import Compute, Drop, Rename, Vocabulary

ROWS = 600
KEY = "A key in both training and held-out splits"
COPIES = "Identical rows in training and held-out splits"
NEIGHBOURS = "Neighbours in time in training and held-out splits"
FRACTIONS = {"train": 0.75, "val": 0.25}
AT_RANDOM, IN_ORDER = Split(FRACTIONS), Split(FRACTIONS, contiguous=True)
ROW = np.arange(ROWS)


def measured(seed=0):
    return {"x": np.random.default_rng(seed).normal(size=(ROWS, 3))}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient", [f"p{row // 30}" for row in ROW]),
        ("jets.eventNumber", ROW // 3 * 1001),
        ("station_id", ROW // 30),
        ("subject", ROW // 200 * 1.0),
    ],
)
def test_a_key_is_found_in_a_random_split_only(findings, name, values):
    columns = measured() | {name: values}
    found = findings(columns, split=AT_RANDOM)
    assert {title: own.fields for title, own in found.items()} == {KEY: (name,)}
    if name != "subject":  # floats can't be a split's key
        assert findings(columns, split=Split(FRACTIONS, by=name)) == {}


def test_one_shared_key_is_named_as_the_input_has_it(findings):
    patients = [f"p{row // 20}" for row in ROW]  # the cut at row 450 goes through p22
    steps = [Rename("patient", "who"), Vocabulary("who", unknown="extra")]
    assert findings(measured() | {"patient": patients}, steps, split=IN_ORDER)[KEY].detail == (
        "who has 2 values in val, and 1 of them in train too, such as p22."
    )


def test_a_key_from_paths_is_named_by_its_tag(findings, tmp_path):
    for number in (3, 5, 8):
        pd.DataFrame(measured(number)["x"], columns=list("abc")).to_parquet(
            tmp_path / f"P{number}.parquet"
        )
    source = sources.Parquet(tmp_path, path_fields={"patient": sources.PathField(r"(P\d)\.")})
    assert findings(source, split=AT_RANDOM)[KEY].detail.endswith("such as P3.")


def test_a_split_by_scan_leaks_its_patients_but_one_by_patient_no_sessions(findings):
    columns = measured() | {"patient": ROW // 30, "scan_id": ROW // 5, "session": ROW % 2}
    columns["site_id"] = ROW // 60
    columns["patient"][::200] = 7  # a few rows with a wrong key hide nothing
    assert findings(columns, split=Split(FRACTIONS, by="scan_id"))[KEY].fields == ("patient",)
    assert findings(columns, split=Split(FRACTIONS, by="patient")) == {}


def test_a_key_of_two_fields_covers_events_but_not_patients(findings):
    columns = measured() | {"run": ROW // 100, "event": ROW % 100 // 2, "patient": ROW // 30}
    for first, second, expected in (("run", "event", []), ("patient", "event", [("patient",)])):
        key = Compute("key", f"{first} * 1000 + {second}")
        own = {name: columns[name] for name in ("x", first, second)}
        found = findings(own, derive=[key], split=Split(FRACTIONS, by="key"))
        assert [finding.fields for finding in found.values()] == expected


def test_categories_and_counts_are_no_keys(findings):
    names = ("pdgId", "jet_id", "patient_age", "n_event", "class_id")
    columns = measured() | {name: ROW % (3 if name == "jet_id" else 40) for name in names}
    assert findings(columns | {"id": ROW, "event": ROW % 2}, split=AT_RANDOM) == {}


def test_a_missing_key_is_no_shared_one(findings):
    patients = [None if row % 10 == 0 else row // 30 + 1 for row in range(ROWS)]
    assert findings(measured() | {"MRN": patients}, split=IN_ORDER) == {}
    assert KEY in findings(measured() | {"MRN": patients}, split=AT_RANDOM)


def test_time_steps_that_are_split_at_random_are_found(findings, tmp_path):
    times = {"time": pd.date_range("2020-01-01", periods=ROWS)}
    series = xr.Dataset({"t": (("time", "x"), measured()["x"])}, times)
    series.to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    source = sources.NetCDF(tmp_path / "in.nc")
    assert list(findings(source, split=AT_RANDOM)) == [NEIGHBOURS]
    assert findings(source, split=IN_ORDER) == {}


def test_a_key_that_was_dropped_is_found_if_rows_must_share_it(findings):
    found = findings(measured() | {"patient": ROW // 30}, [Drop("patient")], split=AT_RANDOM)
    assert "patient has at most 20 values in 600 rows" in found[KEY].detail
    assert findings(measured() | {"patient": ROW}, [Drop("patient")], split=AT_RANDOM) == {}


def test_all_fitted_folds_are_training(findings):
    folds = Split(dict.fromkeys("abcd", 0.25), contiguous=True, fit_on=["a", "b", "c"])
    assert findings(measured() | {"patient": np.minimum(ROW // 150, 3)}, split=folds) == {}
    found = findings(measured() | {"patient": np.minimum(ROW // 150, 2)}, split=folds)
    assert "1 value in d, and 1 of them in a, b, c too" in found[KEY].detail
    found = findings(measured() | {"patient": np.maximum(ROW // 150, 1)}, split=folds)
    assert "1 value in b, and 1 of them in a too" in found[KEY].detail


def contents():
    rng = np.random.default_rng(0)
    return {
        "numbers": {name: rng.normal(size=ROWS).astype("f4") for name in "abc"},
        "images": {"x": rng.integers(0, 256, (ROWS, 5, 5), np.uint8)},
        "lists": {"x": [rng.normal(size=n).tolist() for n in 1 + rng.poisson(4, ROWS)]},
        "words": {name: [rng.bytes(4).hex() for _ in ROW] for name in "abc"},
    }


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize("kind", contents())
def test_copies_are_counted_whatever_their_ids(findings, kind, layout, monkeypatch):
    monkeypatch.setattr(scan, "_BLOCK_ROWS", 70)
    columns = contents()[kind]
    options = {
        "split": IN_ORDER,
        "row_id": "number",
        "layout": Layout(layout),
        "batches": Batches(32),
    }
    assert findings(columns, **options) == {}
    for values in columns.values():
        values[-3:] = values[100:103]
    names = {"id": ROW} if kind == "words" else {"file": [f"{row}.png" for row in ROW]}
    found = findings(columns | names, **options)
    assert {title: own.detail for title, own in found.items()} == {
        COPIES: "3 rows of val (2%) are also in train."
    }


def test_a_file_that_is_there_twice_is_found(findings, tmp_path):
    for name, seed in (("run1", 0), ("run2", 1), ("run3", 0)):
        frame = pd.DataFrame(measured(seed)["x"], columns=list("abc"))
        frame.to_parquet(tmp_path / f"{name}.parquet")
    source = sources.Parquet(tmp_path, path_fields={"run": sources.PathField(r"run(\d)")})
    found = findings(source, split=Split(files={"train": "run[12]*", "test": "run3*"}))
    assert found[COPIES].detail == "600 rows of test (100%) are also in train."


def test_rows_that_are_alike_by_nature_are_no_copies(findings):
    rng = np.random.default_rng(0)
    few_values = {name: rng.integers(0, 4, ROWS) for name in "abcdef"}
    assert findings(few_values, split=AT_RANDOM) == {}
    some_empty = {"x": [rng.normal(size=n).tolist() for n in rng.poisson(3, ROWS)], "y": ROW % 2}
    assert findings(some_empty, split=AT_RANDOM) == {}


def test_rows_that_differ_only_in_signs_or_order_are_no_copies(findings):
    half = measured()["x"][:300]
    for other in (-half, half[:, ::-1]):
        assert findings({"x": np.concatenate([half, other])}, split=IN_ORDER) == {}
