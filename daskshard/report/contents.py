"""What a report knows of a dataset: its manifest, and its first rows."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import Schema, row_width
from daskshard.core.statistics.profile import Distribution, profile_fields
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format.manifest import StoredSplit
from daskshard.format.shard import codec_of
from daskshard.job.job import TRAIN
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.reading import Reader
from daskshard.steps import Rename, steps_from_data
from daskshard.steps.base import Step

T = TypeVar("T")

ROWS = 4
RECORD_BYTES = 512 * 2**20
_PROFILED_ROWS = 1000  # where there is no manifest to give distributions


@dataclass(frozen=True, eq=False)
class Contents:
    """A dataset to show.

    Attributes
    ----------
    input_fields, splits
        With each input field under the name that the steps left it with. The split that is trained
        on comes first.
    rows
        That split's first rows, with all ragged lengths. If there are none, `no_rows` says why.
    """

    dataset: Dataset
    steps: tuple[Step, ...]
    input_fields: Schema
    splits: dict[str, StoredSplit]
    rows: dict[str, Array]
    no_rows: str | None

    @property
    def training(self) -> str:
        """The name of the split that is trained on."""
        return next(iter(self.splits))

    @property
    def split_by(self) -> list[Any]:
        """The fields whose values decide the splits, and so are meant to differ among them."""
        where = _split_option(self.dataset, "where", dict) or {}
        tested = [own.get("field") for own in where.values() if isinstance(own, dict)]
        return [_split_option(self.dataset, "by", str), *tested]

    def as_read(self, name: str) -> list[Distribution]:
        """Return a field's distribution before the steps, in each split that has one."""
        return [split.before[name] for split in self.splits.values() if name in split.before]

    def as_written(self, name: str) -> list[Distribution]:
        """Return a field's distribution after the steps, in each split that has one."""
        return [split.after[name] for split in self.splits.values() if name in split.after]


def read_contents(path: PathLike) -> Contents:
    """Read the manifest and one record, or a few rows. Unlike `load`, look for no other shard."""
    dataset = open_dataset(path)
    has_manifest, steps = dataset.description.is_manifest, _known_steps(dataset)
    input_names = _input_names(dataset.input_fields, steps)
    fitted = _split_option(dataset, "fit_on", list) or [TRAIN]
    splits = {
        name: replace(split, before=_renamed(split.before, input_names))
        for name, split in sorted(dataset.splits.items(), key=lambda item: item[0] not in fitted)
    }
    training, no_rows = next(iter(splits)), None
    try:
        rows = _first_rows(dataset, training, ROWS if has_manifest else _PROFILED_ROWS)
    except DaskshardError as error:  # the rest of the page needs no shard
        rows, no_rows = {}, str(error)
    if not has_manifest:
        splits[training] = replace(splits[training], after=_distributions(rows))
    return Contents(
        dataset=dataset,
        steps=steps,
        input_fields=_renamed(dataset.input_fields, input_names),
        splits=splits,
        rows={name: values[:ROWS] for name, values in rows.items()},
        no_rows=no_rows,
    )


def _split_option(dataset: Dataset, name: str, kind: type) -> Any:
    """Return an option of the job's split, if the manifest has one of that kind."""
    split = dataset.manifest.origin.job.get("split")
    return split[name] if isinstance(split, dict) and isinstance(split.get(name), kind) else None


def _known_steps(dataset: Dataset) -> tuple[Step, ...]:
    """Return the dataset's steps. One that is damaged, or too new, doesn't cost the whole page."""
    steps: list[Step] = []
    for data in dataset.steps:
        with contextlib.suppress(DaskshardError):
            steps += steps_from_data([data], str(dataset.description.file))
    return tuple(steps)


def _input_names(input_fields: Schema, steps: tuple[Step, ...]) -> dict[str, str]:
    """Return the name that each input field was read under, by the name that it has in the end."""
    names = {name: name for name in input_fields}
    for step in steps:
        if isinstance(step, Rename) and step.field in names:
            names[step.into] = names.pop(step.field)
    return names


def _renamed(by_input_name: dict[str, T], input_names: dict[str, str]) -> dict[str, T]:
    return {name: by_input_name[old] for name, old in input_names.items() if old in by_input_name}


def _first_rows(dataset: Dataset, name: str, most: int) -> dict[str, Array]:
    """Read up to `most` rows from a split's first record, or from its first records of one row."""
    split, format = dataset.splits[name], dataset.format
    shard, codec = split.shards[0], codec_of(format)
    in_first_record = codec.records(split.batches).start(1)
    count = min(most, in_first_record if codec.record_holds == "batch" else shard.rows)
    require_small(dataset, name, max(count, in_first_record))
    named_lengths = {field: length for field, length in format.lengths.items() if length}
    with_all_lengths = replace(format, lengths=dict(named_lengths))
    dataset = replace(dataset, manifest=replace(dataset.manifest, records=with_all_lengths))
    return Reader(dataset, name).read(np.arange(count))


def require_small(dataset: Dataset, split: str, rows: int) -> None:
    """Raise if so many rows of a split are more than a report reads at once."""
    shard = dataset.splits[split].shards[0]
    # A compressed record is larger in memory than in its file.
    row_bytes = max(row_width(dataset.format.fields), shard.bytes / shard.rows)
    if (size := rows * row_bytes) > RECORD_BYTES:
        raise DaskshardError(
            f"Reading them takes {size_text(size)}, and a report reads at most "
            f"{RECORD_BYTES // 2**20} MiB."
        )


def _distributions(rows: dict[str, Array]) -> dict[str, Distribution]:
    count = max(map(len, rows.values()), default=1)
    profiles = profile_fields(dict(rows), count, seed=0)
    return {name: profile.distribution() for name, profile in profiles.items()}
