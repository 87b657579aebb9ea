"""Plain TensorFlow code that reads a dataset, for those who train without daskshard."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from daskshard.core.schema import TEXT, Field
from daskshard.format.layout import RecordFormat
from daskshard.report.field_table import with_runs

_LIST_DTYPES = {"float": "tf.float32", "int64": "tf.int64", "bytes": "tf.string"}

_SPEC = "spec = dict.fromkeys(TENSORS, tf.io.FixedLenFeature([], tf.string))"
_LIST_SPEC = "{name: feature for name, (feature, _) in LISTS.items()}"
_FROM_LISTS = "{name: tf.cast(example[name], dtype) for name, (_, dtype) in LISTS.items()}"
_FROM_TENSORS = """\
for name, (dtype, shape) in TENSORS.items():
    fields[name] = tf.ensure_shape(tf.io.parse_tensor(example[name], dtype), shape)"""
_PADDING = """\
for name, lengths in RAGGED.items():  # pad with zeros, to the longest row
    fields[name] = tf.RaggedTensor.from_row_lengths(fields[name], fields[lengths]).to_tensor()"""
_FROM_MANIFEST = """\
with tf.io.gfile.GFile(f"{FOLDER}/manifest.json") as file:
    names = [shard["name"] for shard in json.load(file)["splits"][split]["shards"]]"""


def tensorflow_code(
    folder: str,
    format: RecordFormat,
    batch_sizes: Mapping[str, int],
    shards: Sequence[str] | None = None,
) -> str:
    """A script whose `load(split)` gives batches. Without `shards`, it asks the manifest."""
    tables = _tables(format)
    lists, tensors = tables["LISTS"], tables["TENSORS"]
    parse = [_SPEC if tensors else f"spec = {_LIST_SPEC}"]
    parse += [f"spec.update({_LIST_SPEC})"] * bool(tensors and lists)
    parse += ["example = tf.io.parse_single_example(record, spec)"]
    parse += [f"fields = {_FROM_LISTS if lists else '{}'}"]
    parse += [_FROM_TENSORS] * bool(tensors) + [_PADDING] * bool(tables["RAGGED"])

    split = "train" if "train" in batch_sizes else next(iter(batch_sizes))
    compression = ', "GZIP"' * (format.compression == "gzip")
    batching = ""
    if format.layout == "rows":
        ragged = any(field.ragged for field in format.fields.values())
        batching = f".{'padded_' * ragged}batch({batch_sizes[split]})"
    load = [
        _FROM_MANIFEST if shards is None else f"names = {_names(shards)}",
        'paths = [f"{FOLDER}/{name}" for name in names]',
        f"return tf.data.TFRecordDataset(paths{compression}).map(parse){batching}",
    ]
    head = ["import json\n"] * (shards is None) + ["import tensorflow as tf\n"]
    head += [f"FOLDER = {_literal(folder)}"]
    head += [_table(name, entries) for name, entries in tables.items() if entries]
    call = f"dataset = load({_literal(split) * (shards is None)})"
    if others := [_literal(name) for name in batch_sizes if name != split]:
        call += f"  # or {', '.join(others)}"
    functions = [
        _function("parse(record)", [*parse, "return fields"]),
        _function("load(split)" if shards is None else "load()", load),
    ]
    return "\n\n\n".join(["\n".join(head), *functions, call]) + "\n"


def _tables(format: RecordFormat) -> dict[str, dict[str, str]]:
    """Each feature's entry, as code."""
    lists, tensors, ragged = {}, {}, {}
    for name, field in format.fields.items():
        dtype, length = _dtype(field), format.length_name(name)
        if format.layout == "batches":
            tensors[name] = f"({dtype}, {[None, *field.item_shape]})"
            if field.ragged:
                tensors[length], ragged[name] = "(tf.int32, [None])", _literal(length)
            continue
        if (encoding := format.encoding(name)) == "tensor":
            tensors[name] = f"({dtype}, {list(field.shape)})"
        else:
            kind = "FixedLenSequenceFeature" if field.ragged else "FixedLenFeature"
            options = f"{list(field.item_shape)}, {_LIST_DTYPES[encoding]}"
            lists[name] = f"(tf.io.{kind}({options}{', True' * field.ragged}), {dtype})"
        if field.ragged:
            lists[length] = "(tf.io.FixedLenFeature([], tf.int64), tf.int32)"
    return {"LISTS": lists, "TENSORS": tensors, "RAGGED": ragged}


def _table(name: str, entries: Mapping[str, str]) -> str:
    lines = []
    for key, code in with_runs(entries):
        if isinstance(key, str):
            lines.append(f"    {_literal(key)}: {code},\n")
        else:
            spelt = f"{_literal(key.prefix)} + " * bool(key.prefix) + "str(n)"
            spelt += f".zfill({key.digits})" * (key.digits > 1)
            lines.append(f"    **{{{spelt}: {code} for n in {key.numbers}}},\n")
    return f"{name} = {{\n{''.join(lines)}}}"


def _function(signature: str, statements: Sequence[str]) -> str:
    return "\n".join([f"def {signature}:", *statements]).replace("\n", "\n    ")


def _names(shards: Sequence[str]) -> str:
    if list(shards) == [f"batch_{n}.tfrecord" for n in range(len(shards))]:
        return f'[f"batch_{{n}}.tfrecord" for n in range({len(shards)})]'
    return f"[{', '.join(map(_literal, shards))}]"


def _dtype(field: Field) -> str:
    return "tf.string" if field.dtype == TEXT else f"tf.{field.dtype}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)
