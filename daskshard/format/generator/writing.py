"""The `metadata.json` that describes a job's records to the generator."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.generator.account import CLEAN_CHARGES, DescribedSteps
from daskshard.format.generator.folders import METADATA, SHARD_NAMES, Metadata
from daskshard.format.job_view import FilterView, JobView, Tagged, TensorView

_CONTAINMENT_FIELDS = {"chargeOriginal_atEdge", "original_atEdge", "edge_charge"}
_KEPT_FINITE = {"X", "y", "edge_pixels"}  # the last is a part of the cut by `edge_charge`


def _tensors(job: JobView) -> Mapping[str, TensorView]:
    return getattr(job.source, "tensors", {})


def is_asked_for(job: JobView) -> bool:
    """Tell whether a job's layout asks for this metadata."""
    return job.layout.metadata != "none"


def check_job(job: JobView) -> None:
    """Refuse a job that this metadata can't describe."""
    layout = job.layout
    fits = (
        {"X", "y"} <= _tensors(job).keys()
        and {"scale_nonzero", "scale_by_percentile"} <= {step.type for step in job.steps}
        and (layout.records, layout.records_per_shard) == ("batches", 1)
        and posixpath.basename(layout.names) == SHARD_NAMES
    )
    if not fits:
        raise UsageError(
            f"The generator's metadata describes only tensors X and y, scaled by scale_nonzero and "
            f"scale_by_percentile, with one batch in each {SHARD_NAMES}. Set metadata to none."
        )


def check_columns(job: JobView, metadata: Metadata, where: str) -> None:
    """Refuse statistics that were measured on other columns."""
    tensors = _tensors(job)
    for name, key in (("y", "labels_list"), ("X", "recon_cols")):
        if name in tensors and tensors[name].names() != metadata[key]:
            raise DaskshardError(
                f"{where} measured {name} on other columns than this job reads (see {key} in its "
                f"{METADATA}). Build both with the same options."
            )


def batch_metadata(batch_size: int, batches: Cuts, file_offsets: Array | None) -> list[Any]:
    """Describe each batch, with the rows that it takes from each file if they are in order."""
    return [
        {
            "batch_idx": index,
            "target_batch_size": batch_size,
            "actual_batch_size": stop - start,
            "segments": [] if file_offsets is None else _segments(start, stop, file_offsets),
        }
        for index, (start, stop) in enumerate(batches)
    ]


def _segments(start: int, stop: int, file_offsets: Array) -> list[dict[str, int]]:
    """Return the first and the last row that a range of rows takes from each file."""
    first_file = int(np.searchsorted(file_offsets, start, "right")) - 1
    segments = []
    for file in range(first_file, int(np.searchsorted(file_offsets, stop))):
        begin, end = int(file_offsets[file]), int(file_offsets[file + 1])
        first, last = max(start - begin, 0), min(stop, end) - begin - 1
        segments.append({"file_idx": file, "row_start": first, "row_end": last})
    return segments


def metadata_content(
    job: JobView,
    steps: Sequence[Tagged],
    batch_size: int,
    batches: Cuts,
    file_offsets: Array | None,
) -> bytes:
    """Return one split's `metadata.json`. `steps` are the job's, with their fitted values."""
    own = DescribedSteps.of(as_data(list(steps)))
    pixels, labels = (_step(steps, own, kind) for kind in ("scale_nonzero", "scale_by_percentile"))
    tensors = _tensors(job)
    label_names = tensors["y"].names()
    metadata = {
        "batch_size": batch_size,
        "input_shape": tensors["X"].shape,
        "recon_cols": tensors["X"].names(),
        "labels_list": label_names,
        "to_standardize": not pixels.measure_only,
        "log_compression": "log_compress" in own.described,
        "transpose": own.described.get("transpose", {}).get("axes"),
        "shuffle": job.layout.metadata == "shuffling_generator",
        "select_contained": any(map(_is_containment, job.filters)),
        "seed": job.seed,
        "label_scale_pctl": _int_if_whole(labels.percentile),
        "norm_pos_pctl": _int_if_whole(pixels.positive_percentile),
        "norm_neg_pctl": _int_if_whole(pixels.negative_percentile),
        "tail_tol": job.batches.tail_tol,
        "dataset_mean": [pixels.mean],
        "dataset_std": [pixels.std],
        "dataset_min": pixels.minimum,
        "dataset_max": pixels.maximum,
        "norm_factor_pos": pixels.positive,
        "norm_factor_neg": pixels.negative,
        "labels_scale": np.broadcast_to(labels.scale, len(label_names)).tolist(),
        **_further_keys(job, own),
        "batch_metadata": batch_metadata(batch_size, batches, file_offsets),
    }
    return json.dumps(metadata, indent=1).encode()


def _step(steps: Sequence[Tagged], own: DescribedSteps, kind: str) -> Any:
    """Return the scaling of a type that the keys describe, or else another field's."""
    alike = [step for step in steps if step.type == kind]
    return next((step for step in alike if as_data(step) == own.described.get(kind)), alike[-1])


def _is_containment(cut: FilterView) -> bool:
    return cut.type == "where" and set(cut.reads) <= _CONTAINMENT_FIELDS


def _further_keys(job: JobView, own: DescribedSteps) -> dict[str, Any]:
    """Return the keys for what v3 doesn't do. Every version's reader passes over unknown ones."""
    keys = {} if own.charge_keys == CLEAN_CHARGES else own.charge_keys
    if noise := own.described.get("gaussian_noise"):
        keys["noise_seed"] = noise.get("seed", 0)
    if keys.get("max_threshold") is not None:
        keys["above_max_threshold"] = "zero"
    if own.others:
        keys["other_steps"] = own.others
    for cut in job.filters:
        usual = _is_containment(cut) or (cut.type == "finite" and set(cut.reads) <= _KEPT_FINITE)
        if not usual:
            keys["other_cuts"] = True
    return keys


def _int_if_whole(percent: float) -> float:
    return int(percent) if percent == int(percent) else percent
