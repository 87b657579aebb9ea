"""Pieces are cut by what their rows take, and are read in about that much memory."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard.sources import Parquet
from tests.sources.support import rows_of, surveyed
from tests.support import environment

PEAK_OF_A_PART = """
import sys, fsspec, pyarrow
from daskshard.sources import Parquet
from tests.sources.support import read_piece, surveyed

path = sys.argv[1]
if sys.argv[2] == "url":
    fsspec.filesystem("memory").put_file(path, "/a.parquet")
    path = "memory://a.parquet"
survey = surveyed(Parquet(path), 2**16)
read_piece(Parquet(path), survey.pieces[-1], survey.schema)
print(pyarrow.default_memory_pool().max_memory())
"""


@pytest.mark.slow
@pytest.mark.parametrize("where", ["disk", "url"])
def test_a_part_of_a_large_row_group_is_read_without_holding_the_group(tmp_path, where):
    rows, path = 3_000_000, tmp_path / "a.parquet"
    values = pa.FixedSizeListArray.from_arrays(np.arange(rows * 2.0), 2)
    table = pa.table({"a": values, "b": np.arange(rows)})
    pq.write_table(table, path, row_group_size=rows, compression="none", use_dictionary=False)
    command = [sys.executable, "-c", PEAK_OF_A_PART, path, where]
    peak = int(subprocess.check_output(command, env=environment()))
    assert peak < path.stat().st_size / 3


def test_parts_of_a_row_group_have_every_columns_own_rows(tmp_path):
    columns = {f"c{number}": np.arange(500) * number for number in range(11)}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert len(surveyed(Parquet(tmp_path), 500).pieces) > 5
    np.testing.assert_equal(rows_of(Parquet(tmp_path), 500), columns)


TEXTS = pa.array(["a", "z", *("m" * 5000 + str(number) for number in range(8))])
CHOSEN = np.arange(2000, dtype="i4") % len(TEXTS)
CODED = pa.DictionaryArray.from_arrays(CHOSEN, TEXTS)
PREFIXES = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
NESTED_CODES = pytest.mark.newer("pyarrow", "27")  # older Arrow reads one row group of them only


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (CODED, {"store_schema": False}),
        (CODED, {}),
        (CODED, {"write_statistics": False}),
        (TEXTS.take(CHOSEN), PREFIXES),
        (TEXTS.take(CHOSEN), {"use_dictionary": False}),
        pytest.param(pa.ListArray.from_arrays(np.arange(2001), CODED), {}, marks=NESTED_CODES),
        pytest.param(pa.StructArray.from_arrays([CODED], ["text"]), {}, marks=NESTED_CODES),
    ],
    ids=["dictionary", "categories", "no_statistics", "prefixes", "plain", "list", "struct"],
)
def test_texts_are_sized_as_they_are_decoded(tmp_path, column, options):
    pq.write_table(pa.table({"doc": column}), tmp_path / "a.parquet", row_group_size=100, **options)
    survey = surveyed(Parquet(tmp_path), 10**6)
    assert survey.nbytes == pytest.approx(2000 * 4000, rel=0.1)
    assert max(piece.rows for piece in survey.pieces) == 200


def test_each_text_in_a_list_counts_as_an_object_in_memory(tmp_path):
    pq.write_table(pa.table({"words": [["to", "be"] * 50] * 100}), tmp_path / "a.parquet")
    assert surveyed(Parquet(tmp_path)).nbytes > 10_000 * sys.getsizeof(b"to")
