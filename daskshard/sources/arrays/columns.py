"""A dataframe or a dict of arrays as named columns, none of which is read yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Columns:
    """Arrays, series or lists of one length, by name."""

    arrays: dict[str, Any]
    rows: int

    @classmethod
    def of(cls, data: Any, fields: Sequence[str] | None = None) -> Columns:
        """Take the columns that hold `fields`, or all. Other lengths or names are an error."""
        raise NotImplementedError

    def between(self, start: int, stop: int) -> Columns:
        """Return some rows. What is lazy is read now."""
        raise NotImplementedError
