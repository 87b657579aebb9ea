"""Making one field of several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array
from daskshard.transforms._base import Arrays, Generator, Transform


@dataclass(frozen=True)
class Concatenate(Transform):
    """Join fields along an axis, as a new field. The others stay.

    Parameters
    ----------
    fields
        The fields to join. One with a single value a row, or a time step, is one column. Ragged
        ones must have the same lengths, which become ``<into>_length``.
    into
        The new field's name.
    axis
        The batch's axis to join along; by default, the last.

    Examples
    --------
    >>> Concatenate(["a", "b"], "x")({"a": np.ones((5, 2)), "b": np.ones(5)})["x"].shape
    (5, 3)
    """

    fields: Sequence[str]
    into: str
    axis: int = -1

    def __post_init__(self) -> None:
        names = () if isinstance(self.fields, str) else tuple(self.fields)
        if not names or not all(isinstance(name, str) for name in (*names, self.into)):
            raise self._error("takes a list of fields' names, and then the new field's name.")
        object.__setattr__(self, "fields", names)
        self._check("axis", whole=True)

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        parts = [self._get(batch, name) for name in self.fields]
        lengths = [batch[n] for field in self.fields if (n := self._lengths_name(batch, field))]
        if any(not np.array_equal(other, lengths[0]) for other in lengths):
            raise self._error(f"can't join {self.fields}, whose rows differ in length.")
        kept = 2 if lengths else 1  # joined along time, padding would end up inside the rows
        parts = [part[..., None] if part.ndim == kept else part for part in parts]
        if self.axis % parts[0].ndim < kept:
            raise self._error(f"can't join {self.fields} along their rows or their padded axis.")
        try:
            joined = {self.into: np.concatenate(parts, self.axis)}
        except ValueError as error:
            shapes = ", ".join(f"{name} {np.shape(batch[name])}" for name in self.fields)
            raise self._error(f"can't join {shapes} along axis {self.axis}.") from error
        if lengths:
            joined[self._lengths_name({}, self.into) or f"{self.into}_length"] = lengths[0].copy()
        return {**batch, **joined}
