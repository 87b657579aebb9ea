"""The dataset that an append adds a segment to, and what that segment must keep to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format.manifest import FittedUnder, Manifest
from daskshard.format.segments import Segment
from daskshard.planning.origin import input_names
from daskshard.planning.other_dataset import OtherDataset
from daskshard.sources.base import Input, Source
from daskshard.steps import Function, Lookup, Vocabulary, steps_from_data
from daskshard.steps.base import Step

# How the causes start under which the first release's sources left rows out, before any numbering
_BY_SOURCES = ("listed to be skipped", "incomplete window")
REBUILD = "Leave the new files out, or rebuild the dataset with --overwrite."


@dataclass(frozen=True)
class Base:
    """A finished dataset. Its types, meanings and fitted values hold for every segment."""

    manifest: Manifest
    folder: Folder

    @property
    def where(self) -> str:
        return str(self.folder)

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """The manifest's, with the true number of rows also for the first release's."""
        manifest = self.manifest
        if manifest.segments:
            return manifest.segments
        (whole,) = manifest.all_segments
        unnumbered = (n for cause, n in manifest.dropped.items() if cause.startswith(_BY_SOURCES))
        return (replace(whole, rows=whole.rows - sum(unnumbered)),)

    @cached_property
    def as_other(self) -> OtherDataset:
        """The dataset as a model for the input. Not any that it took statistics from itself."""
        origin = self.manifest.origin
        job = {option: own for option, own in origin.job.items() if option != "statistics_from"}
        origin = replace(origin, job=job)
        manifest = replace(self.manifest, origin=origin, fitted_under=FittedUnder())
        steps = steps_from_data(manifest.steps, self.where)
        return OtherDataset(self.where, steps, manifest.input_fields, manifest)

    def files_of(self, segments: Sequence[Segment]) -> list[str]:
        """Return the names that some segments' files have among the origin's inputs."""
        names = list(self.manifest.origin.inputs)
        return [names[number] for segment in segments for number in segment.inputs]

    def inputs_among(
        self, source: Source, inputs: Sequence[Input], wanted: set[str]
    ) -> list[Input]:
        """Return the inputs that are made of the `wanted` files, named as in an origin."""
        known, names, rowless = list(self.manifest.origin.inputs), input_names(inputs), set[str]()
        for segment in self.manifest.segments:
            with_rows = {one.input for one in (*segment.stretches, *segment.beside)}
            if segment.stretches:
                rowless.update(known[number] for number in set(segment.inputs) - with_rows)
        return source.among(
            inputs,
            {location for location, name in names.items() if name in wanted},
            {location for location, name in names.items() if name in rowless},
        )

    def fitted(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        """Return the dataset's steps, but the job's own where those carry code or a table."""
        pairs = (
            (own, replace(stored, unknown=own.unknown))
            if isinstance(own, Vocabulary) and isinstance(stored, Vocabulary)
            else (own, stored)
            for own, stored in zip(steps, self.as_other.steps, strict=True)
        )
        return tuple(
            own if isinstance(own, (Function, Lookup)) else stored for own, stored in pairs
        )

    def require_inputs(self, fields: Schema) -> None:
        """Refuse flat input fields that aren't the dataset's."""
        theirs = self.manifest.input_fields
        if lacking := [name for name in theirs if name not in fields]:
            raise DaskshardError(
                f"The new files lack the field {listing(map(repr, lacking), 4)}, which "
                f"{self.where} was built from. Give them the same fields as the old files, or "
                "leave them out."
            )
        if further := [name for name in fields if name not in theirs and not fields[name].mask_of]:
            raise DaskshardError(
                f"The new files have the field {listing(map(repr, further), 4)}, which "
                f"{self.where} lacks. Save them without it, or rebuild the dataset with "
                "--overwrite, and name the `fields` to read."
            )

    def require_written(self, ours: Schema) -> None:
        """Refuse the fields that the steps make of new files, unless they are the dataset's."""
        theirs = self.manifest.records.fields
        for name in {**theirs, **ours}:
            own, other = ours.get(name), theirs.get(name)
            if own and own.mask_of and not other:
                raise DaskshardError(
                    f"{own.mask_of!r} has missing values here, but had none when {self.where} was "
                    f"built, so its records have no field to mark them in. {REBUILD}"
                )
            if not (own and other and (own.dtype, own.shape) == (other.dtype, other.shape)):
                raise DaskshardError(
                    f"{name!r} would be written as {own or 'nothing'}, but is {other or 'absent'} "
                    f"in {self.where}. Give the new files, and any Lookup's table, the same types "
                    "as before, or rebuild the dataset with --overwrite."
                )
