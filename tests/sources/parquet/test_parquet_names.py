"""No name of a file, a folder or a tensor changes which values are read."""

import os

import pytest

from daskshard import UsageError
from daskshard.sources import Parquet, Tensor
from tests.sources.parquet.support import saved
from tests.sources.support import as_lists, rows_of, surveyed

TABLE = {"a": [1.5], "b": [2.5], "label": [7]}


def test_files_and_folders_may_be_named_in_latin_1(tmp_path):
    for number, folder in enumerate([b"site=caf\xe9", b"site=caf%E8"]):
        saved(tmp_path, {"x": [number]})
        os.renames(tmp_path / "part0.parquet", tmp_path / os.fsdecode(folder + b"/\xe9.parquet"))
    assert as_lists(rows_of(Parquet(tmp_path))) == {"x": [1, 0], "site": [b"caf\xe8", b"caf\xe9"]}


def test_a_tensor_never_takes_the_place_of_a_column_that_is_read(tmp_path):
    saved(tmp_path, TABLE)
    with pytest.raises(UsageError, match="has a column 'label', and one of the `tensors`"):
        surveyed(Parquet(tmp_path, tensors={"label": Tensor(["a"])}))


@pytest.mark.parametrize("name", ["x", "a"])
def test_fields_may_list_a_tensor(tmp_path, name):
    saved(tmp_path, TABLE)
    source = Parquet(tmp_path, [name, "label"], tensors={name: Tensor(["a", "b"])})
    assert as_lists(rows_of(source)) == {name: [[1.5, 2.5]], "label": [7]}
