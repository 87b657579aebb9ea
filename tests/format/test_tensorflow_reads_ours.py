import numpy as np
import pytest

from daskshard.core.batch import Ragged, values_of
from daskshard.core.schema import schema_of
from daskshard.format.layout import RecordFormat
from tests.datasets import assert_same, every_type, row_of, write_dataset
from tests.support import shard_paths, tensorflow_batches

COLUMNS = every_type()
IN_TENSORFLOW = {"none": "", "gzip": "GZIP"}


def tensorflow_type(column):
    dtype = values_of(column).dtype
    return "string" if dtype.hasobject else dtype.name


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_tensorflow_reads_every_type_in_batches(tmp_path, compression):
    write_dataset(tmp_path, COLUMNS, 2, compression=compression)
    dtypes = {name: tensorflow_type(column) for name, column in COLUMNS.items()}
    dtypes |= {f"{name}_length": "int32" for name in COLUMNS if "ragged" in name}
    batches = tensorflow_batches(tmp_path, dtypes, compression=IN_TENSORFLOW[compression])
    assert [len(batch["bool"]) for batch in batches] == [2, 2, 2, 1]
    found = {name: np.concatenate([batch[name] for batch in batches]) for name in dtypes}
    for name, column in COLUMNS.items():
        assert_same(found[name], values_of(column))
        if isinstance(column, Ragged):
            assert found[f"{name}_length"].tolist() == column.lengths.tolist()


@pytest.mark.parametrize(("compression", "tensors"), [("none", ()), ("gzip", tuple(COLUMNS))])
def test_tensorflow_reads_every_type_in_rows(tmp_path, compression, tensors):
    import tensorflow as tf

    options = {"layout": "rows", "compression": compression, "tensors": tensors}
    write_dataset(tmp_path, COLUMNS, 2, **options)
    format = RecordFormat(schema_of(COLUMNS), **options)
    kinds = {"float": tf.float32, "int64": tf.int64, "bytes": tf.string, "tensor": tf.string}
    spec = {name: tf.io.VarLenFeature(kinds[format.encoding(name)]) for name in COLUMNS}
    spec |= {f"{n}_length": tf.io.FixedLenFeature([], tf.int64) for n in COLUMNS if "ragged" in n}
    paths = list(map(str, shard_paths(tmp_path)))
    records = list(tf.data.TFRecordDataset(paths, IN_TENSORFLOW[compression]))
    assert len(records) == 7
    for row, record in enumerate(records):
        example = tf.io.parse_single_example(record, spec)
        for name, column in COLUMNS.items():
            expected, values = row_of(column, row), example[name].values
            if format.encoding(name) == "tensor":
                found = tf.io.parse_tensor(values[0], tensorflow_type(column)).numpy()
                assert_same(np.asarray(found, object if "bytes" in name else None), expected)
            else:
                assert_same(values.numpy(), expected.reshape(-1).astype(values.numpy().dtype))
            if isinstance(column, Ragged):
                assert example[f"{name}_length"].numpy() == len(expected)


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_the_index_gives_the_place_of_each_record_that_tensorflow_finds(tmp_path, layout):
    import tensorflow as tf

    shard = write_dataset(tmp_path, COLUMNS, 2, layout=layout) / "train-0.tfrecord"
    content, places = shard.read_bytes(), np.loadtxt(shard.with_suffix(".tfindex"), int)
    indexed = [content[offset + 12 : offset + length - 4] for offset, length in places]
    assert indexed == list(tf.data.TFRecordDataset(str(shard)).as_numpy_iterator())
