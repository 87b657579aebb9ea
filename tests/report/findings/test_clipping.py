"""The report tells how much was clipped, whatever the fields are called and wherever they go."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import Job, Layout, Split, sources
from daskshard.report.contents import read_contents
from daskshard.report.findings import findings_of
from daskshard.steps import (
    Clip,
    Copy,
    Drop,
    FillMissing,
    Function,
    Reduce,
    Rename,
    Select,
    Stack,
    Standardize,
    Trim,
)

ROWS = 1000
RAMP = np.arange(1.0, ROWS + 1)
WIDE = np.repeat(RAMP[:, None], 10, axis=1).tolist()
RAGGED = [[value] * (1 + 2 * (row % 2)) for row, value in enumerate(RAMP)]  # 2,000 values
HOLED = np.where(RAMP > 800, RAMP, np.nan)


def top(name, rows):
    """Return a step that clips the values of the last `rows` rows."""
    return Clip(name, maximum=ROWS - rows)


@pytest.fixture
def built(build, tmp_path):
    def run(columns, steps, tensors=None, **options):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet")
        source = sources.Parquet(tmp_path / "in.parquet", tensors=tensors or {})
        return build(Job(source, steps=steps, **options))

    return run


def clipping_in(folder):
    """Return each finding about clipping, as a line of text."""
    titles = ("Much clipping", "Clipping of an unknown share")
    found = findings_of(read_contents(folder))
    return [f"{own.title}: {own.detail}" for own in found if own.title in titles]


# For each case: its columns, its steps around a `clip` of some rows, and what is said of 50 rows.
CASES = {
    "renamed after": (
        {"a": RAMP},
        lambda clip: [clip("a"), Rename("a", "b")],
        "b was clipped (50 values, 5%)",
    ),
    "renamed before": (
        {"a": RAMP},
        lambda clip: [Rename("a", "b"), clip("b")],
        "b was clipped (50 values, 5%)",
    ),
    "copied after": (
        {"a": RAMP},
        lambda clip: [clip("a"), Copy("a", "b")],
        "a was clipped (50 values, 5%). b was clipped (50 values, 5%)",
    ),
    "copied before": (
        {"a": RAMP},
        lambda clip: [Copy("a", "b"), clip("a")],
        "a was clipped (50 values, 5%)",
    ),
    "stacked after": (
        {"a": RAGGED, "b": RAGGED},
        lambda clip: [Rename("a", "c"), clip("c"), Stack(["c", "b"], "x")],
        "c was clipped (100 values, 5%, then stacked into x)",
    ),
    "dropped, and its name taken": (
        {"a": RAMP, "b": WIDE},
        lambda clip: [clip("a"), Drop("a"), Rename("b", "a")],
        "a was clipped (50 values, 5%, then dropped)",
    ),
    "called clipped": (
        {"a clipped b": RAMP, "a": WIDE},
        lambda clip: [clip("a clipped b")],
        "a clipped b was clipped (50 values, 5%)",
    ),
    "cut down after": (
        {"a": WIDE},
        lambda clip: [clip("a"), Select("a", [0])],
        "a was clipped (500 values, 5%)",
    ),
    "neither read nor written at its size": (
        {"a": WIDE, "b": RAMP},
        lambda clip: [Reduce("a", "max"), clip("a"), Stack(["a", "b"], "x")],
        "a was clipped (50 values, 5%, then stacked into x)",
    ),
    "filled before": (
        {"a": HOLED, "b": RAMP},
        lambda clip: [FillMissing("a"), clip("a"), Stack(["a", "b"], "x")],
        "a was clipped (50 values, 5%, then stacked into x)",
    ),
    "made by a function": (
        {"a": RAMP},
        lambda clip: [Function(lambda rows: {"b": rows["a"]}), clip("b"), Standardize("b")],
        "b was clipped (50 values, 5%)",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_clipping_is_judged_against_the_values_that_the_step_saw(built, case):
    columns, steps, expected = CASES[case]
    much = built(columns, steps(lambda name: top(name, 50)))
    assert clipping_in(much) == [f"Much clipping: {expected}."]
    assert clipping_in(built(columns, steps(lambda name: top(name, 8)))) == []


def test_filling_is_no_clipping_whatever_the_field_is_called(built):
    columns = dict.fromkeys(["unclipped_e", "values of e clipped", "e"], HOLED)
    steps = [FillMissing("unclipped_e"), FillMissing("values of e clipped"), top("e", 0)]
    assert clipping_in(built(columns, steps)) == []


def test_several_clips_add_up_to_an_upper_bound(built):
    steps = [
        *(Clip("both ends", minimum=7), top("both ends", 6)),
        *(Clip("old", minimum=7), Rename("old", "new"), top("new", 6)),
        *(Clip("little", minimum=5), top("little", 4)),
    ]
    out = built(dict.fromkeys(["both ends", "old", "little"], RAMP), steps)
    assert clipping_in(out) == [
        "Much clipping: both ends was clipped (up to 12 values, 1.2%). "
        "new was clipped (up to 12 values, 1.2%)."
    ]


def test_a_sparse_fields_zeros_count_only_where_the_step_saw_them(built):
    columns = {f"{name}{n}": np.zeros(ROWS) if n else RAMP for name in "ab" for n in range(10)}
    tensors = {
        name: sources.Tensor([f"{name}{n}" for n in range(10)], sparse=True) for name in "ab"
    }
    densify = {"mean": 1, "std": 1}
    steps = [top("a", 50), Standardize("a", **densify), Standardize("b", **densify), top("b", 51)]
    assert clipping_in(built(columns, steps, tensors)) == [
        "Much clipping: a was clipped (50 values, 5%)."
    ]


def test_a_share_that_nothing_tells_is_not_guessed(built):
    out = built({"a": WIDE}, [Trim("a"), top("a", 50), Reduce("a", "max")])
    assert clipping_in(out) == ["Clipping of an unknown share: a was clipped (500 values)."]


def test_one_splits_folder_is_judged_by_the_counts_of_all(built):
    split, layout = Split({"train": 0.9, "val": 0.1}), Layout(names="{split}/{index}.tfrecord")
    out = built({"a": RAMP}, [top("a", 8)], split=split, layout=layout)
    assert clipping_in(out / "val") == []


def test_a_step_that_this_version_lacks_hides_no_clipping(built, tmp_path):
    out = shutil.copytree(built({"a": RAMP}, [top("a", 50)]), tmp_path / "newer")
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["steps"].append({"type": "from_the_future", "field": "a"})
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert clipping_in(out) == ["Much clipping: a was clipped (50 values, 5%)."]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            [],
            [Drop("valid")],
            "Much clipping: a was clipped (100 values, about 5% of the real ones).",
        ),
        (
            [Rename("valid", "real")],
            [],
            "Much clipping: a was clipped (100 values, about 5% of the real ones).",
        ),
        (
            [Rename("valid", "real")],
            [Drop("real")],
            "Clipping of an unknown share: a was clipped (100 values).",
        ),
    ],
)
def test_padding_does_not_hide_how_much_was_clipped(built, before, after, expected):
    columns = {"a": WIDE, "valid": [[True] * 2 + [False] * 8] * ROWS}
    clip = Clip("a", maximum=ROWS - 50, mask="real" if before else "valid")
    (found,) = clipping_in(built(columns, [*before, clip, *after]))
    # The mask's share of True comes from a sample.
    assert re.sub(r"(4\.[6-9]|5\.[1-4])%", "5%", found) == expected
