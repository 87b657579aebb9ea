"""The report, in a browser."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import Job, Split, filters, sources, steps
from tests.browser import AWKWARD_NAMES, chromium
from tests.recipe_jobs import JOBS
from tests.support import invoke_cli, manifest_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def visit():
    with chromium() as visit:
        yield visit


def open_report(visit, out, page):
    """Return the visit, once every plot is drawn, and what the command printed."""
    result = invoke_cli("report", out, "-o", page)
    assert result.exit_code == 0, result.output
    seen = visit(page.as_uri())
    places = seen.page.locator("[data-plot]").count()
    seen.page.evaluate("scrollTo(0, document.body.scrollHeight)")
    seen.page.locator(".bk-Figure").nth(places - 1).wait_for()
    assert seen.plots() == places
    assert not seen.problems
    return seen, result.output


@pytest.mark.parametrize("recipe", JOBS)
def test_each_recipes_report_is_drawn_without_a_network(visit, build, tmp_path, recipe):
    (tmp_path / "in").mkdir()
    out = build(JOBS[recipe](tmp_path / "in"), tmp_path / recipe)
    seen, _ = open_report(visit, out, tmp_path / "report.html")
    manifest = manifest_of(out)
    seen.shows(f"{sum(split['rows'] for split in manifest['splits'].values()):,}")
    seen.shows("First rows of train")
    assert seen.page.locator(".plot", has_text="row 3").locator(".bk-Figure").count()
    for name in manifest["splits"]["train"]["after"]:
        seen.shows(name)


def test_names_and_values_stay_text(visit, build, tmp_path):
    columns = {name: np.ones(40) for name in (*AWKWARD_NAMES, "\x1b[31m")}
    columns[AWKWARD_NAMES[0]][:20] = np.nan
    columns |= {"words": ["</script><b>bold</b>"] * 40, "$$y$$": np.eye(40).tolist()}
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    job = Job(
        sources.Parquet(tmp_path / "in.parquet"),
        filters=[filters.Finite(AWKWARD_NAMES[0])],
        steps=[steps.Clip("[red]", minimum=2)],
    )
    seen, printed = open_report(visit, build(job, tmp_path / "<i>out"), tmp_path / "report.html")
    for text in (*AWKWARD_NAMES, "$$y$$", "\\x1b[31m", "<i>out", "</script><b>bold</b>"):
        seen.shows(text)
    assert all(name in printed for name in (*AWKWARD_NAMES, "\\x1b[31m"))


def test_any_numbers_and_shapes_are_drawn(visit, build, tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "huge": rng.uniform(-1, 1, 60) * 1.7e308,
        "tiny": rng.uniform(0, 1, 60) * 5e-320,
        "close": 2**62 + np.arange(60) * 1024,
        "nothing": np.full(60, np.nan),
        "flag": rng.random(60) < 0.5,
        "nulls": [None, 1, 2] * 20,
        "time": np.arange(60).astype("datetime64[D]").astype("datetime64[ns]"),
        "ragged": [[], [np.inf, 1e300], [0.5] * 3000] * 20,
        "grid": np.where(np.eye(5, 300), np.nan, rng.random((60, 5, 300))).tolist(),
        "texts": [["a", "é"], []] * 30,
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    job = Job(sources.Parquet(tmp_path / "in.parquet"), split=Split({"val": 0.2, "train": 0.8}))
    seen, _ = open_report(visit, build(job), tmp_path / "report.html")
    seen.shows("First rows of train")
    seen.shows("60 (100%)")
    seen.shows("33.3%")
