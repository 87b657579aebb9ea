"""Splits by value beside the plain split, on a simulated table."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.comparison import Comparison, Contender, program
from benchmarks.programs import builds

FILES, COLUMNS = 22, 28
# For each column that serves as the key, the ways to split and their options
WAYS = {
    "key": {
        "by the key": {"by": "key"},
        "by class": {"stratify": "label"},
        "by both": {"by": "key", "stratify": "label"},
    },
    "name": {"by that text": {"by": "name"}},
}


def keyed_table(folder, rows):
    for number in range(FILES):
        floats = np.random.default_rng(number).standard_normal((COLUMNS, rows), "f4")
        # Each value comes two or three times, in different files.
        keys = (np.arange(rows) + number * rows) * 7919 % (10 * rows)
        columns = dict(zip(builds.float_columns(COLUMNS), floats, strict=True))
        columns |= {"label": keys % 2, "key": keys, "name": pa.array(keys).cast(pa.string())}
        pq.write_table(pa.table(columns), folder / f"part.{number}.parquet")


def splits(settings):
    rows = settings.scaled(500_000, 50)
    arguments = settings.input("keyed-table", keyed_table, rows), settings.out, COLUMNS, "batches"
    for key, ways in WAYS.items():
        contenders = [
            Contender(
                way,
                program(builds.with_daskshard, *arguments, json.dumps(options), key),
                against=(["plain"],) if options else (),
            )
            for way, options in {"plain": {}, **ways}.items()
        ]
        yield Comparison(f"Splits of {FILES * rows:,} rows, with the column {key}", contenders)
