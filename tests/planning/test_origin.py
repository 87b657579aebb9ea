"""A dataset is up to date only if its job would give it again."""

import functools
import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardError, Job, Layout, Split, filters, sources, steps
from daskshard.core.storage.files import File
from daskshard.format.manifest import Origin
from daskshard.planning.origin import changes, origin_of
from daskshard.sources.file_source import FileInput

PAGE = "https://e.example/p"


@pytest.fixture
def source(tmp_path):
    table = {"x": [1.0, 2.0], "u": [f"{PAGE}?id=1", f"{PAGE}?id=2"], "trace": [[1], [2, 3]]}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    return sources.Parquet(tmp_path / "a.parquet")


def times(batch, factor=1, **_):
    return {**batch, "x": batch["x"] * factor}


def lambdas(factor):
    return [lambda b: {"x": b["x"] * factor}, lambda b: {"x": b["x"] + 1}]


def partials(*factors):
    return [functools.partial(times, factor=factor) for factor in factors]


def with_option(value):
    return {"steps": [steps.Function(times, options={"option": value})]}


def with_attribute(factor):
    def step(batch):
        return {"x": batch["x"] * step.factor}

    step.factor = factor
    return step


EDITS = {
    "the first of two lambdas": ({"steps": lambdas(2)}, {"steps": lambdas(1000)}),
    "the first of two partials": ({"steps": partials(2, 3)}, {"steps": partials(5, 3)}),
    "the first of two equal partials": ({"steps": partials(3, 3)}, {"steps": partials(5, 3)}),
    "two partials made equal": ({"steps": partials(5, 3)}, {"steps": partials(3, 3)}),
    "the order of partials": ({"steps": partials(2, 3, 2)}, {"steps": partials(2, 2, 3)}),
    "a query in a filter": (
        {"filters": [filters.Where("u", equals=f"{PAGE}?id=1")]},
        {"filters": [filters.Where("u", equals=f"{PAGE}?id=2")]},
    ),
    "the order of classes": (
        {"steps": [steps.Vocabulary("u", [f"{PAGE}?id=1", f"{PAGE}?id=2"])]},
        {"steps": [steps.Vocabulary("u", [f"{PAGE}?id=2", f"{PAGE}?id=1"])]},
    ),
    "a query that is added": (with_option(PAGE), with_option(f"{PAGE}?id=1")),
    "a query that is removed": (with_option(f"{PAGE}?id=1"), with_option(PAGE)),
    "a query in a key": (with_option({f"{PAGE}?a=1": 0}), with_option({f"{PAGE}?a=2": 0})),
    "a user's name": (with_option("ftp://ann@e.example"), with_option("ftp://bo@e.example")),
    "a number made a boolean": (with_option(1), with_option(True)),
    "an option made None": (with_option({}), with_option({"a": None})),
    "the order of a mapping": (with_option({"a": 1, "b": 2}), with_option({"b": 2, "a": 1})),
    "a function's attribute": ({"steps": [with_attribute(2)]}, {"steps": [with_attribute(9)]}),
    "lengths left out": (
        {"layout": Layout(lengths={"trace": "trace_length"})},
        {"layout": Layout(lengths={"trace": None})},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_job_is_never_up_to_date(build, source, edit):
    first, edited = (Job(source, **options) for options in EDITS[edit])
    out = build(first)
    assert daskshard.build(first, out, quiet=True).up_to_date
    with pytest.raises(DaskshardError, match=r"from other inputs or options.*--overwrite"):
        build(edited, out)


def test_the_edited_lambda_gives_its_own_values(build, source):
    out = build(Job(source, steps=lambdas(2)))
    build(Job(source, steps=lambdas(1000)), out, overwrite=True)
    assert daskshard.load(out)[0]["x"].tolist() == [1001, 2001]


def test_the_origin_holds_no_password(source):
    job = Job(source, **with_option({"ftp://ann:secret@e.example": f"{PAGE}?key=secret"}))
    assert "secret" not in repr(origin_of(job, source.locate()[0]))


def test_one_function_used_twice_is_up_to_date_for_the_first_release(source):
    """That release kept one digest for each name."""
    origin = origin_of(Job(source, steps=[times, times]), [])
    (name,) = origin.dependencies
    assert name.endswith(":times")
    assert not changes(Origin(json.loads(json.dumps(origin.job)), {}, origin.dependencies), origin)


def origin_of_urls(source, *files):
    return origin_of(Job(source), [FileInput((File(*file),)) for file in files])


def test_a_new_signature_changes_no_input(source):
    old, new = (origin_of_urls(source, (f"{PAGE}?sig={n}", 9, "etag")) for n in (1, 2))
    assert not changes(old, new)


def test_inputs_that_differ_only_in_their_query_are_each_compared(source):
    second = (f"{PAGE}?id=2", 9, "b")
    old, new = (origin_of_urls(source, (f"{PAGE}?id=1", 9, etag), second) for etag in "ac")
    assert changes(old, new) == [f"changed input {PAGE} (number 1)"]


def test_an_input_without_a_version_is_told_by_its_query(source):
    old, new = (origin_of_urls(source, (f"{PAGE}?id={n}", 9, "")) for n in (1, 2))
    assert changes(old, new) == [f"changed input {PAGE}"]


def test_row_lists_that_differ_only_in_their_query_are_each_compared(source):
    import fsspec

    lists = {name: f"memory://origin-lists/rows?split={name}" for name in ("train", "val")}
    job, origins = replace(Job(source), split=Split(rows=lists)), []
    for train in (b"0\n", b"2\n"):
        fsspec.filesystem("memory").pipe_file(lists["train"], train)
        fsspec.filesystem("memory").pipe_file(lists["val"], b"1\n")
        origins.append(origin_of(job, []))
    assert changes(*origins) == ["changed input memory://origin-lists/rows (number 1)"]
