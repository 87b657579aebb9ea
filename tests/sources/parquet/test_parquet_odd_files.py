"""Parquet files whose writers keep things in unexpected places."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, recipes


@pytest.fixture
def convert(build, tmp_path):
    def convert(*tables, fields=None, **options):
        for number, table in enumerate(tables):
            pq.write_table(pa.table(table), tmp_path / f"part{number}.parquet", **options)
        batch = daskshard.load(build(recipes.auto(tmp_path, fields=fields)))[0]
        return {name: values.tolist() for name, values in batch.items()}

    return convert


def test_a_named_range_index_is_a_field(convert):
    even = pd.DataFrame({"v": [1, 2, 3]}, pd.RangeIndex(14, 8, -2, name="id"))
    uneven = pd.DataFrame({"v": [4, 5, 6]}, pd.Index([20, 25, 26], name="id"))
    assert convert(even) == {"v": [1, 2, 3], "id": [14, 12, 10]}
    assert convert(even, uneven, fields=["id"]) == {"id": [14, 12, 10, 20, 25, 26]}


def test_dasks_unnamed_index_is_no_field(convert):
    assert convert({"v": [1], "__null_dask_index__": [0]}) == {"v": [1]}


def test_a_column_may_have_an_empty_name(convert):
    assert convert({"": [1], "b": [2]}) == {"": [1], "b": [2]}


def test_int96_times_never_wrap(convert):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert convert({"t": [datetime.datetime(1970, 1, 1, 0, 0, 1)]}, **options) == {"t": [10**9]}
    with pytest.raises(DaskshardError, match="INT96"):
        convert({"t": [datetime.datetime(9999, 12, 31)]}, **options)


def test_a_struct_member_may_not_hide_behind_a_column(convert):
    with pytest.raises(DaskshardError, match="Rename one"):
        convert({"a": [{"b": 1}], "a.b": [10]})


def test_masks_never_replace_another_files_column(convert):
    with pytest.raises(DaskshardError, match="a column has that name"):
        convert({"x": [1, None]}, {"x": [1], "x_missing": [True]})


def test_a_run_of_empty_inner_lists_is_deep_raggedness(convert):
    with pytest.warns(DaskshardWarning, match="lists within lists of unequal length"):
        assert convert({"k": [0] * 32, "s": [[[1, 2]]] * 16 + [[[]]] * 16}).keys() == {"k"}


def test_row_groups_may_have_categories_of_their_own(build, tmp_path):
    names = [f"c{number}" for number in range(200)]
    tables = [pa.table(pd.DataFrame({"c": pd.Categorical(n)})) for n in (names[:100], names[100:])]
    with pq.ParquetWriter(tmp_path / "a.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    found = daskshard.load(build(recipes.auto(tmp_path)))[0]["c"]
    assert found.tolist() == [name.encode() for name in names]


def test_statistics_from_refuses_a_finer_time_unit(build, tmp_path):
    for unit in ("us", "ns"):
        pq.write_table(pa.table({"t": pa.array([1, 2], pa.timestamp(unit))}), tmp_path / unit)
    train = build(recipes.auto(tmp_path / "us", standardize=["t"]))
    with pytest.raises(DaskshardError, match="must match"):
        build(recipes.auto(tmp_path / "ns", standardize=["t"], statistics_from=train))


def test_smartpixels_looks_past_a_first_file_with_nothing_in_it(tmp_path):
    pd.DataFrame().to_parquet(tmp_path / "part.0.parquet")
    pd.DataFrame(np.ones((2, 2)), columns=["0", "y"]).to_parquet(tmp_path / "part.1.parquet")
    with pytest.warns(DaskshardWarning, match="no rows"):
        assert daskshard.plan(recipes.smartpixels(tmp_path, sensor=(1, 1), labels=["y"])).rows


def test_repeated_text_is_planned_at_its_decoded_size(tmp_path):
    pq.write_table(pa.table({"s": ["x" * 2000, "y" * 2000] * 500}), tmp_path / "a.parquet")
    assert daskshard.plan(recipes.auto(tmp_path)).output_bytes == pytest.approx(2e6, rel=0.1)


def test_a_column_whose_name_is_no_text_is_a_short_error(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"name": [1.0]}), path, store_schema=False)
    path.write_bytes(path.read_bytes().replace(b"name", b"n\xffme"))
    with pytest.raises(DaskshardError, match=r"a\.parquet can't be read"):
        daskshard.plan(recipes.auto(path))
