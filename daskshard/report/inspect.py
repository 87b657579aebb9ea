"""What input files or a dataset hold, as text and as JSON data."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import BUILD, MANIFEST
from daskshard.core.storage.urls import absolute
from daskshard.core.wording import counted, one_line, size_text
from daskshard.errors import DaskshardError
from daskshard.format.generator import METADATA
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.report.field_table import Inspection, field_lines, fields_data, indented
from daskshard.report.inspect_inputs import inspect_inputs
from daskshard.report.tensorflow_code import tensorflow_code


def inspect_paths(paths: Sequence[str]) -> Inspection:
    """Read headers only. One folder that is a dataset counts as that, and not as input."""
    if len(paths) > 1:
        return inspect_inputs(paths)
    folder = Folder(absolute(paths[0]))
    if posixpath.basename(folder.url) == MANIFEST or folder.url.endswith(".tfrecord"):
        return _of_dataset(open_dataset(posixpath.dirname(folder.url)))
    try:
        return _of_dataset(open_dataset(folder.url))
    except DaskshardError as error:
        no_dataset = error
    try:
        return inspect_inputs(paths)
    except DaskshardError:
        if any(map(folder.find, (MANIFEST, METADATA, BUILD))):
            raise no_dataset from None
        raise


def _of_dataset(dataset: Dataset) -> Inspection:
    format, folder = dataset.format, str(dataset.folder)
    splits = {
        name: {
            "rows": split.rows,
            "batch_size": split.batch_size,
            "batches": len(split.batches),
            "shards": len(split.shards),
            "bytes": sum(shard.bytes for shard in split.shards),
        }
        for name, split in dataset.splits.items()
    }
    shards = None
    if posixpath.basename(dataset.description.file.path) != MANIFEST:
        shards = [shard.name for split in dataset.splits.values() for shard in split.shards]
    code = tensorflow_code(folder, format, {n: s["batch_size"] for n, s in splits.items()}, shards)
    width = max(map(len, splits))
    split_lines = [
        f"{one_line(name):<{width}}  {counted(split['rows'], 'row')}, "
        f"{counted(split['batches'], 'batch')} of {split['batch_size']:,}, "
        f"{counted(split['shards'], 'shard')}, {size_text(split['bytes'])}"
        for name, split in splits.items()
    ]
    record = "row" if format.layout == "rows" else "batch"
    record += ", in gzip" * (format.compression == "gzip")
    blocks = [
        f"Dataset {one_line(folder)}: a record is a {record}",
        indented("Splits", split_lines),
        indented("Fields, with the shape of a row", field_lines(format.fields)),
        f"# To read it with TensorFlow alone:\n{code}".rstrip(),
    ]
    data = {
        "kind": "dataset",
        "folder": folder,
        "layout": format.layout,
        "compression": format.compression,
        "rows": sum(split["rows"] for split in splits.values()),
        "splits": splits,
        "fields": fields_data(format.fields),
        "tensorflow": code,
    }
    return Inspection("\n\n".join(blocks), data)
