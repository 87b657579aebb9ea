"""What a build costs for each file, group or column, however few values those hold."""

from functools import partial

import h5py
import numpy as np

import daskshard
from benchmarks import inputs, tables
from benchmarks.comparison import Comparison, Contender, daskshard_command, program
from benchmarks.programs import builds


def _table_builds(settings, name, table):
    places = settings.input(name, table.write), settings.out
    return [
        Contender(
            "daskshard converts",
            program(builds.convert_table, *places),
            check=table.check_converted,
        ),
        Contender(
            "daskshard prepares",
            program(builds.with_daskshard, *places, table.columns),
            check=partial(table.check_prepared, tables.read_shards),
        ),
    ]


def tiny_files(settings):
    table = tables.Table(files=settings.scaled(20_000, 10), file_rows=25, columns=3)
    title = f"CPU for each of {table.files:,} parquet files of {table.file_rows} rows"
    contenders = _table_builds(settings, "tiny-files", table)
    yield Comparison(title, contenders, "cpu", "ms", 1e3 / table.files)


def many_columns(settings):
    table = tables.Table(files=1, file_rows=1000, columns=settings.scaled(5000, 3))
    title = f"CPU for {table.columns:,} parquet columns of {table.rows:,} rows"
    yield Comparison(title, _table_builds(settings, "columns", table), "cpu")


def _event(number):
    """Return a group's datasets: one of a fixed shape, and a ragged one."""
    return {"x": np.full((4, 3), number, "f4"), "hits": number + np.arange(1.0, 2 + number % 8)}


def write_groups(folder, count):
    with h5py.File(folder / "events.h5", "w") as file:
        for number in range(count):
            group = file.create_group(f"event_{number}")
            group.update(_event(number))
            group.attrs["number"] = number


def check_groups(count, out):
    rows = list(daskshard.load(out, batch_size=1))
    assert [row["number"][0] for row in rows] == list(range(count)), "rows are lost or repeated"
    for number, row in enumerate(rows):
        for name, expected in _event(number).items():
            assert np.array_equal(row[name][0], expected), f"{name} has changed"


def hdf5_groups(settings):
    count = settings.scaled(20_000, 10)
    source = settings.input("hdf5-groups", write_groups, count)
    command = program(builds.convert_groups, source, settings.out)
    contender = Contender("daskshard converts", command, check=partial(check_groups, count))
    yield Comparison(
        f"CPU for each of {count:,} HDF5 groups", [contender], "cpu", "ms", 1e3 / count
    )


def start_up(settings):
    source = settings.input("ten-rows", inputs.pixels, 1, 10)
    command = daskshard_command("build", source, "-o", settings.out, "--fields", "cotAlpha")
    yield Comparison("A build of ten rows", [Contender("daskshard", command)])
