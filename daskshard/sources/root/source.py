"""Entries of ROOT files."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from daskshard.core.batch import Batch
from daskshard.core.declarations import declaration, tag
from daskshard.core.schema import Schema
from daskshard.sources.base import Description, Input, Piece
from daskshard.sources.file_source import FileSource
from daskshard.sources.kinds import Kind


@declaration
class ROOT(FileSource):
    """Entries of ROOT files."""

    _: KW_ONLY
    tree: str | None = None
    type: Literal["root"] = tag("root")

    kind: ClassVar[Kind] = Kind("ROOT", (".root",), starts=(b"root\0",))

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        raise NotImplementedError

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        raise NotImplementedError
