"""NetCDF files give their physical values, whoever wrote them."""

import fcntl
import io
import os
from concurrent.futures import ThreadPoolExecutor

import cftime
import h5netcdf
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem

import daskshard
from daskshard import DaskshardError, Job, UsageError, recipes
from daskshard.filters import Finite
from daskshard.sources import NetCDF
from daskshard.sources.netcdf import file as netcdf_file
from daskshard.sources.reading import read_piece
from tests.sources.netcdf.support import (
    CLASSIC,
    FORMATS,
    HOURS,
    cube,
    rows,
    run,
    same,
    survey,
    warnings_of,
    write,
)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("unlimited", [None, "time"])
def test_every_format_gives_its_values_along_any_axis(tmp_path, format, unlimited):
    rng = np.random.default_rng(0)
    variables = {
        type: ("time y x", rng.integers(-99, 99, (7, 3, 5)).astype(type))
        for type in ("i1", "i2", "i4", "f4", "f8")
    }
    path = write(tmp_path / "a.nc", variables, format, unlimited)
    for axis, dimension in enumerate([None, "y", "x"]):
        found = rows(NetCDF(path, dimension=dimension), piece_bytes=1000)
        for name, (_, values) in variables.items():
            same(found[name], np.moveaxis(values, axis, 0))


@pytest.mark.parametrize("format", CLASSIC)
def test_a_lone_record_variable_has_no_padding(tmp_path, format):
    values = np.arange(15, dtype="i1").reshape(5, 3)
    path = write(tmp_path / "a.nc", {"v": ("time x", values)}, format, "time")
    same(rows(NetCDF(path), piece_bytes=6)["v"], values)


def test_netcdf3_runs_that_lie_far_apart_are_read(tmp_path):
    values = np.arange(30_000.0).reshape(3, 10_000)
    path = write(tmp_path / "a.nc", {"v": ("site time", values)}, CLASSIC[0])
    same(rows(NetCDF(path), piece_bytes=24_000)["v"], values.T)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("unlimited", [None, "time"])
def test_a_file_cut_short_is_an_error(tmp_path, format, unlimited):
    path = run(tmp_path / "a.nc", range(4), format=format, unlimited=unlimited)
    for size in (path.stat().st_size - 1, path.stat().st_size // 2, 60, 5):
        os.truncate(path, size)
        with pytest.raises(DaskshardError, match=r"a\.nc is cut short"):
            survey(NetCDF(path))


def test_a_damaged_netcdf3_header_gives_only_our_errors(tmp_path):
    path = run(tmp_path / "a.nc", range(2), format=CLASSIC[0], unlimited="time")
    content, errors = path.read_bytes(), []
    for place in range(4, len(content) - 130, 3):
        path.write_bytes(content[:place] + b"\x7f" + content[place + 1 :])
        try:
            rows(NetCDF(path))
        except DaskshardError as error:
            errors.append(error)
    assert len(errors) > 30
    assert all(error.file == str(path) and str(path) in str(error) for error in errors)


@pytest.mark.parametrize("format", [CLASSIC[0], "NETCDF4"])
def test_packed_and_missing_values_equal_xarrays(tmp_path, format):
    stored = np.array([-32768, -999, -2, -1, 0, 7, 32767], "i2")
    f4, i2 = np.float32, np.int16
    packing = {"scale_factor": f4(0.01), "add_offset": f4(273.15)}
    variables = {
        "packed": ("n", stored, packing | {"_FillValue": i2(-999)}),
        "double": ("n", stored, {"scale_factor": 0.01, "add_offset": 5.0}),
        "unsigned": ("n", stored, {"_Unsigned": "true"}),
        "all": ("n", stored, packing | {"_Unsigned": "true", "_FillValue": i2(-1)}),
        "two": ("n", stored, {"_FillValue": i2(-1), "missing_value": i2(-999)}),
        "long": ("n", stored.astype("i4") + 2**30, {"missing_value": np.int32(2**30)}),
        "floats": ("n", stored.astype("f4"), {"_FillValue": f4(-999)}),
    }
    path = write(tmp_path / "a.nc", variables, format)
    found = rows(NetCDF(path))
    with pytest.warns(xr.SerializationWarning, match="multiple fill"):
        expected = xr.load_dataset(path)
    for name in variables:
        same(found[name], expected[name].values)


def test_decoding_loses_no_precision(tmp_path):
    f4 = np.float32
    variables = {
        "offset": ("n", np.int16([0, 1, 2]), {"scale_factor": f4(2**-10), "add_offset": f4(2**20)}),
        "double": ("n", [1 + 2**-40, 2, 3], {"scale_factor": f4(2)}),
        "ids": ("n", [2**53 + 1, -1, 3], {"_FillValue": -1}),
        "counts": ("n", [5, -1, 3], {"_FillValue": -1}),
    }
    found = rows(NetCDF(write(tmp_path / "a.nc", variables)))
    same(found["offset"], 2**20 + np.arange(3) / 1024)
    same(found["double"], [2 + 2**-39, 4, 6])
    same(found["ids"], [2**53 + 1, 0, 3])
    same(found["ids_missing"], [False, True, False])
    same(found["counts"], [5, np.nan, 3])


def test_missing_values_are_found_however_they_are_declared(tmp_path):
    values = np.float32([1, -999.9, 3])
    variables = {
        "wider": ("n", values, {"missing_value": -999.9}),
        "text": ("n", values, {"missing_value": "-999.9f"}),
        "several": ("n", np.float32([1, 8, 3]), {"missing_value": np.float32([9, 8])}),
        "unwritten": ("n", np.float32([1, netCDF4.default_fillvals["f4"], 3])),
    }
    for found in rows(NetCDF(write(tmp_path / "a.nc", variables))).values():
        same(found, np.float32([1, np.nan, 3]))


@pytest.mark.parametrize(
    ("units", "numbers"),
    [
        ("days since 1850-1-1", [0.125, 60_000.5]),
        ("hours since 1-1-1 00:00:0.0", [17_067_072.0, 17_067_078.0]),
        ("seconds since 2000-01-01T12:00:00Z", np.int32([-5, 2**31 - 1])),
        ("minutes since 2000-01-01 00:00:00 +02:00", [0, 90]),
    ],
)
def test_ordinary_times_are_numpy_times(tmp_path, units, numbers):
    source = NetCDF(write(tmp_path / "a.nc", {"time": ("time", numbers, {"units": units})}))
    expected = np.array([date.isoformat() for date in cftime.num2date(numbers, units)], "M8[us]")
    same(rows(source)["time"].view(survey(source).schema["time"].unit), expected)


def test_nanoseconds_and_missing_times_survive(tmp_path):
    times = np.array(["2020-01-01T00:00:00.000000123", "NaT", "2021-01-01"], "M8[ns]")
    xr.Dataset({"seen": ("n", times)}).to_netcdf(tmp_path / "a.nc")
    xr.Dataset({"seen": ("n", times[2:])}).to_netcdf(tmp_path / "b.nc")
    source = NetCDF(tmp_path)
    assert survey(source).schema["seen"].unit == "datetime64[ns]"
    same(rows(source)["seen"], times.view("i8")[[0, 0, 2, 2]] * [1, 0, 1, 1])
    same(rows(source)["seen_missing"], [False, True, False, False])


def test_360_day_months_with_origins_of_their_own_make_one_axis(tmp_path):
    for month in (1, 2, 10):
        time = {"units": f"days since 2000-{month}-1", "calendar": "360_day", "bounds": "edges"}
        variables = {"time": ("time", [29.5], time), "edges": ("time two", [[0, 30]])}
        write(tmp_path / f"month{month}.nc", variables | {"v": ("time", [month])})
    source = NetCDF(tmp_path)
    found, schema = rows(source), survey(source).schema
    assert schema["time"].unit == schema["edges"].unit == "microseconds since 1970-01-01 (360_day)"
    dates = cftime.num2date(found["time"], "microseconds since 1970-01-01", "360_day")
    assert list(map(str, dates)) == [f"2000-{month:02}-30 12:00:00" for month in (1, 2, 10)]
    same(found["edges"][0, 1], found["edges"][1, 0])


def test_times_of_no_fixed_length_stay_numbers_with_their_unit(tmp_path):
    source = NetCDF(run(tmp_path / "a.nc", [0, 1], time={"units": "months since 1960-01-01"}))
    same(rows(source)["time"], [0.0, 1.0])
    assert survey(source).schema["time"].unit == "months since 1960-01-01"


def test_a_time_out_of_reach_is_an_error(tmp_path):
    with pytest.raises(DaskshardError, match=r"a\.nc.*too early or too late"):
        rows(NetCDF(run(tmp_path / "a.nc", [0, 1e20])))


def test_rows_run_along_time_wherever_it_is(tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    variables = {
        "opened": ("site", [1, 2], HOURS),
        "when": ("when", [0, 1, 2], HOURS),
        "v": ("site when", values),
    }
    path = write(tmp_path / "a.nc", variables)
    same(rows(NetCDF(path))["v"], values.T)
    assert "without the row axis 'when': opened" in warnings_of(NetCDF(path))
    same(rows(NetCDF(path, dimension="site"))["v"], values)
    assert not warnings_of(NetCDF(path, ["v"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["v", "Time"]}, r"no variable 'Time' in .*a\.nc. Did you mean 'time'"),
        ({"fields": ["V"]}, r"no variable 'V' in .*a\.nc. Did you mean 'v'"),
        (
            {"fields": ["x"], "dimension": "time"},
            r"a\.nc: 'x' has the dimensions \(x\), and so no rows along",
        ),
        ({"dimension": "tim"}, r"no dimension 'tim' in .*a\.nc. Did you mean 'time'"),
        ({"variables": {"f": "a.nc:w"}}, r"no variable 'w' in .*a\.nc"),
        ({"variables": {"f": "b.nc:v"}}, r"is named 'b\.nc'.*Did you mean 'a\.nc'"),
        ({"window": 3}, r"no rows in .*a\.nc; incomplete window"),
    ],
)
def test_what_is_not_there_is_named(tmp_path, options, message):
    with pytest.raises(DaskshardError, match=message):
        survey(NetCDF(run(tmp_path / "a.nc", [0, 1]), **options))


def test_a_variable_needs_its_file():
    with pytest.raises(UsageError, match="FILE:VARIABLE"):
        NetCDF("runs", variables={"f": "level"})


def test_texts_groups_compounds_and_ragged_rows_become_fields(tmp_path):
    path = write(
        tmp_path / "a.nc",
        {
            "name": ("n", ["é", ""]),
            "code": ("n letters", np.array([b"ab", b"c"]).view("S1").reshape(2, 2)),
            "flag": ("n", np.array([b"y", b"n"])),
            "on": ("n", np.int8([1, 0]), {"dtype": "bool"}),
            "inner/v": ("n", [1.5, 2.5]),
        },
    )
    with netCDF4.Dataset(path, "a", auto_complex=True) as file:
        pair = np.dtype([("a", "i2"), ("b", "f8", (2,))], align=True)
        records = np.array([(1, [2, 3]), (4, [5, 6])], pair)
        file.createVariable("pair", file.createCompoundType(pair, "Pair"), "n")[:] = records
        kinds = file.createEnumType("u1", "Kind", {"low": 0, "high": 3})
        file.createVariable("kind", kinds, "n")[:] = np.uint8([3, 0])
        file.createVariable("wave", "c16", "n")[:] = np.array([1j, 2])
        lists = file.createVLType("i4", "List")
        hits = file.createVariable("hits", lists, "n")
        hits[0], hits[1] = np.int32([7, 8, 9]), np.int32([1])
        file.createVariable("deep", lists, ("n", "letters"))
    source = NetCDF(path, ["name", "flag", "on", "inner", "pair", "kind", "wave", "hits"])
    found = rows(source)
    assert list(found["name"]) == ["é".encode(), b""]
    assert list(found["flag"]) == [b"y", b"n"]
    same(found["on"], [True, False])
    same(found["inner/v"], [1.5, 2.5])
    same(found["pair.a"], records["a"])
    same(found["pair.b"], records["b"])
    same(found["kind"], np.uint8([3, 0]))
    same(found["wave"], [1j, 2])
    for row, expected in zip(found["hits"], ([7, 8, 9], [1]), strict=True):
        same(row, np.int32(expected))
    assert "a field can't hold: deep" in warnings_of(NetCDF(path))
    with pytest.raises(DaskshardError, match="'deep' has a type that a field can't hold"):
        survey(NetCDF(path, ["deep"]))


@pytest.mark.parametrize("format", [CLASSIC[0], "NETCDF4"])
def test_characters_make_texts(tmp_path, format):
    letters = np.array([b"abc", b"d"]).view("S1").reshape(2, 3)
    path = write(tmp_path / "a.nc", {"code": ("n letters", letters)}, format)
    assert list(rows(NetCDF(path), piece_bytes=1)["code"]) == [b"abc", b"d"]


@pytest.mark.parametrize(
    "storage",
    [{"compression": "gzip", "shuffle": True}, hdf5plugin.Zstd(), hdf5plugin.Blosc()],
    ids=["gzip", "zstd", "blosc"],
)
def test_pieces_hold_whole_compressed_chunks(tmp_path, storage):
    hdf5plugin.register(force=True)  # netCDF4 brings filters that h5py can't write with
    values = np.arange(1000, dtype=">f8").reshape(50, 20)
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions = {"time": 50, "x": 20}
        file.create_variable("v", ("time", "x"), data=values, chunks=(12, 20), **storage)
    source = NetCDF(tmp_path)
    assert [piece.start for piece in survey(source, 5 * 160).pieces] == [0, 12, 24, 36, 48]
    same(rows(source, 5 * 160)["v"], values.astype("f8"))


@pytest.mark.parametrize("format", [CLASSIC[0], "NETCDF4"])
def test_a_piece_of_a_url_reads_little_more_than_its_own_bytes(tmp_path, monkeypatch, format):

    values = np.arange(400_000.0).reshape(40, -1)
    path = write(tmp_path / "a.nc", {"v": ("time x", values)}, format)
    url = f"memory://{tmp_path.name}/a.nc"
    MemoryFileSystem().pipe(url, path.read_bytes())
    sizes = []

    class Counted(io.BytesIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

        def readinto(self, buffer):
            sizes.append(size := super().readinto(buffer))
            return size

    source = NetCDF(url)
    same(rows(source)["v"], values)
    monkeypatch.setattr(netcdf_file, "open_file", lambda *_: Counted(path.read_bytes()))
    found = survey(source, 320_000)
    same(read_piece(source, found.pieces[3], found.schema)["v"], values[12:16])
    assert 320_000 <= sum(sizes) < 400_000
    MemoryFileSystem().rm(url)


def test_threads_read_at_once_and_take_no_lock(tmp_path):
    path = run(tmp_path / "a.nc", range(24), compression="zlib", chunksizes=(1, 2, 3))
    source = NetCDF(path, ["v"])
    with open(path) as held, ThreadPoolExecutor(6) as pool:
        fcntl.flock(held, fcntl.LOCK_EX)
        found = survey(source, 96)
        parts = pool.map(lambda piece: read_piece(source, piece, found.schema), found.pieces)
        same(np.concatenate([part["v"] for part in parts]), cube(range(24)))


def test_auto_builds_netcdf_along_a_named_dimension(tmp_path, build):
    with netCDF4.Dataset(run(tmp_path / "a.nc", range(4)), "a") as file:
        file.createVariable("mean", "f4", "time")[:] = 1
    with pytest.warns(daskshard.DaskshardWarning, match=r"without the row axis 'x': mean\."):
        out = build(recipes.auto(tmp_path, dimension="x"))
    same(daskshard.load(out)[0]["v"], cube(range(4)).transpose(2, 0, 1))


def test_a_shuffled_build_keeps_joined_rows_together(tmp_path, build):
    run(tmp_path / "a.nc", range(12), "a")
    run(tmp_path / "b.nc", range(11, -1, -1), "b", shift=0.5)
    out = build(Job(NetCDF(tmp_path, ["a", "b"], window=2), shuffle=True, piece_bytes=400))
    batch = daskshard.load(out)[0]
    same(batch["b"], batch["a"] + 0.5)
    same(np.sort(batch["a"], axis=0), cube(range(12)).reshape(6, 2, 2, 3))


def test_filters_see_the_masks_of_a_field_with_several_values(tmp_path):
    ids = np.array([[2**60, 1], [-1, 2]])
    path = write(tmp_path / "a.nc", {"ids": ("n x", ids, {"_FillValue": np.int64(-1)})})
    source = NetCDF(path)
    found = survey(source)
    assert Finite("ids").keep(read_piece(source, found.pieces[0], found.schema)).tolist() == [
        True,
        False,
    ]
