"""`Compute` and `Lookup` in real builds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import Job, Split, filters, sources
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


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text("patient,cm,dx,more\n7,170,a,1\n8,180,,2\n9,160,b,3\n")
    return tmp_path / "t.csv"


def test_filters_splits_and_weights_see_the_null_masks_of_derived_fields(build, tmp_path, table):
    job = job_of(tmp_path, table)
    out = build(replace(job, filters=[filters.Where("dx_missing", equals=False)]))
    assert daskshard.load(out)[0]["patient"].tolist() == [7, 7, 9]
    where = {name: filters.Where("unknown", equals=name == "b") for name in "ab"}
    derive = [*job.derive, s.Compute("unknown", "dx_missing")]
    chain = [s.Weight("dx_missing")]
    out = build(
        replace(job, derive=derive, steps=chain, split=Split(where=where, fit_on=["a", "b"]))
    )
    assert daskshard.load(out, "b")[0]["weight"].tolist() == [2]


def test_statistics_serve_a_table_of_other_columns_and_an_expression_of_other_spaces(
    build, tmp_path, table
):
    first = build(job := job_of(tmp_path, table))
    table.write_text("patient,cm\n7,170\n8,180.0\n9,160\n")
    derive = [s.Lookup("patient", table, "cm"), s.Compute("bmi", "kg/(cm/100) ** 2")]
    second = build(replace(job, derive=derive, statistics_from=first))
    assert (daskshard.load(first)[0]["bmi"] == daskshard.load(second)[0]["bmi"]).all()
    assert "warnings" not in manifest_of(second)


def test_numbers_that_have_lost_their_names_are_not_looked_up(tmp_path, table):
    job = job_of(tmp_path, table)
    with pytest.raises(DaskshardError, match="a vocabulary has numbered it anew"):
        daskshard.plan(Job(job.source, steps=[s.Vocabulary("patient"), job.derive[0]]))
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "sub-7.parquet")
    tagged = {"patient": sources.PathField(r"sub-(\d+)")}
    source = sources.Parquet(tmp_path / "sub-7.parquet", path_fields=tagged)
    with pytest.raises(DaskshardError, match="your own step may have changed"):
        daskshard.plan(Job(source, derive=[lambda batch: batch, job.derive[0]]))


@pytest.mark.parametrize("expression", ["t >= 2016", "2016-1-1 < t", "0 < t < 20160101"])
def test_a_date_is_not_compared_with_what_looks_like_one(tmp_path, expression):
    pd.DataFrame({"t": pd.to_datetime(["2010"])}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(DaskshardError, match="is no year or date"):
        daskshard.plan(Job(sources.Parquet(tmp_path), derive=[s.Compute("late", expression)]))


def test_what_is_computed_after_a_change_of_units_is_restored(build, tmp_path, table):
    chain = [s.Compute("kg", "kg / 1000"), s.Compute("root", "sqrt(kg)"), s.Standardize("root")]
    loader = daskshard.load(build(Job(job_of(tmp_path, table).source, steps=chain)))
    expected = np.sqrt([0.07, 0.08, 0.072, 0.05])
    assert loader.restore("root", loader[0]["root"]) == pytest.approx(expected)


def test_a_large_constant_keeps_the_digits_of_float32():
    found = s.Compute("t", "1700000000 + dt").apply({"dt": np.float32([0.5, 20])}, {})["t"]
    assert found.tolist() == [1700000000.5, 1700000020]


def test_doubtful_cells_get_a_message_and_its_advice_works(build, tmp_path, table):
    table.write_text("patient\tcm\tdx\tother\n7\t950\tn/a\t21,5\n8\t1.200\ta\t3\n9\t1\tb\t4\n")
    job = job_of(tmp_path, table)
    with pytest.raises(DaskshardError, match=r"'1\.200' in 'cm' may be a fraction, or thousands"):
        daskshard.plan(job)
    stated = replace(job.derive[0], types={"cm": "float64"})
    with pytest.warns(daskshard.DaskshardWarning, match="line 2: 'n/a' in 'dx' is taken as a text"):
        out = build(Job(job.source, derive=[stated]))
    assert daskshard.load(out)[0]["cm"].tolist() == [950, 1.2, 950, 1]


def test_weights_take_infinite_edges_and_boolean_classes(build, tmp_path, table):
    chain = [
        s.Compute("heavy", "patient > 7"),
        s.Weight("heavy", "given", classes=[True, False], class_weights=[3, 1]),
        s.Weight("heavy", bins={"kg": [-np.inf, np.inf]}),
    ]
    batch = daskshard.load(build(Job(job_of(tmp_path, table).source, steps=chain)))[0]
    assert (batch["given"].tolist(), batch["weight"].tolist()) == ([1, 3, 1, 3], [1] * 4)


def test_numbers_in_a_table_are_not_held_against_the_ranks_of_numbered_names(tmp_path, table):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "P07.parquet")
    tagged = {"patient": sources.PathField(r"(P\d+)")}
    source = sources.Parquet(tmp_path / "P07.parquet", path_fields=tagged)
    with pytest.raises(DaskshardError, match="holds the ranks of names, such as 0 for 'P07'"):
        daskshard.plan(Job(source, derive=[s.Lookup("patient", table, "cm")]))


@pytest.mark.parametrize(("name", "hint"), [("abs(jets.eta)", "a Compute"), ("eta", "'jets.eta'")])
def test_an_expression_or_a_bare_member_for_a_field_gets_its_own_hint(name, hint):
    with pytest.raises(DaskshardError, match=hint):
        filters.Where(name, below=2).keep({"jets.eta": np.zeros(1), "beta": np.zeros(1)})
