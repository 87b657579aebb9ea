"""The `batches` layout: one Example back to its rows, without a copy of the numbers."""

from __future__ import annotations

from daskshard.core.batch import Array, Ragged, offsets_of
from daskshard.core.schema import Field
from daskshard.format import wire
from daskshard.format.example import features, parse_tensor
from daskshard.format.layout import RecordFormat
from daskshard.format.protobuf import BadRecord, parts


def decode_batch(record: memoryview, format: RecordFormat, rows: int) -> dict[str, Array | Ragged]:
    """The `rows` rows of a record. Numbers stay in its memory, and may be unaligned."""
    found = features(record)

    def tensor(name: str, field: Field, count: int) -> Array:
        kind, lists = found.get(name, (None, []))
        values = [value for message in lists for value in parts(message, 1)]
        if kind != wire.BYTES_LIST or len(values) != 1:
            raise BadRecord(f"a record has no tensor {name!r}")
        array, shape = parse_tensor(values[0]), (count, *field.item_shape)
        if (array.dtype, array.shape) != (field.numpy_dtype, shape):
            raise BadRecord(
                f"{name!r} is {array.dtype} {array.shape} in a record, "
                f"where {field.dtype} {shape} was expected"
            )
        return array

    batch: dict[str, Array | Ragged] = {}
    for name, field in format.fields.items():
        if not field.ragged:
            batch[name] = tensor(name, field, rows)
            continue
        lengths = tensor(format.length_name(name), Field("int32"), rows)
        if lengths.min(initial=0) < 0:
            raise BadRecord(f"a row of {name!r} has a negative length")
        offsets = offsets_of(lengths.astype("int64"))
        batch[name] = Ragged(tensor(name, field, int(offsets[-1])), offsets)
    return batch
