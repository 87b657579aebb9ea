"""What the recipes, the sources and `export` are held against: plain reads, and a script."""

import os
import sys
import time
import types
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

LABELS = ["x-midplane", "y-midplane", "cotAlpha", "cotBeta"]


def _slices(text):
    return [int(number) for number in text.split(",")]


def _columns(slices):
    return [str(n * 256 + cell) for n in _slices(slices) for cell in range(256)] + LABELS


def _decode_and_write(columns, out, path):
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path, pre_buffer=False)
    for first in range(0, len(columns), 32):
        file.read(columns[first : first + 32], use_threads=False)
    chunks, rest = divmod(file.metadata.num_rows * len(columns) * 4, 2**20)
    with open(Path(out, path.name), "wb") as output:
        output.writelines([bytes(2**20)] * chunks + [bytes(rest)])
        output.flush()
        os.fsync(output.fileno())


def floor(source, slices, out):
    """Decode the wanted columns once, and write and sync as many bytes, on every core."""
    Path(out).mkdir()
    with ProcessPoolExecutor() as pool:
        work = partial(_decode_and_write, _columns(slices), out)
        list(pool.map(work, Path(source).glob("*.parquet")))


def pandas_read(source, slices):
    import pandas as pd

    for path in Path(source).glob("*.parquet"):
        pd.read_parquet(path, columns=_columns(slices))


def hdf5_read(source):
    import h5py

    def read(_, item):
        if isinstance(item, h5py.Dataset):
            item[()]

    for path in Path(source).rglob("*.hdf5"):
        with h5py.File(path) as file:
            file.visititems(read)


def netcdf_read(source):
    import xarray as xr

    for path in Path(source).glob("*.nc"):
        xr.load_dataset(path)


def _generator(script):
    """The user's own copy of the Smart Pixels script, or else the drop-in."""
    if script == "daskshard":
        from daskshard.compat import OptimizedDataGenerator

        return OptimizedDataGenerator
    sys.modules["qkeras"] = types.SimpleNamespace(quantized_bits=None)  # nothing here quantizes
    sys.path.insert(0, str(Path(script).parent))
    return __import__(Path(script).stem).OptimizedDataGenerator


def script_build(script, source, slices, out):
    _generator(script)(
        source,
        batch_size=5000,
        to_standardize=True,
        log_compression=True,
        input_shape=(len(_slices(slices)), 16, 16),
        use_time_stamps=_slices(slices),
        transpose=(0, 2, 3, 1),
        max_workers=os.cpu_count(),
        tfrecords_dir=out,
    )


def _second_epoch(epoch):
    for _ in range(2):
        start = time.perf_counter()
        for pixels in epoch():
            pixels.numpy().max()
    print(time.perf_counter() - start)


def generator_epoch(script, dataset, noisy):
    options = {"noise": [0, 80], "digitize": True} if noisy == "noisy" else {}
    batches = _generator(script)(load_from_tfrecords_dir=dataset, **options)
    _second_epoch(lambda: (batches[number][0] for number in range(len(batches))))


def tf_data_epoch(dataset):
    import tensorflow as tf

    def parse(record):
        example = tf.io.parse_single_example(record, {"X": tf.io.FixedLenFeature([], tf.string)})
        return tf.io.parse_tensor(example["X"], tf.float32)

    records = tf.data.TFRecordDataset([str(path) for path in Path(dataset).glob("*.tfrecord")])
    _second_epoch(lambda: records.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))


def root_read(source, step):
    """Read every value in one process, as uproot's manual does for a large file."""
    import uproot

    with uproot.open(f"{source}/events.root", array_cache=None) as file:
        tree = file["Events"]
        rows = sum(len(arrays) for arrays in tree.iterate(step_size=int(step)))
        assert rows == tree.num_entries


def zarr_read(source):
    """Read every value in one process, 32 MiB at a time, as a build's pieces do."""
    import zarr

    array = zarr.open_array(f"{source}/temperature", mode="r")
    for start in range(0, array.shape[0], 64):
        array[start : start + 64]


def numpy_export(dataset, out, format):
    import numpy as np

    import daskshard

    rows = np.concatenate([batch["X"] for batch in daskshard.load(dataset)])
    Path(out).mkdir()
    if format == "npy":
        np.save(f"{out}/X.npy", rows)
    else:
        np.savetxt(f"{out}/X.dat", rows.reshape(len(rows), -1), "%.9g")
