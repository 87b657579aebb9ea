"""An append that is cut anywhere leaves a whole dataset, and the same command finishes it."""

import itertools
import os
import shutil
import signal

import pytest
from fsspec.implementations.memory import MemoryFileSystem as Store

import daskshard
from daskshard import DaskshardError
from tests.cluster.builds import Build, contents, job_of, write_input
from tests.engine.output.faults import cuts_in_a_store, cuts_on_a_disk, full_disk, stored


@pytest.fixture
def grown(build, tmp_path):
    """Give an input with new files, its old dataset, and what an undisturbed append makes of it."""
    later = write_input(tmp_path / "later")
    (input := tmp_path / "in").mkdir()
    for name in ("part-0.parquet", "part-2.parquet"):
        (later / name).rename(input / name)
    out = build(job_of(input), tmp_path / "out")
    for file in later.iterdir():
        file.rename(input / file.name)
    new = build(job_of(input), shutil.copytree(out, tmp_path / "new"), append=True)
    return input, out, contents(new)


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment",
    [
        r"open .*/part-3\.parquet$",
        r"rename .*/staged/1$",
        r"rename .*/shards/train-00006.*tfrecord$",
        r"rename .*/commit\.json$",
        r"rename .*/out/train-00006.*tfrecord$",
        r"rename .*/out/manifest\.json$",
    ],
)
def test_an_append_that_is_killed_at_any_stage_is_finished_by_the_same_command(
    moment, grown, tmp_path
):
    input, out, new = grown
    old, flags = contents(out), ("--append", "--workers", 1, "--dashboard-address", "127.0.0.1:0")
    with Build(tmp_path / "first", input, out, *flags, at=moment) as killed:
        killed.held()
        killed.signal_all(signal.SIGKILL)
    assert old.items() <= contents(out).items()
    assert daskshard.verify(out).rows == 200
    with Build(tmp_path / "second", input, out, *flags) as again:
        assert again.end() == 0, again.said
    assert contents(out) == new


def test_a_reader_finds_a_whole_dataset_at_every_file_operation(build, grown):
    """The folder is copied before each operation, which is what a SIGKILL there would leave."""
    input, out, new = grown
    with cuts_on_a_disk(out) as cuts:
        build(job_of(input), out, append=True)
    seen = [daskshard.verify(cut).rows for cut in cuts]
    assert [rows for rows, _ in itertools.groupby(seen)] == [200, 400]
    for cut in cuts:
        shutil.rmtree(cut / ".build/leases")  # of this process, which a SIGKILL would have ended
        assert contents(build(job_of(input), cut, append=True)) == new


@pytest.mark.slow
def test_an_append_to_an_object_store_may_be_cut_too(build, grown, monkeypatch):
    (input, out, new), url = grown, "memory://cut"
    monkeypatch.setattr(Store, "store", {})
    Store().pipe({f"/cut/{name}": content for name, content in contents(out).items()})

    with cuts_in_a_store(url) as cuts:
        build(job_of(input), url, append=True)
    assert cuts
    for cut in cuts:
        Store.store.clear()
        Store().pipe(cut)
        assert daskshard.verify(url).rows in (200, 400)
        build(job_of(input), url, append=True)
        assert stored() == {f"/cut/{name}": content for name, content in new.items()}


def test_a_new_shard_that_is_lost_in_the_commit_is_made_again(build, grown, monkeypatch):
    (input, out, new), replace = grown, os.replace

    def losing(source, target):
        replace(source, target)
        if str(target).startswith(f"{out}/train-00005"):
            os.remove(target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", losing)
        with pytest.raises(DaskshardError, match="Run the same command again"):
            build(job_of(input), out, append=True)
    assert daskshard.verify(out).rows == 200
    assert contents(build(job_of(input), out, append=True)) == new


@pytest.mark.slow
def test_the_work_of_an_append_and_of_a_rebuild_are_never_mixed(build, grown):
    input, out, new = grown
    with full_disk("shards/train-", spared=3), pytest.raises(DaskshardError):
        build(job_of(input), out, append=True)
    with full_disk("shards/train-", spared=3), pytest.raises(DaskshardError):
        build(job_of(input), out, overwrite=True)
    with pytest.raises(DaskshardError, match="unfinished build that is to replace"):
        build(job_of(input), out, append=True)
    assert contents(build(job_of(input), out, overwrite=True)) == contents(build(job_of(input)))
    assert contents(out) != new
