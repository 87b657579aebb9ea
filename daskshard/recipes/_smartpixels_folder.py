"""What the generator did to its input, as far as the `metadata.json` of its folder tells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.errors import DaskshardError
from daskshard.format.generator import METADATA, read_metadata
from daskshard.format.manifest import Manifest


class Processing(NamedTuple):
    """The parts of a manifest that the recipe would have written. `job` holds what is known."""

    input_fields: Schema
    steps: list[dict[str, Any]]
    job: dict[str, Any]
    unknown_filters: str | None


def processing_of(folder: Folder, manifest: Manifest) -> Processing:
    """Complete the manifest that a folder amounts to, which has only the scalings."""
    metadata = read_metadata(folder) or {}
    if "min_threshold" in metadata or "recon_cols" not in metadata:
        raise DaskshardError(
            f"{folder / METADATA} doesn't tell all that its version of the generator did to the "
            "charges. Build the dataset with the recipe smartpixels."
        )
    steps = list(manifest.steps)
    if "log_compression" not in metadata:  # before it was a choice, it was always done
        steps.insert(0, {"type": "log_compress", "field": "X"})
    steps += [{"type": "cast", "field": name, "dtype": "float32"} for name in ("X", "y")]
    fields = {name: replace(own, dtype="float64") for name, own in manifest.input_fields.items()}
    columns = {"X": metadata["recon_cols"], "y": metadata["labels_list"]}
    job = {
        "source": {"tensors": {n: {"columns": list(map(str, own))} for n, own in columns.items()}},
        "filters": [{"type": "finite", "fields": [name]} for name in columns],
    }
    cut = "the generator doesn't record by which column it chose contained clusters"
    return Processing(fields, steps, job, cut if metadata.get("select_contained") else None)
