"""The arithmetic that takes rows from files to buckets, against moving every row by it."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.planning.regrouping import Regrouping

PIECE_BYTES = 2**25


def staged(way, level, rows):
    """Return the sections of a file. A row is its first file and its bucket."""
    sections, numbers = defaultdict(list), way.sections_of(level, np.array([b for _, b in rows]))
    for row, section in zip(rows, numbers.tolist(), strict=True):
        assert 0 <= section < way.fan_outs[level]
        sections[section].append(row)
    return sections


def carry_out(way, rows_of):
    """Return each bucket's rows, the reads, and the most rows that a further pass held."""
    files = {way.name(0, n): staged(way, 0, rows_of(n)) for n in range(way.files)}
    reads, most = [], 0

    def read(sources):
        reads.extend((name, sources.section) for name in sources.names)
        return [row for name in sources.names for row in files[name][sources.section]]

    for level in range(1, way.passes + 1):
        made = [read(way.of_file(level, number)) for number in range(way.file_count(level))]
        most = max(most, *map(len, made))
        files = {way.name(level, n): staged(way, level, rows) for n, rows in enumerate(made)}
    return [read(way.of_bucket(bucket)) for bucket in range(way.buckets)], reads, most


@pytest.mark.slow
@given(st.integers(2, 60), st.integers(2, 60), st.integers(1, 4))
def test_every_row_reaches_its_bucket_once(files, buckets, passes):
    way = Regrouping._in_passes(files, buckets, passes)
    found, reads, _ = carry_out(way, lambda file: [(file, b) for b in range(buckets)])
    assert list(map(sorted, found)) == [[(f, b) for f in range(files)] for b in range(buckets)]
    assert len(reads) == len(set(reads)) == way.reads


def test_a_split_that_lies_in_a_few_files_makes_no_large_task():
    way = Regrouping._in_passes(400, 400, 1)

    def rows_of(file):  # the last tenth of the files has the last tenth of the buckets
        return [(file, 360 + row % 40 if file >= 360 else row) for row in range(360)]

    # Each task reads 20 files, and neighbours would give it ten times a bucket's 360 rows.
    assert carry_out(way, rows_of)[2] <= 3 * 360


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("pieces", [10**3, 10**4, 10**5, 10**6])
def test_reads_and_files_for_each_piece_stay_few(pieces, remote):
    way = Regrouping.of(pieces, pieces, pieces * PIECE_BYTES, remote)
    assert way.reads / pieces <= (130 if remote else 310)
    assert all(way.file_count(level) <= 1.2 * pieces for level in range(way.passes + 1))


@pytest.mark.parametrize("pieces_a_bucket", [1, 4])
def test_ten_times_the_pieces_make_at_most_fifteen_times_the_requests(pieces_a_bucket):
    def requests(pieces):
        way = Regrouping.of(pieces, pieces // pieces_a_bucket, pieces * 8e6, remote=True)
        # A file is looked for, written with its checkpoint, and has its entries read.
        return way.reads + 4 * sum(map(way.file_count, range(way.passes + 1)))

    assert requests(300) <= 50 * 300
    assert requests(3000) <= 15 * requests(300)


def test_a_small_shuffle_takes_no_further_pass():
    assert Regrouping.of(300, 300, 300 * PIECE_BYTES, remote=False).passes == 0
    assert Regrouping.of(30, 30, 30 * PIECE_BYTES, remote=True).passes == 0
