"""The declaration of the NetCDF source."""

from __future__ import annotations

from typing import ClassVar, Literal

from daskshard.declarations import declaration, tag
from daskshard.sources.base import Source
from daskshard.sources.kinds import Kind


@declaration
class NetCDF(Source):
    dimension: str | None = None
    type: Literal["netcdf"] = tag("netcdf")

    kinds: ClassVar[tuple[Kind, ...]] = ("NetCDF",)
