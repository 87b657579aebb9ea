"""Series of steps that run through several files, and how they are joined into rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.meaning.coordinate import Coordinate
from daskshard.core.meaning.matching import differ_in_unit, in_one_unit, match
from daskshard.core.units import value_text
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, naming
from daskshard.sources.netcdf.file import Variable
from daskshard.sources.netcdf.header import Header, require_clear_origin

# Each part of a chunk decompresses all of it, so only a chunk of this many pieces is divided.
_CHUNK_PIECES = 8


@dataclass(frozen=True, eq=False)
class Series:
    """Files that hold the same variables, one after another.

    Attributes
    ----------
    names
        Each field's variable.
    order
        Which of its steps, counted through the files, each step of the rows is; None if the same.
    key_field
        The name of a field for the variable that says where each step is, if the files have one.
    static
        Whether it is one file without the row axis, whose variables every step repeats.
    """

    headers: Sequence[Header]
    names: dict[str, str]
    order: Array | None = None
    key_field: str | None = None
    static: bool = False

    def __str__(self) -> str:
        return listing((header.file for header in self.headers), 1)

    @cached_property
    def starts(self) -> Array:
        return offsets_of([header.steps for header in self.headers])

    @property
    def steps(self) -> int:
        return int(self.starts[-1])

    def header_at(self, step: int) -> Header:
        """Return the file of a step, which is counted through the files."""
        return self.headers[int(self.starts.searchsorted(step, "right")) - 1]

    def variables(self, header: Header) -> dict[str, Variable]:
        """Return each field's variable in one of the files, which must have them all."""
        for name in self.names.values():
            if name not in header.types:
                raise no_variable(name, [header], header.axis)
        variables = {field: header.known[name] for field, name in self.names.items()}
        if self.key_field and header.key:
            with naming(header.file):
                require_clear_origin(header.known[header.key])
            variables[self.key_field] = header.known[header.key]
        return variables

    def file_runs(self) -> tuple[Array, Array]:
        """Return where each run of steps from one file starts among the rows, and that file."""
        if self.order is None:
            return self.starts[:-1], np.arange(len(self.headers))
        files = self.starts.searchsorted(self.order, "right") - 1
        starts = np.flatnonzero(np.diff(files, prepend=-1))
        return starts, files[starts]

    def repeats_across_files(self) -> bool:
        """Tell whether two files have a step in the same place, such as at the same time."""
        if any(header.places is None for header in self.headers):
            return False
        keys = in_one_unit([header.places for header in self.headers if header.places])
        places = np.concatenate([np.unique(key.values) for key in keys])
        return len(np.unique(places)) < len(places)

    def key(self) -> Coordinate | None:
        """Return where each step is, in the order of the rows, or None unless every file says."""
        keys = [header.places for header in self.headers if header.places]
        if len(keys) < len(self.headers):
            return None
        keys = in_one_unit(keys)
        for header, key in zip(self.headers, keys, strict=True):
            if key.unit != keys[0].unit and "time" in (key.role, keys[0].role):
                raise DaskshardError(
                    f"{key.name!r} is in {keys[0].unit} in {self.headers[0].file}, but in "
                    f"{key.unit} in {header.file}. Save them with one calendar and unit.",
                    file=header.file,
                )
        values = np.concatenate([key.values for key in keys])
        values = values if self.order is None else values[self.order]
        whole, rounding = (
            Coordinate.of(keys[0].name, keys[0].axes, values),
            max(k.rounding for k in keys),
        )
        return replace(whole, unit=keys[0].unit, role=keys[0].role, rounding=rounding)

    def locate(self, start: int, stop: int) -> tuple[dict[int, range | Array], Array | None]:
        """Return some steps by file, and the order that turns those, end to end, into these."""
        found: dict[int, range | Array] = {}
        if self.order is None:
            first, last = self.starts.searchsorted([start, stop - 1], "right") - 1
            for number in range(first, last + 1):
                begin, end = self.starts[number : number + 2].tolist()
                found[number] = range(max(start, begin) - begin, min(stop, end) - begin)
            return found, None
        steps, order = np.unique(self.order[start:stop], return_inverse=True)
        files = self.starts.searchsorted(steps, "right") - 1
        for number in np.unique(files).tolist():
            own = steps[files == number] - self.starts[number]
            found[number] = range(own[0], own[-1] + 1) if np.ptp(own) < len(own) else own
        return found, None if (np.diff(order) > 0).all() else order

    def edges(self, piece_rows: int, window: int) -> Array:
        """Return the steps at which to cut pieces of about so many rows: at files and chunks."""
        piece_steps = piece_rows * window
        edges = {0, self.steps}
        starts, files = self.file_runs()  # a file starts where its first step comes among the rows
        firsts = starts[np.unique(files, return_index=True)[1]]
        for header, start in zip(self.headers, firsts.tolist(), strict=True):
            chunk = self._chunk_steps(header)
            common = math.lcm(chunk, window)
            block = common if common <= 2 * piece_steps else chunk
            stride = min(block * max(1, piece_steps // block), _CHUNK_PIECES * piece_steps)
            edges.update(range(start, start + header.steps, stride))
        return np.array(sorted(edges))

    def _chunk_steps(self, header: Header) -> int:
        """Return the steps in a file's longest compressed chunks.

        Variables of one value a step are cheap to decompress again, so they count only if alone.
        """
        longest = 1
        for name in self.names.values():
            variable = header.known[name]
            if variable.chunks and (len(variable.shape) > 1 or len(self.names) == 1):
                longest = max(longest, variable.chunks[variable.dimensions.index(str(header.axis))])
        return min(longest, header.steps)


def find_series(
    headers: Sequence[Header], wanted: Sequence[str] | None
) -> tuple[list[Series], list[Header], list[str]]:
    """Group files by the variables that they hold. A field comes from the first that has it.

    Returns the series, the files that are in none, and warnings.
    """
    timed = any(header.timed for header in headers)
    has_data = any(h.data for h in headers if h.timed or not (timed and wanted))
    groups: dict[frozenset[str], list[Header]] = {}
    others = []
    for header in headers:
        # Beside files with time or with data, those without are only grids and the like.
        if header.types and (header.timed or not timed) and (header.data or not has_data):
            groups.setdefault(header.data, []).append(header)
        else:
            others.append(header)
    first = next(iter(groups.values()), headers)[0]
    warnings = []

    taken: dict[str, Header] = {}
    found = []
    for group in groups.values():
        header = group[0]
        if header.axis != first.axis and not timed:
            raise DaskshardError(
                f"The rows of {first.file} run along {first.axis!r}, and those of {header.file} "
                f"along {header.axis!r}. Name a dimension that both have, or leave one out.",
                file=header.file,
            )
        for other in groups.values():
            if header.data < other[0].data:
                raise _lacking(header, other[0])
        if shared := sorted(header.data & taken.keys()):
            warnings.append(
                f"Files of different variables also share {listing(map(repr, shared))}, which is "
                f"taken from the files like {taken[shared[0]].file}."
            )
        names = {name: name for h in group for name in h.types if name not in taken}
        taken |= dict.fromkeys(names, header)
        found.append(Series(group, names))
    return found, others, warnings


def require_rows(
    headers: Sequence[Header], wanted: Sequence[str] | None, dimension: str | None
) -> None:
    """Raise an error that says why, if no file has a variable along the row axis."""
    if any(header.types for header in headers):
        return
    axes = dict.fromkeys(a for h in headers for v in h.known.values() for a in v.dimensions)
    files = listing((header.file for header in headers), 3)
    if dimension is not None and dimension not in axes:
        raise DaskshardError(
            f"There is no dimension {dimension!r} in {files}. {suggestion(dimension, axes)}",
            file=headers[0].file,
        )
    if wanted:
        raise no_variable(wanted[0], headers, dimension)
    raise DaskshardError(
        f"No variable in {files} has an axis to take rows from. Leave it out.",
        file=headers[0].file,
    )


def no_variable(name: str, headers: Sequence[Header], axis: str | None) -> DaskshardError:
    """Return the error that says why a variable that was asked for gives no field."""
    header = next((header for header in headers if header.named(name)), None)
    if header is None:
        known = dict.fromkeys(name for header in headers for name in header.known)
        return DaskshardError(
            f"There is no variable {name!r} in {listing((h.file for h in headers), 3)}. "
            f"{suggestion(name, known)}",
            file=headers[0].file,
        )
    variable = header.known[header.named(name)[0]]
    if variable.coding is None:
        return DaskshardError(
            f"{header.file}: {name!r} has a type that a field can't hold. "
            "Leave it out of the fields.",
            file=header.file,
        )
    rows = f"rows along {axis!r}" if axis else "rows"
    return DaskshardError(
        f"{header.file}: {name!r} has the dimensions ({listing(variable.dimensions)}), and "
        f"so no {rows}. Leave it out, or name a dimension.",
        file=header.file,
    )


def in_time_order(series: Series) -> tuple[Series, list[str]]:
    """Return the series with each time once and in order, as a window needs, and warnings."""
    key = series.key()
    if key is None or key.role != "time":
        return series, []
    order = np.argsort(key.values, kind="stable")
    times = key.values[order]
    gaps = np.diff(times)
    if (twice := np.flatnonzero(gaps == 0)).size:
        files = dict.fromkeys(series.header_at(step).file for step in order[twice[0] :][:2])
        raise DaskshardError(
            f"The time {value_text(times[twice[0]], key.unit)} comes twice, in "
            f"{' and '.join(map(str, files))}, and a window needs each once. Leave out the "
            "overlap, or put separate runs in folders like run=1, with `run` among the fields.",
            file=next(iter(files)),
        )
    warnings = []
    # Months differ by a tenth; a missing step doubles the gap.
    usual = np.sort(gaps)[(len(gaps) - 1) // 2] if gaps.size else 0
    if (long := np.flatnonzero(gaps > 1.5 * usual)).size:
        before, after = (value_text(time, key.unit) for time in times[long[0] :][:2])
        warnings.append(
            f"{key.name!r} has gaps ({long.size:,}), first from {before} to {after} in "
            f"{series.header_at(order[long[0] + 1]).file}. Windows run across them."
        )
    return (series if (np.diff(order) > 0).all() else replace(series, order=order)), warnings


def joined(first: Series, others: Sequence[Series]) -> tuple[list[Series], list[str]]:
    """Return all series with their steps in the order of the first one's, and warnings."""
    aligned, warnings, ours = [first], [], first.key()
    for series in others:
        if series.static:
            aligned.append(series)
            continue
        theirs = series.key()
        one, other = _label(first), _label(series)
        if ours and theirs:
            order, problem = match(ours, theirs)
            if problem:
                raise _unjoined(first, series, problem(one, other))
            if differ_in_unit(ours, theirs):
                warnings.append(
                    f"{ours.name!r} is in {ours.unit!r} in {one}, but in {theirs.unit!r} in "
                    f"{other}. They are joined by its numbers. Save it in one unit."
                )
            series = replace(series, order=order)
        elif series.steps != first.steps:
            counts = f"{one} has {first.steps:,} steps, and {other} {series.steps:,}"
            raise _unjoined(first, series, counts)
        else:
            warnings.append(
                f"{series if ours else first} has no coordinate along its rows, so variables "
                "are joined by position, unchecked."
            )
        aligned.append(series)
    return aligned, warnings


def files_side_by_side(series: Sequence[Series]) -> tuple[Array, Array]:
    """Return the steps at which any joined series goes on in another file, and each one's file."""
    found = [one.file_runs() for one in series]
    steps = np.unique(np.concatenate([starts for starts, _ in found]))
    return steps, np.array(
        [files[starts.searchsorted(steps, "right") - 1] for starts, files in found]
    )


def _label(series: Series) -> str:
    """Return a series' files and variables, as a message names them."""
    return f"{series} ({listing(sorted(series.headers[0].data), 2)})"


def _lacking(lacks: Header, has: Header) -> DaskshardError:
    return DaskshardError(
        f"{lacks.file} has no variable {min(has.data - lacks.data)!r}, but {has.file} has. "
        "Name the fields that all files share, or leave one of the files out.",
        file=lacks.file,
    )


def _unjoined(first: Series, other: Series, problem: str) -> DaskshardError:
    one, two = first.headers[0], other.headers[0]
    if one.data & two.data and one.data != two.data:
        return _lacking(two, one)
    axes = "time axes" if one.timed else "axes"
    return DaskshardError(
        f"The {axes} {one.axis!r} disagree: {problem}. "
        "Cut the files to the steps that they share, or leave one out.",
        file=two.file,
    )


def runs(steps: range | Array) -> Iterator[slice]:
    """Yield rising steps as slices of consecutive ones."""
    if isinstance(steps, range):
        yield slice(steps.start, steps.stop)
        return
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(steps) > 1) + 1, len(steps)]):
        yield slice(int(steps[start]), int(steps[stop - 1]) + 1)
