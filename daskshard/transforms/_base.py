"""What transforms share: finding a field and its lengths, and working on it in place."""

from __future__ import annotations

import copy
import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from typing_extensions import Self

from daskshard.core.batch import Array
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError

Arrays: TypeAlias = "dict[str, Array]"
Generator: TypeAlias = np.random.Generator

# Values worked on at once: few enough to stay in the cache from one NumPy call to the next, and
# enough that threads seldom wait for the GIL.
BLOCK = 2**16


@dataclass(frozen=True)
class Transform:
    # What the loader told: ragged fields' lengths, by name. None in a direct call.
    _ragged: dict[str, str] | None = dataclasses.field(
        default=None, init=False, repr=False, compare=False
    )

    def _bind(self, lengths: Mapping[str, str]) -> Self:
        """For the loader: a copy that knows ragged fields' lengths, and may work in place."""
        bound = copy.copy(self)
        object.__setattr__(bound, "_ragged", dict(lengths))
        return bound

    def _get(self, batch: Mapping[str, Array], name: str) -> Array:
        if name not in batch:
            raise self._error(f"finds no field {name!r}. {suggestion(name, batch)}")
        return np.asarray(batch[name])

    def _lengths_name(self, batch: Mapping[str, Array], name: str) -> str | None:
        if self._ragged and name in self._ragged:
            return self._ragged[name]
        usual = f"{name}_length"
        fits = usual in batch and np.asarray(batch[usual]).dtype.kind in "iu"
        return usual if fits and np.ndim(batch[name]) > 1 else None

    def _error(self, text: str) -> UsageError:
        return UsageError(f"{type(self).__name__} {text}")

    def _check(
        self, name: str, least: float = -math.inf, most: float = math.inf, whole: bool = False
    ) -> None:
        """Check a number, and make it Python's: NumPy's scalars would widen the arithmetic."""
        value: Any = getattr(self, name)
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        fits = isinstance(value, numbers.Integral if whole else numbers.Real)
        if not (fits and math.isfinite(value) and least <= value <= most):
            span = f" of at least {least}" if least > -math.inf else ""
            span = f" from {least} to {most}" if most < math.inf else span
            kind = "whole" if whole else "finite"
            raise self._error(f"needs `{name}` to be a {kind} number{span}, not {value!r}.")
        object.__setattr__(self, name, int(value) if whole else float(value))


@dataclass(frozen=True)
class FieldTransform(Transform):
    field: str
    lengths: str | None = dataclasses.field(default=None, kw_only=True, repr=False)

    _needs_time: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise self._error(f"takes a field's name first, not {self.field!r}.")

    def _read(self, batch: Mapping[str, Array]) -> tuple[Array, str | None]:
        """The field, and the name of its lengths if it is padded."""
        values = self._get(batch, self.field)
        if self._needs_time and values.ndim < 2:
            raise self._error(f"needs rows of time steps, but {self.field!r} has one value a row.")
        name = self.lengths or self._lengths_name(batch, self.field)
        if name is not None:
            lengths = self._get(batch, name)
            fits = values.ndim > 1 and lengths.shape == values.shape[:1]
            fits = fits and lengths.dtype.kind in "iu"
            if not (fits and np.all((lengths >= 0) & (lengths <= values.shape[1]))):
                raise self._error(
                    f"finds that {name!r} doesn't hold the lengths of {self.field!r}, whose shape "
                    f"is {values.shape}. A transform that cuts rows must change their lengths too."
                )
        return values, name


@dataclass(frozen=True)
class ValueTransform(FieldTransform):
    """Changes a field's values, as floats, and keeps its shape."""

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        values, name = self._read(batch)
        if values.dtype.kind not in "biuf":
            raise self._error(f"needs real numbers, but {self.field!r} holds {values.dtype}.")
        dtype = self._dtype(values.dtype)
        # An earlier transform may have kept the same array under a second name, as a target.
        shared = any(
            np.may_share_memory(values, other)
            for key, other in batch.items()
            if key != self.field and isinstance(other, np.ndarray)
        )
        if self._ragged is None or shared or values.dtype != dtype or not values.flags.carray:
            values = np.array(values, dtype, order="C")
        if values.size:
            lengths = None if name is None else np.asarray(batch[name])
            self._change(np.atleast_1d(values), lengths, np.random.default_rng(rng))
        return {**batch, self.field: values}

    def _dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(dtype, np.float32)

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        raise NotImplementedError


def unpadded(values: Array, lengths: Array | None) -> Iterator[Array]:
    """Contiguous views of one or more rows, which cover all but the padding."""
    if lengths is None:
        step = max(1, BLOCK * len(values) // values.size)
        return (values[start : start + step] for start in range(0, len(values), step))
    return (values[row : row + 1, :n] for row, n in enumerate(lengths.tolist()) if n)


def blocks(values: Array, lengths: Array | None = None) -> Iterator[Array]:
    """Flat views of at most `BLOCK` values, which cover all but the padding."""
    for part in [values] if lengths is None else unpadded(values, lengths):
        flat = part.reshape(-1)
        for start in range(0, len(flat), BLOCK):
            yield flat[start : start + BLOCK]
