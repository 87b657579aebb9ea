"""Brain-to-text: trials of neural recordings, of unequal length, over many days."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskshard.errors import DaskshardError
from daskshard.job.job import Batches, Job, Layout, Split
from daskshard.recipes._common import (
    Compression,
    Path,
    Paths,
    Splits,
    split_of,
    with_common_options,
)
from daskshard.sources import HDF5Groups, PathField
from daskshard.steps import Cast, Drop, Rename, Select, Trim

_LABELS: dict[str, Any] = {"seq_class_ids": (), "transcription": (), "seq_len": 0}
_UNLABELLED = "data_test.*"
_INTEGERS = ("seq_class_ids", "transcriptions", "day_indices", "block_nums", "trial_nums")


@with_common_options
def brain2text(
    paths: Paths,
    *,
    bad_trials: Path | None = None,
    feature_subset: Sequence[int] | None = None,
    batch_size: int = 64,
    split: Splits | None = None,
    contiguous: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """Trials of neural recordings, as one Example each, without padding.

    The splits are those of the files' names. Fractions divide each day's labelled trials instead,
    and leave the others in `test`, or in `unlabelled` if they use that name.

    Parameters
    ----------
    paths
        Folders like `t15.YYYY.MM.DD` with `data_train.hdf5`, `data_val.hdf5` and
        `data_test.hdf5`, or the folder that holds them.
    bad_trials
        A JSON file of trials to leave out: {day folder: {block_num: [trial_num, ...]}}.
    feature_subset
        The channels to keep, in this order; by default, all.
    {common}

    Examples
    --------
    >>> job = brain2text("recordings", split={"train": 0.9, "val": 0.1})
    >>> job.split_names, job.split.within
    (('train', 'val'), 'day_indices')
    """
    source = HDF5Groups(
        paths,
        ["input_features", "n_time_steps", *_LABELS, "block_num", "trial_num"],
        pattern="**/data_*",
        path_fields={"day_indices": PathField(r"(\d{4}\.\d\d\.\d\d)")},
        groups="trial_*",
        defaults=_LABELS,
        defaults_in=_UNLABELLED,
        skip=bad_trials,
        skip_by=["{folder}", "block_num", "trial_num"],
    )
    subset = [] if feature_subset is None else list(map(int, feature_subset))
    return Job(
        source,
        steps=[
            *([Select("input_features", subset, axis=2)] if subset else []),
            Trim("input_features", "n_time_steps"),
            Trim("seq_class_ids", "seq_len"),
            Trim("transcription"),
            Drop(["n_time_steps", "seq_len"]),
            Rename("transcription", "transcriptions"),
            Rename("block_num", "block_nums"),
            Rename("trial_num", "trial_nums"),
            Cast("input_features", "float32"),
            *(Cast(name, "int32") for name in _INTEGERS),
        ],
        split=_split(source, split_of(split, contiguous)),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size, group_by="day_indices"),
        layout=Layout(
            "rows",
            compression=compression,
            lengths={
                "input_features": "n_time_steps",
                "seq_class_ids": "phone_seq_lens",
                "transcriptions": None,
            },
        ),
        statistics_from=statistics_from,
    )


def _split(source: HDF5Groups, given: Split | None) -> Split:
    """Return the splits of the files' names, or the given ones, drawn within each day."""
    names = set()
    for input in source.locate()[0]:
        if not (match := re.search(r"/data_([\w-]+)\.[^/]*$", input.files[0].path)):
            raise DaskshardError(f"{input} names no split. Name it like data_train.hdf5.")
        names.add(match[1])
    if given is None:
        ordered = [name for name in ("train", "val", "test") if name in names]
        return Split(files={name: f"data_{name}.*" for name in [*ordered, *sorted(names)]})
    if given.rows:
        return given
    unlabelled = "unlabelled" if "test" in given.fractions else "test"
    files = {unlabelled: _UNLABELLED} if "test" in names else {}
    return replace(given, within="day_indices", files=files)
