"""An export loses nothing, and leaves nothing that looks whole and isn't."""

import errno
import fcntl
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import daskshard
from daskshard.core.cuts import fill
from daskshard.display.progress import Progress
from daskshard.loading.export import run
from tests.datasets import numbered, write_splits
from tests.loading.export.support import contents, export
from tests.support import environment, run_cli, shard_paths

VAL = ("--split", "val", "--overwrite")


@pytest.fixture
def dataset(tmp_path):
    """Two splits of equal length, whose files would look aligned."""
    return write_splits(tmp_path / "in", numbered(40), {"train": fill(20, 4), "val": fill(20, 4)})


@pytest.fixture
def out(dataset, tmp_path):
    """An export of `train`, beside a file of the user's."""
    export(dataset, tmp_path / "out", "--split", "train")
    (tmp_path / "out/notes.txt").write_text("mine")
    return tmp_path / "out"


@pytest.fixture
def new(dataset, tmp_path):
    """What `out` holds once `val` has replaced `train`."""
    export(dataset, tmp_path / "new", *VAL)
    return contents(tmp_path / "new") | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "has the splits train, val. Name one, as in --split train"),
        (("--split", "vall"), "Did you mean 'val'?"),
        ((*VAL, "--fields", "rows"), "Did you mean 'row'?"),
        ((*VAL, "--fields", ","), "The list of fields is empty"),
        (("--split", "val", "--fields", "x"), "already holds x.npy. Export to another folder"),
    ],
)
def test_a_wrong_call_changes_nothing(dataset, out, words, message):
    old = contents(out)
    assert message in export(dataset, out, *words, status=2)
    assert contents(out) == old


def test_only_a_local_folder_and_plain_files_are_written(dataset, out):
    assert "is not a folder" in export(dataset, out / "notes.txt", *VAL, status=2)
    assert "is a URL" in export(dataset, "memory://out", *VAL, status=2)
    (out / "x.dat").mkdir()
    assert "is not a plain file" in export(dataset, out, *VAL, "--format", "dat", status=2)


def test_overwrite_replaces_a_link_and_not_what_it_leads_to(dataset, out, new):
    (out / "x.npy").unlink()
    (out / "x.npy").symlink_to(out / "notes.txt")
    assert "Warning" not in export(dataset, out, *VAL)
    assert contents(out) == new


def test_files_that_are_left_from_another_export_get_a_warning(dataset, out):
    said = export(dataset, out, *VAL, "--fields", "steps")
    assert "also holds row.npy, x.npy, which this export didn't write" in said


def test_the_datasets_own_folder_takes_an_export_and_its_input_never_gives_way(build, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6.0))
    job = daskshard.recipes.auto(tmp_path / "x.npy", standardize=["x"])
    dataset = build(job)
    old = contents(dataset)
    export(dataset, dataset)
    both = contents(dataset)
    assert both == old | {"x.npy": both["x.npy"]}
    assert daskshard.verify(dataset).rows == 6
    build(daskshard.recipes.auto(tmp_path / "x.npy", batch_size=2), dataset, overwrite=True)
    assert contents(dataset)["x.npy"] == both["x.npy"]

    (tmp_path / "link").symlink_to(tmp_path)
    assert "was built from" in export(dataset, tmp_path / "link", "--overwrite", status=2)
    assert np.load(tmp_path / "x.npy").tolist() == list(range(6))


@pytest.mark.parametrize("fields", ["x", "steps"])
def test_a_damaged_shard_is_named_and_changes_nothing(dataset, out, tmp_path, fields):
    old, shard = contents(out), shard_paths(dataset, "val")[-1]
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    for folder in (out, tmp_path / "fresh"):
        assert shard.name in export(dataset, folder, *VAL, "--fields", fields, status=1)
    assert contents(out) == old
    assert not (tmp_path / "fresh").exists()


def test_an_export_that_cannot_fit_names_its_largest_field(dataset, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: (10**6, 10**6 - 100, 100))
    said = export(dataset, out, *VAL, "--fields", "steps", status=1)
    assert "100 bytes free, and the export needs at least 200 bytes" in said
    assert "'steps', int16 (20, 3), padded to its longest row" in said


def test_a_write_that_the_system_refuses_changes_nothing(dataset, out):
    old = contents(out)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)); "
    code = f"{limit}from daskshard.cli import main; main()"
    command = [sys.executable, "-B", "-c", code, "export", dataset, "-o", out, *VAL]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"Can't write {out}/x.npy" in done.stderr
    assert contents(out) == old


@pytest.mark.parametrize("call", ["replace", "fsync"])
@pytest.mark.parametrize("interrupt", [False, True])
def test_a_failure_at_any_point_puts_the_old_files_back(
    dataset, out, new, monkeypatch, call, interrupt
):
    old, real = contents(out), getattr(os, call)
    points = {"replace": 8, "fsync": 6}[call]

    def failing_at(point):
        calls = itertools.count()

        def failing(*arguments):
            if (fails := next(calls) == point) and not interrupt:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real(*arguments)
            if fails:
                raise KeyboardInterrupt

        return failing

    for point in range(points):
        monkeypatch.setattr(os, call, failing_at(point))
        export(dataset, out, *VAL, status=130 if interrupt else 1)
        assert contents(out) == old
    monkeypatch.setattr(os, call, failing_at(points))
    export(dataset, out, *VAL)
    assert contents(out) == new


def test_at_no_moment_are_there_files_of_two_splits(dataset, out, new, monkeypatch):
    old, replace, seen = contents(out), os.replace, []

    def watched(*paths):
        seen.append({path.name: path.read_bytes() for path in out.rglob("*.npy")})
        replace(*paths)

    monkeypatch.setattr(os, "replace", watched)
    export(dataset, out, *VAL)
    assert [len(files) for files in seen] == [4, 3, 2, 1, 0, 1, 2, 3]
    assert all(files.items() <= old.items() or files.items() <= new.items() for files in seen)


def test_the_next_export_clears_what_a_kill_left(dataset, out, new):
    old = contents(out)
    kill = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    command = [sys.executable, "-c", f"{kill}from daskshard.cli import main; main()"]
    done = subprocess.run([*command, "export", dataset, "-o", out, *VAL], env=environment())
    assert done.returncode == -signal.SIGKILL
    left = contents(out)
    assert left != old == {name: own for name, own in left.items() if not name.startswith(".")}
    assert run_cli("export", dataset, "-o", out, *VAL).returncode == 0
    assert contents(out) == new


def test_of_two_exports_at_once_one_is_refused(dataset, tmp_path):
    def attempt(split):
        options = {"format": "npy", "fields": None, "overwrite": False, "progress": Progress()}
        try:
            return run.export(dataset, tmp_path / "both", split=split, **options).split
        except daskshard.UsageError:
            return None

    with ThreadPoolExecutor(2) as threads:
        (winner,) = filter(None, threads.map(attempt, ["train", "val"]))
    export(dataset, tmp_path / "alone", "--split", winner)
    assert contents(tmp_path / "both") == contents(tmp_path / "alone")


def test_a_disk_without_locks_takes_an_export(dataset, out, new, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    export(dataset, out, *VAL)
    assert contents(out) == new
