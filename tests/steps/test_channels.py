"""Channels keep their names, and lose them where they could be wrong."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskshard import DaskshardWarning, Job, sources
from daskshard import steps as s
from daskshard.core.schema import Field, schema_of
from daskshard.errors import DaskshardError
from daskshard.report.contents import read_contents
from daskshard.report.page import render
from daskshard.steps.base import Step
from daskshard.steps.channels import channel_names
from daskshard.steps.pipeline import Pipeline
from tests.steps.columns import run
from tests.support import invoke_cli, manifest_of

ABC = ("a", "b", "c")
STACK = s.Stack(ABC, "x")
FIELDS = dict.fromkeys(ABC, Field("float64", (3,))) | {
    "wide": Field("float64", (3, 2)),
    "one": Field("float64", (3, 1)),
}


class Backwards(Step):
    """A step that the rules don't know, which works along axis 1."""

    reads = writes = ("x",)

    def compute(self, batch, changed):
        return batch | {"x": batch["x"][:, ::-1]}

    def invert(self, name, values, earlier):
        raise NotImplementedError


def same(batch):
    return batch


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], {"x": ABC}),
        ([s.Standardize("x", axis=1), s.FillMissing("x"), s.Cast("x", "float32")], {"x": ABC}),
        ([s.Rename("x", "y"), s.Copy("y", "z")], {"y": ABC, "z": ABC}),
        ([s.Select("x", [-1, 0, 1])], {"x": ("c", "a", "b")}),
        ([s.Select("x", 0, axis=1)], {"x": ABC}),
        ([s.Trim("x"), s.Reshape("x", (-1, 1, 3))], {"x": ABC}),
        ([s.Reduce("x", "mean", 1, into="y")], {"x": ABC, "y": ABC}),
        ([Backwards()], {"x": ABC}),
        ([s.Function(same, makes={"one": "float64 (3, 1)"})], {"x": ABC}),
        ([s.Copy("x", "y"), s.Stack(["x", "y"], "x")], {"x": ("x", "y")}),
        (
            [s.Stack(["one", "x", "wide"], "y", concatenate=True)],
            {"y": ("one", *ABC, "wide[0]", "wide[1]")},
        ),
        (
            [s.Copy("x", "y"), s.Select("y", [0]), s.Stack(["x", "y"], "z", concatenate=True)],
            {"z": ("x[a]", "x[b]", "x[c]", "y[a]")},
        ),
        # In all of these, the last axis still has three places.
        ([s.Select("x", 0)], {}),
        ([s.Transpose("x", (0, 2, 1))], {}),
        ([s.Reduce("x", "mean", 2)], {}),
        ([s.ArgMax("x")], {}),
        ([s.Gradient("x")], {}),
        ([s.Select("x", 0, axis=1), Backwards()], {}),
        ([s.Function(same)], {}),
        ([s.Function(same, makes={"x": "float64 (3, 3)"})], {}),
        ([s.Drop("x"), s.Select("wide", 0), s.Rename("wide", "x")], {}),
    ],
)
def test_names_follow_the_steps(steps, expected):
    assert channel_names([STACK, *steps], FIELDS) == expected


AXES = st.sampled_from([1, 2, 3, -1, -2])
MOVES = st.one_of(
    st.tuples(st.just(s.Select), st.integers(-2, 1) | st.permutations([0, 1, -1]), AXES),
    st.tuples(st.just(s.Reshape), st.sampled_from([(-1,), (-1, 3), (3, -1), (-1, 1, 3)])),
    st.tuples(st.just(s.Transpose), st.sampled_from([(0, 2, 1), (0, 2, 1, 3), (0, 3, 1, 2)])),
    st.tuples(st.just(s.Reduce), st.just("mean"), AXES),
    st.just((s.Trim,)),
)


@settings(max_examples=150)
@given(moves=st.lists(MOVES, max_size=4))
def test_a_named_channel_holds_the_values_of_that_field(moves):
    batch = {name: np.full((2, 3, 3), float(ord(name))) for name in ABC}
    steps, found = [STACK], run([STACK], batch).batch["x"]
    for move in (kind("x", *options) for kind, *options in moves):
        try:
            found = run([*steps, move], batch).batch["x"]
        except DaskshardError:  # the move doesn't fit this shape
            continue
        steps.append(move)
    for place, name in enumerate(channel_names(steps, schema_of(batch)).get("x", ())):
        assert (getattr(found, "values", found)[..., place] == ord(name)).all()


@pytest.mark.parametrize(
    ("options", "where", "named"),
    [
        ({"per_channel": True}, "(channel 'b')", True),
        ({"axis": 2}, "(channel 'b')", True),
        ({"axis": (1, 2)}, "(place (0, 'b'), (1, 'b'), (2, 'b'))", True),
        ({"axis": 1}, None, False),
        ({}, None, False),
    ],
)
def test_warnings_and_statistics_name_the_channels_that_are_fitted_apart(options, where, named):
    values = np.arange(12.0).reshape(4, 3)
    batch = {"a": values, "b": 0 * values, "c": -values}
    steps = STACK, s.Standardize("x", **options), s.Select("x", [2])
    pipeline, _ = Pipeline(steps=steps).for_input(schema_of(batch))
    _, (statistics,), warnings = pipeline.fit(pipeline.summarize(batch, 0))
    assert warnings == ([f"'x' {where} is constant, so it standardizes to 0."] if where else [])
    assert statistics.get("channels") == (list(ABC) if named else None)


@pytest.mark.slow
def test_a_build_shows_the_names_everywhere(build, tmp_path):
    names = ["pt", "<eta>", *(f"f{number}" for number in range(28))]
    table = pd.DataFrame(np.arange(20.0)[:, None] + np.arange(30), columns=names)
    table.assign(**{"<eta>": 1.0}).to_parquet(tmp_path / "in.parquet")
    steps = [s.Stack(names, "x"), s.ScaleRobust("x", per_channel=True)]
    with pytest.warns(DaskshardWarning, match=r"'x' \(channel '<eta>'\) is constant"):
        out = build(Job(sources.Parquet(tmp_path / "in.parquet"), steps=steps))

    manifest = manifest_of(out)
    assert manifest["channels"] == {"x": names}
    assert manifest["statistics"][0]["channels"] == names
    assert manifest["format_version"] == 1
    text = invoke_cli("inspect", out).stdout
    assert "float32 (30); channels pt, <eta>, f0, f1" in text
    assert "f21 and 6 more" in text
    assert (
        json.loads(invoke_cli("inspect", out, "--json").stdout)["fields"]["x"]["channels"] == names
    )
    page = render(read_contents(out), [])
    assert "channels pt, &lt;eta&gt;, f0" in page
    assert "<td>pt</td><td>20</td><td>4.75</td><td>9.5</td><td>14.25</td>" in page
