"""What input files or a dataset hold, as text and as JSON data."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from daskshard.core.meaning.meaning import UNKNOWN
from daskshard.core.schema import Schema
from daskshard.core.storage.failures import is_outage
from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import BUILD, MANIFEST
from daskshard.core.storage.urls import absolute
from daskshard.core.wording import counted, listing, one_line, size_text
from daskshard.errors import DaskshardError
from daskshard.format.descriptions import OTHER_DESCRIPTION
from daskshard.format.manifest import StoredSplit, Totals
from daskshard.format.meanings import meanings_from_data
from daskshard.format.shard import codec_of
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.report.field_table import Inspection, field_lines, fields_data, indented
from daskshard.report.inspect_inputs import inspect_inputs
from daskshard.report.tensorflow_code import tensorflow_code
from daskshard.steps import Vocabulary, steps_from_data
from daskshard.steps.base import Step
from daskshard.steps.chain import meanings_after

_MOST_CLASSES, _MOST_WARNINGS = 24, 5


def inspect_paths(paths: Sequence[str]) -> Inspection:
    """Describe files from their headers. One folder that is a dataset counts as that."""
    if len(paths) > 1:
        return inspect_inputs(paths)
    folder = Folder(absolute(paths[0]))
    if _is_of_a_dataset(folder.url):
        return _of_dataset(open_dataset(posixpath.dirname(folder.url)))
    try:
        return _of_dataset(open_dataset(folder.url))
    except DaskshardError as error:
        if is_outage(error):
            raise
        no_dataset = error
    try:
        return inspect_inputs(paths)
    except DaskshardError:
        if any(map(folder.find, (MANIFEST, OTHER_DESCRIPTION, BUILD))):
            raise no_dataset from None
        raise


def dataset_folder(path: str) -> str:
    """Return the folder of the dataset that a user named, perhaps by one of its files."""
    return (posixpath.dirname(path) or ".") if _is_of_a_dataset(path) else path


def _is_of_a_dataset(path: str) -> bool:
    return posixpath.basename(path) == MANIFEST or path.endswith((".tfrecord", ".tfrecord.gz"))


def _of_dataset(dataset: Dataset) -> Inspection:
    format, folder = dataset.format, str(dataset.folder)
    splits = {name: _split_data(split) for name, split in dataset.splits.items()}
    shards = None
    if not dataset.description.is_manifest:
        shards = [shard.name for shard in dataset.manifest.shards]
    batch_sizes = {name: split.batch_size for name, split in dataset.splits.items()}
    code = tensorflow_code(folder, format, batch_sizes, shards)
    width = max(map(len, splits))
    split_lines = [f"{one_line(name):<{width}}  {_split_text(splits[name])}" for name in splits]
    record = codec_of(format).record_holds
    if format.compression == "gzip":
        record += ", in gzip"
    as_read = meanings_from_data(dataset.manifest.meanings, folder) if shards is None else {}
    steps = steps_from_data(dataset.manifest.steps, folder)
    kept = {n: own for n, own in meanings_after(steps, as_read).items() if n in format.fields}
    changed = {
        name: field
        for name, field in dataset.input_fields.items()
        if name in as_read and as_read[name] != kept.get(name)
    }
    skipped = dataset.manifest.skipped_files if shards is None else {}
    channels = dataset.manifest.channels
    as_written = field_lines(format.fields, meanings=kept, channels=channels)
    before_steps = field_lines(changed, meanings=as_read)
    classes, warnings = _vocabularies(steps, format.fields), dataset.manifest.warnings
    of_fields = {name: own for name, own in classes.items() if name in format.fields}
    sections = {
        "Splits": split_lines,
        "Bad files that it leaves out": list(map(one_line, skipped)),
        "Fields, with the shape of a row": as_written,
        "Classes, with the numbers that a vocabulary gave them": _class_lines(classes),
        "As they were read, before the steps": before_steps,
        "Warnings of the build": _warning_lines(warnings),
    }
    blocks = [
        f"Dataset {one_line(folder)}: a record is a {record}",
        *(indented(title, lines) for title, lines in sections.items() if lines),
        f"# To read it with TensorFlow alone:\n{code}".rstrip(),
    ]
    data = {
        "kind": "dataset",
        "folder": folder,
        "layout": format.layout,
        "compression": format.compression,
        "rows": sum(split["rows"] for split in splits.values()),
        "splits": splits,
        **({"skipped_files": skipped} if skipped else {}),
        "fields": fields_data(format.fields, kept, channels),
        **({"input_fields": fields_data(changed, as_read)} if changed else {}),
        **({"vocabularies": of_fields} if of_fields else {}),
        **({"warnings": list(warnings)} if warnings else {}),
        "tensorflow": code,
    }
    return Inspection("\n\n".join(blocks), data)


def _vocabularies(steps: Sequence[Step], written: Schema) -> dict[str, list[str | None]]:
    """Return each vocabulary's labels in their order, by the fields that still hold its numbers.

    None stands for the extra class, as it does for `restore`.
    """
    found: dict[str, list[str | None]] = {}
    for number, step in enumerate(steps):
        if isinstance(step, Vocabulary):
            labels: list[str | None] = [str(label) for label in step.classes or ()]
            if step.unknown == "extra":
                labels.append(None)
            # The numbers last through the same steps as a file's own class numbers do.
            holders = meanings_after(steps[number + 1 :], {step.field: UNKNOWN})
            names = [name for name in holders if name in written]
            found |= dict.fromkeys(names or [f"{step.field} (before later steps)"], labels)
    return found


def _class_lines(vocabularies: dict[str, list[str | None]]) -> list[str]:
    lines = []
    for name, labels in vocabularies.items():
        pairs = (
            f"{'any other' if text is None else text} became {n}" for n, text in enumerate(labels)
        )
        lines.append(one_line(f"{name}: {listing(pairs, _MOST_CLASSES)}"))
    return lines


def _warning_lines(warnings: Sequence[str]) -> list[str]:
    lines = [one_line(text) for text in warnings[:_MOST_WARNINGS]]
    if len(warnings) > len(lines):
        lines.append(f"... and {len(warnings) - len(lines):,} more, which --json lists.")
    return lines


def _split_data(split: StoredSplit) -> dict[str, int]:
    totals = Totals.of([split])
    return {
        "rows": totals.rows,
        "batch_size": split.batch_size,
        "batches": len(split.batches),
        "shards": totals.shards,
        "bytes": totals.bytes,
    }


def _split_text(split: dict[str, int]) -> str:
    return (
        f"{counted(split['rows'], 'row')}, "
        f"{counted(split['batches'], 'batch')} of {split['batch_size']:,}, "
        f"{counted(split['shards'], 'shard')}, {size_text(split['bytes'])}"
    )
