"""The summary and the report give the rows after each cut, in order, and each split's classes."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import Job, Split, steps
from daskshard.engine import first_pass
from daskshard.filters import Finite, Where
from tests.planning.value_splits.tables import saved
from tests.support import invoke_cli

ROW = np.arange(100)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    table = pd.DataFrame({"x": ROW * 1.0, "kind": np.where(ROW % 4, "<b>", "c")})
    return Job(
        saved(table, tmp_path_factory.mktemp("in"), 3),
        filters=[Where("x", below=90), Finite("x"), Where("row", at_least=10)],
        split=Split(
            where={"train": Where("x", below=50), "test": Where("x", at_least=70)}, balance="kind"
        ),
        steps=[steps.Weight("kind")],
    )


def test_the_summary(build, job, capsys):
    result = daskshard.build(job, build(job))
    flow = {"not x < 90": 90, "not finite: x": 90, "not row >= 10": 80, "in no split": 60}
    assert list(result.cut_flow.items()) == [*flow.items(), ("cut to balance kind", 40)]
    assert result.classes == {"kind": {"train": {"<b>": 10, "c": 10}, "test": {"<b>": 15, "c": 5}}}
    text = capsys.readouterr().out
    assert (
        "    10 rows failed the cut x < 90 (90 left)\n"
        "    0 rows had a NaN, infinite or missing value in x (90 left)\n"
        "    10 rows failed the cut row >= 10 (80 left)\n"
        "    20 rows belonged to no split (60 left)\n"
        "    20 rows were left out to balance the classes of kind (40 left)\n"
    ) in text
    assert "    test: 15 in class <b>, 5 in class c\n" in text
    assert "by kind: an effective sample size of 20, from 20 training rows" in text


def test_the_summary_tells_dropped_rows_from_changed_values_and_those_not_finite():
    result = daskshard.BuildResult(
        path="out",
        rows_read=1001,
        rows={"train": 1000},
        dropped={"in no split": 1},
        changed={"values of x clipped": 12},
        not_finite={"y": 1},
        shards={"train": 1},
        bytes=8000,
        seconds=2.0,
        up_to_date=False,
    )
    assert str(result).splitlines()[2:-2] == [
        "  rows dropped  1",
        "    1 row belonged to no split",
        "  rows written  1,000",
        "  changed by steps",
        "    12 values of x clipped",
        "  written as NaN or infinity",
        "    1 value of y",
    ]


def test_the_report(build, job, tmp_path):
    assert invoke_cli("report", build(job), "-o", tmp_path / "a.html").exit_code == 0
    page = (tmp_path / "a.html").read_text().partition("<script")[0]
    rows = [
        list(map(html.unescape, re.findall("<td>(?:<span[^>]*>)?([^<]*)(?:</span>)?</td>", row)))
        for row in re.findall("<tr>(.*?)</tr>", page)
    ]
    first = rows.index(["that failed the cut x < 90", "10", "90%", "90"])
    assert rows[first + 2 : first + 5] == [
        ["that failed the cut row >= 10", "10", "88.9%", "80"],
        ["that belonged to no split", "20", "75%", "60"],
        ["that were left out to balance the classes of kind", "20", "66.7%", "40"],
    ]
    assert ["<b>", "10 (50%)", "15 (75%)"] in rows


def test_many_classes_are_not_listed_even_if_each_split_has_few(build, job, monkeypatch):
    monkeypatch.setattr(first_pass, "MOST_LISTED_CLASSES", 60)
    split, chain = Split({"train": 0.5, "val": 0.5}), [steps.Vocabulary("row", unknown="extra")]
    job = Job(job.source, split=split, steps=[*chain, steps.Vocabulary("kind")])
    assert list(daskshard.build(job, build(job), quiet=True).classes) == ["kind"]


def test_filters_that_read_alike_are_counted_apart(build, job):
    first, last = (Where("row", none_of=[*range(8), *range(n, n + 5)]) for n in (10, 20))
    job = Job(job.source, filters=[first, Where("x", below=50), last])
    result = daskshard.build(job, build(job), quiet=True)
    assert list(result.cut_flow.values()) == [87, 37, 32]


def test_the_report_is_of_a_split_that_statistics_come_from(build, job, tmp_path):
    split = Split({"test": 0.2, "a": 0.4, "b": 0.4}, fit_on=["b", "a"])
    invoke_cli("report", build(Job(job.source, split=split)), "-o", tmp_path / "a.html")
    assert "First rows of a<" in (tmp_path / "a.html").read_text()


def test_the_field_that_decides_the_splits_is_no_finding(build, job, tmp_path):
    source = Job(job.source, derive=[steps.Compute("twice", "2 * x")], split=job.split)
    found = invoke_cli("report", build(source), "-o", tmp_path / "a.html").stdout
    drifting = re.findall(r"- (\w+) has the middle half", found.partition("Drift from train to")[2])
    assert drifting == ["twice"]
