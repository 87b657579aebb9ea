"""Reading the headers of an input's files, of which other tasks may have read some already."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.meaning.coordinate import MOST_VALUES, Coordinate
from daskshard.core.meaning.meaning import Meaning
from daskshard.core.storage.files import File
from daskshard.sources.bad_files import BadFiles, blaming
from daskshard.sources.netcdf.header import Header, read_header, with_repeated
from daskshard.sources.netcdf.stored import Opener

Readings: TypeAlias = "dict[Hashable, Header | BadFiles]"
"""What came of reading headers, by all that a reading depends on within one input."""

_NO_VALUES = np.zeros(0)


@dataclass(frozen=True)
class HeaderReader:
    """Reads headers with their meanings, or takes them from `readings`, to which it adds its own.

    The result is the same either way. The other attributes are arguments of `read_header`.
    """

    opener: Opener
    dimension: str | None
    exact: bool
    places: bool
    span: bool
    readings: Readings = field(default_factory=dict)
    _values: dict[str, Array] = field(default_factory=dict)  # of coordinates, by their digests

    def header(self, file: File, wanted: tuple[str, ...] | None) -> Header:
        """Return a file's header, or raise `BadFiles`."""

        def read() -> Header:
            options = {"exact": self.exact, "places": self.places, "span": self.span}
            return read_header(self.opener, file, self.dimension, wanted, meanings=True, **options)

        return self._once((file, wanted), file, read)

    def with_repeated(self, header: Header, names: Sequence[str]) -> Header:
        """Return a header with some variables that lack its row axis, or raise `BadFiles`."""

        def read() -> Header:
            with self.opener(header.file, None) as arrays:
                return with_repeated(header, arrays, names, self.exact)

        key = header.file, header.axis, header.steps, tuple(header.types), tuple(names)
        return self._once(key, header.file, read)

    def for_another_task(self) -> Readings:
        """Return the readings without the values of large grids, which every task would send."""
        return {
            key: _with_coordinates(one, _emptied) if isinstance(one, Header) else one
            for key, one in self.readings.items()
        }

    def _once(self, key: Hashable, file: File, read: Callable[[], Header]) -> Header:
        found = self.readings.get(key)
        if isinstance(found, BadFiles):
            raise found.as_result()
        if found:
            lacking = {one.digest for one in _coordinates(found) if one.is_thinned}
            if lacking <= self._values.keys():  # or else it is the first file on its grid
                return _with_coordinates(found, self._filled) if lacking else found
        try:
            with blaming(file.path, file):
                self.readings[key] = header = read()
        except BadFiles as bad:
            self.readings[key] = bad.as_result()
            raise
        self._values.update((one.digest, one.values) for one in _coordinates(header))
        return header

    def _filled(self, one: Coordinate) -> Coordinate:
        return replace(one, values=self._values[one.digest]) if one.is_thinned else one


def _emptied(one: Coordinate) -> Coordinate:
    return replace(one, values=_NO_VALUES) if one.values.size > MOST_VALUES else one


def _with_coordinates(header: Header, change: Callable[[Coordinate], Coordinate]) -> Header:
    def changed(meaning: Meaning) -> Meaning:
        axes = (replace(a, coordinate=a.coordinate and change(a.coordinate)) for a in meaning.axes)
        coordinates = map(change, meaning.coordinates)
        return replace(meaning, axes=tuple(axes), coordinates=tuple(coordinates))

    return replace(header, meanings={name: changed(own) for name, own in header.meanings.items()})


def _coordinates(header: Header) -> Iterator[Coordinate]:
    for meaning in header.meanings.values():
        yield from (axis.coordinate for axis in meaning.axes if axis.coordinate)
        yield from meaning.coordinates
