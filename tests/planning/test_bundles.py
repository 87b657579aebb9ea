from hypothesis import given
from hypothesis import strategies as st

from daskshard.core.storage.files import File
from daskshard.planning.bundles import bundle, bundle_pieces
from daskshard.sources.base import Piece
from daskshard.sources.file_source import FileInput


@given(st.lists(st.sampled_from([0, 1, 30, 100, 101, 5000]), max_size=12), st.integers(1, 900))
def test_bundles_keep_the_order_and_stay_small_and_many(pattern, times):
    sizes = pattern * times
    bundles = bundle(sizes, piece_bytes=800)
    assert [number for own in bundles for number in own] == [*range(len(sizes))]
    assert all(len(own) == 1 or sum(sizes[own.start : own.stop]) <= 100 for own in bundles)
    assert all(1 <= len(own) <= 64 for own in bundles)
    assert len(bundles) >= min(len(sizes), 128)


def test_one_large_piece_does_not_keep_the_small_ones_apart():
    assert len(bundle([1000] * 20_000, 2**25)) == 313
    assert len(bundle([1000] * 10_000 + [2**25] + [1000] * 9_999, 2**25)) == 315


def test_many_narrow_rows_are_no_small_piece():
    piece = Piece(FileInput((File("a", 1, "1"),)), 0, 2**18, nbytes=2**18)
    assert len(bundle_pieces([piece] * 1000, 2**25)) == 1000
