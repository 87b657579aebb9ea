"""An error about a field that isn't there says which step took it away, or makes it later."""

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, Job, filters, sources
from daskshard import steps as s
from daskshard.core.schema import Field
from daskshard.steps.pipeline import Pipeline

FIELDS = {"pt": Field("float64"), "eta": Field("float64")}
STACK = s.Stack(["pt", "eta"], "x")
A_CHANNEL = "A stack step made it a channel of 'x'"
DOUBLED = s.Compute("twice", "2 * pt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": [STACK, s.Standardize("pt")]}, f"no field 'pt' any more. {A_CHANNEL}"),
        ({"steps": [STACK, s.Compute("y", "x"), s.Clip("pt"), s.Compute("z", "x")]}, A_CHANNEL),
        ({"steps": [STACK, s.Lookup("pt", "table.csv", ["a"])]}, A_CHANNEL),
        ({"derive": [STACK], "filters": [filters.Finite("pt")]}, A_CHANNEL),
        ({"steps": [s.Rename("pt", "p"), DOUBLED]}, "A rename step named it 'p'"),
        ({"steps": [s.Drop("pt"), DOUBLED]}, "A drop step removed it"),
        ({"steps": [s.Clip("twice"), DOUBLED]}, "no field 'twice' yet. A later compute step"),
        ({"filters": [filters.Finite("twice")], "steps": [DOUBLED]}, "into `derive` if a filter"),
        ({"steps": [s.Stack(["pt", "etta"], "x")]}, "no field 'etta'. Did you mean 'eta'"),
        ({"steps": [s.Clip("etta"), s.Standardize("etta")]}, "no field 'etta'. Did you mean"),
    ],
)
def test_a_plan_names_the_step_behind_an_absent_field(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"pt": [1.0], "eta": [2.0]}).to_parquet("jets.parquet")
    (tmp_path / "table.csv").write_text("pt,a\n1,2\n")
    with pytest.raises(DaskshardError, match=message):
        daskshard.plan(Job(sources.Parquet("jets.parquet"), **options))


def test_restoring_a_channel_by_its_name_points_to_its_tensor():
    with pytest.raises(DaskshardError, match=f"no field 'pt' to restore. {A_CHANNEL}"):
        Pipeline(steps=(STACK,)).restore(FIELDS, "pt", np.zeros(3))
