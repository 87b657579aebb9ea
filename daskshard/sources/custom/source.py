"""Files that a function of your own reads."""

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
class Custom(FileSource):
    """Files that a function of your own reads."""

    _: KW_ONLY
    read: str | None = None
    type: Literal["custom"] = tag("custom")

    kind: ClassVar[Kind] = Kind("NumPy", (".npy", ".npz"), starts=(b"\x93NUMPY",))

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        raise NotImplementedError

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        raise NotImplementedError
