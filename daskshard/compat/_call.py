"""A call of any version of the generator, as one value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.errors import UsageError

SEED = 13
LABELS = ("x-midplane", "y-midplane", "cotAlpha", "cotBeta")

GIVEN_SCALES = {
    "dataset_mean": "mean",
    "dataset_std": "std",
    "dataset_max": "maximum",
    "dataset_min": "minimum",
    "norm_factor_pos": "positive",
    "norm_factor_neg": "negative",
}
"""The arguments of `custom_standardization`, with their names in `ScaleNonzero`."""

_OFF: Mapping[str, Any] = {
    "noise": -1,
    "digitize": False,
    "custom_standardization": False,
    **dict.fromkeys(("min_threshold", "max_threshold", "labels_scale")),
    **dict.fromkeys(("digitize_levels", "digitize_thresholds", *GIVEN_SCALES)),
}
"""The arguments that only some versions have, with the values that stand for their absence."""


@dataclass(frozen=True)
class Call:
    """Every version's arguments are its attributes.

    Attributes
    ----------
    own
        The arguments that this version has.
    others
        The keywords that it doesn't have.
    fixed
        What it does in the place of arguments that it lacks.
    stores_noise
        Whether its `noise` goes into the records.
    contained_by
        The column that `select_contained` goes by, if only one will do.
    """

    own: Mapping[str, Any]
    others: Mapping[str, Any]
    fixed: Mapping[str, Any]
    stores_noise: bool
    contained_by: str | None

    @classmethod
    def of(
        cls,
        arguments: Mapping[str, Any],
        *,
        stores_noise: bool = False,
        contained_by: str | None = None,
        **fixed: Any,
    ) -> Call:
        """Take the `locals()` of a version's `__init__`."""
        own = {name: value for name, value in arguments.items() if name not in ("self", "kwargs")}
        return cls(own, arguments["kwargs"], fixed, stores_noise, contained_by)

    @property
    def values(self) -> dict[str, Any]:
        """The value that counts for each argument of any version."""
        return {**_OFF, **self.fixed, **self.own}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.values:
            raise AttributeError(name)
        return self.values[name]

    @property
    def creates(self) -> bool:
        return self.load_from_tfrecords_dir is None


def native(value: Any) -> Any:
    """Return Python's numbers and lists for NumPy's, and for tensors."""
    return np.asarray(value).tolist()


def noise_numbers(noise: Any) -> list[float]:
    """Return the mean, the standard deviation and any correlation; nothing if noise is off."""
    numbers = native(noise)
    if numbers in (-1, None, False):
        return []
    if np.shape(numbers) not in ((2,), (3,)):
        raise UsageError(f"noise must be (mean, standard deviation) or -1, not {numbers!r}.")
    return list(numbers)
