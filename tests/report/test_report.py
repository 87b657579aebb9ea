"""What the report says, and what it costs."""

import dataclasses
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import DaskshardWarning, Job, Split, filters, recipes, sources, steps
from daskshard.core.cuts import Cuts
from daskshard.core.schema import Field
from daskshard.core.storage.files import File, Folder
from daskshard.format.manifest import Manifest
from daskshard.report import scan
from daskshard.report.contents import read_contents
from daskshard.report.findings import findings_of
from daskshard.report.pictures import MOST_PIXELS, MOST_POINTS, picture
from tests.recipe_jobs import JOBS
from tests.support import environment, invoke_cli, shard_paths

ROWS = 4000


def source_of(folder, columns):
    pq.write_table(pa.table(columns), folder / "in.parquet")
    return sources.Parquet(folder / "in.parquet")


def ordinary():
    rng = np.random.default_rng(0)
    return {
        "normal": rng.normal(size=ROWS),
        "tailed": rng.lognormal(0, 2, ROWS),
        "decaying": 1 + rng.exponential(size=ROWS),
        "even": rng.uniform(1, 2, ROWS),
        "class": rng.integers(1, 13, ROWS),
        "count": rng.geometric(0.2, ROWS),
        "rare": rng.random(ROWS) < 0.002,
        "rectified": rng.normal(size=ROWS).clip(0),
    }


@pytest.fixture(scope="module")
def unremarkable(build, tmp_path_factory):
    source = source_of(tmp_path_factory.mktemp("in"), ordinary())
    split = Split({"train": 0.79, "val": 0.2, "few": 0.01})
    return build(Job(source, steps=[steps.Clip("normal", minimum=-3, maximum=3)], split=split))


def test_ordinary_data_has_no_findings(unremarkable):
    assert findings_of(read_contents(unremarkable)) == []


def test_each_fault_is_found_in_its_own_field(build, tmp_path):
    columns, late = ordinary(), np.arange(ROWS) >= ROWS * 0.75
    columns |= {
        "stuck": np.full(ROWS, 7),
        "stuck_at_first": late,
        "saturated": columns["normal"].clip(None, 1),
        "drifting": columns["normal"] + late,
        "holed": np.where(np.arange(ROWS) % 10, columns["normal"], np.nan),
    }
    source_of(tmp_path, columns)
    (tmp_path / "notes.txt").write_text("not data")
    job = Job(
        sources.Parquet(tmp_path),
        filters=[filters.Where("class", at_most=9)],
        steps=[steps.Clip("normal", minimum=-1, maximum=1)],
        split=Split({"train": 0.75, "val": 0.25}, contiguous=True),
    )
    with pytest.warns(DaskshardWarning):
        out = build(job)
    found = {finding.title: finding for finding in findings_of(read_contents(out))}
    assert {title: finding.fields for title, finding in found.items()} == {
        "Constant": ("stuck", "stuck_at_first"),
        "NaN or infinite values were written": ("holed",),
        "Much clipping": ("normal",),
        "Values piled at an extreme": ("saturated",),
        "Drift from train to val": ("stuck_at_first", "drifting"),
        "The build warned": (),
    }
    clipped = np.sum((abs(columns["normal"]) > 1) & (columns["class"] <= 9))
    assert f"normal was clipped ({clipped:,} values" in found["Much clipping"].detail
    assert found["Constant"].detail == "stuck is always 7. stuck_at_first is always 0 in train."
    assert "notes.txt" in found["The build warned"].detail


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (filters.Where("row", below=60), None),
        (filters.Where("row", below=40), "60 rows failed the cut row < 40."),
        (filters.Finite("holed"), "20 rows had a NaN, infinite or missing value in holed."),
    ],
)
def test_a_cut_may_drop_more_rows_than_missing_values_may(build, tmp_path, cut, expected):
    columns = {"row": np.arange(100), "holed": np.where(np.arange(100) % 5, np.arange(100), np.nan)}
    found = findings_of(read_contents(build(Job(source_of(tmp_path, columns), filters=[cut]))))
    details = [own.detail for own in found if own.title == "Many rows were dropped"]
    assert [detail.partition("dataset. ")[2] for detail in details] == [expected] * bool(expected)


@pytest.mark.slow
def test_a_huge_dataset_costs_a_few_files_and_a_small_page(unremarkable, tmp_path, monkeypatch):
    manifest = Manifest.find(Folder(str(unremarkable)))
    train = manifest.splits["train"]
    first = dataclasses.replace(train.shards[0], records=1)
    shards = [dataclasses.replace(first, name=f"{n}.tfrecord") for n in range(1, 100_000)]
    train = dataclasses.replace(
        train,
        rows=train.rows * 100_000,
        batches=Cuts.of([(100_000, train.rows)]),
        shards=(first, *shards),
        before={},
        after=train.after | {f"field{n}": train.after["normal"] for n in range(3000)},
    )
    fields = manifest.records.fields | {f"field{n}": Field("float64") for n in range(3000)}
    records = dataclasses.replace(manifest.records, fields=fields)
    huge = dataclasses.replace(manifest, splits={"train": train}, records=records)
    (tmp_path / "manifest.json").write_text(huge.to_json())
    find, looked = File.find, []

    def counted_find(path):
        if path.startswith((str(tmp_path), str(unremarkable))):
            looked.append(path)
        return find(path)

    monkeypatch.setattr(File, "find", counted_find)
    for out, name in ((tmp_path, "huge.html"), (unremarkable, "small.html")):
        assert invoke_cli("report", out, "-o", tmp_path / name).exit_code == 0
    assert 0 < len(looked) < 30
    assert "100,000" in (page := (tmp_path / "huge.html").read_text())
    assert len(page) < 1.2 * len((tmp_path / "small.html").read_text())


def test_a_record_that_is_too_large_is_not_read(unremarkable, monkeypatch):
    monkeypatch.setattr(scan, "RECORD_BYTES", 1000)
    contents = read_contents(unremarkable)
    assert not contents.rows
    assert "a report reads at most" in contents.no_rows


def test_a_renamed_field_is_compared_with_its_input(build, tmp_path):
    source = source_of(tmp_path, {"old": [1.0, 3.0]})
    out = build(Job(source, steps=[steps.Standardize("old"), steps.Rename("old", "new")]))
    train = read_contents(out).splits["train"]
    assert (train.before["new"].maximum, train.after["new"].maximum) == (3, 1)


@pytest.mark.parametrize("chain", [[], [steps.Standardize("age")]])
def test_a_missing_integer_is_no_zero_as_read(build, tmp_path, chain):
    out = build(Job(source_of(tmp_path, {"age": [30, None, 50]}), steps=chain))
    read = read_contents(out).splits["train"].before["age"]
    assert (read.minimum, read.count, read.missing) == (30, 2, 1)


def test_each_null_mask_is_listed_with_its_own_share(build, tmp_path):
    source = source_of(tmp_path, {"a": [None, [1, None], [2, None], [3, None]]})
    assert invoke_cli("report", build(Job(source)), "-o", tmp_path / "page.html").exit_code == 0
    lines = re.findall(
        r"<td>a</td><td>(a_\w+)</td><td>(.*?)<", (tmp_path / "page.html").read_text()
    )
    assert lines == [("a_missing", "25%"), ("a_item_missing", "50%")]


def drawn(row):
    plot, words = picture(row, Field(row.dtype.name, row.shape))
    return [renderer.data_source.data for renderer in plot.renderers], words


def test_a_picture_shows_the_rows_own_values():
    values = np.random.default_rng(0).random((3, 16, 16, 1), np.float32)
    (data,), words = drawn(values)
    np.testing.assert_allclose(data["image"][0], values.mean(0)[..., 0], 1e-6)
    assert words == "mean over axis 1"

    lone = np.zeros((1000, 700))
    lone[999, 1] = 1
    image = drawn(lone)[0][0]["image"][0]
    assert max(image.shape) <= MOST_PIXELS
    assert np.argwhere(image).tolist() == [[len(image) - 1, 0]]

    lines, _ = drawn(np.arange(5000) * (1 + 2j))
    np.testing.assert_array_equal(
        [line["y"] for line in lines], np.outer([1, 2], range(MOST_POINTS))
    )


def test_a_generators_folder_gets_a_page(build, tmp_path):
    (tmp_path / "in").mkdir()
    out = build(JOBS["smartpixels"](tmp_path / "in"))
    folder = shard_paths(out)[0].parent
    (out / "manifest.json").unlink()
    assert invoke_cli("report", folder, "-o", tmp_path / "new/page.html").exit_code == 0
    page = (tmp_path / "new/page.html").read_text()
    assert "Written by OptimizedDataGenerator" in page
    assert re.search(r"<span>X</span>.*row 3", page)


def test_a_damaged_shard_costs_the_rows_only(build, tmp_path):
    out = build(recipes.auto(source_of(tmp_path, {"x": [1, 2]}).paths))
    shard_paths(out)[0].write_bytes(b"")
    result = invoke_cli("report", out, "-o", tmp_path / "page.html")
    assert result.exit_code == 0
    assert re.search("The shards can't be read\n.*train-00000.*\n.*weren't checked", result.stdout)
    assert re.search("Not shown.*train-00000", (tmp_path / "page.html").read_text())


def test_no_dataset_gives_a_short_error_and_no_page(tmp_path):
    result = invoke_cli("report", tmp_path, "-o", tmp_path / "page.html")
    assert (result.exit_code, result.output.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])


def test_only_a_page_is_replaced(unremarkable, tmp_path, monkeypatch):
    before = (unremarkable / "manifest.json").read_bytes()
    for target in (unremarkable / "manifest.json", tmp_path):
        assert invoke_cli("report", unremarkable, "-o", target).exit_code == 2
    assert (unremarkable / "manifest.json").read_bytes() == before
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("old")
    assert invoke_cli("report", unremarkable).exit_code == 0
    assert (tmp_path / "report.html").read_text().startswith("<!DOCTYPE html>")


@pytest.mark.slow
def test_the_report_imports_no_dask_and_a_build_no_plots():
    code = """if True:
        import sys, daskshard.cluster.dashboard.publishing
        assert "bokeh" not in sys.modules
        import daskshard.report.page
        assert not {"dask", "distributed", "tensorflow"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)
