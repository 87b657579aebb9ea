"""Calling a transform the way that it was written: with a random generator, or without."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from daskshard.errors import UsageError
from daskshard.transforms._base import Arrays, Generator, Known, Transform

BatchFunction = Callable[..., Mapping[str, Any]]
_RngPassing = Literal["by position", "by name", "not at all"]


class Call(NamedTuple):
    """A transform as a loader sees it, whether it is one of ours or a user's function."""

    function: BatchFunction
    rng_passing: _RngPassing

    @classmethod
    def of(cls, transform: Any, known: Known) -> Call:
        """Check a transform, and tell one of ours what is known of the batches that it gets."""
        if isinstance(transform, type):
            raise UsageError(f"Give a transform, as in {transform.__name__}(...), not its class.")
        if isinstance(transform, Transform):
            transform = transform._for_loader(known)
        if not callable(transform):
            raise UsageError(f"A transform must be a function of a batch, not {transform!r}.")
        return cls(transform, _rng_passing(transform))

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


def calls_of(transforms: Iterable[Any], known: Known) -> tuple[list[Call], Known]:
    """Return a loader's transforms as calls, and what is known of the batches after them."""
    calls = []
    for transform in transforms:
        calls.append(Call.of(transform, known))
        if isinstance(transform, Transform):
            known = transform._after(known)
        else:  # a function may add axes, or take some away
            known = replace(known, ranks={})
    return calls, known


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
