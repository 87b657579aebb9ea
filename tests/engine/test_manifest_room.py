"""A build never commits a manifest that is too large to load. The limit is lowered here."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, DaskshardError, DaskshardWarning, Job, Layout, sources, steps
from daskshard.engine import stages
from daskshard.filters import Where
from tests.cluster.builds import contents
from tests.support import invoke_cli, manifest_of

LIMIT = 20_000


@pytest.fixture
def limited(monkeypatch):
    for module in ("format.manifest", "loading.dataset", "engine.output.handover"):
        monkeypatch.setattr(f"daskshard.{module}.SIZE_LIMIT", LIMIT)


def source_of(folder, columns, files=1):
    folder.mkdir()
    for number in range(files):
        pq.write_table(pa.table(columns), folder / f"{number}.parquet")
    return sources.Parquet(folder)


def many_shards(folder, **options):
    layout = Layout(records_per_shard=1)
    return Job(source_of(folder, {"x": range(200)}), batches=Batches(1), layout=layout, **options)


def many_channels(folder):
    source = source_of(folder, {"x": np.random.default_rng(0).random((4, 600)).tolist()})
    return Job(source, steps=[steps.Standardize("x", per_channel=True)])


# Each is a job, the first stage that must not start, and the cause that the error names.
TOO_LARGE = {
    "shards": (many_shards, "summarize", "200 shards"),
    "filtered": (
        lambda at: many_shards(at, filters=[Where("x", below=190)]),
        "write",
        "190 shards",
    ),
    "inputs": (lambda at: Job(source_of(at, {"x": [1]}, 250)), "summarize", "250 input files"),
    "fields": (
        lambda at: Job(source_of(at, {f"x{n}": [1] for n in range(500)})),
        "summarize",
        "500 fields",
    ),
    "channels": (many_channels, "write", "the steps' values"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_cannot_fit_is_refused_as_soon_as_that_is_known(
    name, limited, build, tmp_path, monkeypatch
):
    make, stage, cause = TOO_LARGE[name]
    out = build(Job(source_of(tmp_path / "old", {"x": [1]})))
    old = contents(out)
    monkeypatch.setattr(stages, stage, lambda *_: pytest.fail(f"{stage} was started"))
    with pytest.raises(DaskshardError, match=f"manifest of {out} would take .* mostly for {cause}"):
        build(make(tmp_path / "new"), out, overwrite=True)
    assert old.items() <= contents(out).items()


@pytest.mark.slow
def test_many_columns_and_splits_fit_without_some_distributions(limited, build, tmp_path):
    columns = {f"x{n}": np.random.default_rng(n).random(40) for n in range(30)}
    columns["x29"][:3] = np.inf
    split = daskshard.Split({"train": 0.5, "val": 0.25, "test": 0.25})
    with pytest.warns(DaskshardWarning, match=r"distributions of only \d of 30 fields"):
        out = build(Job(source_of(tmp_path / "in", columns), split=split))
    assert LIMIT * 0.7 < (out / "manifest.json").stat().st_size <= LIMIT
    assert daskshard.verify(out).rows == 40
    assert len(daskshard.load(out, "val")[0]) == 30
    splits = manifest_of(out)["splits"].values()
    assert sum(split["after"]["x29"]["missing"] for split in splits) == 3
    assert invoke_cli("report", out, "-o", tmp_path / "page.html").exit_code == 0
    assert invoke_cli("inspect", out).exit_code == 0


def test_a_manifest_that_no_reader_would_take_is_never_committed(build, tmp_path, monkeypatch):
    job = Job(source_of(tmp_path / "in", {"x": range(8)}))
    out = build(job)
    old, write = contents(out), stages.write

    def miscounting(*arguments):
        receipts = write(*arguments)
        (shard,) = receipts.shards
        return dataclasses.replace(receipts, shards=[dataclasses.replace(shard, records=2)])

    monkeypatch.setattr(stages, "write", miscounting)
    with pytest.raises(DaskshardError, match=r"Nothing was committed.*don't add up"):
        build(job, out, overwrite=True)
    assert old.items() <= contents(out).items()


def test_a_dataset_whose_manifest_is_too_large_can_be_overwritten(limited, build, tmp_path):
    job = Job(source_of(tmp_path / "in", {"x": range(8)}))
    out = build(job)
    whole = contents(out)
    (out / "manifest.json").write_bytes(whole["manifest.json"] + b" " * LIMIT)
    with pytest.raises(DaskshardError, match="larger than the limit"):
        daskshard.load(out)
    assert contents(build(job, out, overwrite=True)) == whole
