"""The dry run's figures for the disk are those of the files that a build writes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, Job, Layout, Split, steps
from daskshard.engine import stages
from daskshard.sources import Parquet
from tests.support import shard_paths

ROWS = 6000
THREE = Split({"train": 0.8, "val": 0.1, "test": 0.1})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sizes"), np.random.default_rng(0)
    for number, row in enumerate(np.arange(ROWS, dtype="i4").reshape(3, -1)):
        table = {
            "id": row,
            "flag": row % 2 == 0,
            "x": rng.random(len(row)),
            "name": [f"n{k}" for k in row],
            "doc": [["a", "z", "m" * 900][k % 3] for k in row],
            "trace": [np.arange(k % 60, dtype="u1") for k in row],
            "v": pa.FixedSizeListArray.from_arrays(rng.random(len(row) * 40, "f4"), 40),
        }
        pq.write_table(pa.table(table), folder / f"{number}.parquet")
    return folder


def renamed(batch):
    return {name.upper(): column for name, column in batch.items()}


CASES = {
    "trimmed": (["v"], {"steps": [steps.Trim("v")], "shuffle": True}),
    "renamed": (["name", "doc", "trace"], {"steps": [renamed], "shuffle": True}),
    "narrow_records": (["id", "flag"], {"layout": Layout("rows"), "shuffle": True}),
    "read_once": (["id", "x"], {"steps": [steps.Cast("x", "float32")]}),
    "tiny_batches": (["id", "flag"], {"batches": Batches(2), "split": THREE}),
    "short_texts": (["x", "name"], {"steps": [steps.Standardize("x")], "split": THREE}),
    "repeated_texts": (["doc"], {"shuffle": True}),
    "long_texts_dropped": (["doc", "name"], {"steps": [steps.Drop("doc")], "split": THREE}),
    "widened_lists": (["trace"], {"steps": [steps.Standardize("trace")], "shuffle": True}),
    "sketches_read_twice": (["v"], {"steps": [steps.ScaleRobust("v", per_channel=True)]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_output_and_staging_are_within_twice_the_dry_run(
    build, folder, tmp_path, monkeypatch, case
):
    fields, options = CASES[case]
    job, commit, waiting = Job(Parquet(folder, fields), **options), stages.commit, []

    def before_the_commit(*arguments):
        files = {*tmp_path.glob(".build/*/staged/**/*"), *tmp_path.glob(".build/*/**/*.checkpoint")}
        waiting.append(sum(path.stat().st_size for path in files))
        return commit(*arguments)

    monkeypatch.setattr(stages, "commit", before_the_commit)
    plan, out = daskshard.plan(job), build(job, tmp_path)
    assert 0.5 < sum(path.stat().st_size for path in out.glob("*.tf*")) / plan.output_bytes < 2
    assert 0.5 < waiting[0] / plan.staging_bytes < 2


@pytest.mark.slow
@pytest.mark.parametrize("case", ["narrow_records", "tiny_batches", "widened_lists"])
def test_shards_have_their_size_on_disk(build, folder, monkeypatch, case):
    monkeypatch.setattr("daskshard.planning.shards.SHARD_BYTES", 80_000)
    fields, options = CASES[case]
    out = build(Job(Parquet(folder, fields), **options))
    sizes = [path.stat().st_size for path in shard_paths(out)]
    assert 45_000 < np.mean(sizes) <= max(sizes) < 120_000


def test_a_little_framing_moves_no_shards_border(folder, monkeypatch):
    monkeypatch.setattr("daskshard.planning.shards.SHARD_BYTES", ROWS * 160 // 4)
    job = Job(Parquet(folder, ["v"]), batches=Batches(100))
    assert daskshard.plan(job).shards == {"train": 4}
    assert daskshard.plan(replace(job, batches=Batches(1))).shards["train"] > 4
