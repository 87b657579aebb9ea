"""Which Smart Pixels clusters stay: the contained ones, and those that pass a user's cut."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

import numpy as np

from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.filters import Finite, Where
from daskshard.sources import Tensor
from daskshard.sources.base import Input
from daskshard.steps import Reduce
from daskshard.steps.base import Step

Containment: TypeAlias = Literal["chargeOriginal_atEdge", "original_atEdge", "pixels"]

_EDGE_ELECTRONS = 50
_BY_COLUMN = {
    "chargeOriginal_atEdge": Where("chargeOriginal_atEdge", below=_EDGE_ELECTRONS),
    "original_atEdge": Where("original_atEdge", equals=False),
}


@dataclass(frozen=True)
class Cut:
    """Filters, with the columns and tensors to read for them and the steps that they follow."""

    filters: tuple[Finite | Where, ...]
    columns: tuple[str, ...] = ()
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    derive: tuple[Step, ...] = ()

    @property
    def made(self) -> list[str]:
        """The fields that it adds to the columns."""
        return [*self.tensors, *(name for step in self.derive for name in step.writes or ())]


def containment(
    by: Containment | None, where: Input, columns: Collection[str], pixels: Tensor
) -> Cut:
    """Return the cut that keeps clusters with little charge at the sensor's edge."""
    if by not in (None, *get_args(Containment)):
        raise UsageError(
            f"contained_by can't be {by!r}. {suggestion(str(by), get_args(Containment))}"
        )
    if by == "pixels":
        return Cut(
            # The sum leaves out NaN, and the last slice needn't be one of X.
            (Finite("edge_pixels"), Where("edge_charge", below=_EDGE_ELECTRONS)),
            tensors={"edge_pixels": _last_border(pixels)},
            derive=(Reduce("edge_pixels", "sum", into="edge_charge"),),
        )
    present = [name for name in _BY_COLUMN if name in columns]
    if by is None and not present:
        raise DaskshardError(
            f"{where} has neither 'chargeOriginal_atEdge' nor 'original_atEdge', and `contained` "
            "needs one. To sum the charge on the border instead, give --contained-by pixels."
        )
    if by is not None and by not in present:
        ways = " or ".join([*present, "pixels"])
        raise DaskshardError(f"{where} has no column {by!r}. Give --contained-by {ways}.")
    name = by or present[0]
    return Cut((_BY_COLUMN[name],), columns=(name,))


def _last_border(pixels: Tensor) -> Tensor:
    """Declare the outermost pixels of the input's last slice."""
    assert pixels.shape
    assert pixels.numbered
    sensor = pixels.shape[1:]
    on_border = np.ones(sensor, bool)
    on_border[1:-1, 1:-1] = False
    numbers = np.flatnonzero(on_border) + pixels.numbered - math.prod(sensor)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return Tensor([(int(run[0]), int(run[-1])) for run in runs])
