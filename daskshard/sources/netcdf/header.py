"""What one file has to offer: its row axis, and the variables along it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, replace

from daskshard.core.meaning.coordinate import Coordinate
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.meaning.span import Span
from daskshard.core.schema import Field
from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.conventions.times import has_unclear_origin
from daskshard.sources.netcdf import axes
from daskshard.sources.netcdf.file import Variable, variables_of
from daskshard.sources.netcdf.meanings import Describer
from daskshard.sources.netcdf.scanning import value_type
from daskshard.sources.netcdf.stored import Opener, StoredArrays

_FEW_STEPS = 2**20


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
    grid
        The variables that only say where values are, which nobody misses among the fields.
    other_rows
        The axes besides the row axis that seem to run along rows too, as a second time does.
    key
        The variable that says where each step is.
    snapshot_time
        The one time of the whole file, if the row axis is only a guess for want of an axis of time.
    file_warnings
        As in a `Description`.
    caveats
        More of those, which must name this very file. They come with the meanings.
    meanings, places, span
        Where they were asked for: the meanings of the wanted variables and of the key, the key's
        values, and the time that those cover.
    """

    file: File
    known: dict[str, Variable]
    axis: str | None = None
    steps: int = 0
    timed: bool = False
    types: dict[str, Field] = dataclasses.field(default_factory=dict)
    data: frozenset[str] = frozenset()
    grid: frozenset[str] = frozenset()
    other_rows: frozenset[str] = frozenset()
    key: str | None = None
    snapshot_time: str | None = None
    file_warnings: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    meanings: Meanings = dataclasses.field(default_factory=dict)
    places: Coordinate | None = None
    span: Span | None = None

    def named(self, name: str) -> list[str]:
        """Return the variables that a name in `fields` stands for."""
        return _named(name, self.known)

    def repeatable(self, name: str, axis: str | None) -> list[str]:
        """Return the variables that a name stands for, if each row along `axis` can repeat them."""
        variables = [self.known[own] for own in self.named(name)]
        return [
            variable.name
            for variable in variables
            if _is_repeatable(variable, axis) and self.other_rows.isdisjoint(variable.dimensions)
        ]

    def warnings(self) -> list[str]:
        """Return warnings about the variables that give no field."""
        others = [variable for name, variable in self.known.items() if name not in self.types]
        off_axis = [v for v in others if self.axis not in v.dimensions]
        causes = {
            f"without the row axis {self.axis!r}": [v for v in off_axis if v.path not in self.grid],
            "of types that a field can't hold": [v for v in others if self.axis in v.dimensions],
        }
        return [
            f"Left out variables {cause}: {listing((v.name for v in variables), 50)}. "
            "With `fields` (--fields), you choose the variables yourself."
            for cause, variables in causes.items()
            if variables
        ]


def _is_repeatable(variable: Variable, axis: str | None) -> bool:
    # Without names, a first axis of another length is likelier a mistake than no row axis.
    has_rows = axis in variable.dimensions or any(map(axes.is_unnamed, variable.dimensions[:1]))
    return bool(variable.coding) and not (variable.ragged or has_rows)


def read_header(
    opener: Opener,
    file: File,
    dimension: str | None,
    wanted: Sequence[str] | None,
    *,
    exact: bool = False,
    meanings: bool = False,
    places: bool = False,
    span: bool = False,
) -> Header:
    """Find a file's row axis, and the wanted variables along it.

    The last three options ask for the attributes of their names; `span` needs `meanings`, and
    comes unasked if it is cheap, since an append may bring further files.
    """
    with opener(file, None) as arrays:
        header = header_of(file, arrays, dimension, wanted, exact)
        if header.axis is None or not meanings:
            return header
        known, key = header.known, header.key
        describer = Describer(arrays, known, header.axis, header.types)
        found = {name: describer.meaning(known[name]) for name in (*header.types, key) if name}
        caveats = _caveats([known[name] for name in found], arrays, exact)
        header = replace(header, meanings=found, caveats=caveats)
        if key and places:
            if header.timed:
                _require_every_time(known[key], arrays, exact)
            header = replace(header, places=describer.coordinate(key))
        if key and meanings and (span or header.steps <= _FEW_STEPS):
            header = replace(header, span=describer.span(file, known[key], found))
        return header


def with_repeated(
    header: Header, arrays: StoredArrays, names: Sequence[str], exact: bool
) -> Header:
    """Return the header with some variables that lack its row axis, as if each step had them."""
    axis, stored = str(header.axis), variables_of(arrays)
    describer = Describer(arrays, stored, axis, [*header.types, *names])
    known, types, meanings = dict(header.known), dict(header.types), dict(header.meanings)
    warnings = list(header.file_warnings)
    for name in names:
        require_clear_origin(stored[name])
        types[name], coding, warning = value_type(stored[name].as_step(axis), arrays, exact)
        known[name] = replace(stored[name].as_step(axis, header.steps), coding=coding)
        meanings[name] = describer.meaning(known[name])
        warnings += [warning] if warning else []
    return replace(
        header,
        known=known,
        types=types,
        meanings=meanings,
        file_warnings=tuple(warnings),
        caveats=header.caveats + _caveats([known[name] for name in names], arrays, exact),
    )


def _caveats(variables: Sequence[Variable], arrays: StoredArrays, exact: bool) -> tuple[str, ...]:
    codings = {variable.path: variable.coding for variable in variables}
    return tuple(
        text
        for path, coding in codings.items()
        if coding and (caveats := arrays[path].caveats)
        for text in caveats(coding, exact)
    )


def header_of(
    file: File,
    arrays: StoredArrays,
    dimension: str | None,
    wanted: Sequence[str] | None,
    exact: bool,
    *,
    whole: bool = True,
) -> Header:
    """Return the header of open variables, but for their meanings.

    Unless they are a `whole` file, one step of them is never taken for a snapshot.
    """
    known = variables_of(arrays)
    auxiliary = axes.auxiliary_names(arrays, known)
    if whole and dimension in known and axes.is_single(dimension, known, auxiliary):  # one step
        stepped = [name for name in known if name == dimension or name not in auxiliary]
        known |= {
            n: known[n].as_step(dimension) for n in stepped if dimension not in known[n].dimensions
        }
        auxiliary.add(dimension)

    names = [n for name in wanted for n in _named(name, known)] if wanted else list(known)
    readable = [known[name] for name in names if known[name].coding]
    data = [variable for variable in readable if variable.path not in auxiliary]
    times = axes.time_axes(arrays, known)
    axis = axes.row_axis(dimension, [v for v in data if v.shape] or readable, times)
    if wanted and axis not in times:
        # Time may be named as a coordinate alone, beside data that each step is to repeat.
        others = [v for v in readable if v.name in wanted and axis not in v.dimensions]
        theirs = axes.row_axis(dimension, others, times)
        axis = theirs if theirs in times else axis
    with_rows = [variable for variable in readable if axis in variable.dimensions]
    lengths = {a: n for v in known.values() for a, n in zip(v.dimensions, v.shape, strict=True)}
    other_rows = frozenset(own for own in times if lengths[own] > 1)
    if axis is None or not with_rows:
        return Header(file, known, other_rows=other_rows)
    if whole and lengths[axis] > 1:  # as labels on an axis of their own are
        shared = {a for v in known.values() if axis in v.dimensions for a in v.dimensions}
        firsts = {own for v in known.values() for own in v.dimensions[:1]}
        other_rows |= {own for own in firsts - shared if lengths[own] == lengths[axis]}

    for variable in with_rows:
        require_clear_origin(variable)
    types = {variable.name: value_type(variable, arrays, exact) for variable in with_rows}
    known |= {name: replace(known[name], coding=own.coding) for name, own in types.items()}
    cuts_images = dimension is None and axis not in times and any(len(v.shape) > 1 for v in data)
    return Header(
        file,
        known,
        axis=axis,
        steps=with_rows[0].shape[with_rows[0].dimensions.index(axis)],
        timed=axis in times,
        types={name: own.field for name, own in types.items()},
        data=frozenset(v.name for v in data if axis in v.dimensions),
        grid=frozenset(auxiliary | axes.grid_names(arrays)),
        other_rows=other_rows,
        key=times.get(axis) or axes.own_coordinate(axis, known),
        snapshot_time=axes.snapshot_time(arrays, known, auxiliary) if cuts_images else None,
        file_warnings=tuple(own.warning for own in types.values() if own.warning),
    )


def require_clear_origin(variable: Variable) -> None:
    """Raise for times that can only be given as the numbers that they are stored as."""
    coding = variable.coding
    if coding and not coding.clock and (unit := coding.field.unit) and has_unclear_origin(unit):
        raise DaskshardError(
            f"{variable.name!r} counts {unit!r}, whose date can be read in more than one way, or "
            "only in part. Write it like 2014-03-02 06:00:00 -06:00, or name the other fields."
        )


def _require_every_time(times: Variable, arrays: StoredArrays, exact: bool) -> None:
    if value_type(times, arrays, exact).field.null_rows:
        raise DaskshardError(
            f"{times.name!r} has missing times, so its steps can't be ordered or joined. "
            "Cut those steps from the file."
        )


def _named(name: str, known: dict[str, Variable]) -> list[str]:
    """Return a variable's own name, or those of the members of a compound or a group."""
    name = name.lstrip("/")
    return [name] if name in known else [n for n in known if n.startswith((f"{name}.", f"{name}/"))]
