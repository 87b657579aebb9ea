"""Finding a dataset in a folder, and noticing when another takes its place."""

from __future__ import annotations

import contextlib
import hashlib
import os
import posixpath
from dataclasses import dataclass
from typing import Any

from daskshard.core.cuts import Cuts
from daskshard.core.schema import Field
from daskshard.core.storage.files import File, Folder, read_file
from daskshard.core.storage.names import BUILD, MANIFEST
from daskshard.core.storage.urls import PathLike, absolute
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format import framing
from daskshard.format import generator as generator_format
from daskshard.format.example import leading_shape
from daskshard.format.generator import METADATA
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import SIZE_LIMIT, Manifest, Shard, StoredSplit
from daskshard.format.protobuf import BadRecord
from daskshard.format.wire import HEADER_BYTES
from daskshard.loading.shards import damaged, each_request, missing

_START_BYTES = 4096  # hold a record's header and its first tensor's shape, also as gzip


class DescriptionFile:
    """The file that describes a dataset. A build withdraws it before it moves any shard."""

    def __init__(self, file: File, content: bytes) -> None:
        self.file, self._digest = file, hashlib.sha256(content).digest()

    def check(self) -> None:
        """Raise unless all that was read so far belongs to the dataset that was opened."""
        now = File.find(self.file.path)
        if now == self.file:
            return
        if not now or hashlib.sha256(read_file(now.path, SIZE_LIMIT)).digest() != self._digest:
            raise DaskshardError(
                f"{self.file} has changed or gone since the dataset was opened: it is being "
                "replaced or removed. Load it again once that has finished."
            )
        self.file = now


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a reader needs of a manifest, or of the generator's metadata."""

    folder: Folder
    description: DescriptionFile
    format: RecordFormat
    splits: dict[str, StoredSplit]
    input_fields: dict[str, Field]
    steps: tuple[dict[str, Any], ...]
    group_by: str | None = None
    other_files: tuple[str, ...] = ()

    def split_named(self, name: str | None) -> str:
        if name is None and len(self.splits) > 1:
            raise UsageError(
                f"{self.folder} has the splits {listing(self.splits)}. "
                f"Name one, as in split={next(iter(self.splits))!r}."
            )
        if name is not None and name not in self.splits:
            raise UsageError(
                f"{self.folder} has no split {name!r}. {suggestion(str(name), self.splits)}"
            )
        return next(iter(self.splits)) if name is None else name

    def check_sizes(self, split: str) -> None:
        """Find a missing or cut shard now, and not hours into a training run."""
        shards = self.splits[split].shards
        files = each_request(self.folder, self.folder.find, [shard.name for shard in shards])
        for shard, file in zip(shards, files, strict=True):
            if file is None or file.size != shard.bytes:
                self.description.check()
                where = self.folder / shard.name
                if file is None:
                    raise missing(where)
                raise damaged(where, f"it has {file.size:,} bytes, not {shard.bytes:,}")


def open_dataset(path: PathLike) -> Dataset:
    folder = Folder(absolute(path))
    if dataset := _from_manifest(folder) or _from_parent(folder) or _from_metadata(folder):
        return dataset
    if folder.local and not os.path.exists(folder.url):
        raise DaskshardError(f"There is no folder {folder}. Give the one that a build wrote.")
    if (folder / BUILD).files():
        raise DaskshardError(
            f"{folder} holds an unfinished build. Wait for it, or run its command again."
        )
    raise DaskshardError(
        f"{folder} is no dataset: it has no {MANIFEST}, nor a generator's {METADATA}. "
        "Give the folder that a build wrote."
    )


def _from_manifest(folder: Folder, within: str | None = None) -> Dataset | None:
    if (file := folder.find(MANIFEST)) is None:
        return None
    content = read_file(file.path, SIZE_LIMIT)
    manifest = Manifest.from_json(content, str(file))

    def wanted(name: str) -> bool:
        return within in (None, posixpath.dirname(name))

    splits = {
        name: split
        for name, split in manifest.splits.items()
        if all(wanted(shard.name) for shard in split.shards)
    }
    for name, split in splits.items():
        if not _adds_up(split, manifest):
            raise damaged(file, f"the records of split {name!r} don't add up")
    if not splits:
        return None
    return Dataset(
        folder=folder,
        description=DescriptionFile(file, content),
        format=manifest.records,
        splits=splits,
        input_fields=manifest.input_fields,
        steps=manifest.steps,
        group_by=manifest.group_by,
        other_files=tuple(filter(wanted, manifest.other_files)),
    )


def _adds_up(split: StoredSplit, manifest: Manifest) -> bool:
    row = record = 0
    for shard in split.shards:
        row, record = row + shard.rows, record + shard.records
        runs = [rows for _, rows in shard.groups]
        if (
            row != (record if manifest.records.layout == "rows" else split.batches.start(record))
            or shard.records * framing.FRAME_BYTES > shard.bytes
            or shard.rows > shard.bytes * framing.DEFLATE_RATIO
            or (shard.records > 1 and shard.index_crc32c is None)
            or (manifest.group_by and (sum(runs) != shard.rows or min(runs) < 1))
        ):
            return False
    return manifest.records.layout == "rows" or record == len(split.batches)


def _from_parent(folder: Folder) -> Dataset | None:
    """The split that has this folder to itself, in the dataset around it."""
    parent, _, name = folder.url.rpartition("/")
    if parent and not parent.endswith("/"):
        # The folder above may be closed to us, or hold another program's manifest.
        with contextlib.suppress(DaskshardError):
            return _from_manifest(Folder(parent), within=name)
    return None


def _from_metadata(folder: Folder) -> Dataset | None:
    if (file := folder.find(METADATA)) is None:
        return None
    description = DescriptionFile(file, read_file(file.path, SIZE_LIMIT))
    if (metadata := generator_format.read_metadata(folder)) is None:
        return None
    try:
        lengths = tuple(map(int, metadata["input_shape"]))
        shape = (None, *lengths)
        turned = tuple(shape[axis] for axis in metadata.get("transpose") or range(len(shape)))
        if turned[0] is not None or None in turned[1:] or min(lengths, default=0) < 1:
            raise ValueError(turned)
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        raise damaged(file, "its input_shape or transpose is not valid") from None
    labels = Field("float32", (len(metadata["labels_list"]),))

    shards, packed = _batch_files(folder, generator_format.shard_names(metadata), description)
    batches = Cuts.of((1, shard.rows) for shard in shards)
    batch_size = max(metadata["batch_size"], batches.largest)
    fields = {"X": Field("float32", turned[1:]), "y": labels}
    return Dataset(
        folder=folder,
        description=description,
        format=RecordFormat(fields, compression="gzip" if packed else "none"),
        splits={"train": StoredSplit(batches.rows, batch_size, batches, shards)},
        input_fields={"X": Field("float32", shape[1:]), "y": labels},
        steps=tuple(generator_format.fitted_steps(metadata)),
    )


def _batch_files(
    folder: Folder, names: list[str], description: DescriptionFile
) -> tuple[tuple[Shard, ...], bool]:
    """The generator's files that hold rows, and whether they are gzip."""
    problems = {}

    def count(name: str) -> tuple[Shard, bool] | None:
        try:
            return _count_rows(folder, name)
        except DaskshardError as error:
            problems[name] = error
            return None

    counted = [found for found in each_request(folder, count, names) if found and found[0].rows]
    description.check()
    if problems:
        first, *others = (name for name in names if name in problems)
        more = f" Also unreadable: {listing(others)}." * bool(others)
        raise DaskshardError(f"{problems[first]}{more}")
    if not counted:
        raise DaskshardError(f"{folder} holds no rows. Create its records again.")
    return tuple(shard for shard, _ in counted), counted[0][1]


def _count_rows(folder: Folder, name: str) -> tuple[Shard, bool]:
    """A file of one batch, and whether it is gzip. The metadata may count rows that it lacks."""
    if (file := folder.find(name)) is None:
        raise missing(folder / name)
    start = folder.read(name, 0, _START_BYTES)
    try:
        if packed := framing.is_gzip(start):
            start = next(framing.inflated(memoryview(start)))
        length = framing.claimed_length(start, file.size * (framing.DEFLATE_RATIO if packed else 1))
        shape = leading_shape(start[HEADER_BYTES : HEADER_BYTES + length])
        if not shape or shape[0] > length:
            raise BadRecord("its record holds no batch")
    except BadRecord as error:
        raise damaged(file, error) from None
    return Shard(name, rows=shape[0], records=1, bytes=file.size), packed
