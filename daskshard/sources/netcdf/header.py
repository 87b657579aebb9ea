"""What one NetCDF file has to offer: its row axis, the variables along it, and its coordinates."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import posixpath
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import Field
from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.netcdf.file import Variable, open_netcdf, related, variables_of

# Thousands of files on one grid share one copy of it.
_GRIDS: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A coordinate's values, which their stored type rounds by up to `rounding`."""

    name: str
    dimensions: tuple[str, ...]
    values: Array
    unit: str | None
    rounding: float
    labels: frozenset[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Header:
    """One file, as far as the wanted variables go.

    Attributes
    ----------
    known
        All its variables.
    axis, timed
        The row axis, if the file has it, and whether that is time.
    types
        For each wanted variable along that axis, its values' type and whether it needs marks.
    data
        Those of them that are no coordinates.
    key
        The variable that says where each step is.
    coordinates
        The key and the grid, if they were asked for.
    """

    file: File
    known: dict[str, Variable]
    axis: str | None = None
    steps: int = 0
    timed: bool = False
    types: dict[str, tuple[Field, bool]] = dataclasses.field(default_factory=dict)
    data: frozenset[str] = frozenset()
    key: str | None = None
    units: dict[str, str] = dataclasses.field(default_factory=dict)
    coordinates: dict[str, Coordinate] = dataclasses.field(default_factory=dict)

    def named(self, name: str) -> list[str]:
        return _named(name, self.known)

    def notes(self) -> list[str]:
        """Warnings about the variables that give no field."""
        others = [variable for name, variable in self.known.items() if name not in self.types]
        groups = {
            f"without the row axis {self.axis!r}": [
                v.name for v in others if self.axis not in v.dimensions
            ],
            "of types that no tensor holds": [v.name for v in others if self.axis in v.dimensions],
        }
        return [f"Left out variables {why}: {listing(n, 50)}." for why, n in groups.items() if n]


def read_header(
    file: File,
    dimension: str | None,
    wanted: Sequence[str] | None,
    *,
    exact: bool = False,
    key: bool = False,
    grid: bool = False,
) -> Header:
    """With `key` and `grid`, also read the coordinates along the row axis and across it."""
    with open_netcdf(file) as arrays:
        known = variables_of(arrays)
        links = ("coordinates", "bounds", "climatology")
        auxiliary = {name for path in arrays for name in related(arrays, path, *links)}
        auxiliary |= {name for name, v in known.items() if v.dimensions == (name,)}
        if dimension in known and not known[dimension].shape:  # the whole file is one step
            stepped = (name for name in known if name == dimension or name not in auxiliary)
            known |= {name: known[name].as_step(dimension) for name in stepped}
            auxiliary.add(dimension)
        names = [n for name in wanted for n in _named(name, known)] if wanted else list(known)
        chosen = [known[name] for name in names if known[name].coding]
        data = [v for v in chosen if v.path not in auxiliary]
        times = _time_axes(arrays, known)
        axis = _row_axis(dimension, [v for v in data if v.shape] or chosen, times)
        if not (along := [v for v in chosen if axis in v.dimensions]):
            return Header(file, known)
        assert axis is not None
        own = axis if axis in known and known[axis].dimensions == (axis,) else None
        place = times.get(axis) or (own if own and known[own].coding else None)

        needed = [place] if key and place else []
        if grid:
            needed += [name for v in along for name in v.dimensions if name != axis]
            linked = (name for v in along for name in related(arrays, v.path, "coordinates"))
            needed += [n for n in linked if n in known and axis not in known[n].dimensions]
        if key and place and place in times.values() and known[place].settle(arrays, exact)[1]:
            raise DaskshardError(
                f"{place!r} has missing times, so its steps can't be ordered or joined. "
                "Cut those steps from the file."
            )
        usable = (known[name] for name in dict.fromkeys(needed) if name in known)
        return Header(
            file,
            known,
            axis,
            along[0].shape[along[0].dimensions.index(axis)],
            axis in times,
            {v.name: v.settle(arrays, exact) for v in along},
            frozenset(v.name for v in data if axis in v.dimensions),
            place,
            {v.name: str(arrays[v.path].attrs.get("units", "")) for v in data},
            {
                v.name: _coordinate(v, arrays)
                for v in usable
                if v.coding and v.shape and not v.ragged
            },
        )


def _named(name: str, known: dict[str, Variable]) -> list[str]:
    """A variable, or the members of a compound or a group."""
    name = name.lstrip("/")
    return [name] if name in known else [n for n in known if n.startswith((f"{name}.", f"{name}/"))]


def _time_axes(arrays: dict[str, Any], known: dict[str, Variable]) -> dict[str, str | None]:
    """Each axis that is time, with the variable that holds its times, if there is one."""

    def says_time(name: str) -> bool:
        attributes = arrays[name].attrs if name in arrays else {}
        words = posixpath.basename(name), attributes.get("standard_name")
        return "time" in (str(word).lower() for word in words) or str(attributes.get("axis")) == "T"

    axes = {axis: None for v in known.values() for axis in v.dimensions if says_time(axis)}
    times = [
        (name, v.dimensions[0])
        for name, v in known.items()
        if len(v.shape) == 1 and v.coding and v.coding.field.unit and not v.ragged
    ]
    # Other dates, such as each station's first day, don't make their axis time.
    ranks = (
        {axis: name for name, axis in reversed(times) if axis in axes},
        {axis: name for name, axis in reversed(times) if says_time(name)},
        {axis: name for name, axis in times if name == axis},
    )
    return {**axes, **ranks[0], **ranks[1], **ranks[2]}


def _row_axis(
    dimension: str | None, variables: Sequence[Variable], times: dict[str, str | None]
) -> str | None:
    """The named axis; else time, or the first axis, of the largest variable that has one."""
    largest = sorted(variables, key=lambda variable: -math.prod(n or 1 for n in variable.shape))
    axes = [axis for variable in largest for axis in variable.dimensions]
    if dimension is not None:
        return next((a for a in axes if dimension in (a, posixpath.basename(a))), dimension)
    return next((axis for axis in axes if axis in times), axes[0] if axes else None)


def _coordinate(variable: Variable, arrays: dict[str, Any]) -> Coordinate:
    coding, raw = variable.coding, variable.raw(arrays)
    assert coding is not None
    values = coding.decode(variable.name, raw, variable.settle(arrays, coding.wide)[0])
    inexact = values if values.dtype.kind == "f" else raw
    rounding = 0.0
    if inexact.dtype.kind == "f":
        present = inexact[np.isfinite(inexact) & ~coding.missing(raw)]
        rounding = float(np.spacing(np.abs(present).max(initial=0)))
        rounding *= coding.clock.step if coding.clock else 1
    if values.dtype != object:
        digest = hashlib.sha256(values.tobytes()).digest()
        values = _GRIDS.setdefault((digest, values.dtype, values.shape), values)
    attributes = arrays[variable.path].attrs
    labels = {
        (k, str(attributes[k])) for k in ("axis", "standard_name", "units") if k in attributes
    }
    return Coordinate(
        variable.name, variable.dimensions, values, coding.field.unit, rounding, frozenset(labels)
    )
