import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.core.batch import Masked, Ragged, Sparse, offsets_of, take, with_values, with_zeros
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import DTYPES, schema_of
from daskshard.core.storage.files import Folder
from daskshard.core.tables import from_table, gathered, to_table, unpacked
from daskshard.engine import frames
from daskshard.engine.staging import DamagedStaging, stage, unstage


@st.composite
def batches(draw):
    rows, rng = draw(st.integers(1, 9)), np.random.default_rng(draw(st.integers(0, 99)))
    batch = {}
    for name in "abc":
        dtype = draw(st.sampled_from(sorted(DTYPES)))
        kind = draw(st.sampled_from(["dense", "ragged", "sparse"]))
        shape = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
        offsets = offsets_of(rng.integers(0, 3, rows))
        numbers = rng.integers(0, 3, (offsets[-1] if kind == "ragged" else rows, *shape))
        texts = np.array([b"", b"a\0", b"\xff"], object)
        values = texts[numbers] if dtype == "bytes" else numbers.astype(dtype)
        if kind == "ragged":
            values = Ragged(values, offsets)
        batch[name] = Sparse.from_dense(values) if kind == "sparse" and dtype != "bytes" else values
        if draw(st.booleans()):
            items = with_values(values, numbers == 0) if shape or kind == "ragged" else None
            batch[name] = Masked(batch[name], rng.random(rows) < 0.5, items)
    return batch


def as_lists(batch):
    columns = {name: with_zeros(column) for name, column in flatten_batch(batch).items()}
    return {
        name: (c.values.tolist(), c.offsets.tolist()) if isinstance(c, Ragged) else c.tolist()
        for name, c in columns.items()
    }


@given(batches(), st.integers(0, 9), st.sampled_from([1, 40]))
def test_rows_survive_what_dask_does_to_a_frame(batch, cut, copies):
    batch = {f"{name}{copy}": column for copy in range(copies) for name, column in batch.items()}
    frame = frames.to_frame(to_table(batch), 100)
    assert (len(frame.columns) == 1) == (copies > 1)
    parts = [pickle.loads(pickle.dumps(frame.iloc[cut:])), frame.iloc[:cut]]
    found = frames.to_batch(pd.concat(parts), schema_of(batch))
    order = np.concatenate([part.index for part in parts]) - 100
    assert schema_of(found) == schema_of(batch)
    assert as_lists(found) == as_lists(take(batch, order))


@given(batches(), st.integers(0, 9), st.integers(0, 99))
def test_gathered_rows_are_those_of_each_table_in_turn(batch, cut, seed):
    table, rng = to_table(batch, packed=True), np.random.default_rng(seed)
    in_chunks = pa.concat_tables([table[:cut], table[cut:]])
    places = [rng.integers(table.num_rows, size=count) for count in (4, 0, 7)]
    found = gathered(zip([table, table, in_chunks], places, strict=True), schema_of(batch), 11)
    assert found.schema == to_table(batch).schema
    expected = take(batch, np.concatenate(places))
    assert as_lists(from_table(found, schema_of(batch))) == as_lists(expected)


@given(batches(), st.integers(0, 8))
def test_any_rows_of_a_packed_table_are_those_of_a_plain_one(batch, cut):
    packed = to_table(batch, packed=True)[cut:]
    assert unpacked(packed).equals(to_table(batch)[cut:])
    if packed.num_rows:
        expected = take(batch, slice(cut, None))
        assert as_lists(from_table(packed, schema_of(batch))) == as_lists(expected)


def test_damaged_staged_rows_are_never_read(tmp_path):
    batch, folder = {"a": np.arange(6.0)}, Folder(str(tmp_path))
    stage(folder, "0", batch, np.array([0, 0, 2, 2, 2, 2]), 3)
    assert unstage(folder, ["0"], 2, schema_of(batch), "")["a"].to_pylist() == [2, 3, 4, 5]
    whole = (tmp_path / "0").read_bytes()
    misled = whole[:32] + whole[:16] + whole[48:]  # the first section's entry, for the last's
    for damaged in (whole[:-1] + b"\1", whole[:-9] + b"\1" + whole[-8:], whole[:-8], misled):
        (tmp_path / "0").write_bytes(damaged)
        with pytest.raises(DamagedStaging):
            unstage(folder, ["0"], 2, schema_of(batch), "")
