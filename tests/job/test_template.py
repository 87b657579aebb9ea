import json
import re

import jsonschema
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from daskshard import DaskshardWarning, Job, Layout, Split, steps
from daskshard.filters import Where
from daskshard.job.reading import parse_job
from daskshard.job.template import job_text
from daskshard.sources import Parquet, Tensor
from tests.support import invoke_cli

ODD = [
    "no",
    "007",
    "1.10",
    "null",
    "",
    " a",
    "a: b",
    "#",
    "<<",
    "a\nseed: 1",
    "\u2028",
    "'\"\\",
    "²",
]
names = st.sampled_from(ODD) | st.text(st.characters(exclude_categories=["Cs"]), max_size=60)
values = names | st.booleans() | st.integers() | st.floats(allow_nan=False)


def read(text):
    return parse_job(text.encode(), "/jobs/job.yaml")


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(invoke_cli("init", "--schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@given(st.lists(names, min_size=1, max_size=8), st.lists(values, min_size=1, max_size=8))
def test_a_written_job_reads_back_whatever_its_names_and_values(names, values):
    job = Job(
        Parquet("/data", names, tensors={name: Tensor([*names, (0, 9)]) for name in names}),
        filters=[Where(names[0], one_of=values), Where(names[0], equals=values[0])],
        steps=[steps.Standardize(name, mean=0, std=1e-7) for name in names],
        split=Split({"val": 0.25, "no": 0.75}),
        layout=Layout(lengths={names[0]: None, names[-1]: names[0]}),
    )
    text = job_text(job, comments=names)
    assert repr(read(text)) == repr(job)
    assert yaml.safe_load(text)["source"]["fields"] == names
    assert text.replace("\n", "").isprintable()


def test_a_job_without_hints_has_only_what_was_set(schema):
    job = Job(Parquet("/data"), steps=[steps.Standardize("a")], split=Split({"train": 1}))
    data = yaml.safe_load(job_text(job))
    schema.validate(data)
    assert list(data) == ["source", "steps", "split"]
    assert len(job_text(job).splitlines()) < 15


def test_the_schema_takes_the_short_forms_and_finds_mistakes(schema):
    source = {"type": "parquet", "paths": "data", "fields": [0, "a"]}
    assert schema.is_valid({"source": source})
    assert not schema.is_valid({"source": source, "shufle": True})
    assert not schema.is_valid({"source": source, "batches": {"size": 0}})
    assert not schema.is_valid({"source": {"paths": "data"}})
    assert not schema.is_valid({"source": source, "steps": [{"type": "cast", "field": "a"}]})
    assert (
        "rows in a batch" in schema.schema["$defs"]["Batches"]["properties"]["size"]["description"]
    )


def test_credentials_are_left_out():
    job = Job(Parquet(["s3://me:secret@bucket/a", "https://example.org/b.parquet?token=secret"]))
    with pytest.warns(DaskshardWarning, match="credentials"):
        text = job_text(job)
    assert "secret" not in text
    assert read(text).source.paths == ("s3://bucket/a", "https://example.org/b.parquet")


def test_init_lists_the_inputs_fields_as_comments(tmp_path):
    table = pd.DataFrame({"fare": [1.5], "x\nshuffle: true\n\x1b[2J": [1]})
    table.to_parquet(tmp_path / "b.parquet")
    table[:0].to_parquet(tmp_path / "a.parquet")
    text = invoke_cli("init", tmp_path, "--standardize", "fare").stdout
    assert re.search(r"(?m)^#   fare +float64$", text)
    assert re.search(r'(?m)^#   "x\\nshuffle: true\\n\\e\[2J" +int64$', text)
    assert read(text) == Job(Parquet(tmp_path), steps=[steps.Standardize("fare")])


def test_init_without_input_is_a_wrong_call():
    assert invoke_cli("init").exit_code == 2
