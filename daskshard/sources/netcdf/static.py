"""Variables without the row axis, which each row repeats if they are asked for by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.netcdf.header import Header
from daskshard.sources.netcdf.header_reader import HeaderReader
from daskshard.sources.netcdf.series import Series, no_variable


@dataclass(frozen=True)
class Repeater:
    """Adds such variables to the series that make the rows."""

    reader: HeaderReader

    def with_fields(
        self, series: Sequence[Series], others: Sequence[Header], wanted: Sequence[str]
    ) -> list[Series]:
        """Add the wanted fields that no series gives, from its own files or one of the `others`."""
        headers = [header for one in series for header in one.headers] + list(others)
        taken = {name for one in series for name in one.names}
        own: dict[Series, dict[str, str]] = {one: {} for one in series}
        apart: dict[Header, dict[str, str]] = {}
        for name in wanted:
            if any(n in taken for header in headers for n in header.named(name)):
                continue
            axis = headers[0].axis
            if holding := [one for one in series if _variables(one, name)]:
                own[holding[0]] |= _variables(holding[0], name)
            elif series and (files := [h for h in others if h.repeatable(name, axis)]):
                names = apart.setdefault(_sole(files, name), {})
                names |= {n: n for n in files[0].repeatable(name, axis)}
            else:
                raise no_variable(name, headers, axis)
        within = [self._within(one, names) for one, names in own.items()]
        return within + [self._beside(series[0], *pair) for pair in apart.items()]

    def with_series(self, series: Sequence[Series], static: Sequence[Series]) -> list[Series]:
        """Add the entries of `variables` that `is_static`."""
        found = list(series)
        for one in static:
            files = [header.file for header in one.headers]
            for number, other in enumerate(found[: len(series)]):
                if files == [header.file for header in other.headers]:
                    found[number] = self._within(other, one.names)
                    break
            else:
                (name,) = one.names.values()
                found.append(self._beside(series[0], _sole(one.headers, name), one.names))
        return found

    def _within(self, series: Series, names: dict[str, str]) -> Series:
        """Return a series with more fields, of which each file's steps repeat that file's own."""
        if not names:
            return series
        headers = [self._read(header, [*names.values()]) for header in series.headers]
        return replace(series, headers=headers, names=series.names | names)

    def _beside(self, rows: Series, header: Header, names: dict[str, str]) -> Series:
        """Return one file's variables as a series that is as long as `rows`."""
        along = Header(header.file, header.known, rows.headers[0].axis, rows.steps)
        return Series([self._read(along, [*names.values()])], names, static=True)

    def _read(self, header: Header, names: Sequence[str]) -> Header:
        for name in names:
            if header.repeatable(name, header.axis) != [name]:
                raise no_variable(name, [header], header.axis)
        return self.reader.with_repeated(header, names)


def is_static(one: Series, named: Sequence[Series]) -> bool:
    """Tell whether an entry of `variables` lacks the row axis, which one of the others has."""
    header, (name,) = one.headers[0], one.names.values()
    with_rows = [other for other in named if other.headers[0].types]
    if not with_rows or any(own.timed for own in one.headers):
        return False
    rows = next((other for other in with_rows if other.headers[0].timed), with_rows[0])
    first = rows.headers[0]
    if not header.repeatable(name, first.axis):
        return False
    if not any(own.types for own in one.headers):
        return True
    # Files may call their row axes otherwise, so only an axis of the others' grid is surely none.
    on_grid = any(header.axis in first.known[own].dimensions for own in first.types)
    joins_by_position = one.steps == rows.steps and not (header.key and first.key)
    return first.timed and on_grid and not joins_by_position


def _variables(series: Series, name: str) -> dict[str, str]:
    """Return the fields that a name gives, by repeating variables of a series' own files."""
    return {n: n for header in series.headers for n in header.repeatable(name, header.axis)}


def _sole(headers: Sequence[Header], name: str) -> Header:
    if len(headers) > 1:
        raise DaskshardError(
            f"{name!r} has no row axis, so each row repeats it, but several files have it: "
            f"{listing((header.file for header in headers), 3)}. Keep one of them.",
            file=headers[1].file,
        )
    return headers[0]
