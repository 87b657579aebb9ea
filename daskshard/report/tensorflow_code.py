"""Plain TensorFlow code that reads a dataset, for those who train without daskshard."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from daskshard.core.schema import TEXT
from daskshard.format.layout import RecordFormat
from daskshard.report.field_table import Run, with_runs

_LIST_DTYPES = {"float": "tf.float32", "int64": "tf.int64", "bytes": "tf.string"}

_TENSOR_SPEC = "dict.fromkeys(TENSORS, tf.io.FixedLenFeature([], tf.string))"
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


class _Tables(NamedTuple):
    """The script's constants: for each feature that one lists, its entry as code."""

    lists: dict[str, str]
    tensors: dict[str, str]
    ragged: dict[str, str]


def tensorflow_code(
    folder: str,
    format: RecordFormat,
    batch_sizes: Mapping[str, int],
    shards: Sequence[str] | None = None,
) -> str:
    """Return a script whose `load(split)` gives batches. Without `shards`, it asks the manifest."""
    tables = _tables(format)
    split = "train" if "train" in batch_sizes else next(iter(batch_sizes))
    head = ["import tensorflow as tf\n", f"FOLDER = {_literal(folder)}"]
    head += [_table(name.upper(), entries) for name, entries in tables._asdict().items() if entries]
    reading = _reading(format, batch_sizes[split])
    if shards is None:
        head.insert(0, "import json\n")
        load = _function("load(split)", [_FROM_MANIFEST, *reading])
        call = f"dataset = load({_literal(split)})"
    else:
        load = _function("load()", [f"names = {_names(shards)}", *reading])
        call = "dataset = load()"
    if others := [_literal(name) for name in batch_sizes if name != split]:
        call += f"  # or {', '.join(others)}"
    parse = _function("parse(record)", _parsing(tables))
    return "\n\n\n".join(["\n".join(head), parse, load, call]) + "\n"


def _tables(format: RecordFormat) -> _Tables:
    tables = _Tables({}, {}, {})
    for name, field, encoding, lengths_of in format.features():
        dtype = "tf.string" if field.dtype == TEXT else f"tf.{field.dtype}"
        if format.layout == "batches":
            tables.tensors[name] = f"({dtype}, {[None, *field.item_shape]})"
            if lengths_of is not None:
                tables.ragged[lengths_of] = _literal(name)
        elif encoding == "tensor":
            tables.tensors[name] = f"({dtype}, {list(field.shape)})"
        else:
            options = f"{list(field.item_shape)}, {_LIST_DTYPES[encoding]}"
            if field.ragged:
                tables.lists[name] = f"(tf.io.FixedLenSequenceFeature({options}, True), {dtype})"
            else:
                tables.lists[name] = f"(tf.io.FixedLenFeature({options}), {dtype})"
    return tables


def _parsing(tables: _Tables) -> list[str]:
    """Return the statements that turn a `record` into its fields."""
    statements = [f"spec = {_TENSOR_SPEC if tables.tensors else _LIST_SPEC}"]
    if tables.tensors and tables.lists:
        statements.append(f"spec.update({_LIST_SPEC})")
    statements.append("example = tf.io.parse_single_example(record, spec)")
    statements.append(f"fields = {_FROM_LISTS if tables.lists else '{}'}")
    if tables.tensors:
        statements.append(_FROM_TENSORS)
    if tables.ragged:
        statements.append(_PADDING)
    return [*statements, "return fields"]


def _reading(format: RecordFormat, batch_size: int) -> list[str]:
    """Return the statements that turn shards' `names` into a dataset of batches."""
    arguments = 'paths, "GZIP"' if format.compression == "gzip" else "paths"
    dataset = f"tf.data.TFRecordDataset({arguments}).map(parse)"
    if format.layout == "rows":
        ragged = any(field.ragged for field in format.fields.values())
        dataset += f".padded_batch({batch_size})" if ragged else f".batch({batch_size})"
    return ['paths = [f"{FOLDER}/{name}" for name in names]', f"return {dataset}"]


def _table(name: str, entries: Mapping[str, str]) -> str:
    lines = []
    for key, code in with_runs(entries):
        if isinstance(key, Run):
            lines.append(f"    **{{{_numbered_name(key)}: {code} for n in {key.numbers}}},\n")
        else:
            lines.append(f"    {_literal(key)}: {code},\n")
    return f"{name} = {{\n{''.join(lines)}}}"


def _numbered_name(run: Run) -> str:
    """Return the code for the name of a run's field number `n`."""
    digits = f"str(n).zfill({run.digits})" if run.digits > 1 else "str(n)"
    return f"{_literal(run.prefix)} + {digits}" if run.prefix else digits


def _function(signature: str, statements: Sequence[str]) -> str:
    return "\n".join([f"def {signature}:", *statements]).replace("\n", "\n    ")


def _names(shards: Sequence[str]) -> str:
    """Return the code for a list of names, which is short if they count up from 0."""
    before, _, after = shards[0].rpartition("0")
    counting_up = list(shards) == [f"{before}{n}{after}" for n in range(len(shards))]
    if counting_up and not set("{}") & set(shards[0]):
        return f"[f{_literal(before + '{n}' + after)} for n in range({len(shards)})]"
    return f"[{', '.join(map(_literal, shards))}]"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)
