"""What an export refuses, and what it warns of."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import is_file, is_folder, is_link, status
from daskshard.core.storage.urls import is_url
from daskshard.core.wording import counted, listing, size_text
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.format.layout import Feature
from daskshard.loading.dataset import Dataset
from daskshard.loading.export.arrays import WholeArray
from daskshard.loading.export.encoders import FORMATS, Encoder

_LONGEST_FLAG = 2000  # characters that a message may spend on the fields that would work


def check_split(dataset: Dataset, split: str | None) -> None:
    """Refuse to choose among several splits."""
    if split is None and len(dataset.splits) > 1:
        raise UsageError(
            f"{dataset.folder} has the splits {listing(dataset.splits)}. "
            f"Name one, as in --split {shlex.quote(next(iter(dataset.splits)))}."
        )


def check_types(dataset: Dataset, features: Sequence[Feature], format: str) -> None:
    """Refuse fields of a type that the format has no place for."""
    if unfit := {f.name: f.field for f in features if not FORMATS[format].holds(f.field)}:
        found = listing(
            f"{name!r} is {'text' if field.numpy_dtype.hasobject else field.dtype}"
            for name, field in unfit.items()
        )
        raise UsageError(
            f"{dataset.folder}: a .{format} file holds only real numbers, but {found}. "
            f"Use --format npy{_or_leave_out(features, unfit)}"
        )


def check_texts(dataset: Dataset, features: Sequence[Feature], arrays: list[WholeArray]) -> None:
    """Refuse text that would come back shorter."""
    if unfit := [array.field for array in arrays if array.ends_in_null]:
        raise UsageError(
            f"{dataset.folder}: some text in {listing(map(repr, unfit))} ends in a zero byte, "
            f"which NumPy would drop. Read it with daskshard.load{_or_leave_out(features, unfit)}"
        )


def _or_leave_out(features: Sequence[Feature], unfit: Collection[str]) -> str:
    """Return the end of a sentence, with the flag that exports the other fields."""
    others = [f.name for f in features if f.name not in unfit and f.lengths_of not in unfit]
    if not others:
        return "."
    names = shlex.quote(",".join(name.replace(",", "\\,") for name in others))
    if len(names) > _LONGEST_FLAG:
        return ", or name the other fields with --fields."
    return f", or export the rest with --fields {names}"


def check_folder(folder: Folder) -> None:
    """Refuse a place that is no folder on a disk, and can't become one."""
    if not folder.local:
        raise UsageError(f"{folder} is a URL. Export to a local folder, and copy its files there.")
    if status(folder.url, follow=False) and not is_folder(folder.url):
        raise UsageError(f"{folder} exists, and is not a folder. Give -o a folder for the files.")


def check_places(dataset: Dataset, folder: Folder, names: Iterable[str], overwrite: bool) -> None:
    """Refuse to replace a file unasked, and ever to replace one that the dataset was built from.

    The dataset's own files have other endings.
    """
    found = {name: own for name in names if (own := status(folder.path(name), follow=False))}
    if not found:
        return
    needed = set(_inputs(dataset))
    for name, own in found.items():
        path = folder.path(name)
        if (own.st_dev, own.st_ino) in needed:
            raise UsageError(f"{dataset.folder} was built from {path}. Export to another folder.")
        if not (is_file(path) or is_link(path)):
            raise UsageError(f"{path} exists, and is not a plain file. Export to another folder.")
    if not overwrite:
        raise UsageError(
            f"{folder} already holds {listing(found)}. Export to another folder, or add "
            f"--overwrite to replace {'it' if len(found) == 1 else 'them'}."
        )


def _inputs(dataset: Dataset) -> Iterator[tuple[int, int]]:
    """Yield what tells the build's inputs by any path, and the links that they are."""
    origin = dataset.manifest.origin
    for path in [*origin.inputs, *origin.dependencies]:
        for follow in () if is_url(path) else (True, False):
            if found := status(path, follow=follow, skip_closed=True):
                yield found.st_dev, found.st_ino


def check_room(folder: Folder, encoders: Collection[Encoder]) -> None:
    """Refuse files that can't fit: one long row can make a padded array of any size."""
    with explained(folder.url, "read"):
        total, _, free = shutil.disk_usage(folder.url)
    needed = sum(encoder.least_bytes() for encoder in encoders)
    if total and needed > free:  # some mounts report no size at all
        array = max(encoders, key=lambda encoder: encoder.least_bytes()).array
        why = ", padded to its longest row" if array.padded else ""
        raise DaskshardError(
            f"{folder} has {size_text(free)} free, and the export needs at least "
            f"{size_text(needed)}. The largest field is {array.field!r}, {array.dtype} "
            f"{array.shape}{why}. Export to a larger disk, or fewer fields with --fields."
        )


def warn_of_other_files(folder: Folder, names: Iterable[str]) -> None:
    """Warn of files that look as if they belonged to this export."""
    if others := [name for name in names if status(folder.path(name))]:
        warn(
            f"{folder} also holds {listing(others)}, which this export didn't write. The rows "
            "there may be those of another split."
        )


def warn_of_values(encoders: Iterable[Encoder]) -> None:
    """Warn of values that are written rightly, and that no fixed-point type can take."""
    counts = {encoder.array.field: encoder.not_finite for encoder in encoders if encoder.not_finite}
    if counts:
        found = listing(f"{counted(count, 'value')} of {name!r}" for name, count in counts.items())
        warn(
            f"The export wrote nan or inf for {found}. hls4ml's test bench silently turns those "
            "into ordinary numbers. Fill, clip or drop them in the build."
        )
