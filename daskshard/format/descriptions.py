"""The files that describe a dataset: our manifest, and those of the programs that we stand in for.

Building, loading and reporting ask here, so that they need to know no other program's format.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import MANIFEST
from daskshard.errors import DaskshardError
from daskshard.format import generator, group_classes
from daskshard.format.damage import damaged
from daskshard.format.job_view import JobView, Tagged
from daskshard.format.manifest import Manifest, StoredSplit

OTHER_DESCRIPTION = generator.METADATA
"""The file that describes a folder which has no manifest."""

NO_DESCRIPTION = f"it has no {MANIFEST}, nor {generator.METADATA_IN_WORDS}"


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


def check_layout(job: JobView) -> None:
    """Refuse a job whose layout asks for a description that can't be made of it."""
    if generator.is_asked_for(job):
        generator.check_job(job)


def extra_files(
    job: JobView, steps: Sequence[Tagged], splits: Sequence[WrittenSplit]
) -> dict[str, bytes]:
    """Return the descriptions that a job's layout asks for besides the manifest, by file name."""
    if not generator.is_asked_for(job):
        return {}
    return {
        posixpath.join(split.folder, generator.METADATA): generator.metadata_content(
            job, steps, split.batch_size, split.batches, split.input_offsets
        )
        for split in splits
    }


def check_extra_file(folder: Folder, name: str, splits: Iterable[StoredSplit]) -> None:
    """Raise if one of a dataset's other files is damaged, or describes no split's shards."""
    if group_classes.is_file_name(name):
        group_classes.read_pairs(folder, name)
    parent, base = posixpath.split(name)
    if base != generator.METADATA:
        return
    metadata = generator.read_metadata(folder / parent)
    names = generator.shard_names(metadata) if metadata else []
    listed = [posixpath.join(parent, shard) for shard in names]
    if not any(listed == [shard.name for shard in split.shards] for split in splits):
        raise damaged(folder / name, "it doesn't describe the batches beside it")


def as_manifest(folder: Folder, content: bytes, map: generator.MapRequests) -> Manifest | None:
    """Return the manifest that the content of a folder's `OTHER_DESCRIPTION` amounts to, if any.

    It has no origin, checksums or distributions. `map` makes a request for each shard.
    """
    metadata = generator.parse_metadata(content)
    return None if metadata is None else generator.manifest_of(folder, metadata, map)


def is_description(name: str) -> bool:
    """Tell whether a reader would take this file of a dataset as proof that it is whole."""
    return name == MANIFEST or posixpath.basename(name) == generator.METADATA


def other_writer(folder: Folder) -> str | None:
    """Return the name of the other program whose description the folder holds, if any."""
    return None if generator.read_metadata(folder) is None else generator.WRITER


def listed_files(folder: Folder) -> list[str]:
    """Return the files that the dataset in a folder lists as its own, with its description."""
    if manifest := Manifest.find(folder, to_replace=True):
        return [*manifest.files(), MANIFEST]
    if metadata := generator.read_metadata(folder):
        return [*generator.shard_names(metadata), generator.METADATA]
    return []


def follows_their_options(job: JobView) -> bool:
    """Tell whether a job takes another dataset's fitted values even if those measure otherwise.

    Such a job stands in for a program whose users take a folder's scales without naming again the
    options that it was built with.
    """
    return generator.is_asked_for(job)


class Fitted(NamedTuple):
    """What a job takes from another dataset. Another program's has neither fields nor manifest."""

    steps: Sequence[dict[str, Any]]
    input_fields: Schema
    manifest: Manifest | None = None


def fitted_values(job: JobView, folder: Folder) -> Fitted:
    """Return what the dataset that a job takes its statistics from says of them."""
    manifest, metadata = Manifest.find(folder), generator.read_metadata(folder)
    if metadata is not None:
        generator.check_columns(job, metadata, str(folder))
    if manifest is not None:
        return Fitted(manifest.steps, manifest.input_fields, manifest)
    if metadata is None:
        raise DaskshardError(
            f"{folder} has no {MANIFEST} or {generator.METADATA} to take statistics from. "
            "Name a dataset's folder."
        )
    return Fitted(generator.fitted_steps(metadata), {})
