"""The report's `ap_fixed` integer bits are the least that saturate nothing, in any split."""

import html
import math
import re
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import daskshard
from daskshard import Job, Split, sources, steps
from daskshard.core.cuts import fill
from daskshard.loading.dataset import open_dataset
from daskshard.report import scan
from daskshard.report.extremes import extremes_of
from daskshard.report.fixed_point import least_bits
from tests.datasets import FORMS, write_dataset, write_splits
from tests.loading.export.support import loaded
from tests.recipe_jobs import JOBS
from tests.support import ROOT, invoke_cli, shard_paths

RELEASED = sorted(path.parent for path in ROOT.glob("tests/promises/datasets/*/manifest.json"))
POWERS = st.builds(math.ldexp, st.sampled_from([1, -1]), st.integers(-70, 70))
NUMBERS = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**63), 2**64 - 1),
    POWERS,
    st.builds(math.nextafter, POWERS, st.sampled_from([-math.inf, math.inf])),
)


def fits(values, width, integer, rounded=math.floor):
    """Tell whether each value, counted in the type's steps, is an integer of `width` bits."""
    counts = [rounded(Fraction(value) * Fraction(2) ** (width - integer)) for value in values]
    return all(-(2 ** (width - 1)) <= count < 2 ** (width - 1) for count in counts)


def by_trial(values):
    finite = values[np.isfinite(values)]
    ends = [finite.min().item(), finite.max().item()]
    return next(integer for integer in range(-200, 1100) if fits(ends, 16, integer))


def report(dataset, tmp_path):
    """Return the cells of the page's table by field, the page, and what was printed."""
    result = invoke_cli("report", dataset, "-o", tmp_path / "page.html")
    assert result.exit_code == 0, result.output
    page = (tmp_path / "page.html").read_text()
    section = page[page.index("<h2>Integer bits") : page.index("<h2>First rows")]
    rows = [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr>.*?</tr>", section)[1:]]
    cells = [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows]
    return {name: rest for name, *rest in cells}, html.unescape(section), result.output


@given(st.lists(NUMBERS, min_size=1, max_size=3).filter(any), st.integers(1, 80))
@example([-4, 3.999], 8)
@example([-4, 4], 8)
@example([5e-324], 1)
def test_the_bits_hold_every_value_and_one_fewer_does_not(values, width):
    bits = least_bits(min(values), max(values))
    assert fits(values, width, bits.integer)
    assert not fits(values, width, bits.integer - 1)
    assert fits(values, width, bits.integer, math.ceil) == (width >= bits.width)


EDGES = {
    "lower end": (np.array([0, 3.5, 1, -4.0]), "ap_fixed<W,3>", "-4 to 3.5", "W ≥ 4"),
    "upper end": (np.array([0, -4, 1, 4.0]), "ap_fixed<W,4>", "-4 to 4", "W ≥ 2"),
    "near": (np.float32([0, 0, 0, 3.9999998]), "ap_fixed<W,3>", "0 to 3.9999998", "W ≥ 25"),
    "small": (np.array([0, 0.1, 0, -0.1]), "ap_fixed<W,-2>", "-0.1 to 0.1", "W ≥ 4"),
    "flag": (np.arange(4) == 3, "ap_fixed<W,2>", "0 to 1", "W ≥ 2"),
    "zero": (np.zeros(4), "any", "always 0", ""),
    "nan": (np.full(4, np.nan), "none", "4 NaN or infinite, which no such type holds", ""),
    "holed": (
        np.array([np.nan, 1, -np.inf, 1]),
        "ap_fixed<W,2>",
        "always 1, and 2 NaN or infinite, which no such type holds",
        "W ≥ 2",
    ),
    "below": (np.array([0, 0, 0, 2**60 - 1]), "ap_fixed<W,61>", f"0 to {2**60 - 1}", "W ≥ 61"),
    "beyond": (
        np.array([0, 0, 0, -(2**60) - 1]),
        "ap_fixed<W,62>",
        f"{-(2**60) - 1} to 0",
        "W ≥ 1",
    ),
    "top": (np.uint64([0, 0, 0, 2**64 - 1]), "ap_fixed<W,65>", f"0 to {2**64 - 1}", "W ≥ 65"),
}


def assert_edges(dataset, tmp_path):
    cells, _, printed = report(dataset, tmp_path)
    assert cells == {name: expected for name, (_, *expected) in EDGES.items()}
    for name, (type, values, _) in cells.items():
        assert re.search(f"\n  {name} +{type} +{values}\n", printed)


def test_the_edges_are_right_from_a_manifest(build, tmp_path):
    columns = {name: edge[0] for name, edge in EDGES.items()} | {"text": list("abcd")}
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    split = Split({"train": 0.5, "test": 0.5}, contiguous=True)
    assert_edges(build(Job(sources.Parquet(tmp_path / "in.parquet"), split=split)), tmp_path)


@pytest.mark.parametrize(("layout", "compression"), FORMS)
def test_the_edges_are_right_from_the_shards(tmp_path, layout, compression):
    columns = {name: edge[0] for name, edge in EDGES.items()} | {"complex": np.ones(4, "c8")}
    splits = {"train": fill(2, 1), "test": fill(2, 1)}
    folder = write_splits(tmp_path / "in", columns, splits, layout=layout, compression=compression)
    assert_edges(folder, tmp_path)


def test_one_appended_value_counts_as_written_and_no_shard_is_read(build, tmp_path):
    (source := tmp_path / "in").mkdir()
    x = np.random.default_rng(0).normal(size=(2, 20_000))
    x[1, 12_345] = 100
    job = Job(sources.Parquet(source), steps=[steps.Standardize("x")])
    for number, part in enumerate(x * 1000):
        times = 1_700_000_000 * 10**9 + np.arange(len(part))
        pq.write_table(pa.table({"x": part, "time": times}), source / f"{number}.parquet")
        out = build(job, tmp_path / "out", append=bool(number))
    for shard in shard_paths(out):
        shard.unlink()
    cells, _, _ = report(out, tmp_path)
    assert (cells["x"][0], cells["time"][0]) == ("ap_fixed<W,8>", "ap_fixed<W,62>")


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_released_datasets_agree_with_their_padded_batches(path):
    dataset = open_dataset(path)
    batch = loaded(path, list(dataset.splits))
    found = {name: own.bits for name, own in extremes_of(dataset).fields.items() if own.bits}
    assert found
    for name, bits in found.items():
        assert bits.integer == by_trial(batch[name])


def test_a_generators_folder_is_read_whole(build, tmp_path):
    (tmp_path / "in").mkdir()
    out = build(JOBS["smartpixels"](tmp_path / "in"))
    folder, batches = shard_paths(out)[0].parent, list(daskshard.load(out, "train"))
    (out / "manifest.json").unlink()
    cells, _, _ = report(folder, tmp_path)
    assert len(batches) > 1
    for name in ("X", "y"):
        values = np.concatenate([batch[name] for batch in batches])
        assert cells[name][0] == f"ap_fixed<W,{by_trial(values)}>"
        assert list(np.float32(cells[name][1].split(" to "))) == [values.min(), values.max()]


def test_bits_that_need_unreadable_shards_are_unknown(tmp_path, monkeypatch):
    folder = write_dataset(tmp_path / "in", {"x": np.arange(20)})
    (last := shard_paths(folder)[-1]).unlink()
    cells, section, printed = report(folder, tmp_path)
    assert cells == {"x": ["unknown", "", ""]}
    assert last.name in section
    assert last.name in printed
    monkeypatch.setattr(scan, "RECORD_BYTES", 10)
    assert "a report reads at most" in extremes_of(open_dataset(folder)).unknown


def test_the_page_gives_every_one_of_many_fields(tmp_path):
    columns = {f"f{number}": np.array([number]) for number in range(300)}
    cells, section, printed = report(write_dataset(tmp_path / "in", columns), tmp_path)
    assert cells["f199"][0] == "ap_fixed<W,9>"
    assert f"ap_fixed<W,10></b>: {', '.join(f'f{n}' for n in range(256, 300))}<" in section
    assert "and 280 more on the page" in printed
