"""An xarray Dataset, which is read as a NetCDF file is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from daskshard.sources.arrays.table import Table


def narrowed(dataset: Any, fields: Sequence[str] | None, dimension: str | None) -> tuple[Any, str]:
    """Return the dataset with just what the fields need, and its row axis. Nothing is computed."""
    raise NotImplementedError


def dataset_table(dataset: Any, fields: Sequence[str] | None, dimension: str) -> Table:
    """Return all rows of a dataset in memory: what `narrowed` gave, or a range of its rows."""
    raise NotImplementedError
