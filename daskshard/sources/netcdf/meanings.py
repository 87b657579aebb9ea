"""What one NetCDF file says of its variables: their meanings, and the times that they cover."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskshard.core.meaning.coordinate import Coordinate
from daskshard.core.meaning.meaning import Axis, Meaning, Meanings
from daskshard.core.meaning.span import Span
from daskshard.core.storage.files import File
from daskshard.core.storage.probing import tolerating
from daskshard.errors import DaskshardError
from daskshard.sources.conventions.attributes import (
    coordinate_of,
    meaning_of,
    role_of,
    standard_name,
)
from daskshard.sources.conventions.coding import Coding
from daskshard.sources.netcdf.axes import is_unnamed
from daskshard.sources.netcdf.file import Variable, related
from daskshard.sources.netcdf.stored import StoredArrays

# Single values that go on from file to file as time does.
_RUNNING = re.compile(r"year|month|day|hour|season|expver|(orbit|cycle|pass|granule)(_n\w+)?")
_SINGLE_LEVEL = re.compile(r"p?lev|(pressure_)?level")
_LEVELS = re.compile(rf"({_SINGLE_LEVEL.pattern}|pres(sure)?|depth|height|wavelength)s?|z")


@dataclass
class Describer:
    """Reads the meanings of an open file's variables along `axis`. Each coordinate is read once.

    `fields` are the variables that are read.
    """

    arrays: StoredArrays
    known: dict[str, Variable]
    axis: str
    fields: Container[str]
    _coordinates: dict[tuple[str, bool], Coordinate | None] = field(default_factory=dict)

    def meaning(self, variable: Variable) -> Meaning:
        """Return what a variable's attributes and coordinates say of one step of it."""
        assert variable.coding is not None
        attributes = {} if variable.member else self.arrays[variable.path].attributes
        meaning = meaning_of(attributes, variable.coding)
        across = list(zip(variable.dimensions, variable.shape, strict=True))
        del across[variable.dimensions.index(self.axis)]
        names = {name for name, _ in across}
        linked = related(self.arrays, variable.path, "coordinates")
        coordinates = [
            self._grid_coordinate(name, self._is_single(name, variable))
            for name in dict.fromkeys([*linked, *self._positions])
            if name in self.known and name not in (*names, self.axis, variable.name)
            if {*self.known[name].dimensions} <= names or self._is_single(name, variable)
            if not _RUNNING.fullmatch(posixpath.basename(name).lower())
        ]
        certain = {*names, *(coordinate.name for coordinate in coordinates if coordinate)}
        coordinates += [
            replace(guess, guessed=True)
            for guess in (*self._levels, *self._repeated_grids)
            if {*guess.axes} <= names and guess.name not in certain
        ]
        return replace(
            meaning,
            classes=variable.classes or meaning.classes,
            axes=tuple(self._axis(name, length) for name, length in across),
            coordinates=tuple(filter(None, coordinates)),
        )

    @cached_property
    def _positions(self) -> list[str]:
        """The variables that say where values are, whether or not any variable links to them."""
        return [
            name
            for name, variable in self.known.items()
            if not variable.member and _is_position(variable, self.arrays[name].attributes)
        ]

    @cached_property
    def _levels(self) -> list[Coordinate]:
        """The levels that lie along another axis than the rows', such as `pressure(level)`."""
        found = (
            self._grid_coordinate(name)
            for name, variable in self.known.items()
            if len(variable.shape) == 1 and variable.dimensions != (self.axis,)
            if not variable.member and _names_levels(name, self.arrays[name].attributes)
        )
        return list(filter(None, found))

    @cached_property
    def _repeated_grids(self) -> list[Coordinate]:
        """The maps of latitude and longitude that each step repeats, unless they are fields."""
        found: list[Coordinate] = []
        for name in self._positions:
            variable = self.known[name]
            is_map = len(variable.shape) > 2 and variable.dimensions[0] == self.axis
            if is_map and all(variable.shape) and variable.coding and name not in self.fields:
                with tolerating(DaskshardError):
                    ends = set(self._end_steps(variable, variable.coding))
                    if len(ends) == 1:  # else it moves, as a satellite's swath does
                        found += ends
        return found

    def _end_steps(self, variable: Variable, coding: Coding) -> Iterator[Coordinate]:
        attributes = self.arrays[variable.path].attributes
        for step in {0, variable.shape[0] - 1}:
            raw = variable.raw(self.arrays, 0, slice(step, step + 1))[0]
            yield coordinate_of(variable.name, variable.dimensions[1:], raw, coding, attributes)

    def _is_single(self, name: str, variable: Variable) -> bool:
        """Tell whether a coordinate is one value on axes of its own, which is as good as none."""
        own = self.known[name]
        return set(own.shape) == {1} and not {*own.dimensions} & {*variable.dimensions}

    def _axis(self, name: str, length: int) -> Axis:
        if name in self.known and self.known[name].dimensions == (name,):
            return Axis(name, length, self._grid_coordinate(name))
        return Axis(None if is_unnamed(name) else name, length)

    def _grid_coordinate(self, name: str, single: bool = False) -> Coordinate | None:
        """Return a coordinate across the rows. One that can't be decoded holds up no field."""
        if (name, single) not in self._coordinates:
            self._coordinates[name, single] = None
            with tolerating(DaskshardError):
                self._coordinates[name, single] = self.coordinate(name, single)
        return self._coordinates[name, single]

    def coordinate(self, name: str, single: bool = False) -> Coordinate | None:
        """Read a variable as a coordinate, without axes if `single`; None if it can't be one."""
        variable = self.known[name]
        if variable.coding is None or variable.ragged:
            return None
        raw, attributes = variable.raw(self.arrays), self.arrays[variable.path].attributes
        raw, axes = (raw.reshape(()), ()) if single else (raw, variable.dimensions)
        return coordinate_of(name, axes, raw, variable.coding, attributes)

    def span(self, file: File, key: Variable, meanings: Meanings) -> Span | None:
        """Return the span of the dates in `key`, or None if it holds none."""
        if not (key.coding and key.dated):
            return None
        raw = key.raw(self.arrays)
        with tolerating(DaskshardError):  # whoever reads them says what is wrong
            times = coordinate_of(key.name, (), raw[~key.coding.missing(raw)], key.coding, {})
            if times.values.size and np.isfinite(times.values).all():
                # Observations that each have a place of their own may well share a time.
                moving = any(self.known[n].dimensions == (self.axis,) for n in self._positions)
                track = None if moving and key.name != self.axis else "steps"
                span = Span.of(
                    file,
                    key.name,
                    times.values,
                    str(times.unit),
                    rounding=times.rounding,
                    track=track,
                )
                return replace(span, place=_place(meanings))
        return None


def _is_position(variable: Variable, attributes: dict[str, Any]) -> bool:
    """Tell what names a site, or is a single level or member, from data such as a depth of snow."""
    if role_of(variable.name, attributes) == "site":
        return True
    name = posixpath.basename(variable.name).lower()
    is_level = str(attributes.get("axis")) == "Z" or _SINGLE_LEVEL.fullmatch(name)
    is_member = name != "number" and standard_name(name, attributes) == "realization"
    return not variable.shape and bool(is_level or is_member)


def _names_levels(name: str, attributes: dict[str, Any]) -> bool:
    is_declared = str(attributes.get("axis")) == "Z" or "positive" in attributes
    return is_declared or bool(_LEVELS.fullmatch(posixpath.basename(name).lower()))


def _place(meanings: Meanings) -> frozenset[tuple[str, Hashable]]:
    """Return what tells a file from those of another place or member, which share its times."""
    along_axes = (axis.coordinate for meaning in meanings.values() for axis in meaning.axes)
    others = (coordinate for meaning in meanings.values() for coordinate in meaning.coordinates)
    extents = defaultdict(set)
    for coordinate in {*filter(None, along_axes), *others}:
        extents[coordinate.label("standard_name") or coordinate.name].add(_extent(coordinate))
    return frozenset((name, frozenset(own)) for name, own in extents.items())


def _extent(coordinate: Coordinate) -> Hashable:
    """Return a coordinate's extremes, which depend on neither its name, its order nor its type."""
    values = coordinate.values[coordinate.values == coordinate.values]
    if not values.size or values.dtype.kind not in "iufO":
        return None
    ends = values.min(), values.max()
    if values.dtype.kind == "O":
        return ends
    return tuple(f"{end:.5g}" if end % 1 else f"{end:.0f}" for end in ends)
