"""Values that lie in other files, in odd types or in a file being written are right, or refused."""

import contextlib
import errno
import fcntl
import os
import resource

import h5netcdf
import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hypothesis import example, given
from hypothesis import strategies as st

from daskshard.errors import DaskshardError
from daskshard.sources import HDF5, HDF5Groups, NetCDF
from tests.sources.hdf5.support import write, write_raw
from tests.sources.support import as_lists, rows_of, surveyed

PLACES = [slice(0, 4), slice(0, 3), slice(1, 4), slice(0, 4, 2), slice(1, 4, 2)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def frames(folder, count):
    """Return a layout with a row from each of so many files, of which row n holds n + 1."""
    layout = h5py.VirtualLayout((count, 2), "f4")
    for number in range(count):
        write(folder / f"frame{number}.h5", {"x": np.full(2, number + 1, "f4")})
        layout[number] = h5py.VirtualSource(f"frame{number}.h5", "x", (2,))
    return layout


def save_virtual(path, layout, name="x", **options):
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout, **options)
    return path


@contextlib.contextmanager
def few_open_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("form", ["array", "nested", "group"])
def test_a_virtual_dataset_may_have_more_sources_than_can_be_open(tmp_path, path, form):
    save_virtual(path, frames(tmp_path, 80), "g/x")
    source = HDF5Groups(path) if form == "group" else HDF5(path, group="g")
    if form == "nested":
        outer = h5py.VirtualLayout((80,), "f4")
        outer[:] = h5py.VirtualSource("a.h5", "g/x", (80, 2))[:, 1]
        source = HDF5(save_virtual(tmp_path / "outer.h5", outer))
    with few_open_files():
        found = rows_of(source, 300)["x"]
    assert found.reshape(80, -1)[:, -1].tolist() == list(range(1, 81))


@pytest.mark.slow
@given(st.data())
def test_any_rows_of_any_mapping_are_what_hdf5_reads(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("virtual")
    layout = h5py.VirtualLayout((12, 6), "i4")
    sources = [np.arange(216, dtype="i4").reshape(6, 6, 6) + 1000 * number for number in range(2)]
    for number, values in enumerate(sources):
        write(folder / f"{number}.h5", {"x": values})
    expected = np.full((12, 6), -1, "i4")
    for number in data.draw(st.lists(st.integers(0, 1), min_size=1, max_size=4)):
        counts = data.draw(st.tuples(*[st.integers(1, 3)] * 2))
        steps = data.draw(st.tuples(*[st.integers(1, 2)] * 2))
        taken = [slice(1, 1 + n * step, step) for n, step in zip(counts, steps, strict=True)]
        taken = tuple(data.draw(st.permutations([*taken, slice(2, 4)])))
        rows = data.draw(st.permutations(range(12)))[: 2 * counts[0]]
        place = sorted(rows), slice(0, 2 * counts[1], 2)
        layout[place] = h5py.VirtualSource(f"{number}.h5", "x", (6, 6, 6))[taken]
        expected[place] = sources[number][taken].reshape(len(rows), -1)
    path = save_virtual(folder / "all.h5", layout, fillvalue=-1)
    found = rows_of(HDF5(path), data.draw(st.integers(1, 300)))["x"]
    np.testing.assert_array_equal(found, expected, strict=True)
    with h5py.File(path) as file:  # HDF5 itself may leave a gap unfilled if mappings overlap
        np.testing.assert_array_equal(found[found >= 0], file["x"][:][found >= 0])


@given(st.lists(st.tuples(*[st.sampled_from(PLACES)] * 2), min_size=1, max_size=8))
@example([(slice(0, 3), slice(0, 4))] * 2)
@example([(slice(0, 3), slice(0, 4)), (slice(1, 4), slice(0, 4))])
def test_a_gap_gets_a_warning_however_the_mappings_overlap(tmp_path_factory, places):
    folder = tmp_path_factory.mktemp("virtual")
    source = h5py.VirtualSource(write(folder / "part.h5", {"x": np.ones((4, 4))}), "x", (4, 4))
    layout, mapped = h5py.VirtualLayout((4, 4), "f8"), np.zeros((4, 4), bool)
    for place in places:
        layout[place], mapped[place] = source[place], True
    warnings = surveyed(HDF5(save_virtual(folder / "all.h5", layout))).warnings
    assert ["never written" in text for text in warnings] == ([] if mapped.all() else [True])


def test_virtual_text_and_compounds_are_read(tmp_path, path):
    values = np.array([(1, "a"), (2, "bc")], [("n", "i4"), ("s", h5py.string_dtype())])
    layout = h5py.VirtualLayout((3,), values.dtype)
    layout[1:] = h5py.VirtualSource(write(tmp_path / "part.h5", {"x": values}), "x", (2,))
    found = as_lists(rows_of(HDF5(save_virtual(path, layout))))
    assert found == {"x.n": [0, 1, 2], "x.s": [b"", b"a", b"bc"]}


def interleaved(path, lengths, numbered):
    """Write a virtual dataset without an end, whose rows come from two writers in turn."""
    plist, endless = h5p.create(h5p.DATASET_CREATE), (h5s.UNLIMITED,)
    for writer, length in enumerate(lengths):
        values = np.arange(length) * 2 + writer
        place, taken = h5s.create_simple((0,), endless), h5s.create_simple((1,), endless)
        place.select_hyperslab((writer,), endless, (2,), (1,))
        if numbered:
            for number, value in enumerate(values):
                write(path.with_name(f"w{writer}_{number}.h5"), {"x": [value]})
        else:
            write(path.with_name(f"w{writer}.h5"), {"x": values})
            taken.select_hyperslab((0,), (1,), (1,), endless)
        plist.set_virtual(place, f"w{writer}{'_%b' * numbered}.h5".encode(), b"x", taken)
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", h5t.STD_I64LE, h5s.create_simple((0,), endless), plist)
    return HDF5(path)


@pytest.mark.parametrize("numbered", [False, True])
def test_unlimited_sources_may_differ_in_length_if_they_leave_no_gap(path, numbered):
    source = interleaved(path, [4, 3], numbered)
    assert as_lists(rows_of(source, 20)) == {"x": list(range(7))}
    assert surveyed(source).warnings == []


@pytest.mark.parametrize("numbered", [False, True])
def test_an_unlimited_source_that_leaves_a_gap_is_refused(path, numbered):
    with pytest.raises(DaskshardError, match=r"w1(_2)?\.h5, which is missing, unreadable or cut"):
        surveyed(interleaved(path, [4, 2], numbered))


def virtual_netcdf(folder, layout):
    with h5netcdf.File(path := folder / "a.nc", "w") as file:
        file.dimensions = {"n": 3, "m": 2}
    with h5py.File(save_virtual(path, layout), "r+") as file:
        for axis, name in enumerate("nm"):
            file["x"].dims[axis].attach_scale(file[name])
    return path


def test_a_virtual_netcdf_variable_has_its_values_or_is_refused(tmp_path):
    path = virtual_netcdf(tmp_path, frames(tmp_path, 3))
    assert as_lists(rows_of(NetCDF(path))) == {"x": [[1, 1], [2, 2], [3, 3]]}
    assert as_lists(rows_of(NetCDF(path, dimension="m"), 1)) == {"x": [[1, 2, 3]] * 2}
    (tmp_path / "frame1.h5").unlink()
    with pytest.raises(DaskshardError, match=r"frame1\.h5, which is missing"):
        rows_of(NetCDF(path))


def test_a_virtual_netcdf_variable_with_a_gap_is_refused(tmp_path):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[0] = h5py.VirtualSource(write(tmp_path / "p.h5", {"x": [1, 1]}), "x", (2,))
    with pytest.raises(DaskshardError, match="parts have no source"):
        rows_of(NetCDF(virtual_netcdf(tmp_path, layout)))


@pytest.mark.parametrize("origin", [False, True])
def test_the_environment_says_where_other_files_are(tmp_path, path, monkeypatch, origin):
    (parts := tmp_path / "parts").mkdir()
    (parts / "raw.bin").write_bytes(np.float32([5, 6]).tobytes())
    with h5py.File(save_virtual(path, frames(parts, 2)), "r+") as file:
        file.create_dataset("raw", (2,), "f4", external=[("raw.bin", 0, 8)])
        file["link"] = h5py.ExternalLink("frame1.h5", "x")
    for variable in ("HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX"):
        monkeypatch.setenv(variable, "${ORIGIN}/parts" if origin else str(parts))
    monkeypatch.setenv("HDF5_EXT_PREFIX", f"{tmp_path / 'none'}:{parts}")
    assert as_lists(rows_of(HDF5(path))) == {"link": [2, 2], "raw": [5, 6], "x": [[1, 1], [2, 2]]}


@pytest.mark.parametrize("reach", ["arrays", "groups", "netcdf", "link", "virtual"])
def test_a_file_that_is_open_in_its_writer_is_refused(tmp_path, path, reach):
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("a.h5", "g/x", (2,))
    other = save_virtual(tmp_path / "other.h5", layout, "virtual")
    with h5py.File(other, "r+") as file:
        file["link"] = h5py.ExternalLink("a.h5", "g/x")
    own = {"arrays": HDF5(path), "groups": HDF5Groups(path), "netcdf": NetCDF(path)}
    source = own.get(reach) or HDF5(other, reach)
    with h5py.File(tmp_path / "open.h5", "w") as writer:
        writer["g/x"] = [1, 2]
        writer.flush()
        path.write_bytes((tmp_path / "open.h5").read_bytes())
    with path.open("rb") as holder:  # what a writer in another process holds
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(DaskshardError, match=r"a\.h5 is still open in the program that writes"):
            rows_of(source)


def test_without_locks_an_unclosed_file_is_read_with_a_warning(path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "no locks")

    with h5py.File(path, "w", locking=False) as writer:
        writer["x"] = [1, 2]
        writer.flush()
        monkeypatch.setattr(fcntl, "flock", no_locks)
        assert as_lists(rows_of(HDF5(path))) == {"x": [1, 2]}
        assert "its writer hasn't closed it" in surveyed(HDF5(path)).warnings[0]
    assert surveyed(HDF5(path)).warnings == []


@pytest.mark.parametrize("kind", [HDF5, HDF5Groups])
@pytest.mark.parametrize("reach", ["link", "virtual"])
def test_a_writer_that_died_in_another_file_gets_a_warning(tmp_path, path, kind, reach):
    with h5py.File(tmp_path / "open.h5", "w") as writer:
        writer["x"] = [1, 2]
        writer.flush()
        (tmp_path / "died.h5").write_bytes((tmp_path / "open.h5").read_bytes())
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("died.h5", "x", (2,))
    with h5py.File(save_virtual(path, layout, "g/virtual"), "r+") as file:
        file["g/link"] = h5py.ExternalLink("died.h5", "x")
    (warning,) = surveyed(kind(path, f"g/{reach}" if kind is HDF5 else reach)).warnings
    assert f"{reach}' takes values from {tmp_path}/died.h5, and its writer hasn't" in warning


def odd_float(exponent, mantissa):
    kind, bits = h5t.IEEE_F32LE.copy(), 1 + exponent + mantissa
    kind.set_fields(bits - 1, mantissa, exponent, 0, mantissa)
    kind.set_size(bits // 8)
    kind.set_ebias(2 ** (exponent - 1) - 1)
    return kind


def compound(**members):
    kind, offset = h5t.create(h5t.COMPOUND, sum(m.get_size() for m in members.values())), 0
    for name, member in members.items():
        kind.insert(name.encode(), offset, member)
        offset += member.get_size()
    return kind


def upper_halves(values):
    return (np.float32(values).view("u4") >> 16).astype("u2")


def test_every_bfloat16_has_its_value(path):
    bits = np.arange(2**16, dtype="u2")
    with h5py.File(path, "w") as file:
        write_raw(file, "x", odd_float(8, 7), bits, len(bits))
    expected = (bits.astype("u4") << 16).view("f4")
    np.testing.assert_array_equal(rows_of(HDF5(path), 2**20)["x"], expected, strict=True)


def test_bfloat16_has_its_value_anywhere_in_a_compound(path):
    half = odd_float(8, 7)
    pair = h5t.array_create(half, (2,))
    row = compound(a=half, inner=compound(pair=pair, b=half), n=h5t.STD_U16LE, last=half)
    stored = upper_halves([[1.5, 2, 3, -4, 0, 8], [-1, 5, 6, 0.25, 0, 9]])
    stored[:, 4] = [7, 8]
    with h5py.File(path, "w") as file:
        write_raw(group := file.create_group("g"), "x", row, stored, 2)
    expected = {"a": [1.5, -1], "inner.pair": [[2, 3], [5, 6]], "inner.b": [-4, 0.25]}
    expected = {f"x.{k}": v for k, v in (expected | {"n": [7, 8], "last": [8, 9]}).items()}
    assert as_lists(rows_of(HDF5(path, group="g"))) == expected
    with h5py.File(path, "r+") as file:
        group = file.move("g/x", "x") or file["g"]
        h5py.h5a.create(group.id, b"x", row, h5s.create_simple((2,))).write(stored, row)
        file["h/x"] = file["x"]
    assert as_lists(rows_of(HDF5Groups(path))) == {k: [v, v] for k, v in expected.items()}


def test_bfloat16_in_a_raw_file_has_its_value(path):
    (raw := path.with_name("raw.bin")).write_bytes(upper_halves([1.5, -2, 4]).tobytes())
    plist = h5p.create(h5p.DATASET_CREATE)
    plist.set_external(bytes(raw), 0, 6)
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", odd_float(8, 7), h5s.create_simple((3,)), plist)
    assert as_lists(rows_of(HDF5(path), 8)) == {"x": [1.5, -2, 4]}


@pytest.mark.parametrize("form", ["float8", "member", "ragged compound"])
def test_floats_that_cannot_be_read_truly_are_refused(path, form):
    kind = {
        "float8": odd_float(4, 3),
        "member": compound(a=odd_float(4, 3), n=h5t.STD_I8LE),
        "ragged compound": h5t.vlen_create(compound(a=odd_float(8, 7), n=h5t.STD_I8LE)),
    }[form]
    with h5py.File(path, "w") as file:
        h5d.create(file.create_group("g").id, b"x", kind, h5s.create_simple((3,)))
    for source in (HDF5(path, "g/x"), HDF5Groups(path)):
        with pytest.raises(DaskshardError, match=r"a\.h5: .*(NumPy lacks|no one meaning)"):
            surveyed(source)
