"""What transforms share: finding a field and its lengths, and working on it in place."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from typing_extensions import Self

from daskshard.core.batch import Array
from daskshard.core.calls import shown
from daskshard.core.schema import ITEM_MASK_ENDING, ROW_MASK_ENDING, Field
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError

Arrays: TypeAlias = "dict[str, Array]"
Generator: TypeAlias = np.random.Generator

# Values worked on at once: few enough to stay in the cache from one NumPy call to the next, and
# enough that threads seldom wait for the GIL.
BLOCK = 2**16


@dataclass(frozen=True)
class Known:
    """What a loader knows of its batches, at some place among its transforms.

    Attributes
    ----------
    lengths, masks
        The names of each ragged field's lengths, and of each field's null masks.
    ranks
        Each field's number of axes, with that of the rows.
    varying
        The fields' axes whose length differs from batch to batch.
    unmeasured
        The ragged axes that come without lengths.
    windows
        Whether axis 1 runs along windows.
    origins
        For each new field that is a part of a stored one, the name of that.
    cropped
        How many of a field's last axes are cut at random places.
    """

    lengths: dict[str, str]
    masks: dict[str, tuple[str, ...]]
    ranks: dict[str, int]
    varying: frozenset[tuple[str, int]]
    unmeasured: frozenset[tuple[str, int]]
    windows: bool
    origins: dict[str, str] = dataclasses.field(default_factory=dict)
    cropped: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, fields: Mapping[str, Field], lengths: dict[str, str], *, windows: bool) -> Known:
        masks: dict[str, tuple[str, ...]] = {}
        for name, field in fields.items():
            if field.mask_of is not None:
                masks[field.mask_of] = (*masks.get(field.mask_of, ()), name)
        ragged = {(name, f.shape.index(None) + 1) for name, f in fields.items() if None in f.shape}
        unmeasured = frozenset(pair for pair in ragged if pair[0] not in lengths)
        ranks = {name: len(field.shape) + 1 for name, field in fields.items()}
        return cls(lengths, masks, ranks, frozenset(ragged), unmeasured, windows)


@dataclass(frozen=True)
class Transform:
    """A transform of ours. Its only public members are its options, and calling it."""

    # None in a direct call.
    _known: Known | None = dataclasses.field(default=None, init=False, repr=False, compare=False)

    def _for_loader(self, known: Known) -> Self:
        """Return a copy that knows what the loader does, and may work in place."""
        bound = copy.copy(self)
        object.__setattr__(bound, "_known", known)
        return bound

    def _after(self, known: Known) -> Known:
        """Return what is known of the batches that it gives."""
        return known

    def _get(self, batch: Mapping[str, Array], name: str) -> Array:
        if name not in batch:
            raise self._error(f"finds no field {name!r}. {suggestion(name, batch)}")
        return np.asarray(batch[name])

    def _masks(self, batch: Mapping[str, Array], name: str) -> list[str]:
        """Return the names of a field's null masks: the loader's, or in a direct call the usual."""
        if self._known is not None:
            return [mask for mask in self._known.masks.get(name, ()) if mask in batch]
        usual = (name + ending for ending in (ROW_MASK_ENDING, ITEM_MASK_ENDING))
        return [mask for mask in usual if mask in batch and np.asarray(batch[mask]).dtype == bool]

    def _lengths_name(self, batch: Mapping[str, Array], name: str) -> str | None:
        """Return the name of the field that holds a field's lengths, or None if it has none."""
        if self._known and name in self._known.lengths:
            return self._known.lengths[name]
        usual = f"{name}_length"
        holds_integers = usual in batch and np.asarray(batch[usual]).dtype.kind in "iu"
        row_axes = 2 if self._known and self._known.windows else 1
        return usual if holds_integers and np.ndim(batch[name]) > row_axes else None

    def _check_lengths(self, batch: Mapping[str, Array], field: str, name: str) -> None:
        values = self._get(batch, field)
        if not _are_lengths_of(values, self._get(batch, name)):
            raise self._error(
                f"finds that {name!r} doesn't hold the lengths of {field!r}, whose shape "
                f"is {values.shape}. A transform that cuts rows must change their lengths too."
            )

    def _error(self, text: str) -> UsageError:
        return UsageError(f"{type(self).__name__} {text}")

    def _check(self, option: str, number: Callable[..., float], *bounds: float) -> None:
        """Check an option with `whole_number` or `finite_number`, and keep it as Python's number.

        NumPy's scalars would widen the arithmetic.
        """
        value = getattr(self, option)
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, bool):
            value = int(value)
        checked = number(f"{type(self).__name__}'s `{option}`", value, *bounds)
        object.__setattr__(self, option, checked)


@dataclass(frozen=True)
class FieldTransform(Transform):
    """A transform that changes one field, which may be padded."""

    field: str
    lengths: str | None = dataclasses.field(default=None, kw_only=True, repr=False)

    _needs_time: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise self._error(f"takes a field's name first, not {shown(self.field)}.")

    def _read(self, batch: Mapping[str, Array]) -> tuple[Array, str | None]:
        """Return the field's values, and the name of its lengths if it is padded."""
        values = self._get(batch, self.field)
        if self._needs_time and values.ndim < 2:
            raise self._error(f"needs rows of time steps, but {self.field!r} has one value a row.")
        name = self.lengths or self._lengths_name(batch, self.field)
        if name is not None:
            self._check_lengths(batch, self.field, name)
        return values, name


def _are_lengths_of(values: Array, lengths: Array) -> bool:
    """Tell whether these are lengths: one for each row, or for each step of a window."""
    axis = lengths.ndim
    if axis not in (1, 2) or values.ndim <= axis or lengths.shape != values.shape[:axis]:
        return False
    return lengths.dtype.kind in "iu" and bool(
        np.all((lengths >= 0) & (lengths <= values.shape[axis]))
    )


def clear_padding(values: Array, lengths: Array) -> None:
    """Set all that lies beyond the lengths to zero, or to empty text."""
    beyond = np.arange(values.shape[lengths.ndim]) >= lengths[..., None]
    values[beyond] = b"" if values.dtype == object else 0


@dataclass(frozen=True)
class ValueTransform(FieldTransform):
    """A transform that changes a field's values, as floats, and keeps its shape."""

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        values, lengths_name = self._read(batch)
        if values.dtype.kind not in "biuf":
            raise self._error(f"needs real numbers, but {self.field!r} holds {values.dtype}.")
        dtype = self._result_dtype(values.dtype)
        if values.dtype != dtype or not self._may_overwrite(batch, values):
            values = np.array(values, dtype, order="C")
        if values.size:
            lengths = None if lengths_name is None else np.asarray(batch[lengths_name])
            if lengths is not None and lengths.ndim > 1:
                self._change_windows(values, lengths, np.random.default_rng(rng))
                clear_padding(values, lengths)
            else:
                self._change(np.atleast_1d(values), lengths, np.random.default_rng(rng))
        return {**batch, self.field: values}

    def _may_overwrite(self, batch: Mapping[str, Array], values: Array) -> bool:
        """Tell whether the values are a loader's, writable, contiguous, and this field's alone."""
        if self._known is None or not values.flags.carray:
            return False
        # An earlier transform may have kept the same array under a second name, as a target.
        return not any(
            np.may_share_memory(values, other)
            for name, other in batch.items()
            if name != self.field and isinstance(other, np.ndarray)
        )

    def _result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(dtype, np.float32)

    def _change(self, values: Array, lengths: Array | None, rng: Generator) -> None:
        """Change contiguous floats in place, but for the padding beyond each row's length."""
        raise NotImplementedError

    def _change_windows(self, values: Array, lengths: Array, rng: Generator) -> None:
        """Change windows of ragged steps. Their padding is cleared afterwards."""
        self._change(values, None, rng)  # time runs along a window, unpadded


def unpadded(values: Array, lengths: Array | None) -> Iterator[Array]:
    """Give contiguous views of one or more rows, which cover all but the padding."""
    return (part for _, part in numbered_parts(values, lengths))


def numbered_parts(values: Array, lengths: Array | None) -> Iterator[tuple[int, Array]]:
    """Give the views of `unpadded`, each after the number of its first row."""
    if lengths is None:
        step = max(1, BLOCK * len(values) // values.size)
        return ((row, values[row : row + step]) for row in range(0, len(values), step))
    filled = ((row, steps) for row, steps in enumerate(lengths.tolist()) if steps)
    return ((row, values[row : row + 1, :steps]) for row, steps in filled)


def blocks(values: Array, lengths: Array | None = None) -> Iterator[Array]:
    """Give flat views of at most `BLOCK` values, which cover all but the padding."""
    for part in [values] if lengths is None else unpadded(values, lengths):
        flat = part.reshape(-1)
        for start in range(0, len(flat), BLOCK):
            yield flat[start : start + BLOCK]
