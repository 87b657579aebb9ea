"""Files that make rows together are described apart, and give what they give one after another."""

import pickle
from collections import Counter

import numpy as np
import pytest

from daskshard import DaskshardError, Job, Split
from daskshard.planning.splits import with_file_splits
from daskshard.planning.survey import survey_inputs
from daskshard.sources import NetCDF
from daskshard.sources.netcdf import file as netcdf_file
from daskshard.sources.reading import read_piece
from tests.sources.netcdf.support import HOURS, run, write

FILES = 6
LONG = np.arange(2**14 + 1)  # a coordinate that is too large to travel


def hours(number):
    return [3 * number, 3 * number + 1, 3 * number + 2]


def join(folder):
    for n in range(FILES):
        run(folder / f"a{n}.nc", hours(n), "a")
        run(folder / f"b{n}.nc", hours(FILES - 1 - n), "b", y=(20, 10))
    return NetCDF(folder)


def named(folder):
    join(folder)
    return NetCDF(folder, variables={"p": "a*.nc:a", "q": "b*.nc:b", "t": "a*.nc:time"})


def windows(folder):
    for n in range(FILES):
        run(folder / f"{n}.nc", hours(FILES - n + (n < 2)))  # backwards, and with a gap
    return NetCDF(folder, window=4)


def with_depths(folder):
    for n in range(FILES):
        time, depth = ("time", np.array(hours(n), "f8"), HOURS), ("x", [n, n + 0.5])
        write(folder / f"{n}.nc", {"time": time, "v": ("time x", np.ones((3, 2))), "d": depth})
    return folder


def repeated(folder):
    return NetCDF(with_depths(folder), ["v", "d"], window=2)


def named_and_repeated(folder):
    return NetCDF(with_depths(folder), variables={"p": "*.nc:v", "q": "*.nc:d"})


def large_grids(folder):
    for n in range(FILES):
        run(folder / f"{n}.nc", hours(n), y=(1,), x=LONG[::-1] if n % 2 else LONG)
    return NetCDF(folder, window=2)


@pytest.fixture
def opened(monkeypatch):
    """Count how often each file is opened."""
    counts, open_file = Counter(), netcdf_file.open_file

    def counting(path, *more):
        counts[path] += 1
        return open_file(path, *more)

    monkeypatch.setattr(netcdf_file, "open_file", counting)
    return counts


def surveyed_apart(source, opened):
    """Return the survey by way of parts, and the size of each. `opened` is left with the join's."""
    sizes = []

    def apart(describe, inputs):
        (input,) = inputs
        sent = [pickle.dumps(describe.part(part)) for part in source.parts_of(input)]
        sizes.extend(map(len, sent))
        opened.clear()
        return [describe(source.with_parts(input, list(map(pickle.loads, sent))))]

    return survey_inputs(source, source.locate()[0], 200, exact=True, map=apart), sizes


@pytest.mark.slow
@pytest.mark.parametrize("make", [join, named, windows, repeated, named_and_repeated, large_grids])
def test_parts_give_the_same_survey_and_rows(tmp_path, opened, make):
    source = make(tmp_path)
    found, sizes = surveyed_apart(source, opened)
    assert sum(opened.values()) == (2 if make is large_grids else 0)  # one file of each grid
    assert max(sizes) < LONG.size

    expected = survey_inputs(source, source.locate()[0], 200, exact=True)
    assert (found.input_fields, found.meanings) == (expected.input_fields, expected.meanings)
    assert (found.warnings, found.dropped) == (expected.warnings, expected.dropped)
    for piece, other in zip(found.pieces, expected.pieces, strict=True):
        assert (piece.input, piece.start, piece.stop) == (other.input, other.start, other.stop)
        np.testing.assert_equal(*(read_piece(source, p, found.schema) for p in (piece, other)))


def test_parts_name_the_same_bad_files(tmp_path, opened):
    source = join(tmp_path)
    for name in ("a1.nc", "b4.nc"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:600])
    with pytest.raises(DaskshardError, match=r"(?s)a1\.nc.*b4\.nc") as expected:
        survey_inputs(source, source.locate()[0], 200, exact=True)
    with pytest.raises(DaskshardError) as found:
        surveyed_apart(source, opened)
    assert (found.value.errors, found.value.file) == (expected.value.errors, expected.value.file)
    assert not opened


def test_a_piece_carries_nothing_of_other_files(tmp_path):
    sizes, split = [], Split({"train": 0.5, "val": 0.5}, by_file=True)
    for name, count in (("a", 3), ("b", 30)):
        for n in range(count):
            run(tmp_path / name / f"{n:02}.nc", hours(n), format="NETCDF3_CLASSIC")
        source = NetCDF(tmp_path / name, window=2)  # which leaves a step of each file out
        inputs = with_file_splits(Job(source, split=split).split, source.locate()[0])
        pieces = survey_inputs(source, inputs, 200, exact=True).pieces
        assert {row for piece in pieces for row in piece.input.left_out} == {*range(1, count + 1)}
        sizes.append(max(len(pickle.dumps(piece)) for piece in pieces))
    assert sizes[0] == sizes[1]
