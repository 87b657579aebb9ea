"""The files that a build keeps between its tasks, and for its next attempt."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from daskshard.core.statistics import Profile, Summary
from daskshard.core.storage.files import Folder
from daskshard.core.storage.inventory import Inventory, names_below
from daskshard.core.storage.numbering import make_subfolders, numbered
from daskshard.core.storage.waiting import side_by_side
from daskshard.errors import MissingFileError
from daskshard.format.frames import crc32c
from daskshard.format.manifest import Shard

CHECKPOINT_ENDING = ".checkpoint"
SHARD_PREFIX = "shard-"
_STAGED, _CENSUS, _WRITTEN, _FINDINGS = "staged", "census", "written", "findings"  # subfolders
_SUMMARY, _KEYS, _DECISION, _GROUP_CLASSES = "summary-", "keys-", "decision", "group-classes"
_INVALID, _DRIFT = "invalid-", "drift-"
_NUMPY_MODULES = {"numpy"} | {
    f"numpy.{core}.{module}" for core in ("core", "_core") for module in ("multiarray", "numeric")
}
_NUMPY_NAMES = {"dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}


@dataclass(frozen=True)
class FinishedShard:
    """A written shard, the values that steps `changed`, and profiles before and after the steps."""

    shard: Shard
    changed: dict[str, int]
    before: dict[str, Profile]
    after: dict[str, Profile]


@dataclass(frozen=True)
class Checkpoints:
    """The finished work on one dataset. A checkpoint that is absent or damaged loads as None.

    Attributes
    ----------
    folder
        Holds checkpoints and staged rows. Its name is new whenever work starts afresh, so a task
        that outlives its build can't add to another's.
    shards
        Where finished shards wait: a part of `folder`, or already the dataset's own.
    """

    folder: Folder
    shards: Folder

    @property
    def staged(self) -> Folder:
        """Holds the summary of each bundle, and the rows that are staged between passes."""
        return self.folder / _STAGED

    @property
    def census(self) -> Folder:
        """Holds what a split by value has read of each piece, until it is decided."""
        return self.folder / _CENSUS

    @property
    def written(self) -> Folder:
        """Holds the checkpoint of each shard."""
        return self.folder / _WRITTEN

    def any_saved(self, worth_asking: bool = False) -> bool:
        """Tell whether any work is done. Mere summaries of single pieces aren't `worth_asking`."""
        if self.folder.find(f"{_SUMMARY}0{CHECKPOINT_ENDING}"):  # spares a long listing
            return True
        files = set(names_below(self.folder))
        saved = [n.removesuffix(CHECKPOINT_ENDING) for n in files if n.endswith(CHECKPOINT_ENDING)]
        if worth_asking:
            saved = [n for n in saved if n in files or n.startswith((_SUMMARY, _WRITTEN))]
        return any(not name.startswith(_KEYS) for name in saved)

    def save_keys(self, kind: str, keys: list[str]) -> None:
        """Record what the pieces or the shards of this folder are made from."""
        save(self.folder, _KEYS + kind, keys)

    def load_keys(self, kind: str) -> list[str]:
        return load(self.folder, _KEYS + kind) or []

    def save_decision(self, decision: Any) -> None:
        save(self.folder, _DECISION, decision)

    def load_decision(self) -> Any:
        return load(self.folder, _DECISION)

    def save_group_classes(self, content: bytes) -> None:
        save(self.folder, _GROUP_CLASSES, content)

    def load_group_classes(self) -> bytes | None:
        content: bytes | None = load(self.folder, _GROUP_CLASSES)
        return content

    def save_bundle(self, number: int, summary: Any) -> None:
        """Record the summary of a bundle, and that its staged file, if any, is whole."""
        save(self.staged, numbered(number), summary)

    def load_bundle(self, number: int) -> Any:
        return load(self.staged, numbered(number))

    def save_pass(self, number: int, summary: Any) -> None:
        """Record the merged summary of a pass over the rows. The first pass is number 0."""
        save(self.folder, f"{_SUMMARY}{number}", summary)

    def load_pass(self, number: int) -> Any:
        return load(self.folder, f"{_SUMMARY}{number}")

    def save_invalid(self, name: str, counts: Any) -> None:
        """Record a piece's values outside their valid ranges, in the place of any earlier count."""
        save(self.folder, _finding(_INVALID, name), counts)

    def load_invalid(self) -> list[Any]:
        return self._load_findings(_INVALID)

    def save_drift(self, name: str, sizes: Any) -> None:
        """Record the fields in which a piece has drifted."""
        save(self.folder, _finding(_DRIFT, name), sizes)

    def load_drift(self) -> list[Any]:
        return self._load_findings(_DRIFT)

    def _load_findings(self, kind: str) -> list[Any]:
        folder = self.folder / _FINDINGS
        saved = [name for name in _saved_in(folder) if f"/{kind}" in name]
        return list(filter(None, self._each(functools.partial(load, folder), saved)))

    def forget_rows(self) -> None:
        """Drop the staged rows, and the checkpoints that count on them."""
        starts = _SUMMARY, f"{_STAGED}/", f"{_CENSUS}/"
        self.folder.remove_many(
            name for name in names_below(self.folder) if name.startswith(starts)
        )

    def save_shard(self, number: int, finished: FinishedShard) -> None:
        save(self.folder, _of_shard(number), finished)

    def load_shard(self, number: int, name: str) -> FinishedShard | None:
        """Return a shard's checkpoint, if its file still has the size that it was given."""
        finished: FinishedShard | None = load(self.folder, _of_shard(number))
        if finished is None:
            return None
        file = self.shards.find(name)
        return finished if file and finished.shard.bytes == file.size else None

    def listed_shards(self, names: list[str]) -> list[int]:
        """Return the numbers among `names` of the shards that have a file and a checkpoint."""
        if not (saved := _saved_in(self.written)):
            return []
        numbers = [n for n in range(len(names)) if numbered(n, SHARD_PREFIX) in saved]
        sizes = Inventory(self.shards).sizes([names[number] for number in numbers])
        return [number for number, size in zip(numbers, sizes, strict=True) if size is not None]

    def load_shards(self, numbers: list[int], names: list[str]) -> dict[int, FinishedShard]:
        """Return the checkpoints of those of some shards that are whole, by their numbers."""
        found = self._each(lambda number: self.load_shard(number, names[number]), numbers)
        return {number: one for number, one in zip(numbers, found, strict=True) if one}

    def summarized(self, bundles: list[int], with_rows: bool) -> list[int]:
        """Return those of the bundles that have a summary here and, if asked, their staged rows."""
        files = set(names_below(self.staged))
        return [number for number in bundles if files >= {*_files_of_bundle(number, with_rows)}]

    def hand_over_bundles(self, bundles: list[int], with_rows: bool, target: Checkpoints) -> None:
        def hand_over(number: int) -> None:
            for name in _files_of_bundle(number, with_rows):
                _move(self.staged, name, target.staged)

        self._each(hand_over, bundles)

    def hand_over_findings(self, names: set[str], target: Checkpoints) -> None:
        """Move what was recorded of some pieces' invalid values and drift."""
        own = {_finding(kind, name) for name in names for kind in (_INVALID, _DRIFT)}
        saved = own & {f"{_FINDINGS}/{name}" for name in _saved_in(self.folder / _FINDINGS)}
        self._each(lambda name: _move(self.folder, name + CHECKPOINT_ENDING, target.folder), saved)

    def hand_over_shards(self, shards: dict[int, FinishedShard], target: Checkpoints) -> None:
        """Move each shard's files, unless one is lost, and then its checkpoint."""

        def hand_over(number: int) -> None:
            files = shards[number].shard.files()
            if all(map(self.shards.find, files)):
                for name in files if self.shards != target.shards else ():
                    self.shards.move(name, target.shards)
                _move(self.folder, _of_shard(number) + CHECKPOINT_ENDING, target.folder)

        self._each(hand_over, shards)

    def _each(self, call: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return side_by_side(call, items, remote=not self.folder.local)


def save(folder: Folder, name: str, value: Any) -> None:
    """Write a checkpoint. It isn't synced, since its work can be done again."""
    content = pickle.dumps(value, protocol=5)
    make_subfolders(folder, name)
    folder.write(name + CHECKPOINT_ENDING, [_checksum(content), content], sync=False)


def load(folder: Folder, name: str) -> Any:
    """Return a checkpoint's value, or None if it is absent or damaged."""
    try:
        stored = folder.read(name + CHECKPOINT_ENDING)
    except MissingFileError:
        return None
    content = stored[4:]
    if stored[:4] != _checksum(content):
        return None
    try:
        return _DataOnly(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, ImportError):  # such as one from another NumPy
        return None


def _saved_in(folder: Folder) -> set[str]:
    names = (name for name in names_below(folder) if name.endswith(CHECKPOINT_ENDING))
    return {name.removesuffix(CHECKPOINT_ENDING) for name in names}


def _move(folder: Folder, name: str, target: Folder) -> None:
    make_subfolders(target, name)
    folder.move(name, target)


def _of_shard(number: int) -> str:
    return f"{_WRITTEN}/{numbered(number, SHARD_PREFIX)}"


def _finding(kind: str, digest: str) -> str:
    return f"{_FINDINGS}/{digest[:2]}/{kind}{digest}"


def _files_of_bundle(number: int, with_rows: bool) -> list[str]:
    """The checkpoint comes last, since it says that the rows are there."""
    name = numbered(number)
    return [name, name + CHECKPOINT_ENDING] if with_rows else [name + CHECKPOINT_ENDING]


def _checksum(content: bytes) -> bytes:
    return crc32c(content).to_bytes(4, "little")


class _DataOnly(pickle.Unpickler):
    """Others may be able to write to an output folder, so nothing in it can name code to run."""

    def find_class(self, module: str, name: str) -> Any:
        if module in _NUMPY_MODULES and name in _NUMPY_NAMES:
            return super().find_class(module, name)
        for known in (Shard, FinishedShard, *_subclasses(Summary)):
            if (known.__module__, known.__qualname__) == (module, name):
                return known
        raise pickle.UnpicklingError(f"{module}.{name} is no summary")


def _subclasses(base: Any) -> Iterator[type]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
