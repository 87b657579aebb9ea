"""Drift is named by channel. What a few patients differ by among themselves is no drift."""

from dataclasses import replace

import numpy as np
import pytest

import daskshard
from daskshard import Split, filters
from daskshard.steps import Pad, Rename, Stack, Standardize

ROWS = 2000
DRIFT = "Drift from train to val"
FRACTIONS = {"train": 0.75, "val": 0.25}
IN_ORDER = Split(FRACTIONS, contiguous=True)
LATE = np.arange(ROWS) >= 1500


def test_one_channel_of_twenty_is_named(findings):
    rng = np.random.default_rng(0)
    columns = {f"c{number}": rng.normal(size=ROWS) for number in range(20)}
    assert findings(columns, [Stack(list(columns), "x")], split=IN_ORDER) == {}
    columns["c7"] += LATE
    found = findings(columns, [Stack(list(columns), "x")], split=IN_ORDER)[DRIFT]
    assert found.channels == {("x", "c7")}
    low, high = np.percentile(columns["c7"][LATE], [25, 75], method="lower")
    assert f"x[c7] has the middle half of its values from {low:.3g} to {high:.3g}," in found.detail


@pytest.mark.parametrize("value", [1.5, 1])
def test_values_that_go_missing_are_drift(findings, value):
    gone = LATE & (np.arange(ROWS) % 2 == 0)
    values = [None if own else value * (row % 7) for row, own in enumerate(gone)]
    assert findings({"a": values}, split=IN_ORDER)[DRIFT].detail == (
        "a is missing in 50% of its values, against 0% in training."
    )


def test_a_few_held_out_rows_in_another_unit_are_drift(findings):
    values = np.random.default_rng(0).lognormal(size=ROWS)
    assert findings({"a": values}, [Standardize("a")], split=IN_ORDER) == {}
    values[-20:] *= 1e6
    found = findings({"a": values}, [Standardize("a")], split=IN_ORDER)
    assert found[DRIFT].detail.startswith("a has 4% of its values far out")


def test_padding_hides_no_drift(findings):
    rng = np.random.default_rng(0)
    lists = [rng.normal(late, 1, rng.integers(1, 4)).tolist() for late in LATE]
    found = findings({"a": lists}, [Pad("a", 40, mask="real")], split=IN_ORDER)
    assert found[DRIFT].fields == ("a",)


def test_what_the_split_goes_by_is_no_drift(findings):
    year = 2015 + LATE
    columns = {
        "year": year,
        "time": np.arange(ROWS).astype("datetime64[s]"),
        "x": np.arange(ROWS) % 9,
    }
    where = {"train": filters.Where("year", below=2016), "val": filters.Where("year", above=2015)}
    assert DRIFT not in findings(columns, [Rename("year", "when")], split=Split(where=where))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_patients_who_differ_among_themselves_are_no_drift(findings, seed):
    rng, patient = np.random.default_rng(seed), np.arange(ROWS) // 125
    columns = {name: rng.normal(rng.normal(0, 2, 16)[patient]) for name in "abcdef"}
    assert findings(columns | {"patient": patient}, split=Split(FRACTIONS, by="patient")) == {}
    assert findings(columns | {"patient": patient}, split=IN_ORDER) == {}
    assert DRIFT in findings(columns, split=IN_ORDER)


def test_balanced_classes_are_no_drift(findings):
    rng = np.random.default_rng(0)
    label = rng.random(ROWS) < 0.15
    columns, split = (
        {"a": rng.normal(3 * label), "label": label},
        replace(IN_ORDER, balance="label"),
    )
    assert findings(columns, split=split) == {}
    assert findings(columns | {"a": columns["a"] + 3 * LATE}, split=split)[DRIFT].fields == ("a",)


@pytest.mark.slow
def test_drift_is_found_among_patients_who_are_alike(findings, build, tmp_path):
    patient, split = np.arange(ROWS) // 125, Split(FRACTIONS, by="patient")
    values = np.random.default_rng(0).normal(size=ROWS)
    findings({"patient": patient, "a": values}, split=split)
    out = build(daskshard.Job(daskshard.sources.Parquet(tmp_path / "in.parquet"), split=split))
    held_out = daskshard.load(out, "val", batch_size=ROWS)[0]["patient"]
    found = findings({"patient": patient, "a": values + np.isin(patient, held_out)}, split=split)
    assert found[DRIFT].fields == ("a",)
