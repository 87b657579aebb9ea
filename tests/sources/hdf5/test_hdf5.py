import fcntl
import re
import shlex

import fsspec
import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard import recipes
from daskshard.core.schema import Field
from daskshard.errors import DaskshardError
from daskshard.sources import HDF5
from daskshard.sources.hdf5 import members as hdf5_members
from daskshard.sources.hdf5 import pieces as hdf5_pieces
from tests.sources.support import as_lists, rows_of, surveyed
from tests.support import run_cli

VALUES = np.arange(40 * 6 * 8, dtype="f4").reshape(40, 6, 8)
STORAGE = {
    "contiguous": {},
    "chunked": {"chunks": (7, 2, 8)},
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "szip": {"compression": "szip"},
    "blosc": hdf5plugin.Blosc(),
    "lz4": hdf5plugin.LZ4(),
    "bitshuffle": hdf5plugin.Bitshuffle(),
    "zstd": hdf5plugin.Zstd(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def write(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def refusal(source):
    with pytest.raises(DaskshardError) as caught:
        rows_of(source)
    assert source.paths[0] in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("storage", STORAGE)
def test_values_are_unchanged_however_they_are_stored(path, storage):
    hdf5plugin.register(force=True)  # netCDF4, once imported, brings filters that can't write here
    with h5py.File(path, "w") as file:
        file.create_dataset("a/b", data=VALUES, **STORAGE[storage])
    np.testing.assert_array_equal(rows_of(HDF5(path))["a/b"], VALUES, strict=True)


def test_a_fresh_process_finds_the_plugin_filters(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=VALUES, **hdf5plugin.Zstd())
    done = run_cli("build", path, "-o", path.parent / "out", "--dry-run")
    assert done.returncode == 0, done.stderr


def test_an_unknown_filter_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), "f4", compression=305, allow_unknown_filter=True)
    assert "'x' needs HDF5 filter 305" in refusal(HDF5(path))


@pytest.mark.parametrize("code", ["i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16", "?"])
@pytest.mark.parametrize("order", "<>")
def test_numbers_keep_their_type_in_either_byte_order(path, order, code):
    values = np.arange(30).reshape(10, 3).astype(code)
    found = rows_of(HDF5(write(path, x=values.astype(order + code))))
    np.testing.assert_array_equal(found["x"], values, strict=True)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 9), st.integers(1, 2000))
def test_no_chunk_lies_in_two_pieces(tmp_path_factory, rows, one, other, piece_bytes):
    path = tmp_path_factory.getbasetemp() / "chunks.h5"
    with h5py.File(path, "w") as file:
        for name, length in (("x", one), ("y", other)):
            options = {"chunks": (length, 1), "maxshape": (None, 3), "compression": "lzf"}
            file.create_dataset(name, data=np.ones((rows, 3)), **options)
    pieces = surveyed(HDF5(path), piece_bytes).pieces
    assert [p.start for p in pieces] + [rows] == [0] + [p.stop for p in pieces]
    assert all(p.start % one == 0 and p.start % other == 0 for p in pieces)
    assert all(p.rows * 48 <= piece_bytes or p.rows <= np.lcm(one, other) for p in pieces)


def test_pieces_of_a_contiguous_file_fill_piece_bytes(path):
    pieces = surveyed(HDF5(write(path, x=VALUES)), 16 * VALUES[0].nbytes).pieces
    assert [piece.rows for piece in pieces] == [16, 16, 8]
    assert pieces[0].nbytes == VALUES[:16].nbytes


def test_chunks_that_span_too_many_rows_are_divided_with_a_warning(path, monkeypatch):
    monkeypatch.setattr(hdf5_pieces, "_MOST_FOR_MAIN", 1000)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=VALUES, chunks=(40, 1, 1), compression="gzip")
    survey = surveyed(HDF5(path), 100)
    assert max(piece.nbytes for piece in survey.pieces) <= 1000
    assert "decoded several times" in survey.warnings[0]
    np.testing.assert_array_equal(rows_of(HDF5(path))["x"], VALUES)


def test_links_are_followed_and_circles_are_not(path):
    write(path.parent / "other.h5", far=[5, 6])
    with h5py.File(path, "w") as file:
        file["g/x"] = [1, 2]
        file.update(hard=file["g/x"], soft=h5py.SoftLink("/g/x"), lost=h5py.SoftLink("/none"))
        file["g"].update(up=file["/"], near=h5py.SoftLink("x"), me=h5py.SoftLink("me"))
        file["out"] = h5py.ExternalLink("other.h5", "/far")
    same = dict.fromkeys(["g/near", "g/x", "hard", "soft"], [1, 2])  # noqa: RUF024
    assert as_lists(rows_of(HDF5(path))) == same | {"out": [5, 6]}
    assert "'lost' (is a link to nothing)" in surveyed(HDF5(path)).warnings[0]
    (path.parent / "other.h5").unlink()
    assert "other.h5, which is missing" in refusal(HDF5(path))
    assert as_lists(rows_of(HDF5(path, "hard"))) == {"hard": [1, 2]}


def virtual(path, rows):
    layout = h5py.VirtualLayout((rows, 6, 8), "f4")
    for start in (0, 20):
        write(path.parent / f"{start}.h5", x=VALUES[start : start + 20])
        layout[start : start + 20] = h5py.VirtualSource(f"{start}.h5", "x", (20, 6, 8))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


@pytest.mark.parametrize("loss", ["file", "dataset", "rows", "bytes"])
def test_a_virtual_dataset_is_never_filled_where_its_source_is_missing(path, loss):
    np.testing.assert_array_equal(rows_of(HDF5(virtual(path, 40)), 2000)["x"], VALUES)
    source = HDF5(path)
    survey, part = surveyed(source), path.parent / "20.h5"
    if loss == "file":
        part.unlink()
    elif loss == "bytes":
        part.write_bytes(part.read_bytes()[:-100])
    else:
        write(part, **{"y" if loss == "dataset" else "x": VALUES[:10]})
    assert "20.h5, which is missing" in refusal(source)
    with pytest.raises(DaskshardError, match=r"20\.h5"):
        source.read_rows(survey.pieces[0], survey.schema)


def test_a_virtual_dataset_may_take_part_of_its_source_and_be_reached_by_a_symlink(path):
    layout = h5py.VirtualLayout((10, 6, 8), "f4")
    layout[:] = h5py.VirtualSource("part.h5", "x", VALUES.shape)[30:]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    write(path.with_name("part.h5"), x=VALUES)
    (link := path.parent / "elsewhere" / "link.h5").parent.mkdir()
    link.symlink_to(path)
    np.testing.assert_array_equal(rows_of(HDF5(link), 1000)["x"], VALUES[30:])
    write(path.with_name("part.h5"), x=VALUES[:35])
    assert "part.h5, which is missing, unreadable or cut short" in refusal(HDF5(link))


@pytest.mark.parametrize("form", ["virtual", "chunked", "contiguous"])
def test_values_that_were_never_written_bring_a_warning(path, form):
    if form == "virtual":
        virtual(path, 41)
    else:
        with h5py.File(path, "w") as file:
            chunks = (2,) if form == "chunked" else None
            dataset = file.create_dataset("x", (6,), "f4", chunks=chunks)
            if chunks:
                dataset[:2] = 1
    assert "parts of x were never written" in surveyed(HDF5(path)).warnings[0]
    assert not rows_of(HDF5(path), 2000)["x"][-1].any()


def test_raw_files_are_found_beside_the_file_and_must_be_whole(path):
    content = VALUES.tobytes()
    (path.parent / "a.bin").write_bytes(b"head" + content[:1000])
    (path.parent / "b.bin").write_bytes(content[1000:])
    with h5py.File(path, "w") as file:
        parts = [("a.bin", 4, 1000), ("b.bin", 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("x", VALUES.shape, "f4", external=parts)
    np.testing.assert_array_equal(rows_of(HDF5(path), 700)["x"], VALUES)
    (path.parent / "b.bin").write_bytes(content[1000:-1])
    assert "b.bin, which is missing, unreadable or cut short" in refusal(HDF5(path))


def test_a_url_is_read_and_its_links_to_other_files_are_refused(path):
    memory = fsspec.filesystem("memory")
    write(path.parent / "other.h5", x=VALUES + 1)
    write(path, x=VALUES, out=h5py.ExternalLink("other.h5", "x"), via=h5py.SoftLink("out"))
    memory.pipe("/hdf5-test/data.h5", path.read_bytes())
    url = "memory://hdf5-test/data.h5"
    try:
        np.testing.assert_array_equal(rows_of(HDF5(url, "x"), 2000)["x"], VALUES)
        assert "can't be reached from a URL" in refusal(HDF5(url, "via"))
    finally:
        memory.rm("/hdf5-test", recursive=True)


def test_compound_rows_give_a_field_for_each_member(path):
    inner = [("name", "S4"), ("grid", ">i2", (2, 2))]
    ragged = h5py.vlen_dtype("f4")
    dtype = [("id", ">u8"), ("in", inner), ("note", h5py.string_dtype()), ("hits", ragged)]
    rows = [(2**63 + n, (b"n%d" % n, np.eye(2) * n), "é" * n, np.ones(n, "f4")) for n in range(3)]
    write(path, t=np.array(rows, dtype))
    assert as_lists(rows_of(HDF5(path))) == {
        "t.id": [2**63, 2**63 + 1, 2**63 + 2],
        "t.in.name": [b"n0", b"n1", b"n2"],
        "t.in.grid": [[[n, 0], [0, n]] for n in range(3)],
        "t.note": [b"", "é".encode(), "éé".encode()],
        "t.hits": [[], [1], [1, 1]],
    }
    assert list(rows_of(HDF5(path, ["t.id", "/t.in"]))) == ["t.id", "t.in.name", "t.in.grid"]


def test_enums_keep_their_numbers_and_take_those_of_the_first_file(tmp_path):
    for name, numbers in (("a.h5", {"red": 0, "blue": 7}), ("b.h5", {"red": 7, "blue": 0})):
        write(tmp_path / name, colour=np.array([7, 0], h5py.enum_dtype(numbers, "i2")))
    source = HDF5(tmp_path / "a.h5")
    assert surveyed(source).schema == {"colour": Field("int16", unit="enum[red=0, blue=7]")}
    assert as_lists(rows_of(source)) == {"colour": [7, 0]}
    assert as_lists(rows_of(HDF5(tmp_path))) == {"colour": [7, 0, 0, 7]}


@pytest.mark.parametrize("dtype", ["<i4", ">i4", ">f8", "u1"])
def test_rows_of_variable_length_are_ragged(path, dtype):
    rows = [[1, 2, 3], [], [200]]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (3,), h5py.vlen_dtype(np.dtype(dtype)))
        for number in (0, 2):
            dataset[number] = np.array(rows[number], dtype)
    assert as_lists(rows_of(HDF5(path), 1)) == {"x": rows}


def test_text_is_bytes_whatever_its_encoding(path):
    free = np.array([["é", ""], ["b", "c"]], h5py.string_dtype())
    write(path, free=free, fixed=np.array([b"\xff", b"ab"]))
    assert as_lists(rows_of(HDF5(path))) == {
        "fixed": [b"\xff", b"ab"],
        "free": [["é".encode(), b""], [b"b", b"c"]],
    }


def test_times_of_several_files_come_in_the_finest_unit(tmp_path):
    for name, unit, times in (("a.h5", "s", [1, "NaT"]), ("b.h5", "ms", [5])):
        values = np.array(times, f"M8[{unit}]")
        write(tmp_path / name, t=values.astype(h5py.opaque_dtype(values.dtype)))
    assert as_lists(rows_of(HDF5(tmp_path))) == {
        "t": [1000, 0, 5],
        "t_missing": [False, True, False],
    }


def test_what_no_tensor_holds_is_left_out_with_a_warning_or_refused_by_name(path):
    with h5py.File(path, "w") as file:
        file.update(x=[1, 2], rate=3.5, none=h5py.Empty("f4"))
        file.create_dataset("deep", (2, 2), h5py.vlen_dtype("i4"))
        file.create_dataset("places", (2,), h5py.ref_dtype)
    survey = surveyed(HDF5(path))
    assert list(survey.schema) == ["x"]
    for name in ("rate", "none", "deep", "places"):
        assert repr(name) in survey.warnings[0]
        assert repr(name) in refusal(HDF5(path, ["x", name]))


def test_different_lengths_list_each_choice_as_an_option_to_paste(path):
    table = np.zeros(5, [("a", "i4"), ("b", "f4")])
    write(path, **{"train/x": VALUES, "train/the y": np.arange(40), "table": table})
    choices = re.findall(r"--fields .*", refusal(HDF5(path)))
    chosen = [shlex.split(choice, comments=True)[1].split(",") for choice in choices]
    assert [list(rows_of(HDF5(path, fields), 9999)) for fields in chosen] == [
        ["train/the y", "train/x"],
        ["table.a", "table.b"],
    ]
    assert "differ in length" in refusal(HDF5(path, ["train/x", "table"]))


def test_a_misspelt_dataset_gets_the_nearest_name(path):
    assert "Did you mean 'g/energy'?" in refusal(HDF5(write(path, **{"g/energy": [1]}), "g/Energy"))


def test_a_name_that_is_no_text_is_refused(path):
    with h5py.File(path, "w") as file:
        file.update({b"\xe9": [1], "x": [2]})
    assert "isn't UTF-8" in refusal(HDF5(path))
    assert as_lists(rows_of(HDF5(path, "x"))) == {"x": [2]}


def test_a_file_that_its_writer_left_open_is_refused_with_the_fix(path):
    with h5py.File(path.with_name("open.h5"), "w", libver="latest") as file:
        file["x"] = [1]
        file.flush()
        path.write_bytes(path.with_name("open.h5").read_bytes())
    assert "h5clear" in refusal(HDF5(path))


def test_a_glob_finds_each_files_only_group(tmp_path):
    write(tmp_path / "1.h5", **{"one/x": [1], "version": 2})
    write(tmp_path / "2.h5", **{"two/x": [2]})
    assert as_lists(rows_of(HDF5(tmp_path, group="*"))) == {"x": [1, 2]}
    write(tmp_path / "3.h5", **{"a/x": [1], "b/x": [2]})
    assert "one group '*' was expected, but '/' holds a, b" in refusal(HDF5(tmp_path, group="*"))


def test_sparse_fields_keep_their_values(path):
    values = VALUES * (VALUES % 50 == 0)
    source = HDF5(write(path, x=values), sparse="x")
    assert surveyed(source).schema["x"].sparse
    np.testing.assert_array_equal(rows_of(source, 2000)["x"], values)
    assert "lists 'y', which isn't among the fields" in refusal(HDF5(path, sparse="y"))


def test_files_without_rows_are_skipped(tmp_path):
    write(tmp_path / "1.h5", x=VALUES[:0])
    assert "no rows" in refusal(HDF5(tmp_path))
    write(tmp_path / "2.h5", x=VALUES)
    assert surveyed(HDF5(tmp_path)).rows == 40


def test_no_lock_is_taken(path):
    write(path, x=[1, 2]).chmod(0o444)
    with path.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert as_lists(rows_of(HDF5(path))) == {"x": [1, 2]}


def test_a_file_that_the_user_has_open_is_read(path):
    with h5py.File(write(path, x=[1, 2])) as file:
        assert as_lists(rows_of(HDF5(path))) == {"x": [1, 2]}
        assert file["x"][0] == 1


@pytest.mark.parametrize("kept", [0, 6, 30, 3000, -1])
def test_a_file_cut_short_is_refused(path, kept):
    path.write_bytes(write(path, x=VALUES).read_bytes()[:kept])
    assert ("cut short" if kept else "empty") in refusal(HDF5(path))


def test_a_damaged_chunk_is_refused_by_name(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", data=VALUES, compression="gzip", chunks=(8, 6, 8))
        dataset.id.write_direct_chunk((16, 0, 0), b"no gzip")
    assert "'x' can't be read" in refusal(HDF5(path))


def test_a_file_of_too_many_members_needs_named_fields(path, monkeypatch):
    monkeypatch.setattr(hdf5_members, "MOST_MEMBERS", 5)
    write(path, **{f"x{number}": [number] for number in range(9)})
    assert "over 5 members" in refusal(HDF5(path))
    assert as_lists(rows_of(HDF5(path, "x7"))) == {"x7": [7]}


def matlab(path, **variables):
    """As MATLAB saves with -v7.3: after a header, and with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file["#refs#/a"] = [0, 0]
        for name, (kind, values) in variables.items():
            file[name] = values.T
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    return path


def test_matlab_variables_come_as_matlab_shows_them(tmp_path):
    pairs = np.zeros((40, 1), [("real", "f8"), ("imag", "f8")])
    pairs["imag"] = 2
    source = HDF5(
        matlab(
            tmp_path / "data.mat",
            x=("single", VALUES),
            ok=("logical", np.ones((40, 1), "u1")),
            z=("double", pairs),
            title=("char", np.ones((1, 5), "u2")),
            rate=("double", np.ones((1, 1))),
        )
    )
    found = rows_of(source, 3000)
    assert list(found) == ["ok", "x", "z"]
    np.testing.assert_array_equal(found["x"], VALUES, strict=True)
    np.testing.assert_array_equal(found["ok"], np.ones((40, 1), bool), strict=True)
    np.testing.assert_array_equal(found["z"], np.full((40, 1), 2j), strict=True)
    assert "'title' (is a MATLAB char" in surveyed(source).warnings[0]


def test_matlab_variables_that_agree_only_in_their_last_axis_have_rows_there(tmp_path):
    path = matlab(tmp_path / "a.mat", x=("single", VALUES.T), y=("double", np.ones((1, 40))))
    np.testing.assert_array_equal(rows_of(HDF5(path), 3000)["x"], VALUES)
    assert "axes are reversed" in surveyed(HDF5(path)).warnings[0]


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_auto_builds_arrays_that_load_back_equal(build, path, layout):
    fields = {"a/x": VALUES, "z": np.arange(40) * 1j, "ok": np.arange(40) % 3 == 0}
    out = build(recipes.auto(write(path, **fields), layout=layout))
    (batch,) = daskshard.load(out)
    for name, values in fields.items():
        np.testing.assert_array_equal(batch[name], values, strict=True)
