"""What the versions of the Smart Pixels script do to one file, in NumPy and plain TensorFlow."""

import json

import numpy as np
import pandas as pd

from daskshard.recipes._smartpixels_sample import simulate_clusters

LABELS = ["x-midplane", "y-midplane", "cotAlpha", "cotBeta"]
PIXELS = [str(256 * time + cell) for time in (0, 19) for cell in range(256)]
SHAPE = {"input_shape": (2, 16, 16), "use_time_stamps": [0, 19]}
V2P5_KEYS = {"noise": -1, "min_threshold": None, "max_threshold": None}


def write_file(folder, rows=120, seed=0, number=0):
    """Write simulated clusters on which the two containment columns disagree."""
    frame = pd.DataFrame(simulate_clusters(rows, seed))
    frame["original_atEdge"] = np.arange(rows) % 3 == 0
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / f"part.{number}.parquet")
    return frame


def charges_of(frame):
    return frame[PIXELS].to_numpy(float).reshape(-1, 2, 16, 16)


def logarithm(x):
    return np.sign(x) * np.log2(1 + np.abs(x))


def scales_of(x):
    values = x[x != 0]
    mean, std = values.mean(), np.sqrt(values.var() + 1e-10)
    z = (values - mean) / std
    return {
        "dataset_mean": [mean],
        "dataset_std": [std],
        "dataset_min": z.min(),
        "dataset_max": z.max(),
        "norm_factor_pos": np.percentile(z[z > 0], 99.7),
        "norm_factor_neg": np.percentile(-z[z < 0], 99.7),
    }


def standardized(x, scales):
    z = (x - scales["dataset_mean"]) / scales["dataset_std"]
    z /= np.where(z > 0, scales["norm_factor_pos"], scales["norm_factor_neg"])
    return np.where(x == 0, 0, z.clip(scales["dataset_min"], scales["dataset_max"]))


def labels_scale_of(frame):
    return np.percentile(frame[LABELS].abs(), 99, axis=0)


def write_folder(folder, frame, X, scales, **keys):
    """Write one batch with the metadata of v2, and any further keys."""
    import tensorflow as tf

    def feature(array):
        content = [tf.io.serialize_tensor(np.float32(array)).numpy()]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=content))

    folder.mkdir()
    y = frame[LABELS].to_numpy() / labels_scale_of(frame)
    features = tf.train.Features(feature={"X": feature(X), "y": feature(y)})
    with tf.io.TFRecordWriter(str(folder / "batch_0.tfrecord")) as writer:
        writer.write(tf.train.Example(features=features).SerializeToString())
    metadata = {
        "batch_size": len(X),
        "input_shape": [2, 16, 16],
        "recon_cols": PIXELS,
        "labels_list": LABELS,
        "to_standardize": True,
        "transpose": None,
        "shuffle": False,
        "seed": 13,
        "label_scale_pctl": 99,
        "norm_pos_pctl": 99.7,
        "norm_neg_pctl": 99.7,
        "tail_tol": 0.75,
        **scales,
        "labels_scale": labels_scale_of(frame).tolist(),
        "batch_metadata": [{"batch_idx": 0, "actual_batch_size": len(X)}],
    }
    (folder / "metadata.json").write_text(json.dumps(metadata | keys))
    return folder


def metadata_of(folder):
    return json.loads((folder / "metadata.json").read_text())


def add_keys(folder, **keys):
    (folder / "metadata.json").write_text(json.dumps(metadata_of(folder) | keys))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
