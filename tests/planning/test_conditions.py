"""Dates in filters and splits, against pandas and cftime."""

import datetime
import operator

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardWarning, Job, Split, UsageError, sources, steps
from daskshard.core.schema import Field
from daskshard.filters import Where
from daskshard.planning.conditions import for_fields
from tests.planning.value_splits.tables import saved, split_of_rows
from tests.support import manifest_of

TESTS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
    "equals": operator.eq,
}


def kept(where, times):
    condition, warnings = for_fields(where, {"t": Field("int64", unit=times.dtype.name)}, {})
    return condition.keep({"t": times.view(np.int64)}), warnings


@given(
    st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1)),
    st.sampled_from(["Y", "M", "D", "h", "m", "s", "us"]),
    st.sampled_from(["D", "s", "ms", "ns"]),
    st.sampled_from(list(TESTS)),
)
def test_a_date_of_any_precision_takes_the_rows_that_numpy_takes(date, precision, unit, test):
    bound = np.datetime64(date, precision)
    times = bound.astype(f"M8[{unit}]") + np.arange(-2, 3)
    passed, warnings = kept(Where("t", **{test: str(bound)}), times)
    assert (passed.tolist(), warnings) == (TESTS[test](times, bound).tolist(), [])


@pytest.mark.parametrize(
    "bound",
    [
        "2016",
        2016,
        "2016-1-1",
        "2016-01-01 00:00:00Z",
        "2016-01-01T01:00+01:00",
        datetime.date(2016, 1, 1),
        pd.Timestamp("2015-12-31 19:00", tz="America/New_York"),
        np.datetime64("2016-01-01", "ns"),
        1_451_606_400_000_000,
    ],
)
def test_one_instant_however_it_is_given(bound):
    times = np.datetime64("2016", "us") + np.arange(-1, 2)
    assert kept(Where("t", at_least=bound), times)[0].tolist() == [False, True, True]
    assert kept(Where("t", one_of=[bound]), times)[0].tolist() == [False, True, False]


@pytest.mark.parametrize(("number", "unit"), [(2016, "D"), (20160131, "s"), (2016.5, "ns")])
def test_a_number_that_may_be_meant_as_a_date_stays_a_count_with_a_warning(number, unit):
    passed, (warning,) = kept(Where("t", below=number), np.array([5, 10**8], f"M8[{unit}]"))
    assert passed.tolist() == [True, False]
    assert f"the number {number} stands for 197" in warning


@pytest.mark.parametrize("bound", ["31.01.2016", "01/02/2016", "yesterday"])
def test_other_spellings_are_refused(bound):
    with pytest.raises(UsageError, match="a date like 2016-01-31"):
        Where("t", below=bound)


def test_text_that_spells_dates_has_their_order():
    texts = np.array([b"2015-12-31", b"2016-01-01T05:00", b"2017-2-3"], object)
    for bound in ("2016", 2016, "2016-01-01"):
        assert Where("t", at_least=bound).keep({"t": texts}).tolist() == [False, True, True]
    with pytest.raises(UsageError, match="'soon', which has no order"):
        Where("t", at_least="2016-01-01").keep({"t": np.array([b"2016-02-02", b"soon"], object)})


@pytest.mark.slow
@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_dates_are_in_the_files_own_calendar(build, tmp_path, calendar):
    time = xr.date_range("2013-01-01", periods=1500, calendar=calendar, use_cftime=True)
    data = xr.Dataset({"row": ("time", np.arange(1500))}, {"time": time})
    data.to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    (tmp_path / "job.yaml").write_text(
        """
        source: {type: netcdf, paths: run.nc}
        filters: [{type: where, field: time, at_least: 2013-03-01}]
        split:
          where:
            train: {field: time, below: 2016}
            test: {field: time, at_least: "2016-03"}
        """
    )
    splits = split_of_rows(build(daskshard.read_job(tmp_path / "job.yaml")))
    assert list(splits.index[splits == "train"]) == list(
        data.row.sel(time=slice("2013-03", "2015"))
    )
    assert list(splits.index[splits == "test"]) == list(data.row.sel(time=slice("2016-03", None)))

    job = Job(sources.NetCDF(tmp_path / "run.nc"), filters=[Where("time", below="2014-02-30")])
    if calendar == "360_day":
        assert len(split_of_rows(build(job))) == 360 + 59
    else:
        with pytest.raises(UsageError, match=f"no 2014-02-30 in the {calendar} calendar"):
            daskshard.plan(job)


def test_a_day_that_stands_for_its_midnight_is_warned_of_where_that_matters(build, tmp_path):
    times = pd.date_range("2016-01-01", periods=8, freq="12h")
    table = pd.DataFrame({"hourly": times, "daily": times.floor("D")})
    source = saved(table, tmp_path)
    out = build(Job(source, filters=[Where("daily", at_most="2016-01-02")]))
    assert (len(split_of_rows(out)), manifest_of(out).get("warnings")) == (4, None)
    with pytest.warns(DaskshardWarning, match="times later within the 2016-01-02 of `at_most`"):
        out = build(Job(source, split=Split(where={"a": Where("hourly", at_most="2016-01-02")})))
    assert len(split_of_rows(out)) == 3


def test_a_date_is_not_held_against_plain_numbers(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["time"], file["year"] = np.arange(9), np.arange(9) + 2010
        file["time"].attrs["units"] = "days since 2015-12-28"

    def plan(where):
        return daskshard.plan(Job(sources.HDF5(tmp_path / "a.h5"), filters=[where]))

    with pytest.raises(UsageError, match="'time' holds numbers of days since 2015-12-28"):
        plan(Where("time", below="2016-01"))
    with pytest.warns(DaskshardWarning, match="'2016' is taken as such a number, and not as a"):
        plan(Where("time", below="2016"))
    with pytest.raises(UsageError, match="'year' holds plain numbers"):
        plan(Where("year", below="2016-01-01"))
    assert plan(Where("year", below="2016")).rows_read == 9


def test_four_digits_as_text_are_the_job_that_they_were_as_a_number(build, tmp_path):
    source = saved(pd.DataFrame({"year": [2015, 2016]}), tmp_path / "in")
    out = build(Job(source, filters=[Where("year", below=2016)]))
    assert daskshard.build(Job(source, filters=[Where("year", below="2016")]), out).up_to_date


def test_text_dates_get_the_warnings_of_others(build, tmp_path):
    source = saved(pd.DataFrame({"day": ["2015-12-31", "2016-01-05", "2016-06-01"]}), tmp_path)
    with pytest.warns(DaskshardWarning, match="times later within the 2016 of `at_most`"):
        build(Job(source, filters=[Where("day", at_most="2016")]))
    with pytest.warns(DaskshardWarning, match="though there is '2016-01-05'"):
        build(Job(source, filters=[Where("day", none_of=[pd.Timestamp("2016-01-05")])]))


@pytest.mark.parametrize(
    "step", [steps.Compute("t", "t + 0"), steps.Cast("t", "float64"), steps.Reduce("t", "max")]
)
def test_a_year_is_not_held_against_dates_that_have_lost_their_unit(tmp_path, step):
    source = saved(pd.DataFrame({"t": pd.to_datetime(["1999", "2001"])}), tmp_path)
    with pytest.raises(UsageError, match="holds plain numbers, so 2000 is not taken as a year"):
        daskshard.plan(Job(source, derive=[step], filters=[Where("t", below="2000")]))
    with pytest.warns(DaskshardWarning, match="so 2000 is not taken as a year"):
        daskshard.plan(Job(source, derive=[step], filters=[Where("t", below=2000)]))


def test_windows_are_split_by_one_of_their_times(build, tmp_path):
    data = xr.Dataset(
        {"x": ("time", np.arange(40))}, {"time": pd.date_range("1999-12-20", periods=40)}
    )
    data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    where = {"train": Where("end", below="2000"), "test": Where("end", at_least="2000")}
    job = Job(
        sources.NetCDF(tmp_path, window=4),
        derive=[steps.Copy("time", "end"), steps.Select("end", -1)],
        split=Split(where=where),
    )
    assert daskshard.load(build(job), "train")[0]["x"].ravel().tolist() == list(range(12))


def test_numpys_nanoseconds_stay_a_count_wherever_no_dates_are_known():
    date, count = np.datetime64("2016", "ns"), 1_451_606_400 * 10**9
    assert steps.FillMissing("t", date).value == count
    assert steps.Function("a:b", options={"t": [date]}).options == {"t": [count]}
    condition, _ = for_fields(Where("t", at_least=date), {"t": Field("int64")}, {})
    assert condition.keep({"t": count + np.arange(-1, 2)}).tolist() == [False, True, True]
