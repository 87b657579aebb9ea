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
from daskshard.sources.netcdf.stored import StoredArrays

# Thousands of files on one grid share one copy of it.
_GRIDS: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A coordinate's values, which their stored type rounds by up to `rounding`.

    `labels` are the attributes by which it is recognized under another name.
    """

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
        For each wanted variable along that axis, its `value_type`.
    data
        Those of them that are no coordinates.
    key
        The variable that says where each step is.
    units
        The `units` attribute of each variable that is no coordinate.
    coordinates
        The key and the grid, if they were asked for.
    """

    file: File
    known: dict[str, Variable]
    axis: str | None = None
    steps: int = 0
    timed: bool = False
    types: dict[str, Field] = dataclasses.field(default_factory=dict)
    data: frozenset[str] = frozenset()
    key: str | None = None
    units: dict[str, str] = dataclasses.field(default_factory=dict)
    coordinates: dict[str, Coordinate] = dataclasses.field(default_factory=dict)

    def named(self, name: str) -> list[str]:
        """Return the variables that a name in `fields` stands for."""
        return _named(name, self.known)

    def warnings(self) -> list[str]:
        """Return warnings about the variables that give no field."""
        others = [variable for name, variable in self.known.items() if name not in self.types]
        off_axis = [v.name for v in others if self.axis not in v.dimensions]
        untyped = [v.name for v in others if self.axis in v.dimensions]
        causes = {
            f"without the row axis {self.axis!r}": off_axis,
            "of types that no tensor holds": untyped,
        }
        return [
            f"Left out variables {cause}: {listing(names, 50)}."
            for cause, names in causes.items()
            if names
        ]


def read_header(
    file: File,
    dimension: str | None,
    wanted: Sequence[str] | None,
    *,
    exact: bool = False,
    key: bool = False,
    grid: bool = False,
) -> Header:
    """Find a file's row axis, and the wanted variables along it.

    With `key`, also read the coordinate along that axis, and with `grid` those across it.
    """
    with open_netcdf(file) as arrays:
        known = variables_of(arrays)
        auxiliary = _auxiliary(arrays, known)
        if dimension in known and not known[dimension].shape:  # the whole file is one step
            stepped = [name for name in known if name == dimension or name not in auxiliary]
            known |= {name: known[name].as_step(dimension) for name in stepped}
            auxiliary.add(dimension)

        names = [n for name in wanted for n in _named(name, known)] if wanted else list(known)
        readable = [known[name] for name in names if known[name].coding]
        data = [variable for variable in readable if variable.path not in auxiliary]
        time_axes = _time_axes(arrays, known)
        axis = _row_axis(dimension, [v for v in data if v.shape] or readable, time_axes)
        with_rows = [variable for variable in readable if axis in variable.dimensions]
        if axis is None or not with_rows:
            return Header(file, known)

        key_name = time_axes.get(axis) or _own_coordinate(axis, known)
        to_read = []
        if key and key_name:
            if key_name in time_axes.values():
                _require_every_time(known[key_name], arrays, exact)
            to_read.append(key_name)
        if grid:
            to_read += _grid_names(with_rows, axis, arrays, known)
        return Header(
            file,
            known,
            axis=axis,
            steps=with_rows[0].shape[with_rows[0].dimensions.index(axis)],
            timed=axis in time_axes,
            types={v.name: v.value_type(arrays, exact) for v in with_rows},
            data=frozenset(v.name for v in data if axis in v.dimensions),
            key=key_name,
            units={v.name: str(arrays[v.path].attributes.get("units", "")) for v in data},
            coordinates=_read_coordinates(to_read, arrays, known),
        )


def _auxiliary(arrays: StoredArrays, known: dict[str, Variable]) -> set[str]:
    """Return the variables that only say where the others' values are: coordinates and bounds."""
    links = ("coordinates", "bounds", "climatology")
    linked = {name for path in arrays for name in related(arrays, path, *links)}
    return linked | {name for name, variable in known.items() if variable.dimensions == (name,)}


def _own_coordinate(axis: str, known: dict[str, Variable]) -> str | None:
    """Return the axis's name if a readable variable of that name lies along it alone."""
    variable = known.get(axis)
    return axis if variable and variable.dimensions == (axis,) and variable.coding else None


def _require_every_time(times: Variable, arrays: StoredArrays, exact: bool) -> None:
    if times.value_type(arrays, exact).null_rows:
        raise DaskshardError(
            f"{times.name!r} has missing times, so its steps can't be ordered or joined. "
            "Cut those steps from the file."
        )


def _grid_names(
    variables: Sequence[Variable], axis: str, arrays: StoredArrays, known: dict[str, Variable]
) -> list[str]:
    """Return the variables' other axes, and the coordinates that they name across the row axis."""
    axes = [name for variable in variables for name in variable.dimensions if name != axis]
    linked = [name for v in variables for name in related(arrays, v.path, "coordinates")]
    return axes + [name for name in linked if name in known and axis not in known[name].dimensions]


def _read_coordinates(
    names: Sequence[str], arrays: StoredArrays, known: dict[str, Variable]
) -> dict[str, Coordinate]:
    """Read those of the named variables that exist and can be coordinates."""
    variables = [known[name] for name in dict.fromkeys(names) if name in known]
    usable = [v for v in variables if v.coding and v.shape and not v.ragged]
    return {variable.name: _coordinate(variable, arrays) for variable in usable}


def _named(name: str, known: dict[str, Variable]) -> list[str]:
    """Return a variable's own name, or those of the members of a compound or a group."""
    name = name.lstrip("/")
    return [name] if name in known else [n for n in known if n.startswith((f"{name}.", f"{name}/"))]


def _time_axes(arrays: StoredArrays, known: dict[str, Variable]) -> dict[str, str | None]:
    """Return each axis that is time, with the variable that holds its times, if there is one."""

    def says_time(name: str) -> bool:
        attributes = arrays[name].attributes if name in arrays else {}
        words = posixpath.basename(name), attributes.get("standard_name")
        return "time" in (str(word).lower() for word in words) or str(attributes.get("axis")) == "T"

    named_time = {axis for v in known.values() for axis in v.dimensions if says_time(axis)}
    dated = [
        (name, v.dimensions[0])
        for name, v in known.items()
        if len(v.shape) == 1 and v.coding and v.coding.field.unit and not v.ragged
    ]
    # The best variable comes first: the axis's own, then one that says that it is time, then any
    # on an axis that says so. Other dates, such as each station's first day, don't count.
    best_first = [(name, axis) for name, axis in dated if name == axis]
    best_first += [(name, axis) for name, axis in dated if says_time(name)]
    best_first += [(name, axis) for name, axis in dated if axis in named_time]
    found: dict[str, str | None] = dict.fromkeys(named_time)
    for name, axis in best_first:
        found[axis] = found.get(axis) or name
    return found


def _row_axis(
    dimension: str | None, variables: Sequence[Variable], times: dict[str, str | None]
) -> str | None:
    """Return the named axis; else time, or the first axis, of the largest variable with one."""
    largest = sorted(variables, key=lambda variable: -math.prod(n or 1 for n in variable.shape))
    axes = [axis for variable in largest for axis in variable.dimensions]
    if dimension is not None:
        return next((a for a in axes if dimension in (a, posixpath.basename(a))), dimension)
    return next((axis for axis in axes if axis in times), axes[0] if axes else None)


def _coordinate(variable: Variable, arrays: StoredArrays) -> Coordinate:
    """Read a coordinate's values, and find how much their stored type has rounded them."""
    coding, raw = variable.coding, variable.raw(arrays)
    assert coding is not None
    values = coding.decode(variable.name, raw, variable.value_type(arrays, coding.wide))
    inexact = values if values.dtype.kind == "f" else raw
    rounding = 0.0
    if inexact.dtype.kind == "f":
        present = inexact[np.isfinite(inexact) & ~coding.missing(raw)]
        rounding = float(np.spacing(np.abs(present).max(initial=0)))
        rounding *= coding.clock.step if coding.clock else 1
    if values.dtype != object:
        digest = hashlib.sha256(values.tobytes()).digest()
        values = _GRIDS.setdefault((digest, values.dtype, values.shape), values)
    attributes = arrays[variable.path].attributes
    labels = {
        (k, str(attributes[k])) for k in ("axis", "standard_name", "units") if k in attributes
    }
    return Coordinate(
        variable.name, variable.dimensions, values, coding.field.unit, rounding, frozenset(labels)
    )
