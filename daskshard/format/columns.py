"""A copy of a few fields beside each shard, so that an order needn't read the shards for them.

The file holds the manifest's `side_fields` one after the other, little-endian, with no header.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array, Batch, values_of, with_zeros
from daskshard.core.schema import Field
from daskshard.core.storage.files import Folder
from daskshard.format.frames import crc32c
from daskshard.format.layout import columns_name
from daskshard.format.manifest import Manifest, Shard
from daskshard.format.side_files import read_side_file


def is_one_number(field: Field) -> bool:
    """Tell whether a field has one real number or boolean a row, as a side field must."""
    return not field.shape and field.numpy_dtype.kind in "biuf"


def with_columns(shard: Shard, batch: Batch, names: Sequence[str], folder: Folder) -> Shard:
    """Write these fields of a shard's rows to `folder`, and return the shard that lists them."""
    columns = (values_of(with_zeros(batch[name])) for name in names)
    content = b"".join(
        values.astype(values.dtype.newbyteorder("<")).tobytes() for values in columns
    )
    folder.write(columns_name(shard.name), [content])
    return replace(shard, columns_crc32c=crc32c(content))


def file_bytes(manifest: Manifest, shard: Shard) -> int:
    """Return the size of a shard's file of side fields."""
    fields = manifest.records.fields
    return shard.rows * sum(fields[name].item_bytes for name in manifest.side_fields)


def read_columns(folder: Folder, manifest: Manifest, shard: Shard) -> dict[str, Array]:
    """Return each side field's values in a shard, as read-only arrays."""
    name, size = columns_name(shard.name), file_bytes(manifest, shard)
    what = f"the copy of fields that was written for {shard.name}"
    content = read_side_file(folder, name, size, shard.columns_crc32c, what)
    columns, start = {}, 0
    for field in manifest.side_fields:
        dtype = manifest.records.fields[field].numpy_dtype.newbyteorder("<")
        columns[field] = np.frombuffer(content, dtype, shard.rows, start)
        start += columns[field].nbytes
    return columns
