"""The sampled values of each channel of a field, without its padding."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, Ragged
from daskshard.core.schema import Schema
from daskshard.errors import DaskshardError, DaskshardWarning
from daskshard.report.following import MOST_GUESSED
from daskshard.report.history import Channel, History
from daskshard.report.padding import ROUNDING, Padding, common_ending, find_padding
from daskshard.report.scan import Columns
from daskshard.steps.places import names_real_places

_MOST_BESIDE_A_SERIES = 256  # guessed channels, where a far longer axis shows what the others are
_MOST_PADDED = 2**23  # values of a ragged field, once its rows have one length


@dataclass(frozen=True)
class Spread:
    """How some values are spread. `middle` is percentiles 5, 25, 50, 75 and 95."""

    count: int
    mean: float
    std: float
    minimum: float
    maximum: float
    middle: tuple[float, ...]

    @classmethod
    def of(cls, values: Array) -> Spread | None:
        """Return the spread of the finite values, or None if there are none."""
        ordered = np.sort(values[np.isfinite(values)])
        if not ordered.size:
            return None
        low, high = float(ordered[0]), float(ordered[-1])
        size = max(abs(low), abs(high)) or 1.0  # so that no square overflows
        mean, std = (size * float(moment(ordered / size)) for moment in (np.mean, np.std))
        ranks = [round(share * (len(ordered) - 1)) for share in (0.05, 0.25, 0.5, 0.75, 0.95)]
        return cls(len(ordered), mean, std, low, high, tuple(ordered[ranks].tolist()))


class FieldChannels:
    """A written field of real numbers, as the sample of the training rows shows it."""

    def __init__(
        self,
        name: str,
        fields: Schema,
        history: History,
        training: Columns,
        restore: Callable[[str, Array], Array],
    ) -> None:
        self.name, self.field, self._training, self._restore = name, fields[name], training, restore
        self._history = history
        self._is_mask = self.field.dtype == "bool" or names_real_places(name)
        others = fields if self.field.shape or name + "_missing" in fields else {}
        self._null_masks = [own for own, flags in others.items() if flags.mask_of == name]
        self.mask = self._find_mask(fields) if self.field.shape else None

    @functools.cached_property
    def padding(self) -> Padding | None:
        """The padding that its values show, in the input's units, where no mask tells of any."""
        if self.mask or self.field.ragged or not self.field.shape or self._is_mask:
            return None
        rows, places = self._rows(self._training), self._history.places
        for axis in dict.fromkeys((1, rows.ndim - 1)):
            from_the_end = rows.ndim - axis
            holds_channels = (
                places.ndim >= from_the_end and np.diff(places, axis=-from_the_end).any()
            )
            row = None if holds_channels or not rows.size else common_ending(rows, axis)
            if row is not None and (found := find_padding(self._unscaled(rows), axis, row)):
                return found
        return None

    @functools.cached_property
    def history(self) -> History:
        """Its history. If that names no channels, a short axis is taken for them."""
        unknown = len(self._history.channels) == 1 and not (
            self._history.on_a_grid or self._is_mask
        )
        if unknown and (axis := self._short_axis()) is not None:
            start = ":, " * axis
            labels = [f"[{start}{place}]" for place in range(self.field.shape[axis] or 0)]
            return self._history.divided(self.field, axis, labels, guessed=True)
        return self._history

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.history.channels

    def title(self, channel: Channel) -> str:
        """Return a channel's name together with the field's."""
        if not channel.name or channel.name.startswith("["):
            return self.name + channel.name
        return f"{self.name}[{channel.name}]"

    @functools.cached_property
    def padded_share(self) -> float:
        """The share of its places that are padding in the records."""
        if self.field.ragged or not self.field.shape:
            return 0.0
        if self.mask or self.padding:
            return 1 - float(np.mean(self._real(self._training, self._rows(self._training))))
        if not any(filler.is_padding for own in self.channels for filler in own.fillers):
            return 0.0
        padded = sum(int(np.isnan(values).sum()) for values in self.values())
        return padded / max(self._rows(self._training).size, 1)

    @functools.cached_property
    def spreads(self) -> list[Spread | None]:
        """The spread of each channel in the training rows, as it is written."""
        return [Spread.of(values) for values in self.values()]

    def values(self, sample: Columns | None = None) -> Iterator[Array]:
        """Yield each channel's values as floats, with a line for each row, by default of training.

        Padding is NaN, and a value that is missing, filled or not finite is infinite.
        """
        sample = self._training if sample is None else sample
        rows = self._rows(sample)
        return self._by_channel(sample, rows, rows)

    def values_before_scaling(self) -> Iterator[Array] | None:
        """Return the training rows' `values` in the input's units, if there is a way back."""
        rows = self._rows(self._training)
        restored = self._restored(rows)
        return None if restored is None else self._by_channel(self._training, rows, restored)

    def _by_channel(self, sample: Columns, rows: Array, shown: Array) -> Iterator[Array]:
        values = np.where(np.isfinite(shown), shown, np.inf).astype(np.float64, copy=False)
        for name in self._null_masks:
            values = np.where(_flags(sample[name], rows), np.inf, values)
        values = _lines(np.where(self._real(sample, rows), values, np.nan))
        places = np.broadcast_to(self.history.places, rows.shape[1:]).reshape(-1)
        ends = np.bincount(places, minlength=len(self.channels)).cumsum()
        unscaled = functools.cache(lambda: _lines(self._unscaled(rows)))
        for channel, own in zip(
            self.channels, np.split(places.argsort(kind="stable"), ends[:-1]), strict=True
        ):
            found = values[:, own]
            for filler in channel.fillers:
                if filler.is_padding and (self.mask or self.padding):
                    continue  # those are exact, while a real value may equal the filler
                if filler.as_read and channel.rescaled:
                    filled = _nearly(unscaled()[:, own], filler.value)
                else:
                    filled = _lines(rows)[:, own] == filler.value
                found[filled & ~np.isnan(found)] = np.nan if filler.is_padding else np.inf
            yield found

    def _find_mask(self, fields: Schema) -> str | None:
        """Return the written field that flags its real places, if there is one."""

        def fits(name: str) -> bool:
            flags = fields.get(name)
            if name == self.name or flags is None or flags.numpy_dtype.kind not in "biuf":
                return False
            return bool(flags.shape) and flags.shape == self.field.shape[: len(flags.shape)]

        if self._history.mask:
            return self._history.mask if fits(self._history.mask) else None
        # A mask that no step names may be another list's. Behind this one's, all rows are alike.
        for name in filter(fits, filter(names_real_places, fields)):
            rows = self._rows(self._training)
            behind = rows[~np.broadcast_to(_flags(self._training[name], rows), rows.shape)]
            if len(np.unique(behind)) <= min(rows[0].size, len(behind) / 2):
                return name
        return None

    def _rows(self, sample: Columns) -> Array:
        """Return its sampled rows. Ragged ones are padded, and cut if a few are very long."""
        column = sample[self.name]
        if not isinstance(column, Ragged):
            return column
        room = _MOST_PADDED // len(column) // max(math.prod(self.field.item_shape), 1)
        return _dense(column, max(1, min(int(column.lengths.max()), room)))

    def _real(self, sample: Columns, rows: Array) -> Array:
        """Return flags for the places that are no padding, ready to broadcast against the rows."""
        real, column = np.ones((), bool), sample[self.name]
        if isinstance(column, Ragged):
            real = _flags(np.arange(rows.shape[1]) < column.lengths[:, None], rows)
        if self.mask:
            return np.asarray(real & _flags(sample[self.mask], rows))
        return self.padding.real_places(self._unscaled(rows)) if self.padding else real

    def _restored(self, rows: Array) -> Array | None:
        with warnings.catch_warnings():
            # Values from after a user's function are the ones that were scaled.
            warnings.simplefilter("ignore", DaskshardWarning)
            try:
                return self._restore(self.name, rows).astype(np.float64)
            except (DaskshardError, TypeError, ValueError):  # as of a class that is text
                return None

    def _unscaled(self, rows: Array) -> Array:
        restored = self._restored(rows)
        return rows.astype(np.float64) if restored is None else restored

    def _short_axis(self) -> int | None:
        """Return a row's first or last axis, if it is short, and far shorter than the rest."""
        lengths = {n: math.inf if own is None else own for n, own in enumerate(self.field.shape)}
        lengths = {axis: length for axis, length in lengths.items() if length != 1}
        if self.mask:
            lengths[0] = math.inf
        elif self.padding:
            lengths[self.padding.axis - 1] = math.inf
        if not lengths:
            return None
        for axis in (max(lengths), min(lengths)):
            others = [length for other, length in lengths.items() if other != axis]
            most = min(_MOST_BESIDE_A_SERIES, min(others) / 3) if others else MOST_GUESSED
            if 1 < lengths[axis] <= most:
                return axis
        return None


def _lines(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


def _nearly(restored: Array, value: float) -> Array:
    """Tell which restored values were a number, before float32 rounded them."""
    sizes = np.abs(restored[np.isfinite(restored)])
    tolerance = ROUNDING * float(np.median(sizes)) if sizes.size else 0.0
    return np.isclose(restored, value, ROUNDING, tolerance)


def _flags(column: Array | Ragged, rows: Array) -> Array:
    """Return flags for the first axes of rows, ready to broadcast against those."""
    flags = _dense(column, rows.shape[1]) if isinstance(column, Ragged) else column
    return flags.astype(bool).reshape(flags.shape + (1,) * (rows.ndim - flags.ndim))


def _dense(column: Ragged, length: int) -> Array:
    """Return ragged rows cut or filled up with zeros to one length."""
    places = np.arange(length)
    real = places < column.lengths[:, None]
    rows = np.zeros((len(column), length, *column.values.shape[1:]), column.values.dtype)
    rows[real] = column.values[(column.offsets[:-1, None] + places)[real]]
    return rows
