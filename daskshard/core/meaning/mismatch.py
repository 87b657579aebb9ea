"""The ways in which meanings differ, what each means to a build, and how it is told."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from daskshard.core.meaning.matching import Clause
from daskshard.core.wording import counted, listing
from daskshard.errors import DaskshardError


class Kind(Enum):
    """A way to differ. Its value says what becomes of the values, and what settles it."""

    UNIT = "Values aren't converted. Save the files in one unit, or leave the field out."
    DURATION = "All are converted to the shorter unit. Save them in one to keep their numbers."
    SCALE = "With --decode (`decode=True`), every file gives physical values."
    RENUMBERED = (
        "The classes are matched by name, and take the numbers that `daskshard inspect` shows."
    )
    NEW_CLASSES = "A model that was trained on that dataset knows none of these."
    NUMBERS = (
        "The numbers are kept. Use the same numbers everywhere, in the files or in a PathField's "
        "`values`, or leave the field out of `fields`."
    )
    GRID = "Values keep their places. Bring the files to one grid, or leave some out."
    AXIS_ORDER = "Values keep their places. Name the fields with `variables` to have them aligned."
    UNDESCRIBED = (
        "Values keep their places. To have them aligned, describe the axes of all these fields, "
        "or leave the others out of `fields`."
    )
    POSITION = (
        "To mix them on purpose, have {subject!r} among the fields: with `path_fields`, with "
        "folders named {subject}=VALUE or, if each file is one row, with --dimension {subject}."
    )
    PAIRING = "Their rows are joined all the same. If they don't belong together, leave one out."


class Mismatch(NamedTuple):
    """One way in which a meaning differs from a model.

    Attributes
    ----------
    coordinate
        The name of the axis or coordinate that differs, or None if the values themselves do.
    clause
        Says how. Without a `coordinate`, it follows the field's name.
    fatal
        Whether the build can't go on.
    """

    kind: Kind
    coordinate: str | None
    clause: Clause
    fatal: bool = False


@dataclass(frozen=True)
class Relation:
    """What two meanings are to each other, which decides what they must share.

    Attributes
    ----------
    same_field
        Whether they are of one field. Different fields share only the places of their values.
    same_axes
        Whether they are taken to have the same axes, whatever their names and their order.
    same_grid
        Whether one row holds values of both, so that grids which differ are an error.
    same_site
        Whether one row runs on from the one into the other, so that they should be of one site.
    known_axes
        The other's axes that are known by their names, and so never taken for one of another name.
    settled
        Whether the model is that of a finished dataset, to which the other is brought unasked.
    """

    same_field: bool = True
    same_axes: bool = True
    same_grid: bool = False
    same_site: bool = False
    known_axes: frozenset[str | None] = frozenset()
    settled: bool = False


SERIES = Relation()
"""Files that follow one another, each with rows of its own."""
WITHIN_ROWS = Relation(same_grid=True)
"""Files that follow one another, and whose steps are then joined with others."""
WINDOWED = Relation(same_grid=True, same_site=True)
"""Files that follow one another, and whose steps then make windows."""
JOIN = Relation(same_field=False, same_axes=False, same_grid=True)
"""Fields of different files that make one row."""
NAMED_JOIN = Relation(same_field=False, same_grid=True)
"""The same, where the job itself names the variables that belong together."""
STATISTICS = Relation(settled=True)
"""A dataset, and the input of a job that takes its statistics."""

_MOST_CLAUSES = 3


@dataclass
class _Finding:
    """The fields that have some kind of mismatch, the first few with it in words, and the files."""

    fields: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, None] = field(default_factory=dict)
    named_files: set[str] = field(default_factory=set)


class Findings:
    """Gathers mismatches into one warning for each kind and coordinate. A fatal one is raised.

    Where the model is a finished dataset, `advice` says what to do about units and grids.
    """

    def __init__(self, advice: str | None = None) -> None:
        self._advice = advice
        self._found: dict[tuple[Kind, str | None], _Finding] = {}

    def needs_words(self, name: str, mismatch: Mismatch) -> bool:
        """Tell whether a message will spell out this mismatch of a field."""
        if mismatch.fatal:
            return True
        fields = self._found.get((mismatch.kind, mismatch.coordinate), _Finding()).fields
        return name not in fields and len(fields) < _most_clauses(mismatch.coordinate)

    def add(self, name: str, mismatch: Mismatch, model_file: object, file: object) -> None:
        """Take in how a file's field `name` differs from the model."""
        if mismatch.fatal:
            raise DaskshardError(
                f"The grids disagree in {mismatch.coordinate!r}: "
                f"{mismatch.clause(model_file, file)}. "
                "Bring the files to one grid, or leave one out.",
                file=file,
            )
        in_words = self.needs_words(name, mismatch)
        finding = self._found.setdefault((mismatch.kind, mismatch.coordinate), _Finding())
        if in_words:
            finding.named_files |= {str(model_file), str(file)}
        finding.fields.setdefault(name, mismatch.clause(model_file, file) if in_words else None)
        finding.files[str(file)] = None

    def update(self, other: Findings) -> None:
        """Take in what was found among other files."""
        for key, theirs in other._found.items():
            ours = self._found.setdefault(key, _Finding(named_files=theirs.named_files))
            ours.fields = ours.fields | theirs.fields | ours.fields
            ours.files |= theirs.files

    def warnings(self) -> list[str]:
        return [self._warning(*key, finding) for key, finding in self._found.items()]

    def _warning(self, kind: Kind, coordinate: str | None, finding: _Finding) -> str:
        clauses = [pair for pair in finding.fields.items() if pair[1]][: _most_clauses(coordinate)]
        if coordinate is None:
            sentences = [f"{name!r} {clause}." for name, clause in clauses]
            if fields := [name for name in finding.fields if name not in dict(clauses)]:
                sentences.append(f"The files differ in {listing(map(repr, fields))} too.")
        else:
            names = listing(map(repr, finding.fields))
            sentences = [f"The files of {names} disagree in {coordinate!r}: {clauses[0][1]}."]
        if files := [file for file in finding.files if file not in finding.named_files]:
            sentences.append(
                f"The same holds for {counted(len(files), 'more file')}: {listing(files, 2)}."
            )
        if self._advice and kind in (Kind.UNIT, Kind.GRID, Kind.POSITION):
            return " ".join([*sentences, self._advice])
        return " ".join([*sentences, kind.value.format(subject=coordinate)])


def _most_clauses(coordinate: str | None) -> int:
    """Fields differ in one coordinate in the same way, but each in its own unit or classes."""
    return _MOST_CLAUSES if coordinate is None else 1
