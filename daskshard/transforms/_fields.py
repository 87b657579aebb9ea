"""Making one field of several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.calls import WrongCall, checking_calls, shown
from daskshard.transforms._base import Arrays, Generator, Known, Transform
from daskshard.transforms._numbers import whole_number


@checking_calls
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
        if not isinstance(self.fields, Iterable):
            raise WrongCall(f"Concatenate takes a list of fields' names, not {shown(self.fields)}.")
        names = () if isinstance(self.fields, str) else tuple(self.fields)
        if not names or not all(isinstance(name, str) for name in (*names, self.into)):
            raise self._error("takes a list of fields' names, and then the new field's name.")
        object.__setattr__(self, "fields", names)
        self._check("axis", whole_number)

    def _after(self, known: Known) -> Known:
        # Or `restore` would undo the scale of a slice that had this name, in every column.
        origins = {name: stored for name, stored in known.origins.items() if name != self.into}
        return replace(known, origins=origins)

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        parts = [self._get(batch, name) for name in self.fields]
        lengths = self._shared_lengths(batch)
        # Joined along time, padding would end up inside the rows.
        first_free_axis = 1 if lengths is None else lengths.ndim + 1
        column_axes = first_free_axis  # those of a field that is one column
        if lengths is None and self._known and self._known.windows and self.axis != 1:
            column_axes = min(2, *(part.ndim for part in parts))
        parts = [part[..., None] if part.ndim == column_axes else part for part in parts]
        if self.axis % parts[0].ndim < first_free_axis:
            raise self._error(
                f"can't join {self.fields} along their rows or their padded axis. "
                "Choose a later `axis`."
            )
        try:
            joined = {self.into: np.concatenate(parts, self.axis)}
        except ValueError as error:
            shapes = ", ".join(f"{name} {np.shape(batch[name])}" for name in self.fields)
            raise self._error(
                f"can't join {shapes} along axis {self.axis}. All their other axes must have the "
                "same lengths."
            ) from error
        if lengths is not None:
            known = self._known.lengths if self._known else {}  # `into` may replace a ragged field
            joined[known.get(self.into, f"{self.into}_length")] = lengths.copy()
        return {**batch, **joined}

    def _shared_lengths(self, batch: Mapping[str, Array]) -> Array | None:
        """Return the lengths of the ragged fields, which must agree, or None if none is ragged."""
        names = [self._lengths_name(batch, field) for field in self.fields]
        lengths = [batch[name] for name in names if name]
        if any(not np.array_equal(other, lengths[0]) for other in lengths):
            raise self._error(f"can't join {self.fields}, whose rows differ in length.")
        return lengths[0] if lengths else None
