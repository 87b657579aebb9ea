"""What the tests of bundles and of stints share: small files, and jobs on them."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import Split, filters, steps
from daskshard.display.progress import Progress
from daskshard.planning import bundles

FILES = 13
SHARES = {"train": 0.7, "val": 0.3}
FITS = [steps.Standardize("x"), steps.Clip("x", percentiles=(5, 90)), steps.Standardize("x")]
JOBS = {
    "read once": {"row_id": "row"},
    "read twice": {"filters": [filters.Where("file", at_least=2)], "steps": FITS},
    "staged": {"split": Split(SHARES), "steps": FITS},
    "contiguous": {
        "split": Split(SHARES, contiguous=True),
        "filters": [filters.Where("file", at_least=2), filters.Where("x", above=1e6 - 1)],
    },
    "by file": {"split": Split(SHARES, by_file=True)},
    "shuffled": {"split": Split(SHARES), "shuffle": True, "steps": FITS[:1]},
    "regrouped": {"split": Split(SHARES), "shuffle": True, "piece_bytes": 3000},
    "groups by class": {"split": Split(SHARES, by="group", stratify="label")},
    "balanced": {"split": Split(SHARES, stratify="label", balance="label")},
}


@contextlib.contextmanager
def in_bundles():
    """Thirteen small files then make bundles of four, four, four and one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundles, "FEWEST_TASKS", 2)
        patch.setattr(bundles, "_SHARE_OF_A_PIECE", 1)
        yield


def write_mixed(folder):
    """Write small files of uneven sizes, with missing values, a ragged field and text."""
    random = np.random.default_rng(0)
    for number, rows in enumerate([5, 1, 9, 3, 0, 12, 7, 2, 30, 4, 6, 1, 8, 5]):
        group = random.integers(0, 20, rows)
        columns = {
            "file": np.full(rows, number),
            "x": random.normal(1e6, 1, rows),
            "group": group,
            "label": group % 2,
            "gaps": pa.array(group, mask=(group < 9) & (number == 5)),
            "hits": pa.array([[1.5] * (n % 4) for n in group], pa.list_(pa.float32())),
            "name": pa.array(["a" * n for n in group], pa.string()),
        }
        pq.write_table(pa.table(columns), folder / f"p{number}.parquet")
    return folder


def refuse_a_row(batch):
    if (batch["id"] == 6017).any():
        raise ValueError("not this one")
    return batch


def progress_after(reports, stage):
    """Return the progress of a stage that hears each report twice, as after a worker's loss."""
    progress = Progress()
    progress.begin(stage, 99)
    for report in reports * 2:
        progress.advance(*report)
    return progress
