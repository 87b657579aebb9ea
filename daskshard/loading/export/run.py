"""An export from start to end: check, measure, write and publish."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from daskshard.core.storage.files import Folder
from daskshard.core.storage.urls import PathLike, absolute
from daskshard.display.progress import Progress
from daskshard.loading.blocks import read_blocks
from daskshard.loading.dataset import open_dataset
from daskshard.loading.export import checks
from daskshard.loading.export.arrays import WholeArray, whole_arrays
from daskshard.loading.export.drafts import drafts_in
from daskshard.loading.export.encoders import FORMATS
from daskshard.loading.export.names import file_stems
from daskshard.loading.fields import chosen_features


@dataclass(frozen=True)
class Export:
    """What was written: the array in each of a folder's `files`."""

    folder: Folder
    split: str
    rows: int
    files: dict[str, WholeArray]


def export(
    path: PathLike,
    output: PathLike,
    *,
    split: str | None,
    format: str,
    fields: Sequence[str] | None,
    overwrite: bool,
    progress: Progress,
) -> Export:
    """Write a split's fields to a file each: all of them, or after any failure, none."""
    dataset, folder = open_dataset(path), Folder(absolute(output))
    checks.check_split(dataset, split)
    dataset, split = dataset.chosen(split)
    rows, known = dataset.splits[split].rows, [f.name for f in dataset.format.loaded_features()]
    features = chosen_features(dataset, fields and _as_stored(fields, known))
    # Named among all fields, so that `fields` doesn't change which file is whose.
    stems = file_stems(known)
    names = [f"{stems[feature.name]}.{format}" for feature in features]
    check_places = functools.partial(checks.check_places, dataset, folder, names, overwrite)
    checks.check_types(dataset, features, format)
    checks.check_folder(folder)
    check_places()
    dataset.check_ready(split)

    read = functools.partial(read_blocks, dataset, split, progress=progress)
    arrays = whole_arrays(features, rows, functools.partial(read, stage="measure"))
    checks.check_texts(dataset, features, arrays)
    files = dict(zip(names, arrays, strict=True))
    encoders = {name: FORMATS[format](array) for name, array in files.items()}

    with drafts_in(folder, names) as drafts:
        checks.check_room(folder, encoders.values())
        for name, encoder in encoders.items():
            drafts.add(name, [encoder.header()])
        for block in read(features, stage="write"):
            for name, encoder in encoders.items():
                drafts.add(name, encoder.encode(block[encoder.array.field]))
        drafts.finish()
        check_places()  # again, for files that have come since
        drafts.publish()

    possible = (f"{stem}.{format}" for stem in stems.values())
    checks.warn_of_other_files(folder, (name for name in possible if name not in files))
    checks.warn_of_values(encoders.values())
    return Export(folder, split, rows, files)


def _as_stored(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Give names the spaces around them back, which a list on the command line loses."""
    spellings = {name.strip(): name for name in known} | {name: name for name in known}
    return [spellings.get(name, name) for name in names]
