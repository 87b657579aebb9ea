"""What holds on any fsspec store, shown on memory and on a web server that misbehaves."""

import errno
import http.server
import importlib.util
import io
import re
import secrets
import sys
import threading
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError, UsageError, recipes
from daskshard.core.storage import remote, remote_file
from daskshard.core.storage.failures import StoreFailure
from daskshard.core.storage.files import File, Folder, open_file, read_file
from daskshard.core.storage.urls import absolute, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.storage.web import in_turn
from daskshard.errors import MissingFileError
from daskshard.sources import Parquet
from tests.support import shard_bytes

CONTENT = np.random.default_rng(0).bytes(3 * 2**20)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0,) * len(remote.RETRY_PAUSES))


@pytest.fixture(params=["memory", "local"])
def folder(request, tmp_path):
    """`local://` stands for the stores that have real folders, such as SFTP."""
    folder = Folder(f"{request.param}://{tmp_path}/set[1]")
    yield folder
    folder.remove_all()


@pytest.fixture
def web():
    """Serve `files`, after answering with each of `faults`: a status, or "cut"."""
    pytest.importorskip("aiohttp", reason="needs the package aiohttp")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = server.files.get(self.path.partition("?")[0])
            fault = server.faults.pop(0) if server.faults else None
            if content is None or isinstance(fault, int):
                return self.send_error(fault or 404)
            span = server.ranges and re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            if span:
                content = content[int(span[1]) : int(span[2] or len(content)) + 1]
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                server.sent.append(len(content))
                self.wfile.write(content[: len(content) // 2] if fault else content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.sent, server.ranges = {"/a": CONTENT}, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_folder_is_written_listed_read_moved_and_removed(folder):
    folder.write("a/b", [b"12", memoryview(np.zeros((0, 2))), memoryview(np.eye(2, dtype="u1"))])
    folder.write("empty", [])
    assert {name: file.size for name, file in folder.files().items()} == {"a/b": 6, "empty": 0}
    assert folder.files()["a/b"] == folder.find("a/b")
    assert [folder.read("a/b", *span) for span in [(), (1, 2), (5, 9), (9, 1), (1, 0)]] == [
        *(b"12\1\0\0\1", b"2\1", b"\1", b"", b"")
    ]
    folder.move("a/b", folder / "c")
    assert set(folder.files()) == {"c/a/b", "empty"}
    folder.remove_all()
    assert (folder.files(), folder.find("empty")) == ({}, None)


def test_a_file_stays_the_old_one_until_the_new_one_is_whole(folder, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 4)
    folder.write("a", [b"old"])

    def chunks(fail):
        for _ in range(3):
            yield b"newer"
            assert folder.read("a") == b"old"
        if fail:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        folder.write("a", chunks(fail=True))
    assert list(folder.files()) == ["a"]
    folder.write("a", chunks(fail=False))
    assert folder.read("a") == b"newer" * 3


@given(st.lists(st.tuples(st.integers(0, len(CONTENT) + 9), st.integers(-1, 2**20)), max_size=12))
def test_an_open_file_reads_as_a_local_one(reads):
    fsspec.filesystem("memory").pipe_file("/content", CONTENT)
    ours, theirs = open_file("memory://content"), io.BytesIO(CONTENT)
    for place, size in reads:
        assert ours.seek(place) == theirs.seek(place)
        assert [ours.read(size), ours.read(7)] == [theirs.read(size), theirs.read(7)]
        assert ours.tell() == theirs.tell()


PLACES = st.integers(-9, len(CONTENT) + 9)


@given(st.lists(st.tuples(PLACES, PLACES), max_size=6), st.lists(PLACES.map(abs), max_size=4))
def test_fetching_ranges_changes_no_read(ranges, places):
    fsspec.filesystem("memory").pipe_file("/content", CONTENT)
    file = open_file("memory://content", len(CONTENT))
    with remote_file.fetched(file, ranges):
        for start, end in [*ranges, *((place, place + 2**18) for place in places)]:
            if 0 <= start <= end:
                file.seek(start)
                assert file.read(end - start) == CONTENT[start:end]


def test_no_more_is_fetched_than_may_be_held(web, monkeypatch):
    monkeypatch.setattr(remote_file, "MOST_FETCHED", 2**20)
    ranges = [(start, start + 400_000) for start in range(0, len(CONTENT), 2**20)]
    with remote_file.fetched(open_file(f"{web.url}/a"), ranges):
        assert web.sent == [400_000] * 2


@pytest.mark.parametrize("heeds_ranges", [False, True])
def test_whole_files_never_come_many_at_once(heeds_ranges):
    server, running, counts = f"http://{secrets.token_hex(4)}.invalid/a", [], []
    together = threading.Barrier(8 if heeds_ranges else 2, timeout=60)

    def read():
        running.append(None)
        together.wait()
        counts.append(len(running))
        together.wait()
        running.pop()
        return b"x"

    in_turn(server, 5, 1, lambda: b"x" if heeds_ranges else b"the whole file")
    side_by_side(lambda _: in_turn(server, 0, 1, read), range(8), remote=True)
    assert max(counts) == together.parties


def test_a_footer_costs_little_and_a_scan_few_requests(web):
    with open_file(f"{web.url}/a") as file:
        for back in (8, 5000, 60000):
            file.seek(-back, 2)
            assert file.read(back) == CONTENT[-back:]
        assert web.sent == [remote_file.LEAST_AHEAD]
        file.seek(0)
        assert b"".join(iter(lambda: file.read(5000), b"")) == CONTENT
    assert len(web.sent) <= 6


def test_a_server_that_ignores_ranges_gives_the_right_bytes(web):
    web.ranges = False
    assert Folder(web.url).read("a", 100, 5) == CONTENT[100:105]


@pytest.mark.parametrize("fault", [503, 500, 429, "cut"])
def test_a_passing_error_is_retried_but_not_for_ever(web, fault):
    web.faults = [fault] * 3
    assert Folder(web.url).read("a", 5, 1000) == CONTENT[5:1005]
    web.faults = [fault] * 10
    with pytest.raises(DaskshardError, match="same command again"):
        Folder(web.url).read("a", 5, 1000)
    assert len(web.faults) == 6


def test_a_refusal_or_an_outage_is_not_taken_for_a_missing_file(web):
    assert File.find(f"{web.url}/nothing") is None
    for status, words in [(400, "400"), (403, "refused access"), (503, "503")]:
        web.faults = [status] * 20
        with pytest.raises(DaskshardError, match=words):
            File.find(f"{web.url}/a")
        for read in (lambda: Folder(web.url).read("a"), lambda: read_file(f"{web.url}/a", 9)):
            with pytest.raises(DaskshardError, match=words) as caught:
                read()
            assert (caught.type, caught.value.file) == (StoreFailure, f"{web.url}/a")


@pytest.mark.parametrize("place", ["{disk}", "local://{disk}", "memory://{disk}", "{web}"])
def test_a_missing_file_has_an_error_of_its_own(place, tmp_path, web):
    folder = Folder(place.format(disk=tmp_path, web=web.url))
    for name in ("absent", "no/folder"):
        assert folder.find(name) is None
        with pytest.raises(MissingFileError) as from_folder:
            folder.read(name)
        with pytest.raises(MissingFileError) as from_path:
            read_file(folder.path(name), 9)
        assert from_folder.value.file == from_path.value.file == folder.path(name)


def test_a_driver_that_misses_a_file_of_its_own_gives_no_missing_file(tmp_path):
    with pytest.raises(DaskshardError) as caught:
        Folder(f"zip://inner::file://{tmp_path}/absent.zip").read("a")
    assert caught.type is DaskshardError


def test_a_file_that_is_too_large_or_shrinks_is_named(web):
    url = f"{web.url}/a"
    with pytest.raises(DaskshardError, match="larger than the limit") as large:
        read_file(f"{url}?Signature=abc123", 2**20)
    with open_file(url) as file:
        web.files["/a"] = CONTENT[:100]
        with pytest.raises(DaskshardError, match="changed while it was read") as changed:
            file.read(1000)
    assert large.value.file == changed.value.file == url


@pytest.mark.parametrize("method", ["pipe_file", "find", "cp_file", "rm_file", "info"])
def test_writes_and_listings_are_retried(monkeypatch, method):
    real, faults = getattr(MemoryFileSystem, method), [ConnectionResetError(), TimeoutError()]

    def flaky(*args, **options):
        if faults:
            raise faults.pop()
        return real(*args, **options)

    monkeypatch.setattr(MemoryFileSystem, method, flaky)
    folder = Folder(f"memory://{secrets.token_hex(4)}")
    folder.write("a", iter([b"1", b"2"]))
    assert (list(folder.files()), read_file(folder.find("a").path, 9)) == (["a"], b"12")
    assert not faults


@pytest.mark.parametrize("status", [400, 403, 404, 503])
def test_no_error_or_traceback_holds_a_password_or_a_signature(web, status):
    url, web.faults = web.url.replace("//", "//me:hunter2@") + "/a?Signature=abc123", [status] * 20
    with pytest.raises(DaskshardError) as caught:
        read_file(url, 9)
    shown = "".join(traceback.format_exception(caught.value)) + repr(File(url, 1, ""))
    assert f"{web.url}/a: " in shown
    assert not re.search("hunter2|abc123", shown)


def test_a_signed_url_is_read_and_its_secrets_stay_out_of_the_dataset(web, build, tmp_path):
    pq.write_table(pa.table({"x": np.arange(50)}), tmp_path / "a.parquet")
    web.files["/a.parquet"] = (tmp_path / "a.parquet").read_bytes()
    url = web.url.replace("//", "//me:hunter2@") + "/a.parquet?Key=k/1&Signature=abc123"
    out = build(recipes.auto(url))
    assert shard_bytes(out) == shard_bytes(build(recipes.auto((tmp_path / "a.parquet").as_uri())))
    assert not re.search("hunter2|abc123", (out / "manifest.json").read_text())


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sftp://me:p@ss@host/a", "sftp://host/a"),
        ("s3://key:se/cr+et@bucket/a", "s3://bucket/a"),
        ("https://token@host/a?sig=1#x and more", "https://host/a and more"),
        ("az://container/a?sv=1&sig=2", "az://container/a"),
        ("zip://a::https://me:pw@host/b?x", "zip://a::https://host/b"),
        ("sftp://me@host/a", None),
        ("http://host:80/a@b", None),
        ("s3://bucket/run@2/part-?.parquet", None),
        ("abfss://container@account/a", None),
        ("/data/me:pw@host?x=1", None),
    ],
)
def test_only_secrets_are_taken_out_of_a_url(url, shown):
    assert redact(url) == (shown or url)


def test_keys_in_a_buckets_url_are_refused_unseen():
    with pytest.raises(DaskshardError, match=r"^The URL of s3://bucket/a holds credentials"):
        File.find("s3://key:se/cret@bucket/a")


def test_a_missing_driver_gives_the_command_that_installs_it():
    drivers = {"gs": "gcsfs", "az": "adlfs", "oss": "ossfs"}
    protocol = next(key for key, name in drivers.items() if not importlib.util.find_spec(name))
    with pytest.raises(DaskshardError, match=f"pip install {drivers[protocol]}$"):
        remote.filesystem(f"{protocol}://bucket/a")
    with pytest.raises(DaskshardError, match="not known: nothing"):
        remote.filesystem("nothing://bucket/a")


@pytest.mark.parametrize(
    ("protocol", "package", "module"),
    [("sftp", "paramiko", "paramiko"), ("root", "xrootd", "XRootD")],
)
def test_a_missing_client_gives_the_command_that_installs_it(
    protocol, package, module, web, monkeypatch
):
    monkeypatch.setitem(sys.modules, module, None)
    for own in ("sftp", "xrootd"):
        monkeypatch.delitem(sys.modules, f"daskshard.core.storage.{own}", raising=False)
    with pytest.raises(DaskshardError, match=f"pip install {package}$"):
        remote.filesystem(f"{protocol}://127.0.0.1:{web.server_port}/a")


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("{web}/out?sig=abc123", "http:// works only as an input"),
        ("simplecache::{web}/out", "http:// works only as an input"),
        ("zip://out::{disk}/a.zip", "zip:// works only as an input"),
        ("tar://out::file://{disk}/a.tar", "tar:// works only as an input"),
        ("memory://out", "other processes don't see memory://"),
        ("simplecache::sftp://{host}/out", "can't be written through simplecache::"),
        ("root://{host}//out?authz=abc123", "root:// takes no query"),
    ],
)
def test_what_cannot_be_an_output_is_refused_by_name_before_any_work(output, words, web, tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    job = recipes.auto(tmp_path / "a.parquet")
    output = output.format(web=web.url, host=web.url.removeprefix("http://"), disk=tmp_path)
    (tmp_path / "a.parquet").unlink()  # a look at the input would give another error
    with pytest.raises(UsageError, match=words) as refused:
        daskshard.build(job, output, workers=1)
    assert "abc123" not in str(refused.value)


def test_a_driver_that_cannot_write_is_named_before_any_work(build, tmp_path, monkeypatch):
    def missing(*args, **options):
        raise NotImplementedError

    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    for method in ("pipe_file", "rm_file"):
        monkeypatch.setattr(MemoryFileSystem, method, missing)
    monkeypatch.delattr("daskshard.engine.stages.survey")
    with pytest.raises(DaskshardError, match="the driver for memory:// lacks a call"):
        build(recipes.auto(tmp_path / "a.parquet"), f"memory://{tmp_path.name}")


@pytest.mark.parametrize("glob", ["", "/*", "/*/*/*", "/**/*.parquet"])
def test_a_subfolder_that_fails_to_list_is_not_taken_for_empty(glob, tmp_path, monkeypatch):
    for name in ("a/1", "b/2"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.parquet").write_bytes(b"x")
    real = LocalFileSystem.ls

    def failing(fs, path, **options):
        if path.endswith("b/2"):
            raise OSError(errno.EIO, "Input/output error")
        return real(fs, path, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", failing)
    for call in (Folder(f"local://{tmp_path}").files, Parquet(f"local://{tmp_path}{glob}").locate):
        with pytest.raises(DaskshardError, match="Input/output error"):
            call()


def test_a_rename_whose_answer_is_lost_is_not_a_missing_file(tmp_path, monkeypatch):
    real = LocalFileSystem.mv

    def unanswered(*args):
        real(*args)
        raise ConnectionResetError

    monkeypatch.setattr(LocalFileSystem, "mv", unanswered)
    folder = Folder(f"local://{tmp_path}")
    folder.write("a", [b"1"])
    folder.move("a", folder / "b")
    assert (list(folder.files()), (tmp_path / "b/a").read_bytes()) == (["b/a"], b"1")
    with pytest.raises(MissingFileError):
        folder.move("a", folder / "b")


def test_a_location_is_the_one_that_the_system_would_open(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "link").symlink_to("deep/er")
    assert absolute("../x", str(tmp_path / "link")) == str(tmp_path / "deep/x")
    assert absolute((tmp_path / "a b").as_uri()) == str(tmp_path / "a b")
    assert absolute("in/", "s3://bucket/jobs") == "s3://bucket/jobs/in"
