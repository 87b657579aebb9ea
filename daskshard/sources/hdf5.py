"""The declaration of the HDF5 source."""

from __future__ import annotations

from typing import ClassVar, Literal

from daskshard.declarations import declaration, tag
from daskshard.sources.base import Source
from daskshard.sources.kinds import Kind


@declaration
class HDF5(Source):
    type: Literal["hdf5"] = tag("hdf5")

    kinds: ClassVar[tuple[Kind, ...]] = ("HDF5",)
