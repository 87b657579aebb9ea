"""No parquet type loses a digit, a shape or a missing value in silence."""

import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskshard
from daskshard import DaskshardError, Job
from daskshard.sources import Parquet, Tensor
from tests.sources.parquet.support import extension_field, saved, table_of
from tests.sources.support import as_lists, rows_of, surveyed

NAT = -(2**63)
WITH_OR_WITHOUT_STATISTICS = pytest.mark.parametrize("write_statistics", [True, False])


@WITH_OR_WITHOUT_STATISTICS
@pytest.mark.parametrize("type", [pa.timestamp("us", "UTC"), pa.duration("s")])
def test_nat_is_missing_at_any_depth(tmp_path, type, write_statistics):
    table = {
        "t": pa.array([5, NAT, None], type),
        "l": pa.array([[NAT], [1], [2]], pa.list_(type)),
        "s": pa.array([{"t": 1}, {"t": 2}, {"t": NAT}], pa.struct([("t", type)])),
        "number": [NAT, 1, 2],
    }
    assert as_lists(rows_of(saved(tmp_path, table, write_statistics=write_statistics))) == {
        "t": [5, 0, 0],
        "t_missing": [False, True, True],
        "l": [[0], [1], [2]],
        "l_item_missing": [[True], [False], [False]],
        "s.t": [1, 2, 0],
        "s.t_missing": [False, False, True],
        "number": [NAT, 1, 2],
    }


@WITH_OR_WITHOUT_STATISTICS
@pytest.mark.parametrize("unit", ["ns", "hours", "datetime64[ns]", "seconds since 1970-01-01", "m"])
def test_nat_is_missing_in_integers_whose_unit_is_of_time(tmp_path, unit, write_statistics):
    types = {"t": pa.int64(), "l": pa.list_(pa.int64()), "s": pa.struct([("t", pa.int64())])}
    schema = pa.schema(pa.field(*pair, metadata={"unit": unit}) for pair in types.items())
    table = pa.table([[5, NAT], [[5], [NAT]], [{"t": 5}, {"t": NAT}]], schema=schema)
    found = as_lists(rows_of(saved(tmp_path, table, write_statistics=write_statistics)))
    if unit == "m":
        assert found == {"t": [5, NAT], "l": [[5], [NAT]], "s.t": [5, NAT]}
    else:
        masks = {"t_missing": [0, 1], "l_item_missing": [[0], [1]], "s.t_missing": [0, 1]}
        assert found == {"t": [5, 0], "l": [[5], [0]], "s.t": [5, 0]} | masks


def test_nat_is_missing_in_periods_and_among_finer_units(tmp_path):
    period = pa.array(pd.period_range("2020", periods=1, freq="M")).type
    periods = pa.ExtensionArray.from_storage(period, pa.array([NAT, 600]))
    found = rows_of(saved(tmp_path, {"p": periods}))
    assert as_lists(found) == {"p": [0, 600], "p_missing": [True, False]}

    times = [{"t": pa.array([NAT, 7], pa.timestamp(unit))} for unit in ("ms", "ns")]
    expected = {"t": [0, 7 * 10**6, 0, 7], "t_missing": [True, False] * 2}
    assert as_lists(rows_of(saved(tmp_path, *times))) == expected


def test_nat_is_found_where_fastparquet_left_it_out_of_the_statistics(tmp_path):
    table = {"t": pa.array([NAT, 77], pa.timestamp("ns"))}
    source = saved(tmp_path, table, compression=None, use_dictionary=False)
    content = (path := tmp_path / "part0.parquet").read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:].replace(np.int64(NAT).tobytes(), np.int64(77).tobytes())
    path.write_bytes(content[:start] + footer.replace(b"parquet-cpp", b"fastparquet"))
    assert rows_of(source)["t_missing"].tolist() == [True, False]


def test_nat_is_missing_among_int96_times(tmp_path):
    def int96(ticks):
        day, nanoseconds = divmod(ticks, 86_400 * 10**9)
        return nanoseconds.to_bytes(8, "little") + (day + 2_440_588).to_bytes(4, "little")

    table = {"t": pa.array([12345, 7], pa.timestamp("ns"))}
    source = saved(tmp_path, table, compression=None, use_deprecated_int96_timestamps=True)
    path = tmp_path / "part0.parquet"
    path.write_bytes(path.read_bytes().replace(int96(12345), int96(NAT)))
    assert as_lists(rows_of(source)) == {"t": [0, 7], "t_missing": [True, False]}


def decimals(*values, scale=0):
    numbers = [None if value is None else Decimal(value) for value in values]
    return {"d": pa.array(numbers, pa.decimal128(38, scale))}


@WITH_OR_WITHOUT_STATISTICS
@pytest.mark.parametrize("scale", [0, 10])
@pytest.mark.parametrize(
    ("large", "dtype"),
    [
        *((large, "float64") for large in (2**53, 2**53 + 2, 10**18, -(2**63))),
        *((large, "int64") for large in (2**53 + 1, 2**54 + 2, 1 - 2**63, 1234567890123456800)),
        (2**64 - 1, "uint64"),
    ],
)
def test_whole_decimals_stay_exact_if_one_file_has_a_large_one(
    tmp_path, large, dtype, scale, write_statistics
):
    files = [decimals(*values, scale=scale) for values in ([1], [*range(40), large], [2])]
    source = saved(tmp_path, *files, write_statistics=write_statistics)
    found = rows_of(source)["d"]
    assert (found.dtype, found.tolist()) == (dtype, [1, *range(40), large, 2])
    assert surveyed(source).warnings == []


@pytest.mark.parametrize(("other", "scale"), [("1.5", 18), (10**20, 0)])
def test_large_decimals_that_floats_hold_join_any_others(tmp_path, other, scale):
    source = saved(tmp_path, decimals(10**18, scale=scale), decimals(other, scale=scale))
    assert rows_of(source)["d"].tolist() == [1e18, float(other)]
    assert surveyed(source).warnings == []


@pytest.mark.parametrize(
    ("value", "rounded"), [(10**18, False), (2**53 + 1, True), ("0.100000000000000001", True)]
)
def test_a_tensor_reports_the_decimals_that_it_rounds(tmp_path, value, rounded):
    saved(tmp_path, decimals(value, scale=18) | {"x": [1.0]})
    source = Parquet(tmp_path, tensors={"t": Tensor(["x", "d"])})
    assert rows_of(source)["t"].tolist() == [[1, pytest.approx(float(value), rel=1e-15)]]
    reported = ["part0.parquet: 't' holds decimals" in text for text in surveyed(source).warnings]
    assert reported == [True] * rounded


def test_a_tensor_refuses_integers_that_floats_may_round(tmp_path):
    saved(tmp_path, {"x": [1.0], "id": [2**53 + 1]})
    with pytest.raises(DaskshardError, match=r"part0.parquet: 'id' holds integers past 2\^53"):
        rows_of(Parquet(tmp_path, tensors={"t": Tensor(["x", "id"])}))


def test_exact_decimals_have_masks_and_may_be_in_lists(tmp_path):
    large = 2**60 + 1
    lists = pa.array([[large], [None]], pa.list_(pa.decimal128(20, 0)))
    first, second = decimals(None, 1) | {"l": lists}, decimals(large, 2) | {"l": lists}
    assert as_lists(rows_of(saved(tmp_path, first, second))) == {
        "d": [0, 1, large, 2],
        "d_missing": [True, False, False, False],
        "l": [[large], [0]] * 2,
        "l_item_missing": [[False], [True]] * 2,
    }


@pytest.mark.parametrize(
    ("value", "rounded"),
    [
        ("1234.1", False),
        ("0.100000000000000006", False),  # a float64, written in full
        ("0.100000000000000001", True),
        ("9007199254740993.5", True),
        ("99999999999999999999.999999999999999999", True),
        (2**64 + 1, True),
    ],
)
def test_decimals_that_lose_a_digit_are_reported(tmp_path, value, rounded):
    source = saved(tmp_path, decimals(value, scale=18))
    assert rows_of(source)["d"].tolist() == [float(value)]
    reported = ["part0.parquet: 'd' holds decimals" in text for text in surveyed(source).warnings]
    assert reported == [True] * rounded


@pytest.mark.parametrize("other", [{"d": [0.5]}, decimals("0.5", scale=1), decimals(-1)])
def test_large_whole_decimals_never_join_what_would_change_them(tmp_path, other):
    with pytest.raises(DaskshardError, match=r"part\d\.parquet.*'d' holds"):
        rows_of(saved(tmp_path, decimals(2**63 + 1), other))


def test_another_datasets_floats_never_round_whole_decimals(build, tmp_path):
    saved(tmp_path, decimals(1), decimals(2**60 + 1))
    first = build(Job(Parquet(tmp_path / "part0.parquet")))
    with pytest.raises(DaskshardError, match="would round"):
        build(Job(Parquet(tmp_path / "part1.parquet"), statistics_from=first))


@pytest.mark.newer("pyarrow", "27")  # older Arrow can't read such rows
def test_fixed_shapes_stay_tensors_where_rows_are_null(build, tmp_path):
    pair, tensor = pa.list_(pa.int8(), 2), pa.fixed_shape_tensor(pa.int8(), (1, 2))
    rows = [[1, 2]] + [None] * 40
    table = {
        "floats": pa.array(rows, pa.list_(pa.float32(), 2)),
        "tensor": pa.ExtensionArray.from_storage(tensor, pa.array(rows, pair)),
        "nested": pa.array([row and [row] for row in rows], pa.list_(pair, 1)),
        "inner": pa.array([[row] for row in rows], pa.list_(pair)),
        "of_plain": pa.array([row and [row] for row in rows], pa.list_(pa.list_(pa.int8()), 1)),
        "s": pa.array([row and {"v": row} for row in rows], pa.struct([("v", pair)])),
        "plain": rows,
    }
    source = saved(tmp_path, table, row_group_size=8)
    found, null = rows_of(source), [False] + [True] * 40
    filled = np.int8([row or [0, 0] for row in rows])
    np.testing.assert_array_equal(found["floats"], [row or [np.nan] * 2 for row in rows])
    np.testing.assert_array_equal(found["s.v"], filled, strict=True)
    for name in ("tensor", "nested", "inner", "of_plain"):
        np.testing.assert_array_equal(found[name], filled[:, None], name, strict=True)
    for name in ("floats", "tensor", "nested", "of_plain", "s.v", "plain"):
        assert found[f"{name}_missing"].tolist() == null
    assert found["inner_item_missing"].tolist() == [[[flag] * 2] for flag in null]
    assert as_lists(found)["plain"] == [row or [] for row in rows]
    assert daskshard.load(build(Job(source))).fields["floats"].shape == (2,)


@pytest.mark.newer("pyarrow", "27")  # older Arrow can't read such rows
def test_null_rows_of_float_tensors_are_nan_whatever_their_own_files_type(tmp_path):
    files = [[[0.5, 1]], pa.array([None, [2, 3]], pa.list_(pa.int8(), 2)), pa.nulls(1)]
    found = rows_of(saved(tmp_path, *({"x": rows} for rows in files)))
    np.testing.assert_array_equal(found["x"], [[0.5, 1], [np.nan] * 2, [2, 3], [np.nan] * 2])


@pytest.mark.parametrize("shape", [b"[2, 3]", pickle.dumps((2, 3), 5)])
@pytest.mark.parametrize(("version", "lists"), [("", pa.list_), ("_v2", pa.large_list)])
def test_rays_tensors_keep_their_shape(tmp_path, version, lists, shape):
    field = extension_field("x", lists(pa.int8()), f"ray.data.arrow_tensor{version}", shape)
    found = rows_of(saved(tmp_path, table_of(field, [range(6), None])))
    assert found["x"].tolist() == [[[0, 1, 2], [3, 4, 5]], [[0, 0, 0], [0, 0, 0]]]
    with pytest.raises(DaskshardError, match=r"'x' has rows that don't fill its shape \(2, 3\)"):
        rows_of(saved(tmp_path, table_of(field, [range(5)])))


def test_tensors_of_their_own_shapes_are_ragged_or_else_keep_data_and_shape(tmp_path):
    storage = pa.struct([("data", pa.large_list(pa.int8())), ("shape", pa.list_(pa.int64()))])
    field = extension_field("x", storage, "ray.data.arrow_variable_shaped_tensor", "2")

    def read(*shapes, **options):
        rows = [shape and {"data": range(np.prod(shape)), "shape": shape} for shape in shapes]
        return as_lists(rows_of(saved(tmp_path, table_of(field, rows), **options)))

    assert read([1, 2], None, [2, 2]) == {
        "x": [[[0, 1]], [], [[0, 1], [2, 3]]],
        "x_missing": [False, True, False],
    }
    assert read([1, 2], [2, 1]) == {"x.data": [[0, 1]] * 2, "x.shape": [[1, 2], [2, 1]]}
    assert read([1, 2], fields=["x.data"]) == {"x.data": [[0, 1]]}


def test_hugging_faces_arrays_stay_tensors_where_rows_are_null(tmp_path):
    name = "datasets.features.features.Array2DExtensionType"
    field = extension_field("x", pa.list_(pa.list_(pa.int8())), name, json.dumps([[1, 2], "int8"]))
    found = rows_of(saved(tmp_path, table_of(field, [[[1, 2]], None])))
    assert as_lists(found) == {"x": [[[1, 2]], [[0, 0]]], "x_missing": [False, True]}
