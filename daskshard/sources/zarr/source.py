"""Rows along one axis of Zarr stores."""

from __future__ import annotations

from dataclasses import KW_ONLY, replace
from typing import ClassVar, Literal

from daskshard.core.declarations import declaration, tag
from daskshard.core.storage.files import Folder
from daskshard.core.storage.stores import Store
from daskshard.sources.bad_files import unless_bad
from daskshard.sources.kinds import Kind
from daskshard.sources.netcdf.axis_source import AxisSource, Layout
from daskshard.sources.stores import STORE_KIND
from daskshard.sources.walking import Found, Listings
from daskshard.sources.zarr.arrays import open_store
from daskshard.sources.zarr.contents import map_requests, present_state

__all__ = ["Zarr"]


@declaration
class Zarr(AxisSource):
    """Zarr stores of format 2 or 3, with a field for each array along the row axis.

    They are read as NetCDF files are: stores of the same arrays follow one another, and others are
    joined by their coordinates. Arrays without dimension names have their rows first, and aren't
    decoded. A store that is one array gives the field ``x``. Needs ``daskshard[zarr]``.

    Parameters
    ----------
    paths, pattern, order, path_fields
        Which stores are read, as for `Parquet`. A store counts as one file.
    fields
        The arrays to read; by default, all along the row axis. One without that axis is repeated
        in each row.
    dimension
        The row axis; by default time, or else the first axis.

    Examples
    --------
    >>> source = Zarr("runs/*.zarr", ["time", "level", "depth"])
    """

    _: KW_ONLY
    dimension: str | None = None
    type: Literal["zarr"] = tag("zarr")

    kind: ClassVar[Kind] = STORE_KIND
    describes_in_threads: ClassVar[bool] = True

    @property
    def _layout(self) -> Layout:
        return Layout(open_store, self.dimension)

    def _current(self, found: list[Found], listings: Listings) -> tuple[list[Found], list[str]]:
        return map_requests(Folder(self.paths[0]), self._with_version, found), []

    def _with_version(self, found: Found) -> Found:
        if isinstance(found.file, Store):
            store = replace(found.file, fields=tuple(self.fields or ()))
            found = found._replace(file=store)
            with unless_bad():
                return found._replace(file=present_state(store))
        return found
