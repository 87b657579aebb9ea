"""Bad files, files at URLs, and whole builds."""

import errno
import os
import sys

import awkward as ak
import fsspec
import numpy as np
import psutil
import pytest
import uproot

import daskshard
from daskshard import DaskshardError, Job
from daskshard.core.storage import remote
from daskshard.sources import ROOT
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.root.stream import Stream
from tests.sources.root.support import KINDS, TYPES, write, write_trees
from tests.sources.support import as_lists, rows_of, surveyed
from tests.support import invoke_cli, manifest_of, run_cli, shard_bytes


def events(rows, first=0):
    number = np.arange(first, first + rows)
    return {"number": number, "pt": ak.unflatten(np.repeat(number / 2, number % 3), number % 3)}


@KINDS
@pytest.mark.parametrize("kept", [0, 3, 50, 500, -1])
def test_a_file_that_is_cut_short_is_a_bad_file(tmp_path, kind, kept):
    path = write(tmp_path / "a.root", events(100), kind)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BadFiles, match=f"^{path} is (cut short|empty)"):
        surveyed(ROOT(path))


def test_another_kind_of_file_is_named_as_such(tmp_path):
    (path := tmp_path / "a.root").write_text("<!DOCTYPE html><html>Log in</html>")
    with pytest.raises(BadFiles, match="is a web page, not ROOT"):
        surveyed(ROOT(path))


def damage(path, start):
    content = bytearray(path.read_bytes())
    content[start : start + 8] = b"damaged!"
    path.write_bytes(content)


def damage_numbers(path):
    with uproot.open(path) as file:
        tree = file["Events"]
        if isinstance(tree, uproot.TTree):
            start = tree["number"].member("fBasketSeek")[0] + 100
        else:
            start = tree.page_link_list[0][0].pages[0].locator.offset + 20
    damage(path, int(start))


@KINDS
def test_damaged_values_make_a_bad_file(tmp_path, kind):
    damage_numbers(path := write(tmp_path / "a.root", events(1000), kind))
    with pytest.raises(BadFiles, match=rf"^{path}: 'number' can't be read \(.+\)\. Copy or write"):
        rows_of(ROOT(path))


@pytest.mark.parametrize("part", ["page", "list of pages"])
def test_a_flipped_bit_that_only_a_checksum_shows_makes_a_bad_file(tmp_path, part):
    if part == "page":
        with uproot.open(good := TYPES) as file:
            place = file["ntuple"].page_link_list[0][0].pages[0].locator.offset
    else:
        with uproot.open(
            good := write_trees(tmp_path / "good", {"ntuple": events(9)}, "RNTuple")
        ) as file:
            link = file["ntuple"].footer.cluster_group_records[0].page_list_link
            place = link.locator.offset + 44  # the cluster's number of entries
    content = bytearray(good.read_bytes())
    content[place] ^= 1
    (path := tmp_path / "a.root").write_bytes(content)
    with pytest.raises(BadFiles, match="a checksum doesn't match"):
        rows_of(ROOT(path, tree="ntuple"))


def test_a_damaged_header_makes_a_bad_file(tmp_path):
    with uproot.open(path := write(tmp_path / "a.root", events(10), "RNTuple")) as file:
        start = file["Events"].member("fSeekHeader")
    damage(path, start + 30)
    with pytest.raises(BadFiles, match=f"^{path} can't be read"):
        surveyed(ROOT(path))


@KINDS
@pytest.mark.parametrize("good_reads", [0, 3, 8])
def test_a_failing_disk_makes_no_bad_file(tmp_path, monkeypatch, kind, good_reads):
    source = ROOT(write(tmp_path / "a.root", events(100), kind, range(0, 100, 10)))
    reads, read = iter(range(good_reads)), Stream.read

    def failing(stream, size):
        if next(reads, None) is None:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read(stream, size)

    with monkeypatch.context() as patch:
        patch.setattr(Stream, "read", failing)
        with pytest.raises(DaskshardError, match="Input/output error") as raised:
            rows_of(source)
    assert not isinstance(raised.value, BadFiles)
    assert rows_of(source)["number"].tolist() == list(range(100))


def test_without_uproot_the_error_has_the_command(tmp_path, monkeypatch):
    path = write(tmp_path / "a.root", events(1))
    monkeypatch.setitem(sys.modules, "uproot", None)
    with pytest.raises(DaskshardError, match=r"pip install 'daskshard\[root\]'") as raised:
        surveyed(ROOT(path))
    assert not isinstance(raised.value, BadFiles)


def test_no_file_stays_open(tmp_path):
    rows_of(ROOT(path := write(tmp_path / "a.root", events(10))))
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


def test_headers_are_parsed_again_for_another_file_of_the_same_size_and_time(tmp_path):
    for name in ("x", "y"):
        os.utime(path := write(tmp_path / "a.root", {name: [1]}, compression=None), (0, 0))
        assert as_lists(rows_of(ROOT(path))) == {name: [1]}


@KINDS
def test_a_file_at_a_url_is_read_in_few_requests(tmp_path, monkeypatch, kind):
    columns = {f"x{i}": np.arange(60_000.0) + i for i in range(20)}
    cuts = range(0, 60_000, 3000 if kind == "TTree" else 30_000)
    path = write(tmp_path / "a.root", columns, kind, cuts, compression=None)
    url = f"memory://{tmp_path.name}/a.root"
    requests, read_range = [], remote.read_range
    monkeypatch.setattr(remote, "read_range", lambda *a: requests.append(a) or read_range(*a))
    fsspec.filesystem("memory").pipe(url, path.read_bytes())
    try:
        found = rows_of(ROOT(url), 2**25)
    finally:
        fsspec.filesystem("memory").rm(url)
    assert all(np.array_equal(found[name], values) for name, values in columns.items())
    assert len(requests) < 25


def test_a_build_leaves_out_bad_files_and_keeps_the_others(tmp_path, build):
    write(tmp_path / "a.root", events(30), "TTree", [7])
    damage_numbers(bad := write(tmp_path / "b.root", events(1000)))
    write(tmp_path / "c.root", events(20, 30), "RNTuple", [9])
    job = Job(ROOT(tmp_path, ["number", "p*"]), skip_bad_files=1, piece_bytes=200)
    with pytest.warns(daskshard.DaskshardWarning):
        out = build(job)
    assert list(manifest_of(out)["skipped_files"]) == [str(bad)]
    (batch,) = daskshard.load(out)
    assert batch["number"].tolist() == list(range(50))
    rows = [
        row[:length].tolist() for row, length in zip(batch["pt"], batch["pt_length"], strict=True)
    ]
    assert rows == events(50)["pt"].tolist()


def test_init_writes_a_job_file_that_a_dry_run_takes(tmp_path):
    path = write_trees(tmp_path / "a.root", {"Events": events(30), "Runs": events(2)})
    written = invoke_cli("init", path, "--tree", "Events", "--fields", "p*")
    (job := tmp_path / "job.yaml").write_text(written.stdout)
    assert "tree: Events" in written.stdout
    planned = invoke_cli("build", job, "-o", tmp_path / "out", "--dry-run")
    assert planned.exit_code == 0, planned.output
    assert "30 rows" in planned.stdout


@pytest.mark.slow
def test_one_worker_and_two_write_the_same_bytes(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, kind in enumerate(["TTree", "RNTuple"]):
        write(folder / f"{number}.root", events(600, 600 * number), kind, range(0, 600, 70))
    job = tmp_path / "job.yaml"
    job.write_text(
        f"source: {{type: root, paths: {folder}, fields: [number, pt], tree: Events}}\n"
        "steps: [{type: standardize, field: pt}]\nshuffle: true\npiece_bytes: 2000\n"
    )
    for workers in (1, 2):
        done = run_cli("build", job, "-o", tmp_path / str(workers), "--workers", workers)
        assert done.returncode == 0, done.stderr
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    assert manifest_of(tmp_path / "1")["splits"]["train"]["rows"] == 1200
