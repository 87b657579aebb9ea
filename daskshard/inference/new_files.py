"""A dataset's source, turned to new files that may hold only some of its fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from daskshard import recipes
from daskshard.core.meaning.meaning import UNKNOWN, Meaning
from daskshard.core.schema import Field, Schema, widen
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.errors import DaskshardError, warn
from daskshard.job.job import Job
from daskshard.planning.survey import survey_inputs
from daskshard.sources import HDF5, Custom, HDF5Groups, NetCDF, Parquet
from daskshard.sources.base import Input, Source
from daskshard.sources.custom.source import NUMPY
from daskshard.sources.file_source import FileSource
from daskshard.sources.netcdf.axis_source import AxisSource

# The options that mean the same in every source that has them
_COMMON_OPTIONS = ("order", "path_fields", "dimension", "decode")


class _OtherGroups(HDF5Groups):
    """Groups of other files than those that the list of rows to skip was written for."""

    def expected(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class NewFiles:
    """Files that are to be read as a dataset's inputs were.

    Attributes
    ----------
    source
        With the new paths, and not yet narrowed to any fields.
    theirs
        The dataset's input fields, as they are in memory.
    most_bad
        How many files may be bad.
    """

    source: FileSource
    theirs: Schema
    where: str
    most_bad: int

    def reading(self, names: Collection[str]) -> FileSource:
        """Return the source that reads only these of the dataset's inputs."""
        source = self.source
        options: dict[str, Any] = {"path_fields": _among(source.path_fields, names)}
        apart = set(source.path_fields)  # the fields that `fields` doesn't choose
        if isinstance(source, Parquet):
            options["tensors"] = _among(source.tensors, names)
            apart.update(source.tensors)
        elif isinstance(source, HDF5):
            options["sparse"] = [name for name in source.sparse if name in names]
        elif isinstance(source, HDF5Groups):
            options["defaults"] = _among(source.defaults, names)
        elif isinstance(source, NetCDF):
            options["coordinate"] = source.coordinate if source.coordinate in names else None
            apart.update(filter(None, [source.coordinate]))
            if source.variables:  # one is needed for the rows, in any case
                first = dict([next(iter(source.variables.items()))])
                return replace(
                    source, variables=_among(source.variables, names) or first, **options
                )
        fields = [name for name in self.theirs if name in names and name not in apart]
        return replace(source, fields=fields, **options)

    def fields(self, names: Collection[str]) -> Schema:
        """Return the flat fields of `reading`, or raise if the files lack one, or its shape.

        The first and the last file tell. The build finds any other that differs.
        """
        source = self.reading(names)
        inputs = source.locate()[0]
        first = self._first_fields(source, inputs, names)
        return self._first_fields(source, inputs[::-1], names) if len(inputs) > 1 else first

    def available(self, names: Sequence[str], besides: Collection[str] = ()) -> set[str]:
        """Return those inputs that the files have values of. The ones `besides` are known."""
        if not names:
            return set()
        try:
            found = self.fields([*besides, *names])
        except DaskshardError:
            if len(names) == 1:
                return set()
            half = len(names) // 2
            return self.available(names[:half], besides) | self.available(names[half:], besides)
        return {name for name in names if not found[name].all_null}

    def _first_fields(self, source: Source, inputs: list[Input], names: Collection[str]) -> Schema:
        errors: list[DaskshardError] = []
        for input in inputs:
            try:
                own = source.describe(input, Job.piece_bytes, False)
                if not own.pieces:
                    continue
                survey = survey_inputs(source, [input], Job.piece_bytes, exact=False)
                found = dict(survey.input_fields)
                # A survey gives a column of nulls a type, which would then be held against theirs.
                found |= {name: field for name, field in own.schema.items() if field.all_null}
                for name in names:
                    self._check(input, name, found.get(name), survey.meanings.get(name, UNKNOWN))
                return found
            except DaskshardError as error:
                errors.append(error)
                if len(errors) > self.most_bad:
                    break
        if errors:
            raise errors[0]
        return survey_inputs(source, inputs, Job.piece_bytes, exact=False).input_fields  # raises

    def _check(self, input: Input, name: str, field: Field | None, meaning: Meaning) -> None:
        theirs = self.theirs[name]
        if field is None:
            raise DaskshardError(f"{input} has no field {name!r}.", file=input)
        # Named axes may come in another order. The build aligns them, or says why it can't.
        reordered = meaning.axes and Counter(field.shape) == Counter(theirs.shape)
        wide = widen(replace(field, shape=theirs.shape) if reordered else field, theirs)
        if wide is None or wide.shape != theirs.shape:
            raise DaskshardError(
                f"{input}: {name!r} is {field}, but was {theirs} in the input of {self.where}.",
                file=input,
            )


def sources_for(stored: Source, paths: Sequence[str]) -> Iterator[FileSource]:
    """Yield the ways in which new files may be read, from the dataset's own on."""
    if isinstance(stored, FileSource):
        source = _with_skip_list(_with_pattern(replace(stored, paths=paths)))
        yield source
        if isinstance(source, Parquet) and source.partner:
            yield replace(source, partner=None, pattern=f"**/*{source.partner[0]}*")
        if isinstance(source, NetCDF) and source.variables:
            named = {name: text.rpartition(":")[2] for name, text in source.variables.items()}
            yield replace(source, variables={name: f"*:{own}" for name, own in named.items()})
        if isinstance(source, Custom) and source.read != NUMPY:
            return  # only the user's reader knows what it does to the values
    try:
        usual = recipes.auto(list(paths)).source
    except DaskshardError:
        if isinstance(stored, FileSource):
            return
        raise
    assert isinstance(usual, FileSource)
    if usual.type != stored.type:  # type: ignore[attr-defined]
        yield _in_other_format(usual, stored)


def finds_files(source: FileSource) -> bool:
    """Tell whether there are files of a source's kind, whatever they hold or their paths give."""
    bare: dict[str, Any] = {"path_fields": {}, "partner": None, "variables": {}}
    try:
        replace(source, **_among(bare, vars(source))).locate()
    except DaskshardError:
        return False
    return True


def _with_pattern(source: FileSource) -> FileSource:
    """Give up a pattern that fits only the old files' names."""
    if source.pattern is None or finds_files(source):
        return source
    return replace(source, pattern=None)


def _with_skip_list(source: FileSource) -> FileSource:
    if not isinstance(source, HDF5Groups) or source.skip is None:
        return source
    if File.find(source.skip) is None:
        warn(f"The list of rows to skip, {redact(source.skip)}, is gone, so none is skipped.")
        return replace(source, skip=None)
    return _OtherGroups(**vars(source))


def _in_other_format(usual: FileSource, stored: Source) -> FileSource:
    options = {
        name: getattr(stored, name)
        for name in _COMMON_OPTIONS
        if hasattr(stored, name) and hasattr(usual, name)
    }
    if isinstance(stored, AxisSource) and hasattr(usual, "decode"):
        options["decode"] = True  # as those always do
    return replace(usual, **options)


def _among(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in names}
