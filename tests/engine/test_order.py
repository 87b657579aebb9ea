"""Splits, the shuffle and the statistics, on rows whose values tell their input place."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, Split
from daskshard.core.permutation import permute
from daskshard.engine import stages
from daskshard.filters import Where
from daskshard.sources import Parquet, PathField
from daskshard.steps import Function, Standardize
from tests.support import manifest_of, shard_bytes, shard_paths, tensorflow_batches

ROWS = 3000
HALVES = Split({"train": 0.8, "val": 0.2})


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for number, rows in enumerate(np.split(np.arange(ROWS), [1, 1200, 1207])):
        table = {"row": rows, "value": rows**1.5, "tenth": rows % 10, "text": rows.astype(str)}
        pq.write_table(pa.table(table), folder / f"part{number}.parquet", row_group_size=400)
    layout = Layout(records_per_shard=3)
    return Job(Parquet(folder), batches=Batches(100), layout=layout, piece_bytes=40_000)


def rows_of(out, split="train"):
    batches = tensorflow_batches(out, {"row": "int64", "text": "string"}, split)
    rows, texts = (np.concatenate([b[name] for b in batches]) for name in ("row", "text"))
    assert list(map(int, texts)) == rows.tolist()
    return rows


def test_rows_keep_their_order(build, job):
    assert rows_of(build(job)).tolist() == [*range(ROWS)]


def test_a_filter_leaves_full_batches_and_counts_what_it_drops(build, job):
    out = build(replace(job, filters=[Where("row", at_least=1207), Where("tenth", above=0)]))
    assert rows_of(out).tolist() == [row for row in range(1207, ROWS) if row % 10]
    assert [len(b["row"]) for b in tensorflow_batches(out, {"row": "int64"})] == [100] * 16 + [14]
    assert manifest_of(out)["dropped"] == {"not row >= 1207": 1207, "not tenth > 0": 179}


def test_a_shuffle_mixes_all_rows_into_every_shard(build, job):
    rows = rows_of(build(replace(job, shuffle=True)))
    assert sorted(rows) == [*range(ROWS)]
    counts = np.bincount(np.arange(ROWS) // 300 * 10 + rows // 300)
    assert stats.chisquare(counts).pvalue > 1e-3
    assert abs(np.corrcoef(rows[1:], rows[:-1])[0, 1]) < 0.06


@pytest.mark.slow
def test_bytes_depend_on_the_seed_and_not_on_the_pieces(build, job):
    job = replace(job, shuffle=True, split=HALVES, filters=[Where("tenth", above=0)])
    first = shard_bytes(build(job))
    assert shard_bytes(build(replace(job, piece_bytes=10**9))) == first
    assert shard_bytes(build(replace(job, piece_bytes=3000))) == first
    assert shard_bytes(build(replace(job, seed=1))) != first


@pytest.mark.slow
def test_a_shuffle_that_regroups_gives_the_same_bytes(build, job, monkeypatch):
    job = replace(job, shuffle=True, split=HALVES, filters=[Where("row", above=900)])
    direct = shard_bytes(build(job))
    monkeypatch.setattr("daskshard.planning.regrouping.MOST_READS", 1)
    job = replace(job, piece_bytes=20_000)
    assert "regrouped" in str(daskshard.plan(job))
    assert shard_bytes(build(job)) == direct


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("most_rereading", "travels"), [(0, True), (100, False)])
def test_shards_have_the_same_rows_whether_or_not_they_gather_their_own(
    build, client, job, monkeypatch, shuffle, most_rereading, travels
):
    from distributed import get_task_stream

    monkeypatch.setattr("daskshard.planning.staged_routes._MOST_REREADING", most_rereading)
    monkeypatch.setattr("daskshard.planning.routing._least_read", lambda fields: 1000)
    with get_task_stream(client) as stream:
        out = build(replace(job, shuffle=shuffle, split=HALVES, piece_bytes=10_000))
    assert any("repartition" in str(task["key"]) for task in stream.data) == travels
    train, val = rows_of(out), rows_of(out, "val")
    assert (len(val), sorted([*train, *val])) == (600, [*range(ROWS)])
    for rows in train, val:
        keys = permute(rows, ROWS, "shuffle", job.seed) if shuffle else rows
        assert (np.diff(keys) > 0).all()


@pytest.mark.slow
def test_splits_are_exact_and_are_drawn_before_filters(build, job):
    whole = build(replace(job, split=HALVES))
    train, val = rows_of(whole), rows_of(whole, "val")
    assert (len(val), sorted([*train, *val])) == (600, [*range(ROWS)])
    assert (np.diff(val) > 0).all()
    assert stats.chisquare(np.bincount(val // 300)).pvalue > 1e-3
    filtered = build(replace(job, split=HALVES, shuffle=True, filters=[Where("tenth", above=4)]))
    assert sorted(rows_of(filtered, "val")) == val[val % 10 > 4].tolist()


def test_statistics_come_from_the_training_rows_alone(build, job):
    split = Split({"test": 0.3, "train": 0.7}, contiguous=True)
    out = build(replace(job, split=split, steps=[Standardize("value")]))
    values = np.arange(ROWS) ** 1.5
    expected = (values - values[900:].mean()) / values[900:].std()
    found = [
        b["value"] for s in split.names for b in tensorflow_batches(out, {"value": "float32"}, s)
    ]
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-6)


def test_a_step_can_be_fitted_on_what_another_fitted_step_gives(build, job):
    out = build(replace(job, steps=[Standardize("value"), Standardize("value")]))
    first, second = manifest_of(out)["statistics"]
    assert first["mean"] == pytest.approx((np.arange(ROWS) ** 1.5).mean())
    assert (second["mean"], second["std"]) == pytest.approx((0, 1), abs=1e-6)


def test_rows_in_no_list_are_counted_as_left_out(build, job, tmp_path):
    (tmp_path / "a.csv").write_text("2999\n5\n1203\n")
    (tmp_path / "b.csv").write_text("7\n")
    out = build(replace(job, split=Split(rows={"a": tmp_path / "a.csv", "b": tmp_path / "b.csv"})))
    assert (rows_of(out, "a").tolist(), rows_of(out, "b").tolist()) == ([5, 1203, 2999], [7])
    assert manifest_of(out)["dropped"] == {"in no split": ROWS - 4}


def test_a_split_within_groups_gives_each_split_a_row_of_each(build, job):
    source = replace(job.source, path_fields={"part": PathField(r"part(\d)")})
    split = Split({"val": 0.01, "train": 0.99}, within="part", files={"test": "*3.parquet"})
    out = build(replace(job, source=source, split=split))
    assert np.histogram(rows_of(out, "val"), [0, 1, 1200, 1207])[0].tolist() == [0, 12, 1]
    assert rows_of(out, "test").tolist() == [*range(1207, ROWS)]


def test_an_empty_split_is_an_error(build, job):
    with pytest.raises(DaskshardError, match="Split 'val' gets none of the 3,000 rows"):
        build(replace(job, split=Split({"train": 0.9999, "val": 0.0001})))
    halves = Split({"train": 0.5, "val": 0.5}, contiguous=True)
    with pytest.raises(
        DaskshardError, match=r"left in split 'val' \(2,991 failed the cut row < 9\)"
    ):
        build(replace(job, split=halves, filters=[Where("row", below=9)]))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
def test_ragged_rows_make_shards_of_about_one_size(build, tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr("daskshard.planning.shards.SHARD_BYTES", 10**6)
    lists = [np.zeros(length, "f4") for length in range(2000)]
    pq.write_table(pa.table({"trace": lists}), tmp_path / "a.parquet")
    out = build(Job(Parquet(tmp_path), layout=Layout("rows"), shuffle=shuffle))
    sizes = [path.stat().st_size for path in shard_paths(out)]
    assert len(sizes) >= 8
    assert max(sizes) < 1.1 * min(sizes)


@pytest.mark.slow
def test_staged_rows_that_a_power_cut_emptied_are_made_again(build, job, tmp_path, monkeypatch):
    job, claim_names = replace(job, shuffle=True), stages.claim_names

    def after_a_power_cut(*arguments):
        for path in tmp_path.glob(".build/*/staged/2"):
            path.write_bytes(b"")
        return claim_names(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(stages, "claim_names", after_a_power_cut)
        with pytest.raises(DaskshardError, match=r"were damaged\. Run the same command again"):
            build(job, tmp_path)
    assert shard_bytes(build(job, tmp_path)) == shard_bytes(build(job))


@pytest.mark.slow
def test_tasks_say_on_the_dashboard_what_they_do(build, client, job):
    from dask.utils import key_split
    from distributed import get_task_stream

    with get_task_stream(client) as stream:
        build(replace(job, shuffle=True, steps=[Standardize("value")]))
    names = " ".join({key_split(task["key"]) for task in stream.data})
    for name in (
        "survey-files",
        "read-summarize",
        "merge-summaries",
        "gather-shuffled",
        "write",
    ):
        assert name in names


def test_steps_that_nothing_measures_run_only_as_rows_are_written(build, tmp_path):
    log = tmp_path / "seen"

    def watch(batch):
        with log.open("a") as file:
            file.writelines(f"{row}\n" for row in batch["row"] if row >= 50)
        return batch

    pq.write_table(pa.table({"row": np.arange(100)}), tmp_path / "a.parquet")
    source = Parquet(tmp_path / "a.parquet")
    build(Job(source, filters=[Where("row", at_least=60)], steps=[Function(watch)]))
    assert log.read_text().split() == [*map(str, range(60, 100))]
