from dataclasses import replace

import h5py
import numpy as np
import pytest
from distributed import Client

import daskshard
from daskshard import recipes
from daskshard.cluster.existing import ActiveClient
from daskshard.errors import DaskshardError, UsageError
from tests.support import shard_bytes, shard_paths

ROWS, CLASSES, FRAME = 2400, 4, 8
ROW = np.arange(ROWS)
LABEL, SNR = ROW * CLASSES // ROWS, ROW % 26 * 2 - 20
LISTS = {"train": ROW[ROW % 8 > 1], "test": ROW[ROW % 8 == 0], "validation": np.array([9])}


def write_frames(path, **changed):
    """Write simulated frames, sorted by class. A frame's first value is its row number."""
    frames = (ROW[:, None] + np.arange(FRAME * 2) / 16).astype("f4").reshape(ROWS, FRAME, 2)
    datasets = {"X": frames, "Y": np.eye(CLASSES, dtype="i8")[LABEL], "Z": SNR[:, None]} | changed
    with h5py.File(path, "w") as file:
        file.update({name: values for name, values in datasets.items() if values is not None})
    return path


def write_lists(folder, lists):
    for name, rows in lists.items():
        np.savetxt(folder / f"{name}.csv", rows, "%d")
    return {f"{name}_indexes": folder / f"{name}.csv" for name in lists}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    options = write_lists(folder, LISTS)
    job = recipes.radioml(write_frames(folder / "frames.hdf5"), n_per_shard=170, **options)
    return replace(job, piece_bytes=60_000)


@pytest.fixture(scope="module")
def out(build, job):
    return build(job)


def input_rows(out, split="train"):
    return np.concatenate([b["observation"][:, 0, 0] for b in daskshard.load(out, split)])


@pytest.mark.parametrize("split", LISTS)
def test_tensorflow_reads_every_listed_row_with_its_own_label_and_snr(out, split):
    import tensorflow as tf

    spec = {
        "observation": tf.io.FixedLenFeature([FRAME * 2], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.int64),
        "snr": tf.io.FixedLenFeature([], tf.int64),
    }
    records = tf.data.TFRecordDataset(list(map(str, shard_paths(out, split))))
    parsed = records.map(lambda record: tf.io.parse_single_example(record, spec))
    (found,) = parsed.batch(ROWS).as_numpy_iterator()
    rows = found["observation"][:, 0].astype(int)
    np.testing.assert_array_equal(np.sort(rows), LISTS[split])
    np.testing.assert_array_equal(found["observation"], rows[:, None] + np.arange(FRAME * 2) / 16)
    np.testing.assert_array_equal(found["label"], LABEL[rows])
    np.testing.assert_array_equal(found["snr"], SNR[rows])


def test_shards_are_named_and_filled_as_array_split_makes_them(out):
    expected = {f"train-{n:02}-11": len(p) for n, p in enumerate(np.array_split(range(1800), 11))}
    expected |= {"test-0-2": 150, "test-1-2": 150, "validation-0-1": 1}
    assert {path.stem for path in out.glob("*.tfrecord")} == set(expected)
    assert {p.stem: len(p.read_text().splitlines()) for p in out.glob("*.tfindex")} == expected


def test_the_loader_gives_frames_and_scalars(out):
    shapes = {name: (a.shape, a.dtype.name) for name, a in daskshard.load(out, "train")[0].items()}
    assert shapes == {
        "observation": ((128, FRAME, 2), "float32"),
        "label": ((128,), "int64"),
        "snr": ((128,), "int64"),
    }


def test_every_shard_mixes_the_classes_and_a_place_tells_nothing_of_the_input(out):
    rows = input_rows(out).astype(int)
    for shard in np.array_split(rows, 11):
        shares = np.bincount(LABEL[shard], minlength=CLASSES) / len(shard)
        assert abs(shares - 1 / CLASSES).max() < 4 * np.sqrt(0.25 * 0.75 / len(shard))
    chance = 4 / np.sqrt(len(rows))
    assert abs(np.corrcoef(rows, np.arange(len(rows)))[0, 1]) < chance
    assert abs(np.corrcoef(rows[1:], rows[:-1])[0, 1]) < chance


@pytest.mark.slow
def test_the_bytes_depend_on_the_seed_and_not_on_pieces(build, job, out):
    assert shard_bytes(build(replace(job, piece_bytes=10**6))) == shard_bytes(out)
    other = input_rows(build(replace(job, seed=1)))
    assert (other == input_rows(out)).mean() < 0.01
    np.testing.assert_array_equal(np.sort(other), LISTS["train"])


def test_one_worker_gives_the_bytes_of_two(job, out, tmp_path):
    addresses = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    addresses["worker_dashboard_address"] = "127.0.0.1:0"
    with Client(
        processes=False, n_workers=1, threads_per_worker=1, set_as_default=False, **addresses
    ) as single:
        daskshard.build(job, tmp_path, cluster=ActiveClient(single), quiet=True)
    assert shard_bytes(tmp_path) == shard_bytes(out)


def test_fractions_can_take_the_place_of_lists_and_the_shuffle_can_be_off(build, job):
    shares = {"train": 0.75, "test": 0.25}
    out = build(recipes.radioml(job.source.paths, split=shares, contiguous=True, shuffle=False))
    np.testing.assert_array_equal(input_rows(out, "test"), ROW[1800:])
    with pytest.raises(UsageError, match="not both"):
        recipes.radioml(job.source.paths, split=shares, train_indexes="train.csv")


@pytest.mark.parametrize(
    ("lists", "datasets", "kept", "message"),
    [
        ({"train": [1, 2], "test": [3, 2]}, {}, None, r"test\.csv.*line 2.*train"),
        ({"train": [1, ROWS]}, {}, None, r"train\.csv.*line 2.*2,?400"),
        ({}, {"Z": SNR[1:]}, None, r"frames\.hdf5: its datasets differ in length"),
        ({}, {"Y": None}, None, r"frames\.hdf5: there is no dataset 'Y'"),
        ({}, {}, 50_000, r"frames\.hdf5 is cut short"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    build, tmp_path, lists, datasets, kept, message
):
    path = write_frames(tmp_path / "frames.hdf5", **datasets)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DaskshardError, match=message):
        build(recipes.radioml(path, **write_lists(tmp_path, lists)), tmp_path / "out")
    assert not [file for file in tmp_path.glob("out/**/*") if file.is_file()]
