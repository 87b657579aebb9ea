"""Small inputs that arrive file by file, whose values tell where they lie."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskshard
from tests.support import manifest_of


def table_of(file, rows=40, **others):
    row = np.arange(rows)
    patient = (row * 7 + file * 3) % 23
    columns = {
        "key": file * 1000 + row,
        "x": np.sin(file * 1000.0 + row),
        "patient": patient,
        "label": patient % 3,
    }
    return pa.table(columns | others)


def arrive(folder, *files, rows=40, **others):
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        pq.write_table(table_of(file, rows, **others), folder / f"{file}.parquet", row_group_size=9)
    return folder


def stored(out):
    """Return each split's rows, whole and in order."""
    splits = manifest_of(out)["splits"]
    return {name: daskshard.load(out, name, batch_size=10**6)[0] for name in splits}


def keys_of(out):
    return {name: rows["key"].tolist() for name, rows in stored(out).items()}


def data_files(out):
    """Return the bytes and the time of every file but the manifest."""
    files = (path for path in out.rglob("*.tf*") if ".build" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
