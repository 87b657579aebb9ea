"""What the generator did to its input, as far as the `metadata.json` of its folder tells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from daskshard.core.schema import Schema
from daskshard.format.generator.account import Account
from daskshard.format.manifest import Manifest


class Processing(NamedTuple):
    """The parts of a manifest that the recipe would have written. `job` holds what is known."""

    input_fields: Schema
    steps: list[dict[str, Any]]
    job: dict[str, Any]
    unknown_filters: str | None


def processing_of(account: Account, manifest: Manifest) -> Processing:
    """Complete the manifest that a folder amounts to, which has only the scalings."""
    metadata, steps = account.metadata, account.all_steps()
    steps += [{"type": "cast", "field": name, "dtype": "float32"} for name in ("X", "y")]
    fields = {name: replace(own, dtype="float64") for name, own in manifest.input_fields.items()}
    columns = {"X": metadata["recon_cols"], "y": metadata["labels_list"]}
    job = {
        "source": {"tensors": {n: {"columns": list(map(str, own))} for n, own in columns.items()}},
        "filters": [{"type": "finite", "fields": [name]} for name in columns],
    }
    return Processing(fields, steps, job, account.unknown_cuts)
