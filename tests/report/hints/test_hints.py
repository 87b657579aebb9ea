"""`daskshard init` prints a short job that builds as it is, and with any of its hints."""

import re
import warnings

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
import xarray as xr

from daskshard import DaskshardWarning, load, plan, read_job
from daskshard.report.hints import sample
from tests.support import invoke_cli, manifest_of

ROWS = 300
CODE = re.compile(r" *# (- |  |[a-z_]+:( |$))")


def visits(folder, rng):
    table = {
        "patient_id": np.arange(ROWS) // 5,
        "features": rng.normal(5, 2, ROWS),  # the name that the stacked tensor would get
        "no: #1": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(100, 9, ROWS)),
        "visits": pd.array(rng.choice([1, 2, None], ROWS), "Int64"),
        "dx": rng.choice(["ill", "well", None], ROWS),
        "note": [f"note {number}" for number in range(ROWS)],
        "weight": rng.random(ROWS),
    }
    pd.DataFrame(table).to_parquet(folder / "input")


def trips(folder, rng):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 2400, ROWS), "h")
    stops = [rng.random(2 if row < 200 else 3) for row in range(ROWS)]
    table = {"start": days, "fare": rng.random(ROWS), "stops": stops}
    pd.DataFrame(table).to_parquet(folder / "input")


def events(folder, rng):
    def lists(counts, low=0):
        return ak.unflatten(low + rng.random(counts.sum()), counts)

    jets, muons = rng.integers(0, 7, ROWS), rng.integers(0, 3, ROWS)
    branches = {"event": np.arange(ROWS), "flavour": rng.choice([0, 4, 5], ROWS)}
    branches |= {"Jet_pt": lists(jets, 20), "Jet_eta": lists(jets), "Muon_pt": lists(muons)}
    with uproot.recreate(folder / "input") as file:
        file["Events"] = branches


def padded(folder, rng):
    valid = np.arange(6) < rng.integers(1, 7, (ROWS, 1))
    tracks = np.zeros((ROWS, 6), [("pt", "f4"), ("d0", "f4"), ("valid", "?")])
    tracks["pt"], tracks["d0"] = np.where(valid, 50 + rng.random((2, ROWS, 6)), -999)
    tracks["valid"] = valid
    with h5py.File(folder / "input", "w") as file:
        file["tracks"], file["iq"] = tracks, rng.random((ROWS, 16, 2))
        file["image"] = rng.random((ROWS, 4, 4))


def weather(folder, rng):
    axes = {"time": pd.date_range("2024", periods=ROWS), "level": [850, 500], "lat": [0, 1, 2]}
    air = rng.normal(size=(ROWS, 2, 3)) + np.array([[280], [250]])
    sea = np.where([True, True, False], rng.normal(290, 1, (ROWS, 3)), np.nan)
    grids = {"t": (list(axes), air), "sst": (["time", "lat"], sea)}
    xr.Dataset(grids, axes).to_zarr(folder / "input", consolidated=False)


def hinted(folder, simulate, *flags):
    """Return the job that `init` prints as lines, and the numbers of each hint's lines of YAML."""
    simulate(folder, np.random.default_rng(0))
    lines = invoke_cli("init", folder / "input", *flags).stdout.splitlines()
    hints = []
    for number in range(lines.index("source:"), len(lines)):
        if CODE.match(lines[number]):
            if not CODE.match(lines[number - 1]):
                hints.append([])
            hints[-1].append(number)
    return lines, hints


def taking(folder, lines, hints):
    taken = {number for hint in hints for number in hint}
    changed = (line.replace("# ", "", n in taken) for n, line in enumerate(lines))
    (folder / "job.yaml").write_text("\n".join(changed), "utf-8")
    return read_job(folder / "job.yaml")


@pytest.fixture
def with_all_hints(tmp_path, build):
    """Give the job with all hints and its training rows. A warning means that a hint misleads."""

    def run(simulate):
        job = taking(tmp_path, *hinted(tmp_path, simulate))
        with warnings.catch_warnings():
            warnings.simplefilter("error", DaskshardWarning)
            return job, load(build(job), "train", batch_size=ROWS)[0]

    return run


def assert_standard(values, axis=None):
    np.testing.assert_allclose(values.mean(axis), 0, atol=1e-4)
    np.testing.assert_allclose(values.std(axis), 1, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [visits, trips, events, padded, weather])
def test_the_job_builds_as_it_is_and_with_each_hint_alone(simulate, tmp_path, build):
    lines, hints = hinted(tmp_path, simulate)
    assert len(lines) <= 40
    assert len(hints) >= 3
    jobs = [taking(tmp_path, lines, taken) for taken in ([], *([hint] for hint in hints))]
    assert len(set(map(repr, jobs))) == len(jobs)
    for job in jobs:
        assert sum(split["rows"] for split in manifest_of(build(job))["splits"].values()) == ROWS


def test_a_table_is_stacked_filled_numbered_and_split_by_its_key(with_all_hints):
    job, rows = with_all_hints(visits)
    assert (job.split.by, job.shuffle) == ("patient_id", True)
    assert set(rows) == {"patient_id", "features_2", "visits", "dx", "note", "weight"}
    assert_standard(rows["features_2"][:, 0])
    assert np.isfinite(rows["features_2"]).all()
    assert (set(rows["dx"]), rows["note"].dtype) == ({0, 1, 2}, object)
    assert rows["visits"].min() == 1


def test_a_key_with_one_value_in_each_file_is_split_by(tmp_path):
    def subjects(folder, rng):
        table = pd.DataFrame({"subject": np.arange(40) // 10, "x": rng.random(40)})
        table.to_parquet(folder / "input", partition_cols=["subject"])

    assert taking(tmp_path, *hinted(tmp_path, subjects)).split.by == "subject"


def test_rows_with_dates_in_no_order_are_split_at_a_day(with_all_hints):
    job, rows = with_all_hints(trips)
    assert job.split.where["val"].field == "start"
    assert 0.7 * ROWS < len(rows["start"]) <= 0.8 * ROWS
    assert_standard(rows["stops"][rows["valid"]])


def test_each_kind_of_item_is_padded_and_scaled_without_its_padding(with_all_hints):
    job, rows = with_all_hints(events)
    assert job.split.by is None  # each event is one row
    assert (rows["Jet"].shape[1:], rows["Muon_pt"].shape[1:]) == ((6, 2), (2,))
    assert_standard(rows["Jet"][rows["Jet_valid"]], axis=0)
    assert_standard(rows["Muon_pt"][rows["Muon_valid"]])
    assert set(rows["flavour"]) == {0, 1, 2}


def test_tensors_are_scaled_with_their_mask_or_by_channel(with_all_hints):
    job, rows = with_all_hints(padded)
    assert_standard(rows["tracks"][rows["tracks.valid"]], axis=0)
    assert_standard(rows["iq"], axis=(0, 1))
    assert [step.per_channel for step in job.steps[2:] if step.field == "image"] == [False]


def test_a_series_of_grids_is_scaled_by_level_and_stays_in_order(with_all_hints):
    job, rows = with_all_hints(weather)
    assert (job.split.contiguous, job.shuffle) == (True, False)
    assert_standard(rows["t"], axis=(0, 2))
    assert np.isfinite(rows["sst"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "field"), [(str, "x"), (lambda number: f"gene_{number}_level", "features")]
)
def test_thousands_of_columns_give_a_short_job(name, field, tmp_path):
    def wide(folder, rng):
        pd.DataFrame(rng.random((10, 2000))).rename(columns=name).to_parquet(folder / "input")

    lines, hints = hinted(tmp_path, wide)
    assert len(lines) <= 40
    assert max(len(line) for line in lines if "paths" not in line) <= 100
    assert field in plan(taking(tmp_path, lines, hints)).fields


def test_hints_leave_alone_what_the_flags_have_decided(tmp_path):
    flags = ["--standardize", "features", "--split", "train=0.5,val=0.5", "--shuffle"]
    job = taking(tmp_path, *hinted(tmp_path, visits, *flags))
    assert (job.split.fractions, job.split.by) == ({"train": 0.5, "val": 0.5}, None)
    assert [step.field for step in job.steps].count("features") == 1


@pytest.mark.parametrize("simulate", [visits, events, padded, weather])
def test_rows_too_large_to_sample_get_hints_from_their_types(simulate, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_BYTES", 0)
    monkeypatch.setattr(sample, "read_piece", None)
    assert "val" in plan(taking(tmp_path, *hinted(tmp_path, simulate))).rows
