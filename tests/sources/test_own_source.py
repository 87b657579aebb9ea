"""A new source needs three methods, and a new format one `Kind`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard.core.batch import Masked
from daskshard.core.cuts import fill
from daskshard.core.declarations import declaration, tag
from daskshard.core.schema import Field
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import open_file
from daskshard.sources import Parquet, kinds
from daskshard.sources.base import ChangedInput, Description, Input, Piece, Source
from daskshard.sources.file_source import FileSource
from daskshard.sources.files import find_kind
from daskshard.sources.reading import read_piece
from tests.sources.support import as_lists, rows_of, surveyed


@dataclass(frozen=True)
class Entry(Input):
    store: dict
    key: str
    version: str

    def __str__(self):
        return f"entry {self.key}"

    def versions(self):
        return [(self.key, 0, self.version)]

    def check_unchanged(self):
        if repr(self.store[self.key]) != self.version:
            raise ChangedInput(self)


@dataclass
class Lists(Source):
    """Lists of integers in memory, in which None is missing."""

    store: dict

    def locate(self):
        return [
            Entry(self.store, key, repr(values), constants={"key": key.encode()})
            for key, values in self.store.items()
        ], []

    def describe(self, input, piece_bytes, exact):
        values = self.store[input.key]
        pieces = [Piece(input, row, row + 1, 8) for row in range(len(values))]
        return Description({"n": Field("int64", null_rows=None in values)}, pieces)

    def read_rows(self, piece, schema):
        values = self.store[piece.input.key][piece.start : piece.stop]
        if -1 in values:
            raise DaskshardError("-1 is no count.")
        column = np.array([value or 0 for value in values])
        missing = np.array([value is None for value in values])
        return {"n": Masked(column, missing) if missing.any() else column}


def test_a_source_without_files_is_surveyed_and_read():
    source = Lists({"a": [1, 2], "b": [None, 4]})
    assert [input.files for input in surveyed(source).inputs] == [(), ()]
    assert as_lists(rows_of(source)) == {
        "n": [1, 2, 0, 4],
        "n_missing": [False, False, True, False],
        "key": [b"a", b"a", b"b", b"b"],
    }


def test_its_errors_name_the_input_and_its_changes_are_noticed():
    source = Lists({"a": [1, -1]})
    survey = surveyed(source)
    with pytest.raises(DaskshardError, match=r"^entry a: -1 is no count"):
        read_piece(source, survey.pieces[1], survey.schema)
    source.store["a"][0] = 7
    with pytest.raises(DaskshardError, match=r"^entry a changed"):
        read_piece(source, survey.pieces[0], survey.schema)


@declaration
class Npy(FileSource):
    """A whole source: each .npy file is one field, `x`, with the rows first."""

    type: Literal["npy"] = tag("npy")
    kind = kinds.Kind("NumPy", (".npy",), starts=(b"\x93NUMPY",))

    def describe(self, input, piece_bytes, exact):
        kinds.require_kind(input.files[0], [self.kind])
        if unknown := set(self.wanted(input) or ()) - {"x"}:
            raise DaskshardError(f"{input} has no field {min(unknown)!r}. Ask for x.", file=input)
        values = self._load(input)
        field = Field(values.dtype.name, values.shape[1:])
        cuts = fill(len(values), max(1, piece_bytes // field.item_bytes))
        pieces = [Piece(input, start, stop, values[start:stop].nbytes) for start, stop in cuts]
        return Description({"x": field}, pieces)

    def read_rows(self, piece, schema):
        return {"x": self._load(piece.input)[piece.start : piece.stop]}

    def _load(self, input):
        path = input.files[0].path
        with explained(path, "read"), open_file(path) as stream:  # on a disk or at a URL
            return np.load(stream)


def test_a_format_is_found_by_the_kind_that_its_source_declares(tmp_path, monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", list(kinds.KINDS))
    kinds.register_kinds([Npy.kind])
    np.save(tmp_path / "a.npy", [1, 2])
    np.save(tmp_path / "b.npy", [3])
    unnamed = (tmp_path / "b.npy").rename(tmp_path / "b")
    assert find_kind([str(tmp_path)])[0] == "NumPy"
    assert as_lists(rows_of(Npy(tmp_path), piece_bytes=8)) == {"x": [1, 2, 3]}
    with pytest.raises(DaskshardError, match="has no field 'y'"):
        surveyed(Npy(tmp_path, ["y"]))
    with pytest.raises(DaskshardError, match="is NumPy, and parquet was expected"):
        surveyed(Parquet(unnamed))
