"""A user's reader gives what it would give by itself, however its files are cut into pieces."""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import Batches, DaskshardError, DaskshardWarning, Job, Layout, Split, steps
from daskshard.job.reading import read_job
from daskshard.planning.memory import check_pieces
from daskshard.sources import Custom, PathField
from daskshard.sources.custom import copies
from tests.sources.support import as_lists, rows_of, surveyed
from tests.support import environment, manifest_of, shard_bytes


def tables(folder, count=3, rows=10):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        frame = pd.DataFrame({"n": np.arange(rows) + number * rows, "word": "w"})
        frame.to_csv(folder / f"part_{number}.csv", index=False)
    return folder


def column(folder, name, split="train"):
    return np.concatenate([batch[name] for batch in daskshard.load(folder, split)]).tolist()


def logged(log, read):
    """Return a reader that also writes each file's name to a log."""

    def logging(path):
        with open(log, "a") as file:
            print(os.path.basename(path), file=file)
        return read(path)

    return logging


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.dat").write_text("anything")
    return tmp_path / "a.dat"


ROW = st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(), st.text("abé,", min_size=1))


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.lists(ROW, min_size=1, max_size=6), min_size=1, max_size=3), st.integers(1, 99))
def test_csv_files_equal_pandas(tmp_path_factory, files, piece_bytes):
    folder = tmp_path_factory.mktemp("csv")
    for number, rows in enumerate(files):
        frame = pd.DataFrame(rows, columns=["n", "v", "text"])
        frame.to_csv(folder / f"{number}.csv", index=False)
    read = functools.partial(pd.read_csv, dtype={"text": str, "v": float})
    expected = pd.concat(map(read, sorted(folder.iterdir())))
    found = rows_of(Custom(folder, read), piece_bytes)
    assert found["n"].tolist() == expected["n"].tolist()
    np.testing.assert_array_equal(found["v"], expected["v"])
    assert [text.decode() for text in found["text"]] == expected["text"].tolist()


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=20), st.integers(1, 300), st.booleans())
def test_lazy_and_loaded_arrays_stay_in_step(tmp_path_factory, lengths, piece_bytes, with_list):
    path, rows = tmp_path_factory.mktemp("lazy") / "a.h5", len(lengths)
    images = np.arange(rows * 12, dtype="f4").reshape(rows, 3, 4)
    hits = [np.arange(length) + row for row, length in enumerate([*lengths[:-1], 1])]
    with h5py.File(path, "w") as saved:
        saved["image"] = images
        saved.create_dataset("hits", (rows,), h5py.vlen_dtype("i8"))
        for row, values in enumerate(hits):
            saved["hits"][row] = values

    def read(path):
        opened = h5py.File(path)
        ragged = list(opened["hits"]) if with_list else opened["hits"]
        return {"image": opened["image"], "hits": ragged, "row": np.arange(rows)}

    source = Custom(path, read)
    expected = {"image": images, "hits": hits, "row": np.arange(rows)}
    assert as_lists(rows_of(source, piece_bytes)) == as_lists(expected)
    sizes = [surveyed(source, size).row_sizes(0) for size in (piece_bytes, 2**20)]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (np.eye(2), {"x": [[1, 0], [0, 1]]}),
        (np.array([(1, 2.5)], [("a", ">i2"), ("b", "f4")]), {"a": [1], "b": [2.5]}),
        ({"a": np.eye(2)[None], "b": [np.arange(2)]}, {"a": [[[1, 0], [0, 1]]], "b": [[0, 1]]}),
        ({"a": [1, None]}, {"a": [1, 0], "a_missing": [False, True]}),
    ],
)
def test_what_a_reader_may_give(file, data, expected):
    assert as_lists(rows_of(Custom(file, lambda _: data))) == expected


def test_fields_choose_among_the_readers_and_the_paths(tmp_path):
    part = {"part": PathField(r"part_(\d)", numbers=True)}
    source = functools.partial(Custom, tables(tmp_path, 2, 1), pd.read_csv, path_fields=part)
    assert as_lists(rows_of(source(["n", "part"]))) == {"n": [0, 1], "part": [0, 1]}
    assert as_lists(rows_of(source(["part"]))) == {"part": [0, 1]}
    with pytest.raises(DaskshardError, match=r"part_0\.csv.*no field 'wrd'. Did you mean 'word'"):
        surveyed(source(["wrd"]))


VALUES = np.arange(400, dtype="f8").reshape(100, 4)


def saved_everywhere(folder):
    VALUES.tofile(folder / "a.bin")
    with h5py.File(folder / "a.h5", "w") as saved:
        saved.create_dataset("x", data=VALUES, chunks=(4, 4))
    zarr.save_array(str(folder / "store"), VALUES)
    xr.Dataset({"x": (("row", "cell"), VALUES)}).to_netcdf(folder / "a.nc")


@pytest.mark.parametrize(
    ("name", "read", "piece_rows"),
    [
        ("a.bin", lambda path: np.memmap(path, "f8", "r").reshape(-1, 4), 10),
        ("a.bin", lambda path: np.asarray(np.memmap(path, "f8", "c")).reshape(-1, 4), 10),
        ("a.h5", h5py.File, 8),  # whole chunks
        ("a.bin", lambda path: zarr.open(str(Path(path).with_name("store")), mode="r"), 100),
        ("a.nc", xr.open_dataset, 10),
        ("a.nc", xr.load_dataset, 100),
        ("a.bin", lambda path: np.fromfile(path).reshape(-1, 4), 100),
    ],
)
def test_only_what_is_lazy_is_read_in_pieces(tmp_path, name, read, piece_rows):
    saved_everywhere(tmp_path)
    source = Custom(tmp_path / name, read)
    assert surveyed(source, 320).pieces[0].rows == piece_rows
    np.testing.assert_array_equal(rows_of(source, 320)["x"], VALUES)


@pytest.mark.parametrize("fields", [None, ["x"]])
def test_all_calls_of_a_pass_load_no_more_than_the_file(tmp_path, fields):
    VALUES.tofile(tmp_path / "a.bin")

    def read(path):
        return {"x": np.memmap(path, "f8", "r").reshape(-1, 4), "y": np.zeros(100)}

    assert 1 < len(surveyed(Custom(tmp_path, read, fields), 1).pieces) <= 5


def test_a_readers_own_changes_to_a_map_are_kept(tmp_path):
    VALUES.tofile(tmp_path / "a.bin")

    def read(path):
        values = np.memmap(path, "f8", "c")
        values += 1
        return {"a": values, "b": values[:]}

    found = rows_of(Custom(tmp_path, read), 1000)
    assert found["a"].tolist() == found["b"].tolist() == list(range(1, 401))


def test_a_value_that_is_missing_only_in_a_later_piece_gets_its_mask(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "a.nc", "w") as saved:
        saved.createDimension("row", 4)
        saved.createVariable("n", "i8", ["row"], fill_value=-1)[:] = [5, 6, 7, -1]
    found = rows_of(Custom(tmp_path, lambda path: netCDF4.Dataset(path).variables), 8)
    assert as_lists(found) == {"n": [5, 6, 7, 0], "n_missing": [False, False, False, True]}


def test_a_loaded_file_is_read_twice_however_small_pieces_are(tmp_path, build):
    read = logged(tmp_path / "log", pd.read_csv)
    job = Job(
        Custom(tables(tmp_path / "in", 1, 100), read),
        batches=Batches(10),
        layout=Layout(records_per_shard=2),
        piece_bytes=64,
    )
    assert column(build(job), "n") == list(range(100))
    assert (tmp_path / "log").read_text().split() == ["part_0.csv"] * 2


def test_a_loaded_file_that_no_worker_holds_is_refused(tmp_path):
    survey = surveyed(Custom(tables(tmp_path, 1, 1000), pd.read_csv), 64)
    with pytest.raises(DaskshardError, match=r"part_0\.csv: 1,000 rows that must be read together"):
        check_pieces(survey, 10_000, Custom.smaller_pieces)


def test_a_file_at_a_url_is_downloaded_once_for_all_its_pieces(tmp_path, monkeypatch):
    url, opened, paths = f"memory://{tmp_path.name}/cats", [], []
    for name in ("a.bin", "b.bin"):
        fsspec.filesystem("memory").pipe(f"{url}/{name}", VALUES.tobytes())
    open_file = copies.open_file
    monkeypatch.setattr(
        copies, "open_file", lambda path, size: opened.append(path) or open_file(path, size)
    )
    log = tmp_path / "log"

    def read(path):
        log.write_text(path)
        return np.memmap(path, "f8", "r")

    for name in ("a.bin", "b.bin"):
        assert rows_of(Custom(f"{url}/{name}", read), 320)["x"].tolist() == list(range(400))
        paths.append(Path(log.read_text()))
    assert opened == [f"{url}/a.bin", f"{url}/b.bin"]
    assert paths[1].parts[-2:] == ("cats", "b.bin")
    assert [path.exists() for path in paths] == [False, True]
    with pytest.raises(DaskshardError, match=rf"failed with ValueError: .*'{url}/a\.bin'"):
        surveyed(Custom(f"{url}/a.bin", int))


def test_a_process_that_is_killed_leaves_no_download(tmp_path):
    program = """
import os, fsspec
from daskshard.core.storage.files import File
from daskshard.sources.custom.copies import local_path
fsspec.filesystem("memory").pipe("memory://a.bin", b"values")
print(open(local_path(File.find("memory://a.bin"), "")).read(), flush=True)
os.kill(os.getpid(), 9)
"""
    env = environment(TMPDIR=str(tmp_path))
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout == "values\n"
    deadline = time.monotonic() + 60
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_an_edit_of_the_reader_or_of_a_file_makes_the_dataset_out_of_date(tmp_path, build):
    tables(tmp_path / "in", 1, 2)
    code = "import pandas\ndef read(path):\n    return pandas.read_csv(path)[['n']] + {}\n"
    (tmp_path / "reader.py").write_text(code.format(1))
    (tmp_path / "job.yaml").write_text("source: {type: custom, paths: in, read: 'reader:read'}")
    job = read_job(tmp_path / "job.yaml")
    out = build(job)
    assert column(build(job, out), "n") == [1, 2]
    (tmp_path / "reader.py").write_text(code.format(2))
    with pytest.raises(DaskshardError, match="changed input reader:read"):
        build(job, out)
    assert column(build(job, out, overwrite=True), "n") == [2, 3]
    tables(tmp_path / "in", 1, 3)
    with pytest.raises(DaskshardError, match=r"changed input .*part_0\.csv"):
        build(job, out)


def test_an_installed_reader_is_named(tmp_path):
    assert rows_of(Custom(tables(tmp_path, 1, 2), "pandas:read_csv"))["n"].tolist() == [0, 1]


def test_a_build_goes_on_from_the_files_that_it_has_read(tmp_path, build):
    log, broken, folder = tmp_path / "log", tmp_path / "broken", tables(tmp_path / "in")

    def read(path):
        if broken.exists() and log.read_text().split().count("part_2.csv") > 1 and "t_2" in path:
            raise ValueError("not now")
        return pd.read_csv(path)

    job = Job(Custom(folder, logged(log, read)), shuffle=True, steps=[steps.Standardize("n")])
    broken.touch()
    with pytest.raises(DaskshardError, match=r"part_2\.csv: the reader .* not now"):
        build(job, tmp_path / "out")
    broken.unlink()
    log.unlink()
    build(job, tmp_path / "out")
    # The survey reads each file again, and the first pass only the one that it lacks.
    assert sorted(log.read_text().split()) == [f"part_{n}.csv" for n in (0, 1, 2, 2)]
    assert shard_bytes(tmp_path / "out") == shard_bytes(build(job))


def test_a_build_never_goes_on_from_rows_that_the_reader_no_longer_gives(tmp_path, build):
    log, shift, folder = tmp_path / "log", tmp_path / "shift", tables(tmp_path / "in")

    def read(path):
        again = "t_2" in path and log.read_text().split().count("part_2.csv") > 1
        if again and shift.read_text() == "0":
            raise ValueError("not now")
        return pd.read_csv(path)[["n"]] + int(shift.read_text())

    job = Job(Custom(folder, logged(log, read)), shuffle=True)
    shift.write_text("0")
    with pytest.raises(DaskshardError, match="not now"):
        build(job, tmp_path / "out")
    shift.write_text("100")
    assert sorted(column(build(job, tmp_path / "out"), "n")) == list(range(100, 130))


def test_bad_files_are_skipped_and_whole_files_are_split(tmp_path, build):
    (tables(tmp_path, 5) / "part_1.csv").write_text("")
    split = Split({"train": 0.5, "val": 0.5}, by_file=True)
    with pytest.warns(DaskshardWarning, match=r"part_1\.csv: the reader .* EmptyDataError"):
        out = build(Job(Custom(tmp_path, pd.read_csv), split=split, skip_bad_files=1))
    train, val = ({n // 10 for n in column(out, "n", name)} for name in ("train", "val"))
    assert (len(train), len(val), train | val) == (2, 2, {0, 2, 3, 4})
    assert list(manifest_of(out)["skipped_files"]) == [str(tmp_path / "part_1.csv")]


@pytest.mark.slow
def test_one_and_two_workers_write_the_same_bytes(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(2):
        (VALUES + number).tofile(tmp_path / "in" / f"{number}.bin")

    def read(path):
        values = np.memmap(path, "f8", "r").reshape(-1, 4)
        return {"x": values, "name": [f"row {row}" for row in range(len(values))]}

    source, scale = Custom(tmp_path / "in", read), [steps.Standardize("x")]
    job = Job(source, steps=scale, shuffle=True, batches=Batches(16), piece_bytes=500)
    for workers in (1, 2):
        daskshard.build(job, tmp_path / str(workers), workers=workers, quiet=True)
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    assert len(column(tmp_path / "1", "x")) == 200
