"""Parquet files as people save them, through a build and back."""

import datetime
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, DaskshardError, DaskshardWarning, Job
from daskshard.planning.memory import check_pieces
from daskshard.planning.survey import survey_inputs
from daskshard.sources import Parquet, Tensor
from daskshard.steps import Standardize
from tests.support import manifest_of, shard_bytes


@pytest.fixture
def save(tmp_path):
    def save(*tables, **options):
        for number, table in enumerate(tables):
            pq.write_table(pa.table(table), tmp_path / f"part{number}.parquet", **options)
        return tmp_path

    return save


@pytest.fixture
def convert(build, save):
    def convert(*tables, fields=None, **options):
        return daskshard.load(build(Job(Parquet(save(*tables, **options), fields))))[0]

    return convert


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name, strict=True)


def texts(*items):
    return np.array(items, object)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "use_dictionary": False, "row_group_size": 1},
        {"compression": "lz4", "data_page_version": "2.0", "write_statistics": False},
        {"compression": "brotli", "use_dictionary": False, "use_byte_stream_split": ["float32"]},
    ],
)
def test_numbers_keep_their_values_and_dtypes(convert, options):
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    table = {n: np.array([np.iinfo(n).min, 1, np.iinfo(n).max], n) for n in integers}
    table |= {f"float{n}": np.array([-0.1, np.nan, np.inf], f"float{n}") for n in (16, 32, 64)}
    table["flag"] = np.array([True, False, True])
    assert_same(convert(table, **options), table)


def test_files_that_differ_come_to_one_schema_by_name(convert):
    found = convert(
        {"a": np.float32([0.1]), "b": np.int8([1]), "c": pa.nulls(1), "d": [1], "e": [None]},
        {"d": pa.array([None], pa.float64()), "c": ["x"], "b": [2**60 + 1], "a": [0.1], "e": [[7]]},
    )
    expected = {
        "a": np.array([np.float32(0.1), 0.1], "f8"),
        "b": np.array([1, 2**60 + 1]),
        "c": texts(b"", b"x"),
        "c_missing": np.array([True, False]),
        "d": np.array([1, 0]),
        "d_missing": np.array([False, True]),
        "e": np.array([[0], [7]]),
        "e_missing": np.array([True, False]),
    }
    assert_same(found, expected)


@pytest.mark.parametrize(
    "other",
    [{"b": [1]}, {"a": ["x"]}, {"a": np.uint64([1])}, {"a": [[1]]}, {"a": [1], "b": [1]}],
)
def test_files_that_disagree_are_both_named(convert, other):
    with pytest.raises(DaskshardError, match=r"(?=.*part0\.parquet)(?=.*part1\.parquet)"):
        convert({"a": [1]}, other)


def test_integers_join_floats_only_where_they_stay_exact(convert):
    assert_same(convert({"a": [3, None]}, {"a": [0.5]}), {"a": np.array([3, np.nan, 0.5])})
    for values in ([2**53 + 1], [2**53 + 1, None]):
        with pytest.raises(DaskshardError, match=r"part0\.parquet.*9007199254740993"):
            convert({"a": values}, {"a": [0.5]})


def test_a_file_with_no_rows_is_skipped_but_some_must_have_rows(convert):
    with pytest.raises(DaskshardError, match="no rows in"):
        convert({"a": pa.array([], pa.int8())})
    with pytest.warns(DaskshardWarning, match=r"no rows: .*part0"):
        assert_same(convert({"other": pa.array([])}, {"a": [1]}), {"a": np.array([1])})


def test_pandas_unnamed_index_is_a_field_only_if_asked_for(convert):
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[9, 4, 5])
    assert convert(frame).keys() == {"a"}
    assert convert(frame, fields=["__index_level_0__"])["__index_level_0__"].tolist() == [9, 4, 5]


@pytest.mark.parametrize("write_statistics", [True, False])
def test_nulls_are_nan_or_are_masked(convert, write_statistics):
    table = {"f": [1.5, None], "i": [2**62 + 1, None], "b": [True, None], "t": ["é", None]}
    table |= {"l": [[1, None], None], "whole": [1, 2]}
    expected = {
        "f": np.array([1.5, np.nan]),
        "i": np.array([2**62 + 1, 0]),
        "b": np.array([True, False]),
        "t": texts("é".encode(), b""),
        "l": np.array([[1, 0], [0, 0]]),
        "l_length": np.int32([2, 0]),
        "l_item_missing": np.array([[False, True], [False, False]]),
        "l_item_missing_length": np.int32([2, 0]),
        "whole": np.array([1, 2]),
        **{f"{name}_missing": np.array([False, True]) for name in "ibtl"},
    }
    assert_same(convert(table, write_statistics=write_statistics), expected)


def test_nulls_stay_out_of_statistics_and_are_counted(build, save):
    folder = save({"f": [1.0, None, 3.0], "i": [10, None, 30]})
    out = build(Job(Parquet(folder), steps=[Standardize("f"), Standardize("i")]))
    for name in "fi":
        np.testing.assert_array_equal(daskshard.load(out)[0][name], [-1, np.nan, 1])
        assert manifest_of(out)["splits"]["train"]["after"][name]["missing"] == 1


def test_a_mask_never_takes_a_columns_name(convert):
    with pytest.raises(DaskshardError, match="a new field 'a_missing' would mark, but a column"):
        convert({"a": [1, None], "a_missing": [5, 6]})
    with pytest.raises(DaskshardError, match="a_missing"):
        convert({"a": [1, 2], "a_missing": [5, 6]}, {"a": [1, None]})


def test_text_times_and_decimals(build, save):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5)
    first = {
        "binary": [b"\0\xff\0"],
        "category": pa.array(["x"]).dictionary_encode(),
        "time": pa.array([moment], pa.timestamp("ms")),
        "day": [moment.date()],
        "span": pa.array([7], pa.duration("s")),
        "price": [Decimal("1234567.123456789")],
    }
    out = build(Job(Parquet(save(first, first | {"time": pa.array([moment], pa.timestamp("us"))}))))
    expected = {
        "binary": texts(b"\0\xff\0"),
        "category": texts(b"x"),
        "time": np.array([1577934245 * 10**6]),
        "day": np.array([18263]),
        "span": np.array([7]),
        "price": np.array([1234567.123456789]),
    }
    assert_same(daskshard.load(out)[0], {name: row.repeat(2) for name, row in expected.items()})
    fields = manifest_of(out)["records"]["fields"]
    units = [fields[name]["unit"] for name in ("time", "day", "span")]
    assert units == ["datetime64[us]", "datetime64[D]", "timedelta64[s]"]


def test_lists_of_one_length_and_tensor_types_are_tensors(convert):
    cube = np.arange(48.0).reshape(2, 2, 3, 4)
    table = {
        "list": [[1, 2], [3, 4]],
        "nested": cube.tolist(),
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(cube),
        "permuted": pa.FixedShapeTensorArray.from_numpy_ndarray(cube.swapaxes(2, 3)),
        "words": [["a", "b"], ["", "c"]],
    }
    expected = {
        "list": np.array([[1, 2], [3, 4]]),
        "nested": cube,
        "fixed": np.int8([[1, 2], [3, 4]]),
        "tensor": cube,
        "permuted": cube.swapaxes(2, 3),
        "words": texts([b"a", b"b"], [b"", b"c"]),
    }
    assert_same(convert(table), expected)


def test_lists_are_ragged_if_any_two_rows_differ(convert):
    found = convert({"a": [[1], [2]], "p": [[], []]}, {"a": [[3, 4]], "p": [[[0.5, 1.5]]]})
    expected = {
        "a": np.array([[1, 0], [2, 0], [3, 4]]),
        "a_length": np.int32([1, 1, 2]),
        "p": np.array([[[0, 0]], [[0, 0]], [[0.5, 1.5]]]),
        "p_length": np.int32([0, 0, 1]),
    }
    assert_same(found, expected)


def test_a_struct_gives_a_field_for_each_member(convert):
    table = {"s": [{"a": 1, "t": {"b": 0.5}}, None], "hits": [[{"e": 2.0}], [{"e": 3.0}]]}
    expected = {
        "s.a": np.array([1, 0]),
        "s.a_missing": np.array([False, True]),
        "s.t.b": np.array([0.5, np.nan]),
        "hits.e": np.array([[2.0], [3.0]]),
    }
    assert_same(convert(table), expected)
    assert_same(convert(table, fields=["s.t"]), {"s.t.b": expected["s.t.b"]})


def test_maps_and_deep_raggedness_are_left_out_unless_asked_for(convert):
    table = {"m": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "deep": [[[1], [2, 3]]]}
    with pytest.warns(DaskshardWarning, match="Left out .* m, deep"):
        assert convert(table | {"a": [1]}).keys() == {"a"}
    for name in table:
        with pytest.raises(DaskshardError, match=f"'{name}' is a map, or is ragged"):
            convert(table, fields=[name])


def test_only_the_wanted_columns_are_decoded(build, save):
    values = np.arange(60.0).reshape(3, 20) % 7
    folder = save({str(n): values[:, n] for n in range(20)})
    chunk = pq.read_metadata(folder / "part0.parquet").row_group(0).column(10)
    with open(folder / "part0.parquet", "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    for sparse in (False, True):
        tensors = {"x": Tensor([(15, 19), (0, 4)], (2, 5), sparse=sparse)}
        found = daskshard.load(build(Job(Parquet(folder, [], tensors=tensors))))[0]
        assert_same(found, {"x": np.stack([values[:, 15:], values[:, :5]], 1)})
    with pytest.raises(DaskshardError, match=r"part0\.parquet can't be read"):
        build(Job(Parquet(folder)))


def test_a_large_row_group_is_read_in_parts(build, save):
    rows = np.arange(5000)
    job = Job(Parquet(save({"a": rows, "l": [[n] * (n % 3) for n in rows]})))
    small = replace(job, piece_bytes=3000)
    assert daskshard.plan(job).pieces == 1 < daskshard.plan(small).pieces
    assert shard_bytes(build(small)) == shard_bytes(build(job))


def test_statistics_from_imposes_the_other_datasets_fields(build, tmp_path):
    def job(name, table, **options):
        pq.write_table(pa.table(table), tmp_path / name)
        return Job(Parquet(tmp_path / name), **options)

    train = build(job("train.pq", {"i": [1, None], "l": [[1], [2, 3]], "f": [0.5, 1.5]}))
    val = build(job("val.pq", {"f": np.float32([2]), "l": [[4]], "i": [5]}, statistics_from=train))
    assert manifest_of(val)["records"] == manifest_of(train)["records"]
    with pytest.raises(DaskshardError, match="'l' has missing values here"):
        build(job("test.pq", {"i": [1, 2], "l": [[1], None], "f": [1, 2.0]}, statistics_from=train))


def test_a_record_of_2_gib_and_a_piece_that_cant_fit_are_refused_at_once(save):
    source = Parquet(save({"0": np.zeros(300_000)}), [], tensors={"x": Tensor(["0"] * 1000)})
    with pytest.raises(DaskshardError, match="The largest batch size that fits is 268,435"):
        daskshard.plan(Job(source, batches=Batches(300_000)))
    survey = survey_inputs(source, source.locate()[0], 10**9, exact=False)
    with pytest.raises(DaskshardError, match=r"need 4\.8 GB, and a worker has 2\.0 GB"):
        check_pieces(survey, 2 * 10**9, Parquet.smaller_pieces)
