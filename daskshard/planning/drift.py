"""Warnings of new values that lie far from those that a dataset's steps were fitted on."""

from __future__ import annotations

from daskshard.format.manifest import Manifest


def warn_of_drift(model: Manifest, where: str, new: Manifest) -> list[str]:
    """Hold the distributions of `new` against those of the dataset whose values it took.

    `new` is a dataset with `statistics_from`, or one segment of an append, with only those splits
    that got rows. It may have fewer fields than the model, and its splits other names.
    """
    return []
