"""RadioML: frames of a radio signal, each with its modulation and signal-to-noise ratio."""

from __future__ import annotations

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
from daskshard.sources import HDF5
from daskshard.steps import ArgMax, Cast, Rename, Reshape


@with_common_options
def radioml(
    paths: Paths,
    *,
    train_indexes: Path | None = None,
    test_indexes: Path | None = None,
    validation_indexes: Path | None = None,
    n_per_shard: int = 2000,
    batch_size: int = 128,
    split: Splits | None = None,
    contiguous: bool = False,
    shuffle: bool = True,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """RadioML frames, as one Example each of `observation`, `label` and `snr`.

    Parameters
    ----------
    paths
        An HDF5 file with the frames `X`, the one-hot classes `Y` and the ratios `Z`.
    train_indexes
        A file with the row numbers of the split `train`.
    test_indexes
        A file with the row numbers of the split `test`.
    validation_indexes
        A file with the row numbers of the split `validation`.
    n_per_shard
        The most rows in a shard.
    {common}

    Examples
    --------
    >>> radioml("frames.hdf5", train_indexes="train.csv", test_indexes="test.csv").split_names
    ('train', 'test')
    """
    given = {"train": train_indexes, "test": test_indexes, "validation": validation_indexes}
    lists = {name: path for name, path in given.items() if path is not None}
    if lists and split:
        raise UsageError(f"Give either `split` or `{next(iter(lists))}_indexes`, not both.")
    return Job(
        HDF5(paths, ["X", "Y", "Z"]),
        steps=[
            Rename("X", "observation"),
            Cast("observation", "float32"),
            Rename("Y", "label"),
            ArgMax("label", axis=1),
            Rename("Z", "snr"),
            Reshape("snr", ()),
            Cast("snr", "int64"),
        ],
        split=split_of(lists or split, contiguous),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size),
        layout=Layout(
            "rows",
            records_per_shard=n_per_shard,
            names="{split}-{index:0{digits}}-{count}.tfrecord",
            compression=compression,
        ),
        statistics_from=statistics_from,
    )
