import datetime
import pickle
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from daskshard.errors import DaskshardError
from daskshard.sources import HDF5, HDF5Groups
from daskshard.sources.hdf5.literals import Opaque, literal
from daskshard.sources.hdf5.periods import period_type
from tests.sources.hdf5.support import described
from tests.sources.support import as_lists, rows_of, surveyed

tables = pytest.importorskip("tables", reason="needs PyTables, to write the files")
pytestmark = pytest.mark.filterwarnings("ignore")
WRITES_PERIOD_COLUMNS = not pd.__version__.startswith("2.")  # pandas 2 saves them only as an index
both_formats = pytest.mark.parametrize("format", ["fixed", "table"])


@pytest.fixture
def saved(tmp_path):
    def save(frame, format, key="frame", **options):
        frame.to_hdf(tmp_path / "data.h5", key=key, format=format, **options)
        return HDF5(tmp_path / "data.h5")

    return save


@both_formats
@pytest.mark.parametrize("options", [{}, {"complib": "blosc:zstd", "complevel": 5}])
def test_columns_keep_their_order_types_and_values(saved, format, options):
    count = np.arange(9)
    columns = {"b": count / 2, "a": count, "é": count / 3, "ok": count > 4, "z": count * 1j}
    frame = pd.DataFrame(columns | {"small": count.astype("u1")})
    found = rows_of(saved(frame, format, **options))
    assert list(found) == list(frame)
    for name, values in found.items():
        np.testing.assert_array_equal(values, frame[name].to_numpy(), strict=True)


@both_formats
def test_times_are_counts_of_their_unit_with_masks(saved, format):
    index = pd.date_range("2021-03-01", periods=3, tz="Asia/Tokyo", unit="ns", name="when")
    waits = pd.to_timedelta([1, 2, None], "s").as_unit("ns")
    source = saved(pd.DataFrame({"wait": waits, "zoned": index}, index), format)
    assert as_lists(rows_of(source, 1)) == {
        "when": index.asi8.tolist(),
        "wait": [10**9, 2 * 10**9, 0],
        "wait_missing": [False, False, True],
        "zoned": index.asi8.tolist(),
    }
    assert surveyed(source).schema["when"].unit == "datetime64[ns]"


@both_formats
def test_only_the_named_levels_of_an_index_are_fields(saved, format):
    days = [datetime.date(1970, 1, day) for day in (2, 3, 4)]
    dated = saved(pd.DataFrame({"x": [1, 2, 3]}, pd.Index(days, name="day")), format)
    assert as_lists(rows_of(dated)) == {"day": [1, 2, 3], "x": [1, 2, 3]}
    index = pd.MultiIndex.from_arrays([["v", "u", "v"], [7, 8, 9]], names=["site", None])
    source = saved(pd.DataFrame({"x": [1, 2, 3]}, index), format)
    assert as_lists(rows_of(source)) == {"site": [b"v", b"u", b"v"], "x": [1, 2, 3]}


@both_formats
@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([0, 1], ["0", "1"]),
        (["N.", 5], ["N.", "5"]),
        (pd.MultiIndex.from_tuples([("p", "max"), ("p", "min")]), ["p.max", "p.min"]),
    ],
)
def test_labels_of_any_plain_type_become_names(saved, format, labels, names):
    source = saved(pd.DataFrame([[1, 2]], columns=labels), format)
    assert as_lists(rows_of(source)) == {names[0]: [1], names[1]: [2]}


@both_formats
def test_an_index_may_have_a_columns_name(saved, format):
    source = saved(pd.DataFrame({"id": [1, 2]}, pd.Index([5, 6], name="id")), format)
    assert as_lists(rows_of(source)) == {"id_index": [5, 6], "id": [1, 2]}


@both_formats
@pytest.mark.parametrize("name", ["speed", None])
def test_a_series_is_one_field(saved, format, name):
    source = saved(pd.Series([1.5, 2.5], name=name), format)
    assert as_lists(rows_of(source)) == {name or "values": [1.5, 2.5]}


@pytest.mark.parametrize("options", [{}, {"data_columns": True, "encoding": "latin-1"}])
def test_text_and_categories_are_their_values_with_masks(saved, options):
    frame = pd.DataFrame(
        {
            "text": ["é", None, "c"],
            "kind": pd.Categorical(["y", "x", None]),
            "size": pd.Categorical([10.5, None, 20.5]),
        }
    )
    found = rows_of(saved(frame, "table", **options), 1)
    np.testing.assert_array_equal(found.pop("size"), [10.5, np.nan, 20.5])
    assert as_lists(found) == {
        "text": ["é".encode(), b"", b"c"],
        "text_missing": [False, True, False],
        "kind": [b"y", b"x", b""],
        "kind_missing": [False, False, True],
    }


@both_formats
def test_frames_that_share_a_file_have_their_keys_in_their_names(saved, format):
    saved(pd.DataFrame({"x": [1, 2]}), format, "sets/train")
    source = saved(pd.DataFrame({"x": [3]}), format, "sets/test")
    with pytest.raises(DaskshardError, match=r"--fields sets/train  # 2 rows"):
        rows_of(source)
    assert as_lists(rows_of(HDF5(source.paths, "sets/test"))) == {"sets/test/x": [3]}
    assert as_lists(rows_of(HDF5(source.paths, group="sets/test"))) == {"x": [3]}


def test_the_booleans_of_pytables_are_read_wherever_they_are(tmp_path):
    """From 3.12 on, they are bitfields of one bit, which h5py by itself can't read."""
    flags = np.arange(12).reshape(4, 3) % 5 == 0
    rows = np.zeros(4, [("x", "f4"), ("good", "?"), ("hits", "?", 3), ("in", [("on", "?")])])
    rows["x"], rows["good"], rows["hits"], rows["in"]["on"] = 1.5, flags[:, 0], flags, flags[:, 2]
    with tables.open_file(tmp_path / "rows.h5", "w") as file:
        file.create_array("/", "plain", flags)
        file.create_carray("/", "chunked", obj=flags, filters=tables.Filters(1))
        file.create_table("/", "t", rows)
    expected = {"plain": flags, "chunked": flags, "t.hits": flags, "t.x": rows["x"]}
    expected |= {"t.good": flags[:, 0], "t.in.on": flags[:, 2]}
    assert as_lists(rows_of(HDF5(tmp_path / "rows.h5"), 40)) == as_lists(expected)

    with tables.open_file(tmp_path / "groups.h5", "w") as file:
        for number, own in enumerate(flags):
            group = file.create_group("/", f"trial_{number}")
            file.create_array(group, "hits", own)
            file.create_array(group, "good", own[0])
            group._v_attrs.on = own[2]
    source = HDF5Groups(tmp_path / "groups.h5", ["hits", "good", "on"])
    expected = {"hits": flags, "good": flags[:, 0], "on": flags[:, 2]}
    assert as_lists(rows_of(source)) == as_lists(expected)


def test_the_index_that_pytables_keeps_of_a_table_is_no_field(tmp_path):
    with tables.open_file(tmp_path / "a.h5", "w") as file:
        file.create_table("/", "t", np.array([(3,), (1,)], [("x", "i4")])).cols.x.create_index()
    assert as_lists(rows_of(HDF5(tmp_path))) == {"t.x": [3, 1]}


def test_an_empty_frame_has_no_rows(saved):
    with pytest.raises(DaskshardError, match="no rows"):
        rows_of(saved(pd.DataFrame({"x": [1.0]}).iloc[:0], "fixed"))


def test_a_pickled_column_is_an_error_unless_other_fields_are_named(saved):
    source = saved(pd.DataFrame({"x": [1, 2], "things": [{}, {"a": 1}]}), "fixed")
    with pytest.raises(DaskshardError, match=r"data\.h5: 'things' is pickled"):
        rows_of(source)
    assert as_lists(rows_of(HDF5(source.paths, "x"))) == {"x": [1, 2]}


def test_a_pickled_name_resolves_no_global(saved, tmp_path, monkeypatch):
    source = saved(pd.DataFrame({"x": [1]}), "table")
    (tmp_path / "named_by_a_pickle.py").write_text("def label(): return 'x'")
    monkeypatch.syspath_prepend(tmp_path)
    with h5py.File(source.paths[0], "r+") as file:
        call = b"(lp0\ncnamed_by_a_pickle\nlabel\n(tRa."
        file["frame/table"].attrs["values_block_0_kind"] = np.bytes_(call)
    with pytest.raises(DaskshardError, match="labels that are pickled objects"):
        rows_of(source)
    assert "named_by_a_pickle" not in sys.modules


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_are_read_around_objects(protocol):
    found = literal(pickle.dumps({"a": [1, ("b", None)], "c": datetime.timedelta(1)}, protocol))
    assert isinstance(found.pop("c"), Opaque)
    assert found == {"a": [1, ("b", None)]}


@pytest.mark.parametrize("pickled", [b"", b"(lp0\n", b"Np99999999999\n.", b"\x82\x01.", b"a."])
def test_a_damaged_pickle_is_opaque(pickled):
    assert isinstance(literal(pickled), Opaque)


@both_formats
@pytest.mark.parametrize("frequency", ["Y-JUN", "2Q-NOV", "M", "W-TUE", "D", "h", "15min", "ms"])
@pytest.mark.newer("pandas", "3.1")  # to write a column of periods
def test_periods_have_their_frequency_as_unit_in_columns_and_index(saved, format, frequency):
    periods = pd.PeriodIndex(["2020-01-01", None], freq=frequency, name="when")
    columns = {"due": periods} if WRITES_PERIOD_COLUMNS else {}
    source = saved(pd.DataFrame({"x": [1, 2], **columns}, periods), format)
    schema, found = surveyed(source).schema, as_lists(rows_of(source))
    for name in ("when", *columns):
        assert schema[name].unit == str(periods.dtype)
        assert found[name] == [periods[0].ordinal, 0]
        assert found[f"{name}_missing"] == [False, True]


@both_formats
def test_indexes_of_different_periods_do_not_mix(tmp_path, format):
    for frequency in "MD":
        index = pd.period_range("2020", periods=2, freq=frequency, name="when")
        pd.Series([1, 2], index).to_hdf(tmp_path / f"{frequency}.h5", key="s", format=format)
    with pytest.raises(DaskshardError, match=r"period\[D\].*period\[M\]"):
        surveyed(HDF5(tmp_path))


def test_a_frequency_is_read_as_older_pandas_pickled_it():
    pickled = (
        b"ccopy_reg\n_reconstructor\n(cpandas.tseries.offsets\nQuarterEnd\nc__builtin__\nobject\n"
        b"NtR(dVn\nI1\nsVstartingMonth\nI3\nsb."
    )
    assert period_type(literal(pickled)) == "period[Q-MAR]"


@both_formats
@pytest.mark.parametrize("index", ["named", "unnamed", "level", "none"])
def test_the_span_is_that_of_the_time_index_or_else_of_the_first_dates(saved, format, index):
    days = pd.date_range("2021-03-01", periods=30, unit="ns")
    frame = pd.DataFrame({"born": days - pd.Timedelta(days=9000), "when": days, "n": range(30)})
    if index != "none":
        frame = frame.set_index(["n", "when"] if index == "level" else "when")
    source = saved(frame.rename_axis(None) if index == "unnamed" else frame, format)
    (span,) = described(source).spans
    expected = frame["born"] if index == "none" else days
    assert span.field == {"none": "born", "unnamed": "index"}.get(index, "when")
    assert (span.first, span.last) == (expected.min().value, expected.max().value)


@both_formats
@pytest.mark.parametrize("name", [None, "t"])
@pytest.mark.parametrize(
    ("second", "site", "warns"), [(490, 1, True), (499, 1, True), (500, 1, False), (490, 2, False)]
)
def test_frames_that_overlap_in_time_get_a_warning(tmp_path, format, name, second, site, warns):
    days = pd.date_range("2020-01-01", periods=1000, name=name)
    for number, (times, own) in enumerate([(days[:500], 1), (days[second:], site)]):
        frame = pd.DataFrame({"x": np.arange(len(times)), "site": own}, times)
        frame.to_hdf(tmp_path / f"{number}.h5", key="d", format=format)
    for piece_bytes in (2400, 2**20):
        said = " ".join(surveyed(HDF5(tmp_path), piece_bytes).warnings)
        assert ("1.h5 overlap in" in said) == warns
