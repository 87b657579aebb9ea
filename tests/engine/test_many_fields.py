"""A table of many fields, which rides in its frames as one column, comes out as any other."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, Job, Layout, Split
from daskshard.sources import Parquet

ROWS, COLUMNS = 90, 120


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"split": Split({"train": 0.7, "val": 0.3})}, {"shuffle": True}]
)
def test_each_row_keeps_all_its_fields(build, tmp_path, options):
    row = np.arange(ROWS)
    columns = {f"c{number}": row * 1000.0 + number for number in range(COLUMNS)}
    table = pa.table({"row": row, "text": row.astype(str), **columns})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=40)
    shape = {"batches": Batches(25), "layout": Layout(records_per_shard=1), "piece_bytes": 50_000}
    out, seen = build(Job(Parquet(tmp_path / "a.parquet"), **shape, **options)), []
    for split in ["train", "val"] if "split" in options else ["train"]:
        for batch in daskshard.load(out, split):
            seen += batch["row"].tolist()
            assert list(map(int, batch["text"])) == batch["row"].tolist()
            for name, values in columns.items():
                np.testing.assert_array_equal(batch[name], values[batch["row"]])
    assert sorted(seen) == row.tolist()
