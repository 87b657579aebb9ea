"""Keeping a manifest within the size that a reader takes."""

from __future__ import annotations

import json
from dataclasses import replace

from daskshard.core.declarations import as_data
from daskshard.core.wording import counted
from daskshard.errors import DaskshardError
from daskshard.format import manifest as manifests
from daskshard.format.manifest import Manifest

_WARNING_BYTES = 512  # set aside for the warning that distributions were left out


def has_room(manifest: Manifest, more_bytes: int) -> bool:
    """Tell whether `require_room` would let a manifest pass if it were so much longer."""
    return _size(_with_distributions(manifest, set())) + more_bytes <= manifests.SIZE_LIMIT


def require_room(manifest: Manifest, output: object) -> None:
    """Refuse a manifest, or a draft of one, that is too large. Say what takes the most room.

    Distributions don't count, since `within_limit` leaves them out if it must.
    """
    manifest = _with_distributions(manifest, set())
    if (size := _size(manifest)) <= manifests.SIZE_LIMIT:
        return
    origin, fields = manifest.origin, len(manifest.records.fields)
    causes = [
        (manifest.shards, counted(len(manifest.shards), "shard"), "Put more records in a shard."),
        (
            (origin.inputs, origin.job.get("source"), manifest.skipped_files, manifest.segments),
            counted(len(origin.inputs), "input file"),
            "Merge them, or build several datasets.",
        ),
        (
            (manifest.input_fields, manifest.records, manifest.meanings),
            counted(fields, "field"),
            "Read fewer, or stack them into tensors.",
        ),
        (
            (manifest.steps, manifest.statistics),
            "the steps' values",
            "Fit fewer channels or classes.",
        ),
    ]
    _, cause, fix = max(causes, key=lambda cause: _text_bytes(cause[0]))
    raise DaskshardError(
        f"The manifest of {output} would take {size / 2**20:,.1f} MiB, mostly for {cause}, and the "
        f"limit is {manifests.SIZE_LIMIT / 2**20:g} MiB. {fix}",
        file=output,
    )


def require_room_for_others(descriptions: dict[str, bytes], output: object) -> None:
    """Refuse another program's description of the shards, if it is too large for our reader."""
    for name, content in descriptions.items():
        if len(content) > manifests.SIZE_LIMIT:
            raise DaskshardError(
                f"The {name} of {output} would take {len(content) / 2**20:,.1f} MiB, and the limit "
                f"is {manifests.SIZE_LIMIT / 2**20:g} MiB. Use larger batches.",
                file=output,
            )


def within_limit(manifest: Manifest, output: object) -> Manifest:
    """Return a manifest that fits. If need be, it lacks some fields' distributions, and warns."""
    if _size(manifest) <= manifests.SIZE_LIMIT:
        return manifest
    bare = _with_distributions(manifest, set())
    require_room(bare, output)
    room = manifests.SIZE_LIMIT - _size(bare) - _WARNING_BYTES
    costs: dict[str, int] = {}
    not_finite = set()
    for split in manifest.splits.values():
        for name, distribution in (*split.after.items(), *split.before.items()):
            costs[name] = costs.get(name, 0) + _text_bytes({name: distribution}) + len('"before": ')
        not_finite |= {name for name, distribution in split.after.items() if distribution.missing}
    kept = set()
    for name in sorted(costs, key=lambda name: name not in not_finite):  # the summary counts those
        if (room := room - costs[name]) >= 0:
            kept.add(name)
    warning = (
        f"The manifest has room for the distributions of only {len(kept):,} of {len(costs):,} "
        "fields, so the summary and the report say nothing of the others' values. The shards hold "
        "every field. Stack columns into tensors, or use fewer splits."
    )
    return replace(_with_distributions(manifest, kept), warnings=(*manifest.warnings, warning))


def _with_distributions(manifest: Manifest, fields: set[str]) -> Manifest:
    splits = {
        name: replace(
            split,
            before={field: one for field, one in split.before.items() if field in fields},
            after={field: one for field, one in split.after.items() if field in fields},
        )
        for name, split in manifest.splits.items()
    }
    return replace(manifest, splits=splits, as_fitted={})


def _size(manifest: Manifest) -> int:
    return len(manifest.to_json())  # which is ASCII


def _text_bytes(value: object) -> int:
    return len(json.dumps(as_data(value)))
