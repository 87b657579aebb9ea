"""Shuffled batches of the fields `x` and `number`, from daskshard and from its peers.

A reader does its imports, and returns a function that opens a store and goes through one epoch.
"""

from pathlib import Path

BATCH_SIZE = 256
BUFFER_ROWS = 10_000


def _exact_shuffle(rows, epoch):
    import numpy as np

    order = np.random.default_rng(epoch).permutation(rows)
    return (order[start : start + BATCH_SIZE] for start in range(0, rows, BATCH_SIZE))


def loader(store, shape):
    from daskshard import load

    def batches(epoch):
        for batch in load(store, shuffle=True).iterate(epoch=epoch):
            yield batch["x"], batch["number"]

    return batches


def to_tensorflow(store, shape):
    from daskshard import load

    def batches(epoch):
        for batch in load(store, shuffle=True, seed=epoch).to_tensorflow():
            yield batch["x"], batch["number"].numpy()

    return batches


def memory_map(store, shape):
    """The floor of an exact shuffle: no framing, and no checksum."""
    import numpy as np

    def batches(epoch):
        x = np.asarray(np.load(store, mmap_mode="r"))
        for numbers in _exact_shuffle(len(x), epoch):
            yield x.take(numbers, 0), numbers

    return batches


def array_record(store, shape):
    """Set for random access, with one call for each batch."""
    import numpy as np
    from array_record.python.array_record_module import ArrayRecordReader

    row = np.dtype([("x", "f4", shape), ("number", "i8")])

    def batches(epoch):
        reader = ArrayRecordReader(store, "readahead_buffer_size:0")
        for numbers in _exact_shuffle(reader.num_records(), epoch):
            batch = np.frombuffer(b"".join(reader.read(numbers.tolist())), row)
            yield np.ascontiguousarray(batch["x"]), batch["number"]

    return batches


def hugging_face(store, shape):
    """In the Arrow format, which spares it any conversion of single rows."""
    import datasets

    def batches(epoch):
        table = datasets.load_from_disk(store).shuffle(seed=epoch, keep_in_memory=True)
        for batch in table.with_format("arrow").iter(BATCH_SIZE):
            x = batch["x"].combine_chunks().flatten().to_numpy()
            yield x.reshape(-1, *shape), batch["number"].to_numpy()

    return batches


def _records(store):
    import tensorflow as tf

    return tf.data.TFRecordDataset(sorted(map(str, Path(store).glob("*.tfrecord"))))


def tf_data_rows(store, shape):
    """Shards of the `rows` layout, through a shuffle buffer, and parsed a batch at a time."""
    import tensorflow as tf

    features = {
        "x": tf.io.FixedLenFeature(shape, tf.float32),
        "number": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(records):
        return tf.io.parse_example(records, features)

    def batches(epoch):
        records = _records(store).shuffle(BUFFER_ROWS, epoch).batch(BATCH_SIZE)
        for batch in records.map(parse, tf.data.AUTOTUNE).prefetch(4):
            yield batch["x"], batch["number"].numpy()

    return batches


def tf_data_batches(store, shape):
    """Shards of the `batches` layout, through a buffer as large. No record's rows are shuffled."""
    import tensorflow as tf

    features = dict.fromkeys(("x", "number"), tf.io.FixedLenFeature([], tf.string))

    def parse(record):
        tensors = tf.io.parse_single_example(record, features)
        x = tf.io.parse_tensor(tensors["x"], tf.float32)
        return x, tf.io.parse_tensor(tensors["number"], tf.int64)

    def batches(epoch):
        records = _records(store).shuffle(BUFFER_ROWS // BATCH_SIZE, epoch)
        for x, numbers in records.map(parse, tf.data.AUTOTUNE).prefetch(4):
            yield x, numbers.numpy()

    return batches
