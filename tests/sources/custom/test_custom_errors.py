"""A reader that fails gets a short error with the file, which says whose fault it is."""

import errno
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, Job, UsageError
from daskshard.sources import Custom
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.reading import read_piece
from tests.sources.support import surveyed


@pytest.fixture
def file(tmp_path):
    np.arange(50.0).tofile(tmp_path / "a.dat")
    return tmp_path / "a.dat"


def raising(error):
    def read(path):
        raise error

    return read


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (raising(KeyError("t")), r"failed with KeyError: 't' \(\S+, line \d+\)"),
        (lambda _: sys.exit(3), "failed with SystemExit: 3"),
        (lambda _: None, "Expected a dataframe or a dict of arrays with the rows first, not None"),
        (lambda _: "text", "not of the type str"),
        (lambda _: {}, "no columns"),
        (lambda _: {"a": [1, 2], "b": [1]}, "2 rows in 'a', 1 row in 'b'"),
        (lambda _: {"a": [1], "rate": 8000}, "'rate' is of the type int"),
        (lambda _: {"a": [object()]}, "'a' holds objects"),
    ],
)
def test_the_file_is_bad_if_its_reader_fails(file, read, message):
    with pytest.raises(BadFiles, match=message) as raised:
        surveyed(Custom(file, read))
    text = str(raised.value)
    assert text.startswith(str(file))
    assert (text.count(str(file)), text.count("\n")) == (1, 0)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ModuleNotFoundError("No module named 'fits'"), "'fits'.* Install what it imports"),
        (MemoryError(), "more memory, or save smaller files"),
        (OSError(errno.EIO, "Input/output error"), "Input/output error"),
    ],
)
def test_other_failures_are_not_the_files_fault(file, error, message):
    with pytest.raises(DaskshardError, match=rf"a\.dat.*{message}") as raised:
        surveyed(Custom(file, raising(error)))
    assert not isinstance(raised.value, BadFiles)


def test_a_lazy_array_that_fails_names_its_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as saved:
        saved["x"] = [1, 2]

    def read(path):
        with h5py.File(path) as opened:
            return {"x": opened["x"]}

    with pytest.raises(BadFiles, match=r"a\.h5: the reader .* failed with"):
        surveyed(Custom(tmp_path, read))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"a": [1, 2, 3], "b": [["x"], ["y"], []]}, "3 rows instead of 2"),
        ({"a": [2, 1], "b": [["x"], ["y", "z"]]}, "other values of 'a'"),
        ({"a": [1, 2], "b": [["x", "y"], ["z"]]}, "other values of 'b'"),
        ({"a": [1, 2], "b": [["xy"], ["", "z"]]}, "other values of 'b'"),
        ({"a": [1.0, 2.0], "b": [["x"], ["y", "z"]]}, "another type, float64, for 'a'"),
        ({"a": [1, 2]}, "something else .*no field 'b'"),
    ],
)
def test_a_later_call_must_give_the_same(file, later, message):
    survey = surveyed(Custom(file, lambda _: {"a": [1, 2], "b": [["x"], ["y", "z"]]}))
    with pytest.raises(UsageError, match=rf"a\.dat, as .* a later call gave {message}"):
        read_piece(Custom(file, lambda _: later), survey.pieces[0], survey.schema)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_reader_that_shuffles_stops_the_build_and_skips_nothing(file, build, tmp_path, lazy):
    def read(path):
        values = np.random.default_rng().permutation(np.fromfile(path))
        if not lazy:
            return values
        values.tofile(own := tmp_path / f"{np.random.default_rng().integers(2**62)}.tmp")
        return np.memmap(own, "f8", "r")

    with pytest.raises(DaskshardError, match=r"a\.dat.*other values of 'x'.*seed what is random"):
        build(Job(Custom(file, read), piece_bytes=200, skip_bad_files=5))


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ("absent_module:read", "^The reader absent_module:read needs the module"),
        ("pandas:read_cvs", "^pandas has no function 'read_cvs'. Did you mean 'read_csv'"),
        ("reader.py", "Name a function as module:function"),
    ],
)
def test_a_reader_that_isnt_there_blames_no_file(file, read, message):
    with pytest.raises(DaskshardError, match=message):
        daskshard.plan(Job(Custom(file, read), skip_bad_files=1))


def test_a_git_lfs_pointer_is_no_table(tmp_path):
    (tmp_path / "a.csv").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(BadFiles, match="Git LFS pointer"):
        surveyed(Custom(tmp_path, pd.read_csv))


@pytest.mark.parametrize("good_calls", [0, 1])
def test_an_error_that_has_no_pickle_is_a_short_error_too(build, file, good_calls):
    def read(path):
        import threading

        with open(f"{path}.calls", "a") as calls:
            if calls.tell() >= good_calls:
                raise ValueError("broken", threading.Lock())
            calls.write(".")
        return {"a": [1]}

    with pytest.raises(DaskshardError, match=r"a\.dat: the reader .* failed with ValueError"):
        build(Job(Custom(file, read)))
