"""Any table or set of arrays, as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from daskshard.core.storage.files import File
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
from daskshard.sources import (
    FILE_SOURCES,
    HDF5,
    ROOT,
    AnySource,
    Custom,
    HDF5Groups,
    NetCDF,
    Parquet,
    Zarr,
)
from daskshard.sources.bad_files import unless_bad
from daskshard.sources.data.source import Data, is_data
from daskshard.sources.files import find_kind
from daskshard.sources.hdf5.groups import row_groups
from daskshard.sources.hdf5.opening import open_hdf5
from daskshard.steps import Standardize


@with_common_options
def auto(
    paths: Paths | Any,
    *,
    fields: Sequence[str] | None = None,
    dimension: str | None = None,
    tree: str | None = None,
    decode: bool = False,
    standardize: Sequence[str] = (),
    layout: Literal["batches", "rows"] = "batches",
    batch_size: int = 256,
    split: Splits | None = None,
    contiguous: bool = False,
    split_by: str | None = None,
    split_by_file: bool = False,
    stratify: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """Any parquet, HDF5, NetCDF, Zarr, ROOT or NumPy input, with its values and dtypes unchanged.

    Parameters
    ----------
    paths
        Files, folders, globs or fsspec URLs. In Python also a dataframe, an xarray Dataset or a
        dict of arrays.
    fields
        The columns, datasets or variables to take; by default, all.
    dimension
        The row axis of NetCDF, Zarr or xarray; by default time, or else the first axis.
    tree
        A ROOT input's TTree or RNTuple, where it has several.
    decode
        Apply the fill value, scale and offset in HDF5 attributes, as is always done for NetCDF.
    standardize
        Fields to bring to mean 0 and standard deviation 1, as float32.
    layout
        Whether a record holds a batch, or a single row. Single rows can be shuffled fully at load.
    {split_by_value}
    {common}

    Examples
    --------
    >>> job = auto("trips.parquet", standardize=["fare"])
    >>> job.source.type, [step.type for step in job.steps]
    ('parquet', ['standardize'])
    """
    names = [standardize] if isinstance(standardize, str) else dict.fromkeys(standardize)
    return Job(
        _source(paths, fields, dimension, tree, decode),
        steps=[Standardize(name) for name in names],
        split=split_of(split, contiguous, by=split_by, by_file=split_by_file, stratify=stratify),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size),
        layout=Layout(layout, compression=compression),
        statistics_from=statistics_from,
    )


def _source(
    paths: Paths,
    fields: Sequence[str] | None,
    dimension: str | None,
    tree: str | None,
    decode: bool,
) -> AnySource:
    """Return the source that suits the input's kind of file."""
    if is_data(paths):
        if tree is not None or decode:
            raise UsageError(f"`{'decode' if decode else 'tree'}` is for files. Leave it out.")
        return Data(paths, fields, dimension=dimension)
    if isinstance(paths, (list, tuple)) and any(map(is_data, paths[:1])):
        raise UsageError(
            'auto: expected paths, or rows by name, as in {"x": X, "y": y} or in a dataframe.'
        )
    checked = Parquet(paths, fields)  # any source of files checks these alike
    kind, file = find_kind(checked.paths)
    source = FILE_SOURCES[kind]
    if tree is not None and source is not ROOT:
        raise UsageError(f"`tree` is for ROOT, and {file} is {kind}. Leave it out.")
    if source is NetCDF:
        return NetCDF(paths, fields, dimension=dimension)
    if source is Zarr:
        return Zarr(paths, fields, dimension=dimension)
    if dimension is not None:
        raise UsageError(f"`dimension` is for NetCDF and Zarr, and {file} is {kind}. Leave it out.")
    if source is not HDF5:
        if decode:
            raise UsageError(f"`decode` is for HDF5, and {file} is {kind}. Leave it out.")
        if source is ROOT:
            return ROOT(paths, fields, tree=tree)
        if issubclass(source, Custom):
            return Custom(paths, "numpy", fields)
        return source(paths, fields)
    if groups := row_groups(_readable(file, paths), checked.fields or ()):
        return HDF5Groups(paths, fields, groups=groups, decode=decode)
    return HDF5(paths, fields, decode=decode)


def _readable(sample: File, paths: Paths) -> File:
    """Return an HDF5 file that shows how all are laid out: the sample, unless that is bad."""
    with unless_bad(), open_hdf5(sample):
        return sample
    for input in HDF5(paths).locate()[0]:
        with unless_bad(), open_hdf5(input.files[0]):
            return input.files[0]
    return sample
