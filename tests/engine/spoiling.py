"""Parquet files that tests spoil and repair, and a job for each route that rows can take."""

import contextlib
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import Batches, DaskshardError, Job, Layout, Split, filters, sources, steps
from daskshard.engine.output.workspace import Workspace

FILES, ROWS = 6, 40
ROUTES = {
    "read once": {},
    "read twice": {"filters": [filters.Where("x", below=0.8)]},
    "fitted": {"steps": [steps.Standardize("x")]},
    "staged": {"split": Split({"train": 0.7, "val": 0.3})},
    "shuffled": {"shuffle": True},
}


def write_part(folder, number, rows=ROWS, seed=0):
    folder.mkdir(exist_ok=True)
    x = np.random.default_rng([number, seed]).random(rows)
    path = folder / f"p{number}.parquet"
    pq.write_table(pa.table({"id": number * 1000 + np.arange(rows), "x": x}), path)
    return path


def write_parts(folder, files=FILES):
    return [write_part(folder, number) for number in range(files)]


def job_on(folder, route="read once", **options):
    options = {"batches": Batches(10), "layout": Layout(records_per_shard=3), **options}
    return Job(sources.Parquet(folder), **ROUTES[route], **options)


def spoil_page(path):
    """Only reading the rows shows this."""
    with open(path, "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 60)


def cut_short(path):
    """The survey finds this."""
    os.truncate(path, path.stat().st_size // 2)


def touch(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


def stop_before_the_commit(build, job, out):
    """Leave a build with all of its work done."""

    def fail(*_):
        raise DaskshardError("stopped")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workspace, "commit", fail)
        with pytest.raises(DaskshardError, match="stopped"):
            build(job, out)


@contextlib.contextmanager
def files_read():
    """Give a list that gains a file's number whenever rows are read from it."""
    numbers, read = [], sources.Parquet.read_rows

    def counting(self, piece, schema):
        numbers.append(int(str(piece.input).removesuffix(".parquet").rpartition("/p")[2]))
        return read(self, piece, schema)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources.Parquet, "read_rows", counting)
        yield numbers
