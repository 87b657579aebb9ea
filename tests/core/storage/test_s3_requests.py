"""How many requests each call makes of a real S3 server, as a proxy before it counts them."""

import fsspec.config
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardError
from daskshard.core.storage import remote, remote_file
from daskshard.core.storage import s3 as calls
from daskshard.core.storage.failures import StoreFailure
from daskshard.core.storage.files import Folder, open_file, read_file
from daskshard.core.storage.waiting import MOST_AT_ONCE, side_by_side
from daskshard.sources.parquet.file import open_parquet
from tests.datasets import FORMS, write_dataset

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("below", ["", "/set[1]"])
def test_many_objects_are_removed_in_few_requests(s3, bucket, proxy, monkeypatch, below):
    monkeypatch.setattr(calls, "MOST_KEYS", 10)
    names = [*map(str, range(20)), "a/b", "a[1]*", "<&> é+%20", "line\rend"]
    s3.pipe({f"{bucket}{below}/{name}": b"x" for name in [*names, "a1", "line\nend"]})
    Folder(bucket + below).remove_many([*names, "absent"])
    assert proxy.counts() == {"BULK DELETE": 3, "DELETE": 1}
    assert sorted(Folder(bucket + below).files()) == ["a1", "line\nend"]


def test_a_refused_removal_of_many_is_an_error(s3, bucket, become_reader):
    s3.pipe({f"{bucket}/{name}": b"x" for name in "ab"})
    become_reader()
    with pytest.raises(StoreFailure, match=r"Can't remove .* refused access"):
        Folder(bucket).remove_many("ab")
    assert len(s3.find(bucket)) == 2


def test_a_look_or_a_read_is_one_request(s3, bucket, proxy):
    folder = Folder(bucket)
    s3.pipe({f"{bucket}/a": b"12345", f"{bucket}/inner/b": b""})
    listed = folder.files()
    assert folder.find("first") is None  # which makes sure of the bucket
    for call, expected, kind in [
        (lambda: folder.find("a"), listed["a"], "HEAD"),
        (lambda: folder.find("absent"), None, "HEAD"),
        (lambda: folder.read("a"), b"12345", "GET"),
        (lambda: folder.read("a", 3, 9), b"45", "GET"),
        (lambda: read_file(f"{bucket}/a", 5), b"12345", "GET"),
        (lambda: read_file(f"{bucket}/inner/b", 5), b"", "GET"),
        (lambda: open_file(f"{bucket}/a", 5).read(), b"12345", "GET"),
        (lambda: folder.write("c", [b"1", b"2"]), None, "PUT"),
    ]:
        proxy.reset()
        assert (call(), proxy.counts()) == (expected, {kind: 1})
    with pytest.raises(DaskshardError, match="larger than the limit"):
        read_file(f"{bucket}/a", 4)
    with pytest.raises(StoreFailure, match="the bucket does not exist"):
        Folder("s3://misspelt").find("a")


@pytest.mark.parametrize("size", [4, 6])
def test_a_file_of_another_size_than_was_found_is_not_read(s3, bucket, size):
    s3.pipe_file(f"{bucket}/a", b"12345")
    with pytest.raises(DaskshardError, match="changed while it was read"):
        open_file(f"{bucket}/a", size).read()


@pytest.mark.parametrize("own", [None, 3])
def test_every_thread_has_a_connection_unless_the_user_has_set_a_limit(
    bucket, proxy, monkeypatch, own
):
    settings = {"read_timeout": 77} | ({"max_pool_connections": own} if own else {})
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": settings})
    Folder(bucket).write("a", [b"x"])
    proxy.delay = 0.3
    side_by_side(Folder(bucket).read, ["a"] * (2 * own if own else MOST_AT_ONCE), remote=True)
    assert proxy.most_at_once <= own if own else proxy.most_at_once > 10
    assert remote.filesystem(bucket)[0].config_kwargs["read_timeout"] == 77


def test_parts_go_side_by_side_and_a_failed_one_is_sent_again(s3, bucket, proxy, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 5 * 2**20)  # the least that S3 takes
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0,))
    content, real, faults = np.random.default_rng(0).bytes(25 * 2**20), calls.Upload.send, [2]

    def send(upload, fs, path, number, part):
        if number in faults:
            faults.clear()
            raise ConnectionResetError
        real(upload, fs, path, number, part)

    monkeypatch.setattr(calls.Upload, "send", send)
    proxy.delay = 0.3
    Folder(bucket).write("a", [content])
    assert proxy.counts("/a") == {"MULTIPART": 2, "PART": 5}
    assert 1 < proxy.most_at_once <= 4
    assert s3.cat_file(f"{bucket}/a") == content


@pytest.mark.parametrize("rows", [(0, 100_000), (20_000, 30_000)])
def test_parquet_columns_come_in_few_requests_side_by_side(s3, bucket, proxy, tmp_path, rows):
    values = np.random.default_rng(0).random((12, 100_000))
    table = pa.table({f"x{number}": column for number, column in enumerate(values)})
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=["x1", "x6"])
    s3.put(str(tmp_path / "a.parquet"), f"{bucket}/a.parquet")
    file, names = Folder(bucket).find("a.parquet"), ["x0", "x1", "x2", "x6", "x9"]
    proxy.reset()
    proxy.delay = 0.2
    with open_parquet(file) as opened:
        assert opened.read(names, *rows) == table.select(names)[slice(*rows)]
    assert proxy.counts() == {"GET": 4}  # the footer, and three runs of neighbours
    assert proxy.most_at_once > 1


def test_a_long_read_is_shared_among_connections(s3, bucket, proxy, monkeypatch):
    monkeypatch.setattr(remote_file, "_REQUEST_BYTES", 2**18)
    content = np.random.default_rng(0).bytes(2**20 + 1)
    s3.pipe_file(f"{bucket}/a", content)
    assert open_file(f"{bucket}/a", len(content)).read() == content
    assert proxy.counts() == {"GET": 5}


@pytest.mark.parametrize(("layout", "compression"), FORMS[::3])
def test_a_shuffled_epoch_asks_for_each_record_once_and_many_at_a_time(
    s3, bucket, proxy, tmp_path, layout, compression
):
    records, rows = 96, 4 if layout == "batches" else 1
    options = {"layout": layout, "compression": compression}
    columns = {"row": np.arange(records * rows)}
    folder = write_dataset(tmp_path / "out", columns, 4, 8 * rows, **options)
    s3.put(str(folder), f"{bucket}/out", recursive=True)
    proxy.delay = 0.1
    found, expected = (
        [batch["row"].tolist() for batch in daskshard.load(path, shuffle=True)]
        for path in (f"{bucket}/out", folder)
    )
    assert found == expected
    shards = len(list(folder.glob("*.tfrecord")))
    assert proxy.counts(".tfrecord")["HEAD"] == shards
    assert proxy.counts()["GET"] <= 1 + 2 * shards + records  # with each index and each tail
    assert proxy.counts("manifest.json")["HEAD"] <= records // 6
    assert proxy.most_at_once > 8
