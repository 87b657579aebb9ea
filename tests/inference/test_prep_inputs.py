"""Rows come in many forms. Each gives the build's bits, or an error that names the input."""

import datetime
from decimal import Decimal

import cftime
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError, Job, UsageError, sources, steps
from daskshard.filters import Finite, Where
from tests.inference.prep_support import assert_same_bits, stored

TABLE = pa.table(
    {
        "small": pa.array([1, 2, 255, 0], pa.uint8()),
        "count": pa.array([7, None, -3, 2**40]),
        "single": pa.array([0.1, None, 3e30, -0.0], pa.float32()),
        "flag": pa.array([True, None, False, True]),
        "text": pa.array(["é", None, "", "a\0"]),
        "binary": pa.array([b"\xff", b"", b"a", b"b"]),
        "kind": pa.array(["b", "a", None, "b"]).dictionary_encode(),
        "when": pa.array([0, None, 1_600_000_000_123, -5], pa.timestamp("ms")),
        "zoned": pa.array([0, 1, 2, 3], pa.timestamp("us", "Europe/Oslo")),
        "day": pa.array([datetime.date(2020, 1, n) for n in (1, 2, 3)] + [None]),
        "clock": pa.array([0, 1000, None, 5000], pa.time32("ms")),
        "lasted": pa.array([1, None, 3, 4], pa.duration("s")),
        "price": pa.array([Decimal("1.10"), None, Decimal("-0.07"), Decimal("123456.78")]),
        "hits": pa.array([[1, 2], [], None, [3, None, 5]], pa.list_(pa.int32())),
        "trace": pa.array([[0.5], [1.5, None], [], None], pa.list_(pa.float32())),
        "pair": pa.array([[1, 2], [0, 0], [3, 4], [5, 6]]),
        "grid": pa.array([[[1.0, 2.0], [3.0, n]] for n in range(4)]),
        "points": pa.array([[[1, 2]], [], [[3, 4], [5, 6]], [[7, 8]]]),
        "words": pa.array([["a", "bc"], [], ["d"], ["e", None]]),
        "jet": pa.array([{"pt": 1.5, "n": 1}, {"pt": None, "n": 2}, None, {"pt": 2.0, "n": 4}]),
    }
)


@pytest.fixture(scope="module")
def table(build, tmp_path_factory):
    """The file, its dataset, and the preprocessing of that."""
    pq.write_table(TABLE, path := tmp_path_factory.mktemp("table") / "table.parquet")
    out = build(Job(sources.Parquet(path), filters=[Where("zoned", below="1971")]))
    return path, out, daskshard.preprocessing(out)


FORMS = {
    "pandas": pd.read_parquet,
    "nullable": lambda path: pd.read_parquet(path, dtype_backend="numpy_nullable"),
    "arrow_backed": lambda path: pd.read_parquet(path, dtype_backend="pyarrow"),
    "arrow": pq.read_table,
    "lists": lambda path: pq.read_table(path).to_pydict(),
    "series": lambda path: dict(pd.read_parquet(path).items()),
    "arrays": lambda path: {n: own.to_numpy() for n, own in pd.read_parquet(path).items()},
}


def one_row(raw, row):
    if isinstance(raw, dict):
        return {name: one_row(own, row) for name, own in raw.items()}
    return getattr(raw, "iloc", raw)[row : row + 1]


@pytest.mark.parametrize("form", FORMS)
def test_columns_of_every_type_as_readers_give_them(table, form):
    path, out, prepare = table
    raw = FORMS[form](path)
    assert_same_bits(prepare(raw), stored(out))
    assert prepare.keep(raw).tolist() == [True] * 4
    assert repr(raw) == repr(FORMS[form](path))
    for row, batch in enumerate(daskshard.load(out, batch_size=1)):
        assert_same_bits(prepare(one_row(raw, row)), batch)


def test_no_rows_give_empty_arrays_of_the_stored_types(table):
    path, out, prepare = table
    found = prepare(pd.read_parquet(path).iloc[:0])
    assert {n: (own.dtype, len(own)) for n, own in found.items()} == {
        n: (own.dtype, 0) for n, own in stored(out).items()
    }


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("small", np.array([1.0, 2, 255, 0])),
        ("small", np.array([1, 2, 255, 0], ">i4")),
        ("small", (1, 2, 255, 0)),
        ("count", np.ma.array([7, 99, -3, 2**40], mask=[0, 1, 0, 0])),
        ("count", [7, pd.NA, -3, 2**40]),
        ("single", np.array([0.1, np.nan, 3e30, -0.0], "f4").astype("f8")),
        ("flag", np.array([1, np.nan, 0, 1])),
        ("binary", np.array([b"\xff", b"", b"a", b"b"])),
        ("kind", pd.Categorical(["b", "a", None, "b"], ["z", "b", "a"])),
        ("kind", ["b", "a", np.nan, "b"]),
        ("when", np.array([0, "NaT", 1_600_000_000_123, -5], "M8[ms]").astype("M8[ns]")),
        ("when", [0, None, 1_600_000_000_123, -5]),
        ("day", pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03", None])),
    ],
)
def test_other_types_that_hold_the_same_values(table, name, values):
    _, out, prepare = table
    names = [own for own in stored(out) if own in (name, f"{name}_missing")]
    assert_same_bits(prepare({name: values, 3: None}, fields=names), stored(out), names)


def test_a_null_mask_may_come_under_its_written_name(table):
    _, out, prepare = table
    names = ("count", "count_missing")
    raw = {name: stored(out)[name] for name in names}
    assert_same_bits(prepare(raw, fields=names), stored(out), names)
    with pytest.warns(daskshard.DaskshardWarning, match="without 'count_missing'"):
        assert list(prepare(raw, fields="count")) == ["count"]


def test_a_null_row_of_a_fixed_shape(build):
    rows = [[1, 2], None, [3, 4]]
    out = build(Job(sources.Data(pa.table({"pair": pa.array(rows, pa.list_(pa.int64(), 2))}))))
    floats = np.array([[1, 2], [np.nan, np.nan], [3, 4]])
    for values in (rows, pd.Series(rows), floats, np.ma.masked_invalid(floats)):
        assert_same_bits(daskshard.preprocessing(out)({"pair": values}), stored(out))


def test_a_named_index_is_a_column(table):
    frame = pd.DataFrame(index=pd.Index([4, 5], name="small"))
    assert table[2](frame, fields="small")["small"].tolist() == [4, 5]


def test_the_result_shares_no_memory_with_the_rows(table):
    raw = {"small": np.arange(3, dtype="u1")}
    assert not np.shares_memory(table[2](raw, fields="small")["small"], raw["small"])


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("small", [256], "holds 256, which uint8"),
        ("small", [-1], "holds -1, which uint8"),
        ("small", [1.5], "holds 1.5, which uint8"),
        ("small", [np.inf], "holds inf, which uint8"),
        ("small", [1, None], "has a missing value"),
        ("small", ["1"], "holds text"),
        ("small", [1j], "holds complex128"),
        ("small", [[1]], r"has rows of the shape \(1\), where .* had one value"),
        ("small", 1, "is of the type int"),
        ("small", np.array([1], "M8[s]"), "holds datetime64"),
        ("count", [2.0**53], "holds .* may have rounded"),
        ("count", np.array([2**63], "u8"), "holds 9223372036854775808, which int64"),
        ("single", [0.1], r'holds 0.1, which float32.*astype\("float32"\)'),
        ("single", [2**53 + 1], "holds 9007199254740993"),
        ("flag", [2], "holds 2, which bool"),
        ("text", [7], "holds int64, where .* had text"),
        ("when", np.array([1], "M8[us]"), r"holds 1970.*datetime64\[ms\]"),
        ("when", np.array([1], "m8[ms]"), "holds timedelta64"),
        ("zoned", np.array([2**60], "M8[s]"), "holds"),
        ("pair", [[1, 2], [3]], r"has rows of the shape \(1\), where .* had the shape \(2\)"),
        ("pair", [[], []], r"has rows of the shape \(0\)"),
        ("grid", np.zeros((2, 4)), r"has rows of the shape \(4\)"),
        ("hits", [1, 2], "has rows of one value"),
        ("points", [np.zeros((2, 3))], r"has rows of the shape \(ragged, 3\)"),
    ],
)
def test_what_doesnt_fit_is_refused_by_name(table, name, values, message):
    with pytest.raises(DaskshardError, match=f"'{name}' {message}"):
        table[2]({name: values}, fields=[name])


@given(
    st.sampled_from(["small", "count", "single", "flag"]),
    st.sampled_from(["i1", "i8", "u4", "u8", "f2", "f4", "f8", "?"]).flatmap(
        lambda dtype: (
            st.binary(min_size=8, max_size=8).map(lambda b: np.frombuffer(b, dtype))
            | st.lists(st.integers(0, 127), min_size=1).map(lambda own: np.array(own).astype(dtype))
        )
    ),
)
def test_no_value_ever_changes(table, name, values):
    values = values != 0 if values.dtype == bool else values
    masks = [f"{name}_missing"] if name in ("count", "flag") else []
    try:
        found = table[2]({name: values}, fields=[name, *masks])
    except DaskshardError as error:
        assert repr(name) in str(error)  # noqa: PT017
        return
    missing = found.get(f"{name}_missing", found[name] != found[name])
    assert missing.tolist() == (values != values).tolist()
    assert found[name][~missing].tolist() == values[~missing].tolist()


def test_wrong_rows_and_fields_are_explained(table):
    prepare = table[2]
    with pytest.raises(DaskshardError, match=r"lack 'count'. They have 'Count'.*=\['small'\]"):
        prepare({"small": [1], "Count": [1]}, fields=["small", "count"])
    with pytest.raises(DaskshardError, match="1 row in 'small', 2 rows in 'count'"):
        prepare({"small": [1], "count": [1, 2]}, fields=["small", "count"])
    with pytest.raises(DaskshardError, match="different indexes"):
        prepare({"small": pd.Series([1]), "count": pd.Series([1], [5])}, ["small", "count"])
    with pytest.raises(DaskshardError, match="Two columns are named 'small'"):
        prepare(pd.DataFrame([[1, 2]], columns=["small"] * 2), fields="small")
    with pytest.raises(DaskshardError, match=r"lack 'zoned'. The job's filters need"):
        prepare.keep({"small": [1]})
    with pytest.raises(UsageError, match=r"no field 'smal'. Did you mean 'small'"):
        prepare({}, fields=["smal"])
    with pytest.raises(UsageError, match="expected names"):
        prepare({}, fields=[])
    with pytest.raises(UsageError, match=r"not a Series. For one row, take frame.iloc\[\[i\]\]"):
        prepare(pd.Series({"small": 1}), fields="small")
    with pytest.raises(UsageError, match="Expected a dataframe or a dict"):
        prepare(np.zeros(3), fields="small")


def test_steps_take_what_the_inputs_type_cant_hold_and_other_rows_keep_their_bits(build):
    rng = np.random.default_rng(0)
    rows = {"n": rng.integers(0, 9, 50), "x": rng.random(50, "f4"), "tag": ["a", "b"] * 25}
    job = Job(
        sources.Data(rows),
        steps=[
            steps.Standardize("n"),
            steps.FillMissing("n", 0),
            steps.LogCompress("x"),
            steps.Cast("x", "float32"),
            steps.Vocabulary("tag", unknown="extra"),
        ],
    )
    frame = pd.DataFrame(rows).astype({"n": float, "x": float})
    frame.loc[3, "n"], frame.loc[4, "n"], frame.loc[4, "x"] = np.nan, 0.5, 0.1
    frame.loc[7, "tag"] = None
    found, expected = daskshard.preprocessing(out := build(job))(frame), stored(out)
    expected["n"][3:5] = 0, (0.5 - rows["n"].mean()) / rows["n"].std()
    expected["x"][4], expected["tag"][7] = np.log2(1.1), 2
    assert_same_bits(found, expected)


@pytest.fixture(scope="module")
def pixels(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((6, 8), "f4").round(), columns=list("01234567"))
    frame = frame.assign(y=rng.random(6), z=pd.array([1, None, 3, 4, 5, 6]))
    for name, part in {"sub-07_cat": frame[:3], "sub-12_dog": frame[3:]}.items():
        part.to_parquet(folder / f"{name}.parquet")
    source = sources.Parquet(
        folder,
        tensors={
            "X": sources.Tensor([(0, 1), (4, 5)], (2, 2), sparse=True, numbered=8),
            "y": sources.Tensor(["y", "z"]),
        },
        path_fields={
            "rank": sources.PathField(r"sub-(\d+)"),
            "own": sources.PathField(r"sub-(\d+)", numbers=True),
            "pet": sources.PathField(r"_(cat|dog)", {"cat": 5, "dog": 3}),
        },
    )
    out = build(Job(source))
    return frame, stored(out), daskshard.preprocessing(out)


def test_a_tensor_comes_whole_or_as_its_columns(pixels):
    frame, batch, prepare = pixels
    numbered = frame.rename(columns=lambda name: int(name) if name.isdigit() else name)
    whole = {"X": batch["X"].astype("f8"), "y": batch["y"].tolist()}
    just_those = frame[["z", "5", "4", "y", "1", "0"]]
    for raw in (frame, numbered, just_those, frame.to_dict("list"), frame.convert_dtypes(), whole):
        assert_same_bits(prepare(raw, fields=["X", "y"]), batch, ["X", "y"])
    with pytest.raises(DaskshardError, match=r"lack 'y' \(or its columns 'z'\).*\['X'\]"):
        prepare(frame.drop(columns="z"), fields=["X", "y"])
    with pytest.raises(DaskshardError, match="9 numbered columns, where 8"):
        prepare(frame.assign(**{"8": 0.0}), fields="X")
    with pytest.raises(DaskshardError, match="'4', a column of 'X', must have one number"):
        prepare(frame.assign(**{"4": "a"}), fields="X")


def test_a_field_from_paths_comes_as_its_tag_or_its_number(pixels):
    _, batch, prepare = pixels
    tags = np.repeat(["07", "12"], 3)
    raw = {"rank": tags, "own": tags, "pet": pd.Categorical(np.repeat(["cat", "dog"], 3))}
    for rows in (raw, batch):
        assert_same_bits(prepare(rows, fields=list(raw)), batch, raw)
    assert prepare({"own": ["099"]}, fields="own")["own"].tolist() == [99]
    with pytest.raises(DaskshardError, match="no number for 'cow' in 'pet'"):
        prepare({"pet": ["cow"]}, fields="pet")
    with pytest.raises(DaskshardError, match=r"'rank' holds 7, .* 0 for '07'"):
        prepare({"rank": [7]}, fields="rank")


def test_dates_of_another_calendar_are_counted_and_filtered_in_it(build):
    days = [cftime.Datetime360Day(2001, 2, day) for day in (28, 29, 30)]
    data = xr.Dataset({"t": ("time", [1.0, 2.0, 3.0])}, {"time": days})
    out = build(Job(sources.Data(data, ["t", "time"]), filters=[Where("time", below="2001-02-30")]))
    prepare = daskshard.preprocessing(out)
    assert prepare.keep(data).tolist() == [True, True, False]
    assert_same_bits(prepare({"t": [1, 2], "time": days[:2]}), stored(out))
    with pytest.raises(DaskshardError, match="noleap calendar"):
        prepare.keep({"time": [cftime.DatetimeNoLeap(2001, 1, 1)]})


def test_an_event_without_any_struct_is_an_empty_row(build, tmp_path):
    events = pd.DataFrame({"jets": [[{"pt": 1.5, "eta": 0.5}], []]})
    events.to_parquet(tmp_path / "events.parquet")
    prepare = daskshard.preprocessing(build(daskshard.recipes.auto(tmp_path / "events.parquet")))
    for raw in ({"jets": [[]]}, pd.read_parquet(tmp_path / "events.parquet").iloc[[1]]):
        found = prepare(raw)
        assert (found["jets.pt"].shape, found["jets.pt_length"].tolist()) == ((1, 0), [0])


def test_rows_without_labels_still_meet_the_other_filters(build, tmp_path):
    pd.DataFrame({"peak": [1.0, 2.0], "label": [0.0, 1.0]}).to_parquet(tmp_path / "a.parquet")
    job = Job(
        sources.Parquet(tmp_path / "a.parquet"),
        derive=[steps.Compute("ill", "label > 0")],
        filters=[Finite(["ill", "peak"]), Where("label", at_least=0), Where("peak", none_of=300)],
    )
    prepare = daskshard.preprocessing(build(job))
    with pytest.warns(daskshard.DaskshardWarning) as told:
        assert prepare.keep({"peak": [1.0, 300.0, np.nan]}).tolist() == [True, False, False]
    assert [str(own.message).split(". ")[0] for own in told] == [
        f"The filter `{text}` is left out, since the rows lack 'label'"
        for text in ("finite ill", "label >= 0")
    ]
    assert prepare.keep({"peak": [1.0, 1.0], "label": [-1.0, 1.0]}).tolist() == [False, True]
    with pytest.raises(DaskshardError, match="The rows lack 'peak', 'label'"):
        prepare.keep({"other": [1.0]})
