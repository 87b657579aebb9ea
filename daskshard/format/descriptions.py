"""The files that describe a dataset: our manifest, and those of the programs that we stand in for.

Building, loading and reporting ask here, so that they need to know no other program's format.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import MANIFEST
from daskshard.core.storage.probing import tolerating
from daskshard.errors import DaskshardError
from daskshard.format import group_classes
from daskshard.format.damage import damaged
from daskshard.format.generator import folders, writing
from daskshard.format.generator.account import Account as Account
from daskshard.format.generator.account import DescribedSteps
from daskshard.format.job_view import JobView, Tagged
from daskshard.format.manifest import Manifest, StoredSplit

OTHER_DESCRIPTION = folders.METADATA
"""The file that describes a folder which has no manifest."""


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
    if writing.is_asked_for(job):
        writing.check_job(job)


def extra_files(
    job: JobView, steps: Sequence[Tagged], splits: Sequence[WrittenSplit]
) -> dict[str, bytes]:
    """Return the descriptions that a job's layout asks for besides the manifest, by file name."""
    if not writing.is_asked_for(job):
        return {}
    return {
        posixpath.join(split.folder, folders.METADATA): writing.metadata_content(
            job, steps, split.batch_size, split.batches, split.input_offsets
        )
        for split in splits
    }


def check_extra_file(folder: Folder, name: str, splits: Iterable[StoredSplit]) -> None:
    """Raise if one of a dataset's other files is damaged, or describes no split's shards."""
    if group_classes.is_file_name(name):
        group_classes.read_pairs(folder, name)
    parent, base = posixpath.split(name)
    if base != folders.METADATA:
        return
    metadata = folders.read_metadata(folder / parent)
    names = folders.shard_names(metadata) if metadata else []
    listed = [posixpath.join(parent, shard) for shard in names]
    if not any(listed == [shard.name for shard in split.shards] for split in splits):
        raise damaged(folder / name, "it doesn't describe the batches beside it")


def why_no_dataset(folder: Folder) -> str:
    """Return the words for a folder without any description, and what to do."""
    advice = folders.advice_without_metadata(folder) or "Give the folder that a build wrote."
    return f"it has no {MANIFEST}, nor {folders.METADATA_IN_WORDS}. {advice}"


def as_manifest(
    folder: Folder, content: bytes, map: folders.MapRequests
) -> tuple[Manifest, Account] | None:
    """Return the manifest that the content of a folder's `OTHER_DESCRIPTION` amounts to, if any.

    It has no origin, checksums or distributions, and the account tells how far its steps are the
    whole story. `map` makes a request for each shard.
    """
    if (metadata := folders.parse_metadata(content)) is None:
        return None
    return folders.manifest_of(folder, metadata, map), folders.account_of(folder, metadata)


def is_description(name: str) -> bool:
    """Tell whether a reader would take this file of a dataset as proof that it is whole."""
    return name == MANIFEST or name.rpartition("/")[2] == folders.METADATA


def other_writer(folder: Folder) -> str | None:
    """Return the name of the other program whose description the folder holds, if any."""
    return None if folders.read_metadata(folder) is None else folders.WRITER


def listed_files(folder: Folder) -> list[str]:
    """Return the files that the dataset in a folder lists as its own, with its description."""
    if manifest := Manifest.find(folder, to_replace=True):
        return [*manifest.files(), MANIFEST]
    if metadata := folders.read_metadata(folder):
        return [*folders.shard_names(metadata), folders.METADATA]
    return []


def follows_their_options(job: JobView) -> bool:
    """Tell whether a job takes another dataset's fitted values even if those measure otherwise.

    Such a job stands in for a program whose users take a folder's scales without naming again the
    options that it was built with.
    """
    return writing.is_asked_for(job)


class Fitted(NamedTuple):
    """What a job takes from another dataset. Another program's has neither fields nor manifest."""

    steps: Sequence[dict[str, Any]]
    input_fields: Schema
    manifest: Manifest | None = None
    warnings: Sequence[str] = ()


def fitted_values(job: JobView, folder: Folder) -> Fitted:
    """Return what the dataset that a job takes its statistics from says of them."""
    manifest, metadata = Manifest.find(folder), folders.read_metadata(folder)
    if metadata is not None:
        writing.check_columns(job, metadata, str(folder))
        manifest = manifest or _fuller_manifest_above(folder)
    if manifest is not None:
        return Fitted(manifest.steps, manifest.input_fields, manifest)
    if metadata is None:
        advice = folders.advice_without_metadata(folder) or "Name a dataset's folder."
        raise DaskshardError(
            f"{folder} has no {MANIFEST} or {folders.METADATA} to take statistics from. {advice}"
        )
    account = folders.account_of(folder, metadata)
    steps, warnings = account.statistics_for(as_data([*job.derive, *job.steps]))
    return Fitted(steps, {}, None, warnings)


def _fuller_manifest_above(folder: Folder) -> Manifest | None:
    """Return the manifest of the dataset that has this split, if the metadata omits some steps."""
    parent, _, name = folder.url.rstrip("/").rpartition("/")
    if parent and not parent.endswith("/"):
        # The folder above may be closed to us, or hold another program's manifest.
        with tolerating(DaskshardError):
            manifest = Manifest.find(Folder(parent))
            if manifest and posixpath.join(name, folders.METADATA) in manifest.other_files:
                return manifest if DescribedSteps.of(manifest.steps).others else None
    return None
