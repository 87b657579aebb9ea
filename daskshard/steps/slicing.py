"""The part of a pipeline that some written fields need."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from daskshard.core.schema import Schema
from daskshard.steps.base import Step


class Slice(NamedTuple):
    """Steps that give some fields just as the whole pipeline does, from fewer inputs.

    Attributes
    ----------
    inputs
        The flat input fields that the steps need.
    optional
        Further inputs, which only a user's step may or may not read.
    steps
        By their numbers in the whole pipeline. One that treats several fields apart, such as a
        `Drop`, is narrowed to those that are there. They may leave fields besides those asked for.
    """

    inputs: Schema
    optional: Schema
    steps: dict[int, Step]


def sliced(steps: Sequence[Step], input_fields: Schema, names: Collection[str]) -> Slice:
    """Return what the flat fields `names` need, as they are after all the fitted `steps`."""
    raise NotImplementedError
