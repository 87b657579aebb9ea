"""Rows along one axis of NetCDF files."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from daskshard.core.declarations import Count, declaration, tag
from daskshard.errors import UsageError
from daskshard.sources.hdf5.opening import NETCDF_KIND
from daskshard.sources.kinds import Kind
from daskshard.sources.netcdf.axis_source import AxisSource, Layout
from daskshard.sources.netcdf.file import open_netcdf

__all__ = ["NetCDF"]


@declaration
class NetCDF(AxisSource):
    """NetCDF 3 and 4 files, with a field for each variable along the row axis.

    Files of the same variables follow one another. Files of different variables are joined by
    their coordinates. Packed and missing values are decoded, and times become int64. A
    variable without the row axis that is asked for by name is repeated in each row.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        Which files and fields are read, as for `Parquet`.
    dimension
        The row axis; by default time, or else the first axis. If it names a single value, such
        as a snapshot's time, each file is one step.
    window
        Make a row of this many steps, in the order of time, also across files. Every field gains
        a first axis of this length. Steps left over at the end, or where a split by files
        ends, are dropped and reported.
    variables
        In the place of `fields`: each field's ``FILE:VARIABLE``, where FILE is a name or a glob
        among the paths' files. Other files aren't read.
    coordinate
        The name of a field for the row axis's coordinate, whatever the files call it. Where they
        have none, it numbers the steps.

    Examples
    --------
    >>> source = NetCDF("runs", variables={"a": "a_*.nc:level", "b": "b_*.nc:level"}, window=8)
    """

    _: KW_ONLY
    dimension: str | None = None
    window: Count | None = None
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    coordinate: str | None = None
    type: Literal["netcdf"] = tag("netcdf")

    kind: ClassVar[Kind] = NETCDF_KIND

    def __post_init__(self) -> None:
        if self.variables and self.fields:
            raise UsageError("Give either `fields` or `variables`.")
        if self.coordinate in self.variables:
            raise UsageError(f"{self.coordinate!r} names both the coordinate and a variable.")
        for text in self.variables.values():
            if not all(text.rpartition(":")):
                raise UsageError(f"Write FILE:VARIABLE, such as run.nc:level, not {text!r}.")

    @property
    def _layout(self) -> Layout:
        return Layout(open_netcdf, self.dimension, self.window, self.variables, self.coordinate)
