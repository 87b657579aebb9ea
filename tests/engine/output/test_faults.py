import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import daskshard
from daskshard import DaskshardError
from daskshard.core.storage.files import Folder
from daskshard.engine import stages
from daskshard.engine.output import lease
from daskshard.format.manifest import Manifest
from tests.cluster.builds import contents, job_of, write_input
from tests.engine.output.faults import cuts_in_a_store, cuts_on_a_disk, full_disk, stored
from tests.support import environment, program, shard_bytes


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input"))


@pytest.fixture(scope="module")
def undisturbed(build, input):
    return contents(build(job_of(input)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ["leases/", "state.json", "staged/2", "train-00004", "manifest.json", "commit.json"]
)
def test_a_full_disk_costs_neither_dataset(start, build, input, undisturbed, tmp_path):
    old = contents(build(job_of(input, shards=2), tmp_path))
    with full_disk(start), pytest.raises(DaskshardError, match=r"No space left.*Free some space"):
        build(job_of(input), tmp_path, overwrite=True)
    assert old.items() <= contents(tmp_path).items()
    assert contents(build(job_of(input), tmp_path, overwrite=True)) == undisturbed


@pytest.mark.slow
def test_a_folder_that_cannot_be_written_is_a_short_error(input, tmp_path):
    tmp_path.chmod(0o555)
    plain = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*plain, sys.executable, "-m", "daskshard", "build", input, "-o", tmp_path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("Permission denied. Check its permissions.\n")
    assert done.stderr.count("\n") == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_work_from_another_input_is_never_mixed_in(build, tmp_path):
    input, out = write_input(tmp_path / "in"), tmp_path / "out"
    with full_disk("train-00004"), pytest.raises(DaskshardError):
        build(job_of(input), out)
    write_input(input, files=1, seed=1)
    elsewhere = write_input(tmp_path / "elsewhere")
    with pytest.raises(DaskshardError, match=r"unfinished.*new input .*elsewhere.*--overwrite"):
        build(job_of(elsewhere), out)
    assert contents(build(job_of(input), out)) == contents(build(job_of(input)))


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["staged/0", "train-00004"])
@pytest.mark.parametrize("files", [4, 5])
def test_an_input_that_changes_during_a_build_fails_it(moment, files, build, tmp_path, monkeypatch):
    input, out = write_input(tmp_path / "in"), tmp_path / "out"
    other = write_input(tmp_path / "other", files, seed=1) / f"part-{files - 1}.parquet"
    replace = os.replace

    def meddling(source, target):
        if moment in str(target) and other.exists():
            replace(other, input / other.name)
        replace(source, target)

    monkeypatch.setattr(os, "replace", meddling)
    with pytest.raises(DaskshardError, match=f"{other.name}.* changed during the build"):
        build(job_of(input), out)
    assert not (out / "manifest.json").exists()
    assert contents(build(job_of(input), out)) == contents(build(job_of(input)))


def test_a_shard_may_be_written_twice_at_once(build, input, undisturbed, monkeypatch):
    """As when a worker that Dask has given up for lost is still running."""
    from daskshard.engine import shard_writer, write

    write_files, replace, meetings = shard_writer.ShardWriter._write_files, os.replace, {}

    def together(source, target):
        if "/shards/train-" in str(target):
            meetings.setdefault(target, threading.Barrier(2)).wait(60)
        replace(source, target)

    def twice(*arguments):
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(lambda _: write_files(*arguments), range(2))
        assert first == second
        return second

    monkeypatch.setattr(os, "replace", together)
    monkeypatch.setattr(shard_writer.ShardWriter, "_write_files", twice)
    monkeypatch.setattr(write, "_making_way", contextlib.nullcontext)
    assert contents(build(job_of(input))) == undisturbed
    assert len(meetings) == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    "damaged", ["*/staged/1", "*/summary-0.checkpoint", "*/shards/train-*.tfrecord"]
)
def test_work_that_a_power_cut_damaged_is_done_again(damaged, build, input, undisturbed, tmp_path):
    # Shards are written in any order, so the disk fills after some of them, whichever they are.
    with full_disk("shards/train-", spared=8), pytest.raises(DaskshardError):
        build(job_of(input), tmp_path)
    files = list(tmp_path.glob(f".build/{damaged}"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:40])
    if "staged" in damaged:
        with pytest.raises(DaskshardError, match="Run the same command again"):
            build(job_of(input), tmp_path)
    assert contents(build(job_of(input), tmp_path)) == undisturbed


def test_work_in_another_form_is_dropped(build, input, undisturbed, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("daskshard.engine.output.workspace._WORK_VERSION", daskshard.__version__)
        with full_disk("shards/train-"), pytest.raises(DaskshardError):
            build(job_of(input), tmp_path)
    (staged,) = tmp_path.glob(".build/*/staged/1")
    staged.write_bytes(b"rows in a form that this code can't read")
    assert contents(build(job_of(input), tmp_path)) == undisturbed


@pytest.mark.slow
@pytest.mark.parametrize("at_a_url", [False, True])
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("most_reads", [1, 2**20])
def test_a_lost_staged_file_is_made_again(
    at_a_url, overwrite, most_reads, build, input, tmp_path, monkeypatch
):
    monkeypatch.setattr("daskshard.planning.regrouping.MOST_READS", most_reads)
    out = Folder(f"memory://{tmp_path.name}" if at_a_url else str(tmp_path))
    job = dataclasses.replace(job_of(input, shards=2), shuffle=True, piece_bytes=200)

    def lose_a_file(*arguments, claim_names=stages.claim_names):
        claim_names(*arguments)
        out.remove(min(name for name in out.files() if re.search(r"/staged/[\d-]+$", name)))

    with monkeypatch.context() as patch:
        patch.setattr(stages, "claim_names", lose_a_file)
        with pytest.raises(DaskshardError, match=r"were damaged\. Run the same command again"):
            build(job, out.url)
    build(job, out.url, overwrite=overwrite)
    shards = shard_bytes(build(job))
    assert {name: out.read(name) for name in shards} == shards


def visible(files):
    return {name: content for name, content in files.items() if not name.startswith(".build")}


@pytest.mark.slow
def test_a_commit_may_be_cut_at_any_file_operation(build, input, tmp_path, monkeypatch):
    """The folder is copied before each operation, which is what a SIGKILL there would leave."""
    out = tmp_path / "out"
    layout = daskshard.Layout(records_per_shard=2, names="{index}.tfrecord")
    old = contents(build(job_of(input, shards=4, layout=layout), out))
    job = job_of(input, shards=2, layout=layout, seed=1)
    with cuts_on_a_disk(out) as cuts:
        new = contents(build(job, out, overwrite=True))

    seen = []
    for cut in cuts:
        files = visible(contents(cut))
        seen.append("none" if "manifest.json" not in files else "old" if files == old else "new")
        assert seen[-1] != "new" or files == new
        shutil.rmtree(cut / ".build/leases")  # of this process, which a SIGKILL would have ended
        assert contents(build(job, cut, overwrite=True)) == new
    assert [state for state, _ in itertools.groupby(seen)] == ["old", "none", "new"]


@pytest.mark.slow
@pytest.mark.parametrize("overwriting", [False, True])
def test_a_commit_to_an_object_store_may_be_cut_too(overwriting, build, input, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem as Store

    url, job = "memory://cut", job_of(input, shards=2, seed=1)
    monkeypatch.setattr(Store, "store", {})
    if overwriting:
        build(job_of(input, shards=4), url)

    with cuts_in_a_store(url) as cuts:
        build(job, url, overwrite=True)
    new = stored()
    assert len(new) == len(Manifest.find(Folder(url)).files()) + 1
    assert cuts
    for cut in cuts:
        Store.store.clear()
        Store().pipe(cut)
        build(job, url)
        assert stored() == new


def test_of_builds_that_start_at_once_one_gets_the_folder(tmp_path):
    folder, start, tried = Folder(str(tmp_path)), threading.Barrier(4), threading.Barrier(4)

    def attempt(_):
        start.wait()
        try:
            with lease.Lease(folder / "leases", folder).held():
                tried.wait()
                return "held"
        except DaskshardError as error:
            tried.wait()
            return str(error)[:24]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(attempt, range(4))) == ["Another build is writing"] * 3 + ["held"]


def test_a_lease_from_another_machine_holds_while_it_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    folder = Folder(str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_machine", lambda: "node7")
        theirs = lease.Lease(folder / "leases", folder)
    with theirs.held(), pytest.raises(DaskshardError, match="on node7"):
        lease.Lease(folder / "leases", folder).held().__enter__()

    (tmp_path / "leases").mkdir()
    stale = {"machine": "node7", "pid": 1, "started": 0, "renewed": time.time() - 60}
    (tmp_path / "leases/old.json").write_text(json.dumps(stale))
    (tmp_path / "leases/old.json.0.partial").touch()
    with lease.Lease(folder / "leases", folder).held():
        pass
    assert not any(tmp_path.iterdir())


def test_a_lease_that_cannot_be_read_is_not_void(tmp_path, monkeypatch):
    def unreadable(*_):
        raise DaskshardError("Input/output error.")

    folder = Folder(str(tmp_path))
    with lease.Lease(folder / "leases", folder).held() as first:
        monkeypatch.setattr(Folder, "read", unreadable)
        with pytest.raises(DaskshardError, match="Input/output error"):
            lease.Lease(folder / "leases", folder).held().__enter__()
        first.check()


def test_a_build_that_lost_its_lease_commits_nothing(build, input, tmp_path, monkeypatch):
    replace = os.replace

    def taken_over(source, target):
        if "train-00004" in str(target):
            shutil.rmtree(tmp_path / ".build/leases", ignore_errors=True)
        replace(source, target)

    monkeypatch.setattr(os, "replace", taken_over)
    with pytest.raises(DaskshardError, match="Another build has taken over"):
        build(job_of(input), tmp_path)
    assert os.listdir(tmp_path) == [".build"]
