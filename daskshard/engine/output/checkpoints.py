"""The files that a build keeps between its tasks, and for its next attempt."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from daskshard.core.statistics import Profile, Summary
from daskshard.core.storage.files import File, Folder
from daskshard.format.frames import crc32c
from daskshard.format.manifest import Shard

_ENDING = ".checkpoint"
_STAGED, _SUMMARY, _SHARD, _INVALID = "staged/", "summary-", "shard-", "invalid-"
_KEYS, _CENSUS, _DECISION = "keys-", "census/", "decision"
_GROUP_CLASSES, _DRIFT = "group-classes", "drift-"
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
        return self.folder / _STAGED.rstrip("/")

    @property
    def census(self) -> Folder:
        """Holds what a split by value has read of each piece, until it is decided."""
        return self.folder / _CENSUS.rstrip("/")

    def any_saved(self, worth_asking: bool = False) -> bool:
        """Tell whether any work is done. Mere summaries of single pieces aren't `worth_asking`."""
        files = self.folder.files()
        saved = [name.removesuffix(_ENDING) for name in files if name.endswith(_ENDING)]
        if worth_asking:
            saved = [name for name in saved if name in files or name.startswith((_SUMMARY, _SHARD))]
        return any(not name.startswith(_KEYS) for name in saved)

    def save_keys(self, kind: str, keys: list[str]) -> None:
        """Record what the pieces or the shards of this folder are made from."""
        self._save(_KEYS + kind, keys)

    def load_keys(self, kind: str) -> list[str]:
        return self._load(_KEYS + kind) or []

    def save_census(self, name: str, found: Any) -> None:
        self._save(_CENSUS + name, found)

    def load_census(self, name: str) -> Any:
        return self._load(_CENSUS + name)

    def save_decision(self, decision: Any) -> None:
        self._save(_DECISION, decision)

    def load_decision(self) -> Any:
        return self._load(_DECISION)

    def save_group_classes(self, content: bytes) -> None:
        self._save(_GROUP_CLASSES, content)

    def load_group_classes(self) -> bytes | None:
        content: bytes | None = self._load(_GROUP_CLASSES)
        return content

    def save_staged(self, name: str, summary: Any) -> None:
        """Record the summary of some rows, and that their staged file, if any, is whole."""
        self._save(_STAGED + name, summary)

    def load_staged(self, name: str) -> Any:
        return self._load(_STAGED + name)

    def save_pass(self, number: int, summary: Any) -> None:
        """Record the merged summary of a pass over the rows. The first pass is number 0."""
        self._save(f"{_SUMMARY}{number}", summary)

    def load_pass(self, number: int) -> Any:
        return self._load(f"{_SUMMARY}{number}")

    def save_invalid(self, name: str, counts: Any) -> None:
        """Record a piece's values outside their valid ranges, in the place of any earlier count."""
        self._save(_INVALID + name, counts)

    def load_invalid(self) -> list[Any]:
        return self._load_all(_INVALID)

    def save_drift(self, name: str, sizes: Any) -> None:
        """Record the fields in which a piece has drifted."""
        self._save(_DRIFT + name, sizes)

    def load_drift(self) -> list[Any]:
        return self._load_all(_DRIFT)

    def _load_all(self, start: str) -> list[Any]:
        names = [n for n in self.folder.files() if n.startswith(start) and n.endswith(_ENDING)]
        return list(filter(None, (self._load(name.removesuffix(_ENDING)) for name in names)))

    def forget_rows(self) -> None:
        """Drop the staged rows, and the checkpoints that count on them."""
        for name in self.folder.files():
            if name.startswith((_STAGED, _SUMMARY, _CENSUS)):
                self.folder.remove(name)

    def save_shard(self, number: int, finished: FinishedShard) -> None:
        self._save(f"{_SHARD}{number}", finished)

    def load_shard(self, number: int, file: File | None) -> FinishedShard | None:
        """Return a shard's checkpoint, if its `file` still has the size that it was given."""
        if file is None:
            return None
        finished: FinishedShard | None = self._load(f"{_SHARD}{number}")
        return finished if finished and finished.shard.bytes == file.size else None

    def finished_shards(self, names: list[str]) -> dict[int, FinishedShard]:
        """Return the checkpoints of those shards that are whole, by their number among `names`."""
        saved, files = self.folder.files(), self.shards.files()
        return {
            number: finished
            for number, name in enumerate(names)
            if f"{_SHARD}{number}{_ENDING}" in saved
            and (finished := self.load_shard(number, files.get(name)))
        }

    def summarized(self, bundles: list[int], with_rows: bool) -> list[int]:
        """Return those of the bundles that have a summary here and, if asked, their staged rows."""
        files = self.staged.files().keys()
        return [number for number in bundles if files >= {*_files_of_bundle(number, with_rows)}]

    def hand_over_bundles(self, bundles: list[int], with_rows: bool, target: Checkpoints) -> None:
        for number in bundles:
            for name in _files_of_bundle(number, with_rows):
                self.staged.move(name, target.staged)

    def hand_over_findings(self, names: set[str], target: Checkpoints) -> None:
        """Move what was recorded of some pieces' invalid values and drift."""
        own = {start + name + _ENDING for name in names for start in (_INVALID, _DRIFT)}
        for name in self.folder.files().keys() & own:
            self.folder.move(name, target.folder)

    def hand_over_shard(self, number: int, files: list[str], target: Checkpoints) -> None:
        """Move a shard's files, unless one is lost, and then its checkpoint."""
        if not all(map(self.shards.find, files)):
            return
        if self.shards != target.shards:
            for name in files:
                self.shards.move(name, target.shards)
        self.folder.move(f"{_SHARD}{number}{_ENDING}", target.folder)

    def _save(self, name: str, value: Any) -> None:
        content = pickle.dumps(value, protocol=5)
        self.folder.write(name + _ENDING, [_checksum(content), content], sync=False)

    def _load(self, name: str) -> Any:
        if self.folder.find(name + _ENDING) is None:
            return None
        content = self.folder.read(name + _ENDING)
        if content[:4] != _checksum(content[4:]):
            return None
        try:
            return _DataOnly(io.BytesIO(content[4:])).load()
        except (pickle.UnpicklingError, ImportError):  # such as one from another NumPy
            return None


def _files_of_bundle(number: int, with_rows: bool) -> list[str]:
    """The checkpoint comes last, since it says that the rows are there."""
    return [str(number), f"{number}{_ENDING}"] if with_rows else [f"{number}{_ENDING}"]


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
