"""Builds, by daskshard and by its peers.

Each `with_` function standardizes the floats `x0`, `x1` and so on by the training rows, splits 90
to 10, shuffles, and syncs what it wrote.
"""

import json
import os
from pathlib import Path


def float_columns(count):
    return [f"x{number}" for number in range(int(count))]


def table_job(source, columns, batch_rows=1024, **options):
    """Return the job that standardizes, splits and shuffles a table."""
    import daskshard
    from daskshard import sources, steps

    return daskshard.Job(
        sources.Parquet(source),
        steps=[
            steps.Stack(float_columns(columns), into="x"),
            steps.Standardize("x", per_channel=True),
        ],
        split=daskshard.Split({"train": 0.9, "val": 0.1}),
        shuffle=True,
        batches=daskshard.Batches(batch_rows),
        **options,
    )


def with_daskshard(source, out, columns, layout="batches", split_options="{}", key=None):
    import daskshard
    from daskshard import sources, steps

    names = float_columns(columns)
    job = daskshard.Job(
        sources.Parquet(source, [*names, "label", key]) if key else sources.Parquet(source),
        steps=[steps.Stack(names, into="x"), steps.Standardize("x", per_channel=True)],
        split=daskshard.Split({"train": 0.9, "val": 0.1}, **json.loads(split_options)),
        shuffle=True,
        batches=daskshard.Batches(1024),
        layout=daskshard.Layout(layout),
    )
    daskshard.build(job, out, quiet=True)


def with_polars(source, out, columns):
    """All in memory, to uncompressed Arrow files."""
    import polars as pl

    table = pl.read_parquet(f"{source}/*.parquet").sample(fraction=1, shuffle=True, seed=0)
    cut = len(table) * 9 // 10
    mean, std = (part.row(0, named=True) for part in (table[:cut].mean(), table[:cut].std(0)))
    table = table.with_columns(
        (pl.col(name) - mean[name]) / std[name] for name in float_columns(columns)
    )
    Path(out).mkdir()
    table[:cut].write_ipc(f"{out}/train.arrow")
    table[cut:].write_ipc(f"{out}/val.arrow")
    os.sync()


def with_duckdb(source, out, columns):
    """Within 2 GB, to uncompressed parquet. A hash of a row's place splits and shuffles it."""
    import duckdb

    names = float_columns(columns)
    Path(out).mkdir()
    duckdb.sql(f"set memory_limit = '2GB'; set temp_directory = '{out}/spill'")
    duckdb.sql(
        "create view rows as select *, hash(filename, file_row_number) as key from "
        f"read_parquet('{source}/*.parquet', filename = true, file_row_number = true)"
    )
    moments = ", ".join(f"avg({name}), stddev_pop({name})" for name in names)
    found = duckdb.sql(f"select {moments} from rows where key % 10 > 0").fetchall()[0]
    scaled = ", ".join(
        f"(({name} - {mean}) / {std})::float as {name}"
        for name, mean, std in zip(names, found[::2], found[1::2], strict=True)
    )
    for split, test in (("train", "> 0"), ("val", "= 0")):
        rows = f"select {scaled}, label from rows where key % 10 {test} order by key"
        duckdb.sql(f"copy ({rows}) to '{out}/{split}.parquet' (compression uncompressed)")
    os.sync()


def convert_table(source, out):
    """Write the rows as they are, with a field for each column."""
    import daskshard

    daskshard.build(daskshard.Job(daskshard.sources.Parquet(source)), out, quiet=True)


def convert_groups(source, out):
    """Write a row for each HDF5 group."""
    import daskshard

    groups = daskshard.sources.HDF5Groups(source, groups="event_*")
    daskshard.build(daskshard.Job(groups), out, quiet=True)
