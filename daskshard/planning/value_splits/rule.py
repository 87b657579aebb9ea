"""What a split by value reads of a piece, and what was decided for all pieces."""

from __future__ import annotations

import contextlib
import dataclasses
import posixpath
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, values_of
from daskshard.core.declarations import checker
from daskshard.core.missing import complete_rows, expose_masks
from daskshard.core.schema import Schema
from daskshard.core.storage.urls import redact
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.damage import damaged
from daskshard.format.segments import Segment
from daskshard.job.job import Split
from daskshard.planning.splits import naming_file
from daskshard.planning.survey import Survey
from daskshard.planning.value_splits.classes import Classes, Label, has_one_value
from daskshard.planning.value_splits.positions import positions_of
from daskshard.planning.value_splits.search import count_edges
from daskshard.sources.base import Input, Piece
from daskshard.steps.pipeline import RowFilter


class Candidates(NamedTuple):
    """All that decides the splits of some rows which the filters keep.

    Attributes
    ----------
    splits
        Each row's split as far as headers or conditions tell it.
    positions, strata
        Where rows are dealt: each one's position, and with `stratify` its class.
    draws, classes
        The same for `balance`.
    rows
        How many rows each entry stands for, if not one.
    """

    splits: Array
    positions: Array | None = None
    strata: Classes | None = None
    draws: Array | None = None
    classes: Classes | None = None
    rows: Array | None = None


@dataclass(frozen=True)
class Lines:
    """The cuts of each class's line, as positions. Without `classes`, there is one line.

    Where single rows are dealt, `rows` has those of each stretch, through all segments so far.
    """

    cuts: tuple[tuple[int, ...], ...]
    classes: tuple[Label, ...] = ()
    rows: tuple[tuple[int, ...], ...] = ()

    @cached_property
    def _numbers(self) -> dict[Label, int]:
        return {label: number for number, label in enumerate(self.classes)}

    @cached_property
    def _edges(self) -> Array:
        return np.array(self.cuts, np.uint64).reshape(len(self.cuts), -1)

    def of_rows(self, classes: Classes | None, rows: int) -> Array:
        """Return the line of each of so many rows."""
        return np.zeros(rows, np.int8) if classes is None else classes.numbered(self._numbers)

    def stretches(self, lines: Array, positions: Array) -> Array:
        """Return how many of its line's cuts each position lies behind."""
        count, each = self._edges.shape
        edge_lines = np.repeat(np.arange(count), each)
        behind = count_edges(edge_lines, self._edges.reshape(-1), lines, positions)
        return np.asarray(behind - lines * each)


@dataclass(frozen=True)
class Decision:
    """The fitted data of a split by value, which a manifest keeps.

    Attributes
    ----------
    dealt
        A row's split is the stretch of its line that it lies in.
    balanced
        By a split's name: a row stays if it lies before its line's only cut.
    folder
        Files are known by their paths below this one.
    """

    dealt: Lines | None = None
    balanced: dict[str, Lines] = dataclasses.field(default_factory=dict)
    folder: str | None = None

    def splits_of(self, candidates: Candidates) -> Array:
        """Return each row's split before any balancing."""
        if self.dealt is None or candidates.positions is None:
            return candidates.splits
        lines = self.dealt.of_rows(candidates.strata, len(candidates.positions))
        return self.dealt.stretches(lines, candidates.positions).astype(np.int8)

    def surplus(self, candidates: Candidates, splits: Array, names: tuple[str, ...]) -> Array:
        """Return whether `balance` cuts each row."""
        cut = np.zeros(len(splits), bool)
        for name, own in self.balanced.items():
            assert candidates.draws is not None
            rows = splits == names.index(name)
            lines = own.of_rows(candidates.classes, len(splits))[rows]
            cut[rows] = own.stretches(lines, candidates.draws[rows]) > 0
        return cut


@dataclass(frozen=True)
class Rule:
    """A split that looks at values, for the fields of one input. Tasks carry it.

    Attributes
    ----------
    fitted
        The numbers of the splits that statistics come from.
    conditions
        The split's `where`, for the fields' types.
    folder
        The folder that holds all files, so that moving it changes no file's split.
    first_row, earlier
        In an append: the number of the segment's first row, and what was decided for the last.
    """

    split: Split
    seed: int
    fitted: tuple[int, ...]
    conditions: tuple[RowFilter, ...]
    folder: str | None
    first_row: int = 0
    earlier: Decision | None = None

    @staticmethod
    def is_needed(split: Split) -> bool:
        """Tell whether a split looks at the rows that the filters keep."""
        return split.by_file or bool(split.where or _named_fields(split))

    @property
    def deals(self) -> bool:
        """Whether cuts decide the splits."""
        return self.has_groups or self.split.stratify is not None

    @property
    def has_groups(self) -> bool:
        return self.split.by is not None or self.split.by_file

    @property
    def reads(self) -> list[str]:
        tested = [name for condition in self.conditions for name in condition.reads]
        return [*tested, *_named_fields(self.split).values()]

    def check(self, fields: Schema) -> None:
        """Refuse a key or a class that these flat fields can't give."""
        for option, name in _named_fields(self.split).items():
            if name not in fields:
                raise DaskshardError(
                    f"The split's `{option}` names no field {name!r}. {suggestion(name, fields)} "
                    "A split can use the source's fields and those of `derive`, but not those of "
                    "`steps`."
                )
            field = fields[name]
            if not has_one_value(field):
                one_hot = (
                    "" if option == "by" else " For one-hot labels, put an ArgMax in `derive`."
                )
                raise UsageError(
                    f"`{option}` needs one value in each row, and {name!r} is {field}. Choose "
                    f"another field.{one_hot}"
                )
            if option == "by" and field.numpy_dtype.kind == "f":
                raise UsageError(
                    f"`by` needs integers or text, and {name!r} is {field}, whose rounding could "
                    "put one key in two splits. If it holds whole numbers, put a Cast to int64 in "
                    "`derive`."
                )

    def candidates(self, fields: Batch, splits: Array, numbers: Array, piece: Piece) -> Candidates:
        """Read some rows of a piece, given their `splits` so far and their input `numbers`."""
        found, numbers = Candidates(splits), numbers + self.first_row
        if self.deals:
            found = found._replace(positions=self._positions(fields, numbers, piece))
        if self.split.stratify is not None:
            found = found._replace(strata=self.classes(fields, "stratify"))
        if self.split.balance is not None:
            classes = self.classes(fields, "balance", self.may_be_balanced(splits))
            draws = positions_of(numbers, "balance", self.seed)
            found = found._replace(draws=draws, classes=classes)
        return found

    def may_be_balanced(self, splits: Array) -> Array | None:
        """Return which rows need a class for `balance`, or None if any may, once it is dealt."""
        return None if self.deals else np.isin(splits, self.fitted)

    def classes(self, fields: Batch, option: str, wanted: Array | None = None) -> Classes:
        """Return the rows' classes in the field that an option names. The `wanted` need one."""
        name = getattr(self.split, option)
        classes = Classes.of(expose_masks(fields, [name])[0][name])
        for label in classes.counts(wanted):
            if label is None:
                raise _missing(option, name)
            if isinstance(label, float):
                raise DaskshardError(
                    f"`{option}` needs classes, and {name!r} holds {label:g}. Choose a field of "
                    "text or whole numbers, or make one with a Compute in `derive`."
                )
        return classes

    def keys(self, fields: Batch) -> Array:
        """Return each row's value of the field `by`."""
        name = str(self.split.by)
        column = expose_masks(fields, [name])[0][name]
        if not complete_rows(column).all():
            raise _missing("by", name)
        return values_of(column).reshape(-1)

    def file_positions(self, pieces: list[Piece]) -> Array:
        """Return the position of each piece's file."""
        paths = (redact(naming_file(piece)).removeprefix(self.folder or "") for piece in pieces)
        names = [path.encode(errors="surrogateescape") for path in paths]
        return positions_of(np.array(names, object), "file", self.seed)

    def _positions(self, fields: Batch, numbers: Array, piece: Piece) -> Array:
        if self.split.by_file:
            return np.repeat(self.file_positions([piece]), len(numbers))
        if self.split.by is None:
            return positions_of(numbers, "row", self.seed)
        return positions_of(self.keys(fields), "key", self.seed)

    def splits_by_condition(self, fields: Batch) -> Array:
        """Return the split whose condition each row meets. It must meet one."""
        passed = np.array([condition.keep(fields) for condition in self.conditions])
        if (twice := passed.sum(0) > 1).any():
            one, other, *_ = np.array(self.split.names)[passed[:, twice.argmax()]].tolist()
            raise DaskshardError(
                f"The row meets the conditions of both {one!r} and {other!r}. Give conditions that "
                "don't overlap, such as `below` for one and `at_least` for the other."
            )
        return np.asarray(passed.argmax(0), np.int8)


def decision_of(segment: Segment, rule: Rule, where: str) -> Decision:
    """Return what a split by value decided for a segment of the dataset at `where`."""
    with contextlib.suppress(pydantic.ValidationError):
        decision: Decision = checker(Decision).validate_python(segment.split_cuts)
        if decision.dealt or not rule.deals:
            return decision
    raise damaged(where, "its manifest lacks the cuts of its split")


def whole_files(rule: Rule, survey: Survey) -> Candidates:
    """Return one candidate for each piece, of a split by file that reads no field."""
    rows = np.diff(survey.starts)
    return Candidates(np.zeros(len(rows), np.int8), rule.file_positions(survey.pieces), rows=rows)


def common_folder(inputs: list[Input]) -> str:
    """Return the folder that holds all the inputs' files but partners, with its last slash."""
    paths = [
        redact(input.sole_location() or location)
        for input in inputs
        for location, _, _ in input.versions()
    ]
    start = posixpath.commonprefix(paths)
    return start[: start.rfind("/") + 1]


def _named_fields(split: Split) -> dict[str, str]:
    names = {"by": split.by, "stratify": split.stratify, "balance": split.balance}
    return {option: name for option, name in names.items() if name is not None}


def _missing(option: str, name: str) -> DaskshardError:
    return DaskshardError(
        f"{name!r} is missing, so `{option}` can't choose a split for the row. Leave such rows "
        f"out with the filter Finite({name!r}), or fill the value in `derive`."
    )
