"""Reading a generator's folder: its metadata, and the rows that its files really have."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from daskshard.core.cuts import Cuts
from daskshard.core.schema import Field
from daskshard.core.storage.files import Folder, read_file
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format import frames
from daskshard.format.damage import BadRecord, damaged, missing
from daskshard.format.example import leading_shape
from daskshard.format.generator.account import Account
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import (
    FIRST_VERSION,
    SIZE_LIMIT,
    Manifest,
    Origin,
    Shard,
    StoredSplit,
)

WRITER = "OptimizedDataGenerator"
METADATA = "metadata.json"
METADATA_IN_WORDS = f"a generator's {METADATA}"
SHARD_NAMES = "batch_{index}.tfrecord"

Metadata: TypeAlias = dict[str, Any]
MapRequests: TypeAlias = Callable[[Callable[[str], Any], Iterable[str]], Iterable[Any]]

_KEY_TYPES = {"batch_metadata": list, "labels_list": list, "recon_cols": list, "batch_size": int}
_START_BYTES = 4096  # hold a record's header and its first tensor's shape, also as gzip


def read_metadata(folder: Folder) -> Metadata | None:
    """Return the folder's metadata; None if it has none, or that file is some other program's."""
    file = folder.find(METADATA)
    return None if file is None else parse_metadata(read_file(file.path, SIZE_LIMIT))


def parse_metadata(content: bytes) -> Metadata | None:
    """Return the metadata in a file's content; None if that is some other program's."""
    try:
        metadata = json.loads(content)
    except (ValueError, RecursionError):
        return None
    has_its_keys = isinstance(metadata, dict) and all(
        isinstance(metadata.get(key), kind) for key, kind in _KEY_TYPES.items()
    )
    return metadata if has_its_keys else None


def shard_names(metadata: Metadata) -> list[str]:
    """Return the names of the batches' files, in order."""
    return [SHARD_NAMES.format(index=index) for index in range(len(metadata["batch_metadata"]))]


def account_of(folder: Folder, metadata: Metadata) -> Account:
    """Return what a folder's metadata tells of how its records were made."""
    return Account(metadata, str(folder / METADATA))


def advice_without_metadata(folder: Folder) -> str | None:
    """Return what to do with a folder that has the generator's batches but no metadata."""
    if folder.find(METADATA) or not folder.find(SHARD_NAMES.format(index=0)):
        return None
    return (
        "Its files are named as the generator's, whose first versions (v1 and New) kept their "
        "scales in no file. Create the records again from the parquet files, with "
        "daskshard.compat: give the old scaling_list as labels_scale."
    )


def manifest_of(folder: Folder, metadata: Metadata, map: MapRequests) -> Manifest:
    """Describe the folder as a dataset of one split. `map` makes a request for each file."""
    as_read, as_written = _pixel_fields(folder, metadata)
    labels = Field("float32", (len(metadata["labels_list"]),))
    files = _batch_files(folder, shard_names(metadata), map)
    shards = tuple(file.shard for file in files)
    batches = Cuts.of((1, shard.rows) for shard in shards)
    batch_size = max(metadata["batch_size"], batches.largest)
    account = account_of(folder, metadata)
    return Manifest(
        format_version=FIRST_VERSION,
        written_by=WRITER,
        origin=Origin(job={}, inputs={}),
        input_fields={"X": as_read, "y": labels},
        records=RecordFormat(
            {"X": as_written, "y": labels}, compression="gzip" if files[0].gzip else "none"
        ),
        splits={"train": StoredSplit(batches.rows, batch_size, batches, shards)},
        rows_read=batches.rows,
        steps=tuple(account.scalings()),
        warnings=account.doubts,
    )


def _pixel_fields(folder: Folder, metadata: Metadata) -> tuple[Field, Field]:
    """Return the type of X before and after it is transposed."""
    try:
        lengths = tuple(int(length) for length in metadata["input_shape"])
        shape = (None, *lengths)  # with the rows, which must stay first
        turned = tuple(shape[axis] for axis in metadata.get("transpose") or range(len(shape)))
        if turned[0] is None and None not in turned[1:] and min(lengths, default=0) >= 1:
            return Field("float32", lengths), Field("float32", turned[1:])
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        pass
    raise damaged(folder / METADATA, "its input_shape or transpose is not valid")


class _BatchFile(NamedTuple):
    shard: Shard
    gzip: bool


def _batch_files(folder: Folder, names: list[str], map: MapRequests) -> list[_BatchFile]:
    """Return the files that hold rows. An error names all that can't be read."""
    problems = {}

    def examine(name: str) -> _BatchFile | None:
        try:
            return _batch_file(folder, name)
        except DaskshardError as error:
            problems[name] = error
            return None

    files = [file for file in map(examine, names) if file and file.shard.rows]
    if problems:
        first, *others = (name for name in names if name in problems)
        also = f" Also unreadable: {listing(others)}." if others else ""
        raise DaskshardError(f"{problems[first]}{also}")
    if not files:
        raise DaskshardError(f"{folder} holds no rows. Create its records again.")
    return files


def _batch_file(folder: Folder, name: str) -> _BatchFile:
    """Count a file's rows from its first bytes, since the metadata may count rows that it lacks."""
    if (file := folder.find(name)) is None:
        raise missing(folder / name)
    start, room = folder.read(name, 0, _START_BYTES), file.size
    try:
        if gzip := frames.is_gzip(start):
            start = next(frames.inflated_chunks(memoryview(start)))
            room *= frames.DEFLATE_RATIO
        length = frames.claimed_length(start, room)
        shape = leading_shape(start[frames.HEADER_BYTES :][:length])
        if not shape or shape[0] > length:
            raise BadRecord("its record holds no batch")
    except BadRecord as error:
        raise damaged(file, error) from None
    return _BatchFile(Shard(name, rows=shape[0], records=1, bytes=file.size), gzip)
