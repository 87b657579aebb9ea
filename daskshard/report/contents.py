"""What a report knows of a dataset: its manifest, its first rows, and a scan of its shards."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.meaning.meaning import UNKNOWN, Meaning
from daskshard.core.schema import Schema
from daskshard.core.statistics.profile import Distribution, profile_fields
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import listing
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError
from daskshard.format.manifest import StoredSplit
from daskshard.format.meanings import meanings_from_data
from daskshard.format.shard import codec_of
from daskshard.job.job import TRAIN
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.reading import Reader
from daskshard.report.channels import FieldChannels
from daskshard.report.following import histories_of
from daskshard.report.history import History
from daskshard.report.roles import Roles, job_option
from daskshard.report.scan import Scanned, require_small, scan
from daskshard.steps import Rename, steps_from_data
from daskshard.steps.base import Step
from daskshard.steps.restoring import restore

T = TypeVar("T")

ROWS = 4


@dataclass(frozen=True, eq=False)
class Contents:
    """A dataset to show.

    Attributes
    ----------
    input_fields, splits
        With each input field under the name that the steps left it with. The splits that are
        trained on come first.
    fitted
        The names of those splits. The others are held out.
    rows
        The first split's first rows, with ragged lengths. If there are none, `no_rows` says why.
    scanned
        What was read of each split. If that is nothing, `no_scan` says why.
    """

    dataset: Dataset
    steps: tuple[Step, ...]
    input_fields: Schema
    splits: dict[str, StoredSplit]
    fitted: tuple[str, ...]
    histories: dict[str, History]
    roles: Roles
    rows: dict[str, Array]
    no_rows: str | None
    scanned: dict[str, Scanned]
    no_scan: str | None

    @property
    def training(self) -> str:
        """The name of the first split that is trained on."""
        return self.fitted[0]

    @property
    def all_training(self) -> str:
        """The names of the splits that are trained on."""
        return listing(self.fitted)

    @functools.cached_property
    def scanned_training(self) -> Scanned:
        """What was read of the splits that are trained on, together."""
        return Scanned.joined([self.scanned[name] for name in self.fitted])

    @property
    def scanned_held_out(self) -> dict[str, Scanned]:
        return {name: own for name, own in self.scanned.items() if name not in self.fitted}

    @property
    def comparisons(self) -> dict[str, tuple[str, ...]]:
        """Each split but the first, with the training splits that it should share nothing with.

        Folds that statistics came from are held out in their turn, so they are compared too.
        """
        return {name: self.fitted[:place] for place, name in enumerate(self.scanned) if place}

    @functools.cached_property
    def channels(self) -> dict[str, FieldChannels]:
        """The channels of each field of real numbers, but for null masks. It needs the scan."""
        fields = self.dataset.format.fields
        return {
            name: FieldChannels(
                name, fields, self.histories[name], self.scanned_training.sample, self.restore
            )
            for name, field in fields.items()
            if self.scanned and field.numpy_dtype.kind in "biuf" and not field.mask_of
        }

    def meaning_of(self, name: str) -> Meaning:
        """Return what the input says of the field that a written one came from."""
        meanings = meanings_from_data(self.dataset.manifest.meanings, self.dataset.folder)
        return meanings.get(self.histories[name].source or "", UNKNOWN)

    def restore(self, name: str, values: Array) -> Array:
        """Return values of a written field in the input's units."""
        if len(self.steps) < len(self.dataset.steps):
            raise DaskshardError("The manifest lists a step that is damaged, or too new.")
        written = self.dataset.format.fields[name]
        return restore(self.steps, self.dataset.input_fields, name, values, written)

    def as_read(self, name: str) -> list[Distribution]:
        """Return a field's distribution before the steps, in each split that has one."""
        return [split.before[name] for split in self.splits.values() if name in split.before]

    def as_written(self, name: str) -> list[Distribution]:
        """Return a field's distribution after the steps, in each split that has one."""
        return [split.after[name] for split in self.splits.values() if name in split.after]


def read_contents(path: PathLike, progress: Progress | None = None) -> Contents:
    """Read the manifest and the shards. Shards that can't be read cost only what rests on them."""
    dataset = open_dataset(path)
    manifest, steps = dataset.manifest, _known_steps(dataset)
    input_names = _input_names(dataset.input_fields, steps)
    asked = job_option(manifest, list, "split", "fit_on") or [TRAIN]
    fitted = [name for name in dataset.splits if name in asked] or list(dataset.splits)[:1]
    splits = {
        name: replace(split, before=_renamed(split.before, input_names))
        for name, split in sorted(dataset.splits.items(), key=lambda item: item[0] not in fitted)
    }
    histories = histories_of(dataset, steps)
    roles = Roles.of(manifest, steps, histories)

    rows, no_rows, scanned, no_scan = {}, None, {}, None
    try:
        rows = _first_rows(dataset, fitted[0])
    except DaskshardError as error:
        no_rows = str(error)
    try:
        compared = roles.contents if len(splits) > 1 else ()
        scanned = scan(dataset, roles.whole_columns, compared, progress or Progress())
    except DaskshardError as error:
        no_scan = str(error)
    if not dataset.description.is_manifest:
        splits |= {
            name: replace(splits[name], after=_spreads(own)) for name, own in scanned.items()
        }
    return Contents(
        dataset=dataset,
        steps=steps,
        input_fields=_renamed(dataset.input_fields, input_names),
        splits=splits,
        fitted=tuple(fitted),
        histories=histories,
        roles=roles,
        rows=rows,
        no_rows=no_rows,
        scanned={name: scanned[name] for name in splits if name in scanned},
        no_scan=no_scan,
    )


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


def _first_rows(dataset: Dataset, name: str) -> dict[str, Array]:
    """Read a few rows from a split's first record, or from its first records of one row."""
    split, format = dataset.splits[name], dataset.format
    shard, codec = split.shards[0], codec_of(format)
    in_first_record = codec.records(split.batches).start(1)
    count = min(ROWS, in_first_record if codec.record_holds == "batch" else shard.rows)
    require_small(dataset, name, max(count, in_first_record))
    named_lengths = {field: length for field, length in format.lengths.items() if length}
    with_all_lengths = replace(format, lengths=dict(named_lengths))
    dataset = replace(dataset, manifest=replace(dataset.manifest, records=with_all_lengths))
    return Reader(dataset, name).read(np.arange(count))


def _spreads(scanned: Scanned) -> dict[str, Distribution]:
    """Return the distributions of a sample, for a folder that has no manifest to give them."""
    profiles = profile_fields(dict(scanned.sample), scanned.sampled_rows, seed=0)
    return {name: profile.distribution() for name, profile in profiles.items()}
