"""Pieces end at clusters and stay near their size, and headers tell the sizes of rows."""

import tracemalloc

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.core.batch import row_bytes
from daskshard.core.schema import Field
from daskshard.sources import ROOT
from daskshard.sources.base import most_piece_rows
from daskshard.sources.reading import read_piece
from daskshard.sources.root.pieces import Baskets, Sizes
from daskshard.sources.root.stream import Stream
from tests.sources.root.support import KINDS, write
from tests.sources.support import rows_of, surveyed


def ends(cuts):
    return [cut.stop for cut in cuts]


def doubles(*edges):
    return Baskets.of_fixed_size(Field("float64"), np.array(edges))


@KINDS
def test_pieces_are_whole_clusters(tmp_path, kind):
    path = write(tmp_path / "a.root", {"x": np.arange(100.0)}, kind, [10, 25, 30, 90])
    survey = surveyed(ROOT(path), 30 * 8)
    assert [(piece.stop, piece.nbytes) for piece in survey.pieces] == [
        (30, 240),
        (90, 480),
        (100, 80),
    ]
    assert survey.warnings == []


@given(data=st.data(), rows=st.integers(1, 500), limit=st.integers(1, 5000))
def test_pieces_cover_the_rows_and_are_bounded_wherever_baskets_end(data, rows, limit):
    inner = st.lists(st.integers(0, rows), max_size=20).map(sorted)
    fields = [doubles(0, *own, rows) for own in data.draw(st.lists(inner, min_size=1, max_size=4))]
    cuts, row = Sizes(fields, rows).cuts(limit), 8 * len(fields)
    assert [cut.start for cut in cuts] == [0, *ends(cuts)[:-1]]
    assert ends(cuts)[-1] == rows
    for cut in cuts:
        assert 0 < (cut.stop - cut.start) * row <= min(cut.nbytes, 8 * limit + row)


def test_small_baskets_that_never_end_together_give_pieces_of_the_size_asked():
    fields = [doubles(*range(0, 10_001, 10)), doubles(0, *range(5, 10_000, 10), 10_000)]
    assert ends(Sizes(fields, 10_000).cuts(1000 * 16)) == list(range(1000, 10_001, 1000))


def test_narrow_rows_are_bounded_in_number():
    rows, limit = 10**8, 2**25
    flags = Baskets.of_fixed_size(Field("bool"), np.array([0, rows]))
    lengths = np.diff([0, *ends(Sizes([flags], rows).cuts(limit))])
    assert (lengths.sum(), lengths.max() <= 2 * most_piece_rows(limit)) == (rows, True)


@KINDS
def test_giant_baskets_are_divided_and_held_one_at_a_time(tmp_path, kind):
    column = np.arange(50_000.0)
    columns = {f"x{i}": column + i for i in range(30)}
    source = ROOT(write(tmp_path / "a.root", columns, kind, compression=None))
    survey = surveyed(source, 2**16)
    assert "each is decoded several times" in survey.warnings[0]
    piece = survey.pieces[3]
    tracemalloc.start()
    batch = read_piece(source, piece, survey.schema)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * column.nbytes
    assert batch["x7"].tolist() == columns["x7"][piece.start : piece.stop].tolist()


@KINDS
def test_headers_tell_the_sizes_of_rows_whatever_the_pieces(tmp_path, kind):
    rng = np.random.default_rng(0)
    lengths = np.repeat([20, 80], 1000)
    columns = {
        "flat": np.zeros((2000, 3)),
        "hits": ak.unflatten(rng.random(lengths.sum(), "f4"), lengths),
        "name": ["twelve bytes"] * 2000,
    }
    source = ROOT(write(tmp_path / "a.root", columns, kind, [1000]), list(columns))
    small, large = (surveyed(source, size) for size in (1000, 2**25))
    (description,) = small.descriptions
    assert (description.row_sizes, description.extents) == (
        large.row_sizes(0),
        large.descriptions[0].extents,
    )
    assert description.extents["hits"].length == pytest.approx(50, rel=0.01)
    assert description.extents["name"].text == pytest.approx(12, rel=0.01)
    rows, sizes = np.array(description.row_sizes).T
    real = row_bytes(read_piece(source, *large.pieces, large.schema))
    assert rows.sum() == 2000
    assert sizes == pytest.approx(np.add.reduceat(real, np.cumsum(rows) - rows), rel=0.1)


@KINDS
def test_only_the_wanted_branches_are_read_and_headers_only_once(tmp_path, monkeypatch, kind):
    columns = {"wanted": np.arange(1000), "other": np.zeros((1000, 100))}
    path = write(tmp_path / "a.root", columns, kind, range(0, 1000, 100), compression=None)
    reads, read = [], Stream.read
    monkeypatch.setattr(Stream, "read", lambda *a: reads.append(a) or read(*a))
    assert rows_of(ROOT(path, ["wanted"]), 800)["wanted"].tolist() == list(range(1000))
    streams, sizes = zip(*reads, strict=True)
    assert len(set(streams)) == 1
    assert 8000 < sum(sizes) < 20_000
