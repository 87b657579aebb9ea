"""How a dataset's fields are laid out in its records."""

from __future__ import annotations

import dataclasses
import posixpath
from dataclasses import dataclass
from typing import Literal

from daskshard.core.schema import TEXT, Field

RECORD_LIMIT = 2**31 - 1  # protobuf parses no larger message

Encoding = Literal["tensor", "float", "int64", "bytes"]


@dataclass(frozen=True)
class RecordFormat:
    """All that a writer and a reader must agree on.

    Attributes
    ----------
    fields
        The fields, in the order of their features.
    layout
        ``batches``: a record holds many rows, each field as one serialized tensor.
        ``rows``: a record holds one row.
    compression
        With ``gzip``, each record is a gzip member of its own.
    tensors
        Fields that the ``rows`` layout serializes even where a plain list would do.
    lengths
        Names for ragged fields' lengths, where they aren't ``<name>_length``. None keeps that
        name in the records, and leaves the lengths out of loaded batches.
    """

    fields: dict[str, Field]
    layout: Literal["batches", "rows"] = "batches"
    compression: Literal["none", "gzip"] = "none"
    tensors: tuple[str, ...] = ()
    lengths: dict[str, str | None] = dataclasses.field(default_factory=dict)

    def length_name(self, name: str) -> str:
        """The feature that holds a ragged field's lengths."""
        return self.lengths.get(name) or f"{name}_length"

    def gives_lengths(self, name: str) -> bool:
        """Whether a loaded batch has a ragged field's lengths."""
        return self.lengths.get(name, name) is not None

    def encoding(self, name: str) -> Encoding:
        """The kind of feature that holds a field: a plain list only where it loses nothing.

        TensorFlow parses no list into a shape with a length of 0.
        """
        dtype = self.fields[name].dtype
        if self.layout == "batches" or name in self.tensors or 0 in self.fields[name].shape:
            return "tensor"
        if dtype == TEXT:
            return "bytes"
        if dtype in ("float16", "float32"):
            return "float"
        return "tensor" if dtype in ("float64", "uint64") or "complex" in dtype else "int64"


def index_name(shard: str) -> str:
    return posixpath.splitext(shard)[0] + ".tfindex"
