"""The meanings of files whose steps make rows together: within each series, and across a join."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskshard.core.meaning.axes import counterpart, is_moment
from daskshard.core.meaning.comparison import compare
from daskshard.core.meaning.coordinate import Coordinate
from daskshard.core.meaning.meaning import Meaning, Meanings
from daskshard.core.meaning.mismatch import (
    JOIN,
    NAMED_JOIN,
    SERIES,
    WINDOWED,
    WITHIN_ROWS,
    Findings,
)
from daskshard.core.meaning.reconciling import Conversions, Report, chained, reconcile
from daskshard.errors import DaskshardError
from daskshard.sources.netcdf.header import Header
from daskshard.sources.netcdf.series import Series, files_side_by_side


@dataclass(frozen=True)
class Agreement:
    """The fields' common meanings, and the `conversions` of each file of each series."""

    meanings: Meanings
    conversions: list[list[Conversions]]
    findings: Findings
    warnings: list[str]


def agree(series: Sequence[Series], windowed: bool, named: bool) -> Agreement:
    """Bring each series to its first file's meanings, and to the grids of the series before it.

    `named` tells whether the job names the variables, which then have the same axes.
    """
    findings, warnings = Findings(), []
    relation = WINDOWED if windowed else WITHIN_ROWS if len(series) > 1 else SERIES
    meanings: Meanings = {}
    conversions = []
    grids: dict[Meaning, object] = {}  # of the fields so far, each with a file that has it
    for one in series:
        reports = [_report(one, header) for header in one.headers]
        own, by_file = reconcile(reports, relation, findings)
        file = one.headers[0].file
        onto_grids: Conversions = {}
        join = replace(JOIN, known_axes=frozenset(a.name for grid in grids for a in grid.axes))
        for name in own:
            for number, (grid, grid_file) in enumerate(grids.items()):
                same_names = {a.name for a in grid.axes} == {a.name for a in own[name].axes}
                how = NAMED_JOIN if named and (same_names or not number) else join
                conversion, own[name], _, mismatches = compare(grid, own[name], how)
                for mismatch in mismatches:
                    findings.add(name, mismatch, grid_file, file)
                if conversion:
                    onto_grids = chained(onto_grids, {name: (conversion,)})
        for meaning in own.values():
            along_axes = tuple(c for c in meaning.coordinates if c.shape)
            grids.setdefault(Meaning(axes=meaning.axes, coordinates=along_axes), file)
        meanings |= own
        conversions.append([chained(first, onto_grids) for first in by_file])
        if one is not series[0] and not one.static:
            warnings += _check_pairs(series[0], one, findings)
    return Agreement(meanings, conversions, findings, warnings)


def _report(series: Series, header: Header) -> Report:
    variables = series.variables(header)
    meanings = {field: header.meanings[variable.name] for field, variable in variables.items()}
    return Report(header.file, variables, meanings)


def _check_pairs(first: Series, other: Series, findings: Findings) -> list[str]:
    """Check that the files which share rows are of one member or site, and return warnings."""
    pairs = np.unique(files_side_by_side([first, other])[1], axis=1).T.tolist()
    repeated, unchecked = first.repeats_across_files(), False
    varying = _varying(first) | _varying(other)
    for one, two in ((first.headers[a], other.headers[b]) for a, b in pairs):
        ours, theirs = _where(one, varying), _where(two, varying)
        # The moments at which two instruments saw one scene may differ a little.
        moments = {scalar.name for scalar in ours.scalars if is_moment(scalar)}
        for mismatch in compare(ours, theirs, JOIN).mismatches:
            if repeated and mismatch.coordinate not in moments:
                name = mismatch.coordinate
                raise DaskshardError(
                    f"Some steps come twice, so files were paired that differ in {name!r}: "
                    f"{mismatch.clause(one.file, two.file)}. Put the files that belong together in "
                    f"folders like {name}=1.",
                    file=two.file,
                )
            findings.add(next(iter(other.names)), mismatch, one.file, two.file)
        telling = (scalar for scalar in ours.scalars if scalar.name in varying)
        unchecked |= not any(counterpart(scalar, theirs.scalars) for scalar in telling)
    if not (repeated and unchecked):
        return []
    return [
        f"The steps of {first} come twice, so those of {other} are joined to them by the order of "
        "the files, unchecked. Put the files that belong together in folders like run=1."
    ]


def _scalars(header: Header) -> list[Coordinate]:
    """Return the single coordinates of all that is read from a file, on an axis or not."""
    meanings = header.meanings.values()
    on_axes = (a.coordinate for m in meanings for a in m.axes if a.coordinate and a.length == 1)
    singles = [replace(c, axes=(), shape=(), values=c.values.reshape(())) for c in on_axes]
    return list(dict.fromkeys([*(c for meaning in meanings for c in meaning.scalars), *singles]))


def _varying(series: Series) -> set[str]:
    """Return the names of the single coordinates that differ between a series' files."""
    by_file = [{c.name: c.digest for c in _scalars(header)} for header in series.headers]
    counts = Counter(name for name, _ in {pair for own in by_file for pair in own.items()})
    return {name for name, count in counts.items() if count > 1}


def _where(header: Header, varying: Container[str]) -> Meaning:
    """Return what joined files should share. A variable that keeps to one level has its own."""
    shared = (c for c in _scalars(header) if c.role != "level" or c.name in varying)
    return Meaning(coordinates=tuple(shared))


def for_survey(meanings: Meanings, model: Meanings) -> Meanings:
    """Return meanings with large coordinates thinned, but for axes that may need to be reordered.

    Those are the axes that differ from the `model`'s, which reaches the survey whole.
    """
    thinned = {name: meaning.thinned() for name, meaning in meanings.items()}
    for name, meaning in meanings.items():
        if name not in model or meaning.axes != model[name].axes:
            thinned[name] = replace(thinned[name], axes=meaning.axes)
    return thinned
