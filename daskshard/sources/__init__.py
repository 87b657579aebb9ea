"""Where a job's rows come from."""

from __future__ import annotations

from typing import Annotated, get_args

import pydantic

from daskshard.sources.hdf5.groups import HDF5Groups
from daskshard.sources.hdf5.source import HDF5
from daskshard.sources.kinds import register_kinds
from daskshard.sources.netcdf.source import NetCDF
from daskshard.sources.parquet.source import Parquet, Tensor
from daskshard.sources.path_fields import PathField

__all__ = ["HDF5", "HDF5Groups", "NetCDF", "Parquet", "PathField", "Tensor"]

# The one list of sources. Jobs, job files and the search for data files all follow from it.
_Sources = Parquet | HDF5 | HDF5Groups | NetCDF

AnySource = Annotated[_Sources, pydantic.Field(discriminator="type")]
register_kinds(source.kind for source in get_args(_Sources))
