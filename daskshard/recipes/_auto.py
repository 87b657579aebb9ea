"""Any table or set of arrays, as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from daskshard.job import Batches, Job, Layout
from daskshard.recipes._common import (
    Compression,
    Path,
    Paths,
    Splits,
    split_of,
    with_common_options,
)
from daskshard.sources import Parquet
from daskshard.steps import Standardize


@with_common_options
def auto(
    paths: Paths,
    *,
    fields: Sequence[str] | None = None,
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
    standardize
        Fields to bring to mean 0 and standard deviation 1, as float32.
    layout
        Whether a record holds a batch or a row.
    {common}

    Examples
    --------
    >>> job = auto("trips.parquet", standardize=["fare"])  # doctest: +SKIP
    """
    names = [standardize] if isinstance(standardize, str) else dict.fromkeys(standardize)
    return Job(
        Parquet(paths, fields),
        steps=[Standardize(name) for name in names],
        split=split_of(split, contiguous),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size),
        layout=Layout(layout, compression=compression),
        statistics_from=statistics_from,
    )
