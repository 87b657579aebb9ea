"""Any table or set of arrays, as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from daskshard.errors import UsageError
from daskshard.job.job import Batches, Job, Layout
from daskshard.recipes._common import (
    Compression,
    Path,
    Paths,
    Splits,
    split_of,
    with_common_options,
)
from daskshard.sources import FILE_SOURCES, HDF5, AnySource, HDF5Groups, NetCDF, Parquet
from daskshard.sources.files import find_kind
from daskshard.sources.hdf5.groups import has_row_groups
from daskshard.steps import Standardize


@with_common_options
def auto(
    paths: Paths,
    *,
    fields: Sequence[str] | None = None,
    dimension: str | None = None,
    standardize: Sequence[str] = (),
    layout: Literal["batches", "rows"] = "batches",
    batch_size: int = 256,
    split: Splits | None = None,
    contiguous: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """Any parquet, HDF5 or NetCDF input, with its values and dtypes unchanged.

    Parameters
    ----------
    paths
        Files, folders, globs or fsspec URLs.
    fields
        The columns, datasets or variables to take; by default, all.
    dimension
        A NetCDF input's row axis; by default time, or else the first axis.
    standardize
        Fields to bring to mean 0 and standard deviation 1, as float32.
    layout
        Whether a record holds a batch or a row.
    {common}

    Examples
    --------
    >>> job = auto("trips.parquet", standardize=["fare"])
    >>> job.source.type, [step.type for step in job.steps]
    ('parquet', ['standardize'])
    """
    names = [standardize] if isinstance(standardize, str) else dict.fromkeys(standardize)
    return Job(
        _source(paths, fields, dimension),
        steps=[Standardize(name) for name in names],
        split=split_of(split, contiguous),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size),
        layout=Layout(layout, compression=compression),
        statistics_from=statistics_from,
    )


def _source(paths: Paths, fields: Sequence[str] | None, dimension: str | None) -> AnySource:
    """Return the source that suits the input's kind of file."""
    checked = Parquet(paths, fields)  # any source of files checks these alike
    kind, file = find_kind(checked.paths)
    source = FILE_SOURCES[kind]
    if source is NetCDF:
        return NetCDF(paths, fields, dimension=dimension)
    if dimension is not None:
        raise UsageError(f"`dimension` is for NetCDF, and {file} is {kind}. Leave it out.")
    # A field like `run_1/x` asks for one group's array, and not for a row from each group.
    names_a_group = any("/" in name for name in checked.fields or ())
    if source is HDF5 and not names_a_group and has_row_groups(file):
        return HDF5Groups(paths, fields)
    return source(paths, fields)
