"""What the sources use of other libraries beyond their documentation."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard.core.storage.files import File
from daskshard.sources import NetCDF
from daskshard.sources.hdf5.pandas import _RawTable
from daskshard.sources.parquet import reader
from tests.sources.netcdf.support import rows, write


@pytest.fixture
def parquet(tmp_path):
    pq.write_table(pa.table({"a": [1, 2], "s": [{"x": 3}, {"x": 4}]}), tmp_path / "a.parquet")
    return str(tmp_path / "a.parquet")


def test_arrow_builds_its_index_of_names_in_the_method_that_we_override(parquet):
    calls = []

    class Watched(reader._Unindexed):
        def _build_nested_paths(self):
            calls.append(self)
            return super()._build_nested_paths()

    with Watched(parquet):
        assert len(calls) == 1


def test_arrows_reader_takes_columns_by_number(parquet):
    with open(parquet, "rb") as stream, reader.open_reader(File.find(parquet), stream) as opened:
        assert opened.column_paths == [["a"], ["s", "x"]]
        assert (opened.schema_arrow.names, opened.metadata.num_rows) == (["a", "s"], 2)
        assert opened.read_row_groups([0], [0], use_threads=False).to_pydict() == {"a": [1, 2]}
        (batch,) = opened.iter_batches(2, [0], [1], use_threads=False)
        assert batch.schema.names == ["s"]


def test_numba_takes_our_options_and_passes_arguments_as_we_do(tmp_path, monkeypatch):
    from daskshard.sources.parquet.sparse_pages.kernels import kernel

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    @kernel
    def double(numbers, place):
        return 2 * numbers[place]

    assert double(np.array([5, 7]), 1) == 14  # an unknown option or another order raises here


def test_h5py_lets_a_dataset_have_another_dtype(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=pd.to_datetime(["2020-01-01", "2020-01-02"]).date)
    frame.to_hdf(tmp_path / "a.h5", key="f", format="table")
    with h5py.File(tmp_path / "a.h5") as file:
        table = _RawTable(file["f/table"].id, readonly=True)
        assert table[0:2]["index"].tolist() == [day.toordinal() for day in frame.index]
        assert table.nbytes == 2 * table.dtype.itemsize


def test_pandas_keeps_its_layout(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]})
    frame.to_hdf(tmp_path / "a.h5", key="fixed")
    frame.to_hdf(tmp_path / "a.h5", key="table", format="table")
    with h5py.File(tmp_path / "a.h5") as file:
        fixed, table = file["fixed"], file["table"]
        assert (fixed.attrs["pandas_type"], fixed.attrs["nblocks"]) == (b"frame", 1)
        assert set(fixed) == {"axis0", "axis1", "block0_items", "block0_values"}
        assert "transposed" in fixed["block0_values"].attrs
        assert table.attrs["pandas_type"] == b"frame_table"
        assert {"values_cols", "non_index_axes", "levels", "info"} <= set(table.attrs)
        assert {"values_block_0_kind", "values_block_0_dtype"} <= set(table["table"].attrs)


def test_netcdf_renames_a_variable_that_only_shares_a_dimensions_name(tmp_path):
    values = np.arange(6.0).reshape(3, 2)
    path = write(tmp_path / "a.nc", {"x": ("time x", values)}, compression="zlib")
    with h5py.File(path) as file:
        assert "_nc4_non_coord_x" in file
    assert rows(NetCDF(path))["x"].tolist() == values.tolist()
