"""`metadata.json`, which describes a folder of batches to `OptimizedDataGenerator`."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.core.storage.files import Folder, read_file
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.manifest import SIZE_LIMIT

Job = Any

METADATA = "metadata.json"
SHARD_NAMES = "batch_{index}.tfrecord"
_KEY_TYPES = {"batch_metadata": list, "labels_list": list, "recon_cols": list, "batch_size": int}


def read_metadata(folder: Folder) -> dict[str, Any] | None:
    """The folder's metadata; None if it has none, or if that file is some other program's."""
    if (file := folder.find(METADATA)) is None:
        return None
    try:
        metadata = json.loads(read_file(file.path, SIZE_LIMIT))
    except (ValueError, RecursionError):
        return None
    ours = isinstance(metadata, dict) and all(
        isinstance(metadata.get(key), kind) for key, kind in _KEY_TYPES.items()
    )
    return metadata if ours else None


def shard_names(metadata: dict[str, Any]) -> list[str]:
    return [SHARD_NAMES.format(index=index) for index in range(len(metadata["batch_metadata"]))]


def fitted_steps(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """The steps that the metadata describes, as a manifest would list them."""

    def number(key: str) -> Any:
        value = metadata.get(key, "missing")
        return value[0] if isinstance(value, list) and len(value) == 1 else value

    pixels = {
        "type": "scale_nonzero",
        "field": "X",
        "positive_percentile": number("norm_pos_pctl"),
        "negative_percentile": number("norm_neg_pctl"),
        "measure_only": not metadata.get("to_standardize"),
        "mean": number("dataset_mean"),
        "std": number("dataset_std"),
        "positive": number("norm_factor_pos"),
        "negative": number("norm_factor_neg"),
        "minimum": number("dataset_min"),
        "maximum": number("dataset_max"),
    }
    labels = {
        "type": "scale_by_percentile",
        "field": "y",
        "percentile": number("label_scale_pctl"),
        "scale": metadata.get("labels_scale", "missing"),
    }
    steps = [{"type": "log_compress", "field": "X"}] * bool(metadata.get("log_compression"))
    turn = {"type": "transpose", "field": "X", "axes": metadata.get("transpose")}
    return [*steps, pixels, labels, *[turn] * bool(turn["axes"])]


def _tensors(job: Job) -> dict[str, Any]:
    return getattr(job.source, "tensors", {})


def check(job: Job) -> None:
    """Refuse a job that asks for this metadata, but isn't one that it can describe."""
    layout = job.layout
    fits = (
        {"X", "y"} <= _tensors(job).keys()
        and {"scale_nonzero", "scale_by_percentile"} <= {step.type for step in job.steps}
        and (layout.records, layout.records_per_shard) == ("batches", 1)
        and posixpath.basename(layout.names) == SHARD_NAMES
    )
    if layout.metadata != "none" and not fits:
        raise UsageError(
            f"The generator's metadata describes only tensors X and y, scaled by scale_nonzero and "
            f"scale_by_percentile, with one batch in each {SHARD_NAMES}. Set metadata to none."
        )


def check_columns(job: Job, metadata: dict[str, Any], where: str) -> None:
    """Refuse statistics that were measured on other columns."""
    for name, key in (("y", "labels_list"), ("X", "recon_cols")):
        if name in _tensors(job) and _tensors(job)[name].names() != metadata[key]:
            raise DaskshardError(
                f"{where} measured {name} on other columns than this job reads (see {key} in its "
                f"{METADATA}). Build both with the same options."
            )


def batch_metadata(batch_size: int, batches: Cuts, file_offsets: Array | None) -> list[Any]:
    """Each batch, with the rows that it takes from each file, if rows are in the files' order."""
    described = []
    for index, (start, stop) in enumerate(batches):
        segments = []
        if file_offsets is not None:
            first = int(np.searchsorted(file_offsets, start, "right")) - 1
            for file in range(first, int(np.searchsorted(file_offsets, stop))):
                begin, end = int(file_offsets[file]), int(file_offsets[file + 1])
                rows = {"row_start": max(start - begin, 0), "row_end": min(stop, end) - begin - 1}
                segments.append({"file_idx": file, **rows})
        sizes = {"target_batch_size": batch_size, "actual_batch_size": stop - start}
        described.append({"batch_idx": index, **sizes, "segments": segments})
    return described


def describe(
    job: Job, steps: Sequence[Any], split: Any, file_offsets: Array | None
) -> tuple[str, bytes]:
    """The name and content of one split's metadata."""
    by_type = {step.type: step for step in steps}
    pixels, labels = by_type["scale_nonzero"], by_type["scale_by_percentile"]
    names = _tensors(job)["y"].names()
    metadata = {
        "batch_size": split.batch_size,
        "input_shape": _tensors(job)["X"].shape,
        "recon_cols": _tensors(job)["X"].names(),
        "labels_list": names,
        "to_standardize": not pixels.measure_only,
        "log_compression": "log_compress" in by_type,
        "transpose": by_type["transpose"].axes if "transpose" in by_type else None,
        "shuffle": job.layout.metadata == "shuffling_generator",
        "select_contained": any(row_filter.type == "where" for row_filter in job.filters),
        "seed": job.seed,
        "label_scale_pctl": _plain(labels.percentile),
        "norm_pos_pctl": _plain(pixels.positive_percentile),
        "norm_neg_pctl": _plain(pixels.negative_percentile),
        "tail_tol": job.batches.tail_tol,
        "dataset_mean": [pixels.mean],
        "dataset_std": [pixels.std],
        "dataset_min": pixels.minimum,
        "dataset_max": pixels.maximum,
        "norm_factor_pos": pixels.positive,
        "norm_factor_neg": pixels.negative,
        "labels_scale": np.broadcast_to(labels.scale, len(names)).tolist(),
        "batch_metadata": batch_metadata(split.batch_size, split.batches, file_offsets),
    }
    name = posixpath.join(split.folder, METADATA)
    return name, json.dumps(metadata, indent=1).encode()


def _plain(percent: float) -> float:
    return int(percent) if percent == int(percent) else percent
