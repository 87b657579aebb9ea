"""A commit trusts neither a listing nor an earlier run with the new files."""

import contextlib
import errno
import json
import os
import threading

import pytest
from fsspec.implementations.memory import MemoryFileSystem as Store

import daskshard
from daskshard import DaskshardError
from daskshard.engine import stages
from daskshard.engine.output.workspace import Workspace
from tests.cluster.builds import contents, job_of, write_input

FIRST, SECOND = (f"train-0000{number}-of-00002.tfrecord" for number in range(2))


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input"), files=1)


@pytest.fixture(scope="module")
def job(input):
    return job_of(input, 8, seed=1)


@pytest.fixture(scope="module")
def new(build, job):
    return contents(build(job))


@pytest.fixture
def out(build, input):
    """An old dataset whose shards have the new ones' names and sizes."""
    return build(job_of(input, 8))


def cut_commit(build, job, out, call, name):
    """Fail an overwriting build where its commit removes or replaces a file."""
    real = getattr(os, call)

    def failing(*paths):
        if paths[-1] == str(out / name):
            raise OSError(errno.EIO, "Input/output error")
        real(*paths)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, call, failing)
        with pytest.raises(DaskshardError, match="Input/output error"):
            build(job, out, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("lost", [FIRST, FIRST.replace("tfrecord", "tfindex")])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_file_that_is_lost_before_the_commit_is_written_again(
    lost, damage, build, job, out, new, monkeypatch
):
    old, commit = contents(out), stages.commit

    def losing(*arguments):
        damage(*out.glob(f".build/*/shards/{lost}"))
        return commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(stages, "commit", losing)
        with pytest.raises(DaskshardError, match=f"cut short since they were written: .*{lost}"):
            build(job, out, overwrite=True)
    assert old.items() <= contents(out).items()
    assert contents(build(job, out, overwrite=True)) == new


def test_a_listing_that_is_wrongly_empty_withdraws_nothing(build, job, out, new, monkeypatch):
    old, scandir = contents(out), os.scandir

    def empty(path):
        if str(path).endswith("/shards") and (out / ".build/commit.json").exists():
            return contextlib.nullcontext([])
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", empty)
        with pytest.raises(DaskshardError, match="Run the same command again"):
            build(job, out, overwrite=True)
    assert old.items() <= contents(out).items()
    assert contents(build(job, out, overwrite=True)) == new


@pytest.mark.slow
@pytest.mark.parametrize("cut", [("remove", "manifest.json"), ("replace", SECOND)])
@pytest.mark.parametrize("lost", [SECOND, "manifest.json"])
def test_a_cut_commit_that_has_lost_a_file_is_not_finished_with_the_old_one(
    cut, lost, build, job, out, new
):
    assert len((out / SECOND).read_bytes()) == len(new[SECOND])
    cut_commit(build, job, out, *cut)
    os.remove(*out.glob(f".build/*/shards/{lost}"))
    assert contents(build(job, out, overwrite=True)) == new


def test_the_work_is_tidied_once_the_manifest_is_in_place(build, job, out, new, monkeypatch):
    commit, seen = Workspace.commit, []

    def tidy():
        seen.append(((out / "manifest.json").read_bytes(), any(out.glob(".build/work-*"))))

    monkeypatch.setattr(Workspace, "commit", lambda *arguments, **_: commit(*arguments[:3], tidy))
    assert contents(build(job, out, overwrite=True)) == new
    assert seen == [(new["manifest.json"], True)]


def test_shards_move_into_a_store_side_by_side(build, input, job, new, monkeypatch):
    monkeypatch.setattr(Store, "store", {})
    build(job_of(input, 8), "memory://out")
    together, copy = threading.Barrier(4, timeout=60), Store.cp_file

    def meeting(store, source, target):
        if target.startswith("/out/train-"):
            together.wait()
        copy(store, source, target)

    monkeypatch.setattr(Store, "cp_file", meeting)
    build(job, "memory://out", overwrite=True)
    assert {name[len("/out/") :]: file.getvalue() for name, file in Store.store.items()} == new


def test_a_commit_that_the_first_release_began_is_finished(build, job, out, new):
    cut_commit(build, job, out, "replace", SECOND)
    record = out / ".build/commit.json"
    record.write_text(
        json.dumps({key: json.loads(record.read_text())[key] for key in ("old", "new")})
    )
    assert daskshard.build(job, out, quiet=True).up_to_date
    assert contents(out) == new
