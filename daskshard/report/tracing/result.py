"""What a trace found, apart from its wording."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskshard.core.batch import Array, Column, Ragged, null_items_of, null_rows_of, with_zeros
from daskshard.core.meaning.meaning import UNKNOWN, Meaning
from daskshard.errors import DaskshardError


@dataclass(frozen=True, eq=False)
class Value:
    """One row of one field.

    Attributes
    ----------
    unit
        That of its `Field`, such as a time's.
    null_row, null_items
        Its null masks, if the field has them.
    channels
        The names along its last axis, if it has any.
    """

    array: Array
    unit: str | None = None
    meaning: Meaning = UNKNOWN
    null_row: Array | None = None
    null_items: Array | None = None
    channels: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: Column, **known: Any) -> Value:
        """Return the value in a column of one row."""
        row, items = null_rows_of(column), null_items_of(column)
        return cls(
            only_row(column),
            null_row=None if row is None else only_row(row),
            null_items=None if items is None else only_row(items),
            **known,
        )

    @property
    def missing(self) -> Array:
        """Whether a mask says so of each item."""
        flags = np.zeros(self.array.shape, bool)
        for mask in (self.null_row, self.null_items):
            if mask is not None:
                flags |= mask
        return flags

    @property
    def not_finite(self) -> Array:
        """Whether each item is NaN or infinite."""
        if self.array.dtype.kind not in "fc":
            return np.zeros(self.array.shape, bool)
        return np.asarray(~np.isfinite(self.array))


Values: TypeAlias = "dict[str, Value]"


def only_row(column: Column) -> Array:
    data = with_zeros(column)
    return data.values if isinstance(data, Ragged) else data[0, ...]


def same_values(one: Array, other: Array) -> bool:
    """Tell whether two arrays have one type, and equal items. NaN equals NaN."""
    return one.dtype == other.dtype and np.array_equal(one, other, one.dtype.kind in "fc")


@dataclass(frozen=True)
class Stage:
    """What one step did to the row.

    Attributes
    ----------
    number, step
        Its place among the manifest's `steps`, and its entry there.
    changed, removed
        The fields that it made or changed, and those that are gone after it.
    spoiled
        The fields in which it made a NaN or an infinity.
    ran
        If not, either its `error` says why, or it needs the result of a step that has one.
    """

    number: int
    step: dict[str, Any]
    changed: Values = field(default_factory=dict)
    removed: tuple[str, ...] = ()
    spoiled: tuple[str, ...] = ()
    ran: bool = True
    error: DaskshardError | None = None


class Cut(NamedTuple):
    """Why a row was dropped, as a key of the manifest's `dropped`, and the values tested."""

    cause: str
    seen: Values


class Place(NamedTuple):
    """Where a row lies. `row` and `batch` count through its split, and `record` in its shard."""

    split: str
    row: int
    batch: int
    in_batch: int
    shard: str
    record: int


class Check(NamedTuple):
    """How the stored fields compare with those that were computed again.

    Attributes
    ----------
    near
        Those that differ only in the last bits of floats.
    differing
        The others, each with the value that was computed, if there is one.
    unchecked
        Those that couldn't be computed.
    """

    equal: tuple[str, ...]
    near: tuple[str, ...]
    differing: dict[str, Value]
    unchecked: tuple[str, ...]


@dataclass(frozen=True)
class Trace:
    """What is known of one row of a file. Whatever couldn't be found out is None, or empty.

    Attributes
    ----------
    number
        That of the input row which it is, or is a part of. It is its id, if the dataset has ids.
    width
        How many rows of a file make one input row.
    cut, split
        One of the two is its fate.
    reason
        The cause of the `cut`, in a reader's words.
    id_field, stored_id
        The field of ids, and its value at the row's `place`.
    is_absent
        Whether a search for its id showed that no split has it.
    obstacles
        Why something is unknown.
    """

    file: str
    row: int
    number: int
    width: int = 1
    cut: Cut | None = None
    split: str | None = None
    reason: str = ""
    place: Place | None = None
    id_field: str | None = None
    stored_id: int | None = None
    is_absent: bool = False
    as_read: Values = field(default_factory=dict)
    stages: tuple[Stage, ...] = ()
    stored: Values = field(default_factory=dict)
    check: Check | None = None
    obstacles: tuple[DaskshardError, ...] = ()

    @property
    def is_misplaced(self) -> bool:
        """Whether the dataset has it elsewhere than its values put it, or under another id."""
        if self.place is None:
            return self.is_absent and self.split is not None
        elsewhere = self.cut is not None or self.split not in (None, self.place.split)
        return elsewhere or self.stored_id not in (None, self.number)

    @property
    def disagrees(self) -> bool:
        return self.is_misplaced or bool(self.check and self.check.differing)
