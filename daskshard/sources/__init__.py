"""Where a job's rows come from."""

from __future__ import annotations

from typing import Annotated, Any, get_args

import pydantic

from daskshard.sources.custom.source import Custom
from daskshard.sources.data.source import Data
from daskshard.sources.file_source import FileSource
from daskshard.sources.hdf5.groups import HDF5Groups
from daskshard.sources.hdf5.source import HDF5
from daskshard.sources.kinds import register_kinds
from daskshard.sources.netcdf.source import NetCDF
from daskshard.sources.parquet.source import Parquet, Tensor
from daskshard.sources.path_fields import PathField
from daskshard.sources.root.source import ROOT
from daskshard.sources.zarr.source import Zarr

__all__ = [
    "HDF5",
    "ROOT",
    "Custom",
    "Data",
    "HDF5Groups",
    "NetCDF",
    "Parquet",
    "PathField",
    "Tensor",
    "Zarr",
]

# The one list of sources. Jobs, job files and the search for data files all follow from it.
_Sources = Parquet | HDF5 | HDF5Groups | NetCDF | ROOT | Zarr | Custom | Data

AnySource = Annotated[_Sources, pydantic.Field(discriminator="type")]

# A kind of file, by its name, has the first source in that list as its usual one.
FILE_SOURCES: dict[str, Any] = {}
for _source in get_args(_Sources):
    if issubclass(_source, FileSource):
        FILE_SOURCES.setdefault(_source.kind.name, _source)
register_kinds(source.kind for source in FILE_SOURCES.values())
