"""Finding a dataset in a folder, and noticing when another takes its place."""

from __future__ import annotations

import functools
import hashlib
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.calls import WrongCall, shown
from daskshard.core.cuts import Cuts
from daskshard.core.schema import Field
from daskshard.core.storage.files import File, Folder, read_file
from daskshard.core.storage.inventory import has_files
from daskshard.core.storage.names import BUILD, MANIFEST
from daskshard.core.storage.probing import status, tolerating
from daskshard.core.storage.urls import PathLike, absolute
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format import descriptions
from daskshard.format.consistency import check_splits
from daskshard.format.damage import damaged, missing
from daskshard.format.groups import read_groups
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import SIZE_LIMIT, Manifest, Shard, StoredSplit
from daskshard.loading.cache import Copies
from daskshard.loading.shards import each_request

T = TypeVar("T")


class DescriptionFile:
    """The file that describes a dataset. A build withdraws it before it moves any shard.

    An append only replaces it, by one that lists the same shards and more.

    Attributes
    ----------
    is_manifest
        False for another program's description, which says little of how the rows were made.
    """

    def __init__(self, file: File, content: bytes, manifest: Manifest | None = None) -> None:
        self.file, self.is_manifest, self._manifest = file, manifest is not None, manifest
        self._digest = hashlib.sha256(content).digest()

    def check(self) -> None:
        """Raise unless all that was read so far belongs to the dataset that was opened."""
        now = File.find(self.file.path)
        if now == self.file:
            return
        if not (now and self._still_holds(read_file(now.path, SIZE_LIMIT))):
            raise DaskshardError(
                f"{self.file} has changed or gone since the dataset was opened: it is being "
                "replaced or removed. Load it again once that has finished."
            )
        self.file = now

    def _still_holds(self, content: bytes) -> bool:
        if hashlib.sha256(content).digest() == self._digest:
            return True
        if (old := self._manifest) is None:
            return False
        with tolerating(DaskshardError):
            new = Manifest.from_json(content, str(self.file))
            return len(new.segments) > len(old.all_segments) and {*old.shards} <= {*new.shards}
        return False


@dataclass(frozen=True, eq=False)
class Dataset:
    """An opened dataset: all of it, or the split that has a folder to itself.

    Attributes
    ----------
    folder, manifest
        Those of the whole dataset.
    splits, other_files
        Those of the manifest that were opened. After `chosen`, one split that may join several.
    parts
        After `chosen`, the splits that it joins.
    copies
        After `cached`, the local copies that are read in place of the folder's files.
    account
        For another program's folder, what its description tells of how the rows were made.
    """

    folder: Folder
    description: DescriptionFile
    manifest: Manifest
    splits: dict[str, StoredSplit]
    other_files: tuple[str, ...] = ()
    parts: tuple[StoredSplit, ...] = ()
    copies: Copies | None = None
    account: descriptions.Account | None = None

    @property
    def format(self) -> RecordFormat:
        return self.manifest.records

    @property
    def input_fields(self) -> dict[str, Field]:
        """The input's fields, with those linked as null masks that its steps took for such."""
        fields, masks = self.manifest.input_fields, self.manifest.taken_for_masks
        return fields | {name: replace(fields[name], mask_of=of) for name, of in masks.items()}

    @property
    def steps(self) -> tuple[dict[str, Any], ...]:
        return self.manifest.steps

    @property
    def group_by(self) -> str | None:
        return self.manifest.group_by

    def chosen(self, split: str | Sequence[str] | None) -> tuple[Dataset, str]:
        """Return the dataset with the splits that a user asks for as its one split, and its name.

        Whatever orders or reads rows then needn't know that there were several.
        """
        asked = list(split) if isinstance(split, (list, tuple)) else [split]
        if not asked:
            raise UsageError(f"The list of splits is empty. Choose from {listing(self.splits)}.")
        names = [self._split_named(name) for name in asked]
        for name in names:
            if names.count(name) > 1:
                raise UsageError(f"The list of splits has {name!r} more than once. Name it once.")
        name, parts = " + ".join(names), [self.splits[name] for name in names]
        return replace(self, splits={name: _joined(parts)}, parts=tuple(parts)), name

    def cached(self, cache: Folder) -> Dataset:
        """Return the dataset as one whose files are fetched into a cache, and read from there."""
        return replace(self, copies=Copies(cache, self.folder, self.manifest))

    def _split_named(self, name: Any) -> str:
        """Return the name of the split that a user asks for; with None, of the only one."""
        if isinstance(name, Iterable) and not isinstance(name, (str, bytes)):
            raise WrongCall(f"load: split: expected a name or a list of names, not {shown(name)}.")
        first = next(iter(self.splits))
        if name is None and len(self.splits) > 1:
            raise UsageError(
                f"{self.folder} has the splits {listing(self.splits)}. "
                f"Name one, as in split={first!r}."
            )
        if name is not None and name not in self.splits:
            raise UsageError(
                f"{self.folder} has no split {name!r}. {suggestion(str(name), self.splits)}"
            )
        return first if name is None else name

    def group_runs(self, split: str) -> tuple[Array, Array]:
        """Return the value and the number of rows of each run of `group_by` in a split."""
        values, lengths = zip(*self.beside_shards(split, read_groups), strict=True)
        return np.concatenate(values), np.concatenate(lengths)

    def beside_shards(self, split: str, read: Callable[[Folder, Manifest, Shard], T]) -> list[T]:
        """Return what `read` finds beside each shard of a split."""

        def request(shard: Shard) -> T:
            from_store = functools.partial(read, self.folder, self.manifest, shard)
            if self.copies is None:
                return from_store()
            from_copy = functools.partial(read, self.copies.folder_of(shard), self.manifest, shard)
            return self.copies.mending(from_copy, from_store)

        try:
            return each_request(self.folder, request, self.splits[split].shards)
        except DaskshardError:
            self.description.check()  # a file that is being replaced isn't damaged
            raise

    def check_ready(self, split: str) -> None:
        """Find a missing or cut shard or a useless cache now, and not hours into a training run."""
        shards = self.splits[split].shards
        if self.copies:
            shards = tuple(filter(self.copies.lacks, shards))
            self.copies.prepare(shards)
        files = each_request(self.folder, self.folder.find, [shard.name for shard in shards])
        for shard, file in zip(shards, files, strict=True):
            if file is None or file.size != shard.bytes:
                self.description.check()
                where = self.folder / shard.name
                if file is None:
                    raise missing(where)
                raise damaged(where, f"it has {file.size:,} bytes, not {shard.bytes:,}")


def _joined(splits: list[StoredSplit]) -> StoredSplit:
    """Return splits as one, row after row. Each keeps its planned batches, which may be records."""
    if len(splits) == 1:
        return splits[0]
    return StoredSplit(
        rows=sum(split.rows for split in splits),
        batch_size=max(split.batch_size for split in splits),
        batches=Cuts.of(run for split in splits for run in split.batches.runs),
        shards=tuple(shard for split in splits for shard in split.shards),
    )


def open_dataset(path: PathLike) -> Dataset:
    """Open the dataset in a folder, or raise an error that says why there is none."""
    folder = Folder(absolute(path))
    if dataset := _from_manifest(folder) or _from_parent(folder) or _from_other_program(folder):
        return dataset
    if folder.local and status(folder.url) is None:
        parent, name = posixpath.split(folder.url)
        if Folder(parent).find(MANIFEST):
            raise DaskshardError(
                f"There is no folder {folder}. For a split, give the dataset's folder and then its "
                f"name, as in load({parent!r}, {name!r})."
            )
        raise DaskshardError(f"There is no folder {folder}. Give the one that a build wrote.")
    if has_files(folder / BUILD):
        raise DaskshardError(
            f"{folder} holds an unfinished build. Wait for it, or run its command again."
        )
    raise DaskshardError(f"{folder} is not a dataset: {descriptions.why_no_dataset(folder)}")


def _from_manifest(folder: Folder, subfolder: str | None = None) -> Dataset | None:
    """Open the splits that the folder's manifest lists, or just those in one subfolder."""
    if (file := folder.find(MANIFEST)) is None:
        return None
    content = read_file(file.path, SIZE_LIMIT)
    manifest = Manifest.from_json(content, str(file))

    def wanted(name: str) -> bool:
        return subfolder is None or posixpath.dirname(name) == subfolder

    splits = {
        name: split
        for name, split in manifest.splits.items()
        if all(wanted(shard.name) for shard in split.shards)
    }
    if not splits:
        return None
    check_splits(manifest, splits, file)
    description = DescriptionFile(file, content, manifest)
    other_files = tuple(filter(wanted, manifest.other_files))
    return Dataset(folder, description, manifest, splits, other_files)


def _from_parent(folder: Folder) -> Dataset | None:
    """Open the split that has this folder to itself, in the dataset around it."""
    parent, _, name = folder.url.rpartition("/")
    if parent and not parent.endswith("/"):
        # The folder above may be closed to us, or hold another program's manifest.
        with tolerating(DaskshardError):
            return _from_manifest(Folder(parent), subfolder=name)
    return None


def _from_other_program(folder: Folder) -> Dataset | None:
    if (file := folder.find(descriptions.OTHER_DESCRIPTION)) is None:
        return None
    content = read_file(file.path, SIZE_LIMIT)
    description = DescriptionFile(file, content)
    try:
        found = descriptions.as_manifest(folder, content, functools.partial(each_request, folder))
    except DaskshardError:
        description.check()  # a shard that is being replaced isn't damaged
        raise
    if found is None:
        return None
    description.check()
    manifest, account = found
    return Dataset(folder, description, manifest, manifest.splits, account=account)
