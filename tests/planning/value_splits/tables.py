"""Simulated tables as files, and what a dataset made of them holds, as pandas frames."""

import numpy as np
import pandas as pd

import daskshard
from daskshard import sources
from tests.support import manifest_of


def saved(table, folder, files=1, row_group_size=None):
    """A source of the table's rows in some parquet files, with each one's number in `row`."""
    folder.mkdir(exist_ok=True)
    table = table.assign(row=np.arange(len(table)))
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        path = folder / f"part.{number}.parquet"
        table.iloc[rows].to_parquet(path, index=False, row_group_size=row_group_size)
    return sources.Parquet(folder)


def loaded(out):
    """All rows of a dataset whose fields have one value a row, with each one's `split`."""
    return pd.concat(
        pd.DataFrame(batch).assign(split=name)
        for name in manifest_of(out)["splits"]
        for batch in daskshard.load(out, name)
    ).reset_index(drop=True)


def split_of_rows(out):
    return loaded(out).set_index("row")["split"].sort_index()
