import numpy as np
import pytest

import daskshard
from daskshard.core.batch import Ragged, offsets_of
from tests.datasets import FORMS, assert_same, every_type, row_of, write_dataset


@pytest.mark.parametrize(("layout", "compression"), FORMS)
@pytest.mark.parametrize("as_tensors", [False, True])
def test_every_type_comes_back_bit_for_bit(tmp_path, layout, compression, as_tensors):
    columns = every_type() | {"row": np.arange(7)}
    tensors = tuple(columns) if as_tensors else ()
    write_dataset(tmp_path, columns, 2, layout=layout, compression=compression, tensors=tensors)
    assert daskshard.verify(tmp_path).rows == 7
    for options in ({}, {"batch_size": 5, "shuffle": True}):
        loader, seen = daskshard.load(tmp_path, **options), []
        for batch in loader:
            assert list(batch) == list(loader.fields)
            assert all(array.flags.writeable and array.flags.aligned for array in batch.values())
            seen += batch["row"].tolist()
            for place, row in enumerate(batch["row"]):
                for name, column in columns.items():
                    found = row_of(batch[name], place)
                    if isinstance(column, Ragged):
                        found, padding = np.split(found, [batch[f"{name}_length"][place]])
                        assert (padding == (b"" if found.dtype == object else 0)).all()
                    assert_same(found, row_of(column, row))
        assert sorted(seen) == list(range(7))


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_ragged_fields_come_padded_with_the_lengths_that_the_layout_names(tmp_path, layout):
    column = Ragged(np.arange(1.0, 4001), offsets_of([1000, 0, 3000]))
    columns, names = dict.fromkeys("abc", column), {"b": "steps", "c": None}
    loader = daskshard.load(write_dataset(tmp_path, columns, layout=layout, lengths=names))
    batch = loader[0]
    assert list(batch) == list(loader.fields) == ["a", "a_length", "b", "steps", "c"]
    assert_same(batch["steps"], np.array([1000, 0, 3000], np.int32))
    expected = np.zeros((3, 3000))
    expected[0, :1000], expected[2] = np.arange(1, 1001), np.arange(1001, 4001)
    assert_same(batch["c"], expected)
