"""Calorimeter showers from two simulations, for a classifier that tells them apart."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal

from daskshard.core.wording import suggestion
from daskshard.errors import UsageError, warn
from daskshard.job.job import Batches, Job, Layout
from daskshard.recipes._common import (
    Compression,
    Path,
    Paths,
    Splits,
    split_of,
    with_common_options,
)
from daskshard.sources import HDF5, PathField
from daskshard.steps import Cast, Log10, Reduce, Reshape, ScaleByMaximum, ScaleRows, Stack

FEATURES: dict[str, Literal["sum", "nonzero_share"]] = {"edep": "sum", "sparsity": "nonzero_share"}
NORMALIZATIONS = {"none": None, "per_image": ScaleRows, "global": ScaleByMaximum, "log10": Log10}
_TAG = r"-([^-/]+)-[^-/]*$"


@with_common_options
def calorimeter(
    paths: Paths,
    *,
    nominal: str = "RC01",
    altered: str = "RC10",
    normalize: Literal["none", "per_image", "global", "log10"] = "none",
    features: Sequence[str] = tuple(FEATURES),
    batch_size: int = 256,
    split: Splits | None = None,
    contiguous: bool = False,
    shuffle: bool = True,
    seed: int = 0,
    statistics_from: Path | None = None,
    compression: Compression = "none",
) -> Job:
    """Calorimeter showers, as batches of `layers`, `energy`, `label` and `features`.

    Parameters
    ----------
    paths
        Files like `showers-10kE10GeV-TAG-N.hdf5`, whose only group holds `layers` and `energy`.
    nominal
        The tag of the files whose label is 0.
    altered
        The tag of the files whose label is 1.
    normalize
        Divide the cells by each shower's maximum or by that of all training rows, or take the
        logarithm of those that aren't zero.
    features
        Of each normalized shower: `edep`, its sum, and `sparsity`, its share of non-zero cells.
    {common}

    Examples
    --------
    >>> job = calorimeter("showers", normalize="global", features=["edep"])
    >>> job.source.path_fields["label"].values
    {'RC01': 0, 'RC10': 1}
    """
    features = list(dict.fromkeys([features] if isinstance(features, str) else features))
    _require_known("normalization", [normalize], NORMALIZATIONS)
    _require_known("feature", features, FEATURES)
    if nominal == altered:
        raise UsageError(f"`nominal` and `altered` are both {nominal!r}. Give two tags.")
    source = HDF5(
        paths,
        ["layers", "energy"],
        group="*",
        sparse=["layers"],
        path_fields={"label": PathField(_TAG, {nominal: 0, altered: 1})},
    )
    labels = {input.constants["label"] for input in source.locate()[0]}
    if len(labels) == 1:
        warn(f"No file has the tag {altered if 0 in labels else nominal}, so there is one class.")
    scaling = NORMALIZATIONS[normalize]
    return Job(
        source,
        steps=[
            Reshape("layers", (1, 30, 30, 30)),
            Reshape("energy", (1,)),
            Reshape("label", (1,)),
            *([scaling("layers")] if scaling else []),
            *(Reduce("layers", FEATURES[name], into=name) for name in features),
            *([Stack(features, "features")] if features else []),
            *([Cast("features", "float32")] if features else []),
            *(Cast(name, "float32") for name in ("layers", "energy", "label")),
        ],
        split=split_of(split, contiguous),
        shuffle=shuffle,
        seed=seed,
        batches=Batches(batch_size),
        layout=Layout(compression=compression),
        statistics_from=statistics_from,
    )


def _require_known(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"There is no {kind} {name!r}. {suggestion(str(name), known)}")
