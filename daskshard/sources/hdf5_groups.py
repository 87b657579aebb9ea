"""The declaration of the HDF5Groups source."""

from __future__ import annotations

from typing import ClassVar, Literal

from daskshard.declarations import declaration, tag
from daskshard.sources.base import Source
from daskshard.sources.kinds import Kind


@declaration
class HDF5Groups(Source):
    type: Literal["hdf5_groups"] = tag("hdf5_groups")

    kinds: ClassVar[tuple[Kind, ...]] = ("HDF5",)
