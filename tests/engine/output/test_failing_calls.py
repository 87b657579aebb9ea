"""Whichever call of the filesystem fails, no dataset is lost and none is claimed falsely."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, sources
from daskshard.engine.output import lease
from tests import failing_calls
from tests.cluster.builds import contents

PLACES = {"": failing_calls.on_disk, "server://": failing_calls.at_a_url}


def files_of(folder):
    return {name: content for name, content in contents(folder).items() if content is not None}


def visible(files):
    return {name: content for name, content in files.items() if not name.startswith(".build")}


def job_of(input, records_per_shard, seed):
    layout = Layout(records_per_shard=records_per_shard, names="{split}/{index}.tfrecord")
    return Job(sources.Parquet(input), shuffle=True, seed=seed, batches=Batches(2), layout=layout)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", PLACES, ids=["disk", "url"])
def test_any_call_of_an_overwriting_build_may_fail(scheme, build, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)  # so that each run makes the same calls
    input, out, spare = tmp_path / "site/in", tmp_path / "site/out", tmp_path / "old"
    input.mkdir(parents=True)
    pq.write_table(pa.table({"row": range(8)}), input / "a.parquet")
    url, job = f"{scheme}{out}", job_of(f"{scheme}{input}", 4, seed=1)

    def restore_old():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(spare, out)

    with PLACES[scheme](out.parent) as faults:
        # The new dataset replaces one of these shards, and has no use for the other.
        old = files_of(build(job_of(input, 2, seed=0), spare))
        new = files_of(build(job, tmp_path / "new"))
        restore_old()
        with faults.at() as calls:
            build(job, url, overwrite=True)
        assert files_of(out) == new

        outcomes, continued = set(), set()
        for call in calls:
            restore_old()
            error = None
            with faults.at(call):
                try:
                    build(job, url, overwrite=True)
                except DaskshardError as raised:
                    error = str(raised)
            left = files_of(out)
            outcome = {None: "none", old["manifest.json"]: "old", new["manifest.json"]: "new"}[
                left.get("manifest.json")
            ]
            outcomes.add(outcome)
            if error is None:
                assert outcome == "new", call
            else:
                assert str(out.parent) in error, call
                assert "Input/output error" in error or "Stale file handle" in error, call
            if outcome == "none":
                with pytest.raises(DaskshardError, match="holds an unfinished build"):
                    daskshard.load(url)
            else:
                assert visible(left) == {"old": old, "new": new}[outcome], call

            # Many calls leave the same files behind, and one next run speaks for them all.
            state = (outcome, *sorted(map(failing_calls.without_random_parts, left)))
            if state not in continued:
                continued.add(state)
                build(job, url, overwrite=True)
                assert files_of(out) == new, call
    assert outcomes == {"old", "none", "new"}
