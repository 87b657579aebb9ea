"""Null masks lie in their columns, and are written in the order in which they were met."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import DaskshardError
from daskshard.core.batch import Masked
from daskshard.sources import NetCDF, Parquet
from daskshard.sources.reading import read_piece
from tests.sources.netcdf.support import HOURS, write
from tests.sources.support import as_lists, rows_of, surveyed


def table(path, **columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path)


def batches(source):
    survey = surveyed(source)
    return [read_piece(source, piece, survey.schema) for piece in survey.pieces]


def test_a_mask_that_only_a_later_file_needs_comes_last(tmp_path):
    table(tmp_path / "k=1/a.parquet", late=[1, 2], early=[None, 2], other=[1, 2])
    table(tmp_path / "k=2/a.parquet", late=[1, None], early=[1, 2], other=[1, 2])
    source = Parquet(tmp_path)
    fields = list(surveyed(source).input_fields)
    assert fields == ["late", "early", "early_missing", "other", "late_missing", "k"]
    masks = [batch["late"].null_rows.tolist() for batch in batches(source)]
    assert masks == [[False, False], [False, True]]


def test_a_mask_of_items_that_is_met_first_comes_first(tmp_path):
    table(tmp_path / "a.parquet", x=[[1, None]] * 40 + [None], y=range(41))
    assert list(surveyed(Parquet(tmp_path)).input_fields) == [
        "x",
        "x_item_missing",
        "x_missing",
        "y",
    ]


def test_a_late_mask_of_a_netcdf_series_follows_that_series(tmp_path):
    for number, seen in enumerate([[5, 6], [7, -1]]):
        variables = {
            "seen": ("time x", np.reshape(seen, (2, 1)), {**HOURS, "_FillValue": -1}),
            "v": ("time", [1.0, 2.0]),
        }
        write(tmp_path / f"{number}.nc", variables)
    found = rows_of(NetCDF(tmp_path, window=2, coordinate="step"))
    assert list(found) == ["seen", "v", "seen_item_missing", "step"]
    assert found["seen_item_missing"][..., 0].tolist() == [[False, False], [False, True]]


@pytest.mark.parametrize("age", [[30, 40], [30.0, None]])
def test_a_column_that_is_named_like_a_mask_is_none(tmp_path, age):
    table(tmp_path / "a.parquet", age=age, other=[1, 2], age_missing=[True, False])
    source = Parquet(tmp_path)
    fields = surveyed(source).input_fields
    assert list(fields) == ["age", "other", "age_missing"]
    assert fields["age_missing"].mask_of is None
    assert not isinstance(batches(source)[0]["age"], Masked)


def test_a_null_folder_gives_a_mask(tmp_path):
    table(tmp_path / "k=3/a.parquet", x=[1])
    table(tmp_path / "k=__HIVE_DEFAULT_PARTITION__/a.parquet", x=[2])
    assert surveyed(Parquet(tmp_path)).input_fields["k_missing"].mask_of == "k"
    masks = [batch["k"].null_rows for batch in batches(Parquet(tmp_path))]
    assert np.concatenate(masks).tolist() == [False, True]
    named = Parquet(tmp_path, ["x", "k", "k_missing"])
    assert as_lists(rows_of(named)) == {"x": [1, 2], "k": [3, 0], "k_missing": [False, True]}


def test_a_column_does_not_pass_for_the_mask_of_a_null_folder(tmp_path):
    table(tmp_path / "k=3/a.parquet", k_missing=[True])
    table(tmp_path / "k=__HIVE_DEFAULT_PARTITION__/a.parquet", k_missing=[False])
    with pytest.raises(
        DaskshardError, match=r"a\.parquet: 'k' has missing values.*a column has that name"
    ):
        surveyed(Parquet(tmp_path))
