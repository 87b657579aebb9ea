"""Calling a transform the way that it was written: with a random generator, or without."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from daskshard.errors import UsageError
from daskshard.transforms._base import Arrays, Generator, Transform

BatchFunction = Callable[..., Mapping[str, Any]]
_RngPassing = Literal["by position", "by name", "not at all"]


class Call(NamedTuple):
    """A transform as a loader sees it, whether it is one of ours or a user's function."""

    function: BatchFunction
    rng_passing: _RngPassing
    varying_fields: tuple[str, ...]  # those whose time axis it is known to give random lengths

    @classmethod
    def of(cls, transform: Any, lengths: Mapping[str, str]) -> Call:
        """Check a transform, and tell one of ours the name of each ragged field's lengths."""
        if isinstance(transform, type):
            raise UsageError(f"Give a transform, as in {transform.__name__}(...), not its class.")
        varying_fields: tuple[str, ...] = ()
        if isinstance(transform, Transform):
            varying_fields = transform._varying_fields()
            transform = transform._for_loader(lengths)
        if not callable(transform):
            raise UsageError(f"A transform must be a function of a batch, not {transform!r}.")
        return cls(transform, _rng_passing(transform), varying_fields)

    def __call__(self, batch: Arrays, rng: Generator) -> Arrays:
        """Return the transformed batch. The arrays that are passed in may be changed."""
        if self.rng_passing == "by name":
            result = self.function(batch, rng=rng)
        elif self.rng_passing == "by position":
            result = self.function(batch, rng)
        else:
            result = self.function(batch)
        if not isinstance(result, Mapping):
            raise UsageError(
                f"The transform {self.function!r} gave {type(result).__name__}. "
                "It must return the batch, as a dict of arrays."
            )
        return dict(result)


def _rng_passing(function: BatchFunction) -> _RngPassing:
    """Tell how a function takes a generator: as `rng`, or as a second argument that it needs."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-in functions don't tell
        return "not at all"
    for other in parameters[1:]:
        if other.name == "rng" and (other.default is None or other.default is other.empty):
            return "by position" if other.kind == other.POSITIONAL_ONLY else "by name"
    required = [p for p in parameters if p.kind < p.KEYWORD_ONLY and p.default is p.empty]
    takes_two = len(required) > 1 or any(p.kind == p.VAR_POSITIONAL for p in required)
    return "by position" if takes_two else "not at all"
