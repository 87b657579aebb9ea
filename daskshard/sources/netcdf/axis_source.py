"""Rows along one axis of files of named arrays: all that NetCDF and Zarr share."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import math
import re
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from daskshard.core.batch import Batch
from daskshard.core.meaning.coordinate import MOST_VALUES
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.meaning.span import Span
from daskshard.core.schema import Schema
from daskshard.core.storage.files import File
from daskshard.core.storage.probing import tolerating
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.bad_files import BadFiles, unless_bad
from daskshard.sources.base import Description, FileRows, Input, Piece
from daskshard.sources.file_source import FileInput, FileSource, with_files
from daskshard.sources.netcdf.agreement import agree, for_survey
from daskshard.sources.netcdf.header import Header, read_header
from daskshard.sources.netcdf.header_reader import HeaderReader, Readings
from daskshard.sources.netcdf.pieces import describe_series, read_steps, steps_at, steps_in_files
from daskshard.sources.netcdf.series import Series, find_series, in_time_order, joined, require_rows
from daskshard.sources.netcdf.static import Repeater, is_static
from daskshard.sources.netcdf.stored import Opener

_SAMPLES = 16
_cached_header = functools.lru_cache(2 * _SAMPLES)(read_header)


@dataclass(frozen=True)
class _InSeries(FileInput):
    """One of several inputs, the first of which starts with the file `model`."""

    model: File | None = None


@dataclass(frozen=True)
class _Part(FileInput):
    """One file of an input that has several, and the fields of `variables` that it is read for."""

    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class _ReadAhead(_InSeries):
    """An input of several files, whose headers other tasks have read."""

    readings: Readings = dataclasses.field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class Layout:
    """How files are opened, and the options of `NetCDF` that make rows of them."""

    opener: Opener
    dimension: str | None
    window: int | None = None
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    coordinate: str | None = None


class AxisSource(FileSource):
    """Files whose variables lie along named axes. Formats differ only in how they are opened."""

    @property
    @abstractmethod
    def _layout(self) -> Layout:
        """The source's opener and options."""

    def locate(self) -> tuple[list[Input], list[str]]:
        inputs, warnings = super().locate()
        if self._layout.variables:
            files = [input.files[0] for input in inputs]
            used = {
                file
                for text in self._layout.variables.values()
                for file in _files_named(text, files)
            }
            inputs = [input for input in inputs if input.files[0] in used]
        return self._grouped(inputs), warnings

    def without(self, inputs: Sequence[Input], bad: Collection[str]) -> list[Input]:
        apart = [with_files(input, [file]) for input in inputs for file in input.files]
        return self._grouped(super().without(apart, bad))

    def among(
        self, inputs: Sequence[Input], wanted: Collection[str], rowless: Collection[str] = ()
    ) -> list[Input]:
        return self._grouped(
            [
                with_files(input, [file])
                for input in super().among(inputs, wanted)
                for file in input.files
                if file.path in wanted or file.path in rowless
            ]
        )

    def _grouped(self, inputs: list[Input]) -> list[Input]:
        """Join the files that make rows together. Those that don't are surveyed side by side."""
        if len(inputs) > 1 and (
            self._layout.window or self._layout.variables or self._variables_differ(inputs)
        ):
            inputs = _joined_by_constants(inputs)
        if len(inputs) < 2:
            return inputs
        return [_in_series(input, inputs[0].files[0]) for input in inputs]

    def _variables_differ(self, inputs: list[Input]) -> bool:
        """Tell whether the files hold different variables, by a sample of each form of name."""
        forms = {re.sub(r"\d{4,}", "", input.files[0].path): input for input in inputs}
        variables = set()
        for input in _spread(list(forms.values())) + _spread(inputs):
            with unless_bad():
                header = self._sampled(input.files[0], input, meanings=False)
                asked = (n for name in self.wanted(input) or () for n in header.named(name))
                variables.add(header.data or frozenset(asked).difference(header.types))
                continue
            if self.fields:  # the bad file may hold one that the others would be blamed for
                return True
        return len(variables) > 1

    def parts_of(self, input: Input) -> Sequence[Input]:
        fields: dict[File, tuple[str, ...]] = dict.fromkeys(input.files, ())
        with tolerating(DaskshardError):  # `describe` says which entry has no file here
            for field, files in self._files_of_variables(input).items():
                for file in files:
                    fields[file] += (field,)
        constants, nulls = input.constants, input.null_constants
        return [
            _Part((file,), own, constants=constants, null_constants=nulls)
            for file, own in fields.items()
            if own or not self._layout.variables
        ]

    def describe_part(self, part: Input, exact: bool) -> Readings:
        """Read all that the file would be asked for if it were alone. Most is asked for again."""
        assert isinstance(part, _Part)
        reader = self._reader(exact, several=True, in_series=True)
        with unless_bad():  # alone, it may well make no rows
            self._find_series(part, dict.fromkeys(part.fields, part.files), reader)
        return reader.for_another_task()

    def with_parts(self, input: Input, described: Sequence[Readings]) -> Input:
        readings = {key: one for own in described for key, one in own.items()}
        attributes = {field.name: getattr(input, field.name) for field in dataclasses.fields(input)}
        return _ReadAhead(**attributes, readings=readings)

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        model = input.model if isinstance(input, _InSeries) else None
        several = len(input.files) > 1 or len(self._layout.variables) > 1
        reader = self._reader(exact, several, in_series=model is not None)
        if isinstance(input, _ReadAhead):
            reader.readings.update(input.readings)
        series, warnings = self._find_series(input, self._files_of_variables(input), reader)

        empty = [header.file for one in series for header in one.headers if not header.steps]
        filled = [replace(one, headers=[h for h in one.headers if h.steps]) for one in series]
        if not any(one.headers for one in filled):
            return Description({}, [])
        if not all(one.headers for one in filled):
            raise DaskshardError(
                f"There are no steps in {listing(empty, 3)}. Leave that out.", file=empty[0]
            )
        if empty:
            warnings.append(f"Skipped files with no rows: {listing(empty, 4)}.")

        first, *others = filled
        first = replace(first, key_field=self._layout.coordinate)
        first, gaps = in_time_order(first) if self._layout.window else (first, [])
        series, unchecked = joined(first, others) if others else ([first], [])

        agreement = agree(series, bool(self._layout.window), named=bool(self._layout.variables))
        found = describe_series(input, series, agreement, self._layout.window, piece_bytes)
        headers = [header for one in series for header in one.headers]
        warnings += gaps + unchecked + agreement.warnings + found.warnings
        file_warnings = _file_warnings(headers, alone=model is None and len(input.files) == 1)
        for text, files in _caveats(headers).items():
            if len(input.files) == 1:  # the survey says it once for all such inputs
                file_warnings.append(text)
            else:
                warnings.append(f"{listing(files, 3)}: {text}")
        return replace(
            found,
            warnings=warnings,
            file_warnings=file_warnings,
            meanings=for_survey(
                agreement.meanings, self._model_meanings(input, model, agreement.meanings)
            ),
            findings=agreement.findings,
            spans=_spans(first, in_time_order=bool(self._layout.window)),
        )

    def _model_meanings(self, input: Input, model: File | None, own: Meanings) -> Meanings:
        """Return the meanings in the first file of the series, if a long axis makes them matter."""
        long = any(axis.length > MOST_VALUES for meaning in own.values() for axis in meaning.axes)
        if model is not None and model != input.files[0] and long and not self._layout.variables:
            with unless_bad():
                return self._sampled(model, input, meanings=True).meanings
        return {}

    def _sampled(self, file: File, input: Input, meanings: bool) -> Header:
        opener, dimension = self._layout.opener, self._layout.dimension
        return _cached_header(opener, file, dimension, self.wanted(input), meanings=meanings)

    def _reader(self, exact: bool, several: bool, in_series: bool) -> HeaderReader:
        layout = self._layout
        places = several or bool(layout.window or layout.coordinate)
        return HeaderReader(layout.opener, layout.dimension, exact, places, several or in_series)

    def _files_of_variables(self, input: Input) -> dict[str, Sequence[File]]:
        variables = self._layout.variables
        return {field: _files_named(text, input.files) for field, text in variables.items()}

    def _find_series(
        self, input: Input, files_of: Mapping[str, Sequence[File]], reader: HeaderReader
    ) -> tuple[list[Series], list[str]]:
        """Read the files' headers, and return the series that they make, with warnings.

        `files_of` has the files for each field of `variables`.
        """
        names = {field: self._layout.variables[field].rpartition(":")[2] for field in files_of}
        asked: list[tuple[Sequence[File], tuple[str, ...] | None]]
        asked = [(files_of[field], (name,)) for field, name in names.items()]
        asked = asked or [(input.files, self.wanted(input))]
        bad: dict[str, str] = {}
        found = [_headers(reader, files, wanted, bad) for files, wanted in asked]
        if bad:
            raise BadFiles(bad, redact(next(iter(bad))))
        repeater = Repeater(reader)
        if names:
            pairs = zip(found, names.items(), strict=True)
            named = [Series(headers, {field: name.lstrip("/")}) for headers, (field, name) in pairs]
            static = [one for one in named if is_static(one, named)]
            series = [one for one in named if one not in static]
            for one in series:
                require_rows(one.headers, [*one.names.values()], self._layout.dimension)
            return repeater.with_series(series, static), []
        headers, wanted = found[0], self.wanted(input)
        require_rows(headers, wanted, self._layout.dimension)
        series, others, shared = find_series(headers, wanted)
        warnings = [] if wanted else [text for one in series for text in one.headers[0].warnings()]
        axis = (series[0].headers if series else headers)[0].axis
        series = repeater.with_fields(series, others, wanted or ())
        used = {header.file for one in series for header in one.headers}
        if skipped := [header.file for header in others if header.file not in used]:
            what = f"none of {listing(map(repr, wanted))}" if wanted else "no variable"
            warnings.append(f"Skipped files with {what} along {axis!r}: {listing(skipped, 4)}.")
        return series, warnings + shared

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        return read_steps(
            self._layout.opener, piece, schema, self._layout.window, self._layout.coordinate
        )

    @property
    def rows_joined(self) -> int | None:
        return self._layout.window

    def file_rows(self, piece: Piece) -> list[list[FileRows]]:
        return steps_in_files(piece)

    def error_at(self, piece: Piece, offset: int, cause: str) -> DaskshardError:
        steps = steps_at(piece, offset * (self._layout.window or 1))
        place = " and ".join(dict.fromkeys(f"{file}, row {step}" for file, step in steps))
        if self._layout.window:
            place += f" (the first of a window of {self._layout.window:,})"
        return DaskshardError(f"{place}: {cause}", file=steps[0][0])


def _headers(
    reader: HeaderReader, files: Sequence[File], wanted: tuple[str, ...] | None, bad: dict[str, str]
) -> list[Header]:
    """Return the headers that can be read, and add the other files' errors to `bad`."""
    headers = []
    for file in files:
        try:
            headers.append(reader.header(file, wanted))
        except BadFiles as found:
            bad |= found.errors
    return headers


def _file_warnings(headers: Sequence[Header], alone: bool) -> list[str]:
    """Return the headers' own warnings, and one for a series of snapshots that are cut up."""
    warnings = [text for header in headers for text in header.file_warnings]
    warnings += [
        f"rows run along {header.axis!r}, though each file has one {time!r}. For a row a file, "
        f"give --dimension {time}; to keep these rows, --dimension {header.axis}."
        for header in headers
        if (time := header.snapshot_time) and not alone
    ]
    return list(dict.fromkeys(warnings))


def _caveats(headers: Sequence[Header]) -> dict[str, list[File]]:
    """Return the files that each caveat is about."""
    files: dict[str, list[File]] = {}
    for header in headers:
        for text in header.caveats:
            files.setdefault(text, []).append(header.file)
    return files


def _spans(series: Series, in_time_order: bool) -> list[Span]:
    """Return the spans of a series' files, in the order in which their rows come."""
    spans = [header.span for header in series.headers if header.span]
    if not in_time_order:
        return spans
    # A window has made sure that no time comes twice.
    return sorted((replace(span, track=None) for span in spans), key=lambda span: span.first)


def _spread(inputs: list[Input]) -> list[Input]:
    """Return a few of the inputs, evenly spaced."""
    return inputs[:: math.ceil(len(inputs) / _SAMPLES)]


def _in_series(input: Input, model: File) -> Input:
    constants, nulls = input.constants, input.null_constants
    return _InSeries(input.files, model, constants=constants, null_constants=nulls)


def _joined_by_constants(inputs: list[Input]) -> list[Input]:
    """Make one input of all the files whose paths give the same fields."""
    groups: dict[Any, list[Input]] = {}
    for input in inputs:
        key = (*input.constants.items(), *input.null_constants.items())
        groups.setdefault(key, []).append(input)
    return [
        with_files(group[0], [file for input in group for file in input.files])
        for group in groups.values()
    ]


def _files_named(text: str, files: Sequence[File]) -> list[File]:
    """Return the files whose path ends as the FILE of a `FILE:VARIABLE` says."""
    glob = text.rpartition(":")[0].removeprefix("./").lstrip("/")
    depth = glob.count("/") + 1
    tails = {file: "/".join(str(file).split("/")[-depth:]) for file in files}
    found = [file for file, tail in tails.items() if tail == glob]
    if found := found or [f for f, tail in tails.items() if fnmatch.fnmatchcase(tail, glob)]:
        return found
    raise DaskshardError(
        f"No file of the input ({listing(files, 2)}) is named {glob!r}, as {text!r} needs. "
        f"{suggestion(glob, tails.values())}",
        file=files[0],
    )
