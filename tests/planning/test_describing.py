"""Headers are read side by side only where that is safe, and what inputs have alike is shared."""

import io
import threading
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import daskshard
from daskshard import DaskshardError, Job
from daskshard.core.schema import Field
from daskshard.planning.describing import Describer, sharing
from daskshard.sources import Parquet
from daskshard.sources.base import Description


@pytest.fixture
def url(tmp_path):
    store, url = MemoryFileSystem(), f"memory://{tmp_path.name}"
    for n in range(40):
        pq.write_table(pa.table({"x": range(n + 1)}), content := io.BytesIO())
        store.pipe(f"{url}/{n}.parquet", content.getvalue())
    yield url
    store.rm(url, recursive=True)


@pytest.fixture
def in_this_thread(monkeypatch):
    """Give, for each input that is described, whether the test's own thread did that."""
    found, describe, own = [], Parquet.describe, threading.get_ident()

    def watched(*arguments):
        found.append(threading.get_ident() == own)
        return describe(*arguments)

    monkeypatch.setattr(Parquet, "describe", watched)
    return found


def test_a_dry_run_reads_headers_at_a_url_side_by_side(url, in_this_thread):
    assert daskshard.plan(Job(Parquet(url))).rows_read == sum(range(41))
    assert in_this_thread == [True] + [False] * 39


def test_a_users_subclass_stays_in_one_thread(url, in_this_thread):
    class Own(Parquet):
        pass

    daskshard.plan(Job(Own(url)))
    assert in_this_thread == [True] * 40


def test_bad_files_that_are_read_side_by_side_are_named_in_order(url):
    for n in (7, 30):
        MemoryFileSystem().pipe(f"{url}/{n}.parquet", b"PAR1 and no more")
    with pytest.raises(DaskshardError, match=r"(?s)2 files can't.*/7\.parquet.*/30\.parquet"):
        daskshard.plan(Job(Parquet(url)))


def test_files_that_may_be_scanned_share_a_run_only_if_they_are_small(url):
    source = Parquet(url)
    inputs = source.locate()[0]
    assert len(list(Describer(source, 100, exact=True).runs(inputs))) == 40
    assert len(list(Describer(source, 10**6, exact=True).runs(inputs))) == 2


def test_fields_in_another_order_are_not_shared():
    one = Description({"a": Field("int8"), "b": Field("int8")}, [])
    same, other = (replace(one, schema=dict(way(one.schema.items()))) for way in (iter, reversed))
    one, same, other = sharing([one, same, other])
    assert same.schema is one.schema
    assert list(other.schema) == ["b", "a"]
