"""What `daskshard trace` says, also of wrong names, changed files and code that it may not run."""

import json
import os
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import Job, Split, filters, sources, steps
from daskshard.report.tracing import shards
from daskshard.report.tracing.result import Value
from tests.report.tracing.support import assert_agrees, loaded_at, said, traced
from tests.support import environment, manifest_of, run_cli

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.errors.DaskshardWarning")

HALVES = Split({"train": 0.5, "val": 0.5})
POSITIVE = [filters.Where("v", above=0)]


def write(path, start=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"v": np.arange(start, start + 10.0), "w": 1.0}).to_parquet(path)
    return path


def rewrite(path, table):
    """Change a file's values, and neither its size nor its time."""
    before = path.stat()
    pq.write_table(table, path, compression="none", use_dictionary=False)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.fixture(scope="module")
def files(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for number, name in enumerate(["a/part.parquet", "b/part.parquet", "b/only.parquet"]):
        write(folder / "in" / name, 10 * number)
    (folder / "in/b/broken.parquet").write_bytes(b"no table")
    (folder / "link").symlink_to(folder / "in/a")
    build(Job(sources.Parquet(folder / "in"), filters=POSITIVE, skip_bad_files=1), folder / "out")
    return folder


@pytest.mark.parametrize(
    "typed",
    [
        "in/a/part.parquet",
        "./in/b/../a/part.parquet",
        "{}/in/a/part.parquet",
        "file://{}/in/a/part.parquet",
        "link/part.parquet",
        "a/part.parquet",
    ],
)
def test_a_file_is_named_as_a_user_would(typed, files, monkeypatch):
    monkeypatch.chdir(files)
    assert traced("out", typed.format(files), 3).file == f"{files}/in/a/part.parquet"


@pytest.mark.parametrize(
    ("file", "row", "status", "words"),
    [
        ("onyl.parquet", 0, 2, "Did you mean {}/in/b/only.parquet?"),
        ("nly.parquet", 0, 2, "wasn't built from nly.parquet"),
        ("x", 0, 2, "Its files are {}/in/a/part.parquet"),
        ("{}/in/a", 0, 2, "That is a folder"),
        ("part.parquet", 0, 2, "could be any of 2 files"),
        ("broken.parquet", 0, 1, "The build skipped it as a bad file"),
        ("only.parquet", "1,000", 2, "gave 10 rows, counted from 0"),
        ("only.parquet", 10, 2, "has no row 10 of it"),
        ("only.parquet", "last", 2, "expected a row's number"),
    ],
)
def test_a_wrong_file_or_row_gets_a_short_answer(file, row, status, words, files):
    assert words.format(files) in said(files / "out", file.format(files), row, status=status)


@pytest.mark.slow
def test_the_command_imports_no_dask(files):
    imports = environment(PYTHONPROFILEIMPORTTIME="1")
    done = run_cli("trace", files / "out", "only.parquet", 3, env=imports)
    assert "written  to train, as row 12" in done.stdout
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in modules
    assert not modules & {"dask", "distributed", "tensorflow"}


def test_the_whole_answer(build, tmp_path):
    table = {
        "when": pa.array(pd.to_datetime(["2016-01-31 12:30"] * 3)),
        "pet": ["cat", "dog\x1b[2J\n! x", "cat"],
        "legs": [4, None, 4],
        "a": [1.0, 0.0, -1.0],
        "b": [2.0, 0.0, 1.0],
    }
    pq.write_table(pa.table(table), tmp_path / "pets.parquet")
    job = Job(
        sources.Parquet(tmp_path / "pets.parquet"),
        derive=[steps.Compute("twice", "2 * a")],
        filters=[filters.Where("twice", at_least=0)],
        steps=[
            steps.Vocabulary("pet"),
            steps.Compute("rate", "a / b"),
            steps.Stack(["a", "rate"], "x"),
            steps.Drop(["twice", "when"]),
        ],
    )
    out = build(job)
    assert said(out, "pets.parquet", 1).splitlines() == [
        f"Row 1 of {tmp_path}/pets.parquet",
        "  written  to train, as row 1",
        "  batch    0, at place 1: load(OUT, 'train')[0][FIELD][1]",
        "  shard    train-00000-of-00001.tfrecord, record 0",
        "  checked  the stored row agrees with the one computed here",
        "! NaN/inf  first made by step 3 (compute rate), in rate",
        "!          stored in x[1] rate",
        "",
        "As read",
        "  when  2016-01-31T12:30",
        r"  pet   'dog\x1b[2J\n! x'",
        "  legs  missing",
        "  a     0.0",
        "  b     0.0",
        "",
        "Step 1: compute twice (expression 2 * a)",
        "  twice  0.0",
        r"Step 2: vocabulary pet (classes [cat, dog\x1b[2J\n! x])",
        r"  pet  dog\x1b[2J\n! x (1)",
        "! Step 3: compute rate (expression a / b)  <-- makes NaN or infinity",
        "  rate  NaN",
        "Step 4: stack a, rate (into x)",
        "  x  [a 0.0, rate NaN]",
        "  (gone: a, rate)",
        "Step 5: drop twice, when",
        "  (gone: when, twice)",
        "",
        "As stored",
        r"  pet   dog\x1b[2J\n! x (1)",
        "  legs  missing",
        "  b     0.0",
        "  x     [a 0.0, rate NaN]",
    ]
    dropped = said(out, "pets.parquet", 2)
    assert "  dropped  it failed the cut twice >= 0\n  tested   twice  -2.0\n" in dropped
    assert dropped.endswith("Step 1: compute twice (expression 2 * a)\n  twice  -2.0\n")


def test_long_tensors_and_wide_tables_stay_readable(build, tmp_path):
    image = np.arange(200, dtype=np.float32).reshape(1, 10, 20)
    image[0, 3, 4:6] = np.nan
    pixels = {f"p{n}": [np.inf if n == 77 else n * 1.0] for n in range(300)}
    named = {a + b: [1] for a in "abcdef" for b in "abcdef"}
    np.savez(tmp_path / "a.npz", image=image, **pixels, **named)
    text = said(build(Job(sources.Custom(tmp_path / "a.npz", "numpy"))), "a.npz", 0)
    assert (
        "(10, 20) [0.0, 1.0, 2.0, 3.0, 4.0, ...], from 0.0 to 199.0, 2 NaN (first at [3, 4])"
    ) in text
    assert "p0 to p299 = (300,)" in text
    assert "1 infinite (first at [77] p77)" in text
    assert "! NaN/inf  as read, in image[3, 4], p77" in text
    assert all(f"{name} = 1" in text for name in named)
    assert len(text.splitlines()) < 20


@pytest.mark.parametrize("row_id", [None, "id"])
def test_a_row_that_isnt_what_its_input_gives_is_said_loudly(row_id, build, tmp_path):
    path, plain = tmp_path / "a.parquet", {"compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"v": [1.0, -2.0, 3.0, 4.0]}), path, **plain)
    out = build(Job(sources.Parquet(path), filters=POSITIVE, row_id=row_id))
    rewrite(path, pa.table({"v": [1.5, 2.0, 3.0, -4.0]}))
    text = said(out, path, 0, status=1)
    assert "! DIFFERS  the stored row is not what its input gives, in v" in text
    assert "v is stored as 1.0" in text
    assert "v computes to 1.5" in text
    assert "agrees" not in text
    assert "! DIFFERS" in said(out, path, 1, status=1)
    if row_id:
        assert "its id is in train, but its values now drop it" in said(out, path, 3, status=1)


def test_only_the_last_bits_of_floats_may_differ():
    def check(one, other):
        return shards.compare({"v": Value(np.array(one))}, {"v": Value(np.array(other))})

    assert check([1.0, np.nan], [1.0, np.nan]).equal == ("v",)
    assert check([1.0, np.inf], [np.nextafter(1, 2), np.inf]).near == ("v",)
    for other in ([1 + 1e-9, 0.0], [1.0, np.nan], [1.0], [1, 0], np.float32([1, 0])):
        assert list(check([1.0, 0.0], other).differing) == ["v"]


@pytest.mark.parametrize(
    ("options", "is_placed"),
    [
        ({"split": HALVES}, True),
        ({"split": HALVES, "filters": POSITIVE, "row_id": "id"}, True),
        ({"split": HALVES, "filters": POSITIVE}, False),
    ],
)
def test_changed_files_hold_up_only_what_needs_them(options, is_placed, build, tmp_path):
    paths = [write(tmp_path / f"{number}.parquet", 10 * number) for number in range(3)]
    out = build(
        Job(sources.Parquet(paths), steps=[steps.Standardize("w")], shuffle=True, **options)
    )
    before = traced(out, paths[1], 4)
    paths[2].unlink()

    trace = traced(out, paths[1], 4)
    assert trace.as_read["v"].array == 14
    assert trace.place == (before.place if is_placed else None)
    assert (trace.check.equal if is_placed else trace.check) == (("v", "w") if is_placed else None)
    assert f"built: {paths[2]}" in said(out, paths[1], 4)
    if "filters" in options:
        assert traced(out, paths[0], 0).cut.cause == "not v > 0"

    write(paths[1], 500)
    text = said(out, paths[1], 4, status=0 if is_placed else 1)
    assert f"built: {paths[1]}" in text
    assert "504" not in text
    assert ("As stored\n  v  14.0" in text) == is_placed


def test_a_dataset_of_the_first_release_has_no_segments(build, tmp_path):
    paths = [write(tmp_path / f"{number}.parquet", 10 * number) for number in range(2)]
    out = build(Job(sources.Parquet(paths), filters=POSITIVE, split=HALVES, shuffle=True))
    new = ("segments", "row_order", "cut_flow", "meanings")
    old = {key: value for key, value in manifest_of(out).items() if key not in new}
    (out / "manifest.json").write_text(json.dumps(old | {"written_by": "daskshard 0.1.0"}))
    trace = traced(out, paths[1], 4)
    assert_agrees(trace)
    assert loaded_at(out, trace.place, "v") == 14
    paths[0].unlink()
    assert "have changed or gone" in said(out, paths[1], 4, status=1)


OWN_CODE = """
import pandas as pd

def double(batch):
    return {**batch, "v": 2 * batch["v"]}

def read(path):
    return pd.read_parquet(path)
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Builds a job that names `traced_code`, and leaves a mark whenever that is imported after."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "traced_code.py").write_text(OWN_CODE)
    write(tmp_path / "a.parquet")
    yield lambda: (tmp_path / "traced_code.py").write_text("raise SystemExit('imported')")
    sys.modules.pop("traced_code", None)


@pytest.mark.slow
def test_a_users_step_runs_only_if_it_is_handed_in(build, own_code):
    own = [steps.Function("traced_code:double"), steps.Log10("w"), steps.Standardize("v")]
    out = build(Job(sources.Parquet("a.parquet"), filters=POSITIVE, steps=own, shuffle=True))
    text = said(out, "a.parquet", 3, "--function", "traced_code:double")
    assert "Step 1: function traced_code:double\n  v  6.0\n" in text
    assert "agrees with the one computed here\n" in text

    own_code()
    trace = traced(out, "a.parquet", 3)
    assert [stage.ran for stage in trace.stages] == [False, True, False]
    assert (trace.check.equal, trace.check.unchecked) == (("w",), ("v",))
    assert trace.stored["v"].array == loaded_at(out, trace.place, "v")
    assert "add --function traced_code:double to see the rest" in said(out, "a.parquet", 3)


@pytest.mark.slow
def test_a_cut_on_a_users_step_is_unknown_without_it(build, own_code):
    cuts = [filters.Where("v", above=4)]
    out = build(
        Job(
            sources.Parquet("a.parquet"),
            derive=[steps.Function("traced_code:double")],
            filters=cuts,
        )
    )
    assert "tested   v  4.0" in said(out, "a.parquet", 2, "--function", "traced_code:double")
    own_code()
    text = said(out, "a.parquet", 2)
    assert "unknown  whether it was written" in text
    assert "As read\n  v  2.0" in text


@pytest.mark.slow
def test_a_users_reader_runs_only_if_it_is_handed_in(build, own_code):
    out = build(Job(sources.Custom("a.parquet", "traced_code:read"), shuffle=True))
    assert "agrees" in said(out, "a.parquet", 3, "--function", "traced_code:read")
    own_code()
    text = said(out, "a.parquet", 3)
    assert "As stored\n  v  3.0" in text
    assert "add --function traced_code:read" in text
