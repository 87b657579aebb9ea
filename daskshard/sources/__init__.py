"""Where a job's rows come from."""

from __future__ import annotations

from typing import Annotated

import pydantic

from daskshard.sources.hdf5.groups import HDF5Groups
from daskshard.sources.hdf5.source import HDF5
from daskshard.sources.netcdf.source import NetCDF
from daskshard.sources.parquet.source import Parquet, Tensor
from daskshard.sources.path_fields import PathField

__all__ = ["HDF5", "HDF5Groups", "NetCDF", "Parquet", "PathField", "Tensor"]

AnySource = Annotated[Parquet | HDF5 | HDF5Groups | NetCDF, pydantic.Field(discriminator="type")]
