"""What programs did with null masks in the first release, they still do."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardWarning, Job, sources, steps
from tests.support import manifest_of

pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")


def saved(folder, **tables):
    for name, columns in tables.items():
        (path := folder / name / "a.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.table(columns), path)
    return sources.Parquet(folder)


def rows_of(out):
    return {name: values.tolist() for name, values in daskshard.load(out)[0].items()}


def side_by_side(batch):
    return {"x": np.stack([values.astype("f4") for values in batch.values()], -1)}


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_function_gets_its_fields_in_the_order_of_writing(build, tmp_path, shuffle):
    """There, a mask that only a later file needs comes last."""
    source = saved(tmp_path, one={"a": [2], "b": [5]}, two={"a": [None, 3], "b": [6, 7]})
    out = build(Job(source, steps=[side_by_side], shuffle=shuffle))
    assert sorted(rows_of(out)["x"]) == [[0, 6, 1], [2, 5, 0], [3, 7, 0]]


def renaming(batch):
    return {name.replace("age", "z"): values for name, values in batch.items()}


def doubling(batch):
    batch["z"], batch["z_missing"] = batch["age"] * 2, batch["age_missing"]
    return batch


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ([renaming], [1, 9, 3]),
        ([doubling], [2, 9, 6]),
        ([steps.Copy("other", "z"), steps.Copy("age_missing", "z_missing")], [4, 9, 6]),
        ([steps.Copy("other", "z"), steps.Rename("age_missing", "z_missing")], [4, 9, 6]),
    ],
)
def test_a_mask_that_is_handed_on_to_another_field_is_its_mask(build, tmp_path, chain, expected):
    source = saved(tmp_path, one={"age": [1, None, 3], "other": [4, 5, 6]})
    found = rows_of(build(Job(source, steps=[*chain, steps.FillMissing("z", 9)])))
    assert found["z"] == expected
    assert "z_missing" not in found


def test_a_computed_field_with_a_masks_name_gets_a_warning(build, tmp_path):
    def step(batch):
        return {**batch, "other_missing": ~batch["age_missing"]}

    source = saved(tmp_path, one={"age": [1, None], "other": [4, 5]})
    with pytest.warns(DaskshardWarning, match="'other_missing' an ordinary field"):
        out = build(Job(source, steps=[step, steps.FillMissing("other", 9)]))
    assert rows_of(out)["other"] == [4, 5]


NULL_KEY = {"k=1": {"x": [1.0, 2.0]}, "k=__HIVE_DEFAULT_PARTITION__": {"x": [6.0]}}


def test_a_null_folder_takes_statistics_from_a_dataset_without_one(build, tmp_path):
    chain = [steps.Standardize("x"), steps.Drop("k")]
    train = build(Job(saved(tmp_path / "train", **{"k=1": {"x": [1.0, 3.0]}}), steps=chain))
    out = build(Job(saved(tmp_path / "val", **NULL_KEY), steps=chain, statistics_from=train))
    assert rows_of(out) == {"x": [-1, 0, 4]}


def test_a_mask_that_the_first_release_knew_by_name_alone_is_restored(build, tmp_path):
    chain = [steps.Standardize("x"), steps.Rename("k", "z"), steps.Cast("z_missing", "float32")]
    job = Job(saved(tmp_path, **NULL_KEY), steps=chain)
    manifest = manifest_of(out := build(job))
    manifest["written_by"] = "daskshard 0.1.0"
    del manifest["input_fields"]["k_missing"]["marks"]
    (out / "manifest.json").write_text(json.dumps(manifest))
    loader = daskshard.load(out)
    assert loader.restore("x", loader[0]["x"]) == pytest.approx([1, 2, 6])
    with pytest.warns(DaskshardWarning, match=r"took k_missing for a null mask.*--overwrite"):
        assert daskshard.build(job, out, quiet=True).up_to_date
