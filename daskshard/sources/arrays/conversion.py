"""The values of named columns as fields."""

from __future__ import annotations

from collections.abc import Sequence

from daskshard.sources.arrays.columns import Columns
from daskshard.sources.arrays.table import Table


def table_of(columns: Columns, fields: Sequence[str] | None = None) -> Table:
    """Return all rows of `fields`, or else of all that the columns make."""
    raise NotImplementedError
