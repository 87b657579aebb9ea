"""A dataset written by a release opens, whole, in every later one.

The folders in datasets/ were written once, by the job that each manifest holds, and are never
written again. Those here are of `table()`, and test_stored_features.py opens the others. The
`GROUPED` ones were allowed five runs of groups a shard in the manifest.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import daskshard
from daskshard import samplers
from daskshard.format.manifest import FORMAT_VERSION
from tests.promises.stored_jobs import WRITERS

FOLDERS = Path(__file__).with_name("datasets").iterdir()
DATASETS = sorted(folder for folder in FOLDERS if folder.name not in WRITERS)
GROUPED = ("v2-batches", "v2-rows")
ROW = np.arange(20)


def table():
    return pa.table(
        {
            "row": ROW,
            "value": ROW * 1.5 + 100,
            "image": (ROW[:, None, None] + np.float32([[0, 0.25], [0.5, 0.75]])).tolist(),
            "trace": [[row] * (row % 3) for row in ROW.tolist()],
            "name": [f"é{row}" if row % 5 else None for row in ROW],
        }
    )


def test_every_format_version_has_a_dataset_of_each_layout():
    versions = range(1, FORMAT_VERSION + 1)
    names = {f"v{version}-{layout}" for version in versions for layout in ("batches", "rows")}
    assert names <= {folder.name for folder in DATASETS}


@pytest.mark.parametrize("folder", DATASETS, ids=lambda folder: folder.name)
def test_it_opens_whole(folder):
    assert daskshard.verify(folder).rows == len(ROW)
    found = []
    for split in ("train", "val"):
        loader = daskshard.load(folder, split)
        for batch in loader:
            values = loader.restore("value", batch["value"])
            found += [
                {
                    "row": batch["row"][i],
                    "value": pytest.approx(values[i], rel=1e-6),
                    "image": batch["image"][i].tolist(),
                    "trace": batch["trace"][i, : batch["trace_length"][i]].tolist(),
                    "name": None if batch["name_missing"][i] else batch["name"][i].decode(),
                }
                for i in range(len(values))
            ]
    assert sorted(found, key=lambda row: row["row"]) == table().to_pylist()


@pytest.mark.parametrize("folder", [one for one in DATASETS if one.name in GROUPED])
def test_its_groups_are_those_of_its_rows(folder):
    assert (folder / "train-00000-of-00001.tfgroups").exists()
    for split in ("train", "val"):
        for row in np.concatenate([batch["row"] for batch in daskshard.load(folder, split)]):
            sampler = samplers.RandomGroups(1, 1, must_include=[int(row)])
            assert set(daskshard.load(folder, split, sampler=sampler)[0]["row"]) == {row}


def test_its_side_fields_are_those_of_its_rows():
    folder = Path(__file__).with_name("datasets") / "v2-weights"
    assert (folder / "train-00000-of-00001.tfcolumns").exists()
    stored = daskshard.load(folder, "train", batch_size=len(ROW))[0]
    sampler = samplers.Weighted("weight")
    drawn = daskshard.load(folder, "train", batch_size=20_000, sampler=sampler)[0]["row"]
    shares = np.bincount(drawn, minlength=len(ROW))[stored["row"]] / len(drawn)
    assert shares == pytest.approx(stored["weight"] / stored["weight"].sum(), abs=0.01)


def test_a_newer_format_version_is_a_clear_error(tmp_path):
    manifest = shutil.copytree(DATASETS[0], tmp_path / "new") / "manifest.json"
    newer = {"format_version": FORMAT_VERSION + 1, "splits": "something else"}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | newer))
    with pytest.raises(daskshard.DaskshardError, match=r"format version \d+.* Upgrade daskshard"):
        daskshard.load(manifest.parent)
