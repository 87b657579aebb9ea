"""Smart Pixels: clusters of charge in a silicon sensor, over time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.filters import Finite, Where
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
from daskshard.sources import Parquet, Tensor
from daskshard.sources.base import Input
from daskshard.sources.parquet.file import open_parquet
from daskshard.steps import Cast, Drop, LogCompress, ScaleByPercentile, ScaleNonzero, Transpose

LABELS = ("x-midplane", "y-midplane", "cotAlpha", "cotBeta")
SENSORS = ((16, 16), (13, 21), (48, 192))
SLICES = (20, 101)
_PAIRS = ("recon3D", "labels")


@with_common_options
def smartpixels(
    paths: Paths,
    *,
    sensor: tuple[int, int] | None = None,
    time_slices: Sequence[int] | None = None,
    labels: Sequence[str] = LABELS,
    contained: bool = False,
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
    shuffle: bool = False,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """Smart Pixels clusters, as the batches that `OptimizedDataGenerator` loads.

    Parameters
    ----------
    paths
        `part.N.parquet` files, or pairs of `recon3D_dN.parquet` and `labels_dN.parquet`.
    sensor
        Height and width in pixels; by default, told from the number of columns.
    time_slices
        The slices to take; by default, the first 20.
    labels
        The columns that make `y`.
    contained
        Keep only clusters with little charge at the sensor's edge.
    log_compress
        Turn each charge x into sign(x) log2(1 + |x|).
    standardize
        Scale the non-zero charges by their global statistics.
    transpose
        A new order for the axes (rows, slices, height, width).
    optimize_batch_size
        Take the size within half of `batch_size` that leaves the fewest rows over.
    tail_tol
        A last batch under this share of the size evens out with the one before.
    label_scale_pctl
        The percentile of each label's magnitude that becomes 1.
    norm_pos_pctl
        The percentile of the positive standardized charges that becomes 1.
    norm_neg_pctl
        The same for the negative ones.
    labels_scale
        Divisors for the labels, in the place of those percentiles.
    file_count
        Take only this many files, in the order of their names as text.
    files_from_end
        Take those from the end.
    {common}

    Examples
    --------
    >>> job = smartpixels("clusters", time_slices=[0, 19], standardize=True)
    """
    source, inputs = _files(paths, file_count, files_from_end)
    first, columns = _first_filled(inputs)
    pixels = _pixels(first, sum(map(str.isdigit, columns)), sensor, time_slices)
    cuts = [_containment(first, columns)] if contained else []
    return Job(
        replace(
            source,
            fields=[cut.field for cut in cuts],
            tensors={"X": pixels, "y": Tensor([labels] if isinstance(labels, str) else labels)},
        ),
        filters=[Finite("X"), Finite("y"), *cuts],
        steps=[
            *(Drop(cut.field) for cut in cuts),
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
        split=split_of(split, contiguous),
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


def _files(paths: Paths, count: int | None, from_end: bool) -> tuple[Parquet, list[Input]]:
    """A source for the form that the input has, and its files."""
    source = Parquet(paths, order="text")
    names = [input.files[0].path.rpartition("/")[2] for input in source.locate()[0]]
    if any(name.startswith("part.") and name.endswith(".parquet") for name in names):
        source = replace(source, pattern="part.*.parquet")
    elif any(name.startswith(_PAIRS[0]) for name in names):
        source = replace(source, pattern="*", partner=_PAIRS)
    inputs = source.locate()[0]
    if count is not None:
        if count < 1:
            raise UsageError(f"file_count must be at least 1, not {count}.")
        inputs = inputs[-count:] if from_end else inputs[:count]
        source = replace(source, paths=[input.files[0].path for input in inputs])
    return source, inputs


def _first_filled(inputs: list[Input]) -> tuple[Input, set[str]]:
    """The first input that has rows, or else the very first, and its columns."""
    for input in [*inputs, inputs[0]]:
        columns, rows = set[str](), 0
        for file in input.files:
            with open_parquet(file) as parquet:
                columns.update(parquet.names)
                rows += parquet.rows
        if rows:
            break
    return input, columns


def _pixels(
    where: Input, count: int, sensor: tuple[int, int] | None, slices: Sequence[int] | None
) -> Tensor:
    known = next(((h, w) for h, w in SENSORS for n in SLICES if h * w * n == count), None)
    found = f"{where} has {count:,} pixel columns"
    if not count:
        raise DaskshardError(f"{found}, which are named 0, 1, ... Is it a Smart Pixels file?")
    if (sensor := known if sensor is None else sensor) is None:
        raise DaskshardError(f"{found}, which fit no known sensor. Give one, as in --sensor 13x21.")
    height, width = map(int, sensor)
    size = height * width
    if min(height, width) < 1 or count % size or (known and count // size not in SLICES):
        fix = f"They fit --sensor {known[0]}x{known[1]}." if known else "Check the sensor."
        raise DaskshardError(f"{found}, which aren't slices of a {height}x{width} sensor. {fix}")
    slices = range(min(SLICES[0], count // size)) if slices is None else list(map(int, slices))
    if not slices or min(slices) < 0 or max(slices) >= count // size:
        raise DaskshardError(
            f"{where} has time slices 0 to {count // size - 1}, and {list(slices)} were asked for. "
            "Choose among those."
        )
    ranges: list[tuple[int, int]] = []
    for start in (number * size for number in slices):
        joined = ranges and ranges[-1][1] + 1 == start
        ranges.append((ranges.pop()[0] if joined else start, start + size - 1))
    return Tensor(ranges, (len(slices), height, width), sparse=True, numbered=count)


def _containment(where: Input, columns: Collection[str]) -> Where:
    if "chargeOriginal_atEdge" in columns:
        return Where("chargeOriginal_atEdge", below=50)
    if "original_atEdge" in columns:
        return Where("original_atEdge", equals=False)
    raise DaskshardError(
        f"{where} has neither 'chargeOriginal_atEdge' nor 'original_atEdge', and `contained` needs "
        f"one. {suggestion('chargeOriginal_atEdge', sorted(columns))}"
    )
