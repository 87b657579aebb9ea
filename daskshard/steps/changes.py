"""The values that steps fill, clip or round, which a build counts."""

from __future__ import annotations

from collections import Counter
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np

from daskshard.core.batch import Array


class ChangeKind(Enum):
    """What happened to values. Manifests hold these sentences, so they never change."""

    CLIPPED = "values of {} clipped"
    ZEROED = "values of {} beyond a threshold set to 0"
    FILLED = "missing values of {} filled"
    ROUNDED = "integers of {} above 2^53 rounded to floats"
    TIED = "ties for the greatest of {} given to the first"
    MISSING_LABEL = "missing labels of {} put in the extra class"
    UNKNOWN_LABEL = "unknown labels of {} put in the extra class"
    OUTSIDE_BINS = "values of {} outside the edges weighted as in the nearest bin"
    UNSEEN_BIN = "rows given their class's mean {}, in a bin where training lacks the class"
    UNSEEN_CLASS = "rows given a {} of 1, in a class that has no weight"
    CAPPED = "values of {} held at the largest weight"
    CUT_ROWS = "rows of {} cut to the padded length"
    CUT_ITEMS = "items of {} lost beyond the padded length"
    MISSING_LIST = "missing lists of {} padded as empty ones"


class Change(NamedTuple):
    """One kind of change to one field. Its text is its key in a manifest's `changed`."""

    kind: ChangeKind
    field: str

    def __str__(self) -> str:
        return self.kind.value.format(self.field)


Changed: TypeAlias = Counter[Change]


def count(changed: Changed, change: Change, flags: Array) -> None:
    """Add the flags that are set to the count of a change. One that never happens gets no entry."""
    if number := int(np.count_nonzero(flags)):
        changed[change] += number
