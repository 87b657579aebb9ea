"""A field's channels, with where each came from and what scaled it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import Field
from daskshard.steps.fitting import FittedStep
from daskshard.steps.scaling import Scaling


@dataclass(frozen=True)
class Fit:
    """A step that may have been fitted on padding, with the size of a row then, if known."""

    number: int
    step: FittedStep
    row_size: int | None


class Filler(NamedTuple):
    """A number that a step put in for padding, or else for missing values.

    Attributes
    ----------
    as_read
        Whether it is in the input's units. Otherwise it is written as it is.
    """

    value: float
    is_padding: bool
    as_read: bool


@dataclass(frozen=True)
class Channel:
    """The places of a field that hold one quantity.

    Attributes
    ----------
    name
        Its name within the field. It is empty if the field is all one channel.
    source, unit
        The field that it was read or computed as, and that field's unit.
    extremes
        Those of that field as it was read, if they are known.
    guessed
        Whether only the field's shape suggests that it is a quantity of its own.
    rescaled, scaling
        Whether any step changed its scale; and the last that did, if it has a shift and a divisor.
    fits
        The fitted steps that saw it dense and without a mask.
    fillers
        The numbers in it that stand for no measurement.
    """

    name: str
    source: str
    unit: str | None = None
    extremes: tuple[float, float] | None = None
    guessed: bool = False
    rescaled: bool = False
    scaling: Scaling | None = None
    fits: tuple[Fit, ...] = ()
    fillers: tuple[Filler, ...] = ()

    def with_filler(self, value: object, is_padding: bool) -> Channel:
        """Return it with one more filler, unless real values may well be that number too."""
        if not isinstance(value, int | float):
            return self
        outside = self.extremes is not None and not self.extremes[0] <= value <= self.extremes[1]
        if not (is_padding or self.rescaled or outside):
            return self
        return replace(self, fillers=(*self.fillers, Filler(value, is_padding, not self.rescaled)))


@dataclass(frozen=True, eq=False)
class History:
    """A field's channels.

    Attributes
    ----------
    places
        Each place's number among the `channels`. It broadcasts against a row, and has length 1
        along a ragged axis.
    mask
        The field that tells its real places from its padding, if the steps name one.
    stacked
        Whether `Stack` made it.
    on_a_grid
        Whether the input says what its axes are, so that none needs to be guessed at.
    """

    channels: tuple[Channel, ...]
    places: Array
    mask: str | None = None
    stacked: bool = False
    on_a_grid: bool = False

    @classmethod
    def new(cls, name: str) -> History:
        return cls((Channel("", name),), np.zeros((), np.intp))

    @property
    def source(self) -> str | None:
        """The one field that all its values came from, if there is one."""
        sources = {channel.source for channel in self.channels}
        return sources.pop() if len(sources) == 1 else None

    def divided(self, field: Field, axis: int, labels: Sequence[str], guessed: bool) -> History:
        """Return it with each channel cut into one for each place along an axis of a row."""
        along = np.arange(len(labels)).reshape(-1, *[1] * (len(field.shape) - axis - 1))
        channels = tuple(
            replace(own, name=joined_name(own.name, label), guessed=own.guessed or guessed)
            for own in self.channels
            for label in labels
        )
        return replace(self, channels=channels, places=self.places * len(labels) + along)


def joined_name(name: str, more: str) -> str:
    """Return a channel's name with one more part, as in `t, level 500` or `x[3]`."""
    if not (name and more) or more.startswith("["):
        return name + more
    return f"{name}, {more}"
