"""The page's channels, classes and weights are those that NumPy gives."""

import html
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Job, Split, sources, steps
from daskshard.display.plots import ticks
from daskshard.report import scan
from daskshard.report.contents import read_contents
from daskshard.report.findings import coverage
from daskshard.report.page import render

ROWS = 2000


@pytest.fixture(scope="module")
def jets(build, tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("jets") / "in.parquet"
    lengths = rng.integers(0, 7, ROWS)
    columns = {
        "pt": [rng.normal(300, 40, length).tolist() for length in lengths],
        "d0": [rng.normal(0.02, 0.5, length).tolist() for length in lengths],
        "flavour": rng.choice(["b", "light"], ROWS, p=[0.2, 0.8]),
        "label": rng.integers(0, 2, ROWS),
    }
    pq.write_table(pa.table(columns), path)
    job = Job(
        sources.Parquet(path),
        steps=[
            steps.Weight("flavour"),
            steps.Vocabulary("flavour"),
            steps.Pad(["pt", "d0"], 8, mask="real"),
            steps.Stack(["pt", "d0"], "x"),
            steps.Standardize("x", per_channel=True, mask="real"),
        ],
        split=Split({"train": 0.75, "val": 0.25}, contiguous=True),
        batches=daskshard.Batches(50),
    )
    return columns, build(job)


def lines_of(out):
    """Return the cells of each line in the page's tables, by the line's first cell."""
    page = re.sub(r"<svg.*?</svg>", "", render(read_contents(out), []).partition("<body>")[2])
    lines = [
        [
            html.unescape(re.sub("<.*?>", "", cell)).strip()
            for cell in re.findall("<td.*?</td>", line)
        ]
        for line in re.findall("<tr.*?</tr>", page)
    ]
    return {cells[0]: [*filter(None, cells[1:])] for cells in reversed(lines) if cells}


def test_each_channel_is_shown_before_and_after_its_scaling_without_padding(jets):
    columns, out = jets
    lines = lines_of(out)
    for name in ("pt", "d0"):
        values = np.concatenate(columns[name][:1500])
        scaled = (values - values.mean()) / values.std()
        expected = [
            figure
            for own, mean in ((values, values.mean()), (scaled, 0))
            for figure in (f"{mean:.3g}", f"{own.std():.3g}", f"{own.min():.3g} to {own.max():.3g}")
        ]
        assert lines[name] == expected


@pytest.mark.slow
@pytest.mark.parametrize("ending", [[], [steps.Reshape("x", -1)], [steps.Drop("real")]])
def test_neither_filled_values_nor_padding_without_its_mask_are_counted(build, tmp_path, ending):
    rng = np.random.default_rng(0)
    lists = [
        np.where(rng.random(n) < 0.3, np.nan, rng.normal(50, 9, n)) for n in rng.integers(1, 7, 300)
    ]
    pq.write_table(pa.table({"a": lists, "b": lists}), tmp_path / "in.parquet")
    chain = [
        steps.Pad(["a", "b"], 8, mask="real"),
        steps.Stack(["a", "b"], "x"),
        steps.Standardize("x", per_channel=True, mask="real"),
        steps.FillMissing("x", 0),
    ]
    lines = lines_of(build(Job(sources.Parquet(tmp_path / "in.parquet"), steps=chain + ending)))
    (line,) = (own for name, own in lines.items() if name.split()[:1] == ["b"] and len(own) == 6)
    assert (line[1], line[4]) == (f"{np.nanstd(np.concatenate(lists)):.3g}", "1")


def test_classes_and_weights_are_shown_by_split(jets):
    columns, out = jets
    lines, weights = lines_of(out), daskshard.load(out, "val", batch_size=ROWS)[0]["weight"]
    of_b = weights[columns["flavour"][1500:] == "b"].sum() / weights.sum()
    assert lines["share of the total in class b"] == ["50%", f"{of_b:.1%}"]
    effective = weights.sum() ** 2 / (weights**2).sum()
    assert lines["effective sample size"][1] == f"{effective:.0f} of 500 rows"
    assert lines["1"][1].startswith(f"{columns['label'][1500:].sum()} (")


def test_a_large_dataset_is_read_in_part_and_the_report_says_so(jets, monkeypatch):
    assert coverage(read_contents(jets[1])).startswith("The report read all 2,000 rows.")
    monkeypatch.setattr(scan, "_BLOCK_ROWS", 50)
    monkeypatch.setattr(scan, "READ_ROWS", 400)
    monkeypatch.setattr(scan, "SAMPLED_ROWS", 60)
    contents = read_contents(jets[1])
    assert re.match("The report read 400 of the 2,000 rows.* by 120 of them", coverage(contents))
    labels = jets[0]["label"][:1500].reshape(30, 50)[2::5]
    np.testing.assert_array_equal(contents.scanned["train"].columns["label"], labels.ravel())


def test_ticks_lie_in_their_range_and_their_labels_apart():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        span = 10 ** rng.uniform(-20, 20)
        low = span * rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 4.9)
        labels = ticks(low, low + span)
        assert labels
        assert all(low <= place <= low + span for place in labels)
        assert [float(text.replace(",", "")) for text in labels.values()] == pytest.approx(
            list(labels), rel=1e-8, abs=0
        )
        assert np.diff(list(labels)).min(initial=span) / span * 30 > max(map(len, labels.values()))
