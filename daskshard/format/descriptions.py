"""The files that describe a dataset: our manifest, and those of the programs that we stand in for.

A build asks its questions here, so that it needs to know no other program's format.
"""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import MANIFEST
from daskshard.errors import DaskshardError
from daskshard.format import generator
from daskshard.format.manifest import Manifest


class WrittenSplit(NamedTuple):
    """What another program's description may say of a split.

    Attributes
    ----------
    folder
        The folder of its shards, within the dataset's.
    input_offsets
        Where each input's rows start in it, and where they end. None if the rows are shuffled.
    """

    folder: str
    batch_size: int
    batches: Cuts
    input_offsets: Array | None


def check_layout(job: Any) -> None:
    """Refuse a job whose layout asks for a description that can't be made of it."""
    generator.check(job)


def extra_files(job: Any, steps: Sequence[Any], splits: Sequence[WrittenSplit]) -> dict[str, bytes]:
    """Return the descriptions that a job's layout asks for besides the manifest, by file name."""
    if job.layout.metadata == "none":
        return {}
    return dict(generator.describe(job, steps, split, split.input_offsets) for split in splits)


def is_description(name: str) -> bool:
    """Tell whether a reader would take this file of a dataset as proof that it is whole."""
    return name == MANIFEST or posixpath.basename(name) == generator.METADATA


def other_writer(folder: Folder) -> str | None:
    """Return the name of the other program whose description the folder holds, if any."""
    return None if generator.read_metadata(folder) is None else "OptimizedDataGenerator"


def listed_files(folder: Folder) -> list[str]:
    """Return the files that the dataset in a folder lists as its own, with its description."""
    if manifest := Manifest.find(folder):
        return [*manifest.files(), MANIFEST]
    if metadata := generator.read_metadata(folder):
        return [*generator.shard_names(metadata), generator.METADATA]
    return []


def fitted_values(job: Any, folder: Folder) -> tuple[Sequence[dict[str, Any]], Schema]:
    """Return the fitted steps and the input fields of the dataset that a job takes them from."""
    manifest, metadata = Manifest.find(folder), generator.read_metadata(folder)
    if metadata is not None:
        generator.check_columns(job, metadata, str(folder))
    if manifest is not None:
        return manifest.steps, manifest.input_fields
    if metadata is None:
        raise DaskshardError(
            f"{folder} has no {MANIFEST} or {generator.METADATA} to take statistics from. "
            "Name a dataset's folder."
        )
    return generator.fitted_steps(metadata), {}
