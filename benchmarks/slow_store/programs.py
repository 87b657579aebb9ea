"""What the study runs, each in a process of its own. Their arguments are texts."""

import time

from benchmarks.programs.builds import table_job

COLUMNS = 28
ROW_BYTES = 4 * COLUMNS + 8  # with the label
PIECE_BYTES, SHARD_BYTES = 2**25, 64 * 10**6  # what a build takes by default


def build(source, out, batch_rows, shrink="1"):
    """Standardize, split and shuffle a table, with pieces and shards `shrink` times smaller."""
    import daskshard

    sizes = {}
    if (times := int(shrink)) > 1:
        records = max(1, round(SHARD_BYTES / times / ROW_BYTES / int(batch_rows)))
        layout = daskshard.Layout(records_per_shard=records)
        sizes = {"piece_bytes": PIECE_BYTES // times, "layout": layout}
    daskshard.build(table_job(source, COLUMNS, int(batch_rows), **sizes), out, quiet=True)


def check(out, files, file_rows):
    """Hold a build's rows against what NumPy makes of the same table."""
    from benchmarks import tables

    tables.Table(int(files), int(file_rows), COLUMNS).check_prepared(tables.read_shards, out)


def epoch(dataset):
    """Print the seconds from `load` to the end of a shuffled epoch, which leave out all imports."""
    import numpy as np
    import s3fs  # noqa: F401

    from daskshard import load

    start = time.perf_counter()
    loader = load(dataset, "train", shuffle=True)
    firsts = [batch["x"][:, :2].copy() for batch in loader]
    seconds = time.perf_counter() - start
    # The first two columns tell a row from every other.
    numbers = np.concatenate(firsts).view(np.uint64)
    assert len(np.unique(numbers)) == len(numbers) == loader.rows, "rows are lost or repeated"
    print(seconds)
