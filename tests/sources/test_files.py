"""Every ordinary way to name files finds them, in order, and a wrong one says what is wrong."""

import datetime
import errno
import gzip
import os

import h5py
import netCDF4
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from fsspec.implementations.memory import MemoryFileSystem

import daskshard
from daskshard import DaskshardError, UsageError, recipes
from daskshard.sources import HDF5, NetCDF, Parquet, PathField
from tests.sources.support import as_lists, rows_of


def table(path, value=0, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"v": [value], **columns}), path)
    return path


def arrays(path, **options):
    with h5py.File(path, "w", **options) as file:
        file["v"] = [7]
    return path


def grid(path, format="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("n", 1)
        file.createVariable("v", "i4", "n")[:] = 7
    return path


def rows(source):
    return as_lists(rows_of(source))


def values(paths, **options):
    return rows(Parquet(paths, **options))["v"]


def warnings_of(paths):
    return " ".join(Parquet(paths).locate()[1])


def test_folders_and_globs_come_in_natural_order_and_lists_in_their_own(tmp_path):
    paths = [table(tmp_path / f"part.{number}.parquet", number) for number in (10, 1, 2)]
    assert values(tmp_path) == values(tmp_path / "part.*") == [1, 2, 10]
    assert values(tmp_path, order="text") == [1, 10, 2]
    assert values(paths) == [10, 1, 2]


def test_globs_and_patterns_reach_any_depth(tmp_path):
    for number, name in enumerate(["a.pq", "b/c.pq", "b/d/c.pq", "b/d/e.pq"]):
        table(tmp_path / name, number)
    assert values(tmp_path / "**") == values(tmp_path / "**/*") == [0, 1, 2, 3]
    assert not warnings_of(tmp_path / "**/*")
    assert values(tmp_path / "**/c.pq") == values(tmp_path, pattern="**/c.pq") == [1, 2]
    assert values(tmp_path, pattern="b/**/c.pq") == [1, 2]
    assert values(tmp_path / "?") == [1, 2, 3]
    assert values(tmp_path, pattern="*") == [0]


def test_markers_are_ignored_and_other_files_are_skipped_with_a_warning(tmp_path):
    table(tmp_path / "a.parquet", 1)
    for name in ("_metadata", "._a.parquet", ".ipynb_checkpoints/a.parquet", "_temporary/a.pq"):
        table(tmp_path / name, 9)
    for name in ("_SUCCESS", "a.parquet.crc", ".a.parquet.crc"):
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "pipe")
    from_a_shell = [tmp_path / name for name in ("_SUCCESS", "_metadata", "a.parquet")]
    for paths in (tmp_path, tmp_path / "*", from_a_shell):
        assert values(paths) == [1]
        assert not warnings_of(paths)
    (tmp_path / "README").write_text("About these files\n")
    arrays(tmp_path / "other.h5")
    assert values(tmp_path) == [1]
    assert "README" in warnings_of(tmp_path)
    assert "other.h5" in warnings_of(tmp_path)


def test_data_with_a_leading_underscore_is_reported_and_read_if_named(tmp_path):
    table(tmp_path / "a.parquet", 1)
    path = table(tmp_path / "_b.parquet", 2)
    assert values(tmp_path) == [1]
    assert "_b.parquet" in warnings_of(tmp_path)
    assert values(path) == values(tmp_path / "_*") == [2]


@pytest.mark.parametrize(
    ("name", "write", "source"),
    [
        *((name, lambda p: table(p, 7), Parquet) for name in ("a.pq", "a.parq", "a", "a.h5")),
        *((name, arrays, HDF5) for name in ("a.H5", "a.hdf", "a", "a.parquet")),
        ("a.mat", lambda path: arrays(path, userblock_size=512), HDF5),
        *((name, grid, NetCDF) for name in ("a.nc4", "a.cdf", "a", "a.h5")),
        *((name, lambda p: grid(p, "NETCDF3_CLASSIC"), NetCDF) for name in ("a.cdf", "a.hdf")),
    ],
)
def test_kinds_are_told_by_content(tmp_path, name, write, source):
    for paths in (write(tmp_path / name), tmp_path):
        found = recipes.auto(paths).source
        assert type(found) is source
        assert rows(found) == {"v": [7]}


@pytest.mark.parametrize("name", ["my data", "données", "run[1]", "a~b", "50%", "what?"])
def test_any_character_may_be_in_a_path(tmp_path, name):
    path = table(tmp_path / name / f"{name}.parquet", 1)
    table(tmp_path / "run1" / "run1.parquet", 9)
    assert values(path) == values(path.parent) == values(path.parent / "*.parquet") == [1]


def test_home_and_parent_folders_mean_what_they_do_in_a_shell(tmp_path, monkeypatch):
    table(tmp_path / "real/data/a.parquet", 1)
    table(tmp_path / "data/a.parquet", 2)
    (tmp_path / "real/inner").mkdir()
    (tmp_path / "link").symlink_to("real/inner")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "real")
    assert values("~/data") == values("../data/*") == [2]
    assert values(tmp_path / "link/../data") == [1]


def test_relative_paths_hold_for_workers_in_another_folder(tmp_path, monkeypatch, build):
    table(tmp_path / "data/a.parquet", 1)
    monkeypatch.chdir(tmp_path)
    job = recipes.auto("data")
    monkeypatch.chdir(tmp_path / "data")
    assert daskshard.load(build(job))[0]["v"].tolist() == [1]


def test_links_are_followed_and_a_file_is_read_once(tmp_path):
    table(tmp_path / "elsewhere/b.parquet", 2)
    folder = table(tmp_path / "data/a.parquet", 1).parent
    (folder / "b").symlink_to("../elsewhere")
    (folder / "loop").symlink_to(".")
    (folder / "latest.log").symlink_to("gone")
    assert values(folder) == values(folder / "**/*.parquet") == [1, 2]
    (folder / "c.parquet").symlink_to("a.parquet")
    assert values(folder) == values([folder, folder / "a.parquet"]) == [1, 2]
    assert "c.parquet" in warnings_of(folder)
    (folder / "d.parquet").symlink_to("gone")
    for paths in (folder, folder / "d.parquet", folder / "*.parquet"):
        with pytest.raises(DaskshardError, match=r"d\.parquet is a broken link"):
            values(paths)


@pytest.mark.parametrize("glob", ["", "*/*.parquet", "**/*.parquet"])
def test_an_unreadable_folder_is_an_error(tmp_path, monkeypatch, glob):
    table(tmp_path / "open/a.parquet")
    table(tmp_path / "shut/a.parquet")
    scan = os.scandir

    def refusing(path):  # permissions don't stop root, which CI may be
        if str(path).endswith("shut"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scan(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(DaskshardError, match=r"shut: Permission denied. Check its permissions"):
        values(tmp_path / glob)


def test_folder_keys_become_fields_with_null_and_absent_keys_masked(tmp_path):
    table(tmp_path / "year=2020/site=a%2Fb/id=007/0.parquet", 0)
    table(tmp_path / "year=2021/id=8/0.parquet", 1)
    table(tmp_path / "year=__HIVE_DEFAULT_PARTITION__/site=c/id=9/0.parquet", 2)
    expected = {
        "v": [0, 1, 2],
        "year": [2020, 2021, 0],
        "year_missing": [False, False, True],
        "site": [b"a/b", b"", b"c"],
        "site_missing": [False, True, False],
        "id": [b"007", b"8", b"9"],
    }
    for paths in (tmp_path, tmp_path / "*/**/*.parquet", sorted(tmp_path.rglob("*.parquet"))):
        assert rows(Parquet(paths)) == expected
    assert rows(Parquet(tmp_path, ["v", "id"])).keys() == {"v", "id"}
    assert rows(Parquet(tmp_path, ["id"])).keys() == {"id"}
    globs = [tmp_path / "y*/site=a*", tmp_path / "y*/site=c"]
    assert rows(Parquet(globs))["year"] == [2020, 0]


def test_a_key_that_is_also_a_column_keeps_the_columns_values(tmp_path):
    day = datetime.date(1970, 1, 3)
    table(tmp_path / f"day={day}/on=false/0.parquet", day=[day], on=[False])
    assert rows(Parquet(tmp_path)) == {"v": [0], "day": [2], "on": [False]}


def test_path_fields_number_tags_and_report_other_files(tmp_path):
    for number, name in enumerate(["cat_1", "cow_1", "dog_1"]):
        table(tmp_path / f"{name}.parquet", number)
    pets = Parquet(tmp_path, path_fields={"pet": PathField(r"(\w+)_\d\.", {"dog": 0, "cat": 5})})
    assert rows(pets) == {"v": [0, 2], "pet": [5, 0]}
    assert "cow_1" in pets.locate()[1][0]
    assert rows(Parquet(tmp_path, path_fields={"n": PathField(r"(\w+)_\d\.")}))["n"] == [0, 1, 2]
    with pytest.raises(DaskshardError, match="No file's path gives 'n'"):
        rows(Parquet(tmp_path, path_fields={"n": PathField("(zebra)")}))
    with pytest.raises(UsageError, match="needs parentheses"):
        PathField("cat")


def test_urls_are_found_like_folders(tmp_path):
    store, url = MemoryFileSystem(), f"memory://{tmp_path.name}"
    for name, number in (("k=10/a", 10), ("k=2/a.parquet", 2), ("k=2/_SUCCESS", 9)):
        store.pipe(f"{url}/{name}", table(tmp_path / name, number).read_bytes())
    for paths in (url, f"{url}/*/*", f"{url}/k=*"):
        assert rows(recipes.auto(paths).source) == {"v": [2, 10], "k": [2, 10]}
    store.rm(url, recursive=True)


@pytest.mark.parametrize("path", ["", "nothing", "*.parquet", "nothing/*"])
def test_no_match_says_so(tmp_path, path):
    with pytest.raises(DaskshardError, match="No files found at"):
        recipes.auto(tmp_path / path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"x,y\n1,2\n3,4\n", "such as CSV"),
        ("a.csv", "x;y\n1;2\n".encode("utf-16"), "such as CSV"),
        ("a.parquet", b"x,y\n1,2\n3,4\n", "such as CSV"),
        *(
            (name, b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer")
            for name in ("a.parquet", "a.h5", "a.nc", "a")
        ),
        *((name, b"", "empty") for name in ("a.parquet", "a.h5", "a.nc")),
        ("a.nc", b"<!DOCTYPE html>\n<title>Sign in</title>", "a web page"),
        ("a.nc.gz", gzip.compress(b"CDF\x01", mtime=0), "Unpack it first"),
        ("a.hdf", b"\x0e\x03\x13\x01" + bytes(20), "HDF4"),
        ("a.cdf", b"\xcd\xf3\x00\x01" + bytes(20), "NASA CDF"),
    ],
)
def test_a_file_that_is_no_data_says_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for paths in (tmp_path / name, tmp_path):
        with pytest.raises(DaskshardError, match=f"{name} is .*{message}"):
            rows(recipes.auto(paths).source)


def test_a_folder_of_csv_files_and_an_old_matlab_file_say_what_they_are(tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(DaskshardError, match=r"only a\.csv, b\.csv.*such as CSV"):
        recipes.auto(tmp_path)
    scipy.io.savemat(tmp_path / "a.mat", {"v": [1]})
    with pytest.raises(DaskshardError, match=r"older than v7\.3"):
        recipes.auto(tmp_path / "a.mat")


@pytest.mark.parametrize(("ending", "write"), [(".pq", table), (".h5", arrays), (".nc", grid)])
@pytest.mark.parametrize("ended", [True, False])
def test_a_file_cut_short_among_whole_ones_is_an_error(tmp_path, ending, write, ended):
    write(tmp_path / f"a{ending}")
    path = write(tmp_path / f"b{ending * ended}")
    os.truncate(path, path.stat().st_size - 20)
    with pytest.raises(DaskshardError, match=f"{path.name}.* cut short"):
        rows(recipes.auto(tmp_path).source)
