"""The files that a build keeps between its tasks, and for its next attempt."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from typing import Any

from daskshard.core.storage.files import Folder
from daskshard.format.wire import crc32c

_NUMPY = {"dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}
_OURS = {
    ("daskshard.format.manifest", "Shard"),
    ("daskshard.core.statistics.moments", "Moments"),
    ("daskshard.core.statistics.profile", "Profile"),
    ("daskshard.core.statistics.sketch", "Sketch"),
    ("daskshard.steps.vocabulary", "LabelCounts"),
}


class _SummariesOnly(pickle.Unpickler):
    """Others may be able to write to an output folder, so nothing in it can name code to run."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = module.removeprefix("numpy").replace("._core", ".core")
        numpy = name in _NUMPY and arrays in ("", ".core.multiarray", ".core.numeric")
        if not (numpy or (module, name) in _OURS):
            raise pickle.UnpicklingError(f"{module}.{name} is no summary")
        return super().find_class(module, name)


@dataclass(frozen=True)
class Work:
    """The work on one dataset.

    Attributes
    ----------
    folder
        Holds notes and staged rows. Its name is new whenever work starts afresh, so a task that
        outlives its build can't add to another's.
    shards
        Where finished shards wait: a part of `folder`, or already the dataset's own.
    """

    folder: Folder
    shards: Folder

    @property
    def staged(self) -> Folder:
        return self.folder / "staged"

    def remember(self, name: str, note: Any) -> None:
        content = pickle.dumps(note, protocol=5)
        checksum = crc32c(content).to_bytes(4, "little")
        self.folder.write(f"{name}.note", [checksum, content], sync=False)

    def recall(self, name: str) -> Any:
        """A note; None if there is none, or if a crash damaged it."""
        if self.folder.find(f"{name}.note") is None:
            return None
        content = self.folder.read(f"{name}.note")
        if content[:4] != crc32c(content[4:]).to_bytes(4, "little"):
            return None
        try:
            return _SummariesOnly(io.BytesIO(content[4:])).load()
        except (pickle.UnpicklingError, ImportError):  # such as one from another NumPy
            return None

    def forget_rows(self) -> None:
        """Drop the staged rows, and the notes that count on them."""
        for name in self.folder.files():
            if name.startswith(("staged/", "summary")):
                self.folder.remove(name)
