"""Whatever Python holds becomes the field that a user expects, or a short error."""

import datetime
import decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from daskshard import DaskshardError
from daskshard.core.batch import Ragged, with_zeros
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import conform, unify
from daskshard.sources.arrays.columns import Columns
from daskshard.sources.arrays.conversion import table_of

A = np.array


def converted(data, fields=None):
    return table_of(Columns.of(data, fields), fields)


def listed(batch):
    columns = {name: with_zeros(column) for name, column in flatten_batch(batch).items()}
    return {
        name: [row.tolist() for row in np.split(c.values, c.offsets[1:-1])]
        if isinstance(c, Ragged)
        else c.tolist()
        for name, c in columns.items()
    }


@pytest.mark.parametrize(
    ("values", "type", "rows", "masks"),
    [
        (A([1], ">i4"), "int32", [1], {}),
        (np.asfortranarray([[1, 2], [3, 4]]), "int64 (2)", [[1, 2], [3, 4]], {}),
        (range(2), "int64", [0, 1], {}),
        ([1, 2.5], "float64", [1, 2.5], {}),
        ([np.float16(0.5), 1], "float64", [0.5, 1], {}),
        ([[np.float16(1.5), 0]], "float64 (2)", [[1.5, 0]], {}),
        ([[pd.Timestamp(5)]], "int64 (1) in datetime64[ns]", [[5]], {}),
        ([[1, None], [2, 3]], "int64 (2)", [[1, 0], [2, 3]], {"v_item_missing": [[0, 1], [0, 0]]}),
        ([[[1, 2]], []], "int64 (ragged, 2)", [[[1, 2]], []], {}),
        (["a", np.nan], "bytes", [b"a", b""], {"v_missing": [False, True]}),
        (list(A([3], "M8[D]")), "int64 in datetime64[D]", [3], {}),
        (ak.Array([[1], []]), "int64 (ragged)", [[1], []], {}),
        ([1j, 2], "complex128", [1j, 2], {}),
        (["é", None], "bytes", ["é".encode(), b""], {"v_missing": [False, True]}),
        (A([["a", "bc"]]), "bytes (2)", [[b"a", b"bc"]], {}),
        (A([["a", None]], object), "bytes (2)", [[b"a", b""]], {"v_item_missing": [[False, True]]}),
        (np.ma.array([7, 8], mask=[0, 1]), "int64", [7, 0], {"v_missing": [False, True]}),
        ([A([1, 2]), A([3, 4])], "int64 (ragged)", [[1, 2], [3, 4]], {}),
        (pd.Series([A([1, 2]), A([3, 4])]), "int64 (2)", [[1, 2], [3, 4]], {}),
        ([[1, 2], [3, 4]], "int64 (2)", [[1, 2], [3, 4]], {}),
        ([A([1]), A([]), None], "int64 (ragged)", [[1], [], []], {"v_missing": [0, 0, 1]}),
        ([A([1], "i1"), A([0.5], "f4")], "float32 (ragged)", [[1], [0.5]], {}),
        ([np.ones((1, 2)), np.ones((0, 2))], "float64 (ragged, 2)", [[[1, 1]], []], {}),
        ([A(["a"]), A(["bb", "c"])], "bytes (ragged)", [[b"a"], [b"bb", b"c"]], {}),
        ([A(1), A(2)], "int64", [1, 2], {}),
        (A(["1970-02", "NaT"], "M8[M]"), "int64 in datetime64[D]", [31, 0], {"v_missing": [0, 1]}),
        (A([1], "m8[h]"), "int64 in timedelta64[s]", [3600], {}),
        ([pd.Timestamp(5)], "int64 in datetime64[ns]", [5], {}),
        ([pd.Timedelta(5)], "int64 in timedelta64[ns]", [5], {}),
        ([pd.Timestamp("1970-01-01 01:00", tz="CET")], "int64 in datetime64[us]", [0], {}),
        ([decimal.Decimal("0.1")], "float64", [0.1], {}),
        (
            pd.Series([2**60 + 1, None], dtype="Int64"),
            "int64",
            [2**60 + 1, 0],
            {"v_missing": [0, 1]},
        ),
        (pd.Series(["b", "a"], dtype="category"), "bytes", [b"b", b"a"], {}),
        (pd.Series([0, 1], dtype="Sparse[int64]"), "int64", [0, 1], {}),
        (pa.chunked_array([[1], [2]]), "int64", [1, 2], {}),
    ],
)
def test_values_keep_their_type(values, type, rows, masks):
    table = converted({"v": values})
    assert str(table.schema["v"]) == type
    assert listed(table.batch) == {"v": rows, **masks}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["a", 1], "objects of the type int, str"),
        ([2**53 + 1, 0.5], "objects of the type float, int"),
        ([A([2**53 + 1]), A([0.5])], "the integer 9007199254740993"),
        ([A([1], "u8"), A([-1])], "arrays of int64, uint64"),
        ([A([1]), A(["a"])], "arrays of <U1, int64"),
        ([np.ones((1, 2)), np.ones((1, 3))], "arrays that differ in more than their first axis"),
        ([[[1], [2, 3]]], "lists within lists of unequal length"),
        ([datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 3)], "objects of the type date"),
        ([pd.Timestamp(0), pd.Timestamp(0, tz="CET")], "times with and without a zone"),
        (A([1], "m8[M]"), r"values of the type timedelta64\[M\]"),
        ([{1, 2}], "objects of the type set"),
        ([[datetime.date(2020, 1, 1), 5]], "objects of the type date, int"),
        ([datetime.timedelta(1), 5], "objects of the type int, timedelta"),
        ([1.5, True], "objects of the type bool, float"),
        (scipy.sparse.csr_array(np.eye(2)), r"a sparse matrix \(toarray"),
        ([object()], "objects of the type object"),
        (pd.Series(pd.cut([1, 2], 2)), "categories of pandas.interval"),
    ],
)
def test_what_no_field_holds_exactly_is_refused(values, cause):
    with pytest.raises(DaskshardError, match=f"'v' holds {cause}"):
        converted({"v": values})


def test_members_are_named_by_their_path_and_chosen_by_it():
    records = A([(1, (2.5,))], [("a", "i2"), ("b", [("c", "f4")])])
    data = {"r": records, "d": [{"e": 3, "f": 4}], "g": {7: [5]}, "unused": object()}
    assert listed(converted(data, ["g", "d.f", "r"]).batch) == {
        "g.7": [5],
        "d.f": [4],
        "r.a": [1],
        "r.b.c": [2.5],
    }
    assert list(converted(np.zeros((2, 3))).schema) == ["x"]
    assert list(converted(pa.table({"a": [1]})).schema) == ["a"]


def test_a_named_index_is_a_field_and_unnamed_dates_get_a_warning():
    frame = pd.DataFrame({"a": [1]}, pd.to_datetime(["2020-01-01"]))
    assert list(converted(frame.rename_axis("time")).schema) == ["a", "time"]
    assert list(converted(frame.rename_axis("time")["a"]).schema) == ["a", "time"]
    assert "the index has no name" in converted(frame).warnings[0]
    assert not converted(frame.reset_index(drop=True)).warnings


@pytest.mark.parametrize(
    ("data", "fields", "message"),
    [
        ({"a": [1, 2], "b": [1]}, None, "differ in length: 2 rows in 'a', 1 row in 'b'"),
        ({"a": [1], "b": 1}, None, "'b' is of the type int, where an array"),
        ({"a": "text"}, None, "'a' is of the type str"),
        ({"alpha": [1]}, ["alpa"], "no field 'alpa'.*alpha"),
        ({"a": [1]}, ["a.b"], "no field 'a.b'"),
        ({1: [1], "1": [2]}, None, "Two columns are named '1'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "Two columns are named 'a'"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([2, 1], [1, 0])}, None, "different indexes"),
        ({}, None, "no columns"),
        (None, None, "Expected a dataframe or a dict of arrays .* not None"),
    ],
)
def test_what_makes_no_rows_is_refused(data, fields, message):
    with pytest.raises(DaskshardError, match=message):
        converted(data, fields)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([None], ["a"], {"v": [b"", b"a"], "v_missing": [True, False]}),
        ([None], [A([1])], {"v": [[], [1]], "v_missing": [True, False]}),
        ([None], A([[1, 2]]), {"v": [[0, 0], [1, 2]], "v_missing": [True, False]}),
        ([A([])], [A([[1, 2]], "i1")], {"v": [[], [[1, 2]]]}),
        ([[None]], [["a", "b"]], {"v": [[b""], [b"a", b"b"]], "v_item_missing": [[1], [0, 0]]}),
        ([1, np.nan], [2], {"v": [1, np.nan, 2]}),
        (pd.Series([np.nan]), ["a"], {"v": [b"", b"a"], "v_missing": [True, False]}),
        (pd.Series([np.nan]), pd.Series([np.nan]), {"v": [np.nan, np.nan]}),
        ([1, None], [0.5], {"v": [1, np.nan, 0.5]}),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), [[0.5, 1]], {"v": [[1, np.nan], [0.5, 1]]}),
        (A([1], "M8[s]"), A([1], "M8[ms]"), {"v": [1000, 1]}),
    ],
)
def test_parts_that_differ_come_to_one_type(one, other, expected):
    tables = [converted({"v": values}) for values in (one, other)]
    schema = unify(("part", table.schema) for table in tables)
    first, second = (
        listed({"v": conform("v", table.in_schema(schema)["v"], schema["v"])}) for table in tables
    )
    np.testing.assert_equal({name: first[name] + second[name] for name in first}, expected)
