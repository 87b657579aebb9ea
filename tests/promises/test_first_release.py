"""Release 0.1.0, from the repository's history, reads today's datasets rightly or not at all."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import filters, sources, steps
from tests.promises.stored_jobs import DATASETS
from tests.support import ROOT, environment, manifest_of, program

pytestmark = pytest.mark.slow

COMMIT = "38c7194"
NEWER = sorted(folder.name for folder in DATASETS.glob("v2-*"))
REFUSAL = "has format version 2, and this daskshard reads up to 1. Upgrade daskshard."

TRY_EACH = """
import json, sys
from click.testing import CliRunner
import daskshard
from daskshard.cli import cli

def loading(folder):
    try:
        daskshard.load(folder, "val")
    except daskshard.DaskshardError as error:
        return 1, str(error)

def command(*words):
    done = CliRunner().invoke(cli, words, catch_exceptions=False)
    return done.exit_code, done.stderr

def answers(folder):
    return {
        "load": loading(folder),
        **{name: command(name, folder) for name in ("verify", "inspect", "report")},
        "build": command("build", "rows.parquet", "-o", folder),
        "overwrite": command("build", "rows.parquet", "-o", folder, "--overwrite"),
        "statistics": command("build", "rows.parquet", "--dry-run", "--statistics-from", folder),
    }

print(json.dumps({folder: answers(folder) for folder in sys.argv[1:]}))
"""

READ = """
import json, sys
import daskshard

found = {"verified": daskshard.verify(sys.argv[1]).rows}
for split in ("train", "val"):
    loader = daskshard.load(sys.argv[1], split, batch_size=1000)
    found[split] = {name: values.tolist() for name, values in loader[0].items()}
    found[split]["restored"] = loader.restore("x", loader[0]["x"]).tolist()
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """`first_release(folder, code, *words)` runs a program on it, and gives the JSON it prints."""
    home = tmp_path_factory.mktemp("release")
    command = [program("git"), "archive", COMMIT, "daskshard"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {COMMIT} in the repository's history")
    subprocess.run(["tar", "-x"], cwd=home, input=archive.stdout, check=True)

    def run(folder, code, *words):
        code = f"import daskshard; assert daskshard.__version__ == '0.1.0'\n{code}"
        done = subprocess.run(
            [sys.executable, "-c", code, *words],
            cwd=folder,
            env=environment(PYTHONPATH=str(home)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def contents(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }


def test_it_refuses_each_dataset_of_version_2_and_leaves_it_as_it_is(first_release, tmp_path):
    pd.DataFrame({"x": [1.0, 2.0]}).to_parquet(tmp_path / "rows.parquet")
    for name in NEWER:
        shutil.copytree(DATASETS / name, tmp_path / name)
    answers = first_release(tmp_path, TRY_EACH, *NEWER)
    assert list(answers) == NEWER != []
    for name in NEWER:
        for call, (status, message) in answers[name].items():
            assert status == 1, (name, call)
            assert f"{name}/manifest.json {REFUSAL}" in message, (name, call)
        assert contents(tmp_path / name) == contents(DATASETS / name)


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_it_reads_a_dataset_of_version_1_that_is_written_today(
    first_release, build, layout, tmp_path
):
    (tmp_path / "in").mkdir()
    rows = pd.DataFrame({"key": np.arange(200) % 20, "x": np.arange(200.0) * 37 % 101})
    job = daskshard.Job(
        sources.Parquet(tmp_path / "in"),
        filters=[filters.Where("key", none_of=[3])],
        split=daskshard.Split({"train": 0.7, "val": 0.3}, by="key"),
        steps=[steps.Standardize("x")],
        layout=daskshard.Layout(layout),
        row_id="id",
    )
    for start in (0, 100):
        rows[start : start + 100].to_parquet(tmp_path / "in" / f"{start}.parquet", index=False)
        out = build(job, tmp_path / "out", append=True)
    assert (manifest_of(out)["format_version"], len(manifest_of(out)["segments"])) == (1, 2)

    found = first_release(tmp_path, READ, out)
    assert found.pop("verified") == 190
    for split, batch in found.items():
        assert batch.pop("restored") == pytest.approx(rows.x[batch["id"]].tolist(), abs=0.01)
        ours = daskshard.load(out, split, batch_size=1000)[0]
        assert batch == {name: values.tolist() for name, values in ours.items()}
