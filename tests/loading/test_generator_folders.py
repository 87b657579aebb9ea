import json
import shutil

import numpy as np
import pytest

import daskshard
from daskshard.recipes._smartpixels_sample import write_clusters
from tests.support import tensorflow_batches

SIZES = [5, 5, 3, 0, 5, 5, 5, 5, 5, 5, 4, 2]


@pytest.fixture
def written(tmp_path):
    """Write a folder with TensorFlow, as the generator leaves it, and return its batches."""
    import tensorflow as tf

    def tensor(array):
        content = [tf.io.serialize_tensor(array).numpy()]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=content))

    rng, batches = np.random.default_rng(0), []
    for number, rows in enumerate(SIZES):
        batch = {"X": rng.random((rows, 13, 21, 2), "f"), "y": rng.random((rows, 4), "f")}
        examples = [
            tf.train.Example(features=tf.train.Features(feature={name: tensor(array)}))
            for name, array in sorted(batch.items(), reverse=number % 2)
        ]
        with tf.io.TFRecordWriter(str(tmp_path / f"batch_{number}.tfrecord")) as writer:
            writer.write(b"".join(example.SerializeToString() for example in examples))
        if rows:
            batches.append(batch)
    metadata = {
        "batch_size": 5,
        "input_shape": [2, 13, 21],
        "transpose": [0, 2, 3, 1],
        "recon_cols": [],
        "labels_list": list("abcd"),
        "batch_metadata": [{"actual_batch_size": 5}] * len(SIZES),
    }
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    return batches


def test_the_generators_folder_loads_in_order_with_the_rows_that_it_really_has(tmp_path, written):
    loader = daskshard.load(tmp_path)
    assert loader.rows == daskshard.verify(tmp_path).rows == sum(SIZES)
    np.testing.assert_equal(list(loader), written)
    (whole,) = daskshard.load(tmp_path, batch_size=100)
    assert np.array_equal(whole["X"], np.concatenate([batch["X"] for batch in written]))


@pytest.mark.usefixtures("written")
@pytest.mark.parametrize(
    "damage", [lambda b: None, lambda b: b[:-9], lambda b: b[:-9] + b"damaged!!", lambda b: b * 2]
)
def test_damage_in_the_generators_folder_is_named(tmp_path, damage):
    path = tmp_path / "batch_10.tfrecord"
    content = damage(path.read_bytes())
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    for check in (daskshard.verify, lambda folder: list(daskshard.load(folder))):
        with pytest.raises(daskshard.DaskshardError, match=r"batch_10\.tfrecord"):
            check(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_splits_own_folder_loads_in_its_dataset_and_alone(build, tmp_path, compression):
    write_clusters(tmp_path / "input", 1, 60)
    job = daskshard.recipes.smartpixels(
        tmp_path / "input",
        time_slices=[0, 19],
        batch_size=10,
        split={"train": 0.5, "val": 0.5},
        compression=compression,
    )
    out = build(job)
    alone = shutil.copytree(out / "val", tmp_path / "alone")
    dtypes = {"X": "float32", "y": "float32"}
    expected = tensorflow_batches(out, dtypes, "val", "GZIP" if compression == "gzip" else "")
    for loader in (daskshard.load(out, "val"), daskshard.load(out / "val"), daskshard.load(alone)):
        np.testing.assert_equal(list(loader), expected)
    assert daskshard.verify(out / "val") == daskshard.verify(alone) != daskshard.verify(out)
    with pytest.raises(daskshard.UsageError, match="train, val"):
        daskshard.load(out)

    shutil.copy(out / "val" / "batch_0.tfrecord", out / "val" / "batch_1.tfrecord")
    with pytest.raises(daskshard.DaskshardError, match=r"val/batch_1\.tfrecord"):
        list(daskshard.load(out / "val"))
    (out / "train" / "metadata.json").write_text("{")
    with pytest.raises(daskshard.DaskshardError, match=r"train/metadata\.json"):
        daskshard.verify(out / "train")


def test_fields_a_fraction_global_batches_and_a_cache_work_together(
    tmp_path, tmp_path_factory, written
):
    cache = tmp_path_factory.mktemp("cache")

    def labels(**options):
        options |= {"fields": "y", "fraction": 0.5, "global_batch_size": 6, "world_size": 2}
        ranks = [daskshard.load(tmp_path, rank=rank, **options) for rank in range(2)]
        return [
            row for step in zip(*ranks, strict=True) for own in step for row in own["y"].tolist()
        ]

    stored, expected = np.concatenate([batch["y"] for batch in written]).tolist(), labels()
    assert len(expected) == 25
    assert [row for row in stored if row in expected] == expected == labels(cache=cache)

    (copy,) = cache.rglob("batch_0.tfrecord")
    copy.write_bytes(copy.read_bytes()[:99] + b"damage" + copy.read_bytes()[105:])
    assert labels(cache=cache) == expected
    # Another file of the same size, under the same metadata.
    shutil.copy(tmp_path / "batch_1.tfrecord", tmp_path / "batch_0.tfrecord")
    assert labels(cache=cache) == labels() != expected

    store = tmp_path / "batch_4.tfrecord"
    store.write_bytes(store.read_bytes()[:999] + b"damage" + store.read_bytes()[1005:])
    with pytest.raises(daskshard.DaskshardError, match=f"^{store} is damaged"):
        labels(cache=tmp_path_factory.mktemp("empty"))
