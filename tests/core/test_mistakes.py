"""A wrong call gets a short error of our own, and never a validator's text."""

import dataclasses
import inspect
import json
import re

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import (
    Batches,
    DaskshardError,
    Job,
    Layout,
    Split,
    UsageError,
    cluster,
    filters,
    recipes,
    samplers,
    sources,
    steps,
    transforms,
)
from daskshard.core.declarations import as_data
from daskshard.format.manifest import Manifest
from daskshard.job.reading import parse_job
from tests.support import ROOT, invoke_cli

THEIRS = re.compile(
    r"Input should|should (have|be|match)|Unable to extract|Input tag|Unexpected keyword argument"
    r"|Field required|validation error|after validation|Value error|function-(before|after|wrap)"
    r"|constrained-|(tuple|list|dict|literal|union)\[|\[key\]|pydantic|another value|\n"
)
SOURCE, STEP, FILTER = sources.Parquet("a"), steps.Log10("x"), filters.Finite("x")
DATA = [None, True, -1, 0, 2.5, 10**30, float("nan"), "", "x", "y" * 500, [], [None], [-1, "x"]]
DATA += [[[1]], [1, 2, 3], {}, {"x": None}, {"x": [1]}, {"x": {"y": 1}}, {"type": "x"}]
WRONG = [*DATA, b"\xff", 1j, {1}, {None: 1}, {"type": []}, len, [len], lambda batch: batch, int]
WRONG += [np.eye(2), pd.DataFrame({"type": [1, 2]}), object(), SOURCE, sources.Parquet, STEP]
WRONG += [[STEP], [FILTER], [steps.Log10], {"x": STEP}]
# A right value for each argument that something needs
RIGHT = {
    **dict.fromkeys(("field", "paths", "into", "address", "expression", "table"), "x"),
    **dict.fromkeys(("axis", "jobs", "groups_per_batch", "n_batches", "std", "limit", "length"), 1),
    **dict.fromkeys(("axes", "shape", "indices", "thresholds"), (1,)),
    **dict.fromkeys(("fields", "columns"), ("x",)),
    "source": SOURCE,
    "key": "id",
    "start": 0,
    "stop": 1,
    "size": 1,
    "dtype": "int8",
    "statistic": "mean",
    **dict.fromkeys(("function", "read", "data"), "module:function"),
    "match": "(x)",
    "kind": "slurm",
}
DECLARATIONS = [Job, Split, Layout, Batches] + [
    found
    for module in (sources, steps, filters, cluster, samplers, transforms)
    for name in module.__all__
    if dataclasses.is_dataclass(found := getattr(module, name))
]


def needed(make):
    parameters = inspect.signature(make).parameters.values()
    return {p.name: RIGHT[p.name] for p in parameters if p.default is p.empty}


def refusals(calls):
    """The message of each call that fails. It must fail with an error of ours."""
    messages = []
    for make, arguments in calls:
        try:
            make(**arguments)
        except DaskshardError as error:
            messages.append(str(error))
    assert messages
    return messages


def assert_ours(messages):
    assert [message for message in messages if THEIRS.search(message)] == []


@pytest.mark.slow
@pytest.mark.parametrize("cls", DECLARATIONS, ids=lambda cls: cls.__name__)
def test_no_wrong_value_of_any_option_gets_the_validators_text(cls):
    options = [*inspect.signature(cls).parameters, "unheard_of"]
    calls = [(cls, needed(cls) | {name: value}) for name in options for value in WRONG]
    assert_ours(refusals(calls))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["auto", "aerosol", "radioml"])
def test_nor_does_any_of_a_recipe(tmp_path, name):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    recipe = getattr(recipes, name)
    options = list(inspect.signature(recipe).parameters)[1:]
    values = [value for value in WRONG if not isinstance(value, (np.ndarray, pd.DataFrame))]
    calls = [(recipe, {"paths": tmp_path, key: value}) for key in options for value in values]
    assert_ours(refusals(calls))


def damaged(data):
    """Copies of JSON data, each with one value wrong or one key missing or unknown."""
    yield from DATA
    if isinstance(data, dict):
        yield data | {"unheard_of": 1}
        for key, item in data.items():
            yield {other: data[other] for other in data if other != key}
            yield from (data | {key: wrong} for wrong in damaged(item))
    elif isinstance(data, list) and data:
        yield from ([wrong, *data[1:]] for wrong in damaged(data[0]))


def test_nor_does_any_in_a_job_file_and_each_has_its_line():
    job = Job(
        sources.Parquet("a", tensors={"x": sources.Tensor([(0, 3)])}),
        filters=[filters.Where("x", one_of=[1])],
        steps=[steps.Clip("x", (2, 98), minimum=[0], maximum=[1])],
        split=Split({"train": 1}),
        batches=Batches(3, tail_tol=0.5),
    )
    texts = [json.dumps(data, indent=1).encode() for data in damaged(as_data(job))]
    messages = refusals((parse_job, {"content": text, "location": "/job.yaml"}) for text in texts)
    assert_ours(messages)
    assert [text for text in messages if not re.match(r"/job\.yaml(, line | is empty)", text)] == []


@pytest.mark.slow
def test_nor_does_any_in_a_manifest():
    path = min((ROOT / "tests/promises/datasets").rglob("manifest.json"))
    texts = map(json.dumps, damaged(json.loads(path.read_text())))
    assert_ours(refusals((Manifest.from_json, {"content": text, "where": "m"}) for text in texts))


def test_nor_does_a_flag(tmp_path):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    result = invoke_cli("build", tmp_path, "--dry-run", "--batch-size", "0")
    assert result.exit_code == 2
    assert "size: expected a number greater than or equal to 1, not 0." in result.output


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Job(SOURCE, filters=[lambda row: row]), "a filter, not a function. Use"),
        (lambda: Job(SOURCE, steps=[STEP, FILTER]), r"steps\[1\]: .*Finite. Move .*`filters`"),
        (lambda: Job(SOURCE, filters=[STEP]), "not the step Log10. Move .*`steps`"),
        (lambda: Job(SOURCE, steps=len), r"steps\.Function\(f\)"),
        (lambda: Job(SOURCE, steps=STEP), "a list, not the step Log10. Put it in a list"),
        (lambda: Job(SOURCE, steps=[steps.Log10]), "the class Log10. Call it"),
        (lambda: Job("a.parquet"), r"a source, not 'a.parquet'.*sources\.Parquet"),
        (lambda: Job(pd.DataFrame()), "a source, not a DataFrame"),
        (lambda: Job("s3://me:secret@bucket/a"), "not 's3://bucket/a'"),
        (lambda: Job(SOURCE, split={"train": 0.8, "val": 0.2}), r"a Split, .*Split\(\{"),
        (lambda: Job(SOURCE, shufle=True), "no option 'shufle'. Did you mean 'shuffle'"),
        (lambda: steps.Rename("x", intoo="y"), "Did you mean 'into'"),
        (lambda: steps.Rename("x"), "^Rename: give 'into' a value.$"),
        (lambda: Layout("row"), "one of 'batches', 'rows', not 'row'. Did you mean 'rows'"),
        (lambda: Batches(tail_tol=3), "^Batches: tail_tol: expected .* equal to 1, not 3.$"),
        (lambda: steps.Standardize("x", std="a"), "std: expected a number or a list, not 'a'"),
        (lambda: steps.Standardize("x", std=[1, -2]), r"std\[1\]: expected a number above 0"),
        (lambda: steps.Clip("x", [1]), "percentiles: expected 2 items"),
        (lambda: daskshard.plan(SOURCE), "plan: expected a Job, not the source Parquet"),
        (lambda: daskshard.build("job.yaml", "out"), "build: expected a Job, .*read_job"),
        (lambda: daskshard.build(Job(SOURCE), None), "output: expected a folder"),
        (lambda: daskshard.build(Job(SOURCE), "out", cluster="slurm"), "daskshard.cluster"),
        (lambda: sources.Parquet(None), "paths: expected a path or a list of them, not None"),
        (lambda: Job(SOURCE, statistics_from=SOURCE), "statistics_from: expected a path, not the"),
        (lambda: Split(rows={"train": [1, 2]}), r"rows.train: expected a path, not \[1, 2\]"),
    ],
)
def test_a_first_wrong_call_is_told_what_to_write(call, message):
    with pytest.raises(UsageError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Job(SOURCE, [STEP]), "only source by position.*others by name"),
        (lambda: Batches(1, size=2), "'size' both by position and by name"),
        (lambda: recipes.auto("a", batchsize=3), "Did you mean 'batch_size'"),
        (lambda: recipes.brain2text("a", feature_subset=3), "feature_subset: expected a list"),
        (lambda: transforms.GaussianNoise("x", 1, means=0), "Did you mean 'mean'"),
        (lambda: recipes.auto(), "^auto: give 'paths' a value.$"),
        (lambda: daskshard.build(Job(SOURCE)), "^build: give 'output' a value.$"),
        (lambda: daskshard.build(Job(SOURCE), "o", batch_size=3), "in the Job or the recipe.$"),
        (lambda: daskshard.build(Job(SOURCE), "o", worker=3), r"Did you mean 'workers'\?$"),
        (lambda: daskshard.load("a", batchsize=3), "^load: .*Did you mean 'batch_size'"),
        (lambda: daskshard.load(Job(SOURCE)), "^load: path: expected the folder .*, not a Job"),
        (lambda: daskshard.verify(None), "^verify: path: expected the folder .*, not None"),
        (lambda: daskshard.read_job({"source": 1}), "^read_job: path: expected the path"),
    ],
)
def test_a_call_that_python_would_refuse_is_a_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_loaders_methods_word_a_wrong_call_too(build, tmp_path):
    pd.DataFrame({"x": [1.0]}).to_parquet(tmp_path / "a.parquet")
    loader = daskshard.load(build(Job(sources.Parquet(tmp_path))))
    with pytest.raises(UsageError, match="expected a field's name first"):
        loader.restore(loader[0]["x"], "x")
    with pytest.raises(UsageError, match="restore: give 'values' a value"):
        loader.restore(loader[0])
    with pytest.raises(UsageError, match="Did you mean 'epoch'"):
        loader.iterate(0, epochs=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("steps: [{type: finite, fields: x}]", "not the filter 'finite'. Move .*`filters`"),
        ("filters: [{type: log10, field: x}]", "not the step 'log10'. Move .*`steps`"),
        ("statistics_from: [a]", "statistics_from: expected a text, not a list"),
    ],
)
def test_a_job_file_is_told_the_same(line, message):
    with pytest.raises(DaskshardError, match=f"line 2, .*{message}"):
        parse_job(f"source: {{type: parquet, paths: a}}\n{line}".encode(), "/job.yaml")
