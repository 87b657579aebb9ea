"""The steps that put a new dataset in the place of the old one. Each can be repeated."""

from __future__ import annotations

import hashlib
import posixpath
from dataclasses import dataclass, field, replace

from daskshard.core.storage.files import File, Folder, read_file
from daskshard.core.storage.names import MANIFEST, is_inside
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format import breaks, columns, descriptions, groups
from daskshard.format.consistency import check_splits
from daskshard.format.layout import breaks_name, columns_name, groups_name
from daskshard.format.manifest import SIZE_LIMIT, Manifest


class LostFiles(DaskshardError):
    """Files of the new dataset aren't as they were written, so that they must be made again."""


def _lost(paths: list[Folder]) -> LostFiles:
    return LostFiles(
        f"Gone or cut short since it was written: {listing(paths, 3)}. Run the same command again.",
        file=paths[0],
    )


@dataclass(frozen=True)
class Handover:
    """All that another process needs to finish a commit. Release 0.1.0 kept only `old` and `new`.

    Attributes
    ----------
    old, new
        The files of each dataset. The new manifest is the last.
    sizes
        The size of each new file.
    replaced
        The size and version of each old file that has a new one's name.
    digest
        That of the new manifest.
    appends
        Whether the old dataset stays, as a part of the new. `new` then lacks its shards, and `old`
        has only what an earlier attempt left.
    """

    old: list[str]
    new: list[str]
    sizes: dict[str, int] = field(default_factory=dict)
    replaced: dict[str, tuple[int, str]] = field(default_factory=dict)
    digest: str = ""
    appends: bool = False

    @classmethod
    def prepare(
        cls,
        manifest: Manifest,
        other_files: dict[str, bytes],
        waiting: Folder,
        shards: Folder,
        base: Manifest | None = None,
    ) -> Handover:
        """Write the descriptions to `waiting`, and prove that a reader would open the dataset."""
        described = {**other_files, MANIFEST: manifest.to_json().encode()}
        _write_descriptions(described, waiting)
        sizes = _shard_sizes(_without_shards_of(base, manifest), shards)
        sizes |= {name: len(content) for name, content in described.items()}
        for parent in sorted({posixpath.dirname(name) for name in sizes}):
            (waiting / parent).sync()
        return cls([], list(sizes), sizes, digest=_digest(described[MANIFEST]), appends=bool(base))

    def replacing(self, old: list[str], files: dict[str, File]) -> Handover:
        """Return the handover from these old files, where the new ones will replace `files`."""
        same = files.keys() & self.sizes.keys()
        replaced = {name: (files[name].size, files[name].version) for name in sorted(same)}
        return replace(self, old=old, replaced=replaced)

    def carry_out(self, waiting: Folder, folder: Folder) -> None:
        """Withdraw the old descriptions, move the new files in, and the new manifest last.

        Raises `LostFiles`, before it withdraws anything, unless every new file is there. An append
        withdraws nothing, so a reader finds a whole dataset at every moment.
        """
        old, new = (list(filter(is_inside, side)) for side in (self.old, self.new))
        pending = waiting.files()
        if MANIFEST not in pending:  # it goes in last, so only the tidying should be left
            self._require_sizes(new, folder.output_files(), waiting)
            if not self._has_manifest(folder):
                raise _lost([waiting / MANIFEST])
            folder.sync()
            return
        moved = set(new) - pending.keys()
        self._require_sizes(new, (self._moved_into(folder) if moved else {}) | pending, waiting)
        stale = set(old).difference(new)
        for name in dict.fromkeys([*filter(descriptions.is_description, old), MANIFEST]):
            if name not in moved and not self.appends:
                folder.remove(name)
        folder.sync()
        for name in sorted(stale):
            folder.remove(name)
        parents = sorted({posixpath.dirname(name) for name in new})
        for parent in parents:
            (folder / parent).create()
        for name in new[:-1]:
            if name in pending:
                waiting.move(name, folder)
        for parent in parents:
            (folder / parent).sync()
        self._require_sizes(new[:-1], folder.output_files(), folder)
        if self.appends:
            self._replace_manifest(waiting, folder)
        else:
            waiting.move(MANIFEST, folder)
            if not self._has_manifest(folder):  # a store's copy may be cut
                folder.remove(MANIFEST)
                raise _lost([folder / MANIFEST])
        folder.sync()
        for parent in {posixpath.dirname(name) for name in stale}:
            (folder / parent).remove_if_empty()

    def _replace_manifest(self, waiting: Folder, folder: Folder) -> None:
        """Keep the new manifest until it has arrived: without the old, it can't be made again."""
        if not self._has_manifest(waiting):
            raise _lost([waiting / MANIFEST])
        spare = waiting / "spare"
        spare.create()
        spare.write(MANIFEST, [waiting.read(MANIFEST)])
        spare.move(MANIFEST, folder)
        if not self._has_manifest(folder):
            raise DaskshardError(
                f"{folder / MANIFEST} didn't arrive whole. Run the same command again.",
                file=folder / MANIFEST,
            )
        folder.sync()
        waiting.remove(MANIFEST)

    def _moved_into(self, folder: Folder) -> dict[str, File]:
        """Return the folder's files but for old ones that a new one has yet to replace."""
        return {
            name: file
            for name, file in folder.output_files().items()
            if self.replaced.get(name) != (file.size, file.version)
        }

    def _has_manifest(self, folder: Folder) -> bool:
        return not self.digest or _digest(folder.read(MANIFEST)) == self.digest

    def _require_sizes(self, names: list[str], files: dict[str, File], folder: Folder) -> None:
        if lost := _not_whole(names, self.sizes, files):
            raise _lost([folder / name for name in lost])


def _write_descriptions(described: dict[str, bytes], waiting: Folder) -> None:
    """Write the files that describe a dataset, and read them back as a reader would."""
    for name, content in described.items():
        waiting.write(name, [content])
        if read_file(waiting.path(name), SIZE_LIMIT) != content:
            raise _lost([waiting / name])
    _check_readable(described[MANIFEST], waiting)


def _check_readable(content: bytes, waiting: Folder) -> None:
    where = waiting / MANIFEST
    try:
        manifest = Manifest.from_json(content, str(where))
        check_splits(manifest, manifest.splits, where)
    except DaskshardError as error:
        raise DaskshardError(
            f"Nothing was committed, since the new dataset wouldn't open. {error}", file=where
        ) from None


def _without_shards_of(base: Manifest | None, manifest: Manifest) -> Manifest:
    if base is None:
        return manifest
    splits = {
        name: replace(split, shards=split.shards[len(base.splits[name].shards) :])
        for name, split in manifest.splits.items()
    }
    return replace(manifest, splits=splits)


def _shard_sizes(manifest: Manifest, folder: Folder) -> dict[str, int]:
    """Return the sizes of the shards and the files beside them, which must all be whole."""
    files = folder.output_files()
    if lost := set(damaged_files(replace(manifest, other_files=()), files)):
        for shard in manifest.shards:
            if not lost.isdisjoint(shard.files()):
                folder.remove(shard.name)  # or the next attempt would keep it as it is
        raise _lost([folder / name for name in sorted(lost)])
    return {name: files[name].size for shard in manifest.shards for name in shard.files()}


def damaged_files(manifest: Manifest, files: dict[str, File]) -> list[str]:
    """Return those of a dataset's files that a listing of its folder lacks, or shows cut short."""
    sizes = {shard.name: shard.bytes for shard in manifest.shards}
    for shard in manifest.shards:
        if shard.groups_crc32c is not None:
            sizes[groups_name(shard.name)] = groups.file_bytes(manifest, shard)
        if shard.columns_crc32c is not None:
            sizes[columns_name(shard.name)] = columns.file_bytes(manifest, shard)
        if shard.breaks_crc32c is not None:
            sizes[breaks_name(shard.name)] = breaks.file_bytes(shard)
    return _not_whole(manifest.files(), sizes, files)


def _not_whole(names: list[str], sizes: dict[str, int], files: dict[str, File]) -> list[str]:
    """Return the names whose file is missing, of another size or, if none is known, empty."""
    return [
        name
        for name in names
        if name not in files or files[name].size != sizes.get(name, files[name].size or 1)
    ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
