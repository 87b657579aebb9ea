"""Calling a transform the way that it was written: with a random generator, or without."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.errors import UsageError

Transform = Callable[..., Mapping[str, Any]]
_Passing = Literal["second", "named", "not at all"]


class Call(NamedTuple):
    transform: Transform
    rng: _Passing

    @classmethod
    def of(cls, transform: Any, lengths: dict[str, str]) -> Call:
        """`lengths` names each ragged field's lengths, for a transform that asks with `_bind`."""
        if isinstance(transform, type):
            raise UsageError(f"Give a transform, as in {transform.__name__}(...), not its class.")
        if hasattr(transform, "_bind"):
            transform = transform._bind(dict(lengths))
        if not callable(transform):
            raise UsageError(f"A transform must be a function of a batch, not {transform!r}.")
        return cls(transform, _passing(transform))

    def __call__(self, batch: dict[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        if self.rng == "named":
            result = self.transform(batch, rng=rng)
        else:
            result = self.transform(batch, rng) if self.rng == "second" else self.transform(batch)
        if not isinstance(result, Mapping):
            raise UsageError(
                f"The transform {self.transform!r} gave {type(result).__name__}. "
                "It must return the batch, as a dict of arrays."
            )
        return dict(result)


def _passing(transform: Transform) -> _Passing:
    try:
        parameters = list(inspect.signature(transform).parameters.values())
    except ValueError:  # some built-in functions don't tell
        return "not at all"
    for other in parameters[1:]:
        if other.name == "rng" and (other.default is None or other.default is other.empty):
            return "second" if other.kind == other.POSITIONAL_ONLY else "named"
    required = [p for p in parameters if p.kind < p.KEYWORD_ONLY and p.default is p.empty]
    takes_two = len(required) > 1 or any(p.kind == p.VAR_POSITIONAL for p in required)
    return "second" if takes_two else "not at all"
