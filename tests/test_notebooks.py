"""Each notebook runs in a real kernel, and the projects' results are those of their input files."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskshard
from daskshard.report.contents import read_contents
from daskshard.report.findings import findings_of
from tests.support import ROOT, environment, program, qkeras_python

NOTEBOOKS = ROOT / "notebooks"
EXECUTE = """
import json, sys, nbclient, nbformat
cells = nbclient.execute(nbformat.read(sys.argv[1], 4), timeout=600).cells
print(json.dumps([output for cell in cells for output in cell.get("outputs", [])]))
"""
SPLITS = ["train", "val", "test"]
FOLDS = ["f1", "f2", "f3", "f4", "f5"]
VARIABLES = ["geopotential", "temperature", "humidity"]


def execute(name, folder, python=sys.executable, beside=(), **variables):
    """Run a notebook in a folder, and return its outputs as JSON."""
    path = f"{Path(python).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [*beside, python, "-c", EXECUTE, NOTEBOOKS / f"{name}.ipynb"],
        cwd=folder,
        env=environment(PATH=path, **variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    # A shell command that fails doesn't fail its cell.
    outputs = json.loads(done.stdout.splitlines()[-1])
    printed = "".join(output.get("text", "") for output in outputs)
    for sign in ("command not found", "Error:", "Traceback", "DaskshardWarning"):
        assert sign not in printed, printed[-3000:]
    return done.stdout


def whole(dataset, split=None):
    return daskshard.load(dataset, split, batch_size=10**6)[0]


def findings(dataset):
    return findings_of(read_contents(dataset))


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_stores_no_output_is_in_the_manual_and_links_to_files_that_exist(path):
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])
    assert path.name in (ROOT / "docs/projects.md").read_text()
    links = re.findall(r"\]\((\.\./[^)#]+)", path.read_text())
    assert [link for link in links if not (NOTEBOOKS / link).exists()] == []


@pytest.mark.slow
def test_smartpixels_to_qkeras(tmp_path):
    assert "<progress" in execute("smartpixels_to_qkeras", tmp_path, qkeras_python())


@pytest.mark.slow
def test_batch_system(tmp_path):
    program("sbatch")
    if os.geteuid():
        pytest.skip("needs root, to start Slurm in a network namespace of its own")
    slurm = [ROOT / "tests/cluster/batch/with_slurm.sh"]
    shown = execute("batch_system", tmp_path, beside=slurm, DASK_JOBQUEUE__SLURM__INTERFACE="lo")
    assert "<progress" in shown


def read_jets(folder):
    """Return the entries of a folder's ROOT files, in the order that row ids count them."""
    import uproot

    tables = []
    for path in sorted(folder.glob("*.root")):
        with uproot.open(path) as file:
            table = pd.DataFrame(file["jets"].arrays(library="np"))
        tables.append(table.assign(file=str(path), row=table.index))
    jets = pd.concat(tables, ignore_index=True)
    passes = (jets.jet_pt > 20_000) & (jets.jet_eta.abs() < 2.5) & (jets.ntrk > 0)
    return jets[passes]


def tracks_of(jets):
    """Return the tagger's four channels before scaling, with NaN for the padding."""
    padded = np.full((len(jets), 16, 4), np.nan)
    for own, jet in zip(padded, jets.itertuples(), strict=True):
        turn = np.angle(np.exp(1j * (jet.trk_phi - jet.jet_phi)))
        channels = [
            np.arcsinh(jet.trk_d0 / jet.trk_d0_err),
            np.arcsinh(jet.trk_z0 / jet.trk_z0_err),
            np.log(jet.trk_pt / jet.jet_pt),
            np.hypot(jet.trk_eta - jet.jet_eta, turn),
        ]
        own[: jet.ntrk] = np.stack(channels, -1)[np.argsort(-channels[0], kind="stable")][:16]
    return padded


def joined(scores, jets):
    """Return the jets that a file of scores names, each with its score."""
    both = pd.read_csv(scores).merge(jets, "left", ["file", "row"], validate="one_to_one")
    assert both.eventNumber_x.equals(both.eventNumber_y)
    return both


@pytest.fixture(scope="module")
def jet_tagger(tmp_path_factory):
    pytest.importorskip("torch", reason="needs the torch extra")
    folder = tmp_path_factory.mktemp("jet_tagger")
    execute("jet_tagger", folder)
    return folder


@pytest.mark.slow
class TestJetTaggerInPytorch:
    def test_each_jet_that_passes_is_written_once_and_no_event_is_in_two_splits(self, jet_tagger):
        jets = read_jets(jet_tagger / "mc")
        ids = [whole(jet_tagger / "jets", split)["id"] for split in SPLITS]
        assert sorted(np.concatenate(ids)) == list(jets.index)
        assert [len(own) / len(jets) for own in ids] == pytest.approx([0.7, 0.1, 0.2], abs=0.001)
        assert sum(jets.eventNumber[own].nunique() for own in ids) == jets.eventNumber.nunique()

    def test_old_and_new_tracks_are_scaled_by_the_real_training_tracks(self, jet_tagger):
        train, new = whole(jet_tagger / "jets", "train"), whole(jet_tagger / "new_jets")
        raw_train = tracks_of(read_jets(jet_tagger / "mc").loc[train["id"]])
        mean, std = np.nanmean(raw_train, (0, 1)), np.nanstd(raw_train, (0, 1))
        for batch, raw in (train, raw_train), (new, tracks_of(read_jets(jet_tagger / "new"))):
            assert np.array_equal(batch["valid"], np.isfinite(raw[..., 0]))
            np.testing.assert_allclose(
                batch["tracks"], np.nan_to_num((raw - mean) / std), atol=1e-4
            )

        valid = train["valid"]
        restored = daskshard.load(jet_tagger / "jets", "train").restore("tracks", train["tracks"])
        np.testing.assert_allclose(restored[valid], raw_train[valid], atol=1e-5)

    def test_the_weights_give_each_flavour_a_third_of_each_bin(self, jet_tagger):
        train = whole(jet_tagger / "jets", "train")
        jets = read_jets(jet_tagger / "mc").loc[train["id"]]
        places = [jets.jet_pt / 1000, jets.jet_eta.abs()]
        edges = [[20, 40, 70, 120, np.inf], [0, 1.2, 2.5]]
        together = np.histogram2d(*places, edges)[0]
        for flavour in (0, 4, 5):
            weights = train["weight"].astype(float) * (jets.jet_flavour == flavour)
            assert np.histogram2d(*places, edges, weights=weights)[0] == pytest.approx(together / 3)

    def test_the_tagger_rejects_twice_as_many_light_jets_as_the_best_track(self, jet_tagger):
        jets = joined(jet_tagger / "test_scores.csv", read_jets(jet_tagger / "mc"))
        assert jets.flavour.tolist() == jets.jet_flavour.tolist()

        def light_jets_passing(values):
            return np.mean(values[jets.flavour == 0] >= np.quantile(values[jets.flavour == 5], 0.3))

        assert light_jets_passing(jets.p_b) < light_jets_passing(tracks_of(jets)[:, 0, 0]) / 2

    def test_each_new_jet_that_passes_has_its_own_score(self, jet_tagger):
        passing = read_jets(jet_tagger / "new")
        jets = joined(jet_tagger / "new_scores.csv", passing)
        assert len(jets) == len(passing)
        displaced_tracks = (tracks_of(jets)[..., 0] > np.arcsinh(3)).sum(1)
        assert np.corrcoef(jets.p_b, displaced_tracks)[0, 1] > 0.7

    def test_the_report_finds_nothing(self, jet_tagger):
        assert (jet_tagger / "jets.html").exists()
        assert findings(jet_tagger / "jets") + findings(jet_tagger / "new_jets") == []


def read_store(path):
    return xr.open_zarr(path, consolidated=False).load()


def errors_of(guess, truth):
    """Return the root-mean-square error of each variable at each level."""
    squares = (guess[VARIABLES] - truth[VARIABLES]) ** 2
    return np.sqrt(squares.mean(["time", "lat", "lon"]).to_array())


@pytest.fixture(scope="module")
def weather(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weather")
    assert "<progress" in execute("weather_emulator", folder)
    return folder


@pytest.mark.slow
class TestWeatherEmulator:
    def test_each_split_has_its_years_scaled_by_level_from_the_training_years(self, weather):
        store = read_store(weather / "reanalysis.zarr")
        state = np.concatenate([store[name] for name in VARIABLES], 1).transpose(0, 2, 3, 1)
        years = store.time.dt.year.values
        fitted = state[years < 2019].astype(float)
        scaled = (state - fitted.mean((0, 1, 2))) / fitted.std((0, 1, 2))
        for split, days in zip(SPLITS, [years < 2019, years == 2019, years == 2020], strict=True):
            batch = whole(weather / "weather", split)
            assert np.array_equal(batch["time"].view("datetime64[us]"), store.time[days])
            np.testing.assert_allclose(batch["state"], scaled[days], atol=1e-4)
            assert np.allclose(batch["orography"], store.orography / store.orography.max())

    def test_the_forecasts_beat_persistence_in_each_variables_own_unit(self, weather):
        truth = read_store(weather / "reanalysis.zarr").sel(time="2020")
        forecasts = read_store(weather / "test_forecasts.zarr")
        assert np.array_equal(forecasts.time, truth.time[1:])
        assert (errors_of(forecasts, truth) < 0.7 * errors_of(truth.shift(time=1), truth)).all()

    def test_the_outlook_starts_from_the_latest_day_and_follows_the_wind(self, weather):
        store = read_store(weather / "reanalysis.zarr")
        outlook = read_store(weather / "outlook.zarr").transpose("time", "level", "lat", "lon")
        assert np.array_equal(outlook.time, pd.date_range("2020-12-31", "2021-01-03"))
        for name in VARIABLES:
            latest, last = store[name][-1], outlook[name][-1]
            np.testing.assert_allclose(outlook[name][0], latest, rtol=1e-5)
            blown = latest.shift(lon=3)  # the simulated patterns move one cell a day
            assert ((last - blown) ** 2).mean() < ((last - latest) ** 2).mean() / 2

    def test_the_report_finds_nothing(self, weather):
        assert (weather / "weather.html").exists()
        assert findings(weather / "weather") == []


def quiet_segments(path):
    with h5py.File(path) as file:
        eeg = file["eeg"][:].astype(float)
    return eeg[np.nanmax(np.abs(eeg), (1, 2)) < 300]


def recording(study, patient):
    return quiet_segments(study / f"recordings/sub-{patient:03}_eeg.h5")


def diagnoses(study):
    return pd.read_csv(study / "participants.csv", sep=";", index_col="patient").diagnosis


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    pytest.importorskip("torch", reason="needs the torch extra")
    folder = tmp_path_factory.mktemp("study")
    execute("patient_study", folder)
    return folder


@pytest.mark.slow
class TestPatientStudyInPytorch:
    def test_each_patient_is_predicted_in_one_fold_that_has_a_fifth_of_each_class(self, study):
        patients = pd.read_csv(study / "out_of_fold.csv", index_col="patient")
        assert patients.diagnosis.equals(diagnoses(study))
        rows = [len(recording(study, patient)) for patient in patients.index]
        shares = pd.crosstab(patients.fold, patients.diagnosis, rows, aggfunc="sum")
        assert list(shares.index) == FOLDS
        assert (abs(shares - shares.mean()) < max(rows)).all(axis=None)  # to one patient

    @pytest.mark.parametrize("held_out", FOLDS)
    def test_the_statistics_never_see_the_held_out_fold(self, study, held_out):
        patients = pd.read_csv(study / "out_of_fold.csv", index_col="patient")
        segments = {
            fold: np.concatenate([recording(study, patient) for patient in group.index])
            for fold, group in patients.groupby("fold")
        }
        fitted = np.concatenate([segments[fold] for fold in FOLDS if fold != held_out])
        assert np.isnan(fitted).any()
        mean, std = np.nanmean(fitted, (0, 1)), np.nanstd(fitted, (0, 1))
        for fold in FOLDS:
            batch = whole(study / f"without_{held_out}", fold)
            expected = np.nan_to_num((segments[fold] - mean) / std)
            np.testing.assert_allclose(batch["eeg"], expected, atol=1e-5)
            assert np.array_equal(batch["diagnosis"], diagnoses(study)[batch["patient"]] == "case")

    def test_the_networks_get_35_of_40_right_where_the_larger_class_gets_25(self, study):
        patients = pd.read_csv(study / "out_of_fold.csv", index_col="patient")
        assert ((patients.p_case > 0.5) == (diagnoses(study) == "case")).sum() >= 35

    def test_the_new_patients_are_told_apart_by_their_quiet_segments(self, study):
        new = pd.read_csv(study / "new_patients.csv", index_col="patient")
        assert new.p_case[101] > 0.5 > new.p_case[102]  # the first was simulated as ill
        for patient, count in new.segments.items():
            assert count == len(quiet_segments(study / f"new/sub-{patient}_eeg.h5"))

    def test_the_report_finds_nothing(self, study):
        assert (study / "without_f1.html").exists()
        assert [found for fold in FOLDS for found in findings(study / f"without_{fold}")] == []
