"""Rows along one axis of NetCDF files."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal

from daskshard.core.batch import Batch
from daskshard.core.declarations import Count, declaration, tag
from daskshard.core.meaning.coordinate import MOST_VALUES
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.meaning.span import Span
from daskshard.core.schema import Schema
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.bad_files import BadFiles, blaming, unless_bad
from daskshard.sources.base import Description, Input, Piece
from daskshard.sources.file_source import FileInput, FileSource, with_files
from daskshard.sources.hdf5.opening import NETCDF_KIND
from daskshard.sources.kinds import Kind
from daskshard.sources.netcdf.agreement import agree, for_survey
from daskshard.sources.netcdf.header import Header, read_header
from daskshard.sources.netcdf.pieces import describe_series, read_steps, steps_at
from daskshard.sources.netcdf.series import Series, find_series, in_time_order, joined, no_variable

__all__ = ["NetCDF"]

_SAMPLES = 16
_cached_header = functools.lru_cache(2 * _SAMPLES)(read_header)


@dataclass(frozen=True)
class _InSeries(FileInput):
    """One of several inputs, the first of which starts with the file `model`."""

    model: File | None = None


@declaration
class NetCDF(FileSource):
    """NetCDF 3 and 4 files, with a field for each variable along the row axis.

    Files of the same variables follow one another. Files of different variables are joined by
    their coordinates. Packed and missing values are decoded, and times become int64.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        As for every source.
    dimension
        The row axis; by default time, or else the first axis. If it names a single value, such
        as a snapshot's time, each file is one step.
    window
        Make a row of this many steps, in the order of time, also across files. Every field gains
        a first axis of this length. Steps left over at the end, or where a split by files
        ends, are dropped and reported.
    variables
        In the place of `fields`: each field's ``FILE:VARIABLE``, where FILE is a name or a glob
        among the paths' files. Other files aren't read.
    coordinate
        The name of a field for the row axis's coordinate, whatever the files call it. Where they
        have none, it numbers the steps.

    Examples
    --------
    >>> source = NetCDF("runs", variables={"a": "a_*.nc:level", "b": "b_*.nc:level"}, window=8)
    """

    _: KW_ONLY
    dimension: str | None = None
    window: Count | None = None
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    coordinate: str | None = None
    type: Literal["netcdf"] = tag("netcdf")

    kind: ClassVar[Kind] = NETCDF_KIND

    def __post_init__(self) -> None:
        if self.variables and self.fields:
            raise UsageError("Give either `fields` or `variables`.")
        if self.coordinate in self.variables:
            raise UsageError(f"{self.coordinate!r} names both the coordinate and a variable.")
        for text in self.variables.values():
            if not all(text.rpartition(":")):
                raise UsageError(f"Write FILE:VARIABLE, such as run.nc:level, not {text!r}.")

    def locate(self) -> tuple[list[Input], list[str]]:
        inputs, warnings = super().locate()
        if self.variables:
            files = [input.files[0] for input in inputs]
            used = {file for text in self.variables.values() for file in _files_named(text, files)}
            inputs = [input for input in inputs if input.files[0] in used]
        return self._grouped(inputs), warnings

    def without(self, inputs: Sequence[Input], bad: Collection[str]) -> list[Input]:
        apart = [with_files(input, [file]) for input in inputs for file in input.files]
        return self._grouped(super().without(apart, bad))

    def _grouped(self, inputs: list[Input]) -> list[Input]:
        """Join the files that make rows together. Those that don't are surveyed side by side."""
        if len(inputs) > 1 and (self.window or self.variables or self._variables_differ(inputs)):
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
                header = _cached_header(input.files[0], self.dimension, self.wanted(input))
                variables.add(header.data)
                continue
            if self.fields:  # the bad file may hold one that the others would be blamed for
                return True
        return len(variables) > 1

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        model = input.model if isinstance(input, _InSeries) else None
        series, warnings = self._find_series(input, exact, in_series=model is not None)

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
        first = replace(first, key_field=self.coordinate)
        first, gaps = in_time_order(first) if self.window else (first, [])
        series, unchecked = joined(first, others) if others else ([first], [])

        agreement = agree(series, bool(self.window), named=bool(self.variables))
        found = describe_series(input, series, agreement, self.window, piece_bytes)
        headers = [header for one in series for header in one.headers]
        return replace(
            found,
            warnings=warnings + gaps + unchecked + agreement.warnings + found.warnings,
            file_warnings=_file_warnings(headers, alone=model is None and len(input.files) == 1),
            meanings=for_survey(
                agreement.meanings, self._model_meanings(input, model, agreement.meanings)
            ),
            findings=agreement.findings,
            spans=_spans(first, in_time_order=bool(self.window)),
        )

    def _model_meanings(self, input: Input, model: File | None, own: Meanings) -> Meanings:
        """Return the meanings in the first file of the series, if a long axis makes them matter."""
        long = any(axis.length > MOST_VALUES for meaning in own.values() for axis in meaning.axes)
        if model is not None and model != input.files[0] and long and not self.variables:
            with unless_bad():
                header = _cached_header(model, self.dimension, self.wanted(input), meanings=True)
                return header.meanings
        return {}

    def _find_series(
        self, input: Input, exact: bool, in_series: bool
    ) -> tuple[list[Series], list[str]]:
        """Read the files' headers, and return the series that they make, with warnings."""
        several = len(input.files) > 1 or len(self.variables) > 1
        read = functools.partial(
            read_header,
            dimension=self.dimension,
            exact=exact,
            meanings=True,
            places=several or bool(self.window or self.coordinate),
            span=several or in_series,
        )
        bad: dict[str, str] = {}
        asked: list[tuple[Sequence[File], tuple[str, ...] | None]]
        if self.variables:
            names = {field: text.rpartition(":")[2] for field, text in self.variables.items()}
            asked = [
                (_files_named(text, input.files), (names[field],))
                for field, text in self.variables.items()
            ]
        else:
            names, asked = {}, [(input.files, self.wanted(input))]
        found = [_headers(files, functools.partial(read, wanted=own), bad) for files, own in asked]
        if bad:
            raise BadFiles(bad, redact(next(iter(bad))))
        for headers, (_, wanted) in zip(found, asked, strict=True):
            self._require_rows(headers, wanted)
        if not names:
            return find_series(found[0], self.wanted(input))
        pairs = zip(found, names.items(), strict=True)
        return [Series(headers, {field: name.lstrip("/")}) for headers, (field, name) in pairs], []

    def _require_rows(self, headers: Sequence[Header], wanted: Sequence[str] | None) -> None:
        """Raise an error that says why, if no file has a variable along the row axis."""
        if any(header.types for header in headers):
            return
        axes = dict.fromkeys(a for h in headers for v in h.known.values() for a in v.dimensions)
        files = listing((header.file for header in headers), 3)
        if self.dimension is not None and self.dimension not in axes:
            raise DaskshardError(
                f"There is no dimension {self.dimension!r} in {files}. "
                f"{suggestion(self.dimension, axes)}",
                file=headers[0].file,
            )
        if wanted:
            raise no_variable(wanted[0], headers, self.dimension)
        raise DaskshardError(
            f"No variable in {files} has an axis to take rows from. Leave it out.",
            file=headers[0].file,
        )

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        return read_steps(piece, schema, self.window, self.coordinate)

    def error_at(self, piece: Piece, offset: int, cause: str) -> DaskshardError:
        steps = steps_at(piece, offset * (self.window or 1))
        place = " and ".join(dict.fromkeys(f"{file}, row {step}" for file, step in steps))
        if self.window:
            place += f" (the first of a window of {self.window:,})"
        return DaskshardError(f"{place}: {cause}", file=steps[0][0])


def _headers(
    files: Sequence[File], read: Callable[[File], Header], bad: dict[str, str]
) -> list[Header]:
    """Return the headers that can be read, and add the other files' errors to `bad`."""
    headers = []
    for file in files:
        try:
            with blaming(file.path, file):
                headers.append(read(file))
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
