"""Which of a file's axes the rows run along, and which variables only say where values are."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Sequence

from daskshard.sources.conventions.attributes import role_of
from daskshard.sources.netcdf.file import Variable, related
from daskshard.sources.netcdf.stored import StoredArrays

_CALENDAR = ("year", "month", "day", "date", "hour")
# h5netcdf's names for the axes of a plain HDF5 file, and those of `unnamed_axis`.
_UNNAMED_AXIS = re.compile(r"(.*/)?phony_dim_\d+|\d+ rows")


def unnamed_axis(path: str, number: int, length: int) -> str:
    """Make up a name for an array's axis. Only first axes, of one length, are shared."""
    return f"{path}/phony_dim_{number}" if number else f"{length} rows"


def is_unnamed(axis: str) -> bool:
    """Tell whether an axis's name is one that a reader made up."""
    return bool(_UNNAMED_AXIS.fullmatch(axis))


def auxiliary_names(arrays: StoredArrays, known: dict[str, Variable]) -> set[str]:
    """Return the variables that only say where the others' values are: coordinates and bounds."""
    links = ("coordinates", "bounds", "climatology")
    linked = {name for path in arrays for name in related(arrays, path, *links)}
    return linked | {name for name, variable in known.items() if variable.dimensions == (name,)}


def grid_names(arrays: StoredArrays) -> set[str]:
    """Return the other variables that describe the grid: its projection, and unlinked positions."""
    links = ("grid_mapping", "cell_measures", "formula_terms")
    linked = {name for path in arrays for name in related(arrays, path, *links)}
    return linked | {
        path
        for path, array in arrays.items()
        if "grid_mapping_name" in array.attributes or role_of(path, array.attributes) == "site"
    }


def time_axes(arrays: StoredArrays, known: dict[str, Variable]) -> dict[str, str | None]:
    """Return each axis that is time, with the variable that holds its times, if there is one."""
    named_time = {a for v in known.values() for a in v.dimensions if says_time(a, arrays)}
    dated = [(name, v.dimensions[0]) for name, v in known.items() if len(v.shape) == 1 and v.dated]
    # The best variable comes first: the axis's own, then one that says that it is time, then any
    # on an axis that says so. Other dates, such as each station's first day, don't count.
    best_first = [(name, axis) for name, axis in dated if name == axis]
    best_first += [(name, axis) for name, axis in dated if says_time(name, arrays)]
    best_first += [(name, axis) for name, axis in dated if axis in named_time]
    found: dict[str, str | None] = dict.fromkeys(named_time)
    for name, axis in best_first:
        found[axis] = found.get(axis) or name
    return found


def says_time(name: str, arrays: StoredArrays) -> bool:
    """Tell whether an axis or a variable is time, by its name or its attributes."""
    attributes = arrays[name].attributes if name in arrays else {}
    words = posixpath.basename(name), attributes.get("standard_name")
    return "time" in (str(word).lower() for word in words) or str(attributes.get("axis")) == "T"


def row_axis(
    dimension: str | None, variables: Sequence[Variable], times: dict[str, str | None]
) -> str | None:
    """Return the named axis; else time, or the first axis, of the largest variable with one."""
    largest = sorted(variables, key=lambda variable: -math.prod(n or 1 for n in variable.shape))
    axes = [axis for variable in largest for axis in variable.dimensions]
    if dimension is not None:
        return next((a for a in axes if dimension in (a, posixpath.basename(a))), dimension)
    return next((axis for axis in axes if axis in times), axes[0] if axes else None)


def own_coordinate(axis: str, known: dict[str, Variable]) -> str | None:
    """Return the axis's name if a readable variable of that name lies along it alone."""
    variable = known.get(axis)
    return axis if variable and variable.dimensions == (axis,) and variable.coding else None


def is_single(name: str, known: dict[str, Variable], auxiliary: set[str]) -> bool:
    """Tell whether a variable is one value for the whole file, on no axis that any data has."""
    variable = known[name]
    if variable.dimensions == (name,) and variable.shape == (1,):
        return not any(name in v.dimensions for n, v in known.items() if n not in auxiliary)
    return not variable.shape


def snapshot_time(
    arrays: StoredArrays, known: dict[str, Variable], auxiliary: set[str]
) -> str | None:
    """Return the variable that gives the whole file one time, if any does."""
    singles = [
        name
        for name, variable in known.items()
        if says_time(name, arrays)
        or (variable.dated and (name in auxiliary or "time" in name))
        or name.lower() in _CALENDAR
        if is_single(name, known, auxiliary)
    ]

    def fitness(name: str) -> tuple[bool, ...]:
        """A forecast's own time goes before that of its start, though this is called `time`."""
        standard = arrays[known[name].path].attributes.get("standard_name")
        return known[name].dated, str(standard) == "time", says_time(name, arrays)

    return max(singles, key=fitness, default=None)
