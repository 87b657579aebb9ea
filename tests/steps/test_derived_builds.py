"""`Compute` and `Lookup` in real builds."""

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import Job, sources
from daskshard import steps as s
from daskshard.errors import DaskshardError
from tests.support import invoke_cli, manifest_of


def job_of(folder, table, **options):
    rows = pd.DataFrame({"patient": [7, 8, 7, 9], "kg": [70.0, 80.0, 72.0, 50.0]})
    if not (path := folder / "visits.parquet").exists():
        rows.to_parquet(path)
    return Job(
        sources.Parquet(path),
        derive=[s.Lookup("patient", table, ["cm", "dx"]), s.Compute("bmi", "kg / (cm / 100)**2")],
        steps=[s.Standardize("bmi")],
        **options,
    )


def test_a_dataset_follows_its_table_and_outlives_it(build, tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text("patient;cm;dx\n7;170;a\n8;180;b\n9;160;\n")
    job = job_of(tmp_path, table)
    out = build(job)
    table.write_text("patient;cm;dx\n7;175;a\n8;180;b\n9;160;\n")
    with pytest.raises(DaskshardError, match=r"changed input .*patients\.csv"):
        build(job, out)
    build(job, out, overwrite=True)

    other = table.rename(tmp_path / "moved.csv")
    loader = daskshard.load(out)
    bmi = np.array([70, 80, 72, 50]) / np.array([1.75, 1.8, 1.75, 1.6]) ** 2
    np.testing.assert_allclose(loader.restore("bmi", loader[0]["bmi"]), bmi, 1e-6)
    assert loader[0]["dx_missing"].tolist() == [False, False, False, True]
    assert "bmi" in invoke_cli("inspect", out).output
    invoke_cli("report", out, "-o", tmp_path / "report.html")
    assert "kg / (cm / 100)**2" in (tmp_path / "report.html").read_text()

    second = build(job_of(tmp_path, other, statistics_from=out))
    assert manifest_of(second)["steps"][-1] == manifest_of(out)["steps"][-1]
    assert not manifest_of(second).get("warnings")


def test_an_unknown_key_is_traced_to_its_row(build, tmp_path):
    (table := tmp_path / "patients.csv").write_text("patient,cm,dx\n7,170,a\n8,180,b\n")
    with pytest.raises(DaskshardError, match=r"visits\.parquet.*patients\.csv has no 'patient' 9"):
        build(job_of(tmp_path, table))


def test_dates_in_different_units_stop_the_plan(tmp_path):
    days = np.array(["2024-01-01"], "datetime64[ms]")
    pd.DataFrame({"a": days, "b": days.astype("datetime64[us]")}).to_parquet(tmp_path / "t.parquet")
    job = Job(sources.Parquet(tmp_path / "t.parquet"), derive=[s.Compute("stay", "a - b")])
    with pytest.raises(DaskshardError, match=r"'a' in datetime64\[ms\], 'b' in datetime64\[us\]"):
        daskshard.plan(job)


@pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")  # of ranks
@pytest.mark.parametrize(
    ("tags", "keys"),
    [
        (["A7", "B2", "C9"], ["A7", "B2", "C9"]),
        (["01", "02", "10"], ["1", "2", "10"]),
        (["1", "2", "3"], ["01", "02", "03"]),
    ],
)
def test_the_tags_of_paths_are_looked_up_by_name_and_not_by_rank(build, tmp_path, tags, keys):
    for age, tag in enumerate(tags):
        pd.DataFrame({"true_age": [age]}).to_parquet(tmp_path / f"sub-{tag}.parquet")
    table = pd.DataFrame({"patient": keys, "age": range(3)})
    tagged = {"patient": sources.PathField(r"sub-(\w+)")}
    job = Job(
        sources.Parquet(tmp_path / "*.parquet", path_fields=tagged),
        derive=[s.Lookup("patient", tmp_path / "ages.csv", "age")],
    )
    table[::-1].to_csv(tmp_path / "ages.csv", index=False)
    batch = daskshard.load(build(job))[0]
    assert batch["age"].tolist() == batch["true_age"].tolist()
    table[:2].to_csv(tmp_path / "ages.csv", index=False)
    with pytest.raises(DaskshardError, match=f"has no 'patient' '{tags[2]}'"):
        build(job)
