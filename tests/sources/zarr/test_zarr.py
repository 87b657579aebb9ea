"""A store's rows are those that xarray reads, or zarr where it has no dimension names."""

import sys
import tracemalloc
from dataclasses import replace

import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError
from daskshard.errors import MissingPackage
from daskshard.sources import NetCDF, Zarr
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.reading import read_piece
from daskshard.sources.zarr import arrays, library
from tests.sources.netcdf.support import rows, same, survey, warnings_of
from tests.sources.zarr.support import (
    FORMATS,
    chunk_files,
    group,
    needs_format_3,
    needs_zarr_2,
    plain,
    save,
    series,
)
from tests.support import shard_bytes

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(Consolidated metadata|V3 specification|dtype=object)"
)
formats = pytest.mark.parametrize("format", FORMATS)


def drawn(seed, count):
    rng = np.random.default_rng(seed)
    holes = np.where(rng.random((3, count)) < 0.3, np.nan, rng.integers(-99, 99, (3, count)))
    dataset = xr.Dataset(
        {
            "floats": (("x", "time"), holes.astype("f4")),
            "filled": (("x", "time"), holes),
            "packed": (("time", "x"), holes.T / 4),
            "counts": ("time", rng.choice(np.uint16([0, 7, 65535]), count)),
            "ok": ("time", rng.random(count) < 0.5),
            "word": ("time", rng.choice(["", "é", "NA"], count).astype(object)),
        },
        {"time": pd.date_range("1999-12-30", periods=count, freq="7h"), "x": [3, 2, 1]},
    )
    dataset.filled.encoding = {"_FillValue": -999.0}
    dataset.packed.encoding = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -32000}
    return dataset


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 99),
    count=st.integers(1, 9),
    chunks=st.fixed_dictionaries({"time": st.integers(2, 9), "x": st.integers(2, 3)}),
    format=st.sampled_from(FORMATS),
    consolidated=st.booleans(),
    piece_bytes=st.sampled_from([1, 1000, 2**20]),
)
def test_rows_equal_xarray(
    tmp_path_factory, seed, count, chunks, format, consolidated, piece_bytes
):
    path = save(drawn(seed, count), tmp_path_factory.mktemp("drawn"), format, chunks, consolidated)
    found = rows(Zarr(path), piece_bytes)
    expected = xr.open_zarr(path, consolidated=consolidated, chunks=None).transpose("time", ...)
    assert found.keys() == {"time", *expected.data_vars}
    same(found["time"].view("M8[us]"), expected.time.values.astype("M8[us]"))
    assert found["word"].tolist() == [word.encode() for word in expected.word.values.tolist()]
    for name in ("floats", "filled", "packed", "counts", "ok"):
        same(found[name], expected[name].values)


@pytest.mark.slow
def test_a_copy_of_a_netcdf_file_gives_its_shards_with_any_workers(tmp_path):
    dataset = drawn(0, 40).drop_vars("word").assign(depth=("x", [1.0, 2, 3]))
    dataset.to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        save(opened, tmp_path / "a.zarr", chunks={"time": 7})
    fields = ["time", "floats", "filled", "packed", "ok", "depth"]
    job = daskshard.Job(NetCDF(tmp_path / "a.nc", fields), shuffle=True, piece_bytes=1024)
    daskshard.build(job, tmp_path / "netcdf", workers=1, quiet=True)
    for workers in (1, 2):
        own, out = replace(job, source=Zarr(tmp_path / "a.zarr", fields)), tmp_path / f"{workers}"
        daskshard.build(own, out, workers=workers, quiet=True)
        assert shard_bytes(out) == shard_bytes(tmp_path / "netcdf")


@formats
def test_plain_arrays_have_rows_first_and_no_missing_values(tmp_path, format):
    path, x = group(tmp_path / "store", format), np.arange(36, dtype="i2").reshape(3, 3, 4)
    days = np.array(["2001-02-03", "NaT", "1066-10-14"], "M8[D]")
    plain(path / "x", x, format, chunks=(2, 2, 3), fill_value=0).attrs["scale_factor"] = 2
    plain(group(path / "more", format) / "day", days, format)
    plain(path / "mean", np.ones(4), format)
    plain(path / "rate", np.array(2.5), format)
    found = rows(Zarr(path), 30)
    assert found.keys() == {"x", "more/day", "more/day_missing"}
    same(found["x"], x)
    same(found["more/day"].view("M8[us]")[::2], days[::2].astype("M8[us]"))
    same(found["more/day_missing"], np.isnat(days))
    warnings = warnings_of(Zarr(path))
    assert "without the row axis '3 rows': mean, rate" in warnings
    assert (
        "'x' has no dimension names, so it is read as it is stored, without its scale" in warnings
    )
    same(rows(Zarr(path, ["x", "rate"]))["rate"], [2.5] * 3)
    with pytest.raises(DaskshardError, match=r"'mean' has the dimensions \(4 rows\)"):
        rows(Zarr(path, ["x", "mean"]))


@formats
def test_bare_arrays_follow_one_another_as_x(tmp_path, format):
    values = np.arange(14.0).reshape(7, 2)
    plain(tmp_path / "part.2.zarr", values[:3], format, chunks=(2, 2))
    plain(tmp_path / "part.10.zarr", values[3:], format, chunks=(3, 1))
    same(rows(Zarr(tmp_path), 16)["x"], values)


@formats
def test_subgroups_share_the_axes_of_their_parents(tmp_path, format):
    path = save(series(), tmp_path / "a.zarr", format)
    save(series(name="w").drop_vars(["time", "x"]), path, format, group="inner", mode="a")
    save(series(9, 4), path, format, group="other", mode="a")
    assert rows(Zarr(path)).keys() == {"time", "v", "inner/w"}
    same(rows(Zarr(path, ["other"]))["other/v"], series(9, 4).v.values)
    same(rows(Zarr(path / "other"))["v"], series(9, 4).v.values)


def test_stores_follow_one_another_or_are_joined(tmp_path):
    for start in (0, 6):
        save(series(start), tmp_path / f"v{start}.zarr", FORMATS[0])
    save(series(0, 12, "w").isel(time=slice(None, None, -1)), tmp_path / "w.zarr")
    xr.Dataset({"depth": ("x", [3, 2, 1])}, {"x": [30, 20, 10]}).to_zarr(tmp_path / "z.zarr")
    found = rows(Zarr(tmp_path, ["v", "w", "depth"]), 50)
    same(found["v"], series(0, 12).v.values)
    same(found["w"], found["v"])
    same(found["depth"], [[1, 2, 3]] * 12)


def test_pieces_end_at_chunks(tmp_path):
    path = save(series(0, 23), tmp_path / "a.zarr", chunks={"time": 5})
    assert [piece.rows for piece in survey(Zarr(path, ["v"]), 12 * 12).pieces] == [10, 10, 3]


def test_chunks_along_space_alone_are_read_a_few_at_a_time(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((512, 64, 64), "f4")
    plain(tmp_path / "a.zarr", values, chunks=(512, 8, 16))
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 2**19)
    source = Zarr(tmp_path / "a.zarr")
    found = survey(source, 2**15)
    piece = found.pieces[3]
    tracemalloc.start()
    try:
        batch = read_piece(source, piece, found.schema)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    same(batch["x"], values[piece.start : piece.stop])
    assert peak < values.nbytes / 3


@formats
@pytest.mark.parametrize(
    ("encoding", "dtype", "words"),
    [
        ({}, "f4", "missing (NaN)"),
        ({}, "i4", "0"),
        ({"_FillValue": -1}, "i4", {2: "missing (NaN)", 3: "0.0"}),
    ],
)
def test_unwritten_chunks_are_counted(tmp_path, format, encoding, dtype, words):
    path = save(series().astype(dtype), tmp_path / "a.zarr", format, encoding={"v": encoding})
    assert not warnings_of(Zarr(path))
    chunk_files(path / "v")[1].unlink()
    words = words[format] if isinstance(words, dict) else words
    warning = f"a.zarr: 'v' lacks 1 of its 3 chunks, whose values are read as {words}. "
    assert warning in warnings_of(Zarr(path))
    same(rows(Zarr(path))["v"][2:4].astype("f8"), np.full((2, 3), np.nan if "N" in words else 0.0))


@needs_format_3
@pytest.mark.parametrize("index", ["start", "end"])
def test_shards_are_read_by_chunk_and_their_unwritten_chunks_counted(tmp_path, index):
    values, path = np.arange(1.0, 34).reshape(11, 3), tmp_path / "a.zarr"
    values[2:8] = 0  # half of one shard, and all of the next
    shards = {"shape": (4, 4), "index_location": index}
    zarr.create_array(path, shape=(11, 3), dtype="f8", chunks=(2, 2), shards=shards)[:] = values
    same(rows(Zarr(path), 48)["x"], values)
    assert [piece.rows for piece in survey(Zarr(path), 48).pieces] == [2] * 5 + [1]
    assert "'x' lacks 6 of its 12 chunks, whose values are read as 0.0" in warnings_of(Zarr(path))
    chunk_files(path)[0].write_bytes(b"")
    with pytest.raises(BadFiles, match="c/0/0 is cut short"):
        rows(Zarr(path))


@formats
@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_damaged_chunk_is_a_bad_file(tmp_path, format, kept):
    values = np.random.default_rng(0).integers(0, 256, (4, 500), "u1")  # Blosc only copies these
    plain(tmp_path / "a.zarr", values, format, chunks=(2, 500))
    chunk = chunk_files(tmp_path / "a.zarr")[1]
    chunk.write_bytes(chunk.read_bytes()[: int(kept * chunk.stat().st_size)])
    with pytest.raises(BadFiles, match=r"a\.zarr: a chunk of 'x' is damaged") as caught:
        rows(Zarr(tmp_path))
    assert list(caught.value.errors) == [str(tmp_path / "a.zarr")]


@formats
def test_damaged_metadata_is_a_bad_file(tmp_path, format):
    paths = [save(series(), tmp_path / f"{name}.zarr", format) for name in "abcd"]
    name = "zarr.json" if format == 3 else ".zarray"
    (paths[0] / "v" / name).write_text("{")
    (paths[1] / ("zarr.json" if format == 3 else ".zgroup")).unlink()
    zarr.open_array(str(paths[2] / "v"), mode="a").resize((8, 3))
    with pytest.raises(BadFiles) as caught:
        rows(Zarr(tmp_path, ["time"]))
    first, second, third = caught.value.errors.values()
    assert f"a.zarr: v/{name} is damaged" in first
    assert "b.zarr has none of zarr.json" in second
    assert "c.zarr: 'time' is 6 long in 'time', but 8 in 'v'" in third


def test_an_array_with_an_unknown_codec_holds_up_only_itself(tmp_path):
    path = save(series().assign(w=series().v), tmp_path / "a.zarr", 2)
    metadata = path / "w/.zarray"
    metadata.write_text(metadata.read_text().replace('"blosc"', '"rare"'))
    same(rows(Zarr(path, ["v"]))["v"], series().v.values)
    with pytest.raises(DaskshardError, match=r"a\.zarr: zarr can't open 'w' .*rare"):
        rows(Zarr(path))


@needs_zarr_2  # zarr 3 has no such arrays
def test_rows_of_any_length_are_ragged_and_pickles_are_left_out(tmp_path):
    path, values = group(tmp_path / "a.zarr"), np.array([np.arange(2), np.arange(3)], object)
    plain(path / "hits", values, object_codec=numcodecs.VLenArray("i8"))
    plain(path / "any", values, object_codec=numcodecs.Pickle())
    assert [row.tolist() for row in rows(Zarr(path))["hits"]] == [[0, 1], [0, 1, 2]]
    assert "types that a field can't hold: any" in warnings_of(Zarr(path))


def test_a_missing_or_old_zarr_is_no_fault_of_the_store(tmp_path, monkeypatch):
    save(series(), tmp_path / "a.zarr", 2)
    (tmp_path / "b.zarr").mkdir()
    (tmp_path / "b.zarr/zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
    with monkeypatch.context() as patch:
        patch.setattr(library, "_is_old", lambda: True)
        with pytest.raises(
            MissingPackage, match=r"b\.zarr is in Zarr format 3, which needs zarr 3"
        ):
            rows(Zarr(tmp_path / "b.zarr"))
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(DaskshardError, match=r"pip install 'daskshard\[zarr\]'") as caught:
        rows(Zarr(tmp_path / "a.zarr"))
    assert not isinstance(caught.value, BadFiles)


def test_a_fill_value_of_zero_that_hides_zeros_gets_a_warning(tmp_path):
    dataset = xr.Dataset({"label": ("time", [0, 1])})
    save(dataset, tmp_path / "a.zarr", 2, encoding={"label": {"_FillValue": 0}})
    assert "'label' has the fill_value 0" in warnings_of(Zarr(tmp_path / "a.zarr"))


@needs_format_3
def test_chunks_behind_a_link_are_counted_and_watched(tmp_path):
    plain(store := tmp_path / "a.zarr", np.arange(1, 5), chunks=(2,))
    (store / "c").rename(tmp_path / "elsewhere")
    (store / "c").symlink_to(tmp_path / "elsewhere")
    assert not warnings_of(Zarr(store))
    before = Zarr(store).locate()[0][0].versions()
    zarr.open_array(store, mode="r+")[0] = 77
    assert Zarr(store).locate()[0][0].versions() != before
