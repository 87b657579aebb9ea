"""Aerosol fields: a climate model's daily means beside a satellite's sparse observations."""

from __future__ import annotations

from daskshard.job.job import Batches, Job, Layout
from daskshard.recipes._common import (
    Compression,
    Path,
    Paths,
    Splits,
    split_of,
    with_common_options,
)
from daskshard.sources import NetCDF
from daskshard.steps import (
    AxisLength,
    Cast,
    FillMissing,
    Gradient,
    Reduce,
    ScaleRows,
    Select,
    Stack,
)

IMAGES = ("spex_day", "ctl_lat_grad", "ctl_lon_grad", "ctl_day")
SPLIT = {"train": 0.7, "test": 0.3}


@with_common_options
def aerosol(
    paths: Paths,
    *,
    model: str = "CTL_AOD550.nc:TAU_2D_550nm",
    observed: str = "SPEXone_Mask.nc:Count",
    window: int = 8,
    n_per_shard: int = 100,
    batch_size: int = 32,
    split: Splits | None = SPLIT,
    contiguous: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """Daily images of a modelled field, its gradients, and its observations, from NetCDF.

    Parameters
    ----------
    paths
        The folder that holds both files, or the files.
    model
        The modelled field, as FILE:VARIABLE. FILE may be a glob, for one file a month.
    observed
        The observations, as FILE:VARIABLE, missing where nothing was seen.
    window
        Time steps in a day.
    n_per_shard
        Days in a shard.
    {common}

    Examples
    --------
    >>> job = aerosol("data", model="NAT1_AOD550.nc:TAU_2D_550nm", contiguous=True)
    >>> job.source.variables["ctl_day"], job.split.fractions
    ('NAT1_AOD550.nc:TAU_2D_550nm', {'train': 0.7, 'test': 0.3})
    """
    return Job(
        NetCDF(
            paths,
            window=window,
            variables={"ctl_day": model, "spex_day": observed},
            coordinate="time",
        ),
        steps=[
            Select("time", 0),
            Reduce("spex_day", "mean", axes=[1]),
            FillMissing("spex_day"),
            Stack("spex_day", into="spex_day"),  # one channel
            Reduce("ctl_day", "mean", axes=[1]),
            Reduce("ctl_day", "min", into="ctl_min"),
            Reduce("ctl_day", "max", into="ctl_max"),
            ScaleRows("ctl_day", "range"),
            FillMissing("ctl_day"),
            Stack("ctl_day", into="ctl_day"),
            Gradient("ctl_day", -3, into="ctl_lat_grad"),
            Gradient("ctl_day", -2, into="ctl_lon_grad"),
            *(Cast(name, "float32") for name in (*IMAGES, "ctl_min", "ctl_max")),
            AxisLength("spex_day", -3, into="height"),
            AxisLength("spex_day", -2, into="width"),
            AxisLength("spex_day", -1, into="depth"),
        ],
        split=split_of(split, contiguous),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size),
        layout=Layout(
            "rows",
            records_per_shard=n_per_shard,
            even=False,
            names=f"{{split}}_data/{{number}}_{{count}}{{split}}_data_{n_per_shard}.tfrecords",
            compression=compression,
            tensors=IMAGES,
        ),
        statistics_from=statistics_from,
    )
