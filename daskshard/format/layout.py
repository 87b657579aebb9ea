"""How a dataset's fields are laid out in its records."""

from __future__ import annotations

import dataclasses
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast

from daskshard.core.batch import Array, Column, Ragged
from daskshard.core.schema import TEXT, Field

RECORD_LIMIT = 2**31 - 1  # protobuf parses no larger message

Encoding = Literal["tensor", "float", "int64", "bytes"]
Columns: TypeAlias = "dict[str, Array | Ragged]"  # rows as they are decoded

_LENGTHS = Field("int32")
_FIT_NO_LIST = ("float64", "uint64", "complex64", "complex128")


class Feature(NamedTuple):
    """One entry of a record.

    Attributes
    ----------
    encoding
        A serialized tensor, or the kind of list that holds the values themselves.
    lengths_of
        The ragged field whose rows' lengths this is. That field's values are the feature before.
    """

    name: str
    field: Field
    encoding: Encoding
    lengths_of: str | None = None

    def column(self, batch: Mapping[str, Column]) -> Column:
        """Return what this feature holds of a batch."""
        if self.lengths_of is None:
            return batch[self.name]
        return cast(Ragged, batch[self.lengths_of]).lengths.astype(self.field.dtype)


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
        Fields that the ``rows`` layout serializes even where a list would do.
    lengths
        Names for ragged fields' lengths, where they aren't ``<name>_length``. None keeps that
        name in the records, and leaves the lengths out of loaded batches.
    """

    fields: dict[str, Field]
    layout: Literal["batches", "rows"] = "batches"
    compression: Literal["none", "gzip"] = "none"
    tensors: tuple[str, ...] = ()
    lengths: dict[str, str | None] = dataclasses.field(default_factory=dict)

    def features(self) -> list[Feature]:
        """Return a record's features in order. A ragged field has two: values, then lengths."""
        lengths_encoding: Encoding = "tensor" if self.layout == "batches" else "int64"
        features = []
        for name, field in self.fields.items():
            features.append(Feature(name, field, self.encoding(name)))
            if field.ragged:
                features.append(Feature(self.length_name(name), _LENGTHS, lengths_encoding, name))
        return features

    def loaded_features(self) -> list[Feature]:
        """Return the features that a loaded batch has, in order."""
        return [
            feature
            for feature in self.features()
            if feature.lengths_of is None or self.gives_lengths(feature.lengths_of)
        ]

    def length_name(self, name: str) -> str:
        """Return the name of the feature that holds a ragged field's lengths."""
        return self.lengths.get(name) or f"{name}_length"

    def gives_lengths(self, name: str) -> bool:
        """Tell whether a loaded batch has a ragged field's lengths."""
        return name not in self.lengths or self.lengths[name] is not None

    def encoding(self, name: str) -> Encoding:
        """Return the kind of feature that holds a field: a list only where that loses nothing."""
        field = self.fields[name]
        if self.layout == "batches" or name in self.tensors or field.dtype in _FIT_NO_LIST:
            return "tensor"
        if 0 in field.shape:  # TensorFlow parses no list into such a shape
            return "tensor"
        if field.dtype == TEXT:
            return "bytes"
        return "float" if field.dtype in ("float16", "float32") else "int64"


def index_name(shard: str) -> str:
    """Return the name of the file that lists a shard's records."""
    return posixpath.splitext(shard)[0] + ".tfindex"


def groups_name(shard: str) -> str:
    """Return the name of the file that lists a shard's groups."""
    return posixpath.splitext(shard)[0] + ".tfgroups"


def breaks_name(shard: str) -> str:
    """Return the name of the file that flags a shard's breaks."""
    return posixpath.splitext(shard)[0] + ".tfbreaks"


def columns_name(shard: str) -> str:
    """Return the name of the file that holds a copy of a shard's side fields."""
    return posixpath.splitext(shard)[0] + ".tfcolumns"
