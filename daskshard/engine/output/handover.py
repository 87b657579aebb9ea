"""The steps that put a new dataset in the place of the old one. Each can be repeated."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from daskshard.core.storage.files import Folder, read_file
from daskshard.core.storage.inventory import Inventory, parents_of
from daskshard.core.storage.names import MANIFEST, is_inside
from daskshard.core.storage.waiting import side_by_side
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
        f"These files have gone or been cut short since they were written: {listing(paths, 3)}. "
        "Run the same command again.",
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
        shards: Inventory,
        base: Manifest | None = None,
    ) -> Handover:
        """Write the descriptions to `waiting`, and prove that a reader would open the dataset."""
        _check_readable(manifest.to_json(), waiting)
        described = {**other_files, MANIFEST: manifest.to_json().encode()}
        _write_descriptions(described, waiting)
        sizes = _shard_sizes(_without_shards_of(base, manifest), shards)
        sizes |= {name: len(content) for name, content in described.items()}
        _in_each(parents_of(sizes), waiting, Folder.sync)
        return cls([], list(sizes), sizes, digest=_digest(described[MANIFEST]), appends=bool(base))

    def replacing(self, old: list[str], files: Inventory | None) -> Handover:
        """Return the handover from these old files, where the new ones will replace `files`."""
        states = zip(self.new, files.states(self.new), strict=True) if files else ()
        return replace(self, old=old, replaced={name: state for name, state in states if state})

    def carry_out(self, waiting: Folder, folder: Folder) -> None:
        """Withdraw the old descriptions, move the new files in, and the new manifest last.

        Raises `LostFiles`, before it withdraws anything, unless every new file is there. An append
        withdraws nothing, so a reader finds a whole dataset at every moment.
        """
        old, new = (list(filter(is_inside, side)) for side in (self.old, self.new))
        pending = self._pending(new, waiting)
        if MANIFEST not in pending:  # it goes in last, so only the tidying should be left
            self._require_sizes(new, folder, waiting)
            if not self._has_manifest(folder):
                raise _lost([waiting / MANIFEST])
            folder.sync()
            return
        moved = [name for name in new if name not in pending]
        self._require_moved(moved, folder, waiting)
        stale = set(old).difference(new)
        if not self.appends:
            for name in dict.fromkeys([*filter(descriptions.is_description, old), MANIFEST]):
                if name not in moved:
                    folder.remove(name)
        folder.sync()
        folder.remove_many(sorted(stale))
        arriving = [name for name in pending if name != MANIFEST]
        _move_in(arriving, parents_of(new), waiting, folder)
        # Files that were in their place have just been seen, and only a removal could cost one.
        self._require_sizes(new[:-1] if stale else arriving, folder, folder)
        if self.appends:
            self._replace_manifest(waiting, folder)
        else:
            waiting.move(MANIFEST, folder)
            if not self._has_manifest(folder):  # a store's copy may be cut
                folder.remove(MANIFEST)
                raise _lost([folder / MANIFEST])
        folder.sync()
        _in_each(parents_of(stale), folder, Folder.remove_if_empty)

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

    def _pending(self, names: list[str], waiting: Folder) -> dict[str, None]:
        """Return the files that have yet to be moved, which must be whole."""
        sizes = zip(names, Inventory(waiting).sizes(names), strict=True)
        pending, cut = dict[str, None](), []
        for name, size in sizes:
            if size is not None:
                pending[name] = None
                if not _is_whole(size, self.sizes.get(name)):
                    cut.append(waiting / name)
        if cut and MANIFEST in pending:
            raise _lost(cut)
        return pending

    def _require_moved(self, names: list[str], folder: Folder, waiting: Folder) -> None:
        """Raise unless these files are in the folder. An old one of the same name doesn't count."""
        lost = [
            waiting / name
            for name, state in zip(names, Inventory(folder).states(names), strict=True)
            if state is None
            or state == self.replaced.get(name)
            or not _is_whole(state[0], self.sizes.get(name))
        ]
        if lost:
            raise _lost(lost)

    def _has_manifest(self, folder: Folder) -> bool:
        return not self.digest or _digest(folder.read(MANIFEST)) == self.digest

    def _require_sizes(self, names: list[str], folder: Folder, named_in: Folder) -> None:
        sizes = zip(names, Inventory(folder).sizes(names), strict=True)
        if lost := [name for name, size in sizes if not _is_whole(size, self.sizes.get(name))]:
            raise _lost([named_in / name for name in lost])


def _move_in(names: list[str], parents: list[str], waiting: Folder, folder: Folder) -> None:
    """Move files in any order, but another program's descriptions only after all the shards."""
    _in_each(parents, folder, Folder.create)
    last = dict.fromkeys(filter(descriptions.is_description, names))
    for some in ([name for name in names if name not in last], last):
        side_by_side(lambda name: waiting.move(name, folder), some, remote=not folder.local)
    _in_each(parents, folder, Folder.sync)


def _in_each(parents: Iterable[str], folder: Folder, call: Callable[[Folder], None]) -> None:
    side_by_side(call, (folder / parent for parent in parents), remote=not folder.local)


def _write_descriptions(described: dict[str, bytes], waiting: Folder) -> None:
    """Write the files that describe a dataset, and read them back as a reader would."""
    for name, content in described.items():
        waiting.write(name, [content])
        if read_file(waiting.path(name), SIZE_LIMIT) != content:
            raise _lost([waiting / name])


def _check_readable(content: str, waiting: Folder) -> None:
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


def _shard_sizes(manifest: Manifest, files: Inventory) -> dict[str, int]:
    """Return the sizes of the shards and the files beside them, which must all be whole."""
    sizes, lost = _whole_files(replace(manifest, other_files=()), files)
    if damaged := set(lost):
        # Or else the next attempt would keep those shards as they are.
        files.folder.remove_many(
            shard.name for shard in manifest.shards if not damaged.isdisjoint(shard.files())
        )
        raise _lost([files.folder / name for name in sorted(lost)])
    return sizes


def damaged_files(manifest: Manifest, folder: Folder) -> list[str]:
    """Return those of a dataset's files that its folder lacks, or holds cut short."""
    return _whole_files(manifest, Inventory(folder))[1]


def _whole_files(manifest: Manifest, files: Inventory) -> tuple[dict[str, int], list[str]]:
    """Return the size of each of a dataset's files that is whole, and the names of the others."""
    expected = {shard.name: shard.bytes for shard in manifest.shards}
    for shard in manifest.shards:
        if shard.groups_crc32c is not None:
            expected[groups_name(shard.name)] = groups.file_bytes(manifest, shard)
        if shard.columns_crc32c is not None:
            expected[columns_name(shard.name)] = columns.file_bytes(manifest, shard)
        if shard.breaks_crc32c is not None:
            expected[breaks_name(shard.name)] = breaks.file_bytes(shard)
    names, sizes, lost = manifest.files(), {}, []
    for name, size in zip(names, files.sizes(names), strict=True):
        if size is not None and _is_whole(size, expected.get(name)):
            sizes[name] = size
        else:
            lost.append(name)
    return sizes, lost


def _is_whole(size: int | None, expected: int | None) -> bool:
    """Tell whether a file is there with the size expected or, if none is known, isn't empty."""
    return bool(size) if expected is None else size == expected


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
