"""`decode` gives physical values. Without it, the meaning names what wasn't applied."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr

import daskshard
from daskshard import recipes
from daskshard.core.meaning.meaning import UNKNOWN
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources import HDF5, HDF5Groups, NetCDF
from tests.sources.hdf5.support import described, write
from tests.sources.support import rows_of, surveyed
from tests.sources.test_files import table
from tests.support import run_cli

NAN = np.nan
STORED = np.int16([[2, -99], [4, 6], [-2, 0]])
both_sources = pytest.mark.parametrize("kind", [HDF5, HDF5Groups])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def saved(kind, path, values, name="x", **attributes):
    """Write rows as one dataset, or as a dataset in each group."""
    in_groups = {f"row_{number}/{name}": row for number, row in enumerate(values)}
    return write(path, {name: values} if kind is HDF5 else in_groups, **attributes)


@both_sources
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "attributes",
    [
        {"_FillValue": np.int16(-99)},
        {"missing_value": np.int16([-99, 6]), "add_offset": 0.5},
        {"_FillValue": np.int16(-99), "scale_factor": 0.25, "add_offset": 3.0},
        {"_Unsigned": "true"},
    ],
)
@pytest.mark.filterwarnings("ignore:variable 'x' has multiple fill")
def test_cf_attributes_give_what_xarray_gives(kind, path, order, attributes):
    saved(kind, path, STORED.astype(f"{order}i2"), **attributes)
    expected = xr.decode_cf(xr.Dataset({"x": (("a", "b"), STORED, attributes)}))["x"].values
    np.testing.assert_array_equal(rows_of(kind(path, decode=True))["x"], expected)
    assert described(kind(path, decode=True)).meanings.get("x", UNKNOWN).unapplied == ()
    np.testing.assert_array_equal(rows_of(kind(path))["x"], STORED, strict=True)
    assert set(described(kind(path)).meanings["x"].unapplied) == set(attributes)


@both_sources
@pytest.mark.parametrize(
    ("attributes", "first_row"),
    [
        ({"conversion": 0.5, "offset": 10.0}, [11, -39.5]),
        ({"conversion": 1.0, "offset": 10.0}, [12, -89]),
        ({"CodeMissingValue": np.bytes_("-99")}, [2, NAN]),
        ({"MissingValue": [-99], "ScaleFactor": [2.0], "Offset": [1.0]}, [5, NAN]),
        ({"FillValue": -99, "Slope": 2.0, "Intercept": 1.0}, [5, NAN]),
        ({"slope": 2.0, "intercept": 1.0}, [5, -197]),
        ({"RescaleSlope": 2.0, "RescaleIntercept": 1.0}, [5, -197]),
        ({"gain": 0.5, "offset": -32.0, "nodata": -99}, [-31, NAN]),
    ],
)
def test_other_spellings_are_applied(kind, path, attributes, first_row):
    saved(kind, path, STORED, **attributes)
    np.testing.assert_array_equal(rows_of(kind(path, decode=True))["x"][0], first_row)


@both_sources
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {"offset": 7, "Slope": 2.0, "gain": 3.0}),
        ("i8", {"conversion": 1.0, "offset": 0.0}),
        ("f4", {"_FillValue": NAN, "scale_factor": 1.0, "add_offset": 0.0}),
        ("u1", {"_FillValue": -9999, "_Unsigned": "true", "conversion": "none"}),
    ],
)
def test_attributes_that_change_nothing_are_neither_applied_nor_named(
    kind, path, dtype, attributes
):
    saved(kind, path, values := abs(STORED).astype(dtype), **attributes)
    np.testing.assert_array_equal(rows_of(kind(path, decode=True))["x"], values, strict=True)
    assert described(kind(path)).meanings == {}


@both_sources
@pytest.mark.parametrize(
    ("dtype", "attributes", "named", "first_row"),
    [
        ("i2", {"Scale_Factor": 1e4, "Data_Ignore_Value": -99.0}, "Scale_Factor", [2, NAN]),
        ("i2", {"scaling_factor": 0.5, "add_offset": 1.0}, "add_offset, scaling_factor", [2, -99]),
        ("i2", {"scale": 0.5, "offset": 1.0}, "offset, scale", [2, -99]),
        ("i2", {"gain": 0.5, "offset": 1.0}, "gain, offset", [2, -99]),
        ("f4", {"Slope": 0.5, "_FillValue": -99}, "Slope", [2, NAN]),
        ("c8", {"_FillValue": -99.0, "scale_factor": 2.0}, "_FillValue, scale_factor", [2, -99]),
    ],
)
def test_packing_of_no_certain_meaning_is_never_applied_and_always_named(
    kind, path, dtype, attributes, named, first_row
):
    saved(kind, path, STORED.astype(dtype), **attributes)
    np.testing.assert_array_equal(rows_of(kind(path, decode=True))["x"][0], first_row)
    (warning,) = surveyed(kind(path, decode=True)).warnings
    assert f"a.h5: the attributes of 'x' ({named}) look like packing" in warning
    assert warning in surveyed(kind(path)).warnings


@both_sources
def test_a_cameras_settings_and_a_fit_are_no_packing(kind, path):
    saved(kind, path, STORED, "frames", gain=300, offset=100)
    saved(kind, path, STORED, "image", scale=0.5)
    saved(kind, path, STORED / 2, "curve", slope=0.5, intercept=3.0)
    assert surveyed(kind(path)).warnings == []


@both_sources
def test_a_compound_fill_is_for_each_member_and_a_plain_one_is_unclear(kind, path):
    values = np.array([(1, -9), (-1, 2)], [("a", "i2"), ("b", "f4")])
    saved(kind, path, values, "t", _FillValue=np.array((-1, -9), values.dtype))
    saved(kind, path, values, "u", missing_value=-9)
    expected = {"t.a": [1, NAN], "t.b": [NAN, 2], "u.a": [1, -1], "u.b": [-9, 2]}
    np.testing.assert_equal(rows_of(kind(path, decode=True)), expected)
    unclear, stored = surveyed(kind(path)).warnings
    assert "'u' (missing_value) look like packing" in unclear
    assert "'t.a' (_FillValue), 't.b' (_FillValue)" in stored


@pytest.mark.parametrize("copied", [False, True])
def test_a_virtual_dataset_needs_the_packing_of_its_sources(tmp_path, path, copied):
    packing = {"_FillValue": np.int16(-99), "scale_factor": 0.5}
    layout = h5py.VirtualLayout(STORED.shape, "i2")
    layout[:] = h5py.VirtualSource(write(tmp_path / "p.h5", {"x": STORED}, **packing), "x", (3, 2))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout).attrs.update(packing if copied else {})
    source = HDF5(path, decode=True)
    np.testing.assert_array_equal(rows_of(source)["x"][0], [1, NAN] if copied else [2, -99])
    named = ["virtual 'x' (_FillValue, scale_factor)" in w for w in surveyed(source).warnings]
    assert named == ([] if copied else [True])


def test_a_fill_of_the_other_sign_stands_for_its_bits(path):
    write(path, {"x": np.uint16([1, 65535])}, _FillValue=np.int16(-1))
    np.testing.assert_array_equal(rows_of(HDF5(path, decode=True))["x"], [1, NAN])


def test_a_radars_sweep_gives_the_packing_that_its_data_lack(path):
    names = ["sweep/data1/data", "sweep/data2/data", "sweep/quality1/data"]
    with h5py.File(write(path, dict.fromkeys(names, np.uint8([100, 255]))), "r+") as file:
        file.create_group("sweep/what").attrs.update(gain=0.5, offset=-32.0, nodata=255.0)
        file.create_group("sweep/data2/what").attrs.update(gain=1.0)
    found = rows_of(HDF5(path, decode=True))
    np.testing.assert_equal([found[name] for name in names], [[18, NAN], [68, NAN], [100, 255]])


def test_nwb_channels_have_a_scale_each(path):
    write(path, {"probe/data": STORED}, conversion=0.5, offset=1.0)
    write(path, {"probe/channel_conversion": np.float32([1, 4])}, axis=1)
    expected = STORED * 0.5 * [1, 4] + 1
    found = rows_of(HDF5(path, "probe/data", decode=True), 1)["probe/data"]
    np.testing.assert_array_equal(found, expected)
    found = rows_of(HDF5Groups(path, "data", decode=True))["data"]
    np.testing.assert_array_equal(found, [expected])
    unapplied = described(HDF5(path, "probe/data")).meanings["probe/data"].unapplied
    assert unapplied == ("conversion", "offset", "channel_conversion")


def test_a_radars_packing_lies_beside_its_data(path):
    with h5py.File(write(path, {"data": np.uint8([0, 100, 255])}), "r+") as file:
        file.create_group("what").attrs.update(gain=0.5, offset=-32.0, nodata=255.0)
    np.testing.assert_array_equal(rows_of(HDF5(path, decode=True))["data"], [-32, 18, NAN])


def test_a_fill_is_found_though_its_attribute_is_of_another_float_type(path):
    write(path, {"wide": np.float64([1, -9999.9])}, _FillValue=np.float32(-9999.9))
    write(path, {"narrow": np.float32([1, -9999.9])}, _FillValue=-9999.9)
    for values in rows_of(HDF5(path, decode=True)).values():
        np.testing.assert_array_equal(values, [1, NAN])


@pytest.mark.parametrize("scale", [[1.0, 2.0], 0.0, NAN])
def test_a_scale_that_cannot_be_applied_is_refused(path, scale):
    write(path, {"x": STORED}, scale_factor=scale)
    with pytest.raises(DaskshardError, match=r"a\.h5: 'x' can't be decoded: its scale_factor"):
        surveyed(HDF5(path, decode=True))
    assert described(HDF5(path)).meanings["x"].unapplied == ("scale_factor",)


@both_sources
def test_wide_integers_with_a_fill_are_never_rounded(kind, path):
    saved(kind, path, np.array([-1] * 20 + [2**60 + 1]), "large", _FillValue=-1)
    saved(kind, path, np.array([-1] * 20 + [5]), "small", _FillValue=-1)
    found = rows_of(kind(path, decode=True))
    assert found["large"].tolist() == [0] * 20 + [2**60 + 1]
    assert found["large_missing"].tolist() == [True] * 20 + [False]
    np.testing.assert_array_equal(found["small"], [NAN] * 20 + [5], strict=True)


@both_sources
@pytest.mark.parametrize("order", [1, -1])
def test_wide_integers_stay_so_though_another_file_has_only_small_ones(kind, tmp_path, order):
    rows = [[5, -1], [2**60 + 1, 7]][::order]
    for name, values in zip(("a.h5", "b.h5"), rows, strict=True):
        saved(kind, tmp_path / name, np.int64(values), _FillValue=-1)
    found, stored = rows_of(kind(tmp_path, decode=True)), np.ravel(rows)
    np.testing.assert_array_equal(found["x"], np.where(stored == -1, 0, stored), strict=True)
    np.testing.assert_array_equal(found["x_missing"], stored == -1)


def test_negative_integers_never_join_wide_unsigned_ones(tmp_path):
    write(tmp_path / "a.h5", {"x": np.int64([-5])}, _FillValue=0)
    write(tmp_path / "b.h5", {"x": np.uint64([2**63 + 1])}, _FillValue=0)
    with pytest.raises(DaskshardError, match=r"a\.h5: 'x' holds -5, but is uint64 elsewhere"):
        rows_of(HDF5(tmp_path, decode=True))


def test_ragged_and_sparse_fields_are_decoded(path):
    with h5py.File(path, "w") as file:
        ragged = file.create_dataset("hits", (3,), h5py.vlen_dtype("i2"))
        ragged[0], ragged[2] = [2, -99, 4], [6]
        ragged.attrs.update(_FillValue=-99, scale_factor=0.5)
    write(path, {"x": STORED}, _FillValue=-99, scale_factor=0.5)
    found = rows_of(HDF5(path, sparse="x", decode=True), 1)
    np.testing.assert_equal(found["hits"], [[1, NAN, 2], [], [3]])
    np.testing.assert_array_equal(found["x"], [[1, NAN], [2, 3], [-1, 0]])


def test_each_group_is_decoded_by_its_own_attributes(path):
    write(path, {"g1/x": np.float64([2, 4])})
    write(path, {"g2/x": np.float64([2, 4, 6])}, scale_factor=10.0)
    write(path, {"g3/x": np.int16([2, 4])}, _FillValue=4)
    found = rows_of(HDF5Groups(path, decode=True))["x"]
    np.testing.assert_equal(found, [[2, 4], [20, 40, 60], [2, NAN]])
    assert described(HDF5Groups(path)).meanings["x"].unapplied == ("scale_factor", "_FillValue")


def test_pieces_are_sized_by_their_decoded_values(path):
    write(path, {"x": np.ones((100, 100), "u1")}, scale_factor=0.1)
    pieces = surveyed(HDF5(path, decode=True), 8000).pieces
    assert all(piece.rows * 100 * 8 < piece.nbytes <= 8000 for piece in pieces)


def test_a_shuffle_of_wide_contiguous_rows_decodes_them(path, build):
    values = np.repeat(np.arange(6, dtype="f4"), 2048).reshape(6, -1)
    write(path, {"x": values}, _FillValue=np.float32(5), scale_factor=np.float32(2))
    (batch,) = daskshard.load(build(recipes.auto(path, decode=True, shuffle=True)))
    np.testing.assert_array_equal(np.sort(batch["x"][:, -1]), [0, 2, 4, 6, 8, NAN])


def warnings_in(folder):
    return json.loads((folder / "manifest.json").read_text()).get("warnings", [])


@both_sources
def test_a_manifest_warns_of_stored_numbers_unless_they_are_decoded(kind, path, build):
    saved(kind, path, STORED, scale_factor=0.5)
    with pytest.warns(daskshard.DaskshardWarning, match="--decode"):
        (warning,) = warnings_in(build(recipes.auto(path)))
    assert all(part in warning for part in (str(path), "'x' (scale_factor)", "--decode"))
    assert warnings_in(build(recipes.auto(path, decode=True))) == []


@pytest.mark.slow
def test_the_command_takes_decode(tmp_path, path):
    write(path, {"x": STORED}, _FillValue=np.int16(-99), scale_factor=0.5)
    done = run_cli("build", path, "-o", tmp_path / "out", "--decode", "--workers", "1", "--quiet")
    assert (done.returncode, done.stderr) == (0, "")
    (batch,) = daskshard.load(tmp_path / "out")
    np.testing.assert_array_equal(batch["x"], [[1, NAN], [2, 3], [-1, 0]])


def test_auto_takes_decode_for_hdf5_and_netcdf_only(tmp_path, path):
    assert recipes.auto(saved(HDF5Groups, path, STORED), decode=True).source.decode
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(netcdf := tmp_path / "a.nc", engine="h5netcdf")
    assert recipes.auto(netcdf, decode=True).source == NetCDF(netcdf)
    with pytest.raises(UsageError, match=r"`decode` is for HDF5, and .* is parquet"):
        recipes.auto(table(tmp_path / "a.parquet"), decode=True)


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize(("dtype", "fill"), [("f4", -9999), ("i2", -1), ("u1", 255)])
def test_a_datasets_own_fill_value_is_missing(path, storage, dtype, fill):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), dtype, fillvalue=fill, **storage)[:3] = 20
    assert rows_of(HDF5(path))["x"].tolist() == [20, 20, 20, fill]
    (warning,) = surveyed(HDF5(path)).warnings
    assert "'x' (fillvalue)" in warning
    np.testing.assert_array_equal(rows_of(HDF5(path, decode=True))["x"], [20, 20, 20, NAN])


def test_a_fill_value_that_marks_nothing_missing_is_left_alone(path, tmp_path):
    with h5py.File(path, "w") as file:
        for fill in (0, 1, NAN):
            file.create_dataset(f"x{fill}", data=[0.0, 1], fillvalue=fill)
    xr.Dataset({"n": ("row", [0, 1])}).to_netcdf(tmp_path / "b.h5", engine="netcdf4")
    for file, fields in ((path, None), (tmp_path / "b.h5", ["n"])):
        assert surveyed(HDF5(file, fields)).warnings == []
        for values in rows_of(HDF5(file, fields, decode=True)).values():
            assert values.tolist() == [0, 1]
