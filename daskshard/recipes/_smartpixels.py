"""Smart Pixels: clusters of charge in a silicon sensor, over time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from daskshard.errors import DaskshardError
from daskshard.filters import Finite
from daskshard.format.generator import SHARD_NAMES
from daskshard.job.job import Batches, Job, Layout
from daskshard.recipes._common import (
    Compression,
    Path,
    Paths,
    Splits,
    split_of,
    with_common_options,
)
from daskshard.recipes._smartpixels_cuts import Containment, condition, containment, require_columns
from daskshard.recipes._smartpixels_input import find_files, first_with_rows, pixel_tensor
from daskshard.sources import Tensor
from daskshard.steps import Cast, Drop, LogCompress, ScaleByPercentile, ScaleNonzero, Transpose

LABELS = ("x-midplane", "y-midplane", "cotAlpha", "cotBeta")


@with_common_options
def smartpixels(
    paths: Paths,
    *,
    sensor: tuple[int, int] | None = None,
    time_slices: Sequence[int] | None = None,
    labels: Sequence[str] = LABELS,
    contained: bool = False,
    contained_by: Containment | None = None,
    cut: str | None = None,
    log_compress: bool = False,
    standardize: bool = False,
    transpose: Sequence[int] | None = None,
    optimize_batch_size: bool = False,
    tail_tol: float = 0.75,
    label_scale_pctl: float = 99,
    norm_pos_pctl: float = 99.7,
    norm_neg_pctl: float = 99.7,
    labels_scale: Sequence[float] | None = None,
    file_count: int | None = None,
    files_from_end: bool = False,
    batch_size: int = 5000,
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
    """Smart Pixels clusters, as the batches that `OptimizedDataGenerator` loads.

    Parameters
    ----------
    paths
        `part.N.parquet` files, or pairs of `recon3D_dN.parquet` and `labels_dN.parquet` in
        one folder or in two.
    sensor
        Height and width in pixels; by default, inferred from the number of columns.
    time_slices
        The time slices to take; by default, the first 20.
    labels
        The columns that make `y`.
    contained
        Keep only clusters with little charge at the sensor's edge.
    contained_by
        Keep only clusters with `chargeOriginal_atEdge` under 50, with `original_atEdge` false, or
        with under 50 electrons on the border `pixels` of the last slice. `contained` alone takes
        the first of those two columns that the input has.
    cut
        Keep only rows where this is true of the input's columns, as in abs(cotBeta) <= 1.5. A name
        with a hyphen goes in backticks.
    log_compress
        Turn each charge x into sign(x) log2(1 + |x|).
    standardize
        Scale the non-zero charges by their global statistics.
    transpose
        A new order for the axes (rows, slices, height, width).
    optimize_batch_size
        Take the size within half of `batch_size` that leaves the fewest rows over.
    tail_tol
        If the last batch is under this share of `batch_size`, the last two are made equal.
    label_scale_pctl
        The percentile of each label's magnitude that becomes 1.
    norm_pos_pctl
        The percentile of the positive standardized charges that becomes 1.
    norm_neg_pctl
        The percentile of the negative standardized charges' magnitudes that becomes 1.
    labels_scale
        Divisors for the labels, in the place of those percentiles.
    file_count
        Take only this many files, in the order of their names as text.
    files_from_end
        Take the last `file_count` files, and not the first.
    {split_by_value}
    {common}

    Examples
    --------
    >>> job = smartpixels("clusters", time_slices=[0, 19], standardize=True)
    >>> job.source.tensors["X"].shape
    (2, 16, 16)
    """
    source, inputs = find_files(paths, file_count, files_from_end)
    first, columns = first_with_rows(inputs)
    pixels = pixel_tensor(first, sum(map(str.isdigit, columns)), sensor, time_slices)
    cuts = []
    if contained or contained_by is not None:
        cuts.append(containment(contained_by, first, columns, pixels))
    if cut is not None:
        cuts.append(condition(cut, source, first, columns))
    splits = split_of(split, contiguous, by=split_by, by_file=split_by_file, stratify=stratify)
    deciding = [name for one in cuts for name in one.columns]
    for option, name in {"split_by": split_by, "stratify": stratify}.items():
        if name is not None:
            require_columns(option, [name], first, columns)
            deciding.append(name)
    deciding = list(dict.fromkeys(deciding))
    made = [name for one in cuts for name in one.made]
    if taken := {"X", "y", *made}.intersection(deciding):
        raise DaskshardError(
            f"{first} has a column {min(taken)!r}, and the recipe makes a field of that name. "
            "Rename the column to cut or split on it."
        )
    tensors = {"X": pixels, "y": Tensor([labels] if isinstance(labels, str) else labels)}
    for one in cuts:
        tensors.update(one.tensors)
    return Job(
        replace(source, fields=deciding, tensors=tensors),
        derive=[step for one in cuts for step in one.derive],
        filters=[Finite("X"), Finite("y"), *(test for one in cuts for test in one.filters)],
        steps=[
            *([Drop([*deciding, *made])] if deciding or made else []),
            *([LogCompress("X")] if log_compress else []),
            ScaleNonzero(
                "X",
                positive_percentile=norm_pos_pctl,
                negative_percentile=norm_neg_pctl,
                measure_only=not standardize,
            ),
            ScaleByPercentile("y", label_scale_pctl, scale=labels_scale),
            Cast("X", "float32"),
            Cast("y", "float32"),
            *([] if transpose is None else [Transpose("X", transpose)]),
        ],
        split=splits,
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size, optimize=optimize_batch_size, tail_tol=tail_tol),
        layout=Layout(
            records_per_shard=1,
            names=f"{{split}}/{SHARD_NAMES}" if split else SHARD_NAMES,
            compression=compression,
            metadata="generator",
        ),
        statistics_from=statistics_from,
    )
