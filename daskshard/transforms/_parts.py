"""Keeping a part of each row. A field's lengths and null masks are cut along with it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskshard.core.batch import Array
from daskshard.core.calls import checking_calls, shown
from daskshard.transforms._base import Arrays, Generator, Known, Transform, clear_padding
from daskshard.transforms._numbers import whole_number
from daskshard.transforms._streams import StepGenerator


@dataclass(frozen=True)
class _Cutting(Transform):
    def _lengths(self, batch: Mapping[str, Array], name: str) -> tuple[str, Array] | None:
        """Return the name and the values of a field's lengths, if it is padded."""
        if (lengths := self._lengths_name(batch, name)) is None:
            return None
        self._check_lengths(batch, name, lengths)
        return lengths, np.asarray(batch[lengths])

    def _require_lengths(self, name: str, axes: Iterable[int]) -> None:
        """Refuse to cut an axis whose padding can't be told from its values."""
        if self._known and any((name, axis) in self._known.unmeasured for axis in axes):
            raise self._error(
                f"needs the lengths of the ragged {name!r}, which its Layout leaves out. "
                "Build the dataset with them: take that field out of the Layout's `lengths`."
            )


@checking_calls
@dataclass(frozen=True)
class Slice(_Cutting):
    """Take ``[start:stop]`` along axis 1, such as a window's inputs or its target.

    The field's lengths and its masks of missing values are sliced with it. Where axis 1 is ragged,
    each row is sliced within its own length, and a short row gives the values that it has.

    Parameters
    ----------
    field
        Of shape (rows, steps, ...).
    start, stop
        As in Python, also negative or None. A range that is empty or beyond the axis is an error.
    into
        The name of a new field for the result. By default, it replaces `field`.

    Examples
    --------
    >>> batch = Slice("x", -1, None, into="y")({"x": np.array([[1, 2, 3]])})
    >>> Slice("x", 0, 2)(batch)
    {'x': array([[1, 2]]), 'y': array([[3]])}
    """

    field: str
    start: int | None
    stop: int | None
    _: KW_ONLY
    into: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise self._error(f"takes a field's name first, not {shown(self.field)}.")
        if not isinstance(self.into, str | None):
            raise self._error(f"takes a new field's name as `into`, not {shown(self.into)}.")
        for end in ("start", "stop"):
            if getattr(self, end) is not None:
                self._check(end, whole_number)
        if self.stop == 0 or (self._width is not None and self._width < 1):
            raise self._error(f"of {self._range} is empty. Give a `stop` after `start`, or None.")

    @property
    def _range(self) -> str:
        ends = ("" if end is None else str(end) for end in (self.start, self.stop))
        return f"{self.field}[{':'.join(ends)}]"

    @property
    def _width(self) -> int | None:
        """The length of the result, unless that depends on the axis's."""
        start = self.start or 0
        if self.stop is None:
            return -start if start < 0 else None
        return self.stop - start if (start < 0) == (self.stop < 0) else None

    def _renamed(self, name: str) -> str:
        """Return the name in the result of the field, or of one that belongs to it."""
        if self.into in (None, self.field):
            return name
        if name.startswith(self.field):
            return f"{self.into}{name.removeprefix(self.field)}"
        return f"{self.into}_length"  # only lengths can have a name of the job's choosing

    def _after(self, known: Known) -> Known:
        masks = known.masks.get(self.field, ())
        lengths = {
            name: known.lengths[name] for name in (self.field, *masks) if name in known.lengths
        }
        names = {name: self._renamed(name) for name in (self.field, *masks, *lengths.values())}
        target = names[self.field]

        def moved(axes: frozenset[tuple[str, int]]) -> frozenset[tuple[str, int]]:
            others = {(name, axis) for name, axis in axes if name not in names.values()}
            own = {(names[name], axis) for name, axis in axes if name in names}
            return frozenset(others | {pair for pair in own if pair[1] > 1 or not self._width})

        return replace(
            known,
            lengths={name: own for name, own in known.lengths.items() if name != target}
            | {names[name]: names[own] for name, own in lengths.items()},
            masks={**known.masks, target: tuple(names[mask] for mask in masks)},
            ranks=known.ranks
            | {new: known.ranks[old] for old, new in names.items() if old in known.ranks},
            varying=moved(known.varying),
            unmeasured=moved(known.unmeasured),
            origins=known.origins | {target: known.origins.get(self.field, self.field)},
            cropped=known.cropped | {target: known.cropped.get(self.field, 0)},
        )

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        if self._get(batch, self.field).ndim < 2:
            raise self._error(
                f"needs an axis after the rows, but {self.field!r} has one value a row. "
                "Load it with samplers.Windows."
            )
        self._require_lengths(self.field, [1])
        parts: Arrays = {}
        for name in (self.field, *self._masks(batch, self.field)):
            values, padded = np.asarray(batch[name]), self._lengths(batch, name)
            if padded and padded[1].ndim == 1:
                parts[name], parts[padded[0]] = self._of_each_row(values, padded[1])
                continue
            parts[name] = self._of_all_rows(values) if values.ndim > 1 else values.copy()
            if padded:
                parts[padded[0]] = self._of_all_rows(padded[1])
        replaced = self._companions(batch, self.into) if self.into and self.into in batch else ()
        kept = {name: values for name, values in batch.items() if name not in replaced}
        return kept | {self._renamed(name): part for name, part in parts.items()}

    def _companions(self, batch: Mapping[str, Array], name: str) -> set[str | None]:
        """Return the names of a field's masks, and of its and their lengths."""
        masks = self._masks(batch, name)
        return {*masks, *(self._lengths_name(batch, own) for own in (name, *masks))}

    def _of_all_rows(self, values: Array) -> Array:
        steps = values.shape[1]
        part = values[:, self.start : self.stop]
        if not part.shape[1] or max(abs(self.start or 0), abs(self.stop or 0)) > steps:
            raise self._error(
                f"can't take {self._range}: axis 1 has length {steps:,}. Give a range within that."
            )
        return part.copy()

    def _of_each_row(self, values: Array, lengths: Array) -> tuple[Array, Array]:
        own = lengths.astype(np.int64)

        def places(end: int) -> Array:
            return np.asarray(np.clip(own + end if end < 0 else end, 0, own))

        starts = places(self.start or 0)
        kept = np.maximum((own if self.stop is None else places(self.stop)) - starts, 0)
        width = self._width or int(kept.max(initial=0))
        part = _patches(values, {1: (starts, width)})
        clear_padding(part, kept)
        return part, kept.astype(lengths.dtype)


@checking_calls
@dataclass(frozen=True)
class RandomCrop(_Cutting):
    """Cut one patch out of the last axes, at a random place in each row.

    The place is the same in all these fields, in their masks of missing values, and at each step
    of a window. Along a ragged axis, the patch lies within the row's length. A shorter row stays
    whole, and is padded.

    Parameters
    ----------
    fields
        One name or several, of fields whose last axes have the same lengths.
    size
        The patch's length along each of the last axes. A single number is for the last alone.

    Examples
    --------
    >>> batch = {"x": np.zeros((8, 2, 37, 49)), "y": np.zeros((8, 37, 49))}
    >>> cropped = RandomCrop(["x", "y"], (16, 16))(batch, np.random.default_rng(0))
    >>> cropped["x"].shape, cropped["y"].shape
    ((8, 2, 16, 16), (8, 16, 16))
    """

    fields: Sequence[str]
    size: int | Sequence[int]

    def __post_init__(self) -> None:
        several = isinstance(self.fields, Iterable) and not isinstance(self.fields, str)
        names = tuple(self.fields) if several else (self.fields,)
        if not names or not all(isinstance(name, str) for name in names):
            raise self._error(f"takes a field's name or a list of them, not {shown(self.fields)}.")
        if not (sizes := self._sizes):
            raise self._error("needs the patch's `size`, such as (32, 32).")
        object.__setattr__(self, "fields", names)
        object.__setattr__(self, "size", sizes)

    @property
    def _sizes(self) -> tuple[int, ...]:
        sizes = np.atleast_1d(np.array(self.size, object))
        return tuple(whole_number("RandomCrop's `size`", size, 1) for size in sizes)

    def _after(self, known: Known) -> Known:
        cut = {name for field in self.fields for name in (field, *known.masks.get(field, ()))}
        fixed = {
            (name, axis)
            for name, axis in known.varying
            if name in cut and axis >= known.ranks.get(name, np.inf) - len(self._sizes)
        }
        cropped = {name: max(len(self._sizes), known.cropped.get(name, 0)) for name in self.fields}
        return replace(known, varying=known.varying - fixed, cropped=known.cropped | cropped)

    def __call__(self, batch: Mapping[str, Array], rng: Generator | None = None) -> Arrays:
        sizes = self._sizes
        rooms = [self._room(batch, name, sizes) for name in self.fields]
        if any(not np.array_equal(room, rooms[0]) for room in rooms[1:]):
            shapes = ", ".join(f"{name} {np.shape(batch[name])}" for name in self.fields)
            raise self._error(
                f"can't cut {shapes} at one place, since their last axes differ in length. "
                "Give each field a RandomCrop of its own."
            )
        places = np.maximum(rooms[0] - sizes, 0) + 1
        if isinstance(rng, StepGenerator):
            starts = (rng.for_rows().bits(0, *places.shape) >> 1).astype(np.int64) % places
        else:
            starts = np.random.default_rng(rng).integers(places)
        parts: Arrays = {}
        for field in self.fields:
            first = np.ndim(batch[field]) - len(sizes)
            cuts = {first + n: (starts[:, n], size) for n, size in enumerate(sizes)}
            for name in (field, *self._masks(batch, field)):
                parts[name] = _patches(np.asarray(batch[name]), cuts)
                if padded := self._lengths(batch, name):
                    parts[padded[0]] = _lengths_in_patches(padded[1], cuts)
        return {**batch, **parts}

    def _room(self, batch: Mapping[str, Array], name: str, sizes: tuple[int, ...]) -> Array:
        """Return each row's length along each axis that is cut."""
        values = self._get(batch, name)
        first, padded = values.ndim - len(sizes), self._lengths(batch, name)
        ragged = padded[1].ndim if padded else None
        self._require_lengths(name, range(first, values.ndim))
        if first < 1 or any(
            axis != ragged and values.shape[axis] < size for axis, size in enumerate(sizes, first)
        ):
            raise self._error(
                f"can't cut a patch of {sizes} out of {name!r}, whose rows have the shape "
                f"{values.shape[1:]}. Give a `size` within their last axes."
            )
        room = np.tile(np.array(values.shape[first:], np.int64), (len(values), 1))
        if padded and (lengths := padded[1]).ndim >= first:
            # In a window, the longest step counts, so that every value can come.
            room[:, lengths.ndim - first] = lengths.max(axis=tuple(range(1, lengths.ndim)))
        return room


def _patches(values: Array, cuts: Mapping[int, tuple[Array, int]]) -> Array:
    """Return a copy of each row's patch. `cuts` has each row's start, and the size, by axis.

    Axes that the values lack are passed over. Padding is added where a patch ends beyond them.
    """
    cuts = {axis: cut for axis, cut in cuts.items() if axis < values.ndim}
    shape = list(values.shape)
    for axis, (starts, size) in cuts.items():
        shape[axis] = max(shape[axis], int(starts.max(initial=0)) + size)
    if tuple(shape) != values.shape:
        longer = np.full(shape, b"" if values.dtype == object else 0, values.dtype)
        longer[tuple(map(slice, values.shape))] = values
        values = longer
    if not cuts:
        return values.copy()
    places = sliding_window_view(values, [size for _, size in cuts.values()], tuple(cuts))  # type: ignore[call-overload]
    within = [cuts[axis][0] if axis in cuts else slice(None) for axis in range(1, values.ndim)]
    patches = places[(np.arange(len(values)), *within)]  # whose own axes come last
    return np.ascontiguousarray(np.moveaxis(patches, range(-len(cuts), 0), tuple(cuts)))


def _lengths_in_patches(lengths: Array, cuts: Mapping[int, tuple[Array, int]]) -> Array:
    kept = _patches(lengths, cuts)
    if lengths.ndim not in cuts:  # the ragged axis is the one after those of its lengths
        return kept
    starts, size = cuts[lengths.ndim]
    left = kept.astype(np.int64) - starts.reshape(-1, *[1] * (lengths.ndim - 1))
    return np.asarray(np.clip(left, 0, size), lengths.dtype)
