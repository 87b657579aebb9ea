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
class Counts(FileSource):
    """A whole source: after its first bytes, each file holds the int32 values of one field, `x`."""

    type: Literal["counts"] = tag("counts")
    kind = kinds.Kind("counts", (".counts",), starts=(b"COUNTS01",))

    def describe(self, input, piece_bytes, exact):
        kinds.require_kind(input.files[0], [self.kind])
        if unknown := set(self.wanted(input) or ()) - {"x"}:
            raise DaskshardError(f"{input} has no field {min(unknown)!r}. Ask for x.", file=input)
        cuts = fill((input.files[0].size - 8) // 4, max(1, piece_bytes // 4))
        pieces = [Piece(input, start, stop, 4 * (stop - start)) for start, stop in cuts]
        return Description({"x": Field("int32")}, pieces)

    def read_rows(self, piece, schema):
        path = piece.input.files[0].path
        with explained(path, "read"), open_file(path) as stream:  # on a disk or at a URL
            stream.seek(8 + 4 * piece.start)
            return {"x": np.frombuffer(stream.read(4 * piece.rows), "<i4")}


def test_a_format_is_found_by_the_kind_that_its_source_declares(tmp_path, monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", list(kinds.KINDS))
    kinds.register_kinds([Counts.kind])
    for name, values in {"a.counts": [1, 2], "b": [3]}.items():
        (tmp_path / name).write_bytes(b"COUNTS01" + np.array(values, "<i4").tobytes())
    assert find_kind([str(tmp_path)])[0] == "counts"
    assert as_lists(rows_of(Counts(tmp_path), piece_bytes=4)) == {"x": [1, 2, 3]}
    with pytest.raises(DaskshardError, match="has no field 'y'"):
        surveyed(Counts(tmp_path, ["y"]))
    with pytest.raises(DaskshardError, match="is counts, and parquet was expected"):
        surveyed(Parquet(tmp_path / "b"))
